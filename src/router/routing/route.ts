import type { Node } from '../../links/node.js';
import { NO_KEYS, type Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { sendHeld } from '../pinning/holds.js';
import { pin } from '../pinning/pinning.js';
import { again } from '../retrying/again.js';
import { passOn, sendAsLookup, sendToEngine } from './sending.js';
import { CROSS_SLOT, RESERVED, Target } from './target.js';
import { permitFor, sourceFor, wayOf } from './ways.js';

/** Filled in anew for each command, so that routing allocates nothing. */
const target = new Target();

/** Asks the gate about a command's keys and ways.ts about its way, and sends it that way. */
export function route(client: Client, frame: Frame, command: Command): Wait {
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
  const way = wayOf(client, db, frame, command, permit.cover, node);
  if (way === 'pin')
    return again(client, frame, command, pin(client, node, [{ db, frame, command, target }]), route);
  if (way === 'hold') return passHeld(client, frame, command, node);
  if (way === 'packed' && command.effect === 'grow' && node.backlog.isFull)
    return again(client, frame, command, node.backlog.waitForRoom(), route);

  const isBig = way === 'big';
  const source = sourceFor(client, frame, command, target, way, node);
  if (source && sendAsLookup(client, frame, command, target, node, permit, source, isBig)) return undefined;
  const isSent =
    way === 'pass'
      ? passOn(client, frame, command, target, node, permit)
      : sendToEngine(client, frame, command, target, node, permit, isBig);
  return isSent ? undefined : routeAfterReplies(client, frame, command);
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
