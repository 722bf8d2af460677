// What compaction would do with the keys of one pattern.

import { groupBy, sumOf } from '../common/arrays.js';
import { MIN_SAVED_SHARE } from '../compaction/collections.js';
import { paysAsRecord, withSortedFields } from '../compaction/records/packer.js';
import type { Limits } from '../engine/server-settings.js';
import { MAX_RECORD_ITEMS, VALUE_TYPES, type ValueType, widthOf } from '../format/items.js';
import { MIN_TTL_MS, maxSmallEntriesUnder, PAGE_SIZE } from '../format/names.js';
import {
  HEAD_BYTES,
  integerFootprint,
  isInteger,
  MANIFEST_BYTES,
  MIN_BITMAP_BYTES,
  PAGE_BYTES,
  paysForStore,
  plainBytes,
  recordFootprint,
  SLOT_MANIFEST_BYTES,
  type Storage,
} from '../format/sizes.js';
import { countOf, Group, type Key } from './group.js';
import { type Inspected, inspect, readEntries, readValues, usedPagesOf } from './inspect.js';
import type { Pattern } from './patterns.js';
import { segmentedStoreOf } from './segments.js';
import { planEntries, planRecords, storeOf, total, type Weighted } from './stores.js';

/** As in lua/storage/records.lua and lua/maintenance/recode.lua. */
const MIN_RECODED_BYTES = 24;
const MAX_STRING_BYTES = 17 * 2 ** 16;
const MAX_COLLECTION_BYTES = 2 ** 19;

/** As in lua/storage/cutting.lua. */
const CUT = { leastEntries: 16, maxMeanBytes: 24_576 };

/** Of a pattern's big keys. The largest are always among them. */
const MAX_OPENED = 16;

export type Reason =
  'type' | 'large' | 'incompressible' | 'brief' | 'eviction' | 'slots' | 'little' | 'packed';

/** A sampled key, and why it stays as it is if it does. */
export type Fate = Inspected & { reason?: Reason; isBig?: true };

export interface Forecast {
  fates: Fate[];
  /** What comes in place of the keys that are packed. */
  added: Storage;
}

export interface Setting {
  limits: Limits;
  /** Of a Cluster. Unset for one server. */
  primaries?: number;
  /** The most that is read of the pattern's small keys. */
  sampleBytes: number;
}

function fitsRecord({ type, length, bytes }: Inspected): boolean {
  if (type === 'string') return length <= MAX_STRING_BYTES;
  return bytes <= MAX_COLLECTION_BYTES && length * widthOf(type as ValueType) <= MAX_RECORD_ITEMS;
}

function isSegmented({ type }: Inspected): boolean {
  return type === 'list' || type === 'zset';
}

function isBigKey(key: Inspected, limits: Limits): boolean {
  if (key.type === 'string') return key.length >= MIN_BITMAP_BYTES;
  if (isSegmented(key))
    return key.length > CUT.leastEntries && key.bytes <= key.length * CUT.maxMeanBytes && !fitsRecord(key);
  return key.isHashTable && key.length > maxSmallEntriesUnder(limits);
}

/** The form that a key would take, or why it would stay plain, as far as that shows without reading it. */
function formOf(key: Inspected, { isNamespace }: Pattern, limits: Limits): 'big' | 'small' | Reason {
  const { type, length, ttlMs } = key;
  const { eviction } = key.database.server;
  if (type === 'stream' && length === 0 && isNamespace) return 'packed';
  if (type === 'none' || (ttlMs >= 0 && ttlMs < MIN_TTL_MS)) return 'brief';
  if (!VALUE_TYPES.includes(type as ValueType)) return 'type';
  const isBig = isBigKey(key, limits);
  const isEvictable = eviction === 'all' || (eviction === 'volatile' && ttlMs >= 0);
  if (isBig && !isEvictable) return 'big';
  if (fitsRecord(key)) return 'small';
  return isBig ? 'eviction' : 'large';
}

/** The store of a big key, with its remainder, if it would get one. */
async function bigStoreOf(key: Inspected, limits: Limits): Promise<Storage | undefined> {
  if (isSegmented(key)) return segmentedStoreOf(key);
  if (key.type === 'string') {
    const pages = await usedPagesOf(key);
    return pages > key.length / PAGE_SIZE / 2
      ? undefined
      : { keys: pages + 2, bytes: MANIFEST_BYTES + pages * PAGE_BYTES };
  }
  const sample = await readEntries(key);
  const [isSet, weight] = [key.type === 'set', key.length / sample.length];
  const { extra, footprintOf } = planEntries(
    sample,
    { count: key.length, stores: 1, mayPage: !isSet },
    limits.value,
  );
  const footprints = sample.map((entry) =>
    isSet && isInteger(entry.field) ? integerFootprint(entry.field) : footprintOf(entry),
  );
  const inShards = footprints.flatMap((one) => (typeof one === 'object' ? { ...one, weight } : []));
  const left = sample.filter((_, index) => !footprints[index]);
  const remainder = { keys: 0, bytes: (key.bytes * sumOf(left, plainBytes)) / sumOf(sample, plainBytes) };
  const store = total([storeOf(inShards, limits)(1), extra, remainder]);
  return store.bytes < key.bytes * (1 - MIN_SAVED_SHARE) ? store : undefined;
}

async function forecastBig(keys: Inspected[], limits: Limits): Promise<Forecast> {
  const group = new Group<Inspected>(MAX_OPENED);
  for (const key of keys) group.add(key);
  const [fates, stores]: [Fate[], Storage[]] = [[], []];
  for (const key of group.sample()) {
    const store = await bigStoreOf(key, limits);
    fates.push(
      store
        ? { ...key, isBig: true }
        : { ...key, reason: key.type === 'string' ? 'large' : 'incompressible' },
    );
    if (store) stores.push(total([store, { keys: 1, bytes: HEAD_BYTES }], key.weight));
  }
  return { fates, added: total(stores) };
}

/** The small keys of one database. They share a store, or on a Cluster one in each slot that has enough of them. */
async function forecastSmall(
  keys: Inspected[],
  { glob, group }: Pattern,
  setting: Setting,
): Promise<Forecast> {
  const { limits, primaries } = setting;
  const values = await readValues(keys);
  const sample = keys.flatMap((source) => {
    const { name: key, weight, ttlMs } = source;
    const [type, read] = [source.type as ValueType, values.get(source)];
    if (!read) return [];
    const items = type === 'hash' ? withSortedFields(read, limits.value) : read;
    const isShort = type === 'string' && items.size <= 2 * limits.value;
    const entry = {
      field: key.slice(glob.prefix.length),
      value: isShort ? items.word(0) : '',
      expires: ttlMs >= 0,
    };
    return { ...entry, source, key, namespace: glob, type, items, weight, isShort };
  });
  const short = sample.filter(({ isShort }) => isShort);
  const mayPage = !primaries && keys[0].database.server.eviction !== 'all';
  const traits = { count: countOf(short), stores: group.slots.size || 1, mayPage };
  const { extra, footprintOf } = planEntries(short, traits, limits.value);
  const asEntry = new Map(short.map((one) => [one, footprintOf(one)]));
  const { codingBytes, bodies } = planRecords(
    sample.filter(
      (one) => !asEntry.get(one) || (asEntry.get(one) !== 'paged' && one.items.size >= MIN_RECODED_BYTES),
    ),
  );

  const [packed, fates, inShards]: [Inspected[], Fate[], Weighted[]] = [[], [], []];
  let saved = 0;
  for (const one of sample) {
    const { source, field, items, expires, weight } = one;
    const [entry, body] = [asEntry.get(one), bodies.get(one)];
    const record =
      body !== undefined &&
      paysAsRecord(body, items.size) &&
      recordFootprint(field, body, expires, limits.value);
    const best = record && (typeof entry !== 'object' || record.bytes < entry.bytes) ? record : entry;
    if (best) packed.push(source);
    else fates.push({ ...source, reason: 'incompressible' });
    if (typeof best !== 'object') continue;
    inShards.push({ ...best, weight });
    saved += weight * (source.bytes - best.bytes);
  }
  if (packed.length === 0) return { fates, added: total([]) };

  const [count, saving] = [countOf(packed), saved / countOf(packed)];
  const pays = (share: number): boolean => paysForStore(share * count, saving);
  const shares = primaries
    ? [...group.slots.values()].map((inSlot) => inSlot / group.keys).filter(pays)
    : [1];
  const paid = Math.min(1, sumOf(shares, Number));
  for (const key of packed)
    fates.push(
      { ...key, weight: key.weight * paid },
      { ...key, weight: key.weight * (1 - paid), reason: 'slots' },
    );
  const shared = { keys: extra.keys, bytes: extra.bytes * paid + codingBytes * ((primaries ?? 0) + 1) };
  return {
    fates,
    added: total(
      paid > 0
        ? [...shares.map(storeOf(inShards, limits, primaries ? SLOT_MANIFEST_BYTES : MANIFEST_BYTES)), shared]
        : [],
    ),
  };
}

export async function forecast(pattern: Pattern, setting: Setting): Promise<Forecast> {
  const { limits, sampleBytes } = setting;
  const costOf = ({ bytes }: Key): number => (bytes > MAX_STRING_BYTES ? 0 : bytes / sampleBytes);
  const forms = groupBy(await inspect(pattern.group.sample(costOf)), (key) => formOf(key, pattern, limits));
  const [small, big] = [forms.get('small') ?? [], forms.get('big') ?? []];
  // A long string that is no sparse bitmap may still become a record.
  const dense = new Set<Inspected>();
  for (const key of big)
    if (key.type === 'string' && fitsRecord(key) && !(await bigStoreOf(key, limits))) dense.add(key);
  const parts = [
    await forecastBig(
      big.filter((key) => !dense.has(key)),
      limits,
    ),
  ];
  for (const local of groupBy([...small, ...dense], ({ database }) => database.db).values())
    parts.push(await forecastSmall(local, pattern, setting));
  const staying = [...forms].flatMap(([reason, keys]) =>
    reason === 'small' || reason === 'big' ? [] : keys.map((key) => ({ ...key, reason })),
  );
  return {
    fates: [...staying, ...parts.flatMap(({ fates }) => fates)],
    added: total(parts.map(({ added }) => added)),
  };
}
