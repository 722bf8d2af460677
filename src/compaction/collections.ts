import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { stats as counters } from '../common/stats.js';
import type { BigKey, OfferedCodes, StoreStats } from '../engine/calls/compaction.js';
import type { ReplyOf } from '../engine/calls/table.js';
import { type Entry, plainBytes } from '../format/sizes.js';
import type { ValueTable } from '../format/value-table.js';
import { isSegmented } from '../maintenance/segments.js';
import { slotAt } from './keyspace.js';
import type { Location, Pass } from './pass.js';
import { codesField } from './recode.js';
import { describe, entriesOf, type Step, sampleStore, shareFor, take } from './sample.js';
import { askForPins, tendSegments } from './segments/segments.js';
import { finish, labelOf, resume, tighten } from './store.js';
import { bytesOf, chooseTable, setTable, tableField, tableFor } from './tables.js';

/** A head and a manifest take about this much. */
const MIN_SAVING = 1500;
/** With a head, a command on an entry of the remainder is slower, so a head must save this share. */
export const MIN_SAVED_SHARE = 0.05;
const FIRST_FIELDS = 96;

/** The schedule knows a key by one name with or without its head, so that a pass which stopped in between is followed up. */
function nameOf(db: number, key: Bytes): string {
  return `${db} key ${key}`;
}

/** The entries of a plain key, or else of the store's remainder, and how many each step has passed. */
export async function* plainEntries(
  pass: Pass,
  location: Location,
  source: { kind: string; key?: Bytes },
): AsyncGenerator<Step> {
  for (let cursor: string | undefined = '0'; cursor && !pass.postponed; ) {
    const reply: ReplyOf<'maintenance.adopt.members'> = await pass.call(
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
  pass: Pass,
  location: Location,
  { kind, key, size }: BigKey,
  table?: ValueTable,
): Promise<void> {
  const advance = pass.phase(`packing ${labelOf(key)}`, size);
  for await (const { entries, seen } of pass.ahead(plainEntries(pass, location, { kind }))) {
    await pass.skips.attemptBatch(entries, (some) =>
      pass.write(location, 'maintenance.adopt.absorb', offer(some, table)),
    );
    advance(seen);
  }
}

/** Sets have no values, so neither tables nor sheets. */
function finishCollection(pass: Pass, location: Location, { kind, key }: BigKey): Promise<void> {
  return kind === 'hash' ? finish(pass, location, labelOf(key)) : tighten(pass, location);
}

async function tend(pass: Pass, location: Location, key: Bytes): Promise<void> {
  // The bound of a segment that is never idle would keep the start of a member that was deleted, so a purge takes those too.
  const haste = pass.options.background && !pass.isPurging ? 'idle' : 'all';
  const left = await tendSegments(pass, location, key, { haste, reviewsCoding: true });
  // Segments go idle with no write, so the next pass must not wait for one.
  if (left) pass.notePin();
  if (left === 'pinned' && pass.options.background) await askForPins(location.engine);
}

/** Gives a head to a plain key if that pays, and packs it. */
export async function adoptCollection(pass: Pass, database: Location, big: BigKey): Promise<void> {
  const name = nameOf(database.ref.db, big.key);
  if (!pass.schedule.isDue(name, { plain: big.size, packed: 0, churn: 0 })) return;
  await pass.attempt(name, async () => (big.pinned ? pass.notePin() : adopt(pass, database, big)));
}

async function adopt(pass: Pass, database: Location, big: BigKey): Promise<void> {
  const { key, kind, size } = big;
  if (isSegmented(kind)) return tend(pass, database, key);
  const slot = slotAt(database, key);
  const locationOf = (generation: string): Location => ({
    ...database,
    ref: { ...database.ref, slot, generation },
  });
  if (kind === 'string') {
    const generation = await pass.write(database, 'maintenance.adopt.bitmap', { key, kind });
    if (generation) await fill(pass, locationOf(generation), big);
    return;
  }
  const share = shareFor(size);
  const { entries: loose } = await take(plainEntries(pass, database, { key, kind }), size * share);
  const table = tableFor(await chooseTable(pass, { loose, paged: [], share }, undefined, []), size);
  const savings = await pass.planner.call('savings', loose, bytesOf(table));
  const [saving, plain] = [sumOf(savings, Number), sumOf(loose, plainBytes)];
  if (saving / share < MIN_SAVING || saving < plain * MIN_SAVED_SHARE) return;
  const first = loose.filter((_, index) => savings[index] > 0).slice(0, FIRST_FIELDS);
  const request = { key, kind, ...tableField(table), ...offer(first, table) };
  const generation = await pass.write(database, 'maintenance.adopt.collection', request);
  if (generation) await fill(pass, locationOf(generation), big, table);
}

/** Packs the rest of a key that has just been given its head. */
async function fill(pass: Pass, location: Location, big: BigKey, table?: ValueTable): Promise<void> {
  counters.packedKeys++;
  pass.visited.add(location.ref.generation);
  if (big.kind === 'string') await pass.repeat(location, 'maintenance.refine.bitmap', {});
  else {
    await absorb(pass, location, big, table);
    await finishCollection(pass, location, big);
  }
  // If a client has unpacked the key between two steps, the later ones have found no store, and so met no pin.
  if (!(await describe(pass, location))) pass.notePin();
}

/** Refines a collection that has a head, and takes in what fits of its remainder. */
export async function refineCollection(pass: Pass, location: Location, stats: StoreStats): Promise<void> {
  const { db, owner, remainder, count, churn } = stats;
  const name = nameOf(db, owner);
  const isDue = pass.schedule.isDue(name, { plain: remainder, packed: count, churn });
  pass.visited.add(stats.generation);
  if (isDue || pass.owesWork(stats)) await pass.attempt(name, () => refine(pass, location, stats));
}

/** Packs the rest of a collection if a proxy or another compactor has given it its head during this pass. */
export async function refineIfNew(pass: Pass, location: Location, stats: StoreStats): Promise<void> {
  const isNew = stats.pattern === undefined && !pass.visited.has(stats.generation);
  if (isNew && (stats.remainder > 0 || stats.unfinished))
    await pass.attempt(nameOf(stats.db, stats.owner), () => refine(pass, location, stats));
}

async function refine(pass: Pass, location: Location, stats: StoreStats): Promise<void> {
  const { kind, owner: key, remainder, count } = stats;
  if (isSegmented(kind)) return tend(pass, location, key);
  if (kind !== 'hash' && kind !== 'set') return pass.repeat(location, 'maintenance.refine.bitmap', {});
  const store = await resume(pass, location);
  if (!store) return;
  const share = shareFor(count + remainder);
  const { entries: plain } = await take(plainEntries(pass, location, { kind }), remainder * share);
  let table: ValueTable | undefined;
  if (kind === 'hash') {
    const sample = await sampleStore(pass, location, store, share);
    const choice = await chooseTable(
      pass,
      { ...sample, loose: [...sample.loose, ...plain] },
      store,
      store.sheets,
    );
    table = tableFor(choice, count + remainder, store.tableId);
    await setTable(pass, location, store, table);
  }
  const big = { kind, key, size: remainder };
  const savings = await pass.planner.call('savings', plain, bytesOf(table));
  if (savings.some((saving) => saving > 0)) await absorb(pass, location, big, table);
  await finishCollection(pass, location, big);
}
