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

/** What the engine knows of a client's script. */
export interface ScriptRecord {
  /** How many times the scripts have been flushed. */
  era: number;
  isKnown?: boolean;
  /** It may have a prelude of its own. */
  isPromoted?: boolean;
  source?: Bytes;
}

export const clientCalls = {
  'entry.requests.touch': writes<{ key: Bytes }>(),
  'entry.requests.hasDatabase': reads<{ index: number }, { exists: boolean }>(),
  'entry.tracking.unpack': writes<{ keys: Bytes[] }, { unpacked: number }>(),
  'entry.usage.add': reads<HitCounts & { hasLookedUp?: boolean; resets?: boolean }, HitCounts>(),
  'entry.usage.estimate': reads<object, { keys: number }>(),
  'entry.usage.count': reads<{ slot?: number; last?: number }, KeyCounts>(),
  'entry.scripts.add': reads<{ digest: Bytes; source: Bytes; isEvictable: boolean }, ScriptRecord>(),
  'entry.scripts.find': reads<{ digest: Bytes }, ScriptRecord>(),
  'entry.scripts.promote': reads<{ digest: Bytes; most: number }, { isPromoted?: boolean }>(),
  'entry.scripts.expectUnmarkedWrites': reads<{ forMs: number }>(),
  'entry.scripts.beginLibraryChange': reads<
    { id: Bytes; isWrapping: boolean; forMs: number },
    { mustWait?: boolean }
  >(),
  'entry.scripts.endLibraryChange': reads<{ id: Bytes }>(),
  'entry.scripts.flush': reads<Nothing>(),
  'maintenance.adopt.reserveForIndex': reads<{ prefixes: Bytes[] }>(),
};
