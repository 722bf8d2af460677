import { bufferOf } from '../common/bytes.js';
import type { Frame } from '../resp/frame.js';
import { contentOf, elementsOf, Marker, numberOf, textOf } from '../resp/replies.js';
import { array, integer, type Protocol } from '../resp/values.js';

/** Turns the reply that Redis gave into the one that the client expects. */
export type Shaper = (reply: Buffer) => Buffer;

/** Chooses a command's shaper. The engine answers in RESP2's types, which are mostly right as they are. */
export type Shape = (frame: Frame, protocol: Protocol) => Shaper | undefined;

function retyped(marker: string, elementsEach: number): Shaper {
  return (reply) =>
    reply[0] === Marker.array
      ? Buffer.concat([bufferOf(`${marker}${numberOf(reply) / elementsEach}\r\n`), contentOf(reply)])
      : reply;
}

const toMap = retyped('%', 2);
const toSet = retyped('~', 1);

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

export const asMap: Shape = (_, protocol) => (protocol === 3 ? toMap : undefined);
export const asSet: Shape = (_, protocol) => (protocol === 3 ? toSet : undefined);
export const asPairs: Shape = (frame, protocol) =>
  protocol === 3 && frame.count === 4 ? toPairs : undefined;
export const asIntegers: Shape = () => toIntegers;
