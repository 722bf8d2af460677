import { type Bytes, bufferOf } from '../common/bytes.js';
import { PHYSICAL_PREFIX } from './names.js';

const [OPEN, CLOSE] = bufferOf('{}');

const CRC16_STEPS = Uint16Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 8;
  for (let bit = 0; bit < 8; bit++) crc = crc & 0x8000 ? (crc << 1) ^ 0x1021 : crc << 1;
  return crc;
});

/** A key's Cluster slot. The cluster-key-slot package differs from Redis on keys such as `a{}b}`. */
export function slotOf(buffer: Buffer, start = 0, end = buffer.length): number {
  let open = start;
  while (open < end && buffer[open] !== OPEN) open++;
  let close = open + 1;
  while (close < end && buffer[close] !== CLOSE) close++;
  const isTagged = close < end && close > open + 1;
  let crc = 0;
  for (let at = isTagged ? open + 1 : start; at < (isTagged ? close : end); at++) {
    crc = ((crc << 8) ^ CRC16_STEPS[(crc >> 8) ^ buffer[at]]) & 0xffff;
  }
  return crc & 0x3fff;
}

const tags: number[] = [];
let nextTag = 0;

/** A key of the slot that no client can name and that holds nothing between commands. */
export function keyInSlot(slot: number): Bytes {
  for (; tags[slot] === undefined; nextTag++) tags[slotOf(bufferOf(String(nextTag)))] ??= nextTag;
  return `${PHYSICAL_PREFIX}{${tags[slot]}}scratch`;
}

const places: Bytes[] = [];

/** The start of the physical names in a slot, or on a single server for -1. lua/storage/names.lua has its twin. */
export function placeOf(slot: number): Bytes {
  if (slot < 0) return PHYSICAL_PREFIX;
  if (places.length === 0) fillPlaces();
  return places[slot];
}

/** A slot's tag is the two bytes with the least checksum that gives the slot, of those with no closing brace. */
function fillPlaces(): void {
  const tagsByChecksum = new Uint16Array(2 ** 16);
  for (let tag = 0; tag < 2 ** 16; tag++) {
    const crc = CRC16_STEPS[tag >> 8];
    tagsByChecksum[((crc << 8) ^ CRC16_STEPS[(crc >> 8) ^ (tag & 0xff)]) & 0xffff] = tag;
  }
  for (const [checksum, tag] of tagsByChecksum.entries())
    if (tag >> 8 !== CLOSE && (tag & 0xff) !== CLOSE)
      places[checksum & 0x3fff] ??= `${PHYSICAL_PREFIX}{${String.fromCharCode(tag >> 8, tag & 0xff)}}`;
}
