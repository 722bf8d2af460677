// Commands that Redis runs itself on big keys, under a hold that unpacks what they need.

import type { Node } from '../../links/node.js';
import type { Purpose } from '../../links/pins/calls.js';
import type { HoldRequest } from '../../links/pins/gate.js';
import type { Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { countAt, optionsIn, otherDatabase } from '../../rewrite/key-specs.js';
import type { Client } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { again } from '../retrying/again.js';
import { Target } from '../routing/target.js';
import { fitsLua } from '../routing/ways.js';
import type { Wanted } from './pinning.js';

/** The hold that a command needs. It `isAlone` unless it is in a transaction, where earlier commands may change its keys. */
export function holdFor(client: Client, wanted: Wanted, node: Node, isAlone: boolean): HoldRequest {
  const { db, frame, command, target } = wanted;
  return {
    keys: target.names(frame),
    dbs: [db, otherDatabase(command.name, frame) ?? db],
    unpacks: command.unpacksTypes,
    purpose: purposeOf(client, wanted, node, isAlone),
  };
}

/** The command as the engine is told of it, so that it need not unpack a big key on which the command can only fail. */
function purposeOf(
  { session }: Client,
  { frame, command }: Wanted,
  { engine }: Node,
  isAlone: boolean,
): Purpose {
  const writes = command.flags.has('write');
  const isCallableFromLua = !command.runsScript && !command.isRenamed && !command.flags.has('module');
  if (command.unpacksTypes.length === 0 || !isCallableFromLua || !fitsLua(frame))
    return { writes, mayFail: false };
  const words = Array.from({ length: frame.count }, (_, at) => frame.word(at));
  // Redis refuses BLOCK in Lua. COUNT takes its place, since a command that fails does so before it would block.
  for (const at of command.isBlocking ? optionsIn(frame, 1, ['block']) : [])
    if (at < command.keysOf(frame)[0] && countAt(frame, at + 1) !== undefined) words[at] = 'COUNT';
  words[0] = command.engineName.toString('latin1');
  const { maxMemory, usedMemory } = engine.view;
  const isRefused =
    (writes && engine.isReplica) || (command.effect === 'grow' && maxMemory > 0 && usedMemory > maxMemory);
  // The engine's error cannot stand in for Redis's if Redis would refuse the command first, or has to track its key.
  return { words, writes, mayFail: isAlone && !isRefused && !session.isTracking };
}

/** Takes a hold for a command, and calls `send` with its permit, or `startOver` if that has gone stale meanwhile. */
export async function sendHeld(
  client: Client,
  request: Frame,
  command: Command,
  node: Node,
  send: (frame: Frame, permit: Permit) => Wait,
  startOver: (client: Client, frame: Frame, command: Command) => Wait,
): Promise<void> {
  const { hub, session } = client;
  const frame = request.keep();
  await client.settle();
  const target = new Target().read(hub, frame, command);
  if (command.flags.has('write'))
    for (const [key] of target.namespaced(hub, frame)) session.broadcasts?.noteWrite(key);
  const holding = node.gate.hold(holdFor(client, { db: session.db, frame, command, target }, node, true));
  await again(client, frame, command, holding, async () => {
    const permit = await holding;
    await (permit.isValid(target.slot) ? send(frame, permit) : startOver(client, frame, command));
  }).finally(() => holding.then((permit) => permit.release()).catch(() => {}));
}
