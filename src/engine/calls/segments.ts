// Cutting big lists and sorted sets into segments, and coding those. lua/maintenance/segments.lua describes each step.
import type { Bytes } from '../../common/bytes.js';
import type { VerifiedBytes } from '../../format/verified.js';
import type { OfferedTable, StepOutcome } from './compaction.js';
import { type Call, reads, writes } from './declare.js';
import type { StoreRef } from './stores.js';

export type SegmentedKind = 'list' | 'zset';

/** How a key was when its table was last chosen: its entries, and the share of their bytes that the table left. */
export interface Trained {
  count: number;
  ratio: number;
}

/** A key that has segments, if it has a `generation`, and otherwise one that should. */
export interface SegmentedKey {
  kind: SegmentedKind;
  count: number;
  generation?: string;
  tableId?: Bytes;
  trained?: Trained;
  recodeAt?: number;
}

/** A segment as MessagePack of its `items` if it is plain, and otherwise as it is `stored`. */
export interface ReadSegment {
  id: number;
  items?: Bytes;
  stored?: Bytes;
  tableId?: Bytes;
  /** By this the engine knows later that it is unchanged. */
  digest?: string;
}

export interface SegmentSwap {
  id: number;
  digest?: string;
  body?: VerifiedBytes;
}

interface Listed {
  ready: ReadSegment[];
  cursor: string;
  ids: number[];
  isBusy: boolean;
}

type Step<Request> = StoreRef & { background?: boolean } & Request;

function changes<Request, Next = undefined>(): Call<Step<Request>, StepOutcome<Next>> {
  return writes();
}

export const segmentCalls = {
  'maintenance.segments.describe': reads<Step<{ key: Bytes }>, Partial<SegmentedKey> & { pinned?: true }>(),
  'maintenance.segments.table': reads<Step<{ id: Bytes }>, { bytes?: Bytes }>(),
  'maintenance.segments.sample': reads<
    Step<{ key: Bytes; share: number; most: number }>,
    { items?: Bytes }
  >(),
  'maintenance.segments.walk': reads<Step<{ from: number }>, { found: ReadSegment[]; next?: number }>(),
  'maintenance.segments.decline': reads<Step<{ key: Bytes }>>(),
  'maintenance.segments.adopt': changes<{ key: Bytes; kind: SegmentedKind; entryBytes: number }, string>(),
  'maintenance.segments.setTable': changes<{ replaces?: Bytes; trained: Trained } & OfferedTable>(),
  'maintenance.segments.review': changes<unknown, 'plain' | 'unpacking'>(),
  'maintenance.segments.cut': changes<unknown, { ready: ReadSegment[]; isDone: boolean }>(),
  'maintenance.segments.list': changes<
    { cursor: string; ids: number[]; idleSeconds: number; endIdleSeconds: number },
    Listed
  >(),
  'maintenance.segments.swap': changes<{ tableId?: Bytes; swaps: SegmentSwap[] }, true>(),
  'maintenance.segments.settle': changes<unknown>(),
  'maintenance.segments.recode': changes<unknown, ReadSegment[]>(),
  'maintenance.thawing.members': writes<
    { key: Bytes; members: Bytes[]; scores: Bytes[] },
    { done?: number }
  >(),
  'maintenance.thawing.atEnd': writes<
    { key: Bytes; kind: SegmentedKind; isLast: boolean; skipped: number; count: number },
    { done?: number }
  >(),
};
