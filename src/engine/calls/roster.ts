// Joining a server, and staying on its roster.
import type { Bytes } from '../../common/bytes.js';
import type { HeartbeatReply, HeartbeatRequest } from '../heartbeat.js';
import type { Limits } from '../server-settings.js';
import { type Nothing, reads, writes } from './declare.js';

export interface Progress {
  phase: string;
  done: number;
  total: number;
}

/** What a primary has done. */
export interface Pulse {
  /** Differs after any write or expiry. */
  changes: string;
  evicted: number;
  /** Unset if no proxy has purged the dictionaries since the library was loaded. */
  purgedMsAgo?: number;
}

export const rosterCalls = {
  'entry.roster.sync': reads<HeartbeatRequest, HeartbeatReply>(),
  'entry.requests.missing': reads<{ commands: { name: string; words: Bytes[] }[] }, { missing: string[] }>(),
  'entry.requests.probe': writes<{ key: Bytes }, Partial<Limits>>(),
  'maintenance.leases.claim': reads<
    { job: string; progress?: Progress; releasing?: true },
    { pulse?: Pulse }
  >(),
  'maintenance.leases.progress': reads<{ job: string }, { progress?: Progress }>(),
  'maintenance.leases.notePurge': reads<Nothing>(),
  'entry.requests.dropPins': reads<Nothing, { era: number }>(),
};
