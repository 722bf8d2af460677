// Commands that have to wait, or to be tried again.
import { messageOf } from '../../common/failure.js';
import { stats } from '../../common/stats.js';
import { LinkLost } from '../../links/link.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { NEEDS_PLAIN_KEY } from '../../rewrite/readers/reader.js';
import { judgeAgain } from '../access/access.js';
import { type Client, errorReply } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { mayWrite, onlyReads } from '../routing/ways.js';
import { isWorthRetrying, REDIRECTED } from './redirects.js';

const REPLICA_CUT_OFF =
  'ERR Shardlet: this command needs its key unpacked, and the replica lags or is cut off from its primary';

/** Handles a command anew once something is ready, or answers with why it never was. */
export async function again<C extends Command>(
  client: Client,
  frame: Frame,
  command: C,
  ready: Promise<unknown>,
  handle: (client: Client, frame: Frame, command: C) => Wait,
): Promise<void> {
  const kept = frame.keep();
  const { served, topology } = client.hub.member;
  const { primaries } = topology;
  const { catalog } = client.hub;
  client.pipeline.streak.end();
  try {
    await ready;
  } catch (cause) {
    if (cause instanceof LinkLost) throw cause;
    return isWorthRetrying(cause, topology, primaries)
      ? bounce(client, kept, 'TRYAGAIN ')
      : client.reply(unpackingError(cause, command));
  }
  const denial = await judgeAgain(client, kept, command, served);
  if (denial) return client.reply(denial);
  client.now = Date.now();
  // The wait may have found a Redis that has restarted as another version, in which the command is not quite the same.
  const latest =
    catalog === client.hub.catalog ? undefined : (client.hub.catalog.find(kept) as C | undefined);
  if (!client.isClosed) await handle(client, kept, latest ?? command);
}

/** Takes a command's place in the order, to be tried again. */
export function bounce(client: Client, frame: Frame, reason: string, retryOn = REDIRECTED): undefined {
  const slot = client.pipeline.open(frame.buffer, frame.start, frame.end);
  slot.retryOn = retryOn;
  slot.fail(error(reason));
}

/** The reply to a command whose keys could not be unpacked. A read must not get an error that is meant for writes. */
export function unpackingError(cause: unknown, command?: Command): Buffer {
  const reason = messageOf(cause);
  const isRead = command !== undefined && (!mayWrite(command) || onlyReads(command));
  const isReadRefused = isRead && /^(NOREPLICAS|MISCONF) /.test(reason);
  const isOnReplica = !command?.flags.has('write') && reason.startsWith('READONLY');
  if (!isReadRefused && !isOnReplica) return errorReply(cause);
  stats.refusedCommands++;
  return error(isOnReplica ? REPLICA_CUT_OFF : NEEDS_PLAIN_KEY);
}
