// What is known of the data and of the proxies. status.ts reads it, and notices.ts draws the conclusions.
import type { DirectReport } from '../engine/heartbeat.js';
import type { ValueType } from '../format/items.js';
import type { Progress } from './lease.js';
import type { Memory } from './memory.js';

export type NamespaceState = 'packing' | 'waiting' | 'retired';

export interface KeyCount {
  type: ValueType;
  packed: number;
  plain: number;
}

export interface NamespaceStatus {
  /** As text for display. */
  pattern: string;
  state: NamespaceState;
  /** Unless it is packing: what keeps its keys plain, and what to do about that. */
  hindrance?: string;
  /** Packed small keys, and the packed fields and members of big hashes and sets. */
  entries: number;
  /** Big hashes, sets and bitmaps that are packed. */
  collections: number;
  /** This and the rest are estimated from samples. */
  keys: KeyCount[];
  bytes: number;
  plainBytes: number;
  ratio: number | undefined;
}

/** What is kept although no client can reach it: packed values that were hidden, and big keys whose head is absent. */
export interface SetAside {
  values: number;
  bigKeys: number;
}

/** A background job that keeps failing. Its error may name a key, so only the log has that. */
export interface FailingJob {
  job: string;
  /** By Date.now(). */
  since: number;
}

/** What a proxy or a tool is doing, as only it can know. */
export interface Activity {
  proxy?: {
    /** Its setting `backgroundCompaction`. */
    packs: boolean;
    backlogKeys: number;
    /** Keys that it keeps plain because they tend to be written again. They are not in the backlog yet. */
    stayingKeys: number;
    lagSeconds: number;
    longestWaitSeconds: number;
    failingJobs: FailingJob[];
  };
  /** The progress of `shardlet compact`. */
  compacting?: Progress;
}

export interface Report extends Activity {
  host: string;
  pid: number;
  /** The time of its last heartbeat, if it has missed some since. */
  silentSince?: number;
}

/** What Redis has used over the last few `seconds`. */
export interface Cpu {
  /** On a Cluster, those of the busiest primary. */
  cores: number;
  /** The part of all primaries' CPU time that went on Shardlet's function library, from 0 to 1. */
  shardletShare: number;
  /** Clients have libraries too, and Redis counts the time of all functions together. */
  includesOtherFunctions: boolean;
  seconds: number;
}

/** The status page shows this with no login, so it must hold no key and no value. */
export interface Facts extends Memory {
  namespaces: NamespaceStatus[];
  /** What the eviction policy keeps plain. */
  evictionAdvice: string | undefined;
  background: Progress | undefined;
  setAside: SetAside;
  /** Some packed data could not be read for these figures, or is known to lack a part. */
  hasDamage: boolean;
  /** The clients that bypass the proxy, as the proxy that sees the most has them. */
  directClients: DirectReport;
  cpu: Cpu;
  reports: Report[];
  /** A proxy has dropped off the roster, and its commands might still reach Redis. */
  awaitsLostProxy: boolean;
}
