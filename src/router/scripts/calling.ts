// EVAL, EVALSHA, FCALL and their read-only forms. A call takes three steps: find the program that it names, get its
// keys ready, and send it. After any wait it starts again, since pins and namespaces may have changed.
import { messageOf } from '../../common/failure.js';
import { stats } from '../../common/stats.js';
import { replyError } from '../../engine/errors.js';
import type { Node } from '../../links/node.js';
import type { Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { NEEDS_PLAIN_KEY } from '../../rewrite/readers/reader.js';
import { Twin, UnderOwnName } from '../../rewrite/scripts/functions.js';
import type { Program } from '../../rewrite/scripts/program.js';
import { Script, UnknownScript } from '../../rewrite/scripts/scripts.js';
import { toldWord } from '../../rewrite/scripts/told.js';
import type { Client } from '../client/client.js';
import type { Kind } from '../client/order.js';
import type { Wait } from '../commands/special.js';
import { sendHeld } from '../pinning/holds.js';
import { pin } from '../pinning/pinning.js';
import { again } from '../retrying/again.js';
import { DEMOTED } from '../retrying/redirects.js';
import { route } from '../routing/route.js';
import { CROSS_SLOT, RESERVED, Target } from '../routing/target.js';
import { wayOfScript } from '../routing/ways.js';
import {
  cachedProgram,
  findProgram,
  hasBody,
  mayWriteUnmarked,
  needsPrelude,
  onlyReads,
  replyOf,
} from './programs.js';
import { reasonsToRerun, rerunOf } from './reruns.js';
import { cannotMute, mayAskProxy, mayUnpack, unpackAhead } from './unpacking.js';

/** The errors with which Redis refuses to have a key unpacked. */
const WRITES_REFUSED = /^(NOREPLICAS|MISCONF|READONLY|OOM) /;
const MAX_UNNAMED_BYTES = 64 * 1024;

/** One call, and what has been settled for it so far. */
interface Call {
  program: Program;
  /** The primary on which the program was found. */
  node: Node;
  /** Redis has refused to have its keys pinned, so the prelude reads them packed. */
  goesUnpinned?: boolean;
  /** The big keys that it may need plain have been unpacked. */
  hasUnpackedAhead?: boolean;
}

const target = new Target();
let lastFence = 0;
/** The size of the calls that roomFor() has let each client send since it last had nothing in flight. */
const unnamedBytes = new WeakMap<Client, number>();

export function runProgram(client: Client, frame: Frame, command: Command): Wait {
  const { hub } = client;
  const node = hub.nodes.at(target.read(hub, frame, command).slot);
  if (!node.gate.hasLease(client.now))
    return again(client, frame, command, node.gate.renewLease(), runProgram);
  if (!needsPrelude(client, frame)) return route(client, frame, command);
  if (target.isReserved) return client.refuse(RESERVED);
  if (target.isCrossSlot) return client.reply(error(CROSS_SLOT));
  const program = rerunOf(client)?.wasMissing ? undefined : cachedProgram(client, frame, command, node);
  if (program) return prepare(client, frame, command, { program, node });
  const finding = findProgram(client, frame, command, node);
  return again(client, frame, command, finding, async (_, kept) => {
    const found = await finding;
    // A script that does not compile reaches no key, and Redis has the error for it.
    return found ? resume(client, kept, command, { program: found, node }) : route(client, kept, command);
  });
}

/** Goes on with a call after a wait. */
function resume(client: Client, frame: Frame, command: Command, call: Call): Wait {
  const node = client.hub.nodes.at(target.read(client.hub, frame, command).slot);
  // On a Cluster, the slot may have gone to a primary that has other libraries.
  if (call.node !== node) return runProgram(client, frame, command);
  return prepare(client, frame, command, call);
}

function after(ready: Promise<unknown>, client: Client, frame: Frame, command: Command, call: Call): Wait {
  return again(client, frame, command, ready, (_, kept) => resume(client, kept, command, call));
}

/** Gets the declared keys ready, and then sends the call as it is or wrapped. `target` has its keys. */
function prepare(client: Client, frame: Frame, command: Command, call: Call): Wait {
  const { session } = client;
  const { program, node } = call;
  const isRestricted = session.user.reach === 'restricted';
  // To pin a key is to write, so a call that only reads asks for pins only once its keys are hot.
  const staysPacked = onlyReads(command, program) && !isRestricted && !program.traits.keepsState;
  const warms = staysPacked && !session.isTracking;
  const permit = node.gate.admit(
    session.db,
    frame,
    target,
    client.now,
    warms,
    !staysPacked,
    client.hasWaitedForRoom,
  );
  if (!permit) return after(node.gate.renewLease(), client, frame, command, call);
  const wantsPins = !staysPacked && !call.goesUnpinned && !(program instanceof UnknownScript);
  const way = wayOfScript(client, permit.cover, program.traits.keepsToKeys === true, wantsPins);
  if (way === 'pin') {
    const pinning = pin(client, node, [{ db: session.db, frame, command, target }]).catch((cause) => {
      const hasFailedOver = client.hub.clustered && DEMOTED.test(messageOf(cause));
      if (hasFailedOver || !WRITES_REFUSED.test(messageOf(cause))) throw cause;
      if (isRestricted) throw refusalToStart(command, program, cause);
      call.goesUnpinned = true;
    });
    return after(pinning, client, frame, command, call);
  }
  if (way === 'pass') return pass(client, frame, command, call);
  const room = staysPacked || program.traits.keepsToKeys ? undefined : roomFor(client, frame, node);
  if (room) return after(room, client, frame, command, call);
  if (mayWriteUnmarked(client, node))
    return after(node.scripts.expectUnmarkedWrites(), client, frame, command, call);
  if (way === 'hold') return sendUnderHold(client, frame, command, call);
  const mayWriteBigKeys = permit.cover === 'big' && !staysPacked;
  const needsAllPlain = cannotMute(client, node);
  if (mayWriteBigKeys && !call.hasUnpackedAhead && (needsAllPlain || mayUnpack(program, frame))) {
    const kept = frame.keep();
    const unpacking = client.settle().then(() => unpackAhead(kept, program, node, session.db, needsAllPlain));
    return after(unpacking, client, kept, command, { ...call, hasUnpackedAhead: true });
  }
  node.gate.noteGrowth(frame, command);
  return send(client, frame, command, call, permit);
}

/**
 * What a call must wait for near `maxmemory`, if it may write keys that it has not declared. Those take no pin, and count
 * as waiting to be packed only once a reply has named them. So a client has only a few such calls in flight.
 */
function roomFor(client: Client, frame: Frame, { backlog }: Node): Promise<unknown> | undefined {
  if (!backlog.isTight) return undefined;
  if (backlog.isFull && !client.hasWaitedForRoom) return backlog.waitForRoom();
  const inFlight = client.pipeline.isInFlight ? (unnamedBytes.get(client) ?? 0) : 0;
  if (inFlight > MAX_UNNAMED_BYTES) return client.settle();
  unnamedBytes.set(client, inFlight + frame.end - frame.start);
  return undefined;
}

/** A restricted user's prelude cannot read a packed key, so its call ends where Redis refuses to have one unpacked. */
function refusalToStart(command: Command, program: Program, cause: unknown): unknown {
  if (onlyReads(command, program)) return replyError(NEEDS_PLAIN_KEY);
  const declaresWrites = !(program instanceof Script) || program.source.startsWith('#!');
  // Redis would not have started that one either. A script with no flags may or may not write.
  return declaresWrites ? cause : replyError(`${messageOf(cause)} ${NEEDS_PLAIN_KEY.replace('ERR ', '')}`);
}

/** Passes on as it is a script that keeps to its keys, which are all plain. */
function pass(client: Client, frame: Frame, command: Command, call: Call): Wait {
  const { node } = call;
  const script = call.program as Script;
  if (hasBody(command)) script.isLoadedAsItIs = true;
  if (!script.isLoadedAsItIs) return after(node.scripts.loadAsItIs(script), client, frame, command, call);
  node.gate.noteGrowth(frame, command);
  return route(client, frame, command);
}

/** A restricted user's prelude cannot open shards, so its big collections are unpacked first. */
function sendUnderHold(client: Client, request: Frame, command: Command, call: Call): Wait {
  const sendNow = (frame: Frame, permit: Permit): Wait => {
    target.read(client.hub, frame, command);
    return send(client, frame, command, call, permit);
  };
  return sendHeld(client, request, command, call.node, sendNow, runProgram);
}

/** Whether a run is likely enough to meet a key that it must leave to the proxy, to be worth keeping others back for. */
function mayGiveUp(client: Client, frame: Frame, command: Command, call: Call): boolean {
  const { session } = client;
  const { program, node } = call;
  const { usedMemory, maxMemory, eviction } = node.engine.view;
  if (session.user.reach === 'restricted' || program.traits.keepsState) return false;
  // A cache is always nearly full, and makes room for a write.
  const mayBeFull = eviction === 'none' && maxMemory > 0 && usedMemory > maxMemory * 0.9;
  const mayNotWrite = onlyReads(command, program) || call.goesUnpinned || mayBeFull;
  return (
    mayNotWrite || cannotMute(client, node) || mayUnpack(program, frame) || mayAskProxy(program, frame, node)
  );
}

/** The calls that may follow one which can come back unrun: those that Redis would send back together with it. */
function kindOf({ hub }: Client, frame: Frame, command: Command, program: Program): Kind {
  const comesWith = (program instanceof Twin && program.library) || program.form.id;
  if (hub.clustered) return target.keys.length > 1 ? undefined : `${comesWith} ${frame.word(3)}`;
  // If EVALSHA comes back too late to be sent again, NOSCRIPT is a reply that its client is ready for.
  return command.name.startsWith('evalsha') ? undefined : comesWith;
}

function send(client: Client, frame: Frame, command: Command, call: Call, permit: Permit): Wait {
  const { hub, session, pipeline } = client;
  const { program, node } = call;
  const { form } = program;
  const rerun = rerunOf(client);
  const isFenced = rerun !== undefined || mayGiveUp(client, frame, command, call);
  const link = session.scriptLink(node);
  // Whether a run gives up depends on the keys that it reaches, so nothing may follow it, not even the same script.
  const kind = isFenced ? `gives up ${++lastFence}` : kindOf(client, frame, command, program);
  if (!pipeline.admits(link, target.slot, kind)) return after(client.settle(), client, frame, command, call);
  const told = toldWord(node.engine.view.scriptContext, {
    db: session.db,
    isRestricted: session.user.reach === 'restricted',
    mayGiveUp: isFenced,
    declaredMayBePacked: permit.cover === 'big' || permit.cover === 'none',
    namesWrittenKeys: node.backlog.isTight,
    answers: rerun?.answers,
  });
  // A script goes by its digest, and with its text only once Redis has turned out not to have it.
  const wasMissing = rerun?.wasMissing === true;
  const sendsText = wasMissing && form.text !== undefined && !command.name.startsWith('evalsha');
  const isUnknown =
    program instanceof Twin ? program.library === undefined : program instanceof UnknownScript;
  const mayBeMissing =
    !isUnknown && !(program instanceof UnderOwnName) && (!wasMissing || program instanceof Twin);
  stats.rewrittenCommands++;
  if (program instanceof Script) node.scripts.noteCall(program);
  const bytes = program.callFor(frame, command, told, sendsText);
  const sentBytes = frame.end - frame.start;
  const slot = pipeline.enqueue(link, permit, bytes, 1, (reply) =>
    replyOf(client, node, { program, form, bytes: sentBytes }, reply),
  );
  slot.original = frame.bytes;
  slot.retryOn = reasonsToRerun(mayBeMissing && (form.text ? 'script' : 'function'), hub.clustered);
  return undefined;
}
