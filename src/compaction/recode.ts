// The one way to encode a store's entries anew. lua/maintenance/recode.lua describes the walk.
import { type Bytes, bufferOf } from '../common/bytes.js';
import type { OfferedCodes, PackedEntry, Recoding, StoreDetails } from '../engine/calls/compaction.js';
import type { ReplyOf } from '../engine/calls/table.js';
import { codeOf } from '../format/sizes.js';
import { ValueTable } from '../format/value-table.js';
import type { VerifiedBytes } from '../format/verified.js';
import type { Location, Pass } from './pass.js';
import { describe } from './sample.js';

export type Stretch = ReplyOf<'maintenance.recode.read'>;

interface RecodeOptions {
  /** Gives the new record for an entry that should have one. */
  recordFor?(entry: PackedEntry): Promise<Recoding | undefined>;
  advance?(count: number): void;
}

/** The part of a request that offers these values in a table's codes. */
export function codesField(table: ValueTable | undefined, values: Bytes[]): OfferedCodes {
  if (!table) return {};
  // With no prototype, "__proto__" is a value like any other.
  const codes: Record<Bytes, VerifiedBytes | undefined> = Object.create(null);
  for (const value of values) codes[value] = codeOf(table, value);
  return { codes: { [table.id]: codes } };
}

/** A store's shards from a position on. They come in the order of a hash, so the first ones are a fair sample. */
export async function* stretchesOf(
  pass: Pass,
  location: Location,
  from: number,
  withRecords: boolean,
): AsyncGenerator<Stretch> {
  for (let position: number | undefined = from; position !== undefined; ) {
    const stretch: Stretch = await pass.call(location, 'maintenance.recode.read', { position, withRecords });
    yield stretch;
    position = stretch.next;
  }
}

async function walk(
  pass: Pass,
  location: Location,
  store: StoreDetails,
  start: { from: number; begins: boolean },
  { recordFor, advance }: RecodeOptions,
): Promise<void> {
  const table = store.table ? ValueTable.parse(bufferOf(store.table)) : undefined;
  let from: number | undefined = start.from;
  let { begins } = start;
  const step = async (position: number, offers: { to?: number; records?: Recoding[] } & OfferedCodes) => {
    const next = await pass.write(location, 'maintenance.recode.step', { from: position, begins, ...offers });
    begins = false;
    return next;
  };
  // With nothing to offer there is no need to read, and the walk only drops what is no longer used.
  while (from !== undefined && !table && !recordFor) from = await step(from, {});
  while (from !== undefined) {
    for await (const stretch of pass.ahead(stretchesOf(pass, location, from, recordFor !== undefined))) {
      const records: Recoding[] = [];
      for (const entry of stretch.entries) {
        const record = await recordFor?.(entry);
        if (record) records.push(record);
      }
      from = await step(from, { to: stretch.next, records, ...codesField(table, stretch.uncoded) });
      advance?.(stretch.seen);
      // If shards have split meanwhile, or another pass is on the same walk, what was read ahead is the wrong stretch.
      if (from === undefined || from !== stretch.next) break;
    }
  }
}

/** Finishes the walk that a new table has started, or that an earlier pass has left. Does nothing if there is none. */
export async function finishRecoding(
  pass: Pass,
  location: Location,
  store: StoreDetails | undefined,
  options: RecodeOptions = {},
): Promise<void> {
  if (store?.recodeAt !== undefined)
    await walk(pass, location, store, { from: store.recodeAt, begins: false }, options);
}

/** A whole walk over a store. */
export async function recode(pass: Pass, location: Location, options: RecodeOptions = {}): Promise<void> {
  const store = await describe(pass, location);
  if (!store) return;
  if (store.recodeAt !== 0) await finishRecoding(pass, location, store, { recordFor: options.recordFor });
  await walk(pass, location, store, { from: 0, begins: true }, options);
}
