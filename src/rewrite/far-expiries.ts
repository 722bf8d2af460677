// Lua rounds an integer past 2^53, and no read gives it an expiry in another form. So where the engine answers TTL or
// one of its kind, Redis runs the command itself right after, as an escort. A packed key never has such an expiry.
import { Marker, numberOf } from '../resp/replies.js';
import { error } from '../resp/values.js';

const MISSING = -2;
const CHANGED = error('ERR Shardlet: the key changed while its expiry was read; send the command again');

export function isRounded(reply: Buffer): boolean {
  return reply[0] === Marker.integer && numberOf(reply) > Number.MAX_SAFE_INTEGER;
}

/** What takes the place of a rounded reply, given the escort's. A key that Redis misses by then may have been packed. */
export function exactReply(escorts: Buffer): Buffer {
  return escorts[0] === Marker.integer && numberOf(escorts) !== MISSING ? escorts : CHANGED;
}
