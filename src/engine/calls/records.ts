// Packing plain keys as records, and the codings themselves.
import type { Bytes } from '../../common/bytes.js';
import type { ValueType } from '../../format/items.js';
import type { VerifiedBytes } from '../../format/verified.js';
import { reads, writes } from './declare.js';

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
  /** The indexes of the keys that have segments, or should have. Only `readIdle` lists them. */
  segmented: number[];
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
  body: VerifiedBytes;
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

  'maintenance.codings.list': reads<CodingsCopy, { fields: { name: Bytes; value: Bytes }[] }>(),
  'maintenance.codings.get': reads<CodingsCopy & { name: Bytes }, { value?: Bytes }>(),
  'maintenance.codings.put': writes<CodingsCopy & { fields: Record<Bytes, Bytes | Buffer> }>(),
  'maintenance.codings.delete': writes<CodingsCopy & { names: Bytes[] }>(),
};
