// Commands that the engine tries first, and that may need more than it does. A pop from a big list or sorted set never has
// to wait, so only one that finds its keys empty is sent on to block, and Redis then serves it in its own order. A command
// that would have Lua decode much of a big key gives up, and runs again once the key has been unpacked in slices.
import { LinkLost } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { isError, Marker, numberOf, textOf } from '../../resp/replies.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { holdFor } from '../pinning/holds.js';
import { unpacksInTime } from '../pinning/refusals.js';
import { bounce } from '../retrying/again.js';
import { Target } from './target.js';

const NULL_MARKER = '_'.charCodeAt(0);
/** The error of lua/storage/segments.lua. */
const GAVE_UP = 'SHARDLET-TOO-LONG';

export function isNull(reply: Buffer): boolean {
  const mayBeNull = reply[0] === Marker.bulk || reply[0] === Marker.array;
  return reply[0] === NULL_MARKER || (mayBeNull && numberOf(reply) < 0);
}

export function hasGivenUp(reply: Buffer): boolean {
  return isError(reply) && textOf(reply).startsWith(GAVE_UP);
}

/**
 * Calls `send`, which sends one command while its client has nothing else in flight. The client gets the reply unless that
 * `isUnfinished`. Resolves with whether it was.
 */
export async function tryFirst(
  client: Client,
  frame: Frame,
  send: () => void,
  isUnfinished: (reply: Buffer) => boolean,
): Promise<boolean> {
  const { pipeline } = client;
  let reason: string | undefined;
  const replies = await pipeline.capture(async () => {
    send();
    await pipeline.landing();
    if (pipeline.replies.lost) throw new LinkLost();
    reason = pipeline.replies.head?.bounce;
  });
  const reply = Buffer.concat(replies);
  if (reason === undefined && isUnfinished(reply)) return !client.isClosed;
  if (reason === undefined) client.reply(reply);
  else bounce(client, frame, reason, /^/);
  return false;
}

/** Unpacks the keys of a command that has given up, if Redis takes the writes and has the room. They then stay plain for a while. */
export function unpackFor(client: Client, frame: Frame, command: Command, node: Node): Promise<boolean> {
  const target = new Target().read(client.hub, frame, command);
  const hold = holdFor(client, { db: client.session.db, frame, command, target }, node, false);
  return unpacksInTime(node, () => node.gate.hold(hold).then((permit) => permit.release()));
}
