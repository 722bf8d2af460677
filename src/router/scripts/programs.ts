// What a call of a script or function needs whether it is alone or in a transaction: its program, and its reply.
import { bufferOf, hasAt } from '../../common/bytes.js';
import { KEY_BYTES } from '../../links/backlog.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, Marker, numberOf, textOf } from '../../resp/replies.js';
import { frameOf } from '../../resp/requests.js';
import { nil } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { countAt } from '../../rewrite/key-specs.js';
import { functionNameIn, Twin, UnderOwnName } from '../../rewrite/scripts/functions.js';
import type { Form, Program } from '../../rewrite/scripts/program.js';
import type { Client } from '../client/client.js';
import { Target } from '../routing/target.js';

/** shadow.finish in lua/scripts/shadow.lua starts an array of two or three with this. */
const DECODED = bufferOf('+SHARDLET-DECODED\r\n');
const SHORT_HEADER_BYTES = 4;

export function hasBody({ name }: Command): boolean {
  return name === 'eval' || name === 'eval_ro';
}

export function callsFunction({ name }: Command): boolean {
  return name === 'fcall' || name === 'fcall_ro';
}

export function onlyReads({ name }: Command, { traits }: Program): boolean {
  return traits.isReadOnly === true || name.endsWith('_ro');
}

/** Whether a call may meet a packed key. With a bad number of keys, Redis runs nothing. */
export function needsPrelude(client: Client, frame: Frame): boolean {
  return client.hub.member.hasNamespaces && (countAt(frame, 2) ?? frame.count) <= frame.count - 3;
}

/** Whether the engine must first be told that this client's scripts cannot mark their writes for BCAST trackers. */
export function mayWriteUnmarked({ session: { user }, now }: Client, { engine, scripts }: Node): boolean {
  const mayPublish = user.hasAllChannels && user.reach !== 'restricted';
  return !mayPublish && engine.view.plainBecause !== undefined && now >= scripts.expectsUnmarkedUntil;
}

/** Whether the user's ACL may allow a function by its name, as `+fcall|name` does, and so deny its twin. */
function namesFunctions({ session: { user } }: Client): boolean {
  if (user.reach !== 'restricted') return false;
  return user.selectorsByNode.flat().some(({ commands }) => /\+fcall(_ro)?\|/i.test(commands));
}

export function cachedProgram(
  client: Client,
  frame: Frame,
  command: Command,
  node: Node,
): Program | undefined {
  if (!callsFunction(command)) return node.scripts.cached(frame, hasBody(command));
  // Only a missing twin shows that a library is no longer wrapped, so a call under another name looks each time.
  return namesFunctions(client) ? undefined : node.functions.cached(frame);
}

/** Asks Redis about the program that a call names. Unset for a script that does not compile. */
export async function findProgram(
  client: Client,
  frame: Frame,
  command: Command,
  node: Node,
): Promise<Program | undefined> {
  const scripts = client.hub.commands.scriptsOf(node);
  if (hasBody(command)) return scripts.add(frame.slice(1), 'EVAL');
  if (!callsFunction(command)) return scripts.find(frame.option(1));
  const name = functionNameIn(frame);
  // The client's earlier commands may load or delete the library.
  await client.settle();
  const program = await node.functions.find(name);
  if (!(program instanceof Twin && namesFunctions(client))) return program;
  return new UnderOwnName(program);
}

/** Counts a read of each of these keys, which are given as a database and a name in turn. A hot one gets a pin. */
function warm(client: Client, node: Node, listed: Buffer[]): void {
  const { hub, session } = client;
  // Unpacking would invalidate what a tracking client has just read.
  if (session.isTracking || session.user.reach === 'restricted') return;
  for (let at = 0; at + 1 < listed.length; at += 2) {
    const read = frameOf(['TYPE', textOf(listed[at + 1])]);
    const command = hub.catalog.find(read);
    if (command)
      node.gate.admit(numberOf(listed[at]), read, new Target().read(hub, read, command), Date.now(), true);
  }
}

/** Lists for packing the keys that a call of so many bytes has written without declaring them. They are given as for warm(). */
function noteWritten({ backlog }: Node, listed: Buffer[], bytes: number): void {
  const bytesAKey = KEY_BYTES + (2 * bytes) / listed.length;
  for (let at = 0; at + 1 < listed.length; at += 2)
    backlog.noteGrowth(numberOf(listed[at]), textOf(listed[at + 1]), bytesAKey);
}

/** A call of a form of a program, and the size of the client's command. */
interface SentCall {
  program: Program;
  form: Form;
  bytes: number;
}

/** The client's reply, from Redis's to a call. */
export function replyOf(
  client: Client,
  node: Node,
  { program, form, bytes }: SentCall,
  given: Buffer,
): Buffer {
  const reply = program instanceof UnderOwnName ? program.unmarked(given, client.session.protocol) : given;
  if (reply[0] !== Marker.array || !hasAt(reply, SHORT_HEADER_BYTES, DECODED))
    return program.shape(reply, form);
  const [, lists, own] = elementsOf(reply);
  if (lists?.[0] !== Marker.array) return reply;
  const [decoded = [], written = []] = elementsOf(lists).map((list) =>
    list[0] === Marker.array ? elementsOf(list) : [],
  );
  warm(client, node, decoded);
  noteWritten(node, written, bytes);
  return own ? program.shape(own, form) : nil(client.session.protocol);
}
