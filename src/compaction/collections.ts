import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import type { BigKey, OfferedCodes, StoreStats } from '../engine/calls/compaction.js';
import type { ReplyOf } from '../engine/calls/table.js';
import { type Entry, plainBytes } from '../format/sizes.js';
import type { ValueTable } from '../format/value-table.js';
import type { CompactionJob, Location } from './job.js';
import { slotAt } from './keyspace.js';
import { entriesOf, type Step, sampleStore, shareFor, take } from './sample.js';
import { finish, labelOf, resume } from './store.js';
import { bytesOf, chooseTable, codesField, setTable, tableField, tableFor } from './tables.js';

/** A head and a manifest take about this much. */
const MIN_SAVING = 1500;
/** With a head, a command on an entry of the remainder is slower, so a head must save this share. */
export const MIN_SAVED_SHARE = 0.05;
const FIRST_FIELDS = 96;

/** The entries of a plain key, or else of the site's remainder, and how many each step has passed. */
async function* plainEntries(
  job: CompactionJob,
  location: Location,
  source: { kind: string; key?: Bytes },
): AsyncGenerator<Step> {
  for (let cursor: string | undefined = '0'; cursor && !job.postponed; ) {
    const reply: ReplyOf<'maintenance.adopt.members'> = await job.call(
      location,
      'maintenance.adopt.members',
      { ...source, cursor },
    );
    const entries = entriesOf(reply);
    yield { entries, seen: entries.length + (reply.skipped ?? 0) };
    cursor = reply.next;
  }
}

function offer(entries: Entry[], table: ValueTable | undefined): { fields: Bytes[] } & OfferedCodes {
  const values = entries.map(({ value }) => value);
  return { fields: entries.map(({ field }) => field), ...codesField(table, values) };
}

async function absorb(
  job: CompactionJob,
  location: Location,
  { kind, key, size }: BigKey,
  table?: ValueTable,
): Promise<void> {
  const advance = job.phase(`packing ${labelOf(key)}`, size);
  for await (const { entries, seen } of job.ahead(plainEntries(job, location, { kind }))) {
    if (entries.length > 0) await job.write(location, 'maintenance.adopt.absorb', offer(entries, table));
    advance(seen);
  }
}

/** Sets have no values, so neither tables nor sheets. */
function finishCollection(job: CompactionJob, location: Location, { kind, key }: BigKey): Promise<void> {
  return kind === 'hash'
    ? finish(job, location, labelOf(key))
    : job.repeat(location, 'maintenance.refine.tighten', {});
}

/** Gives a head to a plain key if that pays, and packs it. */
export async function adoptCollection(job: CompactionJob, database: Location, big: BigKey): Promise<void> {
  const { key, kind, size } = big;
  if (!job.schedule.isDue(`${database.ref.db} key ${key}`, { plain: size, packed: 0, churn: 0 })) return;
  const slot = slotAt(database, key);
  const locationOf = (generation: string): Location => ({
    ...database,
    ref: { ...database.ref, slot, generation },
  });
  if (kind === 'string') {
    const generation = await job.write(database, 'maintenance.adopt.bitmap', { key, kind });
    if (generation) await job.repeat(locationOf(generation), 'maintenance.refine.bitmap', {});
    return;
  }
  const share = shareFor(size);
  const { entries: loose } = await take(plainEntries(job, database, { key, kind }), size * share);
  const table = tableFor(await chooseTable(job, { loose, paged: [], share }, undefined, []), size);
  const savings = await job.planner.call('savings', loose, bytesOf(table));
  const [saving, plain] = [sumOf(savings, Number), sumOf(loose, plainBytes)];
  if (saving / share < MIN_SAVING || saving < plain * MIN_SAVED_SHARE) return;
  const first = loose.filter((_, index) => savings[index] > 0).slice(0, FIRST_FIELDS);
  const request = { key, kind, ...tableField(table), ...offer(first, table) };
  const generation = await job.write(database, 'maintenance.adopt.collection', request);
  if (!generation) return;
  await absorb(job, locationOf(generation), big, table);
  await finishCollection(job, locationOf(generation), big);
}

/** Refines a collection that has a head, and takes in what fits of its remainder. */
export async function refineCollection(
  job: CompactionJob,
  location: Location,
  stats: StoreStats,
): Promise<void> {
  const { kind, owner: key, remainder, count, churn } = stats;
  const due = job.schedule.isDue(`${stats.generation}`, { plain: remainder, packed: count, churn });
  if (!due && !stats.unfinished) return;
  if (kind !== 'hash' && kind !== 'set') return job.repeat(location, 'maintenance.refine.bitmap', {});
  const store = await resume(job, location);
  if (!store) return;
  const share = shareFor(count + remainder);
  const { entries: plain } = await take(plainEntries(job, location, { kind }), remainder * share);
  let table: ValueTable | undefined;
  if (kind === 'hash') {
    const sample = await sampleStore(job, location, store, share);
    const choice = await chooseTable(
      job,
      { ...sample, loose: [...sample.loose, ...plain] },
      store.table,
      store.sheets,
    );
    table = tableFor(choice, count + remainder, store.tableId);
    await setTable(job, location, store, table);
  }
  const big = { kind, key, size: remainder };
  const savings = await job.planner.call('savings', plain, bytesOf(table));
  if (savings.some((saving) => saving > 0)) await absorb(job, location, big, table);
  await finishCollection(job, location, big);
}
