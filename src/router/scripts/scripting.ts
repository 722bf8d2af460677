import { bufferOf, NO_BYTES } from '../../common/bytes.js';
import { messageOf } from '../../common/failure.js';
import { stats } from '../../common/stats.js';
import type { Node } from '../../links/node.js';
import type { Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, Marker, numberOf, textOf } from '../../resp/replies.js';
import { array, bulk, bulkText, encodeCommand, error } from '../../resp/values.js';
import { Writer } from '../../resp/writer.js';
import type { Command } from '../../rewrite/command.js';
import { countAt } from '../../rewrite/key-specs.js';
import { digestIn, digestOf, NO_DIGEST, type Script } from '../../rewrite/scripts.js';
import type { Client } from '../client/client.js';
import { agreed, verbatimStep } from '../commands/send.js';
import type { Step, Wait } from '../commands/special.js';
import { sendHeld } from '../pinning/holds.js';
import { pin } from '../pinning/pinning.js';
import { again, REDIRECTED } from '../retrying/again.js';
import { route } from '../routing/route.js';
import { CROSS_SLOT, RESERVED, Target } from '../routing/target.js';
import { wayOfScript } from '../routing/ways.js';
import { mayUnpack, unpackAhead } from './unpacking.js';

/** A script that may not write gives up with this when it meets a packed key: the database, and the key in hex. */
export const NEEDS_UNPACKING = /^SHARDLET-UNPACK (\d+) ([\da-f]*) /;
export const NOT_UNPACKED = error(
  'ERR Shardlet: the script reached a packed key that it did not declare, and it may not write to unpack it',
);
const NO_SCRIPT = /^NOSCRIPT No matching script/;
const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join('|'));
/** By whether the script may be missing, and whether this is a Cluster. */
const RETRIED = [
  [NEEDS_UNPACKING, anyOf(NEEDS_UNPACKING, REDIRECTED)],
  [anyOf(NEEDS_UNPACKING, NO_SCRIPT), anyOf(NEEDS_UNPACKING, NO_SCRIPT, REDIRECTED)],
];

const target = new Target();
let lastFence = 0;
/** All calls are made in one slab, and most end with the same argument. */
const calls = new Writer(128 * 1024);
let told = { flags: '', context: '', bytes: NO_BYTES };

function hasBody(command: Command): boolean {
  return command.name === 'eval' || command.name === 'eval_ro';
}

/** Whether a script needs the prelude. With a bad number of keys, Redis runs nothing. */
export function needsPrelude(client: Client, frame: Frame): boolean {
  return client.hub.member.hasNamespaces && (countAt(frame, 2) ?? frame.count) <= frame.count - 3;
}

/** The call of the wrapped script, with the argument that lua/entry/prelude.lua takes. */
function callOf(
  client: Client,
  frame: Frame,
  command: Command,
  node: Node,
  flags: string,
  script: Script,
  byDigest: boolean,
): Buffer {
  const { count } = frame;
  const { scriptContext } = node.engine.view;
  let opening = byDigest ? script.opening : undefined;
  if (opening?.name !== command.name || opening.count !== count) {
    const name = `${byDigest ? 'EVALSHA' : 'EVAL'}${command.name.endsWith('_ro') ? '_RO' : ''}`;
    const source = byDigest
      ? script.is.wrapped
      : client.hub.commands.scriptsOf(node).sourceOf(script, frame.slice(1));
    const start = bufferOf(`*${count + (script.is.code === undefined ? 1 : 2)}\r\n${bulkText(name)}`);
    opening = { name: command.name, count, bytes: Buffer.concat([start, bulk(source)]) };
    if (byDigest) script.opening = opening;
  }
  if (told.flags !== flags || told.context !== scriptContext)
    told = { flags, context: scriptContext, bytes: bulk(scriptContext + flags) };
  calls.append(opening.bytes);
  calls.append(frame.buffer, frame.endOf(1) + 2, frame.end);
  if (script.is.code !== undefined) calls.text(bulkText(script.is.code));
  calls.append(told.bytes);
  return calls.take();
}

function flagsFor({ session }: Client, db: number, hasBigKeys: boolean, mayWait = false): string {
  const role = session.user.reach === 'restricted' ? 'r' : mayWait ? 'w' : 'u';
  return ` ${db} ${hasBigKeys ? 'b' : 'd'}${role}`;
}

/** What lua/entry/told.lua takes. */
export function toldFor(client: Client, node: Node, db: number): string {
  return node.engine.view.scriptContext + flagsFor(client, db, true);
}

/** In a transaction nothing can be sent again, so EVAL goes with its body. */
export async function scriptStep(
  client: Client,
  frame: Frame,
  command: Command,
  node: Node,
  db: number,
  hasBigKeys: boolean,
): Promise<Step> {
  const body = hasBody(command) ? frame.slice(1) : undefined;
  const script = await client.hub.commands.scriptsOf(node).resolve(digestIn(frame, hasBody(command)), body);
  if (script.is.keepsToKeys && !hasBigKeys) return verbatimStep(frame);
  if (body) await node.scripts.keep(script, body);
  if (hasBigKeys) await unpackAhead(frame, script, node, db);
  return {
    commands: [callOf(client, frame, command, node, flagsFor(client, db, hasBigKeys), script, !body)],
    merge: ([reply]) =>
      isError(reply) && NEEDS_UNPACKING.test(textOf(reply)) ? NOT_UNPACKED : script.shape(reply),
  };
}

/** EVAL and EVALSHA, and their read-only forms. */
export function runScript(client: Client, frame: Frame, command: Command): Wait {
  const { hub } = client;
  const node = hub.nodes.at(target.read(hub, frame, command).slot);
  if (!node.gate.hasLease(client.now))
    return again(client, frame, command, node.gate.renewLease(), runScript);
  if (!needsPrelude(client, frame)) return route(client, frame, command);
  if (target.isReserved) return client.refuse(RESERVED);
  if (target.isCrossSlot) return client.reply(error(CROSS_SLOT));
  const script = node.scripts.cached(frame, hasBody(command));
  if (script) return send(client, frame, command, node, script);
  const body = hasBody(command) ? frame.slice(1) : undefined;
  const resolving = hub.commands.scriptsOf(node).resolve(digestIn(frame, hasBody(command)), body);
  return again(client, frame, command, resolving, async (_, kept) => {
    const resolved = await resolving;
    if (resolved.is.wrapped !== NO_DIGEST) return runScript(client, kept, command);
    target.read(hub, kept, command);
    return send(client, kept, command, node, resolved, 'unpinned');
  });
}

/** `held` is the permit of a hold that keeps all of its keys plain, or `unpinned` if the prelude may meet them packed. */
function send(
  client: Client,
  frame: Frame,
  command: Command,
  node: Node,
  script: Script,
  held?: Permit | 'unpinned',
  isPrepared = false,
): Wait {
  const { hub, session } = client;
  const { db } = session;
  const permit = typeof held === 'object' ? held : node.gate.admit(db, frame, target, client.now);
  if (!permit) return again(client, frame, command, node.gate.renewLease(), runScript);
  const cover = held === 'unpinned' ? 'big' : permit.cover;
  const way = held ? 'wrap' : wayOfScript(client, cover, script.is.keepsToKeys === true);
  if (way === 'pin') {
    let isRefused = false;
    // While Redis refuses writes nothing can be unpacked, but the prelude can still read packed keys.
    const pinning = pin(client, node, [{ db, frame, command, target }]).catch((cause) => {
      isRefused = /^(NOREPLICAS|MISCONF) /.test(messageOf(cause)) && session.user.reach !== 'restricted';
      if (!isRefused) throw cause;
    });
    return again(client, frame, command, pinning, (_, kept) => {
      if (!isRefused) return runScript(client, kept, command);
      target.read(hub, kept, command);
      return send(client, kept, command, node, script, 'unpinned');
    });
  }
  if (way === 'hold') return runHeld(client, frame, command, node, script);
  if (!held) node.gate.noteGrowth(frame, command);
  if (way === 'pass') return route(client, frame, command);
  const mayWait = mayUnpack(script, frame);
  const isUnkept = script.is.keepsToKeys && hasBody(command) && !script.isKept;
  if (!isPrepared && ((mayWait && cover === 'big' && !held) || isUnkept))
    return sendPrepared(client, frame.keep(), command, node, script, held);
  // EVAL goes by digest when Redis is thought to have the script, and comes back if it has not.
  const mayMiss = hasBody(command) && script.loaded && !client.pipeline.isRetrying;
  const sendsBody = hasBody(command) && !mayMiss;
  // Or each call of a first burst would carry the whole prelude.
  if (sendsBody && client.pipeline.isInFlight)
    return again(client, frame, command, client.settle(), runScript);
  const { usedMemory, maxMemory, eviction } = node.engine.view;
  // A cache is always nearly full, and makes room for a write.
  const mayBeFull = eviction === 'none' && maxMemory > 0 && usedMemory > maxMemory * 0.9;
  const mayGiveUp = command.name.endsWith('_ro') || script.is.isReadOnly || mayBeFull || mayWait;
  const link = session.scriptLink(node);
  const isFenced = mayMiss || (hub.clustered && target.keys.length <= 1);
  const kind =
    isFenced && !(hub.clustered && target.keys.length > 1)
      ? `${script.digest}${hub.clustered ? frame.word(3) : ''}`
      : undefined;
  // Whether it comes back depends on the keys that it reaches, so no command may follow it, not even the same script.
  if (!client.pipeline.admits(link, target.slot, mayGiveUp ? `gives up ${++lastFence}` : kind))
    return again(client, frame, command, client.settle(), runScript);
  stats.rewrittenCommands++;
  const call = callOf(
    client,
    frame,
    command,
    node,
    flagsFor(client, db, cover === 'big', mayWait),
    script,
    !sendsBody,
  );
  const slot = client.pipeline.enqueue(link, permit, call, 1, (reply) => {
    if (sendsBody) script.loaded = true;
    return script.shape(reply);
  });
  slot.original = frame.bytes;
  slot.retryOn = RETRIED[Number(mayMiss)][Number(hub.clustered)];
  return undefined;
}

async function sendPrepared(
  client: Client,
  frame: Frame,
  command: Command,
  node: Node,
  script: Script,
  held?: Permit | 'unpinned',
): Promise<void> {
  await client.settle();
  if (hasBody(command)) await node.scripts.keep(script, frame.slice(1));
  if (held) return again(client, frame, command, Promise.resolve(), runScript);
  await again(client, frame, command, unpackAhead(frame, script, node, client.session.db), () => {
    target.read(client.hub, frame, command);
    return send(client, frame, command, node, script, undefined, true);
  });
}

/** A restricted user's prelude cannot open shards, so its big collections are unpacked first. */
function runHeld(client: Client, request: Frame, command: Command, node: Node, script: Script): Wait {
  const run = (frame: Frame, permit: Permit): Wait => {
    target.read(client.hub, frame, command);
    return send(client, frame, command, node, script, permit);
  };
  return sendHeld(client, request, command, node, run, runScript);
}

/** SCRIPT LOAD loads the script itself, for Redis's verdict and digest, and its wrapped form. */
export async function loadStep(client: Client, frame: Frame, node: Node): Promise<Step> {
  if (!client.hub.member.hasNamespaces) return verbatimStep(frame);
  const body = frame.slice(2);
  const script = await client.hub.commands.scriptsOf(node).resolve(digestOf(body), body);
  return {
    commands: [frame.bytes, encodeCommand(['SCRIPT', 'LOAD', node.scripts.sourceOf(script, body)])],
    merge: agreed,
  };
}

export async function existsStep(client: Client, frame: Frame, node: Node): Promise<Step> {
  if (!client.hub.member.hasNamespaces) return verbatimStep(frame);
  const scripts = await Promise.all(
    frame.slices(2).map((_, index) => client.hub.commands.scriptsOf(node).resolve(frame.option(index + 2))),
  );
  // A script that keeps to its keys runs in both forms, and after a direct SCRIPT FLUSH one may be missing.
  const digests = scripts.flatMap(({ is, digest }) => [is.keepsToKeys ? digest : is.wrapped, is.wrapped]);
  const both = (found: Buffer[]): Buffer[] => scripts.map((_, at) => found[2 * at + numberOf(found[2 * at])]);
  return {
    commands: [encodeCommand(['SCRIPT', 'EXISTS', ...digests])],
    merge(replies) {
      const reply = agreed(replies);
      return reply[0] === Marker.array ? array(both(elementsOf(reply))) : reply;
    },
  };
}
