// Chooses the coding of a big list's or sorted set's segments, from a sample of its entries.
import { sumOf } from '../../common/arrays.js';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { SegmentedKey, Trained } from '../../engine/calls/segments.js';
import { Coding } from '../../format/codings/coding.js';
import { Items, widthOf } from '../../format/items.js';
import { MAX_SEGMENT_ENTRIES, SEGMENT_BYTES } from '../../format/names.js';
import type { Location, Pass } from '../pass.js';

/** So many runs of entries are read to train on, and so many to see whether the present coding still suits. */
const RUNS = { toTrain: 96, toCheck: 4 };
/** One run in this many is kept from training, to judge the coding by. */
const HELD_OUT_EVERY = 8;
/** With fewer bytes than this in the sample, no trained coding pays. */
const MIN_TRAINED_BYTES = 16 * 1024;
/** The first run is this short, since nothing is known yet of the entries' size. */
const FIRST_RUN_ENTRIES = 4;
/** A key is trained on again once it has grown by this factor, or its coding leaves this much more of it. */
const [GROWTH, WORSENING] = [4, 1.2];
/** A fresh coding replaces the present one if it makes segments this much smaller. */
const CLEARLY_BETTER = 0.9;
/** A plain list is about as compact as its segments, so it is cut only if coding leaves at most this share of it. */
const PAYING_RATIO = 0.85;
/** What a listpack spends on an item beside its bytes, and about what a segment's key takes. */
const [BYTES_AN_ITEM, BYTES_A_KEY] = [2, 96];

export interface Choice {
  coding: Coding;
  trained: Trained;
  entryBytes: number;
}

/** About what the items take in a listpack, which keeps an integer in binary. */
export function listpackBytes(items: Items): number {
  let bytes = 0;
  for (let index = 0; index < items.count; index++) {
    const length = items.endOf(index) - items.startOf(index);
    const isInteger = length < 19 && /^(0|-?[1-9]\d*)$/.test(items.word(index));
    bytes += isInteger ? 1 + Math.ceil(length / 2) : length + BYTES_AN_ITEM;
  }
  return bytes;
}

function entryBytesOf(runs: Items[], width: number): number {
  const items = sumOf(runs, ({ count }) => count);
  return Math.ceil(((sumOf(runs, ({ size }) => size) + items) * width) / Math.max(items, 1));
}

type Sized = Pick<SegmentedKey, 'kind' | 'count'>;

/** Reads up to `most` entries, starting at this share of the way through the key. */
type RunReader = (share: number, most: number) => Promise<Items | undefined>;

function readerOf(pass: Pass, location: Location, key: Bytes): RunReader {
  return async (share, most) => {
    const { items } = await pass.call(location, 'maintenance.segments.sample', { key, share, most });
    return items === undefined ? undefined : Items.unpack(bufferOf(items));
  };
}

/** Runs of neighbouring entries, each as long as a segment, from all over the key. */
export async function sampleRuns(readRun: RunReader, of: Sized, runs = RUNS.toTrain): Promise<Items[]> {
  const read = async (share: number, most: number): Promise<Items[]> => {
    const run = await readRun(share, most);
    // A few entries may be far longer than the rest.
    return run && run.count > 0 && run.size <= 8 * SEGMENT_BYTES ? [run] : [];
  };
  const first = await read(0.5, FIRST_RUN_ENTRIES);
  if (first.length === 0) return [];
  const fitting = Math.floor(SEGMENT_BYTES / entryBytesOf(first, widthOf(of.kind)));
  const most = Math.max(Math.min(fitting, MAX_SEGMENT_ENTRIES[of.kind]), 1);
  const count = Math.max(Math.min(runs, Math.floor(of.count / most)), 1);
  const found: Items[] = [];
  for (let run = 0; run < count; run++) found.push(...(await read(run / count, most)));
  return found;
}

function ratioOf(coding: Coding, runs: Items[]): number {
  return sumOf(runs, (run) => coding.sizeOf(run) + BYTES_A_KEY) / Math.max(sumOf(runs, listpackBytes), 1);
}

/** Whether a key has changed so much that another coding may be better. Without the `present` one, only its size counts. */
export async function hasOutgrown(
  pass: Pass,
  location: Location,
  key: Bytes,
  of: SegmentedKey,
  present?: Coding,
): Promise<boolean> {
  if (!of.trained || of.count >= GROWTH * of.trained.count) return true;
  if (!present) return false;
  const runs = await sampleRuns(readerOf(pass, location, key), of, RUNS.toCheck);
  return (
    sumOf(runs, ({ size }) => size) >= MIN_TRAINED_BYTES / 4 &&
    ratioOf(present, runs) > of.trained.ratio * WORSENING
  );
}

/** Whether a plain key is worth cutting. */
export function paysToCut(kind: SegmentedKey['kind'], { trained }: Choice): boolean {
  return kind !== 'list' || trained.ratio <= PAYING_RATIO;
}

/** A fresh coding, or the `present` one unless that is clearly worse. `codedEntryBytes` is of runs that it has not seen. */
export async function codingFor(
  runs: Items[],
  { kind, count }: Sized,
  train: (taught: Items[], population: number) => Promise<Coding>,
  present?: Coding,
): Promise<(Choice & { codedEntryBytes: number }) | undefined> {
  if (runs.length === 0) return undefined;
  const isHeldOut = (index: number): boolean => index % HELD_OUT_EVERY === 1;
  const taught = runs.filter((_, index) => !isHeldOut(index));
  const judged = runs.length > 1 ? runs.filter((_, index) => isHeldOut(index)) : runs;
  const population = (count * widthOf(kind) * runs.length) / sumOf(runs, (run) => run.count);
  const isEnough = sumOf(taught, ({ size }) => size) >= MIN_TRAINED_BYTES;
  const fresh = isEnough ? await train(taught, population) : Coding.untrained(kind);
  const coding =
    present && ratioOf(fresh, judged) > ratioOf(present, judged) * CLEARLY_BETTER ? present : fresh;
  return {
    coding,
    trained: { count, ratio: ratioOf(coding, judged) },
    entryBytes: entryBytesOf(runs, widthOf(kind)),
    codedEntryBytes:
      (widthOf(kind) * sumOf(judged, (run) => coding.sizeOf(run))) / sumOf(judged, (run) => run.count),
  };
}

/** The coding for a key, trained off this thread. Unset if the key has gone or its entries are too long. */
export async function chooseCoding(
  pass: Pass,
  location: Location,
  key: Bytes,
  of: SegmentedKey,
  present?: Coding,
): Promise<Choice | undefined> {
  async function train(taught: Items[], population: number): Promise<Coding> {
    const bytes = await pass.planner.call('trainCoding', of.kind, taught, population);
    return bytes ? Coding.parse(Buffer.from(bytes)) : Coding.untrained(of.kind);
  }
  return codingFor(await sampleRuns(readerOf(pass, location, key), of), of, train, present);
}
