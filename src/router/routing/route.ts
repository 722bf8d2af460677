import { stats } from '../../common/stats.js';
import { LARGE_BYTES, type Link } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import type { Ticket } from '../../links/pins/calls.js';
import type { Segment, Way } from '../../links/segment.js';
import type { Lookups } from '../../lookup/lookups.js';
import type { Source } from '../../lookup/sources.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import { Answerer } from '../../rewrite/answers.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { LOOKUPS } from '../client/order.js';
import { admits, hold, repeatable, slotFor } from '../client/pipeline.js';
import type { Wait } from '../commands/special.js';
import { sendHeld } from '../pinning/holds.js';
import { Pinning, pin } from '../pinning/pinning.js';
import { again, REDIRECTED } from '../retrying/again.js';
import { CROSS_SLOT, RESERVED, Target } from './target.js';
import { wayOf } from './ways.js';

const NOT_RUN_BY_ENGINE = /^(SHARDLET-SYNC|ERR Function not found|TRYAGAIN Shardlet)/;
/** A larger command would hold up the other clients of a shared link, or pass a limit that closes it. */
export const MAX_SHARED_BYTES = 1024 * 1024;
/** A command with more words is left to the engine, which answers it with less traffic. */
const MAX_LOOKUP_WORDS = 1024;

const target = new Target();

/** Sends a command where its keys say: as it is, to the engine, or as it is once its keys are plain. */
export function route(client: Client, frame: Frame, command: Command): Wait {
  const { hub, session } = client;
  target.read(hub, frame, command);
  if (target.isReserved) return client.refuse(RESERVED);
  if (target.isCrossSlot) return client.reply(error(CROSS_SLOT));
  const node = hub.nodeAt(target.slot);
  if (client.now > node.engine.leaseUntil && (target.keys.length > 0 || command.rewrite)) {
    return again(client, frame, command, node.engine.sync(), route);
  }
  const way = wayOf(client, session.db, frame, command, target, node);
  if (way === 'pin')
    return again(
      client,
      frame,
      command,
      pin(client, node, [{ db: session.db, frame, command, target }]),
      route,
    );
  if (way === 'hold') return passHeld(client, frame, command, node);
  if (way !== 'pass') return rewrite(client, frame, command, node, way === 'big');
  // Any other command would have to wait for the lookups that are under way, and they find plain keys too.
  const followsLookups = client.replies.inFlight > 0 && client.order.hasLookups;
  if (target.inNamespace && followsLookups && sourceFor(client, frame, command, node))
    return rewrite(client, frame, command, node, false);
  return pass(client, frame, command, node, target.inNamespace ? node.pins.live : undefined);
}

/** Passes a command on as it is. Its keys are as `target` has them, and `tickets` keep them plain. */
function pass(
  client: Client,
  frame: Frame,
  command: Command,
  node: Node,
  tickets: readonly Ticket[] | undefined,
): Wait {
  const { hub, session } = client;
  const mayBlock = command.isBlocking && command.mayBlockWith(frame);
  if (mayBlock) {
    session.needsOwn = true;
    // Nobody waits for a link that may block, so no other command may be under way on it.
    if (client.replies.inFlight > 0) return again(client, frame, command, client.settle(), route);
  }
  const link = command.runsScript ? session.scriptLink(node) : session.link(node);
  // What follows a blocked command waits in the proxy, where it is routed by what is known when its turn comes.
  const kind = mayBlock
    ? ' blocking'
    : hub.clustered && target.keys.length <= 1
      ? frame.word(target.keys[0] ?? frame.count)
      : undefined;
  if (!admits(client, link, mayBlock ? -1 : target.slot, kind))
    return again(client, frame, command, client.settle(), route);
  if (mayBlock) client.mayBlock = link.mayBlock = true;
  if (tickets) stats.unpackedCommands++;
  else stats.passedCommands++;
  const grown = tickets && command.effect === 'grow' && node.pins.find(session.db, frame, target.keys[0]);
  if (grown) node.pins.noteGrowth(grown, frame, command);
  const segment = client.segmentOn(link);
  const slot = slotFor(client, frame, command, segment.requests, !tickets || tickets === node.pins.live);
  if (slot.tickets !== tickets) hold(slot, tickets);
  if (mayBlock)
    node.blocked.byLink.set(link, {
      slot,
      keys: target.keys.map((index) => frame.word(index)),
      db: session.db,
    });
  if (hub.clustered) slot.retryOn = REDIRECTED;
  else if (frame.end - frame.start >= LARGE_BYTES) link.hurry();
  else if (!tickets || tickets === node.pins.live)
    client.streak.note(slot, frame, repeatable(client, command), segment, target.namespace);
  return undefined;
}

function passHeld(client: Client, request: Frame, command: Command, node: Node): Wait {
  const send = (frame: Frame, ticket: Ticket): Wait => {
    target.read(client.hub, frame, command);
    return pass(client, frame, command, node, [ticket]);
  };
  return sendHeld(client, request, command, node, send, route);
}

function rewrite(client: Client, frame: Frame, command: Command, node: Node, isBig: boolean): Wait {
  const { hub, session } = client;
  const { rewrite: how, effect } = command;
  if (effect === 'grow' && !isBig && node.backlog.isFull)
    return again(client, frame, command, node.backlog.waitForRoom(), route);
  const link = session.engineLink(node);
  if (how?.unpacks) session.noLoop?.prepare(true);
  const source = sourceFor(client, frame, command, node);
  if (source && admits(client, link, -1, LOOKUPS)) return lookUp(client, frame, command, source, link, isBig);
  // Where a coding is missing, one command comes back while others of its slot run.
  const kindInCluster = hub.member.codings.mayBeLacking && !isBig ? undefined : ' engine';
  if (!admits(client, link, target.slot, hub.clustered ? kindInCluster : how?.mayComeBack && command.name))
    return again(client, frame, command, client.settle(), route);
  // A pipeline of reads and writes in turn would otherwise cost a call of the engine for each.
  const joined = effect === 'read' && !node.engine.view.plainBecause && link.writesToJoin(client.position);
  const segment =
    joined || (how?.wakes ? segmentAlone(client, link, effect) : client.segmentOn(link, effect));
  const { batch, requests } = segment;
  if (batch) hub.addToBatch(batch, session.db, frame, command, target.namespace, target.slot, isBig);
  if (!isBig && how?.onPacked) node.backlog.noteWrite(session.db, frame, command, client.now);
  const isAnswered = Answerer.isNeeded(command, isBig);
  const mayShare = !isAnswered && !client.streak.slot?.shaper && !segment.standby;
  const slot = slotFor(client, frame, command, requests, mayShare);
  slot.hasJoinedWrites = segment === joined;
  if (isAnswered) {
    const answerer = new Answerer(
      command,
      session.protocol,
      session.db,
      node.engine,
      hub.member.codings,
      isBig,
      target.namespace && new Pinning(client, node, target.namespace),
    );
    slot.shaper = (replies) => answerer.answerAll(slot.buffer.subarray(slot.start, slot.end), replies);
  }
  if (isBig && slot.tickets !== node.pins.live) hold(slot, node.pins.live);
  slot.retryOn = NOT_RUN_BY_ENGINE;
  if (!hub.clustered)
    client.streak.note(slot, frame, repeatable(client, command), segment, target.namespace, isBig);
  return undefined;
}

function segmentAlone(client: Client, link: Link, way: Way): Segment {
  const segment = client.segmentOn(link, way);
  segment.isSealed = true;
  return segment.requests.length === 0 ? segment : segmentAlone(client, link, way);
}

/** The store to read, if the command may go as a lookup. On a link of the client's own, EXEC would end a WATCH. */
function sourceFor(client: Client, frame: Frame, { rewrite }: Command, node: Node): Source | undefined {
  const { hub, session, now } = client;
  const { namespace, keys } = target;
  if (!rewrite?.looksUp || !namespace || session.needsOwn || client.isRetrying) return undefined;
  // A Cluster's strings have a store in each slot, which are too many to know.
  if (hub.clustered && rewrite.looksUp[0] === 'strings') return undefined;
  const { plainBecause, splitSlots } = node.engine.view;
  if (frame.count > MAX_LOOKUP_WORDS || plainBecause || splitSlots?.includes(target.slot)) return undefined;
  for (let at = 1; at < keys.length; at++)
    if (hub.namespaceOf(frame, keys[at]) !== namespace) return undefined;
  const source = hub.sources.find(rewrite.looksUp, session.db, namespace, frame, now);
  if (source) source.mayBeEvicted = node.engine.view.hasCopies === true;
  return source && client.order.favoursLookups() ? source : undefined;
}

function lookUp(
  client: Client,
  frame: Frame,
  command: Command,
  source: Source,
  link: Link,
  isBig: boolean,
): undefined {
  const segment = client.segmentOn(link, 'lookups');
  const lookups = segment.lookups as Lookups;
  // A transaction keeps to one slot.
  lookups.slot ??= target.slot;
  segment.isSealed = lookups.slot !== target.slot;
  if (segment.isSealed) return lookUp(client, frame, command, source, link, isBig);
  lookups.protocol = client.session.protocol;
  client.hub.addToLookups(lookups, frame, command, source, client.now);
  const slot = slotFor(client, frame, command, segment.requests, true);
  const repeated = client.hub.clustered ? undefined : repeatable(client, command);
  client.streak.note(slot, frame, repeated, segment, target.namespace, isBig, source);
}
