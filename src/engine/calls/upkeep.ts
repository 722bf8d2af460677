// Sweeping, eviction, strays and ejection.
import type { Bytes } from '../../common/bytes.js';
import { type Nothing, reads, writes } from './declare.js';
import type { ListedStore, ListingRequest, ListingStep, StoreRef } from './stores.js';

/** A store that needs work, or will in `waitMs`. */
export interface SweepTask extends ListedStore {
  chore?: 'delete' | 'reclaim' | 'unpack' | 'upgrade' | 'reopen' | 'note' | 'held';
  unregistered?: true;
  prepared?: boolean;
  lanes: string[];
  sheets: number[];
  waitMs?: number;
  briefCount?: number;
}

/** What a step of an audit found that will expire soon, with times by Redis's clock. */
export interface Soon {
  now: number;
  keys: Bytes[];
  times: number[];
}

export interface AuditStep {
  done: boolean;
  merging?: boolean;
  seen: number;
  removed: number;
  soon?: Soon;
}

/** `tally` is the engine's own note of how far it is. The caller sends it back with the next step. */
export interface SheetAuditStep {
  done?: true;
  inexact?: boolean;
  tally?: object;
}

/** Some physical keys of one database, from a Redis that lacks room. */
export interface EvictionSample {
  db: number;
  count: number;
  bytes: number;
  /** The keys of namespaces that are in or among them. Empty unless one was a shard. */
  keys: Bytes[];
  /** The keys that are in no namespace. */
  outsiders: { idleSeconds: number; bytes: number }[];
}

/** A key that no store accounts for. lua/maintenance/strays.lua explains each verdict. */
export interface StrayKey {
  key: Bytes;
  verdict: 'stray' | 'unregistered' | 'unlisted' | 'dangling' | 'unreadable' | 'aside';
  /** For a hash of values that were set aside: their number, and some of the keys that they belonged to. */
  count?: number;
  keys?: Bytes[];
}

/** Something that many keys depend on, and that differs from its copy. lua/maintenance/repair.lua explains each outcome. */
export interface RepairFinding {
  db: number;
  what: 'manifest' | 'codings' | 'registry';
  outcome: 'restored' | 'copied' | 'evicted' | 'lost';
  /** Set for a manifest. */
  pattern?: Bytes;
}

export const upkeepCalls = {
  'maintenance.sweep.survey': reads<
    ListingRequest & { recount: boolean; recountsAll: boolean; round: number },
    ListingStep<SweepTask>
  >(),
  'maintenance.sweep.tend': writes<StoreRef & { patterns: Bytes[]; keep?: boolean }, { done: boolean }>(),
  'maintenance.audit.lane': writes<StoreRef & { lane: string; merging?: boolean }, AuditStep>(),
  'maintenance.audit.sheet': writes<StoreRef & { sheet: number; tally?: object }, SheetAuditStep>(),
  'maintenance.audit.expire': writes<{ keys: Bytes[]; hashes: number[] }>(),

  'maintenance.eviction.sample': writes<Nothing, { sample?: EvictionSample }>(),
  'maintenance.eviction.drop': writes<{ keys: Bytes[] }, { dropped: number }>(),
  'maintenance.eviction.share': reads<
    { lastSeen: number; note: Buffer },
    { last: number; notes: Bytes[]; askedFrom?: number }
  >(),

  'maintenance.repair.check': reads<
    { isThorough: boolean },
    { findings: RepairFinding[]; isDue: boolean; mayHaveEvictedAny: boolean }
  >(),
  'maintenance.repair.run': writes<
    { isThorough: boolean },
    { findings: RepairFinding[]; hasStrays: boolean }
  >(),
  'maintenance.discard.store': writes<StoreRef, { done: boolean }>(),
  'maintenance.discard.stray': writes<{ key: Bytes }>(),

  'maintenance.strays.scan': reads<
    { cursor: string; heads?: string },
    { cursor: string; found: StrayKey[] }
  >(),
  'maintenance.strays.mend': writes<{ key: Bytes }>(),
  'maintenance.strays.dropUnregistered': writes<{ key: Bytes }>(),
  'maintenance.strays.spareCodings': reads<
    { slot: number; last: number },
    { slots: number[]; next: number }
  >(),
  'maintenance.slots.withKeys': reads<{ slots: number[] }, { slots: number[] }>(),
  'maintenance.slots.withPackedData': reads<{ slots: number[] }, { slots: number[] }>(),

  'maintenance.eject.recall': reads<{ pattern: Bytes; begins: boolean }, { begun?: true }>(),
  'maintenance.eject.drain': writes<
    StoreRef & { namespace: Bytes; mayEvict: boolean },
    { done: boolean; left: number; full?: true }
  >(),
  'maintenance.eject.unregister': writes<{ pattern: Bytes }>(),
};
