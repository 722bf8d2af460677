// Which way a command goes, given what is known of its keys.
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { MAX_DECLARED_KEYS } from '../../rewrite/batch.js';
import type { Command } from '../../rewrite/command.js';
import { otherDatabase } from '../../rewrite/key-specs.js';
import type { Client } from '../client/client.js';
import { sortsByPattern, type Target } from './target.js';

/** Lua takes about 8,000 values in one call. */
export const MAX_WORDS = 4000;
/** A larger command is not worth copying through the engine, if it can do without. */
export const MAX_COPIED_BYTES = 64 * 1024;
/** Only Redis can raise the events of these. */
const HAS_OWN_EVENT = /^(h(p?expire|persist|getex|setex|getdel)|s\w+store)/;

/** All of a command's keys that are in a namespace are pinned plain; or all are pinned, some as big; or not all are. */
export type Cover = 'plain' | 'big' | 'none';

/**
 * `pass`: Redis runs it as it is. `packed`: the engine runs it, on keys of any form. `big`: the engine runs it, on
 * pinned keys. `pin`: its keys need pins first. `hold`: big collections must be unpacked, and then it is passed on.
 */
export type Way = 'pass' | 'packed' | 'big' | 'pin' | 'hold';

/** With `warms`, keys that have no pin count as used, and get one when they are hot, unless unpacking would invalidate what this client tracks. */
export function coverOf(
  { hub, session }: Client,
  db: number,
  frame: Frame,
  target: Target,
  node: Node,
  warms = false,
): Cover {
  const { keys } = target;
  let cover: Cover = 'plain';
  for (let at = 0; at < keys.length && target.inNamespace; at++) {
    const namespace = at === 0 ? target.namespace : hub.namespaceOf(frame, keys[at]);
    if (!namespace) continue;
    const pin = node.pins.find(db, frame, keys[at], warms && !session.isTracking ? namespace : undefined);
    if (!pin) cover = 'none';
    else if (pin.isBig && cover === 'plain') cover = 'big';
  }
  return cover;
}

/** Whether the engine can take the command at all. */
function suitsEngine({ hub, session }: Client, frame: Frame, command: Command): boolean {
  const { rewrite } = command;
  if (session.isTracking) {
    // Redis tracks what the engine reads only in a call on the client's own link, which a restricted user cannot make.
    if (session.user.reach === 'restricted') return false;
    const isSlow = (hub.home.engine.dialect?.version ?? 0) < 702 && command.effect === 'read';
    if (isSlow && command.keysOf(frame).length > MAX_DECLARED_KEYS) return false;
  }
  const size = frame.end - frame.start;
  if (size > MAX_COPIED_BYTES) {
    if (rewrite?.replaces || size > hub.home.engine.maxBulkBytes / 4) return false;
  }
  return frame.count <= MAX_WORDS || rewrite?.repeats !== undefined;
}

/** Whether a command is the engine's whatever its keys are, since it concerns keys that it does not name. */
export function reachesAll({ hub }: Client, frame: Frame, { rewrite }: Command): boolean {
  return (
    rewrite?.reachesAll === true &&
    hub.member.served.length > 0 &&
    (!rewrite.unpacks || sortsByPattern(frame))
  );
}

/** A big collection is unpacked to take a name that must stay plain, which is better done in slices. */
function renamesToPlain({ hub, session }: Client, frame: Frame, { rewrite }: Command, node: Node): boolean {
  if (!rewrite?.renames) return false;
  return !hub.namespaceOf(frame, 2) || node.pins.find(session.db, frame, 2)?.isBig === false;
}

/** Whether it needs no pin. While Redis has to announce writes, only reads go so. */
export function runsUnpinned(client: Client, frame: Frame, command: Command, node: Node): boolean {
  if (command.effect !== 'read' && node.engine.view.plainBecause) return false;
  if (renamesToPlain(client, frame, command, node)) return false;
  return command.runsOnPacked(frame) && suitsEngine(client, frame, command);
}

/** A transaction of such commands alone goes to the engine as one call, and unpacks nothing. */
export function readsPacked(client: Client, frame: Frame, command: Command, node: Node): boolean {
  return command.name === 'ping' || (command.effect === 'read' && runsUnpinned(client, frame, command, node));
}

/** The engine raises the events of big collections itself, if CONFIG says which are on and its caller may publish. */
export function eventsNeedPlainKeys({ session: { user } }: Client, { engine }: Node): boolean {
  const mayPublish = user.hasAllChannels || user.reach === 'restricted';
  return engine.view.plainBecause === 'events' && !(engine.configured && mayPublish);
}

export function wayOf(
  client: Client,
  db: number,
  frame: Frame,
  command: Command,
  target: Target,
  node: Node,
): Way {
  if (reachesAll(client, frame, command)) return 'packed';
  if (!target.inNamespace) return 'pass';
  if (command.isBlocking && command.mayBlockWith(frame)) return 'hold';
  if (otherDatabase(command.name, frame) !== undefined) return 'hold';
  const cover = coverOf(
    client,
    db,
    frame,
    target,
    node,
    command.rewrite?.finds === 'key' || !!command.reader,
  );
  if (cover === 'plain' && !command.rewrite?.needsHandler?.(frame)) return 'pass';
  if (cover === 'none') return runsUnpinned(client, frame, command, node) ? 'packed' : 'pin';
  const { rewrite } = command;
  if (!rewrite || rewrite.reachesAll || !suitsEngine(client, frame, command)) return 'hold';
  if (renamesToPlain(client, frame, command, node)) return 'hold';
  const sources = rewrite.boundedBy ? target.keys.slice(1, 1 + rewrite.boundedBy) : undefined;
  if (sources?.every((at) => node.pins.find(db, frame, at)?.isBig)) return 'hold';
  if (command.effect === 'read' || rewrite.finds === 'key' || rewrite.renames) return 'big';
  const needsEvent =
    eventsNeedPlainKeys(client, node) ||
    (node.engine.view.plainBecause === 'events' && HAS_OWN_EVENT.test(command.name));
  return needsEvent ? 'hold' : 'big';
}
