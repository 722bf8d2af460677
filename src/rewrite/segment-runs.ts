// A long range of a big list or sorted set comes from the engine with its coded segments as they are stored, because the
// proxy decodes them many times faster than Lua does. lua/commands/segment_runs.lua describes the reply.
import { sumOf } from '../common/arrays.js';
import { bufferOf, bytesOfText } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import type { SegmentedKind } from '../engine/calls/segments.js';
import { Coding } from '../format/codings/coding.js';
import { type Items, widthOf } from '../format/items.js';
import { decodeSegment, slotOfSegment, TableCodings } from '../format/segments.js';
import { contentOf, elementsOf, Marker, numberOf, textOf } from '../resp/replies.js';
import { error } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import { writeItem } from './readers/reader.js';
import type { Shape, Shaper } from './shapes.js';

const DAMAGED = 'a packed record is damaged';

const codings = new TableCodings();
const out = new Writer(64 * 1024);

interface Listing {
  kind: SegmentedKind;
  isReversed: boolean;
  withScores: boolean;
}

/** Some of a reply's elements, in RESP. */
interface Run {
  count: number;
  bytes: Buffer;
}

function bytesIn(bulk: Buffer): Buffer {
  return bulk.subarray(bulk.indexOf(10) + 1, -2);
}

function runOf(items: Items, { kind, isReversed, withScores }: Listing): Run {
  const width = widthOf(kind);
  const entries = items.count / width;
  for (let entry = 0; entry < entries; entry++) {
    const index = (isReversed ? entries - 1 - entry : entry) * width;
    writeItem(out, items, index);
    if (withScores) writeItem(out, items, index + 1);
  }
  return { count: withScores ? 2 * entries : entries, bytes: out.take() };
}

function expand(reply: Buffer): Buffer {
  const [count, options, tables, ...sent] = elementsOf(reply);
  const [kind, isReversed, withScores] = elementsOf(options);
  const listing: Listing = {
    kind: textOf(kind) as SegmentedKind,
    isReversed: numberOf(isReversed) === 1,
    withScores: numberOf(withScores) === 1,
  };
  const bySlot = elementsOf(tables).map((table): Coding | undefined => {
    const [id, bytes] = elementsOf(table);
    return id && (codings.get(textOf(id)) ?? codings.learn(textOf(id), bytesIn(bytes)));
  });
  const runs = sent.map((run): Run => {
    if (run[0] === Marker.array) return { count: numberOf(run), bytes: contentOf(run) };
    const stored = bytesIn(run);
    const slot = slotOfSegment(stored);
    const coding = slot === 0 ? Coding.untrained(listing.kind) : bySlot[slot - 1];
    if (!coding) throw new Failure(DAMAGED);
    return runOf(decodeSegment(coding, stored), listing);
  });
  // With other than the announced number of elements, the client would misread all of its later replies.
  if (sumOf(runs, (run) => run.count) !== numberOf(count)) throw new Failure(DAMAGED);
  return Buffer.concat([bufferOf(`*${numberOf(count)}\r\n`), ...runs.map(({ bytes }) => bytes)]);
}

/** Leaves any other reply as it is. */
export const toElements: Shaper = (reply) => {
  if (reply[0] !== Marker.array || reply[reply.indexOf(10) + 1] !== Marker.integer) return reply;
  try {
    return expand(reply);
  } catch (cause) {
    if (!(cause instanceof Failure)) throw cause;
    return error(`ERR Shardlet: ${bytesOfText(cause.message)}`);
  }
};

export const asElements: Shape = () => toElements;
