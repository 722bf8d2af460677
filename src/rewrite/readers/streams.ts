// A stream is never packed, so a read of one that meets a packed key can only fail, and Redis gives that error.
// These readers are for streams that could not get a pin. Lua then runs the read, and they restore its reply's types.
import { elementsOf, Marker, textOf } from '../../resp/replies.js';
import { array, nil, type Protocol } from '../../resp/values.js';
import { Rejection, WRONG_TYPE } from './reader.js';
import type { ValueReader } from './value.js';

/** The fields of XINFO STREAM FULL that hold a list of maps. */
const LISTS_MAPS = /^(groups|consumers)$/;

function reading(retype: (reply: Buffer, protocol: Protocol) => Buffer): ValueReader {
  return {
    types: [],
    prefersPlain: () => true,
    answer() {
      throw new Rejection(WRONG_TYPE);
    },
    fromLua: (reply, { protocol }) => retype(reply, protocol),
  };
}

function orNilArray(reply: Buffer, protocol: Protocol): Buffer {
  return reply[0] === Marker.array ? reply : nil(protocol, '*');
}

function toMap(reply: Buffer, protocol: Protocol): Buffer {
  if (protocol === 2) return reply;
  const elements = elementsOf(reply);
  const isListOfMaps = (at: number): boolean =>
    at % 2 === 1 && elements[at][0] === Marker.array && LISTS_MAPS.test(textOf(elements[at - 1]));
  return array(
    elements.map((element, at) => (isListOfMaps(at) ? toMaps(element, protocol) : element)),
    '%',
  );
}

function toMaps(reply: Buffer, protocol: Protocol): Buffer {
  return array(elementsOf(reply).map((element) => toMap(element, protocol)));
}

export const streamReaders: Record<string, ValueReader> = {
  xlen: reading((reply) => reply),
  xrange: reading(orNilArray),
  xrevrange: reading(orNilArray),
  xread: reading((reply, protocol) =>
    protocol === 3 && reply[0] === Marker.array
      ? array(elementsOf(reply).flatMap(elementsOf), '%')
      : orNilArray(reply, protocol),
  ),
  // The summary starts with a count and ends with the consumers, and the other form is a list of lists.
  xpending: reading((reply, protocol) =>
    array(elementsOf(reply).map((element, at) => (at === 3 ? orNilArray(element, protocol) : element))),
  ),
  'xinfo|stream': reading(toMap),
  'xinfo|groups': reading(toMaps),
  'xinfo|consumers': reading(toMaps),
};
