import type { Frame } from '../../resp/frame.js';
import { isError } from '../../resp/replies.js';
import { encodeCommand, error, OK } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { persist } from '../retrying/attempts.js';
import { CROSS_SLOT, RESERVED, Target } from '../routing/target.js';
import { eventsNeedPlainKeys } from '../routing/ways.js';

const UNWATCH = encodeCommand(['UNWATCH']);

/** Drops the client's watches and then answers. */
export function unwatch(client: Client, reply = OK): Wait {
  const isWatching = client.watch !== undefined;
  client.forgetWatch();
  if (!isWatching) return client.reply(reply);
  return client.settle().then(async () => {
    await Promise.all([...client.session.own.values()].map(({ link }) => link.ask(UNWATCH)));
    client.reply(reply);
  });
}

export async function watch(client: Client, frame: Frame, command: Command): Promise<void> {
  const { hub, session } = client;
  if (client.transaction) return client.reply(error('ERR WATCH inside MULTI is not allowed'));
  const kept = frame.keep();
  await client.settle();
  const target = new Target().read(hub, kept, command);
  if (target.isReserved) return client.refuse(RESERVED);
  if (target.isCrossSlot) return client.reply(error(CROSS_SLOT));
  // Where the transaction will unpack the keys, that has to happen before they are watched.
  const keepsPacked = session.user.reach !== 'restricted' && !eventsNeedPlainKeys(client, hub.home);
  const unpacked = keepsPacked ? 'watch' : command.unpacksTypes;
  client.reply(
    await persist(client, async () => {
      const node = hub.nodeAt(target.slot);
      if (client.now > node.engine.leaseUntil) await node.engine.sync();
      const { served } = hub.member;
      const keys = target.namespaced(hub, kept);
      const tickets = keys.length > 0 ? [await node.pins.hold(keys, [session.db], unpacked)] : [];
      const watched = client.watch ?? {
        node,
        tickets: [],
        session: node.engine.view.session,
        served,
        isScattered: false,
      };
      client.watch = watched;
      watched.tickets.push(...tickets);
      if (client.isClosed) client.forgetWatch();
      const reply = await session.ownLink(node).link.ask(kept.bytes);
      if (isError(reply) && watched.tickets.length === tickets.length && hub.clustered) client.forgetWatch();
      watched.isScattered ||= !isError(reply) && node !== watched.node;
      return reply;
    }),
  );
}
