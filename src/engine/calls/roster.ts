// What members tell each other through the library's memory.
import { type Nothing, reads } from './declare.js';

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
  /** It rises whenever a client's command has left a big key for the sweeper to free, or may have. */
  discards?: number;
  /** Unset if no proxy has purged the dictionaries since the library was loaded. */
  purgedMsAgo?: number;
}

export const rosterCalls = {
  'maintenance.leases.claim': reads<
    { job: string; progress?: Progress; releasing?: true },
    { pulse?: Pulse }
  >(),
  'maintenance.leases.progress': reads<{ job: string }, { progress?: Progress }>(),
  'maintenance.leases.notePurge': reads<Nothing>(),
  'entry.share.spend': reads<{ microseconds: number; percent: number }, { restMs: number }>(),
  'entry.requests.dropPins': reads<Nothing, { era: number }>(),
};
