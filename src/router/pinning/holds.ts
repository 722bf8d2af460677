// Commands that Redis runs itself on big keys, under a hold that unpacks what they need.

import type { Node } from '../../links/node.js';
import type { Purpose, Ticket } from '../../links/pins/calls.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { countAt, optionsIn, otherDatabase } from '../../rewrite/key-specs.js';
import type { Client } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { again } from '../retrying/again.js';
import { Target } from '../routing/target.js';
import { MAX_COPIED_BYTES, MAX_WORDS } from '../routing/ways.js';

export function databasesReachedBy(db: number, frame: Frame, command: Command): number[] {
  const other = otherDatabase(command.name, frame);
  return other === undefined || other === db ? [db] : [db, other];
}

/** What a hold tells the engine of its command. In a transaction, an earlier command may change what that one finds. */
export function purposeOf(
  { session }: Client,
  frame: Frame,
  command: Command,
  { engine }: Node,
  isAlone: boolean,
): Purpose | undefined {
  if (
    command.unpacksTypes.length === 0 ||
    command.runsScript ||
    command.isRenamed ||
    command.flags.has('module')
  )
    return undefined;
  if (frame.count > MAX_WORDS || frame.end - frame.start > MAX_COPIED_BYTES) return undefined;
  const words = Array.from({ length: frame.count }, (_, at) => frame.word(at));
  // Lua may not ask to block, and an error comes with no wait.
  for (const at of command.isBlocking ? optionsIn(frame, 1, ['block']) : [])
    if (at < command.keysOf(frame)[0] && countAt(frame, at + 1) !== undefined) words[at] = 'COUNT';
  words[0] = command.engineName.toString('latin1');
  const writes = command.flags.has('write');
  const { maxMemory, usedMemory } = engine.view;
  const isRefused =
    (writes && engine.isReplica) || (command.effect === 'grow' && maxMemory > 0 && usedMemory > maxMemory);
  // Redis tracks the key even of a read that fails.
  return { words, writes, mayFail: isAlone && !isRefused && !session.isTracking };
}

/** Sends a command under a ticket of its own, which may be held for long, once its big collections are unpacked. */
export async function sendHeld(
  client: Client,
  request: Frame,
  command: Command,
  node: Node,
  send: (frame: Frame, ticket: Ticket) => Wait,
  startOver: (client: Client, frame: Frame, command: Command) => Wait,
): Promise<void> {
  const { hub, session } = client;
  const frame = request.keep();
  const keys = new Target().read(hub, frame, command).namespaced(hub, frame);
  const { served } = hub.member;
  await client.settle();
  if (command.flags.has('write')) for (const [key] of keys) session.broadcasts?.noteWrite(key);
  const dbs = databasesReachedBy(session.db, frame, command);
  const holding = node.pins.hold(
    keys,
    dbs,
    command.unpacksTypes,
    purposeOf(client, frame, command, node, true),
  );
  await again(client, frame, command, holding, async () => {
    const ticket = await holding;
    const { view, leaseUntil } = node.engine;
    const isSure =
      served === hub.member.served && ticket.session === view.session && Date.now() <= leaseUntil;
    await (isSure ? send(frame, ticket) : startOver(client, frame, command));
  }).finally(() => holding.then((ticket) => ticket.users--).catch(() => {}));
}
