// What a member and the roster tell each other. lua/entry/heartbeat.lua is the other side.
import type { Bytes } from '../common/bytes.js';
import type { Roll } from './roll-call.js';

/** Why writes must go to plain keys. */
export const plainReasons = {
  events: 'keyspace events are on (notify-keyspace-events), and Redis raises them for plain keys only',
  tracking: 'a client uses tracking (CLIENT TRACKING), and Redis tracks plain keys only',
};
export type PlainReason = keyof typeof plainReasons;

/** The direct clients that one member has found. */
export interface DirectReport {
  count: number;
  /** The first few, in the words of CLIENT LIST. */
  named: string[];
  /** Redis denies CLIENT LIST. */
  isBlind?: true;
  /** A checksum of its setting `knownClients`. Members that have the same one believe each other. */
  settings?: number;
}

/** What a member tells the roster in each heartbeat. */
export interface Heartbeat {
  /** The namespaces that it has adopted, those that it asks to have packed, and those that must not pack. */
  known: Bytes[];
  wanted: Bytes[];
  barred: Bytes[];
  /** The patterns of the keys that it wants plain. */
  excluded?: Bytes[];
  /** Of these wanted namespaces, it wants only the keys that match one of the `included` patterns. */
  wantedInPart?: Bytes[];
  included?: Bytes[];
  /** For other members to show: the new namespaces that it does not ask for yet, and the direct clients that it sees. */
  held?: Bytes[];
  direct?: DirectReport;
  /** Namespaces that this server may not know of: a Cluster's registry, or those of a replica's primary. */
  registered: Bytes[];
  /** The ids of the symbol tables that need not be sent again. */
  tables: Bytes[];
  /** The ids of the codings with which it decodes records itself. */
  codings: string[];
  /** Why its clients need every write to go to a plain key. */
  plainBecause?: PlainReason;
  /** One of its clients uses tracking. */
  tracks?: boolean;
  /** Slots of this primary that have packed data on another. */
  splitSlots?: number[];
}

export const EMPTY_HEARTBEAT: Heartbeat = {
  known: [],
  wanted: [],
  barred: [],
  registered: [],
  tables: [],
  codings: [],
};

export interface TableUse {
  db: number;
  /** A namespace's pattern, or a collection's key if `ofKey`. */
  owner: Bytes;
  ofKey: boolean;
  id: Bytes;
  bytes?: Bytes;
}

/** A packed hash or set that the engine has read for this member. */
export interface CollectionRead {
  db: number;
  kind: 'hash' | 'set';
  owner: Bytes;
  manifest: Bytes;
}

/** What the roster answers. */
export interface View {
  /** It changes when the roster has forgotten this member, and so its pins. */
  session: string;
  /** The namespaces that have packed data or that some member wants, and those of them that pack now. */
  served: Bytes[];
  packing: Bytes[];
  /** The patterns that some member excludes, and those of them under which keys may still be packed. */
  excluded: Bytes[];
  unsettled: Bytes[];
  others: ({ id: string; silentMs: number; pinEra?: number } & Pick<
    Heartbeat,
    'wanted' | 'held' | 'direct'
  >)[];
  tables: TableUse[];
  reads: CollectionRead[];
  plainBecause?: PlainReason;
  /** A member has fallen silent, and its commands may still run. The roster needs a roll call. */
  callsRoll?: true;
  /** After a roll call: the members that packing waits for, and those whose links have just been closed. */
  waitsFor?: string[];
  fenced?: string[];
  eviction: 'none' | 'volatile' | 'all';
  /** Redis may evict a part of a big key, or could the moment that its policy is changed. */
  mayEvictParts?: true;
  /** The maxmemory-policy. */
  policy: string;
  usedMemory: number;
  /** 0 for no limit. */
  maxMemory: number;
  /** It rises when a member asks all to give up the pins of their busy keys. */
  pinEra: number;
  /** No member is missing, so the roster knows every namespace. */
  isSettled?: true;
  /** It changes when a Cluster's slot does. */
  clusterEpoch?: string;
  /** The split slots that any member has told of. They count as migrating. */
  splitSlots?: number[];
  /** It changes with each SCRIPT FLUSH. */
  scriptEra?: number;
  /** What a wrapped script needs of the roster's knowledge, since it cannot see the library's memory. */
  scriptContext: Bytes;
}

/** The view before the first heartbeat. */
export const EMPTY_VIEW: View = {
  session: '',
  served: [],
  packing: [],
  excluded: [],
  unsettled: [],
  others: [],
  tables: [],
  reads: [],
  eviction: 'none',
  policy: '',
  usedMemory: 0,
  maxMemory: 0,
  pinEra: 0,
  scriptContext: '',
};

export interface HeartbeatRequest extends Heartbeat {
  /** What lua/upstream.lua calls the settings. */
  settings: object;
  /** When the member began to read them, in milliseconds by Redis's clock. */
  readAt: number;
  revision: number;
  /** The Redis process that the settings were read from. Any other refuses the heartbeat. */
  runId: string | undefined;
  leaseMs: number;
  /** The session that this member last had on this roster, or an empty string. */
  session: string;
  /** It has been on a roster before, so it may have commands under way. This counts only if the roster does not know it. */
  isRejoining: boolean;
  roll?: Roll;
  pinEra?: number;
  leaving?: boolean;
}

export interface HeartbeatReply extends View {
  /** The newest storage format that the registry names. */
  format: number;
  /** The text of INFO replication. */
  replication: string;
}
