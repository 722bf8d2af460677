// Joining a server, and staying on its roster.
import type { Bytes } from '../../common/bytes.js';
import type { HeartbeatReply, HeartbeatRequest } from '../heartbeat.js';
import type { Limits } from '../server-settings.js';
import { type Nothing, reads, writes } from './declare.js';

export type JobName = 'sweep' | 'compact';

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
}

export const rosterCalls = {
  'entry.roster.sync': reads<HeartbeatRequest, HeartbeatReply>(),
  'entry.requests.missing': reads<{ commands: { name: string; words: Bytes[] }[] }, { missing: string[] }>(),
  'entry.requests.probe': writes<{ key: Bytes }, Partial<Limits>>(),
  'maintenance.leases.claim': reads<
    { job: JobName; progress?: Progress; releasing?: true },
    { pulse?: Pulse }
  >(),
  'maintenance.leases.progress': reads<{ job: JobName }, { progress?: Progress }>(),
  'entry.requests.dropPins': reads<Nothing, { era: number }>(),
};
