import type { Pulse } from '../../engine/calls/roster.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { isNearlyFull } from '../../links/backlog.js';
import { Sweeper } from '../../maintenance/sweep.js';
import { type Job, LEASE_EVERY_MS, TICK_MS, type Turn } from './runner.js';

/** The part of Redis's time that sweeping takes, and the most that it takes when much is due. */
const SHARE = 0.05;
const URGENT_SHARE = 0.5;

/** The longer it takes to look over all stores, the longer the rest between two looks. */
const REST_PER_SURVEY_STEP_MS = 25;
const LONGEST_REST_MS = 30_000;

/**
 * Any write may have made work, and under traffic hardly any has. So the looks that only a write has prompted take
 * this part of Redis's time, unless they would then be too far apart. A quiet time saves up for some prompt ones.
 */
const LOOKOUT = { share: 0.001, longestRestMs: 120_000, savedMs: 120_000 };

/** Sweeps a primary when something was written or has come due, and otherwise leaves it alone. */
class Sweeping implements Job {
  readonly name = 'sweep';
  readonly everyMs = LEASE_EVERY_MS;
  private pulse: Pulse = { changes: '', evicted: 0 };
  /** As of the start of the last pass that ran to its end. */
  private seen: Pulse & { rules: string } = { rules: '', changes: '', evicted: 0 };
  private restUntil = 0;
  private lookoutAt = 0;
  /** The passes still needed until every shard and page has been checked since the last write, which may have deleted one. */
  private passesOwed = 0;

  constructor(
    readonly engine: Engine,
    private readonly sweeper: Sweeper,
  ) {}

  readonly lease = {
    onRenewal: (pulse: Pulse): void => {
      this.pulse = pulse;
    },
  };

  readonly ownShare = (): number => Math.max(SHARE, Math.min(this.sweeper.urgency, URGENT_SHARE));

  /** A change in any of these can make work at once. */
  private get rules(): string {
    const { session, served, eviction, plainBecause } = this.engine.view;
    return JSON.stringify([session, served, eviction, plainBecause, this.engine.primary.slots]);
  }

  isDue(): boolean {
    const { pulse, seen, sweeper } = this;
    if (this.rules !== seen.rules) return true;
    if (Date.now() < this.restUntil) return false;
    const hasGarbage = pulse.discards !== seen.discards || pulse.evicted !== seen.evicted;
    if (hasGarbage || sweeper.recount || Date.now() >= sweeper.wakeAt) return true;
    if (this.passesOwed > 0 && Date.now() >= this.lookoutAt) return true;
    // Clients wait for the events of keys that expire, and a full Redis for every byte.
    const isPressing = this.engine.view.plainBecause !== undefined || isNearlyFull(this.engine);
    return pulse.changes !== seen.changes && (isPressing || Date.now() >= this.lookoutAt);
  }

  async run({ pace, skips }: Turn): Promise<void> {
    const { sweeper, rules, pulse } = this;
    // After a restart or a failover, Redis does not know what was evicted before.
    const mayHaveEvictedUnseen = rules !== this.seen.rules && this.engine.view.eviction !== 'none';
    sweeper.recount ||= mayHaveEvictedUnseen || pulse.evicted !== this.seen.evicted;
    const mayHaveLostParts = rules !== this.seen.rules || pulse.changes !== this.seen.changes;
    // If this pass is cut short, the next is due at once.
    this.seen = { ...this.seen, rules: '' };
    do await sweeper.pass(pace, skips);
    while (sweeper.busy);
    this.seen = { ...pulse, rules };
    this.passesOwed = Math.max((mayHaveLostParts ? sweeper.surveysForAllParts : this.passesOwed) - 1, 0);
    const paidAt = Math.max(this.lookoutAt, Date.now() - LOOKOUT.savedMs) + sweeper.surveyMs / LOOKOUT.share;
    this.lookoutAt = Math.min(paidAt, Date.now() + LOOKOUT.longestRestMs);
    this.restUntil = Date.now() + Math.min(sweeper.surveySteps * REST_PER_SURVEY_STEP_MS, LONGEST_REST_MS);
  }
}

/** Sweeping one primary, and announcing on time the expiries that the sweeper has found to be near. */
export function sweepingJobs(member: Member, engine: Engine): Job[] {
  const sweeper = new Sweeper(member, engine);
  const { expiries } = sweeper;
  const expiring: Job = {
    name: 'expire',
    engine,
    everyMs: TICK_MS,
    // An event that comes late is wrong, and Redis would spend this time on plain keys too.
    isPressing: () => true,
    isDue: () => expiries.areDue,
    run: ({ pace, skips }) => expiries.announce(pace, skips),
  };
  return [new Sweeping(engine, sweeper), expiring];
}
