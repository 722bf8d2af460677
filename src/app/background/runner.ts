// The one runner of a proxy's background jobs. It starts a job when it is due, sets its pace, and keeps track of
// its failures. A job only says when it has work, and does it.
import type { Logger } from 'pino';
import { messageOf } from '../../common/failure.js';
import type { Progress, Pulse } from '../../engine/calls/roster.js';
import type { Engine } from '../../engine/engine.js';
import { isNearlyFull } from '../../links/backlog.js';
import type { FailingJob } from '../../maintenance/facts.js';
import { claim, release } from '../../maintenance/lease.js';
import { type Pace, throttle } from '../../maintenance/pace.js';
import { Skips } from '../../maintenance/skips.js';
import { FULL_PERCENT, paceWithinShare } from './share.js';

export const TICK_MS = 50;
/** A lease lasts three seconds. */
export const LEASE_EVERY_MS = 300;
const REST_AFTER_FAILURE_MS = 1000;
/** A failure or two are usual while a slot moves or a primary changes. */
const FAILURES_TO_WARN = 3;

/** The least share of the background while a primary is near `maxmemory`. */
const NEARLY_FULL_PERCENT = 50;

/** What a job is given for one run. */
export interface Turn {
  /** The job awaits this after each step. It throws when the job must stop. */
  pace: Pace;
  skips: Skips;
  /** For work that sets its pace in the background thread: the share of Redis's time, and the sign to stop. */
  percent(): number;
  signal: AbortSignal;
}

export interface Job {
  readonly name: string;
  /** The primary that it works on, or that has its lease. */
  readonly engine: Engine;
  /** How often it is asked whether it is due. */
  readonly everyMs: number;
  /** For a job that needs less than the background's whole share: the part of the time that its steps may take. */
  readonly ownShare?: () => number;
  /** Set for a job that one proxy at a time does: the one that has its lease. */
  readonly lease?: {
    /** For other members to show. */
    progress?(): Progress | undefined;
    /** Told after each renewal, before `isDue` is asked. */
    onRenewal(pulse: Pulse): void;
  };
  isDue(): boolean;
  /** Whether clients are waiting for it, so that it must not be held to the background's share. */
  isPressing?(): boolean;
  run(turn: Turn): Promise<void>;
}

/** A job, and where it stands. */
class Scheduled {
  failing: FailingJob | undefined;
  private askAt = 0;
  private retryAt = 0;
  private failures = 0;
  private failedSince = 0;
  private warnedOf = '';
  private renewing: Promise<void> | undefined;
  private running: Promise<void> | undefined;
  private interruption = new AbortController();
  private hasEnded = false;

  constructor(
    private readonly job: Job,
    private readonly percent: () => number,
    private readonly log: Logger,
  ) {}

  get isRunning(): boolean {
    return this.running !== undefined;
  }

  tick(now: number): void {
    // Half a tick of slack keeps a timer that fires early from costing a whole tick.
    if (this.hasEnded || now + TICK_MS / 2 < this.askAt) return;
    this.askAt = now + this.job.everyMs;
    if (!this.job.lease) this.startIfDue();
    else
      this.renewing ??= this.renew().finally(() => {
        this.renewing = undefined;
      });
  }

  start(): void {
    if (this.running || this.hasEnded) return;
    this.interruption = new AbortController();
    this.running = this.run(this.interruption.signal).finally(() => {
      this.running = undefined;
    });
  }

  async end(): Promise<void> {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.interruption.abort();
    await Promise.all([this.renewing, this.running]);
    // A lease that cannot be given back runs out.
    if (this.job.lease) await release(this.job.engine, this.job.name).catch(() => {});
  }

  private startIfDue(): void {
    if (!this.running && Date.now() >= this.retryAt && this.job.isDue()) this.start();
  }

  private async renew(): Promise<void> {
    const { engine, name, lease } = this.job;
    const pulse = await claim(engine, name, lease?.progress?.()).catch((error) => {
      // The heartbeat already warns of a Redis that cannot be reached.
      this.log.debug({ job: name, problem: messageOf(error) }, 'cannot renew the lease');
    });
    if (!pulse) return this.interruption.abort();
    lease?.onRenewal(pulse);
    this.startIfDue();
  }

  private async run(signal: AbortSignal): Promise<void> {
    const { job } = this;
    const percent = (): number => (job.isPressing?.() ? FULL_PERCENT : this.percent());
    const withinShare = paceWithinShare(() => [job.engine], percent, signal);
    const withinOwnShare = job.ownShare && throttle(signal, job.ownShare);
    const pace = withinOwnShare ? () => withinShare().then(withinOwnShare) : withinShare;
    const skips = new Skips();
    try {
      await job.run({ pace, skips, percent, signal });
      // Its last step counts too.
      await withinShare();
      if (skips.count > 0) this.noteFailure(skips.problems[0], skips.count);
      else this.noteSuccess();
    } catch (error) {
      this.retryAt = Date.now() + REST_AFTER_FAILURE_MS;
      // A replica refuses every write, and its primary's proxies do the work.
      if (!signal.aborted && !job.engine.isReplica) this.noteFailure(messageOf(error), 0);
    }
  }

  private noteSuccess(): void {
    if (this.failing) this.log.info({ job: this.job.name }, 'a background job works again');
    [this.failures, this.failing, this.warnedOf] = [0, undefined, ''];
  }

  /** A key or store that had to be left out will not mend itself, so that is a warning at once. */
  private noteFailure(problem: string, skipped: number): void {
    const job = this.job.name;
    if (this.failures++ === 0) this.failedSince = Date.now();
    const isLasting = skipped > 0 || this.failures >= FAILURES_TO_WARN;
    const isNews = isLasting && problem !== this.warnedOf;
    if (isLasting) [this.failing, this.warnedOf] = [{ job, since: this.failedSince }, problem];
    if (!isNews) this.log.debug({ job, problem }, 'a background job failed and will be tried again');
    else if (skipped > 0)
      this.log.warn({ job, problem, skipped }, 'a background job left out keys or stores');
    else this.log.warn({ job, problem }, 'a background job keeps failing');
  }
}

export class Runner {
  private readonly scheduled = new Map<Job, Scheduled>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    /** The jobs that there are now. One that is no longer listed is ended. */
    private readonly jobs: () => Job[],
    private readonly engines: () => Engine[],
    /** The setting `backgroundPercent`. */
    private readonly setting: () => number,
    private readonly log: Logger,
  ) {}

  get failing(): FailingJob[] {
    return [...this.scheduled.values()].flatMap(({ failing }) => failing ?? []);
  }

  start(): void {
    this.timer ??= setInterval(() => this.tick(), TICK_MS);
    this.tick();
  }

  /** Starts a job that has no lease now, unless it is running. */
  wake(job: Job): void {
    this.scheduled.get(job)?.start();
  }

  /** Ends the jobs that `chooses` picks, for good, and waits for their last steps. */
  async end(chooses: (job: Job) => boolean): Promise<void> {
    await Promise.all([...this.scheduled].map(([job, scheduled]) => chooses(job) && scheduled.end()));
  }

  stop(): Promise<void> {
    clearInterval(this.timer);
    return this.end(() => true);
  }

  private percent(): number {
    return Math.max(this.setting(), this.engines().some(isNearlyFull) ? NEARLY_FULL_PERCENT : 0);
  }

  private tick(): void {
    // The calls that are made between jobs, as for leases and the status page, are not the next job's work.
    if (![...this.scheduled.values()].some(({ isRunning }) => isRunning))
      for (const { meter } of this.engines()) meter.take();
    const jobs = this.jobs();
    for (const [job, scheduled] of this.scheduled) {
      if (jobs.includes(job)) continue;
      this.scheduled.delete(job);
      void scheduled.end();
    }
    const now = Date.now();
    for (const job of jobs) {
      const scheduled = this.scheduled.get(job) ?? new Scheduled(job, () => this.percent(), this.log);
      this.scheduled.set(job, scheduled);
      scheduled.tick(now);
    }
  }
}
