// Nothing but the server itself stops packing: no one key or store, no pin that passes, and no proxy that dies.
import { setTimeout as delay } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { compactNow, passOf } from '../support/compaction.js';
import { serverAnswers } from '../support/features.js';
import { asMember, editState } from '../support/maintenance.js';
import { expectPacked, packedAmong } from '../support/physical.js';
import { bigHash, bigSet, numbered } from '../support/samples.js';
import { runCli } from '../support/servers.js';
import { useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const [hasFieldExpiry] = await serverAnswers(['COMMAND', 'INFO', 'HPEXPIRE']);
const KEYS = numbered('ns:', 300);
const WRITES = KEYS.map((key): Command => ['HSET', key, 'name', key]);

describe('a pass', () => {
  const stack = useStack({ proxies: 1 });
  const compact = () => runCli(['compact', '--config', stack.proxies[0].configFile]);

  test.runIf(hasFieldExpiry).for(['compact', 'SHARDLET PACK'])(
    'of %s goes past hashes whose fields have all just expired',
    async (way) => {
      await stack.direct.call('DEBUG', 'SET-ACTIVE-EXPIRE', 0);
      const many = numbered('f', 700);
      await stack.direct.pipeline([
        ...WRITES,
        ['HSET', 'ns:small', 'f', 'v'],
        ['HPEXPIRE', 'ns:small', 1, 'FIELDS', 1, 'f'],
        ['HSET', 'ns:big', ...many.flatMap((field) => [field, 'v'])],
        ['HPEXPIRE', 'ns:big', 1, 'FIELDS', many.length, ...many],
      ]);
      await delay(5);
      if (way === 'compact') await stack.compact();
      else expect(await stack.pack()).toBe(KEYS.length);
      await stack.direct.call('DEBUG', 'SET-ACTIVE-EXPIRE', 1);
      await expectPacked(stack.direct, KEYS);
      expect(await (await stack.client()).call('HGETALL', 'ns:big')).toEqual([]);
    },
  );

  test('goes past a store that it cannot work on, and then fails with the reason', async () => {
    await stack.direct.call(...bigHash('ns:damaged'));
    await compactNow(stack);
    const generation = await editState(stack.direct, 'ns:damaged');
    await stack.direct.pipeline([
      ['SET', `\xffsl:${generation}a0`, 'no hash'],
      bigSet('ns:set', 1500),
      ...WRITES,
    ]);
    const { code, stderr } = await compact();
    expect([code, stderr]).toEqual([1, expect.stringMatching(/left out.*WRONGTYPE/s)]);
    await expectPacked(stack.direct, ['ns:set', ...KEYS]);
  });

  test('goes past the keys of one shard that it cannot write to', async () => {
    const earlier = numbered('ns:earlier', 4000);
    await stack.direct.pipeline(earlier.map((key) => ['SADD', key, 1]));
    await stack.pack();
    await stack.direct.pipeline([
      ['SET', `\xffsl:${await editState(stack.direct, 'ns:*')}a3`, 'no hash'],
      ...WRITES,
    ]);
    expect(await stack.pack()).toMatch(/could not be packed.*WRONGTYPE/);
    expect((await packedAmong(stack.direct, KEYS)).length).toBeGreaterThan(KEYS.length * 0.9);
    expect(await stack.direct.call('EXISTS', ...KEYS)).toBeGreaterThan(0);
  });

  test.for([1, 12, 16])('of compact comes back for a big set that is pinned at step %i', async (step) => {
    const client = await stack.client();
    await stack.direct.call(...bigSet('ns:set', 3000));
    let steps = 0;
    await asMember(stack.redis.url, ['ns:*'], (member) =>
      // This needs the key plain, and its pin outlasts it.
      passOf(member, () => ++steps === step && client.call('SORT', 'ns:set', 'ALPHA', 'STORE', 'sorted')),
    );
    await expectPacked(stack.direct, ['ns:set']);
    expect(await client.call('SCARD', 'ns:set')).toBe(3000);
  });

  test('of compact says so if a big set stays in use', async () => {
    await stack.direct.call(...bigSet('ns:set', 3000));
    await (await stack.client()).call('WATCH', 'ns:set');
    const { stdout } = await compact();
    expect(await stack.direct.call('TYPE', 'ns:set')).toBe('set');
    expect(stdout).toContain('clients were using them');
    expect(stdout).not.toContain('nothing to compact');
  });
});

test('the keys of a proxy that is suspended are packed by another', async () => {
  const redis = await ownRedis();
  const settings = { namespaces: ['ns:*'], backgroundCompaction: true, logLevel: 'debug' };
  const survivor = await ownProxy(redis.url, settings);
  await expect.poll(survivor.logs, { timeout: 30_000 }).toContain('"compacted"');
  const writer = await ownProxy(redis.url, settings);
  const [client, direct] = await Promise.all([writer, redis].map(({ port }) => ownClient(port)));
  // So few keys are too small a change for a pass that looks only at what has changed.
  await client.pipeline(WRITES.slice(0, 5));
  writer.signal('SIGSTOP');
  const keys = KEYS.slice(0, 5);
  await expect.poll(() => packedAmong(direct, keys), { timeout: 60_000, interval: 250 }).toEqual(keys);
});
