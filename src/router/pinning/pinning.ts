// Asks for the pins that a client's commands need.
import type { Glob } from '../../common/glob.js';
import type { Node } from '../../links/node.js';
import type { Pin } from '../../links/pins/table.js';
import type { Frame } from '../../resp/frame.js';
import type { Observer } from '../../rewrite/answers.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { Target } from '../routing/target.js';
import { runsUnpinned } from '../routing/ways.js';
import { unpackOwnWrites } from './own-writes.js';

/** A read of a large record counts as this many more towards making its key plain. */
const LARGE_READ_USES = 3;
const MAX_PINNED_AHEAD = 256;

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

/** Asks for the pins that the client's next commands will need, so that they come in the same round trip. */
function pinAhead(client: Client, ahead: Iterable<Frame>): void {
  const { hub, session } = client;
  const target = new Target();
  let isQueued = false;
  for (const frame of ahead) {
    const command = hub.catalog.find(frame);
    if (!command) break;
    if (command.name === 'multi' || command.name === 'exec') isQueued = command.name === 'multi';
    else if (command.special && !command.runsScript) break;
    const node = hub.nodeAt(target.read(hub, frame, command).slot);
    if (
      !target.inNamespace ||
      target.keys.length > MAX_PINNED_AHEAD ||
      target.isCrossSlot ||
      target.isReserved
    )
      continue;
    if (isQueued || !runsUnpinned(client, frame, command, node))
      take(client, session.db, frame, command, target, node);
  }
}

function take(
  { hub, session }: Client,
  db: number,
  frame: Frame,
  command: Command,
  target: Target,
  node: Node,
): Pin[] {
  const mode = command.rewrite?.makesBig?.(frame) ? 'big' : 'small';
  return target.namespaced(hub, frame).map((named) => {
    if (command.flags.has('write')) session.broadcasts?.noteWrite(named[0]);
    return node.pins.take(db, named, mode, command.flags.has('write'));
  });
}

/** A command that is to run in a database. */
export interface Wanted {
  db: number;
  frame: Frame;
  command: Command;
  target: Target;
}

/** Pins the keys of some commands. They may have lapsed again by the time that the caller goes on. */
export async function pin(client: Client, node: Node, wanted: Wanted[]): Promise<void> {
  let ahead: Iterable<Frame> = client.reader.ahead(MAX_PINNED_AHEAD);
  // Even a read or a deletion takes room, if it unpacks its key.
  if (node.backlog.isFull || client.session.noLoop) {
    wanted = wanted.map((one) => ({
      ...one,
      frame: one.frame.keep(),
      target: Object.assign(new Target(), one.target),
    }));
    if (node.backlog.isFull) await node.backlog.waitForRoom();
    // A command that arrives meanwhile must not be pinned ahead, as its key would be unpacked by another link.
    ahead = Array.from(ahead, (frame) => frame.keep());
    await unpackOwnWrites(client, node, wanted, ahead);
  }
  const pins = wanted.flatMap(({ db, frame, command, target }) =>
    take(client, db, frame, command, target, node),
  );
  // A restricted user's later commands have not been checked yet.
  if (client.session.user.reach !== 'restricted') pinAhead(client, ahead);
  for (const one of pins) {
    if (!one.ticket) await one.pending;
    if (!one.ticket && one.failure) throw one.failure;
  }
}
