import { setTimeout as sleep } from 'node:timers/promises';
import type { StepOutcome } from '../engine/calls/compaction.js';
import type { StoreRef } from '../engine/calls/stores.js';
import type { CallName, ReplyOf, RequestOf } from '../engine/calls/table.js';
import type { Engine } from '../engine/engine.js';
import type { Pace } from '../maintenance/pace.js';
import type { PlannerThread } from './planner-thread.js';
import type { Schedule } from './schedule.js';

export interface CompactOptions {
  background: boolean;
  pace: Pace;
  /** How long a step waits for a slot that is migrating. */
  patienceMs?: number;
  onProgress(phase: string, done: number, total: number): void;
}

/** A store, or just a database, on one primary. */
export interface Location {
  engine: Engine;
  ref: StoreRef;
}

/** The calls that change a store by a step, and what each gives as `next`. */
type WritingStep = { [Name in CallName]: 'wait' extends keyof ReplyOf<Name> ? Name : never }[CallName];
type NextOf<Name extends WritingStep> = ReplyOf<Name>['next'];

/** A request, less what its location supplies. */
type StepRequest<Name extends CallName> = Omit<RequestOf<Name>, 'db'>;

const SCAN_POLL_MS = 100;
const MAX_SCAN_WAIT_MS = 10_000;

/** Fetches each item while the one before is worked on. */
export async function* ahead<T>(items: AsyncGenerator<T>): AsyncGenerator<T> {
  for (let item = await items.next(); !item.done; ) {
    const coming = items.next();
    // It is awaited below, unless the work fails first.
    coming.catch(() => {});
    yield item.value;
    item = await coming;
  }
}

/** Runs the steps of one pass at its pace, and counts what they change. */
export class CompactionJob {
  changed = 0;
  /** Clients' scans went on for so long that some entries were left where they are. */
  postponed = false;

  constructor(
    readonly options: CompactOptions,
    readonly planner: PlannerThread,
    readonly schedule: Schedule,
  ) {}

  async call<Name extends CallName>(
    location: Location,
    name: Name,
    request: StepRequest<Name>,
  ): Promise<ReplyOf<Name>> {
    const reply = await location.engine.call(name, this.requestOf(location, request));
    await this.options.pace();
    return reply;
  }

  /** Returns the step's `next`. */
  async write<Name extends WritingStep>(
    location: Location,
    name: Name,
    request: StepRequest<Name>,
  ): Promise<NextOf<Name> | undefined> {
    for (let waitedMs = 0; ; waitedMs += SCAN_POLL_MS) {
      const outcome: StepOutcome<NextOf<Name>> = await location.engine.call(
        name,
        this.requestOf(location, request),
      );
      this.changed += outcome.changed ?? 0;
      await this.options.pace();
      if (!outcome.wait) return outcome.next;
      this.postponed ||= waitedMs >= MAX_SCAN_WAIT_MS;
      if (this.postponed) return undefined;
      await sleep(SCAN_POLL_MS);
    }
  }

  /** Repeats a step, each time `from` where the last one stopped. */
  async repeat<Name extends WritingStep>(
    location: Location,
    name: Name,
    request: Omit<StepRequest<Name>, 'from'>,
  ): Promise<void> {
    let from: unknown = 0;
    while (from !== undefined) from = await this.write(location, name, { ...request, from } as never);
  }

  /** As `ahead`, but in the background one step at a time. */
  ahead<T>(items: AsyncGenerator<T>): AsyncGenerator<T> {
    return this.options.background ? items : ahead(items);
  }

  /** Starts a phase of the progress report. Returns a function that adds to what is done. */
  phase(name: string, total: number): (count: number) => void {
    let done = 0;
    this.options.onProgress(name, done, total);
    return (count) => {
      done = Math.min(done + count, total);
      this.options.onProgress(name, done, total);
    };
  }

  private requestOf<Name extends CallName>({ ref }: Location, request: StepRequest<Name>): RequestOf<Name> {
    return { ...ref, background: this.options.background, ...request } as RequestOf<Name>;
  }
}
