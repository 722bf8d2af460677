// The stores that compaction would build, by its own decisions, from a sample of what they would hold.
import { groupBy, sumOf } from '../common/arrays.js';
import { bufferOf } from '../common/bytes.js';
import { Planner } from '../compaction/planner.js';
import {
  COPIES_OF_A_CODING,
  groupByFamily,
  type Sampled,
  splitSample,
} from '../compaction/records/families.js';
import { cellsOf, idOf, type Plan, planSheets } from '../compaction/sheet-plan.js';
import { tableFor } from '../compaction/tables.js';
import type { Limits } from '../engine/server-settings.js';
import { Coding } from '../format/codings/coding.js';
import { trainCoding } from '../format/codings/train.js';
import {
  allocated,
  type Entry,
  entryFootprint,
  type Footprint,
  MANIFEST_BYTES,
  PAGE_BYTES,
  packedBytes,
  type Storage,
  shardsOf,
} from '../format/sizes.js';
import { ValueTable } from '../format/value-table.js';
import { countOf } from './group.js';

/** Ids that lie this many times further apart than is usual in the sample are in separate runs. */
const RUN_BREAK = 20;

export type Weighted = Footprint & { weight: number };

export function total(parts: Storage[], times = 1): Storage {
  return {
    keys: times * sumOf(parts, ({ keys }) => keys),
    bytes: times * sumOf(parts, ({ bytes }) => bytes),
  };
}

/** Returns the size of a store that has some share of these entries. */
export function storeOf(
  entries: Weighted[],
  limits: Limits,
  manifestBytes = MANIFEST_BYTES,
): (share: number) => Storage {
  const lanes = [...groupBy(entries, ({ lane }) => lane)].map(([lane, own]) => {
    // The widest member of an intset sets the width of all.
    const width = lane === 'i' ? Math.max(...own.map(({ bytes }) => bytes)) : 0;
    const bytes = sumOf(own, (one) => one.weight * (width || one.bytes));
    return { lane, bytes, fields: sumOf(own, (one) => one.weight * one.fields) };
  });
  return (share) =>
    total([
      { keys: 1, bytes: manifestBytes },
      ...lanes.map(({ lane, fields, bytes }) =>
        shardsOf({ lane, fields: fields * share, bytes: bytes * share }, limits),
      ),
    ]);
}

function pagesOf({ layout, covered }: Plan): number {
  const ids = covered.map(({ field }) => idOf(layout, field) ?? 0).sort((a, b) => a - b);
  const gaps = ids.slice(1).map((id, index) => id - ids[index]);
  const usual = [...gaps].sort((a, b) => a - b)[gaps.length >> 1];
  const cells = cellsOf(layout);
  return Math.ceil(sumOf(gaps, (gap) => (gap > Math.max(cells, usual * RUN_BREAK) ? 1 : gap / cells)));
}

/**
 * Gives a symbol table and sheets to `count` short entries like these, which are spread over some stores.
 * Returns what those take, and each entry's footprint: `paged` if it is on a page, and unset if it stays plain.
 */
export function planEntries(
  sample: Entry[],
  { count, stores, mayPage }: { count: number; stores: number; mayPage: boolean },
  maxValue: number,
): { extra: Storage; footprintOf(entry: Entry): Footprint | 'paged' | undefined } {
  const share = Math.min(1, sample.length / Math.max(count, 1));
  const choice = new Planner(maxValue).chooseTable(
    { loose: sample, paged: [], share },
    undefined,
    mayPage ? [] : undefined,
    count / stores,
  );
  const table = tableFor(
    choice && { ...choice, table: ValueTable.parse(bufferOf(choice.table)) },
    count / stores,
  );
  const loose = sample.filter((entry) => mayPage && !entry.expires && entryFootprint(entry, maxValue, table));
  const plans = planSheets({ loose, paged: [], share }, [], (entry) => packedBytes(entry, maxValue, table));
  const paged = new Set(plans.flatMap(({ covered }) => covered));
  const pages = sumOf(plans, pagesOf);
  return {
    extra: { keys: pages, bytes: pages * PAGE_BYTES + (table ? stores * allocated(table.bytes.length) : 0) },
    footprintOf: (entry) => (paged.has(entry) ? 'paged' : entryFootprint(entry, maxValue, table)),
  };
}

/** Trains a coding for each family of keys. Returns what the codings take, and the length of each key's body. */
export function planRecords<S extends Sampled & { weight: number }>(
  sample: S[],
): { codingBytes: number; bodies: Map<S, number> } {
  const bodies = new Map<S, number>();
  let codingBytes = 0;
  for (const group of groupByFamily(sample, countOf(sample) / sample.length).values()) {
    const [{ type }, population] = [group[0], countOf(group)];
    const { training, heldOut } = splitSample(group);
    const coding = trainCoding(
      type,
      training.map(({ items }) => items),
      population / COPIES_OF_A_CODING,
    );
    for (const one of group) bodies.set(one, coding.sizeOf(one.items));
    if (coding === Coding.untrained(type)) continue;
    codingBytes += COPIES_OF_A_CODING * allocated(coding.bytes.length);
    // A coding does better on the keys that it was trained on than on the others that they stand for.
    const ratioOf = (keys: S[]): number =>
      sumOf(keys, (one) => bodies.get(one) ?? 0) /
      Math.max(
        1,
        sumOf(keys, ({ items }) => items.size),
      );
    const loss = Math.max(0, ratioOf(heldOut) / ratioOf(training) - 1) || 0;
    for (const one of training)
      bodies.set(one, Math.round((bodies.get(one) ?? 0) * (1 + loss - loss / Math.max(one.weight, 1))));
  }
  return { codingBytes, bodies };
}
