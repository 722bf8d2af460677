import { randomInt } from 'node:crypto';
import type { Bytes } from '../common/bytes.js';
import type { StoreRef } from '../engine/calls/stores.js';
import type { AuditStep, SheetAuditStep, SweepTask } from '../engine/calls/upkeep.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { register } from '../engine/registry.js';
import { Expiries } from './expiries.js';
import type { Pace } from './pace.js';
import { isUnstable, nameOf, refOf, stepsOver } from './places.js';
import { Skips } from './skips.js';

/** How soon to look again at a store or a slot that is in someone else's hands. */
const RETRY_MS = 1000;
/** Compaction may be about to fill an empty store that it has given a table or a sheet. */
const EMPTY_GRACE_MS = 5000;
/** A lane rests this long for each step of an audit that found next to nothing. */
const REST_PER_STEP_MS = 100;
const LONGEST_REST_MS = 300_000;
/** While clients listen for expiries, a rest and an audit together must be shorter than the minute that it looks ahead. */
const LONGEST_LISTENED_REST_MS = 20_000;
const LOOKAHEAD_URGENCY = 0.25;
const WORTHWHILE_YIELD = 0.1;
/** For work that only gives memory back. */
const FREEING_URGENCY = 0.2;
/** In steps. A turn is no shorter than the survey that comes between two turns. */
const LEAST_TURN = 64;

/** Work on one store. It yields after each step. */
type Chore = AsyncGenerator<void, void>;

/** Sweeps one primary. Long chores take turns, and go on in the next pass. */
export class Sweeper {
  /** By Date.now(), when a pass is due even if nothing is written. */
  wakeAt = 0;
  /** Set it when Redis may have evicted keys. */
  recount = false;
  /** How many steps the last survey took, and about how much of Redis's time. */
  surveySteps = 0;
  surveyMs = 0;
  /** A survey checks some of each store's parts for a loss. It takes this many in a row to check them all. */
  surveysForAllParts = 1;
  /** The part of Redis's time that the present chore deserves: for an audit, the part of the entries that had expired. */
  urgency = 0;

  /** The policy has not always been one that spares keys with no expiry. */
  private recountsAll = false;
  private round = randomInt(2 ** 30);
  readonly expiries: Expiries;
  private readonly chores = new Map<string, Chore>();
  private readonly restUntil = new Map<string, number>();
  private emptySince = new Map<string, number>();
  /** Patterns that hold data. They outlast a lost registry, so that it can be written again. */
  private patterns: Bytes[] = [];

  constructor(
    private readonly member: Member,
    private readonly engine: Engine,
    private readonly emptyGraceMs = EMPTY_GRACE_MS,
  ) {
    this.expiries = new Expiries(engine);
  }

  get busy(): boolean {
    return this.chores.size > 0;
  }

  async pass(pace: Pace, skips = new Skips()): Promise<void> {
    await this.survey(pace);
    await this.work(pace, skips);
  }

  /** Gives each chore a turn. One that fails is dropped, and a later survey finds it again. */
  async work(pace: Pace, skips = new Skips()): Promise<void> {
    const steps = Math.max(LEAST_TURN, this.surveySteps);
    for (const [name, chore] of [...this.chores]) {
      this.chores.delete(name);
      try {
        await skips.attempt(async () => {
          for (let step = 0; step < steps; step++) {
            const { done } = await chore.next();
            await pace();
            if (done) return;
          }
          this.chores.set(name, chore);
        });
      } catch (error) {
        if (!isUnstable(error)) throw error;
        this.recount ||= this.engine.view.eviction !== 'none';
        this.wakeIn(RETRY_MS);
      }
    }
    this.urgency = 0;
  }

  private wakeIn(ms: number): void {
    this.wakeAt = Math.min(this.wakeAt, Date.now() + ms);
  }

  private async survey(pace: Pace): Promise<void> {
    const { served } = this.engine.view;
    const patterns = [...new Set([...served, ...this.patterns])];
    this.recountsAll ||= this.engine.view.eviction !== 'volatile';
    const request = { patterns, recount: this.recount, recountsAll: this.recountsAll, round: this.round++ };
    const holding = new Set<Bytes>();
    const emptySince = new Map<string, number>();
    for (const [name, until] of this.restUntil) if (until <= Date.now()) this.restUntil.delete(name);
    [this.patterns, this.recount, this.surveySteps, this.wakeAt] = [patterns, false, 0, Infinity];
    this.surveysForAllParts = 1;

    const spentBefore = this.engine.meter.totalMs;
    for await (const step of stepsOver(this.engine, 'maintenance.sweep.survey', request, pace)) {
      this.surveySteps++;
      this.surveysForAllParts = Math.max(this.surveysForAllParts, step.rounds ?? 1);
      for (const pattern of step.holding ?? []) holding.add(pattern);
      if (step.skipped.length > 0) this.wakeIn(RETRY_MS);
      for (const task of step.found) this.plan(task, request.recount, emptySince);
      for (const store of step.broken)
        if (store.missing && step.mayHaveEvictedAny) this.chores.set(nameOf(store), this.tend(store, false));
    }
    [this.patterns, this.emptySince] = [[...holding], emptySince];
    this.surveyMs = this.engine.meter.totalMs - spentBefore;

    if (!this.engine.clustered) return;
    for (const pattern of this.patterns.filter((one) => !served.includes(one)))
      await register(this.member.topology, pattern);
  }

  private plan(task: SweepTask, recounts: boolean, emptySince: Map<string, number>): void {
    const name = nameOf(task);
    let waitMs = task.chore === 'held' ? RETRY_MS : undefined;
    if (task.chore === 'delete' && task.prepared) {
      const since = this.emptySince.get(name) ?? Date.now();
      emptySince.set(name, since);
      if (Date.now() < since + this.emptyGraceMs) waitMs = RETRY_MS;
    }
    this.wakeIn(Math.min(waitMs ?? Infinity, task.waitMs ?? Infinity));
    const tends = task.unregistered || (task.chore && waitMs === undefined);
    if (tends && !this.chores.has(name)) this.chores.set(name, this.tend(task, waitMs !== undefined));

    const audit = `audit ${name}`;
    // A rest ends when clients begin to listen, or keys are packed that would expire during it.
    const rest = `${audit} ${this.engine.view.plainBecause} ${task.briefCount}`;
    if (task.lanes.length + task.sheets.length === 0) return;
    const until = this.restUntil.get(rest);
    if (until === undefined && !this.chores.has(audit)) {
      this.chores.set(audit, this.audit(task, rest));
    } else {
      this.recount ||= recounts;
      this.wakeIn((until ?? 0) - Date.now());
    }
  }

  private async *tend(store: StoreRef, keep: boolean): Chore {
    const request = { ...refOf(store), patterns: this.patterns, keep };
    // A collection that Redis may evict is at risk for as long as it is in pieces.
    const urgency = this.engine.view.eviction === 'none' ? FREEING_URGENCY : 1;
    while (!(await this.engine.call('maintenance.sweep.tend', request)).done) {
      this.urgency = urgency;
      yield;
    }
  }

  private async *audit(task: SweepTask, rest: string): Chore {
    const total = { steps: 0, seen: 0, removed: 0 };
    let againAt = Infinity;
    for (const lane of task.lanes) {
      let step: AuditStep = { done: false, seen: 0, removed: 0 };
      while (!step.done) {
        // A merge is not repeated by the next audit, so it earns no rest.
        if (!step.merging) total.steps++;
        step = await this.engine.call('maintenance.audit.lane', {
          ...refOf(task),
          lane,
          merging: step.merging,
        });
        this.urgency = step.merging ? FREEING_URGENCY : step.removed / Math.max(step.seen, step.removed, 1);
        if (step.soon) {
          const inMs = this.expiries.add(task.db, task.pattern as Bytes, step.soon);
          againAt = Math.min(againAt, Date.now() + inMs);
          this.urgency = Math.max(this.urgency, LOOKAHEAD_URGENCY);
        }
        total.seen += step.seen;
        total.removed += step.removed;
        yield;
      }
    }
    for (const sheet of task.sheets) {
      let step: SheetAuditStep = {};
      while (!step.done) {
        step = await this.engine.call('maintenance.audit.sheet', {
          ...refOf(task),
          sheet,
          tally: step.tally,
        });
        total.steps++;
        yield;
      }
      this.recount ||= !!step.inexact;
    }
    // The store may be empty now.
    yield* this.tend(task, !!task.prepared && this.emptyGraceMs > 0);
    const idleness = Math.max(0, 1 - total.removed / Math.max(total.seen, 1) / WORTHWHILE_YIELD);
    const longestMs = this.engine.view.plainBecause ? LONGEST_LISTENED_REST_MS : LONGEST_REST_MS;
    const restMs = Math.min(total.steps * REST_PER_STEP_MS, longestMs) * idleness;
    this.restUntil.set(rest, Math.min(Date.now() + restMs, againAt));
  }
}

/** One full pass over every primary. */
export async function sweep(member: Member, pace: Pace, skips = new Skips()): Promise<void> {
  for (const engine of member.engines) {
    const sweeper = new Sweeper(member, engine, 0);
    sweeper.recount = engine.view.eviction !== 'none';
    await sweeper.pass(pace, skips);
    while (sweeper.busy) await sweeper.work(pace, skips);
  }
}
