// The one place that decides which way a command goes: alone, in a streak, in a transaction, or as a script.
import { MAX_RECORD_BYTES } from '../../format/items.js';
import type { Node } from '../../links/node.js';
import type { Keys } from '../../links/pins/gate.js';
import type { Cover, Permit } from '../../links/pins/permit.js';
import { attributeOf } from '../../lookup/attributes.js';
import type { Attempt } from '../../lookup/read.js';
import type { Source } from '../../lookup/sources.js';
import type { Frame } from '../../resp/frame.js';
import { MAX_DECLARED_KEYS } from '../../rewrite/batch.js';
import type { Command } from '../../rewrite/command.js';
import { otherDatabase } from '../../rewrite/key-specs.js';
import type { Client } from '../client/client.js';
import { sortsByPattern } from './target.js';

/** A larger command would delay the other clients of a shared link, or pass a limit that closes it. */
export const MAX_SHARED_BYTES = 1024 * 1024;
/** Lua takes about 8,000 values in one call. */
const MAX_WORDS = 4000;
/** A larger command is not worth copying through Lua, if Redis can run it itself. */
const MAX_COPIED_BYTES = 64 * 1024;
/** A read with more words is left to the engine, which answers it with less traffic than lookups do. */
const MAX_LOOKUP_WORDS = 1024;
const PLAIN_TIMEOUT = /^\d{1,12}(\.\d{0,24})?$/;
/** The engine cannot raise the keyspace events of these commands. */
const HAS_OWN_EVENT = /^(h(p?expire|persist|getex|setex|getdel)|s\w+store)/;
/** Redis checks a function as it starts, so such a change would stop a transaction's calls of the engine halfway. */
const CHANGES_SERVER = /^(replicaof|slaveof|config\|set)$/;

/**
 * - `pass`: Redis runs the command as it is.
 * - `packed`: the engine runs it, on keys of any form.
 * - `big`: the engine runs it, on pinned keys of which some are big.
 * - `values`: the engine returns what its keys hold, and the proxy works out the reply. This never writes.
 * - `pin`: its keys need pins, and then it is routed again.
 * - `hold`: its keys need a hold, which unpacks big ones too, and then Redis runs it as it is.
 */
export type Way = 'pass' | 'packed' | 'big' | 'values' | 'pin' | 'hold';

/** Asks the gate about a command's keys. A key that the engine keeps having to read gets a pin once it is hot. */
export function permitFor(
  { session, pipeline, now, hasWaitedForRoom }: Client,
  db: number,
  frame: Frame,
  command: Command,
  target: Keys,
  node: Node,
): Permit | undefined {
  const gainsFromPin = command.rewrite?.finds === 'key' || command.valueReader !== undefined;
  // Unpacking would invalidate what a tracking client has just read. A command that is sent again has been counted.
  const warms = gainsFromPin && !session.isTracking && !pipeline.isRetrying;
  const keepsKey = mayWrite(command) && command.name !== 'del' && command.name !== 'unlink';
  return node.gate.admit(db, frame, target, now, warms, keepsKey, hasWaitedForRoom);
}

/** The way of a command whose keys have this cover. `mayUnpack` is false once an attempt to unpack them has failed. */
export function wayOf(
  client: Client,
  db: number,
  frame: Frame,
  command: Command,
  cover: Cover,
  node: Node,
  mayUnpack = true,
): Way {
  const { rewrite } = command;
  if (rewrite?.reachesAll && reachesPackedKeys(client, frame, command)) return 'packed';
  const needsHandler = rewrite?.needsHandler?.(frame) === true;
  if (cover === 'outside') return needsHandler && suitsEngine(client, frame, command) ? 'packed' : 'pass';
  // The shared pins do not last for as long as a command may block, and they are in the client's database only.
  if (command.isBlocking && command.mayBlockWith(frame))
    return cover === 'big' && mayTry(frame, command) && runsOnBig(client, db, frame, command, node)
      ? 'big'
      : 'hold';
  if (otherDatabase(command.name, frame) !== undefined) return 'hold';
  if (cover === 'plain' && !needsHandler) return 'pass';
  if (cover === 'none') {
    if (runsUnpinned(client, frame, command, node)) return 'packed';
    return wayOfRead(client, frame, command, mayUnpack) ?? 'pin';
  }
  if (runsOnBig(client, db, frame, command, node)) return 'big';
  return wayOfRead(client, frame, command, false) ?? 'hold';
}

/**
 * The way of a read that leaves its keys as they are, or undefined if it needs them plain. A few reads are better off
 * with plain keys, and go this way only if those cannot be had, which `mayUnpack` being false says.
 */
export function wayOfRead(
  client: Client,
  frame: Frame,
  command: Command,
  mayUnpack: boolean,
): 'packed' | 'values' | undefined {
  const { valueReader, rewrite } = command;
  if (command.effect !== 'read' || (command.isBlocking && command.mayBlockWith(frame))) return undefined;
  const prefersPlain = valueReader?.prefersPlain?.(frame) || raisesFalseMiss(client, command);
  if (mayUnpack && (prefersPlain || isHardToTrack(client, frame, command))) return undefined;
  const takesAnyLength = rewrite?.repeats !== undefined || valueReader?.hasOnlyNames === true;
  const isTooLarge = frame.end - frame.start > client.hub.nodes.home.engine.maxBulkBytes / 4;
  if (isTooLarge || (frame.count > MAX_WORDS && !takesAnyLength)) return undefined;
  if (valueReader) return 'values';
  return command.runsOnPacked(frame) ? 'packed' : undefined;
}

/** Redis tracks the engine's reads for the link that called it, and a restricted user's own link may not call it. */
export function tracksOnOtherLink({ session }: Client): boolean {
  return session.isTracking && session.user.reach === 'restricted';
}

export function mayWrite({ effect, runsScript }: Command): boolean {
  return effect !== 'read' || runsScript;
}

/** Whether a command changes nothing in Redis. */
export function onlyReads({ name, flags, runsScript }: Command): boolean {
  return (runsScript ? name.endsWith('_ro') : flags.has('readonly')) || /^(ping|echo|time)$/.test(name);
}

/**
 * Whether a transaction has this many keys unpacked for its reads, so that Redis can run all of it by itself. Only one
 * that writes anyway does, and only if there is room for them however large they are.
 */
export function unpacksForReads({ engine: { view } }: Node, hasWrites: boolean, keys: number): boolean {
  return (
    hasWrites && (view.maxMemory === 0 || view.usedMemory + 2 * keys * MAX_RECORD_BYTES <= view.maxMemory)
  );
}

/**
 * The way of a script or function. `wrap` gives it the prelude, which can read packed keys unless its user is
 * restricted. Keys with no pin get one first if the call `wantsPins`.
 */
export function wayOfScript(
  { session }: Client,
  cover: Cover,
  keepsToKeys: boolean,
  wantsPins = false,
): 'pass' | 'wrap' | 'pin' | 'hold' {
  const isRestricted = session.user.reach === 'restricted';
  if (cover === 'none') return wantsPins || isRestricted ? 'pin' : 'wrap';
  if (cover === 'big') return isRestricted ? 'hold' : 'wrap';
  return keepsToKeys ? 'pass' : 'wrap';
}

/** A transaction that has only such commands goes to the engine as one call, and unpacks nothing. */
export function readsPacked(client: Client, frame: Frame, command: Command, mayUnpack = true): boolean {
  if (command.name === 'ping') return true;
  return !tracksOnOtherLink(client) && wayOfRead(client, frame, command, mayUnpack) !== undefined;
}

/** Whether Redis may send a whole record for a command of this way, whose own reply is far shorter. */
export function isPartialRead({ readsPart }: Command, { inNamespace }: Keys, way: Way): boolean {
  return readsPart && inNamespace && (way === 'packed' || way === 'values');
}

export function isEngineWay(way: Way): boolean {
  return way === 'packed' || way === 'big' || way === 'values';
}

/**
 * Whether a transaction may call the engine. It runs as one user, and a restricted user cannot call the engine. So
 * Shardlet's own user runs it instead, which it may only if every command is the engine's and nothing is watched.
 */
export function mayUseEngine({ session, watch }: Client, ways: Way[]): boolean {
  return session.user.reach !== 'restricted' || (!watch && ways.length > 0 && ways.every(isEngineWay));
}

/** The ways of a transaction's commands, given the way that each would go alone. */
export function waysInTransaction(
  client: Client,
  queued: { frame: Frame; command: Command }[],
  alone: Way[],
): Way[] {
  const keepsEngine = mayUseEngine(client, alone) && !tracksOnOtherLink(client);
  if (keepsEngine && !queued.some(({ command }) => changesServer(command))) return alone;
  // No hold can stand in for a command such as KEYS, which reaches keys that it does not name.
  const reachesFar = ({ frame, command }: (typeof queued)[number]): boolean =>
    command.rewrite?.reachesAll === true && !(command.rewrite.sorts && !sortsByPattern(frame));
  return alone.map((way, at) => (isEngineWay(way) && !reachesFar(queued[at]) ? 'hold' : way));
}

export function changesServer({ name }: Command): boolean {
  return CHANGES_SERVER.test(name);
}

/** What to read, if a command of this way can go as a lookup instead, with no Lua. */
export function sourceFor(
  client: Client,
  frame: Frame,
  command: Command,
  target: Keys,
  way: Way,
  node: Node,
): Source | undefined {
  const { hub, pipeline, reader } = client;
  const { namespace, keys, slot } = target;
  if (!namespace || (way === 'pass' && !pipeline.isInFlight)) return undefined;
  if (!(command.reader || command.rewrite?.looksUp || attributeOf(frame, command))) return undefined;
  if (frame.count > MAX_LOOKUP_WORDS || node.gate.isSplit(slot) || !mayLookUp(client, node)) return undefined;
  for (let at = 1; at < keys.length; at++)
    if (hub.namespaceOf(frame, keys[at]) !== namespace) return undefined;
  const source = sourceOf(client, frame, command, target, way, node);
  if (!source) return undefined;
  // Any other command has to wait for the lookups before it. So they suit a client that mostly reads, and any read that
  // has no command behind it. A pinned key is looked up only to spare it that wait.
  const mostlyReads = pipeline.order.noteRead() || pipeline.isRetrying;
  if (way === 'pass') return pipeline.order.hasLookups ? source : undefined;
  return mostlyReads || (!pipeline.isInFlight && reader.input.length === 0) ? source : undefined;
}

function mayLookUp({ session, pipeline, watch }: Client, { engine }: Node): boolean {
  if (pipeline.isRetrying && !pipeline.looksUpAgain) return false;
  // A lookup's EXEC would end a WATCH, and Redis would track its probes.
  if (watch || session.isTracking || (session.needsOwn && session.isListening)) return false;
  // A probe that misses raises `keymiss`. Without CONFIG, nobody knows whether that event is on.
  return engine.view.plainBecause !== 'events' || engine.configured?.eventFlags.includes('m') === false;
}

/** The big collection that a read's key is thought to be, or else its namespace, unless the engine had better read it. */
export function sourceOf(
  { hub, session, now }: Client,
  frame: Frame,
  command: Command,
  { namespace, slot }: Keys,
  way: Way,
  node: Node,
): Source | undefined {
  const { sources } = hub.layouts;
  const { rewrite, reader } = command;
  const reading = rewrite?.looksUp;
  const ofSmallKeys = reading?.[0] === 'strings';
  if (way === 'values' || !namespace) return undefined;
  const big = reading && !ofSmallKeys && way !== 'pass' ? sources.ofCollection(session.db, frame) : undefined;
  if (reading && big) {
    const isListed = reading[1] !== 'one' && reading[1] !== 'many';
    if (big.kind !== reading[0] || (isListed && big.storeIn(slot).layout?.isListable === false))
      return undefined;
    // Only the engine can tell that a big key is still whole.
    return !node.engine.view.mayEvictParts && big.suits(frame, slot, now) ? big : undefined;
  }
  // A scan must have the same kind of cursor whatever form its key has, which only the engine's handler sees to.
  if (way === 'big' || rewrite?.needsHandler) return undefined;
  const source = sources.ofNamespace(session.db, namespace);
  if (!reader && !ofSmallKeys) {
    // A head answers for its key's attributes, unless the key has lost a part.
    if (node.engine.view.mayEvictParts || !attributeOf(frame, command)) return undefined;
    // A lookup would fetch the whole record for a reply of a few bytes.
    if (source.storeIn(slot).layout?.hasLongEntries) return undefined;
  }
  return way === 'pass' || source.suits(frame, slot, now) ? source : undefined;
}

export function attemptOf({ pipeline }: Client, source: Source, way: Way): Attempt {
  if (way === 'pass' && source.kind === 'strings') return 'pinned';
  return pipeline.isRetrying ? 'second' : 'first';
}

/** Whether the engine can run a command on packed keys. While Redis has to announce writes, it runs only reads so. */
export function runsUnpinned(client: Client, frame: Frame, command: Command, node: Node): boolean {
  if (command.effect !== 'read' && node.engine.view.plainBecause) return false;
  if (renamesToPlain(client, frame, command, node) || raisesFalseMiss(client, command)) return false;
  return command.runsOnPacked(frame) && suitsEngine(client, frame, command);
}

/** The engine raises the events of big collections itself, if CONFIG says which are on and its caller may publish. */
export function eventsNeedPlainKeys({ session: { user } }: Client, { engine }: Node): boolean {
  const mayPublish = user.hasAllChannels || user.reach === 'restricted';
  return engine.view.plainBecause === 'events' && !(engine.configured && mayPublish);
}

/** Whether a command is small enough to be copied into Lua and called from there. */
export function fitsLua(frame: Frame): boolean {
  return frame.count <= MAX_WORDS && frame.end - frame.start <= MAX_COPIED_BYTES;
}

/** For a command such as KEYS or SORT, which can reach keys that it does not name. */
function reachesPackedKeys({ hub }: Client, frame: Frame, { rewrite }: Command): boolean {
  return hub.member.served.length > 0 && (!rewrite?.sorts || sortsByPattern(frame));
}

/** Whether the engine, which is to run a command, may find that it has to decode much of a big list or sorted set. */
export function mayTakeLong({ rewrite, unpacksTypes }: Command, way: Way): boolean {
  if (rewrite) return rewrite.goesFar === true && isEngineWay(way);
  return way === 'values' && unpacksTypes.includes('zset');
}

/** Whether the engine can try a blocking command. It cannot always ask Redis whether a timeout is valid. */
function mayTry(frame: Frame, { name, rewrite }: Command): boolean {
  return (
    rewrite?.tries === true && PLAIN_TIMEOUT.test(frame.word(name.endsWith('mpop') ? 1 : frame.count - 1))
  );
}

/** Whether the engine should run a command on big keys, rather than have them unpacked for Redis. */
function runsOnBig(client: Client, db: number, frame: Frame, command: Command, node: Node): boolean {
  const { rewrite } = command;
  if (!rewrite || rewrite.reachesAll || !suitsEngine(client, frame, command)) return false;
  if (renamesToPlain(client, frame, command, node)) return false;
  const sources = rewrite.boundedBy ? command.keysOf(frame).slice(1, 1 + rewrite.boundedBy) : undefined;
  if (sources && areAllBig(db, frame, sources, node)) return false;
  if (command.effect === 'read' || rewrite.finds === 'key' || rewrite.renames) return true;
  const lacksEvent = node.engine.view.plainBecause === 'events' && HAS_OWN_EVENT.test(command.name);
  return !lacksEvent && !eventsNeedPlainKeys(client, node);
}

function areAllBig(db: number, frame: Frame, keys: number[], { pins }: Node): boolean {
  return keys.every((at) => pins.find(db, frame, at)?.isBig);
}

/** Whether it is costly to have Redis track the keys of a command that the engine runs. */
function isHardToTrack(client: Client, frame: Frame, command: Command): boolean {
  if (!client.session.isTracking) return false;
  // Redis 7.0 goes through all of a call's declared keys for each read in it.
  const isSlow = (client.hub.nodes.home.engine.dialect?.version ?? 0) < 702 && command.effect === 'read';
  return tracksOnOtherLink(client) || (isSlow && command.keysOf(frame).length > MAX_DECLARED_KEYS);
}

/** Whether a command's escort would raise `keymiss` for a key that is packed. */
function raisesFalseMiss({ hub }: Client, { rewrite }: Command): boolean {
  if (!rewrite?.hasEscort) return false;
  const { view, configured } = hub.nodes.home.engine;
  return view.plainBecause === 'events' && configured?.eventFlags.includes('m') === true;
}

/** Whether the engine can take the command at all. */
function suitsEngine(client: Client, frame: Frame, command: Command): boolean {
  const { rewrite } = command;
  const { engine } = client.hub.nodes.home;
  if (isHardToTrack(client, frame, command)) return false;
  const size = frame.end - frame.start;
  if (size > MAX_COPIED_BYTES && (rewrite?.replaces || size > engine.maxBulkBytes / 4)) return false;
  return frame.count <= MAX_WORDS || rewrite?.repeats !== undefined;
}

/** A big key that takes a name which must stay plain has to be unpacked. A hold does that in slices. */
function renamesToPlain({ hub, session }: Client, frame: Frame, { rewrite }: Command, node: Node): boolean {
  if (!rewrite?.renames) return false;
  return !hub.namespaceOf(frame, 2) || node.pins.find(session.db, frame, 2)?.isBig === false;
}
