import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../common/bytes.js';
import type { StepOutcome, StoreStats } from '../engine/calls/compaction.js';
import type { StoreRef } from '../engine/calls/stores.js';
import type { CallName, ReplyOf, RequestOf } from '../engine/calls/table.js';
import type { Engine } from '../engine/engine.js';
import type { Pace } from '../maintenance/pace.js';
import type { Skips } from '../maintenance/skips.js';
import type { PlannerThread } from './planner-thread.js';
import type { Schedule } from './schedule.js';

export interface CompactOptions {
  background: boolean;
  pace: Pace;
  /** Told of the keys and stores that the pass leaves out. */
  skips?: Skips;
  /** Whether to rid dictionaries of what clients have deleted. By default a tool does, and the background does not. */
  purges?: boolean;
  /** Keys may have been left plain with no write since, so look at all. */
  findsPlainKeys?: boolean;
  /** How long a step waits for a slot that is migrating. */
  patienceMs?: number;
  onProgress(phase: string, done: number, total: number): void;
}

/** A store, or just a database, on one primary. */
export interface Location {
  engine: Engine;
  ref: StoreRef;
}

export interface Surveyed {
  location: Location;
  stats: StoreStats;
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

/** One pass of compaction. It runs the steps, and counts what they change and what they have to leave. */
export class Pass {
  changed = 0;
  /** Clients' scans went on for so long that some entries were left where they are. */
  postponed = false;
  /** Keys that were left because clients were using them. */
  busySmallKeys = 0;
  busyBigKeys = 0;
  /** A slot was migrating, so its stores were not looked at. */
  hasMissedStores = false;
  /** It is to leave nothing that a client has deleted. */
  isPurging = false;
  /** The ids of the symbol tables that hold something which a client has deleted. Each store must replace its own. */
  readonly outdatedTables = new Set<Bytes>();
  /** The generations of the big collections that this pass has come to. */
  readonly visited = new Set<string | undefined>();
  /** A step of the present `attempt` was refused, as its key is pinned. */
  private hasMetPin = false;

  constructor(
    readonly options: CompactOptions,
    readonly planner: PlannerThread,
    readonly schedule: Schedule,
    readonly skips: Skips,
  ) {}

  /** Does the work that the schedule knows by this name. If any of it has to be left, the next pass comes back to it. */
  async attempt(name: string, work: () => Promise<void>): Promise<void> {
    const left = (): number => this.skips.count + this.busySmallKeys + this.busyBigKeys;
    const leftBefore = left();
    this.hasMetPin = false;
    await this.skips.attempt(work);
    if (this.hasMetPin) this.busyBigKeys++;
    if (left() > leftBefore) this.schedule.owe(name);
  }

  /** Notes that the big key which is being worked on is in use. */
  notePin(): void {
    this.hasMetPin = true;
  }

  /** Whether a store needs work whatever the schedule says. */
  owesWork({ unfinished, tableId }: StoreStats): boolean {
    return unfinished === true || this.outdatedTables.has(tableId ?? '');
  }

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
      if (outcome.pinned) this.notePin();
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
