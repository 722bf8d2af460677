// Before a transaction is translated: the database of each command, the pins on its keys, and its way.
import type { Node } from '../../links/node.js';
import { Unstable } from '../../links/pins/calls.js';
import type { Cover, Permit } from '../../links/pins/permit.js';
import type { Command } from '../../rewrite/command.js';
import type { Client, Special } from '../client/client.js';
import { pin, type Wanted } from '../pinning/pinning.js';
import { Target } from '../routing/target.js';
import { mayUseEngine, readsPacked, type Way, wayOf, waysInTransaction } from '../routing/ways.js';
import type { Queued } from './state.js';

/** A queued command, and how it will run. */
export interface Planned extends Wanted {
  command: Command<Special>;
  cover: Cover;
  way: Way;
}

/** Plans a transaction, and adds the pins that it needs to a kept permit. Throws Unstable if that has gone stale. */
export async function plan(
  client: Client,
  queued: Queued<Special>[],
  node: Node,
  permit: Permit,
): Promise<Planned[]> {
  const planned: Planned[] = [];
  let { db } = client.session;
  for (const { frame, command } of queued) {
    const target = new Target().read(client.hub, frame, command);
    planned.push({ db, frame, command, target, cover: 'none', way: 'packed' });
    if (command.name === 'select') db = await node.databases.afterSelect(frame.word(1), db);
  }
  if (staysPacked(client, planned, node)) return planned;
  // A key whose namespace has gone would lack its pin for ever, so the permit is checked on each round.
  while (!admitAll(client, planned, node, permit)) await pin(client, node, planned);
  const ways = waysInTransaction(
    client,
    planned.map(({ command }) => command),
    planned.map(({ db, frame, command, cover }) => wayOf(client, db, frame, command, cover, node)),
  );
  for (const [at, way] of ways.entries()) planned[at].way = way;
  return planned;
}

/** Whether the engine can answer the whole transaction from packed keys, in which case none gets a pin. */
function staysPacked(client: Client, planned: Planned[], node: Node): boolean {
  return (
    planned.some(({ target }) => target.inNamespace) &&
    planned.every(({ frame, command }) => readsPacked(client, frame, command, node)) &&
    mayUseEngine(client, ['packed'])
  );
}

/** Notes each command's cover. If every key has a pin, it adds those to the permit and returns true. */
function admitAll(client: Client, planned: Planned[], { gate }: Node, permit: Permit): boolean {
  if (!permit.isCurrent) throw new Unstable();
  client.now = Date.now();
  let pinned: Permit | undefined;
  for (const one of planned) {
    const admitted = gate.admit(one.db, one.frame, one.target, client.now);
    if (!admitted) throw new Unstable();
    if (admitted.cover === 'none') return false;
    // Within one turn, the permits of all pinned keys stand for the same pins.
    if (admitted.cover !== 'outside') pinned = admitted;
    one.cover = admitted.cover;
  }
  if (pinned) permit.include(pinned);
  return true;
}
