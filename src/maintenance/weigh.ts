import { sumOf } from '../common/arrays.js';
import { infoNumber } from '../common/info.js';
import type { EntrySample } from '../engine/calls/inspection.js';
import type { StoreSummary } from '../engine/calls/stores.js';
import type { ReplyOf } from '../engine/calls/table.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { Items, VALUE_TYPES, type ValueType } from '../format/items.js';
import { entryBytes, keyBytes, stringValueBytes, valueBytes } from '../format/plain-sizes.js';
import { isUnstable, refOf } from './places.js';
import { codingOf, decodeRecord } from './records.js';
import type { Skips } from './skips.js';

/** Of each kind, the biggest stores are weighed, and about this many of the rest. */
const SAMPLED_STORES = 24;
const USUAL_SCORE_BYTES = 10;

/** The bytes that some stores take, an estimate for the same data as plain keys, and their keys by type. */
export type Weight = Record<'bytes' | 'plainBytes' | ValueType, number>;

const FIGURES = ['bytes', 'plainBytes', ...VALUE_TYPES] as const;

export interface Scales {
  member: Member;
  engine: Engine;
  /** The length of the namespace's literal prefix. */
  prefix: number;
  /** Decode every record. A sample can miss the few that are far longer than the rest. */
  exact?: boolean;
  /** If set, a store that gives an error is noted here and left out. */
  skips?: Skips;
}

export function totalOf(weights: Partial<Weight>[], scale = 1): Weight {
  return Object.fromEntries(
    FIGURES.map((name) => [name, scale * sumOf(weights, (weight) => weight[name] ?? 0)]),
  ) as Weight;
}

/** A record that cannot be decoded counts as nothing. */
async function weighSamples(
  { member, engine, prefix }: Scales,
  store: StoreSummary,
  samples: EntrySample[],
): Promise<Weight> {
  const total = totalOf([]);
  for (const { field, expires, record, value, integer } of samples) {
    if (store.kind !== 'strings') {
      total.plainBytes += entryBytes(engine, field, store.kind === 'set' ? undefined : value);
      continue;
    }
    const coding = record && (await codingOf(member, store.db, record.coding));
    const items = record && coding && decodeRecord(coding, record);
    if (record && !items) continue;
    total[coding?.type ?? 'string']++;
    total.plainBytes += keyBytes(engine, prefix + field, expires);
    total.plainBytes +=
      coding && items ? valueBytes(coding.type, items, engine) : stringValueBytes(value, integer);
  }
  return total;
}

async function weighLane(scales: Scales, store: StoreSummary, lane: string): Promise<Weight> {
  let total = totalOf([]);
  for (let at: number | undefined = 0; at !== undefined; ) {
    const step: ReplyOf<'maintenance.inspect.measure'> = await scales.engine.call(
      'maintenance.inspect.measure',
      { ...refOf(store), lane, at },
    );
    total = totalOf([total, await weighSamples(scales, store, step.samples)]);
    at = step.next;
  }
  return total;
}

/** What an entry of a big list or sorted set takes in a plain key, given its bytes in MessagePack. */
function plainEntryBytes(engine: Engine, { kind }: StoreSummary, packedBytes: number): number {
  if (kind === 'list') return packedBytes + 2;
  const entry = [Buffer.alloc(Math.max(packedBytes - USUAL_SCORE_BYTES, 1), 'm'), Buffer.from('0')];
  const count = engine.limits.entries + 1;
  return valueBytes('zset', Items.of(Array(count).fill(entry).flat()), engine) / count;
}

/** Unset if the store's slot has begun to move. */
async function weighStore(scales: Scales, store: StoreSummary): Promise<Weight | undefined> {
  try {
    const { bytes, remainder, length, parts, cut } = await scales.engine.call(
      'maintenance.inspect.weigh',
      refOf(store),
    );
    const weights: Partial<Weight>[] = [{ bytes, plainBytes: length ?? remainder }];
    if (cut) weights.push({ plainBytes: cut.count * plainEntryBytes(scales.engine, store, cut.entryBytes) });
    for (const { lane, count, samples } of parts ?? []) {
      if (scales.exact && store.hasRecords && lane) weights.push(await weighLane(scales, store, lane));
      else if (samples.length > 0)
        weights.push(totalOf([await weighSamples(scales, store, samples)], count / samples.length));
    }
    return totalOf(weights);
  } catch (error) {
    if (!isUnstable(error)) throw error;
    return undefined;
  }
}

function sizeOf(store: StoreSummary): number {
  return store.count + 1;
}

/** Groups of stores of one kind, each with the few that are weighed on its behalf. */
function* strata(
  stores: StoreSummary[],
  exact?: boolean,
): Generator<[all: StoreSummary[], chosen: StoreSummary[]]> {
  for (const kind of new Set(stores.map((store) => store.kind))) {
    const group = stores.filter((store) => store.kind === kind).sort((a, b) => b.count - a.count);
    const least = sumOf(group, sizeOf) / SAMPLED_STORES;
    const standsAlone = (store: StoreSummary): boolean =>
      sizeOf(store) >= least || !!(exact && store.hasRecords);
    for (const store of group.filter(standsAlone)) yield [[store], [store]];
    const rest = group.filter((one) => !standsAlone(one));
    const stride = Math.ceil(rest.length / SAMPLED_STORES);
    yield [rest, rest.filter((_, index) => index % stride === Math.floor(stride / 2))];
  }
}

/** Estimates what one namespace's stores on a primary hold. */
export async function weigh(scales: Scales, stores: StoreSummary[]): Promise<Weight> {
  const totals: Weight[] = [];
  for (const [all, chosen] of strata(stores, scales.exact)) {
    const weights: Weight[] = [];
    let size = 0;
    for (const store of chosen) {
      const add = async (): Promise<void> => {
        const weight = await weighStore(scales, store);
        if (!weight) return;
        weights.push(weight);
        size += sizeOf(store);
      };
      await (scales.skips?.attempt(add) ?? add());
    }
    const total = totalOf(weights, sumOf(all, sizeOf) / Math.max(size, 1));
    const kind = all[0]?.kind ?? 'strings';
    totals.push(kind === 'strings' ? total : { ...total, [kind === 'bitmap' ? 'string' : kind]: all.length });
  }
  return totalOf(totals);
}

/** A primary's memory, and how many keys it has evicted. */
export async function memoryOf(engine: Engine): Promise<{ used: number; most: number; evicted: number }> {
  const info = await engine.primary.control.info('memory', 'stats');
  return {
    used: infoNumber(info, 'used_memory'),
    most: infoNumber(info, 'maxmemory'),
    evicted: infoNumber(info, 'evicted_keys'),
  };
}
