// How requests and replies name a store. lua/maintenance/places.lua is the other side.
import type { Bytes } from '../../common/bytes.js';

/** A pattern for a store of small keys, or else a collection's generation. */
export interface StoreRef {
  db: number;
  /** Set on a Cluster alone. */
  slot?: number;
  pattern?: Bytes;
  generation?: string;
}

/** What every listing says of a store. */
export interface ListedStore extends StoreRef {
  /** The ids of the trained codings that its records may have. */
  codings: string[];
}

export interface StoreSummary extends ListedStore {
  kind: 'strings' | 'hash' | 'set' | 'bitmap' | 'list' | 'zset';
  /** The pattern of small keys, or the key of a collection. */
  owner: Bytes;
  /** Entries in shards and pages. */
  count: number;
  hasRecords?: true;
  /** Unset for a collection that no known namespace covers. */
  namespace?: Bytes;
  /** A collection whose head is gone. */
  orphan: boolean;
  /** An orphan that is kept, since nothing says why its head is absent. */
  isAside?: true;
  /** A shard, a page or the remainder is known to be lost. */
  lacksParts?: true;
}

export interface BrokenStore extends StoreRef {
  problem: Bytes;
  /** Listed as a collection, but without a manifest. */
  missing?: true;
  /** Its manifest is damaged, or has left shards behind, and there is no sound copy. */
  isLost?: true;
}

/** How far a listing of the stores has come. */
export interface ListingPosition {
  slot?: number;
  cursor: string;
}

/** One step of a listing, up to slot `last`. It finds all collections, and the small keys of `patterns`. */
export interface ListingRequest extends ListingPosition {
  last?: number;
  patterns: Bytes[];
  /** Tell of a slot that is not stable even if it has no key here. */
  thorough?: boolean;
  countsAside?: boolean;
}

/** The engine leaves `db` out of each store, and `stepsOver` adds it. */
export interface ListingStep<Store> {
  found: Store[];
  broken: BrokenStore[];
  /** Slots that were left out, because they are migrating or have moved. */
  skipped: number[];
  /** The patterns that hold data, from a listing that tells. */
  holding?: Bytes[];
  /** From a survey of the sweeper: how many it takes to check all parts of these stores. */
  rounds?: number;
  /** From such a survey: an allkeys policy, now or lately, accounts for any key that is missing. */
  mayHaveEvictedAny?: boolean;
  /** With `countsAside`, the values that were set aside in the places of this step. */
  valuesAside: number;
  next?: ListingPosition;
}

/** How far a walk over one store's entries has come. */
export interface WalkPosition {
  part: number;
  position: number;
}

/** A record as it is stored, with the id of its coding. */
export interface StoredRecord {
  coding: string;
  stored: Bytes;
}
