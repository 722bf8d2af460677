// What compaction would make of a big list or sorted set, by its own sampling and training.
import { sumOf } from '../common/arrays.js';
import { bufferOf } from '../common/bytes.js';
import { codingFor, paysToCut, sampleRuns } from '../compaction/segments/training.js';
import type { SegmentedKind } from '../engine/calls/segments.js';
import { Coding } from '../format/codings/coding.js';
import { trainCoding } from '../format/codings/train.js';
import { Items, widthOf } from '../format/items.js';
import { MAX_SEGMENT_ENTRIES, SEGMENT_BYTES } from '../format/names.js';
import { allocated, KEY_BYTES, MANIFEST_BYTES, type Storage } from '../format/sizes.js';
import type { Inspected } from './inspect.js';
import type { Read } from './reader.js';

/** As in lua/storage/cutting.lua: a new segment is filled this far. */
const FILL = { list: 1, zset: 5 / 6 };
/** A segment's first byte, and what Redis adds to a string. */
const SEGMENT_HEADER_BYTES = 7;
/** A segment's place in the directory. A sorted set's has a bound too. */
const DIRECTORY_BYTES = { list: 8, zset: 24 };
/** As in lua/storage/member_index.lua. `slack` is what the allocator adds to a bucket. */
const INDEX = { entryBytes: 8, entriesABucket: 64, slack: 1.09 };

async function readRun(
  { name, database, type, length }: Inspected,
  share: number,
  most: number,
): Promise<Items> {
  const first = Math.floor(share * length);
  const range = [bufferOf(name), first, first + most - 1];
  const read: Read = type === 'list' ? ['LRANGE', ...range] : ['ZRANGE', ...range, 'WITHSCORES'];
  const [items] = await database.server.reader.ask<Buffer[]>(database.db, [read]);
  return Items.of(items ?? []);
}

/** Unset if the key would stay plain. */
export async function segmentedStoreOf(key: Inspected): Promise<Storage | undefined> {
  const kind = key.type as SegmentedKind;
  const of = { kind, count: key.length };
  const runs = await sampleRuns((share, most) => readRun(key, share, most), of);
  const choice = await codingFor(runs, of, async (taught, population) =>
    trainCoding(kind, taught, population),
  );
  if (!choice || !paysToCut(kind, choice)) return undefined;

  const { coding, entryBytes, codedEntryBytes } = choice;
  const capacity = Math.max(1, Math.min(MAX_SEGMENT_ENTRIES[kind], Math.floor(SEGMENT_BYTES / entryBytes)));
  const entries = Math.ceil(capacity * FILL[kind]);
  const segments = Math.ceil(key.length / entries);
  // Each run gives a segment's size, so that the allocator's rounding is averaged. A coding does better on the runs
  // that it was trained on, so all are scaled to what it made of the others.
  const sizes = runs.map((run) => (coding.sizeOf(run) * widthOf(kind)) / run.count);
  const scale = (entries * codedEntryBytes * sizes.length) / Math.max(1, sumOf(sizes, Number));
  const meanSegment = sumOf(sizes, (size) => allocated(size * scale + SEGMENT_HEADER_BYTES)) / sizes.length;
  const buckets = kind === 'zset' ? Math.ceil(key.length / INDEX.entriesABucket) : 0;
  const bytes =
    MANIFEST_BYTES +
    (coding === Coding.untrained(kind) ? 0 : allocated(coding.bytes.length)) +
    segments * (meanSegment + KEY_BYTES + DIRECTORY_BYTES[kind]) +
    buckets * (INDEX.entriesABucket * INDEX.entryBytes * INDEX.slack + KEY_BYTES);
  return { keys: 1 + segments + buckets, bytes };
}
