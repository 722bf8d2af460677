import { type Bytes, bufferOf } from '../common/bytes.js';
import type {
  OfferedCodes,
  OfferedTable,
  Sheet,
  StoreDetails,
  StoreStats,
} from '../engine/calls/compaction.js';
import type { ReplyOf } from '../engine/calls/table.js';
import { codeOf } from '../format/sizes.js';
import { ValueTable } from '../format/value-table.js';
import type { CompactionJob, Location } from './job.js';
import { SHARDS_PART } from './sample.js';
import type { Sample } from './sheet-plan.js';

/** A table comes when it saves this many times its own size, and goes when it saves less than its size. */
const PAYBACK = 2;
const TABLE_OVERHEAD = 64;
/** Values that were written without the table are coded once they are this share of a store. */
const MAX_UNCODED_SHARE = 0.02;

/** The best table for some data, and the bytes that it saves on the mean entry. */
export interface TableChoice {
  table: ValueTable;
  saving: number;
}

function tableOf(store: StoreDetails | undefined): ValueTable | undefined {
  return store?.table ? ValueTable.parse(bufferOf(store.table)) : undefined;
}

export function bytesOf(table: ValueTable | undefined): Bytes | undefined {
  return table?.bytes.toString('latin1');
}

/** A fresh table or the present one. `sheets` is left out for a store that can have none. */
export async function chooseTable(
  job: CompactionJob,
  sample: Sample,
  present?: Bytes,
  sheets?: Sheet[],
): Promise<TableChoice | undefined> {
  if (sample.loose.length === 0) return undefined;
  const choice = await job.planner.call('chooseTable', sample, present, sheets);
  return choice && { table: ValueTable.parse(bufferOf(choice.table)), saving: choice.saving };
}

/** The table for a store of this many entries, if it pays there. */
export function tableFor(
  choice: TableChoice | undefined,
  count: number,
  presentId?: Bytes,
): ValueTable | undefined {
  if (!choice) return undefined;
  const { table, saving } = choice;
  const cost = (table.bytes.length + TABLE_OVERHEAD) * (table.id === presentId ? 1 : PAYBACK);
  return saving * count >= cost ? table : undefined;
}

/** The part of a request that lets the engine store a table. */
export function tableField(table: ValueTable | undefined): OfferedTable {
  return table ? { table: { id: table.id, bytes: table.bytes } } : {};
}

/** The part of a request that offers these values coded. */
export function codesField(table: ValueTable | undefined, values: Bytes[]): OfferedCodes {
  if (!table) return {};
  // With no prototype, "__proto__" is a value like any other.
  const codes: Record<Bytes, Bytes | undefined> = Object.create(null);
  for (const value of values) codes[value] = codeOf(table, value);
  return { codes: { [table.id]: codes } };
}

function readUncoded(
  job: CompactionJob,
  location: Location,
  position: number,
): Promise<ReplyOf<'maintenance.survey.walk'>> {
  return job.call(location, 'maintenance.survey.walk', { part: SHARDS_PART, position, uncodedOnly: true });
}

/** Finishes the walk that brings a store's values to its current table, if one is under way. */
export async function recode(
  job: CompactionJob,
  location: Location,
  store: StoreDetails | undefined,
  advance: (count: number) => void = () => {},
): Promise<void> {
  const table = tableOf(store);
  for (let from = store?.recodeAt; from !== undefined; ) {
    const reply = await readUncoded(job, location, from);
    from = await job.write(location, 'maintenance.refine.recode', {
      from,
      to: reply.next?.position,
      ...codesField(table, reply.values),
    });
    advance(reply.seen);
  }
}

async function hasUncodedValues(job: CompactionJob, location: Location, table: ValueTable): Promise<boolean> {
  let [uncoded, seen, position] = [0, 0, 0];
  while (seen < 10 / MAX_UNCODED_SHARE) {
    const { values, next, ...step } = await readUncoded(job, location, position);
    uncoded += values.filter((value) => codeOf(table, value) !== undefined).length;
    seen += step.seen;
    if (!next) break;
    position = next.position;
  }
  return uncoded > seen * MAX_UNCODED_SHARE;
}

/** Makes this table, or none, the store's current one. Returns whether its values now need `recode`. */
export async function setTable(
  job: CompactionJob,
  location: Location,
  { tableId }: StoreStats,
  table: ValueTable | undefined,
): Promise<boolean> {
  if (table?.id === tableId && !(table && (await hasUncodedValues(job, location, table)))) return false;
  return (
    (await job.write(location, 'maintenance.refine.setTable', {
      ...tableField(table),
      replaces: tableId,
    })) !== undefined
  );
}
