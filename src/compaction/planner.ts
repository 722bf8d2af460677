// The decisions of compaction that go over a whole sample. They take and return plain data, because they
// run in a thread of their own: each takes long enough to stall a proxy's clients.

import { sumOf } from '../common/arrays.js';
import { type Bytes, bufferOf } from '../common/bytes.js';
import type { Sheet } from '../engine/calls/compaction.js';
import { Coding } from '../format/codings/coding.js';
import { trainCoding } from '../format/codings/train.js';
import { Items, type ValueType } from '../format/items.js';
import { fieldHash } from '../format/shard-hash.js';
import { type Entry, isInteger, packedBytes, paysForTable, plainBytes } from '../format/sizes.js';
import { trainSymbolTable } from '../format/symbols/train.js';
import { ValueTable } from '../format/value-table.js';
import { type Plan, planSheets, type Sample } from './sheet-plan.js';

/** With less text than this, no table pays. */
const MIN_TEXT_BYTES = 2048;
/** One entry in this many is kept from training, to judge the table by. */
const HELD_OUT_EVERY = 4;
/** A fresh table replaces the present one if it makes entries this much smaller. */
const CLEARLY_BETTER = 0.95;
/**
 * Small stores are many and often alike, and training for each would be slow. So a table that shrinks one store to
 * this share of its size, and the next store about as far, serves both.
 */
const REUSABLE_RATIO = 0.8;
const ALIKE_WITHIN = 0.05;

/** Lua decodes a coding far more slowly than symbols, so one is tried only where there are many long values. */
const MIN_CODED_MEAN_BYTES = 128;
const MIN_CODED_BYTES = 128 * 1024;
/** It must then shrink them to this share of what symbols do. */
const CODING_BETTER = 0.8;

/** What a shard spends on an entry with a numeric field, beside its value. */
const ID_COST = 8;

interface Choice {
  table: ValueTable;
  /** The bytes that it saves on the mean entry. */
  saving: number;
}

export interface SheetPlan extends Omit<Plan, 'covered'> {
  /** The bytes that one of its entries would take in a shard. */
  meanCost: number;
}

function parse(table: Bytes | undefined): ValueTable | undefined {
  return table ? ValueTable.parse(bufferOf(table)) : undefined;
}

/** Redis gives a plain hash's entries in an order of its own, which should not decide what the table is trained on. */
function inHashOrder(entries: Entry[]): Entry[] {
  const hashed = entries.map((entry) => ({ entry, hash: fieldHash(entry.field, 0) }));
  return hashed.sort((a, b) => a.hash - b.hash).map(({ entry }) => entry);
}

export class Planner {
  /**
   * The table that was trained last, and the share of their size that it left to the values it was judged by.
   * `isTaken` says that the store which it was trained on gets it.
   */
  private latest: { table: ValueTable; ratio: number; isTaken: boolean } | undefined;

  /** `maxValue` is the server's limit on a field or value of a compact hash. */
  constructor(private readonly maxValue: number) {}

  /** The best table. Given `sheets`, the store may have some, and the table saves nothing on their entries. */
  chooseTable(
    sample: Sample,
    present?: Bytes,
    sheets?: Sheet[],
    population = sample.loose.length / sample.share,
  ): { table: Bytes; saving: number } | undefined {
    const [loose, paged] = [inHashOrder(sample.loose), sample.paged];
    const first = this.choose(loose, parse(present), sample.share === 1, population);
    if (!first) return undefined;
    const plans = sheets
      ? planSheets(sample, sheets, (entry) => packedBytes(entry, this.maxValue, first.table))
      : [];
    const covered = new Set(plans.flatMap((plan) => plan.covered));
    const rest = loose.filter((entry) => !covered.has(entry));
    const choice =
      rest.length === loose.length
        ? first
        : this.choose(rest, parse(present), false, (population * rest.length) / loose.length);
    const share = rest.length / Math.max(loose.length + paged.length, 1);
    return choice && { table: choice.table.bytes.toString('latin1'), saving: choice.saving * share };
  }

  planSheets(sample: Sample, sheets: Sheet[], table?: Bytes): SheetPlan[] {
    const symbols = parse(table);
    const costOf = (entry: Entry): number => packedBytes(entry, this.maxValue, symbols);
    return planSheets(sample, sheets, costOf).map(({ covered, ...plan }) => ({
      ...plan,
      meanCost: covered.length > 0 ? sumOf(covered, costOf) / covered.length : plan.layout.width + ID_COST,
    }));
  }

  /** The bytes of a coding for records like these, unless none would pay. */
  trainCoding(type: ValueType, samples: Items[], population: number): Uint8Array | undefined {
    // Between threads, a buffer and an object lose their classes.
    const restored = samples.map(
      ({ buffer, bounds, count }) =>
        new Items(Buffer.from(buffer.buffer, buffer.byteOffset, buffer.length), bounds, count),
    );
    const coding = trainCoding(type, restored, population);
    return coding === Coding.untrained(type) ? undefined : coding.bytes;
  }

  /** What packing saves on each entry. It is 0 for one that would stay plain. */
  savings(entries: Entry[], table?: Bytes): number[] {
    const symbols = parse(table);
    return entries.map((entry) => plainBytes(entry) - packedBytes(entry, this.maxValue, symbols));
  }

  /** A table for a sample, or the present one unless that is clearly worse. */
  private choose(
    sample: Entry[],
    present: ValueTable | undefined,
    mayReuse: boolean,
    population: number,
  ): Choice | undefined {
    const heldOut = sample.filter((_, index) => index % HELD_OUT_EVERY === 0);
    const meanCost = (table?: ValueTable): number =>
      sumOf(heldOut, (entry) => packedBytes(entry, this.maxValue, table)) / Math.max(heldOut.length, 1);
    const texts = sample
      .filter(({ value }, index) => index % HELD_OUT_EVERY !== 0 && value.length > 2 && !isInteger(value))
      .map(({ value }) => bufferOf(value));
    const textBytes = sumOf(texts, (text) => text.length);
    const bare = meanCost();
    const pays = (table: ValueTable): boolean =>
      paysForTable(table, (bare - meanCost(table)) * population, true);
    const { latest } = this;
    const isAlike =
      mayReuse &&
      latest !== undefined &&
      latest.ratio < REUSABLE_RATIO &&
      Math.abs(meanCost(latest.table) / bare / latest.ratio - 1) < ALIKE_WITHIN;
    // A purge looks for a table's pieces in the stores that have it, so the one that they came from must be among those.
    let fresh = isAlike && (latest.isTaken || !pays(latest.table)) ? latest.table : undefined;
    if (!fresh && textBytes >= MIN_TEXT_BYTES) {
      fresh = ValueTable.of(trainSymbolTable(texts));
      this.latest = { table: fresh, ratio: meanCost(fresh) / bare, isTaken: false };
    }
    if (textBytes >= Math.max(MIN_CODED_BYTES, MIN_CODED_MEAN_BYTES * texts.length)) {
      const values = texts.map((text) => Items.of([text]));
      const coded = ValueTable.of(trainCoding('string', values, population));
      if (meanCost(coded) + coded.bytes.length / population < meanCost(fresh) * CODING_BETTER) fresh = coded;
    }
    const table = fresh && meanCost(fresh) < meanCost(present) * CLEARLY_BETTER ? fresh : present;
    if (this.latest && this.latest !== latest)
      this.latest.isTaken = table === this.latest.table && pays(table);
    return table && { table, saving: bare - meanCost(table) };
  }
}
