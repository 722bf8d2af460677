import { messageOf } from '../../common/failure.js';
import { isReplyError } from '../../engine/errors.js';
import { keyless } from '../../links/keyless.js';
import type { Node } from '../../links/node.js';
import { Unstable } from '../../links/pins/calls.js';
import type { HoldRequest } from '../../links/pins/gate.js';
import type { Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import { isError } from '../../resp/replies.js';
import { error, OK } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { unpacksInTime } from '../pinning/refusals.js';
import { persist } from '../retrying/attempts.js';
import { CROSS_SLOT, RESERVED, Target } from '../routing/target.js';
import { eventsNeedPlainKeys } from '../routing/ways.js';
import { notePacked, UNSEEN } from './packed-watch.js';
import type { PackedKeys } from './state.js';

const UNWATCH = keyless(['UNWATCH']);

/** Drops the client's watches and then answers. */
export function unwatch(client: Client, reply = OK): Wait {
  const isWatching = client.watch !== undefined;
  client.forgetWatch();
  if (!isWatching) return client.reply(reply);
  return client.settle().then(async () => {
    await Promise.all([...client.session.own.values()].map(({ link }) => link.tell(UNWATCH)));
    client.reply(reply);
  });
}

/** Notes keys that Redis has begun to watch, and keeps them pinned until the watch ends. */
function addWatch(client: Client, node: Node, permit?: Permit, packed?: PackedKeys): void {
  client.watch ??= { node, permit: permit?.keep(), isScattered: false, packed: [] };
  if (packed) client.watch.packed.push(packed);
  if (permit) client.watch.permit?.include(permit);
  client.watch.isScattered ||= node !== client.watch.node;
}

/** Undefined if Redis takes no writes. */
async function holdUnpacked(node: Node, request: HoldRequest): Promise<Permit | undefined> {
  let holding: Promise<Permit> | undefined;
  const attempt = (): Promise<Permit> => {
    holding = node.gate.hold(request);
    return holding;
  };
  let isHeld = false;
  try {
    isHeld = await unpacksInTime(node, attempt);
    return isHeld ? holding : undefined;
  } finally {
    if (!isHeld) holding?.then((permit) => permit.release()).catch(() => {});
  }
}

/** Undefined on a replica that is cut off from its primary, where the pins are taken. */
function holdPacked(node: Node, request: HoldRequest): Promise<Permit | undefined> {
  return node.gate.hold(request).catch((cause) => (isReplyError(cause) ? undefined : Promise.reject(cause)));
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
  const keepsPacked = session.user.reach !== 'restricted' && !eventsNeedPlainKeys(client, hub.nodes.home);
  const unpacks = keepsPacked ? 'watch' : command.unpacksTypes;
  const { db } = session;
  const keys = target.names(kept);
  async function begin(node: Node): Promise<Buffer> {
    const unpacked = await holdUnpacked(node, { keys, dbs: [db], unpacks });
    const pinned = unpacked ?? (await holdPacked(node, { keys, dbs: [db], unpacks: 'nothing' }));
    const permit = pinned ?? (await node.gate.emptyPermit());
    try {
      const packed = unpacked ? undefined : await notePacked(node, db, keys, pinned !== undefined);
      if (!permit.isValid(target.inNamespace ? target.slot : -1)) throw new Unstable();
      const reply = await session.ownLink(node).link.ask(permit, kept.bytes);
      if (!isError(reply) && !client.isClosed) addWatch(client, node, permit, packed);
      return reply;
    } finally {
      permit.release();
    }
  }
  /** Redis takes WATCH while it loads its data. Nothing can be learnt of the keys then, so they count as changed. */
  function beginUnseen(node: Node, cause: unknown): Buffer {
    if (!messageOf(cause).startsWith('LOADING')) throw cause;
    if (!client.isClosed) addWatch(client, node, undefined, { db, keys, fingerprints: [UNSEEN] });
    return OK;
  }
  client.reply(
    await persist(client, () => {
      const node = hub.nodes.at(target.slot);
      return begin(node).catch((cause) => beginUnseen(node, cause));
    }),
  );
}
