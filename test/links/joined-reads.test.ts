// A pipeline's reads go in the same call of the engine as its writes, which Redis may refuse as a whole.

import { expect, test } from 'vitest';
import { times } from '../faults/helpers.js';
import { callsOf } from '../support/figures.js';
import { expectPacked } from '../support/physical.js';
import { bigHash, manyStrings, numbered } from '../support/samples.js';
import { useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const stack = useStack({ proxies: 1 });

const inTurn = times(60, (id): Command[] => [
  ['SET', `ns:${id}`, `new ${id}`],
  ['GET', `ns:${id}`],
  ['HSET', 'ns:hash', `field${id}`, id],
  ['HGET', 'ns:hash', `field${id}`],
  ['LRANGE', `ns:list${id}`, 0, -1],
  ['TTL', `ns:${id + 100}`],
]).flat();

async function packedTwin() {
  const twin = await stack.twin();
  const lists = numbered('ns:list', 60);
  await twin.exchange([
    manyStrings(numbered('ns:', 300)),
    bigHash('ns:hash'),
    ...lists.map((key): Command => ['RPUSH', key, 'a', key]),
  ]);
  await stack.pack();
  await twin.check(['HLEN', 'ns:hash']);
  await expectPacked(stack.direct, ['ns:1', ...lists]);
  return twin;
}

test('reads and writes in turn take a few calls', async () => {
  const twin = await packedTwin();
  await stack.direct.call('CONFIG', 'RESETSTAT');
  await twin.exchange(inTurn);
  // Each batch reads the manifest of the big hash once, and finds it by its head.
  const calls =
    (await callsOf(stack.direct, 'xinfo.groups')) + (await callsOf(stack.direct, 'xinfo.consumers'));
  expect(calls).toBeGreaterThan(0);
  expect(calls).toBeLessThan(20);
});

test.each([
  ['maxmemory', 1, /^-OOM/],
  ['min-replicas-to-write', 1, /^-NOREPLICAS/],
])(
  'reads are answered in their places when %s makes Redis refuse the writes',
  async (name, value, refusal) => {
    const twin = await packedTwin();
    const commands = [...inTurn, ['DEL', 'ns:1'], ['GET', 'ns:1']];
    const servers = [stack.direct, stack.reference];
    await Promise.all(servers.map((server) => server.call('CONFIG', 'SET', name, value)));
    try {
      const [replies, expected] = await Promise.all(
        [twin.subject, stack.reference].map((one) => one.callAll(commands)),
      );
      const refusedAlike = (reply: unknown) => (refusal.test(String(reply)) ? 'refused' : reply);
      expect(replies.map(refusedAlike)).toEqual(expected.map(refusedAlike));
      expect(replies[0]).toMatch(refusal);
    } finally {
      await Promise.all(servers.map((server) => server.call('CONFIG', 'SET', name, 0)));
    }
  },
);
