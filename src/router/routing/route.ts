import type { Node } from '../../links/node.js';
import { NO_KEYS, type Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { sendHeld } from '../pinning/holds.js';
import { pin } from '../pinning/pinning.js';
import { unpacksInTime } from '../pinning/refusals.js';
import { again } from '../retrying/again.js';
import { passOn, sendAsLookup, sendToEngine } from './sending.js';
import { CROSS_SLOT, RESERVED, Target } from './target.js';
import { gainsFromThawing, thawFor } from './thawing.js';
import { hasGivenUp, isNull, tryFirst, unpackFor } from './trying.js';
import {
  mayTakeLong,
  mayWrite,
  permitFor,
  sourceFor,
  tracksOnOtherLink,
  type Way,
  wayOf,
  wayOfRead,
} from './ways.js';

/** Filled in anew for each command, so that routing allocates nothing. */
const target = new Target();

/**
 * How far a command has got. A read's keys could not be unpacked, or after that Redis has been told to track them. Or
 * the many segments that it reaches have been made plain.
 */
type Stage = 'new' | 'refused' | 'tracked' | 'thawed';

/** Asks the gate about a command's keys and ways.ts about its way, and sends it that way. */
export function route(client: Client, frame: Frame, command: Command, stage: Stage = 'new'): Wait {
  const { hub } = client;
  const { db } = client.session;
  target.read(hub, frame, command);
  if (target.isReserved) return client.refuse(RESERVED);
  if (target.isCrossSlot) return client.reply(error(CROSS_SLOT));
  const node = hub.nodes.at(target.slot);
  // A command such as PING must get through while heartbeats fail, as when Redis is loading.
  const touchesKeys = target.keys.length > 0 || command.rewrite !== undefined;
  const permit = touchesKeys ? permitFor(client, db, frame, command, target, node) : NO_KEYS;
  if (!permit) return again(client, frame, command, node.gate.renewLease(), route);
  const way = wayOf(client, db, frame, command, permit.cover, node, stage === 'new');
  if (target.namespace && (way === 'pin' || (way === 'packed' && command.rewrite?.replaces)))
    hub.layouts.sources.ofNamespace(db, target.namespace).forget(frame, target.keys[0], client.now);
  // Only a pin tells that a blocking command's key is big, and a hold would unpack it.
  const mayPop = command.rewrite?.tries === true;
  if (way === 'pin' || (mayPop && permit.cover === 'none'))
    return routeOncePinned(client, frame, command, node);
  if (way === 'hold') return passHeld(client, frame, command, node);
  if (way === 'packed' && command.effect === 'grow' && node.backlog.isFull)
    return again(client, frame, command, node.backlog.waitForRoom(), route);
  const look = touchesKeys && way === 'pass' && mayWrite(command) ? node.gate.awaitedLook : undefined;
  if (look) return again(client, frame, command, Promise.all([look, client.settle()]), route);

  const needsTracking =
    way !== 'pass' && target.inNamespace && command.effect === 'read' && tracksOnOtherLink(client);
  if (needsTracking && stage !== 'tracked') return routeOnceTracked(client, frame, command, node);

  if (mayPop ? way === 'big' : stage === 'new' && target.inNamespace && mayTakeLong(command, way))
    return tryOnEngine(client, frame, command, node, permit, way);
  if (way === 'big' && stage === 'new' && gainsFromThawing(frame, command, node))
    return again(client, frame, command, thawFor(db, frame, command, node), (_, kept, latest) =>
      route(client, kept, latest, 'thawed'),
    );

  const source = sourceFor(client, frame, command, target, way, node);
  if (source && sendAsLookup(client, frame, command, target, node, permit, source, way)) return undefined;
  const isSent =
    way === 'pass'
      ? passOn(client, frame, command, target, node, permit)
      : sendToEngine(client, frame, command, target, node, permit, way);
  return isSent ? undefined : routeAfterReplies(client, frame, command);
}

/** A read that can do without its pins goes on without them if Redis does not let them be taken. */
function routeOncePinned(client: Client, frame: Frame, command: Command, node: Node): Wait {
  const pinKeys = (): Promise<void> => pin(client, node, [{ db: client.session.db, frame, command, target }]);
  if (!wayOfRead(client, frame, command, false)) return again(client, frame, command, pinKeys(), route);
  const isPinned = unpacksInTime(node, pinKeys);
  return again(client, frame, command, isPinned, async (_, kept) =>
    route(client, kept, command, (await isPinned) ? 'new' : 'refused'),
  );
}

/**
 * Has Redis track a read's keys by running the command on the client's link, where its reply is of no use, and then
 * asks the engine. An invalidation that comes in between must follow the reply, or the client would keep a stale value.
 */
async function routeOnceTracked(client: Client, request: Frame, command: Command, node: Node): Promise<void> {
  const frame = request.keep();
  await client.settle();
  const { link, pushes } = client.session.ownLink(node);
  await pushes.deferDuring(async () => {
    const tracking = node.gate
      .emptyPermit()
      .then((permit) => link.ask(permit, frame.bytes).finally(() => permit.release()));
    await again(client, frame, command, tracking, () => route(client, frame, command, 'tracked'));
    await client.settle();
  });
}

/** Sends a command that the engine may leave unfinished. Its client's later commands wait, so that none overtakes it. */
async function tryOnEngine(
  client: Client,
  request: Frame,
  command: Command,
  node: Node,
  permit: Permit,
  way: Way,
): Promise<void> {
  const { pipeline } = client;
  if (pipeline.isInFlight || pipeline.replies.bounced > 0) return routeAfterReplies(client, request, command);
  const frame = request.keep();
  const sending = (sent: Command) => (): void =>
    void sendToEngine(client, frame, sent, target, node, permit, way);
  if (command.isBlocking) {
    if (await tryFirst(client, frame, sending(command), isNull)) await passHeld(client, frame, command, node);
  } else if (await tryFirst(client, frame, sending(command.marked('?')), hasGivenUp)) {
    await again(client, frame, command, unpackFor(client, frame, command, node), () =>
      route(client, frame, command, 'refused'),
    );
  }
}

function routeAfterReplies(client: Client, frame: Frame, command: Command): Wait {
  return again(client, frame, command, client.settle(), route);
}

function passHeld(client: Client, request: Frame, command: Command, node: Node): Wait {
  const send = (frame: Frame, permit: Permit): Wait =>
    passOn(client, frame, command, target.read(client.hub, frame, command), node, permit, true)
      ? undefined
      : routeAfterReplies(client, frame, command);
  return sendHeld(client, request, command, node, send, route);
}
