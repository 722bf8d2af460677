// WAIT and WAITAOF count the replicas that have the last write of their own connection, and a client's writes went over
// shared links. So the connection that waits first makes a write of its own, which is later than all of those. If Redis
// refuses that write, the links that the client has used are asked instead, over and over, in a form that cannot block.

import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../../common/bytes.js';
import { encodeCall } from '../../engine/calls/table.js';
import { keyInSlot } from '../../format/slots.js';
import { type KeylessWords, keyless, PING, vouchedKeyless } from '../../links/keyless.js';
import { type Link, LinkLost } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, Marker, numberOf, splitReplies } from '../../resp/replies.js';
import { frameOf } from '../../resp/requests.js';
import { array, encodeCommand, error, integer } from '../../resp/values.js';
import type { Client } from '../client/client.js';
import { verbatimStep } from './send.js';
import type { Step } from './special.js';

const POLL_MS = 10;
const MORE_REPLICAS_THAN_ANY = 2 ** 30;
const UNKNOWN = error(
  'ERR Shardlet: replicas cannot be counted, because Redis refuses writes and a connection that had earlier ones has closed',
);

/** The one number of WAIT's reply, or the two of WAITAOF's. */
function countsIn(reply: Buffer): number[] {
  return (reply[0] === Marker.array ? elementsOf(reply) : [reply]).map(numberOf);
}

/** The first error, or else a reply with the least of each count. */
function least(replies: Buffer[]): Buffer {
  const failure = replies.find(isError);
  if (failure) return failure;
  const all = replies.map(countsIn);
  const counts = all[0].map((_, at) => integer(Math.min(...all.map((one) => one[at]))));
  return replies[0][0] === Marker.array ? array(counts) : counts[0];
}

/** The same command, but waiting only for this many replicas and for this long. */
function waitingFor(frame: Frame, replicas: number, timeoutMs: number): KeylessWords {
  return frame.count === 4 ? ['WAITAOF', 0, replicas, timeoutMs] : ['WAIT', replicas, timeoutMs];
}

/** The present counts of some links. With no replica to wait for, Redis answers at once. */
function askEach(links: Link[], frame: Frame): Promise<Buffer[]> {
  const bytes = keyless(waitingFor(frame, 0, 0));
  return Promise.all(links.map((link) => link.tell(bytes)));
}

/** Redis 7.0 counts from a connection's last command, whether or not that wrote. */
function countsFromAnyCommand({ engine }: Node): boolean {
  return engine.dialect !== undefined && engine.dialect.version < 702;
}

/** A key that no client can name. Its slot is drawn at random, so that one which is migrating is not met every time. */
function scratchKeyOn({ engine }: Node): Bytes {
  const { slots } = engine.primary;
  const [first, last] = engine.clustered && slots.length > 0 ? slots[randomInt(slots.length)] : [0, 0];
  return keyInSlot(randomInt(first, last + 1));
}

/** Sends the command behind a write that leaves nothing. Returns its reply, and whether that covers all earlier writes. */
async function askBehindWrite(
  link: Link,
  node: Node,
  frame: Frame,
): Promise<{ reply: Buffer; isSure: boolean }> {
  const write = countsFromAnyCommand(node)
    ? PING
    : encodeCommand([
        'FCALL',
        ...encodeCall(node.engine.memberId, 'entry.requests.touch', { key: scratchKeyOn(node) }),
      ]);
  link.mayBlock = true;
  const [written, reply] = splitReplies(
    await link.tell(vouchedKeyless(Buffer.concat([write, frame.bytes])), 2),
  );
  return { reply, isSure: !isError(written) };
}

async function waitOnLink(client: Client, link: Link, node: Node, frame: Frame): Promise<Buffer> {
  const numbers = frame.slices(1).map((word) => Number(String(word)));
  const deadline = Date.now() + (numbers.pop() || Number.POSITIVE_INFINITY);
  let { reply, isSure } = await askBehindWrite(link, node, frame);
  // A second write may find another slot, or the engine put back.
  if (!isSure && !isError(reply))
    ({ reply, isSure } = await askBehindWrite(link, node, withDeadline(frame, deadline)));
  if (isSure && link === client.session.own.get(node)?.link) client.usedLinks.replaceWith(link, node);
  if (isSure || isError(reply)) return reply;
  for (;;) {
    const used = client.usedLinks.on(node);
    if (!used) return UNKNOWN;
    const present = least(await askEach([link, ...used], frame));
    if (isError(present) || Date.now() >= deadline) return present;
    if (countsIn(present).every((count, at) => count >= numbers[at])) return present;
    // Replicas report once a second, or at once when a client blocks to wait for them.
    await Promise.all([link.tell(keyless(waitingFor(frame, MORE_REPLICAS_THAN_ANY, 1))), sleep(POLL_MS)]);
    if (client.isClosed) throw new LinkLost();
  }
}

/** The command with what is left of its timeout. A timeout of 0 would wait for ever. */
function withDeadline(frame: Frame, deadline: number): Frame {
  if (!Number.isFinite(deadline)) return frame;
  return frameOf([...frame.slices(0).slice(0, -1), Math.max(Math.min(deadline - Date.now(), 2 ** 50), 1)]);
}

/** Waits on the client's own link. A restricted user cannot call the engine, so it gets a link of Shardlet's for this. */
async function waitOn(client: Client, node: Node, frame: Frame): Promise<Buffer> {
  const { hub, session, socket } = client;
  const isRestricted = session.user.reach === 'restricted';
  const link = isRestricted
    ? node.open({ ...session.profile(), identity: hub.users.own }, [], { onClose: () => {} })
    : session.ownLink(node).link;
  const waiting = waitOnLink(client, link, node, frame);
  const hangUp = (): void => link.end();
  socket.once('end', hangUp).once('close', hangUp);
  if (socket.readableEnded) hangUp();
  try {
    return await waiting;
  } finally {
    socket.off('end', hangUp).off('close', hangUp);
    if (isRestricted) link.destroy();
  }
}

/** On a Cluster, the counts are the least of all primaries. */
export async function waitForReplicas(client: Client, request: Frame): Promise<void> {
  const frame = request.keep();
  await client.settle();
  client.awaitsReplicas = true;
  const replies = await Promise.all(client.hub.nodes.all.map((node) => waitOn(client, node, frame)));
  client.awaitsReplicas = false;
  client.reply(least(replies));
}

/** In a transaction the command does not block, and Redis counts only for the link that the transaction goes on. */
export async function waitStep(client: Client, frame: Frame, node: Node): Promise<Step> {
  if (countsFromAnyCommand(node)) return verbatimStep(frame);
  await client.settle();
  const used = client.usedLinks.on(node);
  const others = used
    ? await askEach(used, frame)
    : [await waitOn(client, node, frameOf(waitingFor(frame, 0, 0)))];
  return verbatimStep(frame, (reply) => least([reply, ...others]));
}
