// A stream is never packed, so a read of one that meets a packed key can only fail, and Redis gives that error.
import { Marker } from '../../resp/replies.js';
import { nil } from '../../resp/values.js';
import { NEEDS_PLAIN_KEY, Rejection } from './reader.js';
import type { ValueReader } from './value.js';

function refuse(): never {
  throw new Rejection(NEEDS_PLAIN_KEY);
}

/** Lua blurs the types in most replies about a stream, so those are left to Redis, under a pin. */
const described: ValueReader = { types: [], prefersPlain: () => true, answer: refuse, fromLua: refuse };

const ranged: ValueReader = {
  ...described,
  fromLua: (reply, { protocol }) => (reply[0] === Marker.array ? reply : nil(protocol, '*')),
};

export const streamReaders: Record<string, ValueReader> = {
  xlen: { ...described, fromLua: undefined },
  xrange: ranged,
  xrevrange: ranged,
  xread: described,
  xpending: described,
  'xinfo|stream': described,
  'xinfo|groups': described,
  'xinfo|consumers': described,
};
