import { sumOf, thinned } from '../common/arrays.js';
import type { Columns, Sheet, StoreDetails } from '../engine/calls/compaction.js';
import type { WalkPosition } from '../engine/calls/stores.js';
import type { ReplyOf } from '../engine/calls/table.js';
import type { Entry } from '../format/sizes.js';
import type { Location, Pass } from './pass.js';
import type { Sample } from './sheet-plan.js';

/** Enough to train a symbol table and to judge it on values that it has not seen. */
export const SAMPLE_SIZE = 8000;

/** As `walk.SHARDS_PART` and `pages.SLICES` in lua/storage. */
export const SHARDS_PART = 8;
const SLICES = 16;
/** Neighbours on a page are alike, so few are taken from each. */
const MAX_FROM_A_SLICE = 64;

export function entriesOf({ fields = [], values = [] }: Partial<Columns>): Entry[] {
  return fields.map((field, index) => ({ field, value: values[index] }));
}

export function shareFor(total: number): number {
  return Math.min(1, SAMPLE_SIZE / Math.max(total, 1));
}

export async function describe(pass: Pass, location: Location): Promise<StoreDetails | undefined> {
  const store = await pass.call(location, 'maintenance.survey.describe', {});
  return store.kind && store;
}

type Walked = ReplyOf<'maintenance.survey.walk'>;

/** The entries that one step has found, and how many it went over for them. */
export interface Step {
  entries: Entry[];
  seen: number;
}

/** A store's entries from a part on. Those in shards come in the order of their hash, so any run is a fair sample. */
export async function* walk(
  pass: Pass,
  location: Location,
  part: number,
  withRecords = false,
): AsyncGenerator<Step & Pick<Walked, 'records'>> {
  for (let next: WalkPosition | undefined = { part, position: 0 }; next; ) {
    const reply: Walked = await pass.call(location, 'maintenance.survey.walk', { ...next, withRecords });
    yield { entries: entriesOf(reply), records: reply.records, seen: reply.seen };
    next = reply.next;
  }
}

/** What the steps find among the first `count` that they go over. */
export async function take(steps: AsyncIterable<Step>, count: number): Promise<Step> {
  const taken: Step = { entries: [], seen: 0 };
  if (count <= 0) return taken;
  for await (const { entries, seen } of steps) {
    const wanted = Math.min(Math.ceil(count) - taken.seen, seen);
    taken.entries.push(...entries.slice(0, Math.ceil((entries.length * wanted) / seen)));
    taken.seen += wanted;
    if (taken.seen >= count) break;
  }
  return taken;
}

async function* slicesOf(pass: Pass, location: Location, sheet: Sheet): AsyncGenerator<Step> {
  for (let step = 0; step < Math.min(sheet.pages * SLICES * 4, SAMPLE_SIZE / 16); step++) {
    const reply = await pass.call(location, 'maintenance.survey.slice', {
      sheet: sheet.id,
      slice: step % SLICES,
    });
    const entries = thinned(entriesOf(reply), MAX_FROM_A_SLICE);
    yield { entries, seen: entries.length };
  }
}

/** That share of a store's packed entries. */
export async function sampleStore(
  pass: Pass,
  location: Location,
  store: StoreDetails,
  share: number,
): Promise<Sample> {
  const paged: Entry[] = [];
  for (const sheet of store.sheets)
    paged.push(...(await take(slicesOf(pass, location, sheet), sheet.count * share)).entries);
  const inShards = store.count - sumOf(store.sheets, (sheet) => sheet.count);
  return { loose: (await take(walk(pass, location, SHARDS_PART), inShards * share)).entries, paged, share };
}
