import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { Target } from '../routing/target.js';

/** Has a NOLOOP client's own link unpack the keys of the commands that are about to be pinned. */
export async function unpackOwnWrites(
  { hub, session }: Client,
  node: Node,
  wanted: { frame: Frame; command: Command }[],
  ahead: Iterable<Frame>,
): Promise<void> {
  // A restricted user cannot call the engine, but its reads have left the keys plain.
  if (!session.noLoop || session.user.reach === 'restricted') return;
  const keys = new Set<string>();
  const target = new Target();
  const add = (frame: Frame, command: Command | undefined): void => {
    if (!command || !(command.flags.has('write') || command.runsScript)) return;
    for (const at of target.read(hub, frame, command).keys)
      if (hub.namespaceOf(frame, at) && !node.pins.find(session.db, frame, at)) keys.add(frame.word(at));
  };
  for (const { frame, command } of wanted) add(frame, command);
  for (const frame of ahead) add(frame, hub.catalog.find(frame));
  await session.noLoop.unpack(session.db, [...keys]);
}
