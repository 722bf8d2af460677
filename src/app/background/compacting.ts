import type { Logger } from 'pino';
import type { Progress, Pulse } from '../../engine/calls/roster.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { type Job, LEASE_EVERY_MS, type Turn } from './runner.js';
import type { BackgroundThread } from './thread.js';

const FIRST_PASS_MS = 3000;
const SHORTEST_REST_MS = 5000;
const LONGEST_REST_MS = { written: 300_000, idle: 3_600_000 };
/**
 * A pass spends about 10 microseconds on each key that it finds in use, and under traffic it always packs a few that
 * their proxies were about to. So it is soon repeated only if it has changed this many for each busy one.
 */
const WORTHWHILE_CHANGE = 0.5;
const REST_MS_A_BUSY_KEY = 5;

/** What a client has deleted must be gone within a day. This leaves time for a long pass, and for one that fails. */
const PURGE_EVERY_MS = 8 * 3_600_000;
const PURGE_RETRY_MS = 600_000;

/** Compacts all primaries, with rests that double while a pass changes nothing. */
export class Compacting implements Job {
  readonly name = 'compact';
  readonly everyMs = LEASE_EVERY_MS;
  private progress: Progress | undefined;
  private pulse: Pulse = { changes: '', evicted: 0 };
  private dueAt = Date.now() + FIRST_PASS_MS;
  private dueIfWrittenAt = this.dueAt;
  private mayPurgeAt = this.dueAt;
  private restMs = SHORTEST_REST_MS;
  private seen = { changes: '', wanted: '' };
  /** The other proxies that have been on the roster since it was last settled. */
  private proxies = new Set<string>();
  private wasUnsettled = false;
  /** A proxy has gone since the last pass began, and with it its list of the keys that it had left plain. */
  private hasLostBacklog = false;

  constructor(
    private readonly member: Member,
    readonly engine: Engine,
    private readonly thread: BackgroundThread,
    private readonly log: Logger,
  ) {}

  readonly lease = {
    progress: (): Progress | undefined => this.progress,
    onRenewal: (pulse: Pulse): void => {
      this.pulse = pulse;
      this.noteRoster();
    },
  };

  isDue(): boolean {
    const { seen, pulse } = this;
    const hasNewNamespaces = seen.wanted !== '' && seen.wanted !== this.wanted;
    if (hasNewNamespaces || this.hasLostBacklog || this.isPurgeDue) return true;
    return Date.now() >= (pulse.changes === seen.changes ? this.dueAt : this.dueIfWrittenAt);
  }

  async run(turn: Turn): Promise<void> {
    const startedAt = Date.now();
    const { changes } = this.pulse;
    const wasIdle = changes === this.seen.changes;
    const [purges, findsPlainKeys] = [this.isPurgeDue, this.hasLostBacklog];
    this.seen = { changes, wanted: this.wanted };
    this.hasLostBacklog = false;
    if (purges) this.mayPurgeAt = startedAt + PURGE_RETRY_MS;
    let [changed, busyKeys] = [0, 0];
    try {
      const outcome = await this.thread.run('compact', { purges, findsPlainKeys }, turn, (progress) => {
        this.progress = progress;
      });
      ({ changed, busyKeys } = outcome);
      if (outcome.purged) await this.engine.call('maintenance.leases.notePurge', {});
      this.log[changed > 0 ? 'info' : 'debug']({ changed, ms: Date.now() - startedAt }, 'compacted');
    } finally {
      this.progress = undefined;
      this.rest(
        changed > busyKeys * WORTHWHILE_CHANGE || findsPlainKeys,
        wasIdle,
        Math.max(Date.now() - startedAt, busyKeys * REST_MS_A_BUSY_KEY),
      );
    }
  }

  /** A silent proxy's keys stay pinned until every roster has settled, so only then does it count as gone. */
  private noteRoster(): void {
    // Tools take no pins.
    const present = this.engine.view.others.flatMap(({ id, pinEra }) => (pinEra === undefined ? [] : [id]));
    for (const id of present) this.proxies.add(id);
    const isSettled = this.member.engines.every(({ view }) => view.isSettled);
    this.wasUnsettled ||= !isSettled;
    if (!isSettled) return;
    this.hasLostBacklog ||= this.wasUnsettled || this.proxies.size > present.length;
    [this.proxies, this.wasUnsettled] = [new Set(present), false];
  }

  private get wanted(): string {
    return JSON.stringify(this.member.wanted);
  }

  /** The engine remembers the last purge, so that proxies which restart often neither repeat it nor put it off. */
  private get isPurgeDue(): boolean {
    const isOverdue = (this.pulse.purgedMsAgo ?? Number.POSITIVE_INFINITY) >= PURGE_EVERY_MS;
    return isOverdue && Date.now() >= this.mayPurgeAt && this.engine.view.packing.length > 0;
  }

  private rest(hasChanged: boolean, wasIdle: boolean, leastMs: number): void {
    const { written, idle } = LONGEST_REST_MS;
    this.restMs = hasChanged ? SHORTEST_REST_MS : Math.min(Math.max(2 * this.restMs, leastMs), idle);
    this.dueAt = Date.now() + this.restMs;
    // The first writes after a quiet time are likely to be worth a pass.
    const soonMs = Math.max(SHORTEST_REST_MS, leastMs);
    this.dueIfWrittenAt = Date.now() + Math.min(this.restMs, wasIdle ? soonMs : Math.max(written, leastMs));
  }
}
