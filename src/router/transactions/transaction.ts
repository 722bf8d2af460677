import type { Frame } from '../../resp/frame.js';
import { isError, textOf } from '../../resp/replies.js';
import { error, OK } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client, Special } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { again } from '../retrying/again.js';
import { CROSS_SLOT, RESERVED, Target } from '../routing/target.js';
import { findScript, sendRehearsal } from './rehearsal.js';
import type { Queued, Transaction } from './state.js';
import { unwatch } from './watch.js';
import { passWhole } from './whole.js';

/** Redis's limit on the input of one client. */
const MAX_QUEUED_BYTES = 2 ** 30;

function refusalOf(client: Client, frame: Frame, command: Command<Special>): string | undefined {
  const { hub } = client;
  const { special } = command;
  if (command.flags.has('no_multi')) {
    const name = hub.nodes.home.engine.dialect?.namesMisplacedCommand ? ` '${command.name}'` : '';
    return `ERR Command${name} not allowed inside a transaction`;
  }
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
  if (client.session.user.reach !== 'full' || client.pipeline.silenced > 0) return false;
  for (const frame of client.reader.ahead()) {
    const command = client.hub.catalog.find(frame);
    if (command?.name === 'exec') return true;
    if (!command || command.special?.inTransaction === 'runs' || refusalOf(client, frame, command)) break;
  }
  return false;
}

export function multi(client: Client, frame: Frame, command: Command<Special>): Wait {
  if (client.transaction) return client.reply(error('ERR MULTI calls can not be nested'));
  // Such a transaction may never reach Redis, so each of its commands is rehearsed as it is queued.
  if (client.watch?.packed.length) return begin(client, false);
  const whole = passWhole(client, frame);
  if (whole === true) return undefined;
  if (!whole) return begin(client, isWhole(client));
  // If Redis refuses to unpack a key it will refuse some commands too. Each is then rehearsed, to find out which.
  const isPinned = whole.then(() => true).catch(() => false);
  return again(client, frame, command, isPinned, async (_, kept) => {
    if (!(await isPinned)) return begin(client, false);
    return passWhole(client, kept, false) ? undefined : begin(client, isWhole(client));
  });
}

function begin(client: Client, isWhole: boolean): Wait {
  client.transaction = { queued: [], isDoomed: false, isWhole, bytes: 0 };
  return client.reply(OK);
}

export function queue(
  client: Client,
  transaction: Transaction<Special>,
  frame: Frame,
  command: Command<Special>,
): Wait {
  const refusal = !transaction.isWhole && refusalOf(client, frame, command);
  if (refusal) {
    transaction.isDoomed = true;
    return client.refuse(refusal);
  }
  transaction.bytes += frame.end - frame.start;
  if (transaction.bytes > MAX_QUEUED_BYTES) return void client.close();
  const queued = { frame: frame.keep(), command };
  transaction.queued.push(queued);
  if (transaction.isWhole) return undefined;
  const finding = findScript(client, queued.frame, command);
  return finding
    ? finding.then(() => rehearse(client, transaction, queued))
    : rehearse(client, transaction, queued);
}

function rehearse(client: Client, transaction: Transaction<Special>, { frame, command }: Queued): Wait {
  return sendRehearsal(client, frame, command, (verdict) => {
    transaction.isDoomed ||= isError(verdict);
    return verdict;
  });
}

export function discard(client: Client): Wait {
  if (!client.transaction) return client.reply(error('ERR DISCARD without MULTI'));
  client.transaction = undefined;
  return unwatch(client);
}

/** Answers a command that may not run. That dooms a transaction, and ends it if the command is EXEC. */
export function reject(client: Client, frame: Frame, refusal: Buffer): Wait {
  if (client.transaction) client.transaction.isDoomed = true;
  if (frame.option(0) !== 'exec') return client.reply(refusal);
  client.transaction = undefined;
  return unwatch(client, abortedBy(refusal));
}

export function abortedBy(reason: Buffer): Buffer {
  return error(`EXECABORT Transaction discarded because of: ${textOf(reason).replace(/^ERR /, '')}`);
}
