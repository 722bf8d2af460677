// Packing plain keys as records, coding records anew, and the codings themselves.
import type { Bytes } from '../../common/bytes.js';
import type { ValueType } from '../../format/items.js';
import { reads, writes } from './declare.js';
import type { StoreRef } from './stores.js';

interface ReadRequest {
  keys: Bytes[];
  /** A key is left if Redis has seen it used more lately, or if it has less time to live. */
  idleSeconds: number;
  leastTtlMs: number;
}

interface ReadReply {
  /** How many of the keys the step got to. */
  seen: number;
  packed: number;
  busy: number;
  /** `value` is a string's bytes, or MessagePack of another type's items. A hash table's fields have no order. */
  ready: { index: number; type: ValueType; value: Bytes; isUnordered?: true }[];
}

/** A key to replace with a record, if its value is still the one that was read. */
export interface Swap {
  key: Bytes;
  hash: number;
  type: ValueType;
  value: Buffer;
  coding: string;
  body: Buffer;
}

/** A packed entry. `value` is a record as it is stored, or without `coding` a string that is no record. */
export interface PackedEntry {
  field: Bytes;
  coding?: string;
  value: Bytes;
}

/** An entry to write with another coding, if it is still as it was read. */
export interface Recoding extends PackedEntry {
  newCoding: string;
  body: Buffer;
}

/** One copy of the hash of codings. Only a Cluster has several, each in a slot. */
interface CodingsCopy {
  slot?: number;
}

export const recordCalls = {
  'maintenance.packing.scan': reads<{ cursor: string }, { cursor: string; keys: Bytes[] }>(),
  'maintenance.packing.read': reads<ReadRequest, ReadReply>(),
  'maintenance.packing.readIdle': writes<ReadRequest, ReadReply>(),
  'maintenance.packing.swap': writes<{ swaps: Swap[] }, { packed: number }>(),

  'maintenance.recode.read': reads<
    StoreRef & { position: number },
    { entries: (PackedEntry & { storedBytes: number })[]; seen: number; next?: number }
  >(),
  'maintenance.recode.swap': writes<StoreRef & { entries: Recoding[] }, { changed: number }>(),
  'maintenance.recode.prune': writes<StoreRef, { hasMore?: true }>(),

  'maintenance.codings.list': reads<CodingsCopy, { fields: { name: Bytes; value: Bytes }[] }>(),
  'maintenance.codings.get': reads<CodingsCopy & { name: Bytes }, { value?: Bytes }>(),
  'maintenance.codings.put': writes<CodingsCopy & { fields: Record<Bytes, Bytes | Buffer> }>(),
  'maintenance.codings.delete': writes<CodingsCopy & { names: Bytes[] }>(),
};
