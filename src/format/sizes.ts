// What Redis allocates for the structures of lua/storage. These estimates guide choices and forecasts;
// the engine alone decides what fits. `maxValue` is the server's hash-max-listpack-value.

import { type Bytes, bufferOf } from '../common/bytes.js';
import { MAX_CHUNKS, MAX_VALUE_BYTES, storedField, UUID } from './fields.js';
import { Items } from './items.js';
import type { ValueTable } from './value-table.js';
import { STAMP_BYTES } from './values.js';
import { Verified, type VerifiedBytes } from './verified.js';

/** A physical key's name, object and entry. */
export const KEY_BYTES = 80;
/** A store's manifest, without a symbol table. */
export const MANIFEST_BYTES = 400;
/** The same in a Cluster's slot, where its state is a row. */
export const SLOT_MANIFEST_BYTES = 200;
/** A big collection's head, with its entry in the list of heads. */
export const HEAD_BYTES = 1100;
/** With its key and its entry in the sheet's directory. */
export const PAGE_BYTES = 4220;
/** The byte that marks a record, and the number of its coding. */
export const RECORD_HEADER_BYTES = 2;
/** What Redis spends on a plain entry beside its bytes, at the least. */
const PLAIN_OVERHEAD = 48;
/** An entry in Redis's table of expiries. */
export const EXPIRY_BYTES = 32;

const TABLE_OVERHEAD = 64;
const SLOT_SHARD_BYTES = 150;
/** What a key that has not been read is taken to save, at the most. */
const MAX_TRUSTED_SAVING = 120;
export const QUICKLIST_BYTES = 96;
/** What the allocator adds to a block, on average. */
const ROUNDING = 1.09;
/** The same, with a share of the shard's key. */
const SLACK = 1.12;

const INTEGER = /^(0|-?[1-9]\d{0,18})$/;
const HEX = /^(?:(?:[\da-f]{2}){4,}|(?:[\dA-F]{2}){4,})$/;

export interface Entry {
  field: Bytes;
  value: Bytes;
  expires?: boolean;
}

/** As in lua/storage/lanes.lua: hash shards, list shards and intsets. */
export type LaneId = 'a' | 'x' | 'l' | 'e' | 'i';

/** What entries add to a lane. Its number of shards goes by `fields`. */
export interface Footprint {
  lane: LaneId;
  fields: number;
  bytes: number;
}

/** Physical keys, and their memory. */
export interface Storage {
  keys: number;
  bytes: number;
}

/** jemalloc has four size classes to each doubling. */
export function allocated(bytes: number): number {
  const step = Math.max(16, 2 ** (Math.ceil(Math.log2(bytes)) - 3));
  return Math.ceil(bytes / step) * step;
}

/** The buckets of one of Redis's tables of keys, which shrinks only when it is under a tenth full. */
export function bucketBytes(keysBefore: number, keysAfter = keysBefore): number {
  const fitting = (keys: number): number => 2 ** Math.ceil(Math.log2(Math.max(keys, 4)));
  let buckets = fitting(keysBefore);
  while (buckets > 4 && keysAfter < buckets / 10) buckets = fitting(buckets / 10);
  return 8 * buckets;
}

export function isInteger(text: Bytes): boolean {
  return INTEGER.test(text);
}

/** With the sign. */
function bitsOf(integer: Bytes): number {
  return Math.ceil(Math.log2(Math.abs(Number(integer)) + 1)) + 1;
}

function listpackInteger(integer: Bytes): number {
  const bits = bitsOf(integer);
  return bits <= 8 ? 2 : bits <= 13 ? 3 : bits <= 32 ? Math.ceil(bits / 8) + 2 : 10;
}

function listpackString(length: number): number {
  return length + (length < 64 ? 2 : length < 126 ? 3 : 4);
}

function fieldLength(field: Bytes): number {
  return (storedField(bufferOf(field), 0, field.length) ?? field).length;
}

/** An element of a listpack. */
export function elementBytes(text: Bytes): number {
  return isInteger(text) ? listpackInteger(text) : listpackString(text.length);
}

function fieldBytes(field: Bytes): number {
  return isInteger(field) ? listpackInteger(field) : listpackString(fieldLength(field));
}

/** The length of a value in its shortest form that needs no table. */
function uncodedLength(value: Bytes): number {
  if (isInteger(value)) return Math.ceil((bitsOf(value) - 1) / 8);
  return UUID.test(value.toLowerCase()) ? 17 : HEX.test(value) ? value.length / 2 + 1 : value.length;
}

function mayBeCoded(value: Bytes): boolean {
  return value.length <= MAX_VALUE_BYTES && !isInteger(value);
}

/** The length of a value in a table's codes, with their tag, if that is its shortest form. */
export function codedLength(table: ValueTable, value: Bytes): number | undefined {
  const length = mayBeCoded(value) ? table.sizeOf(bufferOf(value)) + 1 : Number.POSITIVE_INFINITY;
  return length < uncodedLength(value) ? length : undefined;
}

/** The value in a table's codes, if that is its shortest form. */
export function codeOf(table: ValueTable, value: Bytes): VerifiedBytes | undefined {
  if (!mayBeCoded(value)) return undefined;
  const code = Verified.encode(table.coder, new Items(bufferOf(value), [0, value.length], 1));
  return code && code.length + 1 < uncodedLength(value) ? code.keep() : undefined;
}

/** A store gets a table that saves twice its own size, and keeps one that saves its size, so that tables do not flap. */
export function paysForTable(table: ValueTable, savedBytes: number, isNew: boolean): boolean {
  return savedBytes >= (table.bytes.length + TABLE_OVERHEAD) * (isNew ? 2 : 1);
}

export function plainBytes({ field, value }: Entry): number {
  return field.length + value.length + PLAIN_OVERHEAD;
}

/** Of a string or a hash's field. Unset if it would go into no shard. */
export function entryFootprint(entry: Entry, maxValue: number, table?: ValueTable): Footprint | undefined {
  const { field, value, expires } = entry;
  if (field.length > maxValue && fieldLength(field) > maxValue) return undefined;
  const lane = expires ? 'x' : 'a';
  if (!expires && isInteger(value))
    return { lane, fields: 1, bytes: fieldBytes(field) + listpackInteger(value) };
  const length = ((table && codedLength(table, value)) ?? uncodedLength(value)) + (expires ? STAMP_BYTES : 0);
  if (length <= maxValue) return { lane, fields: 1, bytes: fieldBytes(field) + listpackString(length) };
  // Each chunk repeats the field.
  const fields = Math.ceil((length + 2) / maxValue);
  const bytes = length + fields * (fieldLength(field) + 7);
  return fields <= MAX_CHUNKS && bytes * SLACK <= plainBytes(entry) ? { lane, fields, bytes } : undefined;
}

export function integerFootprint(member: Bytes): Footprint {
  const bits = bitsOf(member);
  return { lane: 'i', fields: 1, bytes: bits <= 16 ? 2 : bits <= 32 ? 4 : 8 };
}

export function recordFootprint(
  field: Bytes,
  bodyBytes: number,
  expires: boolean,
  maxValue: number,
): Footprint {
  const length = RECORD_HEADER_BYTES + bodyBytes + (expires ? STAMP_BYTES : 0);
  const bytes = fieldBytes(field) + listpackString(length);
  if (Math.max(length, fieldLength(field)) <= maxValue)
    return { lane: expires ? 'x' : 'a', fields: 1, bytes };
  return { lane: expires ? 'e' : 'l', fields: Math.min(1 + Math.floor(length / 512), 32), bytes };
}

/** As in lua/storage/keys.lua: whether a slot's keys, each saving this much, pay for a manifest and a first shard. */
export function paysForStore(keys: number, saving: number): boolean {
  return saving + (keys - 1) * Math.min(saving, MAX_TRUSTED_SAVING) >= SLOT_MANIFEST_BYTES + SLOT_SHARD_BYTES;
}

/** What an entry takes in a shard, or plain if it would go into none. */
export function packedBytes(entry: Entry, maxValue: number, table?: ValueTable): number {
  const footprint = entryFootprint(entry, maxValue, table);
  return footprint ? Math.min(footprint.bytes * SLACK, plainBytes(entry) - 1) : plainBytes(entry);
}

/** The shards for all of a lane's entries, as `lanes.capacity` fills them under these limits of the server. */
export function shardsOf(
  { lane, fields, bytes }: Footprint,
  limits: { entries: number; integers: number },
): Storage {
  const isList = lane === 'l' || lane === 'e';
  const mean = lane === 'i' ? limits.integers * 0.42 : Math.min(isList ? 32 : 96, limits.entries * 0.36);
  const keys = fields < 1 ? fields : Math.ceil(fields / Math.max(mean, 1));
  const overhead = KEY_BYTES + 16 + (isList ? QUICKLIST_BYTES : 0) + ('xe'.includes(lane) ? EXPIRY_BYTES : 0);
  return { keys, bytes: bytes * ROUNDING + keys * overhead };
}

/** As in lua/storage/bitmaps.lua: a shorter string gets no pages, and a write that skips this far gives it some. */
export const MIN_BITMAP_BYTES = 65_536;
