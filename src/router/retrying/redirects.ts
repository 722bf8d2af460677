// The failures which say that a command has not run, and may succeed on another node or link.
import { messageOf } from '../../common/failure.js';
import { Unstable } from '../../links/pins/calls.js';
import type { Primary, Topology } from '../../upstream/topology.js';

/** In the words of Redis and of Shardlet only, since a script that has written may end with a `TRYAGAIN` of its own. */
export const REDIRECTED = /^((MOVED|ASK) \d+ |TRYAGAIN( ?$| Multiple keys request| Shardlet: ))/;
/** A call of the engine declares no key. So a primary that has failed over does not redirect it, but refuses it thus. */
export const DEMOTED = /^(READONLY |ERR Can not run script with write flag on readonly replica)/;
/** The engine ran as a user whose rights have shrunk since the proxy last read them, which is under a second ago. */
export const LOST_RIGHTS =
  /^(ERR ACL failure in script|ERR The user executing the script|NOPERM Shardlet: this user has no)/;

/** As above, but Redis has turned the whole call away, so none of its commands has run. */
export const LOST_FCALL = /^NOPERM .* to run the 'fcall(_ro)?' command/;

export function hasLostRights(reason: string): boolean {
  return LOST_RIGHTS.test(reason) || LOST_FCALL.test(reason);
}

/**
 * Whether another attempt may get what a command waited for, such as its pins. `primaries` are those from before the
 * wait: a call to one that has left the topology since was cut short as its connection closed.
 */
export function isWorthRetrying(cause: unknown, topology: Topology, primaries: readonly Primary[]): boolean {
  if (cause instanceof Unstable) return true;
  if (!topology.clustered) return false;
  return DEMOTED.test(messageOf(cause)) || primaries.some((one) => !topology.primaries.includes(one));
}
