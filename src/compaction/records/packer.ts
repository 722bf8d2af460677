import { type Bytes, bufferOf } from '../../common/bytes.js';
import { stats } from '../../common/stats.js';
import type { Swap } from '../../engine/calls/records.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { Items, MAX_RECORD_BYTES, type ValueType } from '../../format/items.js';
import { fieldHash } from '../../format/shard-hash.js';
import { Verified } from '../../format/verified.js';
import type { Pace } from '../../maintenance/pace.js';
import type { Skips } from '../../maintenance/skips.js';
import { ahead } from '../pass.js';
import type { PlannerThread } from '../planner-thread.js';
import { type Families, groupByFamily, type Sampled } from './families.js';

/** A short step holds Redis for about a millisecond, and a long one for up to four. A swap's work is counted in bytes. */
const STEPS = {
  short: { keysARead: 48, swapBytes: 24 * 1024 },
  long: { keysARead: 192, swapBytes: 96 * 1024 },
};
const BYTES_A_KEY = 1024;
const BYTES_AN_ITEM = 48;
/**
 * A record of up to this size always pays, since it saves a key's overhead. The allocator rounds a longer one up by
 * as much as that, so it must be smaller than the value.
 */
const MAX_FREE_BYTES = 256;
const PAYING_RATIO = 0.85;

export interface PackOptions {
  /** For keys whose pins have just lapsed, the engine itself packs what needs no coding. A `scan` only reads. */
  mode: 'idle' | 'scan';
  /** A key is left if Redis has seen it used more lately, or if it has less time to live. */
  idleSeconds: number;
  leastTtlMs: number;
  /** About how many keys there are to pack, these and later ones. */
  population: number;
  /** The most that is kept back to train on. */
  sampleBytes: number;
  /** Short steps delay clients less, and long ones take fewer round trips. */
  steps: keyof typeof STEPS;
  pace: Pace;
  skips: Skips;
  onRead?(count: number): void;
}

interface Candidate extends Sampled {
  /** What the engine read, which it compares with the key before it swaps. */
  read: Buffer;
}

export function paysAsRecord(bodyBytes: number, valueBytes: number): boolean {
  return bodyBytes <= MAX_FREE_BYTES || bodyBytes <= valueBytes * PAYING_RATIO;
}

/** The items of a plain key, from the bytes that the engine has read. */
export function itemsOfPlain(type: ValueType, read: Buffer): Items {
  return type === 'string' ? new Items(read, [0, read.length], 1) : Items.unpack(read);
}

/** Redis lists a hash table's fields in no fixed order. Sorted, hashes with the same fields can share a template. */
export function withSortedFields(items: Items, maxCompactBytes: number): Items {
  let isCompact = true;
  for (let index = 0; index < items.count; index++)
    isCompact &&= items.endOf(index) - items.startOf(index) <= maxCompactBytes;
  if (isCompact) return items;
  const pairs = Array.from(
    { length: items.count / 2 },
    (_, pair) => [items.word(2 * pair), 4 * pair] as const,
  );
  pairs.sort(([a], [b]) => (a < b ? -1 : 1));
  return new Items(
    items.buffer,
    pairs.flatMap(([, at]) => items.bounds.slice(at, at + 4)),
    items.count,
  );
}

/** Turns plain keys of one database on one primary into records: it reads them, codes them, and has them swapped. */
export class RecordPacker {
  packed = 0;
  /** Keys that were left because they are in use. */
  busy = 0;
  /** Keys that were left because their records would be no smaller. */
  incompressible = 0;
  /** The keys that it has met which are for segments, and no records. */
  readonly segmented: Bytes[] = [];
  private seen = 0;
  /** Keys that have been read to train on. */
  private waiting: Candidate[] = [];
  private waitingBytes = 0;
  private isTrained = true;
  private swapping: Promise<void> | undefined;

  constructor(
    private readonly member: Member,
    private readonly location: { engine: Engine; db: number },
    private readonly families: Families,
    private readonly planner: PlannerThread,
    private readonly options: PackOptions,
  ) {}

  /** Reads as many of the first keys as their codings need, and trains those. Returns the other keys. */
  async prepare(keys: Bytes[]): Promise<Bytes[]> {
    let at = 0;
    for await (const { candidates, count } of this.readAll(keys)) {
      at += count;
      for (const one of candidates) this.keepBack(one);
      if (this.isFull || candidates.every((one) => this.hasCoding(one))) break;
    }
    await this.train();
    return keys.slice(at);
  }

  async add(keys: Bytes[]): Promise<void> {
    if (this.isTrained) await this.swapWaiting();
    for await (const { candidates } of ahead(this.readAll(keys))) {
      const ready: Candidate[] = [];
      for (const one of candidates) {
        if (this.hasCoding(one)) ready.push(one);
        else this.keepBack(one);
      }
      await this.swap(ready);
      if (this.isFull) await this.swapWaiting();
    }
  }

  async finish(): Promise<void> {
    await this.swapWaiting();
    await this.swapping;
  }

  private get isFull(): boolean {
    return this.waitingBytes >= this.options.sampleBytes;
  }

  private hasCoding(one: Candidate): boolean {
    return this.families.idFor(one) !== undefined;
  }

  private keepBack(one: Candidate): void {
    this.waiting.push(one);
    this.waitingBytes += one.read.length + BYTES_AN_ITEM * (4 + one.items.count / 4);
    this.isTrained = false;
  }

  private async *readAll(keys: Bytes[]): AsyncGenerator<{ candidates: Candidate[]; count: number }> {
    const { keysARead } = STEPS[this.options.steps];
    for (let at = 0, most = keysARead; at < keys.length; ) {
      const step = await this.read(keys.slice(at, at + most));
      at += step.count;
      this.seen += step.count;
      this.options.onRead?.(step.count);
      // A step ends when it has done enough work. Send about as many names as it got to, and not the full number.
      most = Math.min(2 * step.count, keysARead);
      yield step;
    }
  }

  /** Reads the first keys, as many as the engine gets to in a step. If one of them fails, it reads all the others. */
  private async read(keys: Bytes[]): Promise<{ candidates: Candidate[]; count: number }> {
    const candidates: Candidate[] = [];
    let count = keys.length;
    await this.options.skips.attemptBatch(keys, async (some) => {
      const isWhole = some.length === keys.length;
      for (let at = 0; at < some.length; ) {
        const step = await this.readStep(some.slice(at));
        candidates.push(...step.candidates);
        at += step.count;
        if (!isWhole) continue;
        count = step.count;
        return;
      }
    });
    return { candidates, count };
  }

  private async readStep(keys: Bytes[]): Promise<{ candidates: Candidate[]; count: number }> {
    const { mode, idleSeconds, leastTtlMs, pace } = this.options;
    const { engine, db } = this.location;
    const name = mode === 'scan' ? 'maintenance.packing.read' : 'maintenance.packing.readIdle';
    const {
      seen: count,
      packed,
      busy,
      ready,
      segmented,
    } = await engine.call(name, { db, keys, idleSeconds, leastTtlMs });
    await pace();
    this.count(packed);
    this.busy += busy;
    this.segmented.push(...segmented.map((index) => keys[index]));
    const candidates: Candidate[] = [];
    for (const { index, type, value, isUnordered } of ready) {
      const key = keys[index];
      const read = bufferOf(value);
      const namespace = this.member.namespaceOf(key);
      const ordered = itemsOfPlain(type, read);
      const items = isUnordered ? withSortedFields(ordered, engine.limits.value) : ordered;
      if (namespace && items.size <= MAX_RECORD_BYTES) candidates.push({ key, namespace, type, items, read });
    }
    return { candidates, count };
  }

  private async train(): Promise<void> {
    const { families } = this;
    const lacking = (): Candidate[] => this.waiting.filter((one) => !this.hasCoding(one));
    const weight = Math.max(this.options.population / this.seen, 1);
    // Another proxy may have trained meanwhile.
    if (lacking().length > 0) await families.load();
    for (const [name, group] of groupByFamily(lacking(), weight, families.choices))
      if (families.needsTraining(name, group, weight))
        await families.train(name, group, weight, this.planner);
    this.isTrained = true;
  }

  private async swapWaiting(): Promise<void> {
    if (!this.isTrained) await this.train();
    this.waitingBytes = 0;
    await this.swap(this.waiting.splice(0));
  }

  private async swap(candidates: Candidate[]): Promise<void> {
    let swaps: Swap[] = [];
    let work = 0;
    for (const one of candidates) {
      const { key, namespace, type, items, read } = one;
      const { id, coding } = await this.families.chosenFor(one);
      const body = Verified.encode(coding, items)?.keep();
      if (!body) this.options.skips.note('a value did not decode to what was encoded, and stays plain');
      if (!body || !paysAsRecord(body.length, read.length)) {
        this.incompressible++;
        continue;
      }
      swaps.push({ key, hash: fieldHash(key, namespace.prefix.length), type, value: read, coding: id, body });
      work += BYTES_A_KEY + read.length + items.count * BYTES_AN_ITEM;
      if (work < STEPS[this.options.steps].swapBytes) continue;
      await this.send(swaps);
      [swaps, work] = [[], 0];
    }
    if (swaps.length > 0) await this.send(swaps);
  }

  /** Redis swaps these while the next are read and coded. */
  private async send(swaps: Swap[]): Promise<void> {
    const { engine, db } = this.location;
    await this.swapping;
    await this.options.pace();
    this.swapping = this.options.skips.attemptBatch(swaps, async (some) =>
      this.count((await engine.call('maintenance.packing.swap', { db, swaps: some })).packed),
    );
    // It is awaited later, unless other work fails first.
    this.swapping.catch(() => {});
  }

  private count(packed: number): void {
    this.packed += packed;
    stats.packedKeys += packed;
  }
}
