// Before a transaction is translated: the database of each command, the pins on its keys, and its way.
import type { Node } from '../../links/node.js';
import { Unstable } from '../../links/pins/calls.js';
import type { Cover, Permit } from '../../links/pins/permit.js';
import type { Command } from '../../rewrite/command.js';
import type { Client, Special } from '../client/client.js';
import { pin, type Wanted } from '../pinning/pinning.js';
import { unpacksInTime } from '../pinning/refusals.js';
import { Target } from '../routing/target.js';
import {
  changesServer,
  mayUseEngine,
  mayWrite,
  readsPacked,
  runsUnpinned,
  unpacksForReads,
  type Way,
  wayOf,
  wayOfRead,
  wayOfScript,
  waysInTransaction,
} from '../routing/ways.js';
import type { Queued } from './state.js';

/** A transaction with more reads than this is worth two more round trips. */
const MAX_UNPREPARED_READS = 128;

/** A queued command, and how it will run. */
export interface Planned extends Wanted {
  command: Command<Special>;
  cover: Cover;
  way: Way;
  /** As Gate.awaitedLook. */
  awaitedLook?: Promise<void>;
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
  await prepareToDecode(client, planned, node);
  // Redis judges a script's writes as it makes them, so a transaction with one may run while writes are refused.
  const canDoWithoutPins = planned.every(({ command }) => command.runsScript || !mayWrite(command));
  for (let mayUnpack = true; !staysPacked(client, planned, mayUnpack); ) {
    const spared = sparedReads(client, planned, node, mayUnpack);
    for (const one of mayUnpack ? [] : planned)
      if (one.command.runsScript && wayOfScript(client, 'none', false) === 'wrap') spared.add(one);
    // A key whose namespace has gone would lack its pin for ever, so the permit is checked on each round.
    if (admitAll(client, planned, spared, node, permit)) {
      const looks = planned.flatMap(({ awaitedLook }) => awaitedLook ?? []);
      if (looks.length > 0) await Promise.all([...looks, client.settle()]);
      return withWays(client, planned, node, mayUnpack);
    }
    const wanted = planned.filter((one) => !spared.has(one));
    if (canDoWithoutPins && mayUnpack) mayUnpack = await unpacksInTime(node, () => pin(client, node, wanted));
    else await pin(client, node, wanted);
  }
  for (const one of planned)
    if (!runsUnpinned(client, one.frame, one.command, node))
      one.way = wayOfRead(client, one.frame, one.command, false) ?? 'packed';
  return planned;
}

/**
 * Until the engine knows that this proxy has a coding, it decodes that coding's records itself. All replies of a
 * transaction are in Redis's memory at once, and thousands of decoded values could fill it.
 */
async function prepareToDecode({ hub }: Client, planned: Planned[], node: Node): Promise<void> {
  if (planned.length <= MAX_UNPREPARED_READS || node.engine.view.maxMemory === 0) return;
  const reads = planned.filter(({ command, target }) => target.inNamespace && command.valueReader);
  if (reads.length <= MAX_UNPREPARED_READS) return;
  // Without the codings, the transaction still gets its answers.
  await Promise.allSettled(
    [...new Set(reads.map(({ db }) => db))].map((db) => hub.member.codings.fetchAll(db)),
  );
  await node.gate.renewLease();
}

function withWays(client: Client, planned: Planned[], node: Node, mayUnpack: boolean): Planned[] {
  const alone = planned.map(({ db, frame, command, cover }) =>
    wayOf(client, db, frame, command, cover, node, mayUnpack),
  );
  for (const [at, way] of waysInTransaction(client, planned, alone).entries()) planned[at].way = way;
  return planned;
}

/** Whether the engine can answer the whole transaction from packed keys, in which case none gets a pin. */
function staysPacked(client: Client, planned: Planned[], mayUnpack: boolean): boolean {
  return (
    planned.some(({ target }) => target.inNamespace) &&
    planned.every(({ frame, command }) => readsPacked(client, frame, command, mayUnpack)) &&
    mayUseEngine(client, ['packed'])
  );
}

/** The reads that need no pins, since the engine will answer them if their keys have none. */
function sparedReads(client: Client, planned: Planned[], node: Node, mayUnpack: boolean): Set<Planned> {
  const mayMixWays =
    mayUseEngine(client, ['packed', 'pass']) && !planned.some(({ command }) => changesServer(command));
  const reads = planned.filter(
    ({ frame, command, target }) => target.inNamespace && readsPacked(client, frame, command, mayUnpack),
  );
  const keys = reads.reduce((count, { target }) => count + target.keys.length, 0);
  const hasWrites = mayUnpack && planned.some(({ command }) => mayWrite(command));
  return new Set(mayMixWays && !unpacksForReads(node, hasWrites, keys) ? reads : []);
}

/** Notes each command's cover. If every key that needs a pin has one, it adds those to the permit and returns true. */
function admitAll(
  client: Client,
  planned: Planned[],
  spared: Set<Planned>,
  { gate }: Node,
  permit: Permit,
): boolean {
  if (!permit.isCurrent) throw new Unstable();
  client.now = Date.now();
  let pinned: Permit | undefined;
  for (const one of planned) {
    const warms = spared.has(one) && !client.session.isTracking;
    const admitted = gate.admit(
      one.db,
      one.frame,
      one.target,
      client.now,
      warms,
      mayWrite(one.command),
      client.hasWaitedForRoom,
    );
    if (!admitted) throw new Unstable();
    if (admitted.cover === 'none' && !spared.has(one)) return false;
    // Within one turn, the permits of all pinned keys stand for the same pins.
    if (admitted.cover === 'plain' || admitted.cover === 'big') pinned = admitted;
    one.cover = admitted.cover;
    one.awaitedLook = mayWrite(one.command) ? gate.awaitedLook : undefined;
  }
  if (pinned) permit.include(pinned);
  return true;
}
