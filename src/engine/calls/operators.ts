// What an operator has asked for: exclusions, the choice among a key's values, and room for an eject.
import type { Bytes } from '../../common/bytes.js';
import { type Nothing, reads, writes } from './declare.js';
import type { StoreRef, WalkPosition } from './stores.js';

export interface ExclusionStep {
  unpacked: number;
  next?: WalkPosition;
  full?: true;
  version?: string;
}

/** A whole value. `items` are as docs/storage-format.md has them for what is set aside. */
export interface WholeValue {
  type: string;
  items?: Bytes[];
  expiresAt?: number;
}

export interface HiddenValue extends WholeValue {
  /** A digest of the value. */
  id: string;
  /** When it was set aside, if it has been. */
  at?: number;
}

/** A piece of Usage.coldness(), which has `total` bytes in all. */
export interface ColdnessPiece<Content = Bytes> {
  from: number;
  total: number;
  bytes: Content;
}

export const operatorCalls = {
  'maintenance.exclusions.step': writes<StoreRef & WalkPosition, ExclusionStep>(),
  'maintenance.exclusions.settle': reads<{ patterns: Bytes[] }>(),

  'maintenance.resolve.show': reads<
    { key: Bytes; match: Bytes; cursor: string },
    { hidden: HiddenValue[]; cursor: string; current?: WholeValue }
  >(),
  'maintenance.resolve.keep': writes<{ key: Bytes; keep?: string; seen: string[] }, { isGone?: true }>(),

  'maintenance.eviction.listPacked': reads<StoreRef & WalkPosition, { keys: Bytes[]; next?: WalkPosition }>(),
  'maintenance.eviction.dropPacked': writes<{ keys: Bytes[] }, { dropped: number }>(),
  'maintenance.eviction.askColdness': reads<{ from?: number }, { piece?: ColdnessPiece }>(),
  'maintenance.eviction.tellColdness': reads<ColdnessPiece<Buffer>, Nothing>(),
};
