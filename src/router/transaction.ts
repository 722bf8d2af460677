import type { Glob } from '../common/glob.js';
import type { Frame } from '../resp/frame.js';
import { isError, splitReplies, textOf } from '../resp/replies.js';
import { encodeCommand, error, nil, OK, QUEUED } from '../resp/values.js';
import type { Command } from '../rewrite/catalog.js';
import type { Client } from './client.js';
import type { Node } from './node.js';
import { type Ticket, Unstable } from './pins.js';
import { Plan, type Queued } from './plan.js';
import { Attempts } from './retry.js';
import { admits, hold, REDIRECTED, unpackingError } from './route.js';
import { enqueue, sendAlone } from './send.js';
import type { Special, Wait } from './special.js';
import { CROSS_SLOT, RESERVED, Target } from './target.js';

const MULTI = encodeCommand(['MULTI']);
const DISCARD = encodeCommand(['DISCARD']);
const UNWATCH = encodeCommand(['UNWATCH']);
const ABORTED = error('EXECABORT Transaction discarded because of previous errors.');

/** The proxy keeps a transaction's commands until EXEC, so that a shared link is never left inside one. */
export interface Transaction {
  queued: Queued[];
  /** A command was rejected, so EXEC will be. */
  isDoomed: boolean;
  /** EXEC has already arrived, so the replies to the queued commands come from the real run. */
  isWhole: boolean;
  /** The size of the commands. */
  bytes: number;
}

export interface Watch {
  node: Node;
  tickets: Ticket[];
  /** If either has changed by EXEC, the keys may have changed unseen. */
  session: string;
  served: Glob[];
  /** On a Cluster, keys are watched on more than one node. */
  isScattered: boolean;
}

/** Redis's limit on the input of one client. */
const MOST_QUEUED_BYTES = 2 ** 30;

function refusalOf(client: Client, frame: Frame, command: Command<Special>): string | undefined {
  const { hub } = client;
  const { special } = command;
  if (command.flags.has('no_multi')) return 'ERR Command not allowed inside a transaction';
  const target = new Target().read(hub, frame, command);
  if (target.isReserved) return RESERVED;
  if (target.isCrossSlot) return CROSS_SLOT;
  const isSpread =
    hub.clustered && (special?.everywhere || command.name === 'scan' || command.name === 'randomkey');
  if (!isSpread && (!special?.run || special.inTransaction)) return special?.refusal?.(client, frame);
  return `ERR Shardlet: ${command.name.replace('|', ' ').toUpperCase()} is not supported inside a transaction`;
}

/** Whether the rest of the transaction is waiting in the input, with nothing in it that answers out of turn. */
function isWhole(client: Client): boolean {
  if (client.session.user.reach !== 'full' || client.silenced > 0) return false;
  for (const frame of client.reader.ahead()) {
    const command = client.hub.catalog.find(frame);
    if (command?.name === 'exec') return true;
    if (!command || command.special?.inTransaction === 'runs' || refusalOf(client, frame, command)) break;
  }
  return false;
}

export function multi(client: Client): Wait {
  if (client.transaction) return client.reply(error('ERR MULTI calls can not be nested'));
  client.transaction = { queued: [], isDoomed: false, isWhole: isWhole(client), bytes: 0 };
  return client.reply(OK);
}

export function queue(
  client: Client,
  transaction: Transaction,
  frame: Frame,
  command: Command<Special>,
): Wait {
  const { hub, session } = client;
  const refusal = !transaction.isWhole && refusalOf(client, frame, command);
  if (refusal) {
    transaction.isDoomed = true;
    return client.refuse(refusal);
  }
  transaction.bytes += frame.end - frame.start;
  if (transaction.bytes > MOST_QUEUED_BYTES) return void client.close();
  transaction.queued.push({ frame: frame.keep(), command });
  if (transaction.isWhole) return undefined;
  // A restricted user's command has been checked, and the user may not be allowed to DISCARD.
  if (session.user.reach === 'restricted') return client.reply(QUEUED);
  // A rehearsal gets the errors that Redis gives as it queues, such as OOM, and runs nothing.
  const link = hub.nodeAt(new Target().read(hub, frame, command).slot).sharedLink(session.profile());
  return sendAlone(client, link, Buffer.concat([MULTI, frame.bytes, DISCARD]), 3, (replies) => {
    const [, reply, discarded] = splitReplies(replies);
    if (isError(discarded)) link.destroy();
    if (!isError(reply) || REDIRECTED.test(textOf(reply))) return QUEUED;
    transaction.isDoomed = true;
    return reply;
  });
}

/** Drops the client's watches and then answers. */
export function unwatch(client: Client, reply = OK): Wait {
  const isWatching = client.watch !== undefined;
  client.forgetWatch();
  if (!isWatching) return client.reply(reply);
  return client.settle().then(async () => {
    await Promise.all([...client.session.own.values()].map(({ link }) => link.ask(UNWATCH)));
    client.reply(reply);
  });
}

export function discard(client: Client): Wait {
  if (!client.transaction) return client.reply(error('ERR DISCARD without MULTI'));
  client.transaction = undefined;
  return unwatch(client);
}

export async function watch(client: Client, frame: Frame, command: Command): Promise<void> {
  const { hub, session } = client;
  if (client.transaction) return client.reply(error('ERR WATCH inside MULTI is not allowed'));
  const kept = frame.keep();
  await client.settle();
  const target = new Target().read(hub, kept, command);
  if (target.isReserved) return client.refuse(RESERVED);
  if (target.isCrossSlot) return client.reply(error(CROSS_SLOT));
  // Where the transaction will unpack the keys, that has to happen before they are watched.
  const keepsPacked = session.user.reach !== 'restricted' && !session.isTracking;
  client.reply(
    await persist(client, async () => {
      const node = hub.nodeAt(target.slot);
      if (client.now > node.engine.leaseUntil) await node.engine.sync();
      const { served } = hub.member;
      const keys = target.namespaced(hub, kept);
      const tickets =
        keys.length > 0 ? [await node.pins.acquire(keys, [session.db], { watch: keepsPacked })] : [];
      const watched = client.watch ?? {
        node,
        tickets: [],
        session: node.engine.view.session,
        served,
        isScattered: false,
      };
      client.watch = watched;
      watched.tickets.push(...tickets);
      if (client.isClosed) client.forgetWatch();
      const reply = await session.ownLink(node).link.ask(kept.bytes);
      if (isError(reply) && watched.tickets.length === tickets.length && hub.clustered) client.forgetWatch();
      watched.isScattered ||= !isError(reply) && node !== watched.node;
      return reply;
    }),
  );
}

/** Makes attempts until one is not redirected. An attempt that cannot prepare its keys gives an error reply. */
async function persist(client: Client, attempt: () => Promise<Buffer>): Promise<Buffer> {
  const attempts = new Attempts(client);
  for (;;) {
    const reply = await attempt().catch((cause) =>
      cause instanceof Unstable ? error('TRYAGAIN ') : unpackingError(cause),
    );
    if (!isError(reply) || !REDIRECTED.test(textOf(reply))) return reply;
    const tooLate = await attempts.next(textOf(reply));
    if (tooLate) return tooLate;
  }
}

export async function exec(client: Client): Promise<void> {
  const { hub, session, transaction, watch: watched } = client;
  if (!transaction) return client.reply(error('ERR EXEC without MULTI'));
  client.transaction = undefined;
  if (!transaction.isWhole || watched || hub.clustered) await client.settle();
  if (transaction.isDoomed) return unwatch(client, ABORTED);
  let queueReplies = transaction.queued.map(() => QUEUED);
  const answer = (result: Buffer): Buffer =>
    transaction.isWhole ? Buffer.concat([...queueReplies, result]) : result;
  const interrupted = nil(session.protocol, '*');
  let isSent = false;
  const result = await persist(client, async () => {
    const plan = new Plan(client, transaction.queued);
    try {
      const refusal = await plan.prepare();
      if (refusal) return error(refusal);
      if (
        watched &&
        (watched.session !== watched.node.engine.view.session || watched.served !== hub.member.served)
      )
        return interrupted;
      if (watched && (watched.isScattered || watched.node !== plan.node))
        return watched.isScattered ? error(CROSS_SLOT) : interrupted;
      const finish = (replies: Buffer): Buffer => {
        const outcome = plan.finish(splitReplies(replies));
        queueReplies = outcome.queueReplies;
        return outcome.result;
      };
      if (!watched && !hub.clustered && !plan.changesState && admits(client, plan.link, -1, undefined)) {
        hold(
          enqueue(client, plan.link, plan.bytes, plan.replyCount, (replies) => answer(finish(replies))),
          plan.tickets,
        );
        isSent = true;
        return OK;
      }
      await client.settle();
      const outcome = finish(await plan.link.ask(plan.bytes, plan.replyCount));
      await plan.conclude();
      // Redis has dropped the watches, so a second attempt would not be guarded by them.
      return watched && isError(outcome) && REDIRECTED.test(textOf(outcome)) ? interrupted : outcome;
    } finally {
      for (const ticket of plan.tickets) ticket.users--;
    }
  });
  if (isSent) return;
  // An EXEC that ran has dropped the watches.
  if (!isError(result) && !result.equals(interrupted)) client.forgetWatch();
  await unwatch(client, answer(result));
}
