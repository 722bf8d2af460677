import { library } from '../../engine/bundle.js';
import { LIBRARY } from '../../format/names.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { splitInline } from '../../resp/inline.js';
import { elementsOf, isError, Marker, textOf } from '../../resp/replies.js';
import { encodeCommand, OK } from '../../resp/values.js';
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

export function refuseLoad(_: Client, frame: Frame): string | undefined {
  const code = frame.slice(frame.count - 1);
  const words = splitInline(code.toString('latin1', 0, Math.max(code.indexOf(10), 0))) ?? [];
  const isOurs = words.some((word) => word.toLowerCase() === `name=${LIBRARY}`);
  return isOurs ? `ERR Shardlet: the library name '${LIBRARY}' is reserved` : undefined;
}

/** Deletes each of the other libraries, since Shardlet's has the roster. */
export async function flushStep(_: Client, frame: Frame, node: Node): Promise<Step> {
  if (
    frame.count > 3 ||
    !['', 'sync', 'async'].includes(frame.option(2)) ||
    (frame.word(2) === '' && frame.count === 3)
  )
    return verbatimStep(frame);
  const listed = (await node.engine.primary.control.call('FUNCTION', 'LIST')) as string[][];
  const deletions = listed
    .filter(([, name]) => name !== LIBRARY)
    .map(([, name]) => encodeCommand(['FUNCTION', 'DELETE', name]));
  return {
    commands: [encodeCommand(['PING']), ...deletions],
    merge: (replies) => replies.find((reply) => isError(reply) && !textOf(reply).includes('not found')) ?? OK,
  };
}

/** A payload may hold a library of Shardlet's name, so Shardlet's is taken out first and put back after. */
export function restoreStep(_: Client, frame: Frame): Step {
  return {
    commands: [
      encodeCommand(['MULTI']),
      encodeCommand(['FUNCTION', 'DELETE', LIBRARY]),
      frame.bytes,
      encodeCommand(['FUNCTION', 'LOAD', 'REPLACE', library]),
      encodeCommand(['EXEC']),
    ],
    merge: (replies) =>
      replies.find(isError) ?? (replies[4][0] === Marker.array ? elementsOf(replies[4])[1] : replies[4]),
  };
}
