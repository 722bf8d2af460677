import { expect, test } from 'vitest';
import { bufferOf } from '../../src/common/bytes.js';
import { pack, unpack } from '../../src/resp/message-pack.js';
import { ownClient, ownRedis } from '../faults/fixtures.js';
import { ALL_BYTES } from '../support/compaction.js';

test("a value comes back the same from Redis's own MessagePack, at each size where its form changes", async () => {
  const direct = await ownClient((await ownRedis()).port);
  const edges = [0, 4, 5, 7, 8, 15, 16, 31, 32, 53].flatMap((bits) => [2 ** bits - 1, 2 ** bits]);
  const sizes = edges.filter((size) => size <= 2 ** 16);
  const value = {
    numbers: [...edges, ...edges.map((edge) => -1 - edge), 0.5, 0.1, 2 ** 70, Infinity],
    strings: sizes.map((size) =>
      ALL_BYTES.repeat(257)
        .slice(256 - (size % 256))
        .slice(0, size),
    ),
    lists: sizes.map((size) => Array(size).fill(true)),
    maps: [1, 15, 16, 2 ** 16].map((size) =>
      Object.fromEntries(Array.from({ length: size }, (_, at) => [`k${at}`, at])),
    ),
    no: false,
  };
  const sent = pack({ ...value, absent: undefined, buffer: bufferOf(ALL_BYTES) }).toString('latin1');
  const echoed = await direct.call<string>(
    'EVAL',
    'return cmsgpack.pack((cmsgpack.unpack(ARGV[1])))',
    0,
    sent,
  );
  expect(unpack(bufferOf(echoed))).toStrictEqual({ ...value, buffer: ALL_BYTES });
});
