// Asks for the pins that a client's commands need.

import type { Glob } from '../../common/glob.js';
import type { Node } from '../../links/node.js';
import { Unstable } from '../../links/pins/calls.js';
import type { Pin } from '../../links/pins/table.js';
import type { Frame } from '../../resp/frame.js';
import type { Observer } from '../../rewrite/answers.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { Target } from '../routing/target.js';
import { mayWrite, readsPacked, runsUnpinned, unpacksForReads } from '../routing/ways.js';
import { hasRefusedLately } from './refusals.js';

/** A read of a large record counts as this many more towards making its key plain. */
const LARGE_READ_USES = 3;
const MAX_PINNED_AHEAD = 256;
/** The error of lua/entry/pins.lua. */
const NO_ROOM_FOR_READ =
  "OOM Shardlet: this read needs the key unpacked, which would take too much of 'maxmemory'";

/** Asks for pins on keys that the engine has found to be better off plain. */
export class Pinning implements Observer {
  private readonly db: number;

  constructor(
    private readonly client: Client,
    private readonly node: Node,
    private readonly namespace: Glob,
  ) {
    this.db = client.session.db;
  }

  sawPlain(frame: Frame): void {
    this.node.pins.take(this.db, [frame.word(1), this.namespace], 'small', false);
  }

  sawLarge(frame: Frame): void {
    // Unpacking would invalidate what a tracking client has just read.
    if (!this.client.session.isTracking)
      this.node.pins.find(this.db, frame, 1, this.namespace, LARGE_READ_USES);
  }
}

/** A command that is to run in a database. */
export interface Wanted {
  db: number;
  frame: Frame;
  command: Command;
  target: Target;
}

/**
 * Asks for pins on the keys of some commands, and on those of the commands behind them in the client's input, so that
 * all come in one round trip. The pins may have lapsed again by the time that the caller asks the gate for a permit.
 */
export async function pin(client: Client, node: Node, wanted: Wanted[]): Promise<void> {
  const { hub, session } = client;
  if (wanted.some(({ target }) => target.inNamespace && node.gate.isSplit(target.slot))) throw new Unstable();
  const isForReads = wanted.every(({ command }) => !mayWrite(command));
  // A restricted user's later commands have not been checked yet. Pins that fail would be asked for again by each read.
  const looksAhead = session.user.reach !== 'restricted' && !(isForReads && hasRefusedLately(node));
  let ahead: Iterable<Wanted> = looksAhead ? wantedAhead(client) : [];
  // Even a deletion takes room, if it unpacks its key. A read never waits for room: the engine refuses its pin.
  const waitsForRoom = node.backlog.isFull && !isForReads;
  if (waitsForRoom || session.noLoop) {
    wanted = wanted.map(kept);
    if (waitsForRoom) await node.backlog.waitForRoom();
    // The list ends here. A command that arrived during the next wait would have its key unpacked by the wrong link.
    ahead = Array.from(ahead, kept);
    await unpackOwnWrites(client, node, [...wanted, ...ahead]);
  }
  client.hasWaitedForRoom ||= !isForReads;
  const pins = wanted.flatMap((one) => take(client, node, one, isForReads));
  for (const one of ahead) take(client, hub.nodes.at(one.target.slot), one, !mayWrite(one.command));
  for (const one of pins) {
    if (!one.ticket) await one.pending;
    if (one.ticket || !one.failure) continue;
    // A write may have waited for the pin that a read had asked for. Lack of room is no reason for it to fail.
    if (isForReads || one.failure.message !== NO_ROOM_FOR_READ) throw one.failure;
  }
}

/** A copy that outlasts a wait. Frames and targets are reused. */
function kept(wanted: Wanted): Wanted {
  return { ...wanted, frame: wanted.frame.keep(), target: Object.assign(new Target(), wanted.target) };
}

/** The commands in the client's input that will need pins, up to one that may change its database or its user. */
function* wantedAhead(client: Client): Generator<Wanted> {
  const { hub, session } = client;
  const target = new Target();
  let isQueued = false;
  for (const frame of client.reader.ahead(MAX_PINNED_AHEAD)) {
    const command = hub.catalog.find(frame);
    if (!command) break;
    if (command.name === 'multi' || command.name === 'exec') isQueued = command.name === 'multi';
    else if (command.special && !command.runsScript) break;
    const node = hub.nodes.at(target.read(hub, frame, command).slot);
    const willBeRefused = target.isCrossSlot || target.isReserved;
    if (!target.inNamespace || willBeRefused || target.keys.length > MAX_PINNED_AHEAD) continue;
    const needsPin = readsPacked(client, frame, command)
      ? isQueued && unpacksForReads(node, true, MAX_PINNED_AHEAD)
      : isQueued || !runsUnpinned(client, frame, command, node);
    if (needsPin) yield { db: session.db, frame, command, target };
  }
}

function take(
  { hub, session }: Client,
  node: Node,
  { db, frame, command, target }: Wanted,
  isForRead: boolean,
): Pin[] {
  const mode = isForRead ? 'read' : command.rewrite?.makesBig?.(frame) ? 'big' : 'small';
  const writes = command.flags.has('write');
  return target.namespaced(hub, frame).map((named) => {
    if (writes) session.broadcasts?.noteWrite(named[0]);
    return node.pins.take(db, named, mode, writes);
  });
}

/** Has a NOLOOP client's own link unpack the keys that it is about to write, so that it hears no invalidation for that. */
async function unpackOwnWrites({ hub, session }: Client, node: Node, wanted: Wanted[]): Promise<void> {
  const { noLoop } = session;
  // A restricted user cannot call the engine, but its reads have left the keys plain.
  if (!noLoop || session.user.reach === 'restricted') return;
  const keys = new Set<string>();
  for (const { db, frame, command, target } of wanted) {
    if (db !== session.db || !(command.flags.has('write') || command.runsScript)) continue;
    for (const at of target.keys)
      if (hub.namespaceOf(frame, at) && !node.pins.find(db, frame, at)) keys.add(frame.word(at));
  }
  const permit = await node.gate.emptyPermit();
  await noLoop.unpack(permit, session.db, [...keys]).finally(() => permit.release());
}
