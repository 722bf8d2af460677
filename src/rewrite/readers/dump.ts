// DUMP: a value in the RDB format. Where the key has the encoding that stock limits give it, the bytes are Redis's.
import { type Bytes, bufferOf } from '../../common/bytes.js';
import { isInteger } from '../../format/fields.js';
import { type Items, VALUE_TYPES } from '../../format/items.js';
import { bulk } from '../../resp/values.js';
import type { Writer } from '../../resp/writer.js';
import { compress } from './lzf.js';
import { inListpack, parseScore } from './scores.js';
import {
  isCompactSortedSet,
  pairsOf,
  type Question,
  type Value,
  type ValueReader,
  written,
} from './value.js';

const Type = {
  string: 0,
  set: 2,
  hash: 4,
  sortedSet: 5,
  intset: 11,
  hashListpack: 16,
  sortedSetListpack: 17,
  quicklist: 18,
  setListpack: 20,
  valkeyHashWithExpiries: 22,
  redisHashWithExpiries: 24,
} as const;
const FIRST_VERSION_WITH_SET_LISTPACKS = 11;
/** Redis does not try to compress a shorter string. */
const SHORTEST_COMPRESSED = 21;
const MAX_NODE_BYTES = 8192;
const PACKED_NODE = 2;

function integerIn(bytes: Buffer): bigint | undefined {
  return isInteger(bytes, 0, bytes.length) ? BigInt(bytes.toString('latin1')) : undefined;
}

/** The fewest of these numbers of bits that hold a signed integer. */
function widthFor(value: bigint, widths: number[]): number | undefined {
  return widths.find((bits) => BigInt.asIntN(bits, value) === value);
}

function writeLittleEndian(out: Writer, value: bigint | number, bits: number): void {
  for (let shift = 0; shift < bits; shift += 8) out.byte(Number((BigInt(value) >> BigInt(shift)) & 255n));
}

function writeLength(out: Writer, length: number): void {
  if (length < 64) return void out.byte(length);
  const bytes = length < 2 ** 14 ? 1 : length < 2 ** 32 ? 4 : 8;
  out.byte(bytes === 1 ? 0x40 | (length >> 8) : bytes === 4 ? 0x80 : 0x81);
  for (let left = bytes - 1; left >= 0; left--) out.byte(Math.floor(length / 256 ** left) % 256);
}

function writeString(out: Writer, bytes: Buffer): void {
  const value = integerIn(bytes);
  const bits = value === undefined ? undefined : widthFor(value, [8, 16, 32]);
  if (bits) {
    out.byte(0xc0 | (bits >> 4));
    return void writeLittleEndian(out, value as bigint, bits);
  }
  const compressed = bytes.length >= SHORTEST_COMPRESSED && compress(bytes, bytes.length - 4);
  if (compressed) {
    out.byte(0xc3);
    writeLength(out, compressed.length);
  }
  writeLength(out, bytes.length);
  out.append(compressed || bytes);
}

function listpackEntry(bytes: Buffer): Buffer {
  return written((out) => {
    const value = integerIn(bytes);
    const { length } = bytes;
    if (value === undefined) {
      if (length < 64) out.byte(0x80 | length);
      else if (length < 4096) out.append(Buffer.of(0xe0 | (length >> 8), length));
      else writeLittleEndian(out, 0xf0 + 256 * length, 40);
      out.append(bytes);
    } else if (value >= 0n && value < 128n) {
      out.byte(Number(value));
    } else {
      const bits = widthFor(value, [13, 16, 24, 32, 64]) as number;
      if (bits === 13) out.byte(0xc0 | ((Number(value) >> 8) & 31));
      else out.byte(0xf1 + [16, 24, 32, 64].indexOf(bits));
      writeLittleEndian(out, value, bits === 13 ? 8 : bits);
    }
    // The entry ends with its size, seven bits to a byte, so that a listpack can be read backwards.
    const size = out.length;
    const last = size < 128 ? 0 : size < 2 ** 14 - 1 ? 1 : size < 2 ** 21 - 1 ? 2 : 3;
    for (let left = last; left >= 0; left--) out.byte(((size >> (7 * left)) & 127) | (left < last ? 128 : 0));
  });
}

function writeListpack(out: Writer, entries: Buffer[]): void {
  const listpack = Buffer.concat([Buffer.alloc(6), ...entries, Buffer.of(255)]);
  listpack.writeUInt32LE(listpack.length);
  listpack.writeUInt16LE(entries.length, 4);
  writeString(out, listpack);
}

function slicesOf(items: Items): Buffer[] {
  return Array.from({ length: items.count }, (_, index) => items.slice(index));
}

function writeCompact(out: Writer, type: number, words: Buffer[]): void {
  out.byte(type);
  writeListpack(out, words.map(listpackEntry));
}

function writeTable(out: Writer, type: number, entries: number, words: Buffer[]): void {
  out.byte(type);
  writeLength(out, entries);
  for (const word of words) writeString(out, word);
}

function writeList(out: Writer, words: Buffer[]): void {
  const nodes: Buffer[][] = [];
  let size = Infinity;
  for (const word of words) {
    // Redis allows eight bytes for what a listpack adds to an element, and an empty node has seven.
    if (size + word.length + 8 > MAX_NODE_BYTES) {
      nodes.push([]);
      size = 7;
    }
    const entry = listpackEntry(word);
    nodes[nodes.length - 1].push(entry);
    size += entry.length;
  }
  writeTable(out, Type.quicklist, nodes.length, []);
  for (const entries of nodes) {
    writeLength(out, PACKED_NODE);
    writeListpack(out, entries);
  }
}

function writeSet(out: Writer, words: Buffer[], { limits, rdbVersion }: Question['server']): void {
  if (words.length <= limits.integers && words.every((word) => integerIn(word) !== undefined)) {
    const values = words.map((word) => integerIn(word) as bigint).sort((a, b) => Number(a - b));
    const bits = Math.max(...values.map((value) => widthFor(value, [16, 32, 64]) as number));
    const intset = written((set) => {
      for (const field of [bits / 8, values.length]) writeLittleEndian(set, field, 32);
      for (const value of values) writeLittleEndian(set, value, bits);
    });
    out.byte(Type.intset);
    return void writeString(out, intset);
  }
  const isCompact = words.length <= 128 && words.every(({ length }) => length <= 64);
  if (isCompact && rdbVersion >= FIRST_VERSION_WITH_SET_LISTPACKS) writeCompact(out, Type.setListpack, words);
  else writeTable(out, Type.set, words.length, words);
}

function writeSortedSet(out: Writer, items: Items): void {
  if (isCompactSortedSet(items))
    return void writeCompact(out, Type.sortedSetListpack, slicesOf(inListpack(items)));
  const score = Buffer.alloc(8);
  writeTable(out, Type.sortedSet, items.count / 2, []);
  for (let index = items.count - 2; index >= 0; index -= 2) {
    writeString(out, items.slice(index));
    score.writeDoubleLE(parseScore(items.word(index + 1)));
    out.append(score);
  }
}

/** Valkey puts a field's deadline after it. Redis puts it first, counted from the earliest, with 0 for none. */
function writeExpiringHash(
  out: Writer,
  items: Items,
  deadlines: Map<Bytes, number>,
  isValkey: boolean,
): void {
  const earliest = [...deadlines.values()].reduce((least, deadline) => Math.min(least, deadline));
  out.byte(isValkey ? Type.valkeyHashWithExpiries : Type.redisHashWithExpiries);
  if (!isValkey) writeLittleEndian(out, earliest, 64);
  writeLength(out, items.count / 2);
  for (const [field, value] of pairsOf(items)) {
    const deadline = deadlines.get(field);
    if (!isValkey) writeLength(out, deadline ? deadline - earliest + 1 : 0);
    for (const word of [field, value]) writeString(out, bufferOf(word));
    if (isValkey) writeLittleEndian(out, deadline ?? -1, 64);
  }
}

function writeValue(out: Writer, { type, items, deadlines }: Value, server: Question['server']): void {
  if (type === 'zset') return void writeSortedSet(out, items);
  if (deadlines?.size) return void writeExpiringHash(out, items, deadlines, server.dialect.valkey);
  const words = slicesOf(items);
  if (type === 'list') return void writeList(out, words);
  if (type === 'set') return void writeSet(out, words, server);
  if (type === 'string') {
    out.byte(Type.string);
    return void writeString(out, words[0]);
  }
  const { entries, value } = server.limits;
  const isCompact = words.length <= 2 * entries && words.every(({ length }) => length <= value);
  if (isCompact) writeCompact(out, Type.hashListpack, words);
  else writeTable(out, Type.hash, words.length / 2, words);
}

/** The low and the high half of each step of the CRC-64 with Jones's polynomial. */
const CRC_STEPS = Int32Array.from({ length: 512 }, (_, at) => {
  let crc = BigInt(at >> 1);
  for (let bit = 0; bit < 8; bit++) crc = (crc >> 1n) ^ ((crc & 1n) * 0x95ac9329ac4bc9b5n);
  return Number(BigInt.asIntN(32, crc >> BigInt(32 * (at & 1))));
});

export function writeChecksum(out: Writer): void {
  let [low, high] = [0, 0];
  for (let at = 0; at < out.length; at++) {
    const step = 2 * ((low ^ out.buffer[at]) & 255);
    low = ((low >>> 8) | (high << 24)) ^ CRC_STEPS[step];
    high = (high >>> 8) ^ CRC_STEPS[step + 1];
  }
  for (const half of [low, high]) writeLittleEndian(out, half, 32);
}

export const dump: ValueReader = {
  types: VALUE_TYPES,
  wants: 'dump',
  hasOnlyNames: true,
  answer: ([value], { server }) =>
    bulk(
      written((out) => {
        writeValue(out, value as Value, server);
        writeLittleEndian(out, server.rdbVersion, 16);
        writeChecksum(out);
      }),
    ),
};
