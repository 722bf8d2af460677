// GETBIT, BITCOUNT, BITPOS and BITFIELD_RO.
import type { Frame } from '../../resp/frame.js';
import { array, integer } from '../../resp/values.js';
import { integerAt, isInverted, Rejection, requireInteger, SYNTAX } from './reader.js';
import { onOne, type ValueReader } from './value.js';

/** A string is followed by zeros for ever. */
function bitAt(bytes: Buffer, offset: number): number {
  return ((bytes[Math.floor(offset / 8)] ?? 0) >> (7 - (offset % 8))) & 1;
}

/** How many bits an index counts, by the option BIT or BYTE, which may be left out. */
function unitAt(frame: Frame, word: number): number {
  const unit = word < frame.count ? frame.option(word) : 'byte';
  if (unit !== 'bit' && unit !== 'byte') throw new Rejection(SYNTAX);
  return unit === 'bit' ? 1 : 8;
}

/** Turns two inclusive indexes into the first bit and the one after the last. */
function bitRange(bytes: Buffer, start: number, end: number, unit: number): [from: number, to: number] {
  const length = (8 * bytes.length) / unit;
  const [first, last] = [start, end].map((index) => (index < 0 ? Math.max(length + index, 0) : index));
  return [first * unit, Math.min(last + 1, length) * unit];
}

export const bitReaders: Record<string, ValueReader> = {
  getbit: onOne('string', (items, { frame }) => integer(bitAt(items.slice(0), integerAt(frame, 2)))),

  // Redis 7.0 looks at the range only if the key exists, so these two check it in the order that it does.
  bitcount: onOne('string', (items, { frame, server }) => {
    const bytes = items.slice(0);
    if (frame.count > 5 || (frame.count === 3 && !server.dialect.openBitRanges)) throw new Rejection(SYNTAX);
    const start = frame.count > 2 ? requireInteger(frame, 2) : 0;
    const end = frame.count > 3 ? requireInteger(frame, 3) : -1;
    if (isInverted(frame)) return integer(0);
    const [from, to] = bitRange(bytes, start, end, unitAt(frame, 4));
    let count = 0;
    for (let offset = from; offset < to; offset++) count += bitAt(bytes, offset);
    return integer(count);
  }),

  bitpos: onOne('string', (items, { frame }) => {
    const bytes = items.slice(0);
    if (frame.count > 6) throw new Rejection(SYNTAX);
    const wanted = integerAt(frame, 2);
    const start = frame.count > 3 ? requireInteger(frame, 3) : 0;
    const unit = unitAt(frame, 5);
    const hasEnd = frame.count > 4;
    const [from, to] = bitRange(bytes, start, hasEnd ? requireInteger(frame, 4) : -1, unit);
    for (let offset = from; offset < to; offset++)
      if (bitAt(bytes, offset) === wanted) return integer(offset);
    return integer(wanted === 0 && !hasEnd && from < to ? to : -1);
  }),

  bitfield_ro: onOne('string', (items, { frame }) => {
    const bytes = items.slice(0);
    const fields: Buffer[] = [];
    for (let word = 2; word < frame.count; word += frame.option(word) === 'get' ? 3 : 2) {
      if (frame.option(word) !== 'get') continue;
      const [type, place] = [frame.option(word + 1), frame.word(word + 2)];
      const width = Number(type.slice(1));
      const first = place[0] === '#' ? Number(place.slice(1)) * width : Number(place);
      let value = 0n;
      for (let bit = 0; bit < width; bit++) value = 2n * value + BigInt(bitAt(bytes, first + bit));
      fields.push(integer(String(type[0] === 'i' ? BigInt.asIntN(width, value) : value)));
    }
    return array(fields);
  }),
};
