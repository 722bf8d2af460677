// What a proxy asks so that it can answer a client's command.
import type { Bytes } from '../../common/bytes.js';
import { type Nothing, reads, writes } from './declare.js';

export interface HitCounts {
  hits: number;
  misses: number;
}

export interface KeyCounts {
  keys: number;
  expires: number;
}

/** How a script is wrapped. The engine keeps the other fields for the proxies, and does not read them. */
export interface ScriptRecord {
  wrapped: string;
  code?: Bytes;
}

export const clientCalls = {
  'entry.requests.touch': writes<{ key: Bytes }>(),
  'entry.requests.hasDatabase': reads<{ index: number }, { exists: boolean }>(),
  'entry.tracking.unpack': writes<{ keys: Bytes[] }, { unpacked: number }>(),
  'entry.usage.add': reads<HitCounts & { hasLookedUp?: boolean; resets?: boolean }, HitCounts>(),
  'entry.usage.count': reads<{ slot?: number; last?: number }, KeyCounts>(),
  'entry.scripts.find': reads<
    { digest: Bytes; own?: ScriptRecord; shared?: ScriptRecord },
    Partial<ScriptRecord>
  >(),
  'entry.scripts.flush': reads<Nothing>(),
  'maintenance.adopt.reserveForIndex': reads<{ prefixes: Bytes[] }>(),
};
