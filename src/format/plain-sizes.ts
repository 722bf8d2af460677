// About what Redis allocates for plain keys. The limits of sets and sorted sets are taken to be the stock ones.

import type { Items, ValueType } from './items.js';
import { widthOf } from './items.js';
import {
  allocated,
  EXPIRY_BYTES,
  elementBytes,
  integerFootprint,
  isInteger,
  QUICKLIST_BYTES,
} from './sizes.js';

interface Server {
  limits: { entries: number; value: number; integers: number };
  dialect?: { valkey: boolean; version: number };
}

/** An entry of a hash table with its part of the buckets. Redis 8.2 and Valkey 8.1 made it far smaller. */
const ENTRY_BYTES = { classic: 43, lean: 15 };
const TABLE_BYTES = 64;
const OBJECT_BYTES = 16;
const LONGEST_EMBEDDED = 44;
const LISTPACK_HEADER = 7;
const SKIPLIST_BYTES = 700;
const SKIPLIST_NODE_BYTES = 54;
const STOCK_LIMITS = { entries: 128, value: 64 };

function stringBytes(length: number): number {
  return allocated(length + (length < 32 ? 2 : length < 256 ? 4 : 6));
}

/** An entry of a hash table with strings of these lengths. A lean one has them in one block. */
export function entryBytes({ dialect }: Server, field: number, value?: number): number {
  if (dialect && (dialect.valkey || dialect.version >= 802))
    return ENTRY_BYTES.lean + stringBytes(field + (value === undefined ? 0 : value + 2));
  return ENTRY_BYTES.classic + stringBytes(field) + (value === undefined ? 0 : stringBytes(value));
}

/** A key without its value. */
export function keyBytes(server: Server, length: number, expires: boolean): number {
  return entryBytes(server, length) + (expires ? EXPIRY_BYTES : 0);
}

export function stringValueBytes(length: number, integer: boolean): number {
  if (integer) return OBJECT_BYTES;
  return length <= LONGEST_EMBEDDED
    ? allocated(OBJECT_BYTES + length + 4)
    : OBJECT_BYTES + stringBytes(length);
}

export function valueBytes(type: ValueType, items: Items, server: Server): number {
  const { limits, dialect } = server;
  // Sets and lists have had listpacks since Redis 7.2.
  const isRecent = (dialect?.version ?? 0) >= 702;
  const width = widthOf(type);
  let [listpack, table, longest, integers, widest] = [LISTPACK_HEADER, TABLE_BYTES, 0, 0, 0];
  for (let at = 0; at < items.count; at++) {
    const word = items.word(at);
    const { length } = word;
    listpack += elementBytes(word);
    table +=
      at % width === 0
        ? entryBytes(server, length)
        : type === 'zset'
          ? SKIPLIST_NODE_BYTES
          : stringBytes(length);
    longest = Math.max(longest, length);
    if (isInteger(word)) [integers, widest] = [integers + 1, Math.max(widest, integerFootprint(word).bytes)];
  }
  if (type === 'string') return stringValueBytes(longest, integers > 0);
  if (type === 'list') return OBJECT_BYTES + (isRecent ? 0 : QUICKLIST_BYTES) + allocated(listpack);
  if (type === 'set' && integers === items.count && integers <= limits.integers)
    return OBJECT_BYTES + allocated(8 + integers * widest);
  const { entries, value } = type === 'hash' ? limits : STOCK_LIMITS;
  const isCompact = items.count <= entries * width && longest <= value && (type !== 'set' || isRecent);
  return OBJECT_BYTES + (isCompact ? allocated(listpack) : table + (type === 'zset' ? SKIPLIST_BYTES : 0));
}
