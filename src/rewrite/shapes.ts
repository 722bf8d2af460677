import { type Bytes, bufferOf } from '../common/bytes.js';
import type { Frame } from '../resp/frame.js';
import { contentOf, elementsOf, Marker, numberOf, textOf } from '../resp/replies.js';
import { array, bulk, integer, type Protocol, verbatim } from '../resp/values.js';

/** Turns the reply that Redis gave into the one that the client expects. */
export type Shaper = (reply: Buffer) => Buffer;

/** Chooses a command's shaper. The engine answers in RESP2's types, which are mostly right as they are. */
export type Shape = (frame: Frame, protocol: Protocol) => Shaper | undefined;

/**
 * Makes an array, a map or a set of a listing. The listing of a big collection arrives as a count, followed by strings
 * that each hold many elements in RESP: see lua/commands/listings.lua.
 */
function listed(marker: string, elementsEach: number): Shaper {
  const header = (count: number): Buffer => bufferOf(`${marker}${count / elementsEach}\r\n`);
  return (reply) => {
    if (reply[0] !== Marker.array) return reply;
    if (reply[reply.indexOf(10) + 1] !== Marker.integer)
      return marker === '*' ? reply : Buffer.concat([header(numberOf(reply)), contentOf(reply)]);
    const [count, ...runs] = elementsOf(reply);
    return Buffer.concat([header(numberOf(count)), ...runs.map(contentOf)]);
  };
}

const toList = listed('*', 1);
const toMap = listed('%', 2);
const toSet = listed('~', 1);

const toPairs: Shaper = (reply) => {
  if (reply[0] !== Marker.array) return reply;
  const elements = elementsOf(reply);
  return array(elements.flatMap((field, index) => (index % 2 ? [] : [array([field, elements[index + 1]])])));
};

/** Lua cannot hold 64 bits, so the engine sends a large integer as text. */
const toIntegers: Shaper = (reply) => {
  if (reply[0] === Marker.array) return array(elementsOf(reply).map(toIntegers));
  return reply[0] === Marker.bulk && numberOf(reply) >= 0 ? integer(textOf(reply)) : reply;
};

/** Changes the text of a report such as INFO's, which is a verbatim string in RESP3. */
export function edited(edit: (text: Bytes) => Bytes): Shaper {
  return (reply) =>
    reply[0] === Marker.verbatim ? verbatim(edit(textOf(reply).slice(4)), 3) : bulk(edit(textOf(reply)));
}

const [NULL_BULK, NULL_ARRAY] = [bufferOf('$-1\r\n'), bufferOf('*-1\r\n')];

/** Lua has only one of RESP2's two nulls. */
export const orNullArray: Shape = () => (reply) => (reply.equals(NULL_BULK) ? NULL_ARRAY : reply);
export const asList: Shape = () => toList;
export const asMap: Shape = (_, protocol) => (protocol === 3 ? toMap : toList);
export const asSet: Shape = (_, protocol) => (protocol === 3 ? toSet : toList);
export const asPairs: Shape = (frame, protocol) =>
  protocol === 3 && frame.count === 4 ? toPairs : undefined;
export const asIntegers: Shape = () => toIntegers;
