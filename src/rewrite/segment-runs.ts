// A long range of a big list comes from the engine with its coded segments as they are stored, because the proxy
// decodes them many times faster than Lua does. lua/commands/lists.lua describes the reply.
import { bufferOf, bytesOfText } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { Coding } from '../format/codings/coding.js';
import { decodeSegment, slotOfSegment, TableCodings } from '../format/segments.js';
import { contentOf, elementsOf, Marker, numberOf, textOf } from '../resp/replies.js';
import { error } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import type { Shape, Shaper } from './shapes.js';

const codings = new TableCodings();
const out = new Writer(64 * 1024);

function bytesIn(bulk: Buffer): Buffer {
  return bulk.subarray(bulk.indexOf(10) + 1, -2);
}

function expand(reply: Buffer): Buffer {
  const [count, tables, ...runs] = elementsOf(reply);
  const bySlot = elementsOf(tables).map((table): Coding | undefined => {
    const [id, bytes] = elementsOf(table);
    return id && (codings.get(textOf(id)) ?? codings.learn(textOf(id), bytesIn(bytes)));
  });
  const parts = runs.map((run) => {
    if (run[0] === Marker.array) return contentOf(run);
    const stored = bytesIn(run);
    const slot = slotOfSegment(stored);
    const coding = slot === 0 ? Coding.untrained('list') : bySlot[slot - 1];
    if (!coding) throw new Failure('a packed record is damaged');
    const items = decodeSegment(coding, stored);
    for (let index = 0; index < items.count; index++)
      out.bulk(items.buffer, items.startOf(index), items.endOf(index));
    return out.take();
  });
  return Buffer.concat([bufferOf(`*${numberOf(count)}\r\n`), ...parts]);
}

const toElements: Shaper = (reply) => {
  if (reply[0] !== Marker.array || reply[reply.indexOf(10) + 1] !== Marker.integer) return reply;
  try {
    return expand(reply);
  } catch (cause) {
    if (!(cause instanceof Failure)) throw cause;
    return error(`ERR Shardlet: ${bytesOfText(cause.message)}`);
  }
};

export const asElements: Shape = () => toElements;
