import { bufferOf } from '../../common/bytes.js';
import { library } from '../../engine/bundle.js';
import { listLibraries } from '../../engine/client-libraries.js';
import { LIBRARY } from '../../format/names.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { splitInline } from '../../resp/inline.js';
import { elementsOf, isError, Marker, textOf } from '../../resp/replies.js';
import { encodeCommand, OK } from '../../resp/values.js';
import { TWIN_PREFIX } from '../../rewrite/scripts/libraries.js';
import type { Client } from '../client/client.js';
import { verbatimStep } from './send.js';
import type { Step } from './special.js';

/** Clients neither see Shardlet's function library nor touch it. */
export function refuseCall(_: Client, frame: Frame): string | undefined {
  return frame.option(1).startsWith(`${LIBRARY}_`) ? 'ERR Function not found' : undefined;
}

export function refuseDelete(_: Client, frame: Frame): string | undefined {
  return frame.option(2) === LIBRARY ? 'ERR Library not found' : undefined;
}

/** The name in the first line of the library that a FUNCTION LOAD has, or several if Redis is going to reject it. */
export function libraryNamesIn(frame: Frame): string[] {
  const code = frame.slice(frame.count - 1);
  const words = splitInline(code.toString('latin1', 0, Math.max(code.indexOf(10), 0))) ?? [];
  return words.flatMap((word) => /^name=(.*)/is.exec(word)?.[1] ?? []);
}

export function refuseLoad(_: Client, frame: Frame): string | undefined {
  const isOurs = libraryNamesIn(frame).some((name) => name.toLowerCase() === LIBRARY);
  return isOurs ? `ERR Shardlet: the library name '${LIBRARY}' is reserved` : undefined;
}

/** Keeps proxies from wrapping a library during a client's change, which they could otherwise undo. */
async function inTurn({ hub }: Client, node: Node, { commands, merge }: Step): Promise<Step> {
  if (!hub.member.hasNamespaces) return { commands, merge };
  const endChange = await node.functions.beginChange();
  return {
    commands,
    merge(replies) {
      endChange();
      return merge(replies);
    },
  };
}

/** A library is wrapped as it loads, since wrapping it later would reset its Lua variables. */
export async function loadStep(client: Client, frame: Frame, node: Node): Promise<Step> {
  if (!client.hub.member.hasNamespaces) return verbatimStep(frame);
  client.hub.commands.scriptsOf(node);
  const form = await node.functions.formToLoad(frame.word(frame.count - 1));
  const command = encodeCommand([...frame.slices(0).slice(0, -1), bufferOf(form)]);
  // If another library has a function of the same name, Redis may complain of the twin.
  const merge = ([reply]: Buffer[]): Buffer =>
    isError(reply) ? bufferOf(reply.toString('latin1').replace(TWIN_PREFIX, '')) : reply;
  return inTurn(client, node, { commands: [command], merge });
}

export function deleteStep(client: Client, frame: Frame, node: Node): Promise<Step> {
  return inTurn(client, node, verbatimStep(frame));
}

/** Deletes each library but Shardlet's, which has the roster. `queued` names those that its transaction loads first. */
export async function flushStep(
  client: Client,
  frame: Frame,
  node: Node,
  queued: string[] = [],
): Promise<Step> {
  if (
    frame.count > 3 ||
    !['', 'sync', 'async'].includes(frame.option(2)) ||
    (frame.word(2) === '' && frame.count === 3)
  )
    return verbatimStep(frame);
  const listed = await listLibraries(node.engine.primary.control);
  const names = new Set([...listed.map(({ name }) => name), ...queued]);
  const deletions = [...names].map((name) => encodeCommand(['FUNCTION', 'DELETE', name]));
  return inTurn(client, node, {
    commands: [encodeCommand(['PING']), ...deletions],
    merge: (replies) => replies.find((reply) => isError(reply) && !textOf(reply).includes('not found')) ?? OK,
  });
}

/** A payload may hold a library of Shardlet's name, so Shardlet's is taken out first and put back after. */
export function restoreStep(client: Client, frame: Frame, node: Node): Promise<Step> {
  return inTurn(client, node, {
    commands: [
      encodeCommand(['MULTI']),
      encodeCommand(['FUNCTION', 'DELETE', LIBRARY]),
      frame.bytes,
      encodeCommand(['FUNCTION', 'LOAD', 'REPLACE', library]),
      encodeCommand(['EXEC']),
    ],
    merge: (replies) =>
      replies.find(isError) ?? (replies[4][0] === Marker.array ? elementsOf(replies[4])[1] : replies[4]),
  });
}
