// Keeps a namespace's records in the best codings: it retrains where a sample says so, and has them recoded.
import { sumOf } from '../../common/arrays.js';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { PackedEntry, Recoding } from '../../engine/calls/compaction.js';
import { builtInId } from '../../engine/codings.js';
import { Items } from '../../format/items.js';
import { RECORD_HEADER_BYTES } from '../../format/sizes.js';
import { Verified } from '../../format/verified.js';
import type { Pass, Surveyed } from '../pass.js';
import { recode, stretchesOf } from '../recode.js';
import { type Families, groupByFamily, type Sampled } from './families.js';

const MAX_SAMPLED_KEYS = 40_000;
/** Recoding is worth a walk over all records if it saves this share of their bytes. */
const MIN_GAIN = 0.02;
const MAX_TRIED_KEYS = 2000;
/** A small sample tells whether any family needs training. The full one, to train on, is this many times as large. */
const FULL_TO_FIRST = 10;
/** What a sampled key takes in the proxy beside its bytes, and each of its items. */
const [BYTES_A_KEY, BYTES_AN_ITEM] = [200, 16];

/** A packed entry, decoded. */
interface Stored extends Sampled {
  storedBytes: number;
  isBound: boolean;
  entry: PackedEntry;
}

interface Sample {
  sample: Stored[];
  /** The entries that were passed, of any kind. */
  seen: number;
  isAll?: true;
}

/** One namespace's stores in one database. */
export class RecordReview {
  constructor(
    private readonly pass: Pass,
    private readonly namespace: Glob,
    private readonly stores: Surveyed[],
    private readonly families: Families,
  ) {}

  async run(sampleBytes: number): Promise<void> {
    const { pass, families, stores } = this;
    const count = sumOf(stores, ({ stats }) => stats.inShards);
    const sample = await this.train(sampleBytes, count);
    const isWorthRecoding = await this.isWorthRecoding(sample);
    const sampledCodings = new Set(sample.map(({ entry }) => entry.coding));
    const advance = pass.phase('recoding', count);
    const recordFor = async (entry: PackedEntry): Promise<Recoding | undefined> => {
      const one = await this.decode(entry);
      return one && this.recoded(one);
    };
    for (const { location, stats } of stores) {
      const recodes = isWorthRecoding || stats.codings.some((id) => families.retired.has(id));
      const mayListUnused = stats.codings.some((id) => !sampledCodings.has(id));
      if (recodes || mayListUnused)
        await pass.skips.attempt(() => recode(pass, location, recodes ? { recordFor, advance } : {}));
    }
  }

  /** Trains the families that need it. Returns the sample that it went by. */
  private async train(sampleBytes: number, count: number): Promise<Stored[]> {
    const { families } = this;
    const weightOf = (seen: number): number => Math.max(count / Math.max(seen, 1), 1);
    const losesCoding = ({ entry }: Stored): boolean => families.retired.has(entry.coding ?? '');
    const toTrain = ({ sample, seen }: Sample, growth?: number): [Bytes, Stored[]][] =>
      [...groupByFamily(sample, weightOf(seen), families.choices)].filter(
        ([name, group]) =>
          families.needsTraining(name, group, weightOf(seen), growth) ||
          (!families.choices.has(name) && group.some(losesCoding)),
      );
    let taken = await this.sample(sampleBytes, 1 / FULL_TO_FIRST);
    const growth = Math.min(FULL_TO_FIRST, weightOf(taken.seen));
    const usesRetired = this.stores.some(({ stats }) => stats.codings.some((id) => families.retired.has(id)));
    if (!taken.isAll && (usesRetired || toTrain(taken, growth).length > 0))
      taken = await this.sample(sampleBytes, 1);
    for (const [name, group] of toTrain(taken))
      await families.train(name, group, weightOf(taken.seen), this.pass.planner);
    return taken.sample;
  }

  private async isWorthRecoding(sample: Stored[]): Promise<boolean> {
    if (sample.some((one) => one.isBound && this.codingFor(one) !== one.entry.coding)) return true;
    const tried = sample.slice(0, MAX_TRIED_KEYS);
    let gain = 0;
    for (const one of tried) {
      const record = await this.recoded(one);
      if (record) gain += one.storedBytes - record.body.length - RECORD_HEADER_BYTES;
    }
    return gain > MIN_GAIN * sumOf(tried, ({ storedBytes }) => storedBytes);
  }

  private async sample(mostBytes: number, share: number): Promise<Sample> {
    const sample: Stored[] = [];
    let [seen, bytes] = [0, 0];
    const isFull = (): boolean => bytes >= mostBytes * share || seen >= MAX_SAMPLED_KEYS * share;
    for (const { location } of this.stores) {
      await this.pass.skips.attempt(async () => {
        for await (const stretch of stretchesOf(this.pass, location, 0, true)) {
          for (const entry of stretch.entries) {
            const one = await this.decode(entry);
            if (!one) continue;
            sample.push(one);
            bytes += one.items.size + BYTES_A_KEY + BYTES_AN_ITEM * one.items.count;
          }
          seen += stretch.seen;
          if (isFull()) return;
        }
      });
      if (isFull()) return { sample, seen };
    }
    return { sample, seen, isAll: true };
  }

  /** A damaged record is left as it is, for `verify` to report. */
  private async decode(entry: PackedEntry): Promise<Stored | undefined> {
    const { namespace } = this;
    const { field, coding, value, storedBytes } = entry;
    const decoded =
      coding === undefined
        ? { type: 'string' as const, items: Items.of([bufferOf(value)]) }
        : await this.families.decode({ coding, stored: value });
    const isBound = coding !== undefined && coding.length > 1;
    return decoded && { key: namespace.prefix + field, namespace, ...decoded, storedBytes, isBound, entry };
  }

  /** The id of the coding that an entry should have. It is unset for a string that is to stay no record. */
  private codingFor(one: Stored): string | undefined {
    const { coding } = one.entry;
    const chosen = this.families.idFor(one);
    if (coding === undefined) return chosen === builtInId('string') ? undefined : chosen;
    return chosen ?? (this.families.retired.has(coding) ? builtInId(one.type) : coding);
  }

  /** The entry in its family's coding, if that is smaller or frees a coding that has been replaced. */
  private async recoded(one: Stored): Promise<Recoding | undefined> {
    const { field, coding, value } = one.entry;
    const newCoding = this.codingFor(one);
    if (newCoding === undefined || newCoding === coding) return undefined;
    const chosen = await this.families.chosenFor(one);
    // Another process has just chosen anew, and recodes the family itself.
    if (chosen.id !== newCoding) return undefined;
    const body = Verified.encode(chosen.coding, one.items)?.keep();
    const isWanted = body && (one.isBound || body.length + RECORD_HEADER_BYTES < one.storedBytes);
    return isWanted ? { field, coding, value, newCoding, body } : undefined;
  }
}
