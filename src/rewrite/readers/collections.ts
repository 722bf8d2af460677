// What hashes, sets, sorted sets and lists have in common. An entry is `width` items: a name, then any value.

import { Glob } from '../../common/glob.js';
import type { Items, ValueType } from '../../format/items.js';
import { widthOf } from '../../format/items.js';
import type { Frame } from '../../resp/frame.js';
import { Marker } from '../../resp/replies.js';
import type { Protocol } from '../../resp/values.js';
import type { Writer } from '../../resp/writer.js';
import {
  find,
  integerAt,
  MAX_PICKS,
  paired,
  type Reader,
  Rejection,
  writeInteger,
  writeItem,
  writeNil,
} from './reader.js';

const MAX_PATTERN_BYTES = 256;
const MAX_REPEATED_PICKS = 2 ** 24;

/** Appends what a command says of the entry that starts at `index`, which is -1 if there is none. */
export type Finding = (out: Writer, items: Items, index: number, protocol: Protocol) => void;

export function counting(type: ValueType): Reader {
  const width = widthOf(type);
  return { type, answer: (out, items) => writeInteger(out, items.count / width) };
}

export function findingOne(type: ValueType, write: Finding): Reader {
  const width = widthOf(type);
  return {
    type,
    answer: (out, items, frame, protocol) => write(out, items, find(items, width, frame, 2), protocol),
  };
}

export function findingEach(type: ValueType, write: Finding): Reader {
  const width = widthOf(type);
  return {
    type,
    accepts: (frame) => frame.count - 2 <= MAX_PICKS,
    answer(out, items, frame, protocol) {
      out.header(frame.count - 2, Marker.array);
      for (let word = 2; word < frame.count; word++)
        write(out, items, find(items, width, frame, word), protocol);
    },
  };
}

/** Lists every `step`th item from `first`, as an array or as RESP3's map or set. */
export function listing(type: ValueType, first: number, step: number, marker: number = Marker.array): Reader {
  return {
    type,
    answer(out, items, _, protocol) {
      if (protocol === 2) out.header(items.count / step, Marker.array);
      else out.header(items.count / (marker === Marker.map ? 2 : step), marker);
      for (let index = first; index < items.count; index += step) writeItem(out, items, index);
    },
  };
}

/** Picks `count` different entries, or all that there are. A negative count picks that many, with repeats. */
function pickEntries(entries: number, count: number): number[] {
  const below = (limit: number): number => Math.floor(Math.random() * limit);
  if (count < -MAX_REPEATED_PICKS)
    throw new Rejection(`ERR Shardlet: too many random picks; the most is ${MAX_REPEATED_PICKS}`);
  if (count < 0) return Array.from({ length: -count }, () => below(entries));
  const order = Array.from({ length: entries }, (_, entry) => entry);
  if (count >= entries) return order;
  for (let at = 0; at < count; at++) {
    const other = at + below(entries - at);
    [order[at], order[other]] = [order[other], order[at]];
  }
  return order.slice(0, count);
}

/** HRANDFIELD, SRANDMEMBER and ZRANDMEMBER. `write` appends a pick's value or score. */
export function picking(type: 'hash' | 'set' | 'zset', write: Finding = writeValue): Reader {
  const width = widthOf(type);
  const hasValues = (frame: Frame): boolean =>
    type === 'hash' && frame.count === 4 && frame.option(3) === 'withvalues';
  return {
    type,
    accepts: (frame) =>
      frame.count === 2 || ((frame.count === 3 || hasValues(frame)) && isUsualCount(integerAt(frame, 2))),
    answer(out, items, frame, protocol) {
      const picks = pickEntries(items.count / width, frame.count === 2 ? -1 : integerAt(frame, 2));
      const withValues = frame.count === 4;
      if (frame.count > 2) out.header(picks.length * (withValues && protocol === 2 ? 2 : 1), Marker.array);
      for (const entry of picks) {
        if (withValues && protocol === 3) out.header(2, Marker.array);
        writeItem(out, items, entry * width);
        if (withValues) write(out, items, entry * width, protocol);
      }
    },
    toResp3: type === 'hash' ? (reply, frame) => (frame.count === 4 ? paired(reply) : reply) : undefined,
  };
}

function isUsualCount(count: number): boolean {
  return count >= -MAX_PICKS && count <= Number.MAX_SAFE_INTEGER;
}

/** The pattern of a scan, or undefined if its words are not accepted. */
function patternOf(frame: Frame): string | undefined {
  if (frame.count % 2 === 0 || !(integerAt(frame, 2) >= 0)) return undefined;
  let pattern = '*';
  for (let word = 3; word < frame.count; word += 2) {
    const option = frame.option(word);
    if (option === 'match') pattern = frame.word(word + 1);
    else if (option !== 'count' || !(integerAt(frame, word + 1) > 0)) return undefined;
  }
  // How Redis reads a range with a byte above 0x7f depends on its processor.
  return pattern.length > MAX_PATTERN_BYTES || /\[.*[\x80-\xff]/s.test(pattern) ? undefined : pattern;
}

/** Appends a whole scan as one step, whatever its cursor, as Redis does for a listpack. */
export function writeScan(out: Writer, items: Items, width: number, pattern: string, shown = width): void {
  const glob = new Glob(pattern);
  const matches: number[] = [];
  for (let index = 0; index < items.count; index += width) {
    if (glob.matches(items.buffer, items.startOf(index), items.endOf(index))) matches.push(index);
  }
  out.header(2, Marker.array);
  out.bulkNumber(0);
  out.header(matches.length * shown, Marker.array);
  for (const index of matches) for (let at = 0; at < shown; at++) writeItem(out, items, index + at);
}

export function scanning(type: 'hash' | 'set'): Reader {
  return {
    type,
    accepts: (frame) => patternOf(frame) !== undefined,
    answer: (out, items, frame) => writeScan(out, items, widthOf(type), patternOf(frame) ?? '*'),
  };
}

export const writePresence: Finding = (out, _, index) => writeInteger(out, index < 0 ? 0 : 1);

export const writeValue: Finding = (out, items, index, protocol) =>
  index < 0 ? writeNil(out, protocol) : writeItem(out, items, index + 1);
