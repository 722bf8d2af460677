import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { reload } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { figureOf } from '../support/figures.js';
import { physicalKeys } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { expectTool, started } from '../support/scenarios.js';
import { runCli } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';

const MIB = 2 ** 20;

test.for(['allkeys-lru', 'volatile-lru'])(
  'eject --evict drops the coldest keys that %s may evict',
  async (policy) => {
    const redis = await ownRedis();
    const direct = await ownClient(redis.port);
    const [cold, hot, lasting] = [
      numbered('user:cold', 12_000),
      numbered('user:hot', 1000),
      numbered('user:kept', 1000),
    ];
    const value = (key: string) => `${'{"plan": "professional", "active": true} '.repeat(20)}${key}`;
    await direct.pipeline([...cold, ...hot].map((key) => ['SET', key, value(key), 'EX', 100_000]));
    await direct.pipeline(lasting.map((key) => ['SET', key, value(key)]));
    await expectTool('compact', '--upstream', redis.url, '--namespaces', 'user:*');
    const eject = (...args: string[]) => runCli(['eject', '--upstream', redis.url, '--all', ...args]);
    await direct.call('CONFIG', 'SET', 'maxmemory', (await figureOf(direct, 'used_memory')) + 7 * MIB);
    expect(await eject('--evict')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('noeviction, cannot evict'),
    });

    await direct.call('CONFIG', 'SET', 'maxmemory-policy', policy);
    const proxy = await ownProxy(redis.url, { backgroundCompaction: false });
    const client = await ownClient(proxy.port);
    reload(proxy, { namespaces: [] });
    await expect.poll(proxy.logs).toContain('"namespaces":[],"msg":"packing"');
    await client.callAll(hot.map((key) => ['GET', key]));
    expect(await direct.call('EXISTS', ...hot)).toBe(0);

    const evictable = policy === 'allkeys-lru' ? '14,000' : '13,000';
    const refusal = await eject();
    expect(refusal.stderr).toMatch(
      new RegExp(`add --evict to drop [\\d,]+ of the ${evictable} packed keys that ${policy}`),
    );
    expect([refusal.code, await client.call('DBSIZE')]).toEqual([1, 14_000]);

    const { code, stdout, stderr } = await eject('--evict');
    expect(code, stderr).toBe(0);
    const [, announced, dropped] =
      /Dropping ([\d,]+) of .* the coldest first\.\nKeys dropped: ([\d,]+)\./.exec(stdout) ?? [];
    expect(dropped).toBe(announced);
    const left = await direct.call<number>('DBSIZE');
    expect(left).toBe(14_000 - Number(dropped.replace(',', '')));
    expect(left).toBeGreaterThan(4000);
    const survivors = policy === 'allkeys-lru' ? hot : [...hot, ...lasting];
    expect(await direct.call('MGET', ...survivors)).toEqual(survivors.map(value));
    expect(await figureOf(direct, 'evicted_keys')).toBe(0);
  },
);

test('eject --evict ends in a cache that has evicted the registry and its copy', async () => {
  const redis = await ownRedis('--maxmemory-policy', 'allkeys-lru', '--maxmemory', '1gb');
  const direct = await ownClient(redis.port);
  await direct.pipeline(numbered('user:', 300).map((key) => ['SET', key, key]));
  await expectTool('compact', '--upstream', redis.url, '--namespaces', 'user:*');
  expect(await direct.call('DEL', '\xffsl:namespaces', '\xffsl:{\xffsl:namespaces}')).toBe(2);
  await expectTool('eject', '--upstream', redis.url, '--all', '--evict');
  expect(await physicalKeys(direct)).toEqual([]);
});

test('eject --evict ends in a cache that its clients keep full', async () => {
  const redis = await ownRedis('--maxmemory-policy', 'allkeys-lru');
  const direct = await ownClient(redis.port);
  const value = (key: string) => 'text '.repeat(400) + key;
  const keys = numbered('user:', 2000);
  await direct.pipeline(keys.map((key) => ['SET', key, value(key)]));
  await expectTool('compact', '--upstream', redis.url, '--namespaces', 'user:*');
  await direct.pipeline(numbered('page:', 100).map((key) => ['SET', key, 'x'.repeat(30_000)]));
  await direct.call('CONFIG', 'SET', 'maxmemory', await figureOf(direct, 'used_memory'));
  let turn = 0;
  const fill = () => direct.call('SET', `page:new${turn++}`, 'x'.repeat(10_000)).then(() => sleep(2));
  await whileRepeating(fill, async () => {
    expect(await expectTool('eject', '--upstream', redis.url, '--all', '--evict')).toContain(
      'No namespace is left.',
    );
  });
  expect(await physicalKeys(direct)).toEqual([]);
  const left = await direct.call<(string | null)[]>('MGET', ...keys);
  expect(left).toEqual(keys.map((key, at) => left[at] && value(key)));
});

test('on a Cluster only the primary that lacks room loses keys, and a hidden value is still there to keep', async () => {
  const { url, primaries } = await started(startCluster());
  // These tags are on the first primary and on the last.
  const [full, roomy] = await Promise.all([primaries[0], primaries[2]].map(({ port }) => ownClient(port)));
  const fill = (tag: string) =>
    numbered(`user:{${tag}}`, 2000).map((key) => ['SET', key, 'text '.repeat(400) + key]);
  await Promise.all([full.pipeline(fill('b')), roomy.pipeline(fill('a'))]);
  await expectTool('compact', '--upstream', url, '--namespaces', 'user:*');
  const maxMemory = (await figureOf(full, 'used_memory')) + 4 * MIB;
  await full.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lfu', 'maxmemory', maxMemory);
  await roomy.call('SET', 'user:{a}7', 'direct');

  const said = await expectTool('eject', '--upstream', url, '--all', '--evict');
  const [, dropped] = /in no order.*Keys dropped: ([\d,]+)\./s.exec(said) ?? [];
  expect(await full.call('DBSIZE')).toBe(2000 - Number(dropped.replace(',', '')));
  const [, id] =
    /--keep ([\da-f]{10})/.exec(await expectTool('resolve', '--upstream', url, 'user:{a}7')) ?? [];
  await expectTool('resolve', '--upstream', url, 'user:{a}7', '--keep', id);
  expect(await roomy.callAll([['STRLEN', 'user:{a}7'], ['DBSIZE']])).toEqual([2009, 2000]);
});
