import { messageOf } from '../../common/failure.js';
import { vouchedKeyless } from '../../links/keyless.js';
import type { Frame } from '../../resp/frame.js';
import { isError } from '../../resp/replies.js';
import { MAX_NAME_BYTES } from '../../rewrite/catalog.js';
import type { Command } from '../../rewrite/command.js';
import { judgeAhead, malformedReply, needsCheck, unauthenticatedReply } from '../access/access.js';
import { isSortDenial } from '../access/sorting.js';
import { type Client, errorReply, type Special } from '../client/client.js';
import { runSpecial, sendAlone, withoutKeys } from '../commands/send.js';
import type { Wait } from '../commands/special.js';
import { sendRehearsal } from '../transactions/rehearsal.js';
import { queue, reject } from '../transactions/transaction.js';
import { route } from './route.js';
import { splitBySlot } from './split.js';
import { MAX_SHARED_BYTES } from './ways.js';

/** What Redis takes from a client that is subscribed in RESP2, and the proxy has to follow. */
const WHILE_SUBSCRIBED = /subscribe$|^quit$|^reset$/;

/** Handles a client's next command. */
export function dispatch(client: Client, frame: Frame): Wait {
  const command = client.hub.catalog.find(frame);
  return command ? authorize(client, frame, command) : dispatchUnknown(client, frame);
}

function dispatchUnknown(client: Client, frame: Frame): Wait {
  const { catalog } = client.hub;
  // Redis takes these words for a browser that has been tricked into talking to it.
  if (['post', 'host:'].includes(frame.option(0))) return void client.close();
  // Depending on its hash seed, Redis takes such a name for the command that stands before the zero byte.
  if (frame.slice(0).includes(0) || frame.slice(0).length > MAX_NAME_BYTES)
    return reject(client, frame, malformedReply(client, frame));
  if (!client.session.authenticated) return authorize(client, frame, undefined);
  if (!client.hub.nodes.home.gate.hasLease(client.now)) return dispatchOnceKnown(client, frame.keep());
  const mayBeRenamed = catalog.hidden > 0 && !catalog.container(frame);
  return mayBeRenamed ? dispatchRenamed(client, frame.keep()) : authorize(client, frame, undefined);
}

/**
 * With no lease, Redis may have restarted as a version that has this command. Passed on as unknown, it would then run
 * on keys that have no pins. The heartbeat that renews the lease first reads the commands of a new process.
 */
async function dispatchOnceKnown(client: Client, frame: Frame): Promise<void> {
  await client.settle();
  try {
    await client.hub.nodes.home.gate.renewLease();
  } catch (cause) {
    // While a script runs, Redis refuses a heartbeat, but still rejects a malformed command in its usual words.
    const isBusy = messageOf(cause).startsWith('BUSY');
    return reject(client, frame, isBusy ? malformedReply(client, frame) : errorReply(cause));
  }
  client.now = Date.now();
  if (!client.isClosed) await dispatch(client, frame);
}

async function dispatchRenamed(client: Client, frame: Frame): Promise<void> {
  const { catalog, nodes } = client.hub;
  await client.settle();
  const failure = await catalog.lookUp(nodes.home.engine.primary.control, [frame.word(0)]).catch(errorReply);
  if (client.isClosed) return;
  await (failure ? reject(client, frame, failure) : authorize(client, frame, catalog.find(frame)));
}

function authorize(client: Client, frame: Frame, command: Command<Special> | undefined): Wait {
  const { session } = client;
  if (!session.authenticated && !command?.flags.has('no_auth'))
    return reject(client, frame, unauthenticatedReply(client, frame));
  if (client.needsNoCheck) return perform(client, frame, command);
  // A verdict would be stale by the time that a blocked command before this one has ended.
  if (client.pipeline.mayBlock) return dispatchLater(client, frame.keep());
  client.verdicts.dropIfStale(client.now);
  if (!client.verdicts.isEmpty || !command || !needsCheck(client, frame, command))
    return enforce(client, frame, command);
  const kept = frame.keep();
  client.pipeline.streak.end();
  return judgeAhead(client, kept).then(() => (client.isClosed ? undefined : enforce(client, kept, command)));
}

async function dispatchLater(client: Client, frame: Frame): Promise<void> {
  await client.settle();
  await dispatch(client, frame);
}

function enforce(client: Client, frame: Frame, command: Command<Special> | undefined): Wait {
  const denial = client.verdicts.take();
  if (!denial) return perform(client, frame, command);
  if (!isSortDenial(denial)) return reject(client, frame, denial);
  if (client.transaction) return perform(client, frame, command);
  if (!command?.flags.has('write')) return reject(client, frame, denial);
  // A Redis that is full or takes no writes refuses SORT before it looks at the patterns.
  return sendRehearsal(client, frame, command, (verdict) => (isError(verdict) ? verdict : denial));
}

/** Carries out a command that the client may run. Without `command`, Redis will reject it. */
export function perform(client: Client, frame: Frame, command: Command<Special> | undefined): Wait {
  const { session, transaction } = client;
  if (frame.end - frame.start > MAX_SHARED_BYTES) session.needsOwn = true;
  // Redis refuses any other command from a subscriber, so that needs no pins.
  if (session.subscribedOn && !WHILE_SUBSCRIBED.test(command?.name ?? ''))
    return sendAlone(client, session.subscribedOn, vouchedKeyless(frame.bytes));
  if (!command) return performUnknown(client, frame);
  if (transaction && (command.special?.inTransaction !== 'runs' || command.flags.has('no_multi')))
    return queue(client, transaction, frame, command);
  if (command.special) return runSpecial(client, frame, command, command.special);
  return (client.hub.clustered && splitBySlot(client, frame, command)) || route(client, frame, command);
}

function performUnknown(client: Client, frame: Frame): Wait {
  if (client.transaction) client.transaction.isDoomed = true;
  // A malformed EXEC ends the transaction.
  if (client.transaction && frame.option(0) === 'exec') {
    client.transaction = undefined;
    client.forgetWatch();
  }
  // A server may run a command that it does not list, such as that of a module loaded a moment ago.
  if (!client.hub.catalog.container(frame)) client.session.needsOwn = true;
  return sendAlone(client, client.session.link(client.hub.nodes.home), withoutKeys(client, frame));
}
