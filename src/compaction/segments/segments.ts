// Brings one big list or sorted set to its smallest form: it is cut into segments, and those that are idle are coded.
import type { Bytes } from '../../common/bytes.js';
import type { ReadSegment, SegmentedKey, SegmentedKind, SegmentSwap } from '../../engine/calls/segments.js';
import type { Engine } from '../../engine/engine.js';
import { Coding } from '../../format/codings/coding.js';
import type { Items } from '../../format/items.js';
import { fixedSegmentEntries } from '../../format/names.js';
import { ValueTable } from '../../format/value-table.js';
import { Verified } from '../../format/verified.js';
import { SegmentCodings } from '../../maintenance/segments.js';
import type { Skips } from '../../maintenance/skips.js';
import { slotAt } from '../keyspace.js';
import { type CompactOptions, type Location, Pass } from '../pass.js';
import type { PlannerThread } from '../planner-thread.js';
import { Schedule } from '../schedule.js';
import { labelOf } from '../store.js';
import { tableField } from '../tables.js';
import { type Choice, chooseCoding, hasOutgrown, listpackBytes, paysToCut } from './training.js';

/**
 * The seconds for which a segment must have been idle before it is coded in the background. The middle of a list is
 * seldom used again, while any segment of a sorted set may be, and decoding one costs as much as dozens of commands.
 */
const IDLE_SECONDS = { list: 2, zset: 30, atAnEnd: 45 };

/** Small keys wait in the backlog meanwhile, so a big one gets only this long at a time. A pass of compaction finishes it. */
const TURN_MS = 3000;
const ASK_FOR_PINS_EVERY_MS = 5000;
const askedAt = new WeakMap<Engine, number>();

/** How soon a segment is coded: at once, at once unless it is at an end, or when it has been idle. */
export type Haste = 'all' | 'urgent' | 'idle';

export interface Tending {
  haste: Haste;
  /** Look whether the key's coding still suits its entries. */
  reviewsCoding: boolean;
  /** What is still to cut or to code anew at this time is left for later. */
  stopsAt?: number;
}

function codingsOf(pass: Pass, location: Location, kind: SegmentedKind): SegmentCodings {
  return new SegmentCodings(kind, (id) => pass.call(location, 'maintenance.segments.table', { id }));
}

/** The items of each segment of a store but its remainder. */
export async function* segmentsOf(
  pass: Pass,
  location: Location,
  kind: SegmentedKind,
): AsyncGenerator<Items> {
  const codings = codingsOf(pass, location, kind);
  for (let from: number | undefined = 1; from !== undefined; ) {
    const step: { found: ReadSegment[]; next?: number } = await pass.call(
      location,
      'maintenance.segments.walk',
      { from },
    );
    for (const segment of step.found) {
      const items = await codings.itemsOf(segment);
      if (items) yield items;
    }
    from = step.next;
  }
}

/** The work on one key that has its head. */
class Tender {
  private readonly codings: SegmentCodings;
  private stopsAt = Infinity;

  constructor(
    private readonly pass: Pass,
    private readonly location: Location,
    private readonly key: Bytes,
    private of: SegmentedKey,
  ) {
    this.codings = codingsOf(pass, location, of.kind);
  }

  /** Returns whether it has left plain segments that are in use. `first` is the choice for a key that was plain. */
  async run({ haste, reviewsCoding, stopsAt = Infinity }: Tending, first?: Choice): Promise<boolean> {
    this.stopsAt = stopsAt;
    if (this.pass.options.background && (await this.isTooBusy())) return false;
    if (this.of.recodeAt !== undefined) await this.recode();
    await this.install(first ?? (await this.review(false)));
    await this.cut();
    const hasLeftSome = await this.codeIdle(haste);
    // This comes last, because Redis takes the reading of a sample for a use of those segments.
    if (reviewsCoding && !first) await this.install(await this.review(true));
    return hasLeftSome;
  }

  /** If it is, this makes it plain. */
  private async isTooBusy(): Promise<boolean> {
    const review = (): Promise<string | undefined> =>
      this.pass.write(this.location, 'maintenance.segments.review', {});
    const first = await review();
    for (let form = first; form === 'unpacking'; ) form = await review();
    return first !== undefined;
  }

  private async review(isThorough: boolean): Promise<Choice | undefined> {
    const { pass, location, key, of } = this;
    const isOutdated = pass.outdatedTables.has(of.tableId ?? '');
    const present = isOutdated ? undefined : await this.codings.of(of.tableId);
    if (present && !(await hasOutgrown(pass, location, key, of, isThorough ? present : undefined)))
      return undefined;
    const choice = await chooseCoding(pass, location, key, of, present);
    // A table that is outdated goes, even if no other can be trained.
    return (
      choice ??
      (isOutdated
        ? { coding: Coding.untrained(of.kind), trained: { count: of.count, ratio: 1 }, entryBytes: 0 }
        : undefined)
    );
  }

  private async install(choice: Choice | undefined): Promise<void> {
    if (!choice) return;
    const { coding, trained } = choice;
    const { pass, location, key, of } = this;
    const table = coding === Coding.untrained(of.kind) ? undefined : ValueTable.of(coding);
    // If training on today's data gives the same table again, nothing in it is outdated.
    if (table) pass.outdatedTables.delete(table.id);
    await pass.write(location, 'maintenance.segments.setTable', {
      ...tableField(table),
      replaces: of.tableId,
      trained,
    });
    const latest = await pass.call(location, 'maintenance.segments.describe', { key });
    if (latest.generation === of.generation) this.of = latest as SegmentedKey;
    if (this.of.recodeAt !== undefined) await this.recode();
  }

  private async recode(): Promise<void> {
    for (let lastDigest: string | undefined; Date.now() < this.stopsAt; ) {
      const stale = await this.pass.write(this.location, 'maintenance.segments.recode', {});
      // A segment that comes back as it was could not be coded anew, and keeps its table.
      if (!stale || (stale.length > 0 && stale[0].digest === lastDigest) || !(await this.code(stale))) return;
      lastDigest = stale[0]?.digest;
    }
  }

  private async cut(): Promise<void> {
    const { pass, location, key, of } = this;
    let advance: ((count: number) => void) | undefined;
    for (let isDone = false; !isDone && Date.now() < this.stopsAt; ) {
      const step = await pass.write(location, 'maintenance.segments.cut', {});
      if (step?.isDone === false) advance ??= pass.phase(`packing ${labelOf(key)}`, of.count);
      isDone = !step || !(await this.code(step.ready, advance)) || step.isDone;
    }
  }

  private async codeIdle(haste: Haste): Promise<boolean> {
    const { pass, location, of } = this;
    const idleSeconds = haste === 'idle' ? IDLE_SECONDS[of.kind] : 0;
    const endIdleSeconds = haste === 'all' ? 0 : IDLE_SECONDS.atAnEnd;
    let [position, isBusy] = [{ cursor: '0', ids: [] as number[] }, false];
    do {
      const step = await pass.write(location, 'maintenance.segments.list', {
        ...position,
        idleSeconds,
        endIdleSeconds,
      });
      if (!step || !(await this.code(step.ready))) return true;
      position = { cursor: step.cursor, ids: step.ids };
      isBusy ||= step.isBusy;
    } while (position.cursor !== '0' || position.ids.length > 0);
    if (!isBusy) await pass.write(location, 'maintenance.segments.settle', {});
    return isBusy;
  }

  /** Codes segments with the current table. Returns false if the store has gone, or has another table by now. */
  private async code(segments: ReadSegment[], advance?: (count: number) => void): Promise<boolean> {
    if (segments.length === 0) return true;
    const { kind, tableId } = this.of;
    const coding = await this.codings.of(tableId);
    const swaps: SegmentSwap[] = [];
    for (const segment of segments) {
      const items = await this.codings.itemsOf(segment);
      if (!coding || !items) return false;
      const body = Verified.encode(coding, items)?.keep();
      if (!body) this.pass.skips.note('a segment did not decode to what was encoded, and stays as it is');
      const mustCode = segment.stored !== undefined || kind === 'zset' || fixedSegmentEntries() !== undefined;
      const pays = body !== undefined && (mustCode || body.length < listpackBytes(items));
      swaps.push({ id: segment.id, digest: segment.digest, body: pays ? body : undefined });
      advance?.(kind === 'zset' ? items.count / 2 : items.count);
    }
    return (await this.pass.write(this.location, 'maintenance.segments.swap', { tableId, swaps })) === true;
  }
}

/** Gives a plain key its head if that pays. Returns its generation and its coding. */
async function adopt(
  pass: Pass,
  database: Location,
  key: Bytes,
  of: SegmentedKey,
): Promise<[generation?: string, choice?: Choice]> {
  const choice = await chooseCoding(pass, database, key, of);
  if (!choice || (fixedSegmentEntries() === undefined && !paysToCut(of.kind, choice))) {
    await pass.call(database, 'maintenance.segments.decline', { key });
    return [];
  }
  const { entryBytes } = choice;
  return [
    await pass.write(database, 'maintenance.segments.adopt', { key, kind: of.kind, entryBytes }),
    choice,
  ];
}

/**
 * A proxy renews the pin of a busy key with no look at it. So one that only pops from a queue, or reads a leaderboard, would
 * keep it plain however large another proxy makes it. This has all of them take their pins anew, though not often.
 */
export async function askForPins(engine: Engine): Promise<void> {
  if (Date.now() - (askedAt.get(engine) ?? 0) < ASK_FOR_PINS_EVERY_MS) return;
  askedAt.set(engine, Date.now());
  await engine.dropPins();
}

/** Does nothing to a key that is no big list or sorted set. Says why if it has left some work for later. */
export async function tendSegments(
  pass: Pass,
  { engine, ref }: Location,
  key: Bytes,
  how: Tending,
): Promise<'pinned' | 'busy' | undefined> {
  const database = { engine, ref: { db: ref.db } };
  const { pinned, ...found } = await pass.call(database, 'maintenance.segments.describe', { key });
  if (pinned) pass.notePin();
  if (!found.kind) return pinned && 'pinned';
  const of = found as SegmentedKey;
  const [generation, choice] = of.generation ? [of.generation] : await adopt(pass, database, key, of);
  if (!generation) return undefined;
  pass.visited.add(generation);
  const location = { engine, ref: { db: ref.db, slot: slotAt(database, key), generation } };
  return (await new Tender(pass, location, key, { ...of, generation }).run(how, choice)) ? 'busy' : undefined;
}

/** Tends keys that a proxy knows by name, outside any pass. Counts those that it has changed, and those that were pinned. */
export async function tendAll(
  { engine, db }: { engine: Engine; db: number },
  keys: Bytes[],
  planner: PlannerThread,
  { pace, skips, haste = 'idle' }: Pick<CompactOptions, 'pace'> & { skips: Skips; haste?: Haste },
): Promise<{ packed: number; busy: number }> {
  const pass = new Pass(
    { background: haste !== 'all', pace, onProgress() {} },
    planner,
    new Schedule(),
    skips,
  );
  let packed = 0;
  for (const key of keys) {
    const before = pass.changed;
    await pass.attempt(key, async () => {
      const left = await tendSegments(pass, { engine, ref: { db } }, key, {
        haste,
        reviewsCoding: false,
        stopsAt: haste === 'idle' ? Date.now() + TURN_MS : undefined,
      });
      if (left === 'pinned' && haste !== 'all') await askForPins(engine);
    });
    if (pass.changed > before) packed++;
  }
  return { packed, busy: pass.busyBigKeys };
}
