import type { Frame } from '../../resp/frame.js';
import { Marker } from '../../resp/replies.js';
import {
  counting,
  findingEach,
  findingOne,
  listing,
  picking,
  scanning,
  writePresence,
  writeValue,
} from './collections.js';
import {
  entriesThrough,
  hasInteger,
  indexRange,
  isInverted,
  type Reader,
  requireInteger,
  retyped,
  writeInteger,
  writeItem,
  writeNil,
} from './reader.js';
import { sortedSetReaders } from './sorted-sets.js';

export type { Reader };

const hasIndexes = (frame: Frame): boolean => hasInteger(frame, 2) && hasInteger(frame, 3);

/** The frequent reads of one key, which have a fast path from its record. general.ts has all reads. */
export const readers: ReadonlyMap<string, Reader> = new Map(
  Object.entries<Reader>({
    get: { type: 'string', answer: (out, items) => writeItem(out, items, 0) },
    strlen: { type: 'string', answer: (out, items) => writeInteger(out, items.endOf(0) - items.startOf(0)) },
    getrange: {
      type: 'string',
      accepts: hasIndexes,
      answer(out, items, frame) {
        const start = items.startOf(0);
        const length = items.endOf(0) - start;
        const [from, to] = indexRange(frame, length);
        // Unlike a list's, an end before the string stands for its first byte, unless the start is after it.
        const end = Math.min(Math.max(to, 1), length);
        if (isInverted(frame) || from >= end) out.bulkText('');
        else out.bulk(items.buffer, start + from, start + end);
      },
    },

    hget: findingOne('hash', writeValue),
    hmget: findingEach('hash', writeValue),
    hgetall: { ...listing('hash', 0, 1, Marker.map), toResp3: retyped('%', 2) },
    hkeys: listing('hash', 0, 2),
    hvals: listing('hash', 1, 2),
    hlen: counting('hash'),
    hexists: findingOne('hash', writePresence),
    hstrlen: findingOne('hash', (out, items, index) =>
      writeInteger(out, index < 0 ? 0 : items.endOf(index + 1) - items.startOf(index + 1)),
    ),
    hrandfield: picking('hash'),
    hscan: scanning('hash'),

    smembers: { ...listing('set', 0, 1, Marker.set), toResp3: retyped('~', 1) },
    sismember: findingOne('set', writePresence),
    smismember: findingEach('set', writePresence),
    scard: counting('set'),
    srandmember: picking('set'),
    sscan: scanning('set'),

    ...sortedSetReaders,

    llen: counting('list'),
    lindex: {
      type: 'list',
      accepts: (frame) => hasInteger(frame, 2),
      answer(out, items, frame, protocol) {
        const given = requireInteger(frame, 2);
        const index = given < 0 ? items.count + given : given;
        if (index >= 0 && index < items.count) writeItem(out, items, index);
        else writeNil(out, protocol);
      },
    },
    lrange: {
      type: 'list',
      accepts: hasIndexes,
      needs: entriesThrough,
      answer(out, items, frame) {
        const [from, to] = indexRange(frame, items.count);
        out.header(Math.max(to - from, 0), Marker.array);
        for (let index = from; index < to; index++) writeItem(out, items, index);
      },
    },
  }),
);
