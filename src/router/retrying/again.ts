// Commands that have to wait, or to be tried again.
import { messageOf } from '../../common/failure.js';
import { stats } from '../../common/stats.js';
import { LinkLost } from '../../links/link.js';
import { Unstable } from '../../links/pins/calls.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { judgeAgain } from '../access/access.js';
import { type Client, errorReply } from '../client/client.js';
import type { Wait } from '../commands/special.js';

export const REDIRECTED = /^(MOVED|ASK|TRYAGAIN) /;

/** Handles a command anew once something is ready, or answers with why it never was. */
export async function again<C extends Command>(
  client: Client,
  frame: Frame,
  command: C,
  ready: Promise<unknown>,
  handle: (client: Client, frame: Frame, command: C) => Wait,
): Promise<void> {
  const kept = frame.keep();
  const { served } = client.hub.member;
  client.pipeline.streak.end();
  try {
    await ready;
  } catch (cause) {
    if (cause instanceof LinkLost) throw cause;
    return cause instanceof Unstable
      ? bounce(client, kept, 'TRYAGAIN ')
      : client.reply(unpackingError(cause, command));
  }
  const denial = await judgeAgain(client, kept, command, served);
  if (denial) return client.reply(denial);
  client.now = Date.now();
  if (!client.isClosed) await handle(client, kept, command);
}

/** Takes a command's place in the order, to be tried again. */
export function bounce(client: Client, frame: Frame, reason: string): undefined {
  const slot = client.pipeline.open(frame.buffer, frame.start, frame.end);
  slot.retryOn = REDIRECTED;
  slot.fail(error(reason));
}

export function unpackingError(cause: unknown, command?: Command): Buffer {
  if (command?.flags.has('write') || !messageOf(cause).startsWith('READONLY')) return errorReply(cause);
  stats.refusedCommands++;
  return error(
    'ERR Shardlet: this command needs its key unpacked, and the replica lags or is cut off from its primary',
  );
}
