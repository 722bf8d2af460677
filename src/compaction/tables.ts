import { type Bytes, bufferOf } from '../common/bytes.js';
import type { OfferedTable, Sheet, StoreDetails, StoreStats } from '../engine/calls/compaction.js';
import { codedLength, paysForTable } from '../format/sizes.js';
import { ValueTable } from '../format/value-table.js';
import type { Location, Pass } from './pass.js';
import { stretchesOf } from './recode.js';
import type { Sample } from './sheet-plan.js';

/** Values that were written without the table are coded once they are this share of a store. */
const MAX_UNCODED_SHARE = 0.02;
const SAMPLED_FOR_UNCODED = 500;

/** The best table for some data, and the bytes that it saves on the mean entry. */
export interface TableChoice {
  table: ValueTable;
  saving: number;
  /** The id of the outdated table whose place it takes. */
  replaces?: Bytes;
}

export function bytesOf(table: ValueTable | undefined): Bytes | undefined {
  return table?.bytes.toString('latin1');
}

/** A fresh table, or that of the `present` store. `sheets` is left out for a store that can have none. */
export async function chooseTable(
  pass: Pass,
  sample: Sample,
  present?: StoreDetails,
  sheets?: Sheet[],
): Promise<TableChoice | undefined> {
  if (sample.loose.length === 0) return undefined;
  const isOutdated = pass.outdatedTables.has(present?.tableId ?? '');
  const choice = await pass.planner.call(
    'chooseTable',
    sample,
    isOutdated ? undefined : present?.table,
    sheets,
  );
  if (!choice) return undefined;
  const table = ValueTable.parse(bufferOf(choice.table));
  // If training on today's data gives the same table again, nothing in it is outdated.
  pass.outdatedTables.delete(table.id);
  return { table, saving: choice.saving, replaces: isOutdated ? present?.tableId : undefined };
}

/** The table for a store of this many entries, if it pays there. */
export function tableFor(
  choice: TableChoice | undefined,
  count: number,
  presentId?: Bytes,
): ValueTable | undefined {
  if (!choice) return undefined;
  const { table, saving, replaces = table.id } = choice;
  return paysForTable(table, saving * count, presentId !== replaces) ? table : undefined;
}

/** The part of a request that lets the engine store a table. */
export function tableField(table: ValueTable | undefined): OfferedTable {
  return table ? { table: { id: table.id, bytes: table.bytes } } : {};
}

async function hasUncodedValues(pass: Pass, location: Location, table: ValueTable): Promise<boolean> {
  let [uncoded, seen] = [0, 0];
  for await (const stretch of stretchesOf(pass, location, 0, false)) {
    uncoded += stretch.uncoded.filter((value) => codedLength(table, value) !== undefined).length;
    seen += stretch.seen;
    if (seen >= SAMPLED_FOR_UNCODED) break;
  }
  return uncoded > seen * MAX_UNCODED_SHARE;
}

/** Makes this table, or none, the store's current one. Returns whether its values now need `finishRecoding`. */
export async function setTable(
  pass: Pass,
  location: Location,
  { tableId }: StoreStats,
  table: ValueTable | undefined,
): Promise<boolean> {
  if (table?.id === tableId && !(table && (await hasUncodedValues(pass, location, table)))) return false;
  return (
    (await pass.write(location, 'maintenance.refine.setTable', {
      ...tableField(table),
      replaces: tableId,
    })) !== undefined
  );
}
