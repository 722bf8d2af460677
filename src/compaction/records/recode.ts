// Keeps a namespace's records in the best codings: it retrains where a sample says so, and codes them anew.

import { batchesOf, sumOf } from '../../common/arrays.js';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { StoreStats } from '../../engine/calls/compaction.js';
import type { PackedEntry, Recoding } from '../../engine/calls/records.js';
import type { ReplyOf } from '../../engine/calls/table.js';
import { builtInId } from '../../engine/codings.js';
import { Items } from '../../format/items.js';
import { RECORD_HEADER_BYTES } from '../../format/sizes.js';
import type { CompactionJob, Location } from '../job.js';
import { type Families, groupByFamily, type Sampled } from './families.js';

const MAX_SAMPLED_KEYS = 40_000;
/** Coding anew is worth a walk over all records if it saves this share of them. */
const MIN_GAIN = 0.02;
const MAX_TRIED_KEYS = 2000;
/** These hold Redis for about a millisecond. */
const ENTRIES_A_SWAP = 64;
/** A full sample is this many times the one that tells whether it is needed. */
const FULL_TO_FIRST = 10;

/** A packed entry, and what the engine knows it by when it is swapped. */
interface Stored extends Sampled {
  storedBytes: number;
  isBound: boolean;
  /** Empty for a string that is no record. */
  id: string;
  identity: PackedEntry;
}

interface Sample {
  sample: Stored[];
  /** The entries that were passed, of any kind. */
  seen: number;
  isAll?: true;
}

/** One namespace's stores in one database. */
export class Recoder {
  constructor(
    private readonly job: CompactionJob,
    private readonly namespace: Glob,
    private readonly stores: { location: Location; stats: StoreStats }[],
    private readonly families: Families,
  ) {}

  async run(sampleBytes: number): Promise<void> {
    const { job, families, stores } = this;
    const count = sumOf(stores, ({ stats }) => stats.inShards);
    const weightOf = (seen: number): number => Math.max(count / Math.max(seen, 1), 1);
    const toTrain = ({ sample, seen }: Sample, growth?: number): [Bytes, Stored[]][] =>
      [...groupByFamily(sample, weightOf(seen), families.choices)].filter(([name, group]) =>
        families.needsTraining(name, group, weightOf(seen), growth),
      );
    let taken = await this.sample(sampleBytes, 1 / FULL_TO_FIRST);
    if (!taken.isAll && toTrain(taken, Math.min(FULL_TO_FIRST, weightOf(taken.seen))).length > 0)
      taken = await this.sample(sampleBytes, 1);
    for (const [name, group] of toTrain(taken))
      await families.train(name, group, weightOf(taken.seen), job.planner);
    const { sample } = taken;
    const tried = sample.slice(0, MAX_TRIED_KEYS);
    let gain = 0;
    for (const one of tried) gain += (await this.recoded(one))?.gain ?? 0;
    const isStale = (one: Stored): boolean => one.isBound && one.id !== (families.idFor(one) ?? one.id);
    const recodes = gain > MIN_GAIN * sumOf(tried, ({ storedBytes }) => storedBytes) || sample.some(isStale);
    const used = new Set(sample.map(({ id }) => id));
    const advance = job.phase('recoding', count);
    for (const { location, stats } of stores) {
      if (recodes) await this.recodeAll(location, advance);
      if (!recodes && stats.codings.every((id) => used.has(id))) continue;
      while ((await job.call(location, 'maintenance.recode.prune', {})).hasMore);
    }
  }

  /** Shards are in the order of a hash, so their first entries are a fair sample. */
  private async sample(mostBytes: number, share: number): Promise<Sample> {
    const sample: Stored[] = [];
    let [seen, bytes] = [0, 0];
    for (const { location } of this.stores) {
      for await (const step of this.walk(location)) {
        sample.push(...step.entries);
        seen += step.seen;
        bytes += sumOf(step.entries, ({ items }) => items.size + 200 + 16 * items.count);
        if (bytes >= mostBytes * share || seen >= MAX_SAMPLED_KEYS * share) return { sample, seen };
      }
    }
    return { sample, seen, isAll: true };
  }

  private async *walk(location: Location): AsyncGenerator<{ entries: Stored[]; seen: number }> {
    for (let position: number | undefined = 0; position !== undefined; ) {
      const step: ReplyOf<'maintenance.recode.read'> = await this.job.call(
        location,
        'maintenance.recode.read',
        { position },
      );
      const entries: Stored[] = [];
      for (const { storedBytes, ...identity } of step.entries) {
        // A damaged record is left as it is, for `verify` to report.
        const entry = await this.decode(identity, storedBytes).catch(() => {});
        if (entry) entries.push(entry);
      }
      yield { entries, seen: step.seen };
      position = step.next;
    }
  }

  private async decode(identity: PackedEntry, storedBytes: number): Promise<Stored> {
    const { namespace } = this;
    const { field, coding: id = '' } = identity;
    const stored = bufferOf(identity.value);
    const key: Bytes = namespace.prefix + field;
    const coding = id === '' ? undefined : await this.families.codingOf(id);
    const items = coding?.decode(stored, RECORD_HEADER_BYTES, stored.length).copy() ?? Items.of([stored]);
    return {
      key,
      namespace,
      type: coding?.type ?? 'string',
      items,
      storedBytes,
      isBound: id.length > 1,
      id,
      identity,
    };
  }

  /** The entry in its family's coding, if that is smaller or frees a coding that has been replaced. */
  private async recoded(one: Stored): Promise<{ entry: Recoding; gain: number } | undefined> {
    const id = this.families.idFor(one) ?? one.id;
    if (id === one.id || (one.id === '' && id === builtInId('string'))) return undefined;
    const body = (await this.families.codingOf(id)).encode(one.items);
    const gain = one.storedBytes - body.length - RECORD_HEADER_BYTES;
    return gain > 0 || one.isBound ? { entry: { ...one.identity, newCoding: id, body }, gain } : undefined;
  }

  private async recodeAll(location: Location, advance: (count: number) => void): Promise<void> {
    for await (const { entries, seen } of this.job.ahead(this.walk(location))) {
      for (const batch of batchesOf(entries, ENTRIES_A_SWAP)) {
        const recodings: Recoding[] = [];
        for (const one of batch) {
          const recoded = await this.recoded(one);
          if (recoded) recodings.push(recoded.entry);
        }
        if (recodings.length === 0) continue;
        const { changed } = await this.job.call(location, 'maintenance.recode.swap', { entries: recodings });
        this.job.changed += changed;
      }
      advance(seen);
    }
  }
}
