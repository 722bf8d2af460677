// What status, EXPLAIN, tally and verify read.
import type { Bytes } from '../../common/bytes.js';
import type { ValueType } from '../../format/items.js';
import { type Nothing, reads } from './declare.js';
import type {
  ListingRequest,
  ListingStep,
  StoredRecord,
  StoreRef,
  StoreSummary,
  WalkPosition,
} from './stores.js';

/** The sizes of an entry. Without a record, `value` is its length. */
export interface EntrySample {
  field: number;
  expires: boolean;
  record?: StoredRecord;
  value: number;
  integer: boolean;
}

interface StoreWeight {
  bytes: number;
  remainder: number;
  length?: number;
  /** The entries that are in segments, and their mean size. */
  cut?: { count: number; entryBytes: number };
  parts?: { lane?: string; count: number; samples: EntrySample[] }[];
}

export interface PlainCount {
  pattern: Bytes;
  byType: Partial<Record<ValueType, number>>;
}

/** Where and how a key is kept. Most of it is set for one form only. */
export interface KeyFacts {
  pattern?: Bytes;
  form: 'none' | 'plain' | 'packed' | 'head';
  type: string;
  bytes: number;
  expires?: boolean;
  cell?: { kind: 'bytes' | 'integer' | 'word'; page: string; bytes: number };
  shard?: { index: number; of: number; bytes: number; tag?: number };
  record?: StoredRecord;
  size: number;
  packed: number;
  shards: number;
  pages: number;
  segments?: number;
  coded: boolean;
  draining: boolean;
  encoding?: string;
  brief: boolean;
  tooLarge: boolean;
  evictable: boolean;
  pinned: boolean;
  unselected?: boolean;
  storeless?: boolean;
}

/** The values of one block of keys. Records are for the caller to decode. */
export interface TallyBlock {
  values: Bytes[];
  counts: number[];
  records: StoredRecord[];
  long: number;
  otherTypes: number;
  missing: number;
}

/** One step of checking a store. Only `gone` is set if it has gone. */
export interface VerifyStep {
  gone?: true;
  /** The codes of the damage that was found. */
  found?: Record<string, true>;
  /** The packed keys that a plain key hides. */
  shadowed?: Bytes[];
  parts?: (string | number)[];
  next?: number;
  records?: StoredRecord[];
  /** What this step saw. */
  entries: number;
  fields: number;
  /** What the manifest says of the whole part. */
  count: number;
  statedFields?: number;
  shards: number;
  churn: number;
  version: string;
  overdue?: boolean;
}

export const inspectionCalls = {
  'maintenance.places.list': reads<ListingRequest, ListingStep<StoreSummary>>(),
  'maintenance.inspect.weigh': reads<StoreRef, StoreWeight>(),
  'maintenance.inspect.measure': reads<
    StoreRef & { lane: string; at: number },
    { samples: EntrySample[]; next?: number }
  >(),
  'maintenance.inspect.plainKeys': reads<Nothing, { counts: PlainCount[] }>(),
  'maintenance.inspect.explain': reads<{ key: Bytes }, KeyFacts>(),
  'maintenance.inspect.tallyPacked': reads<
    StoreRef & WalkPosition & { match: Bytes },
    TallyBlock & { next?: WalkPosition }
  >(),
  'maintenance.inspect.tallyKeys': reads<
    { keys: Bytes[] } | { match: Bytes; cursor: string },
    TallyBlock & { cursor: string; unstable: Bytes[] }
  >(),
  'maintenance.verify.step': reads<StoreRef & { part?: string | number; at: number }, VerifyStep>(),
};
