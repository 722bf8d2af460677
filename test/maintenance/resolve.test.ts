import { expect, test } from 'vitest';
import { lines } from '../faults/fixtures.js';
import { expectSound, verdictOf } from '../support/maintenance.js';
import { bigHash } from '../support/samples.js';
import { expectTool } from '../support/scenarios.js';
import { freePort, HOST, runCli } from '../support/servers.js';
import { untilPacked, useStack } from '../support/stack.js';

const http = await freePort();
const stack = useStack({ config: { namespaces: ['credit:*'], http }, proxies: 1 });
const read = async (path: string) => (await fetch(`http://${HOST}:${http}${path}`)).text();
const resolve = (...args: string[]) => expectTool('resolve', '--upstream', stack.redis.url, ...args);
const idsIn = (text: string) => Array.from(text.matchAll(/--keep ([0-9a-f]{10})/g), ([, id]) => id);

test('verify names a hidden value until the operator has seen both and kept one', async () => {
  const { direct, redis } = stack;
  const client = await stack.client();
  await client.call('SET', 'credit:42', 1042);
  await untilPacked(stack, ['credit:42']);
  await direct.call('INCRBY', 'credit:42', 5);
  const failure = {
    code: 1,
    stdout: expect.stringMatching(/key "credit:42" in database 0.*shardlet resolve/s),
  };
  expect(await runCli(['verify', '--upstream', redis.url])).toMatchObject(failure);
  const shown = await resolve('credit:42');
  expect(shown).toMatch(/current: string\n {2}"5"\n[0-9a-f]{10}: string\n {2}"1042"\n/);

  await untilPacked(stack, ['credit:42']);
  expect(await runCli(['verify', '--upstream', redis.url])).toMatchObject(failure);
  await expect.poll(() => read('/metrics')).toContain('\nshardlet_set_aside{kind="value"} 1\n');
  await expect.poll(() => read('/')).toMatch(/set aside/i);
  for (const path of ['/', '/metrics']) expect(await read(path)).not.toContain('credit:42');
  expect(
    await runCli(['resolve', '--upstream', redis.url, 'credit:42', '--keep', '0123456789']),
  ).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/"5".*set aside at.*"1042"/s),
    stderr: expect.stringContaining('Nothing was changed'),
  });
  expect(await client.callAll(lines('WATCH credit:42; GET credit:42'))).toEqual(['OK', '5']);
  await resolve('credit:42', '--keep', idsIn(shown)[0]);
  expect(await client.callAll(lines('MULTI; SET credit:42 6; EXEC; GET credit:42'))).toEqual([
    'OK',
    'QUEUED',
    null,
    '1042',
  ]);
  await expectSound(redis.url);
  expect((await runCli(['resolve', '--upstream', redis.url, 'credit:42'])).stderr).toContain(
    'has no hidden value',
  );
});

test('any value can be kept, in place of a plain, packed or big key, whatever its name', async () => {
  const { direct, redis } = stack;
  const client = await stack.client();
  const [odd, big, stays] = ['credit:\xff"*', 'credit:big', 'credit:stays'];
  await client.callAll([
    ['ZADD', odd, 1.5, 'a', 2, 'b'],
    ['EXPIREAT', odd, 2_000_000_000],
    ['RPUSH', big, 'x', 'y'],
    ['SET', stays, 'old'],
  ]);
  await untilPacked(stack, [odd, big, stays]);
  await direct.callAll([['SET', odd, 'x'], bigHash(big, 1000)]);
  await untilPacked(stack, [odd, big]);
  await direct.call('SET', stays, 'new');

  const named = (await verdictOf(redis.url)).problems.map(
    ({ where }) => /^key (.*) in database/.exec(where)?.[1],
  );
  expect(named).toHaveLength(3);
  for (const name of named as string[])
    await resolve(name, '--keep', name.includes(stays) ? 'current' : idsIn(await resolve(name))[0]);
  const reads = [
    ['ZRANGE', odd, 0, -1, 'WITHSCORES'],
    ['EXPIRETIME', odd],
    ['LRANGE', big, 0, -1],
    ['GET', stays],
    ['DBSIZE'],
  ];
  expect(await client.callAll(reads)).toEqual([['a', '1.5', 'b', '2'], 2_000_000_000, ['x', 'y'], 'new', 3]);
  await expectSound(redis.url);
});
