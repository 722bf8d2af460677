// What a client has discarded is freed. What only looks orphaned or hidden is set aside.
import { decode } from '@msgpack/msgpack';
import { describe, expect, test } from 'vitest';
import { discard } from '../../dist/maintenance/discard.js';
import { eject } from '../../dist/maintenance/eject.js';
import { readStatus } from '../../dist/maintenance/status.js';
import { describeStatus } from '../../dist/maintenance/status-text.js';
import { lines } from '../faults/fixtures.js';
import {
  asMember,
  editState,
  expectSound,
  manifestOf,
  packedRedis,
  partsOf,
  sweepOnce,
  verdictOf,
} from '../support/maintenance.js';
import { physicalKeys } from '../support/physical.js';
import { bigSet } from '../support/samples.js';
import { runCli } from '../support/servers.js';
import { usePackedStack } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

const ASIDE = '\xffsl:aside';

const codesOf = async (url: string) => (await verdictOf(url)).problems.map(({ code }) => code);

async function keysOfStore(direct: WireClient, manifest: string): Promise<string[]> {
  return (await physicalKeys(direct)).filter((key) => key.startsWith(manifest)).sort();
}

/** Each value that was set aside, with its key. */
async function valuesAside(direct: WireClient): Promise<object[]> {
  const words = await direct.call<string[]>('HGETALL', ASIDE);
  return words.flatMap((field, at) =>
    at % 2 ? [] : { key: field.slice(10), ...(decode(Buffer.from(words[at + 1], 'latin1')) as object) },
  );
}

describe('behind a proxy', () => {
  const stack = usePackedStack();
  const script = (text: string, ...keys: string[]): Command => ['EVAL', text, keys.length, ...keys];

  test.for<[string, Command[]]>([
    ['DEL', lines('DEL ns:hash')],
    ['a large SET', [['SET', 'ns:hash', 'x'.repeat(100_000)]]],
    ['COPY', lines('COPY ns:1 ns:hash REPLACE')],
    ['COPY from another database', lines('SELECT 1; SET ns:1 x; COPY ns:1 ns:hash DB 0 REPLACE')],
    ['a store of nothing', lines('ZUNIONSTORE ns:hash 1 ns:none')],
    ['a transaction', lines('MULTI; BITOP NOT ns:hash ns:1; DEL ns:hash; EXEC')],
    ['a store in a transaction', lines('MULTI; ZUNIONSTORE ns:hash 1 ns:none; EXEC')],
    ['a script', [script("return redis.call('ZUNIONSTORE', 'ns:hash', 1, 'none')")]],
    [
      'a script that declares it',
      [script("return redis.call('COPY', 'ns:1', KEYS[1], 'REPLACE')", 'ns:hash')],
    ],
    ['an expiry', lines('PEXPIRE ns:hash 1')],
    ["a script's expiry", [script("return redis.call('PEXPIRE', 'ns:hash', 1)")]],
    ['MOVE', lines('MOVE ns:hash 1')],
  ])('frees a big key that has gone by %s', async ([, commands]) => {
    const manifest = await manifestOf(stack.direct, 'ns:hash');
    await stack.a.check(...commands);
    // The sweeper's reason must be in Redis by now, or a restart would leave the store set aside.
    const state = await stack.direct.call<string | null>('HGET', manifest, 'state');
    if (state !== null) expect(state).toMatch(/exposed|discarded|expiresAt/);
    await expect.poll(() => keysOfStore(stack.direct, manifest)).toEqual([]);
  });

  test('frees a big key that RESTORE has replaced', async () => {
    const manifest = await manifestOf(stack.direct, 'ns:hash');
    await stack.direct.call('SET', 'other', 'x');
    const dump = await stack.direct.call<string>('DUMP', 'other');
    await stack.a.check(['RESTORE', 'ns:hash', 0, dump, 'REPLACE']);
    await expect.poll(() => keysOfStore(stack.direct, manifest)).toEqual([]);
  });

  test('a hidden value does not come back when the plain key is renamed', async () => {
    await stack.direct.call('SET', 'ns:42', 'direct');
    const replies = await (await stack.client()).callAll(lines('RENAME ns:42 ns:new; MGET ns:42 ns:new'));
    expect(replies).toEqual(['OK', [null, 'direct']]);
    expect(await valuesAside(stack.direct)).toMatchObject([{ key: 'ns:42', items: ['42'] }]);
  });

  test('keeps the store of a head that is away, and says so', async () => {
    const { direct, redis, a } = stack;
    const manifest = await manifestOf(direct, 'ns:hash');
    // This leaves the head to Redis, which must not count against it later.
    await a.check(['COPY', 'ns:1', 'ns:hash']);
    await stack.dropPins();
    await expect
      .poll(() => sweepOnce(redis.url).then(() => direct.call('HGET', manifest, 'state')))
      .not.toContain('exposed');
    const before = await keysOfStore(direct, manifest);
    await direct.call('MOVE', 'ns:hash', 1);
    await sweepOnce(redis.url);
    expect(await keysOfStore(direct, manifest)).toEqual(before);
    expect((await verdictOf(redis.url)).problems).toContainEqual(
      expect.objectContaining({ code: 'headless', where: expect.stringContaining('ns:hash') }),
    );
    const status = await asMember(redis.url, [], readStatus);
    expect(status.setAside).toEqual({ values: 0, bigKeys: 1 });
    expect(describeStatus(status)).toContain('Set aside');
    expect(JSON.stringify(status)).not.toContain('ns:hash');
    await direct.callAll(lines('SELECT 1; MOVE ns:hash 0; SELECT 0'));
    await a.check(['HGETALL', 'ns:hash']);
    await expectSound(redis.url);
  });

  test('keeps the store of a head that goes away while it is watched', async () => {
    const { direct, redis } = stack;
    const client = await stack.client();
    await client.callAll([bigSet('ns:huge', 10_001), ['WATCH', 'ns:huge']]);
    await direct.call('MOVE', 'ns:huge', 1);
    await sweepOnce(redis.url);
    await direct.callAll(lines('SELECT 1; MOVE ns:huge 0; SELECT 0'));
    expect(await client.call('SCARD', 'ns:huge')).toBe(10_001);
  });

  test('sets aside the packed values that a direct client has hidden, until the operator discards them', async () => {
    const { direct, redis, proxies } = stack;
    const client = await stack.client();
    await direct.callAll(lines('INCRBY ns:42 5; RPUSH ns:43 x; SET ns:44 44'));
    // The first is found by a pin, and the others by packing. The last hides nothing but itself.
    expect(await client.call('APPEND', 'ns:42', '0')).toBe(2);
    await stack.pack();
    expect(await direct.call('EXISTS', 'ns:43', 'ns:44')).toBe(0);
    expect(await client.callAll(lines('GET ns:42; LRANGE ns:43 0 -1; DBSIZE'))).toEqual(['50', ['x'], 302]);
    expect(await valuesAside(direct)).toMatchObject([
      { key: 'ns:42', type: 'string', items: ['42'] },
      { key: 'ns:43', type: 'string', items: ['43'] },
    ]);
    expect((await asMember(redis.url, [], readStatus)).setAside).toEqual({ values: 2, bigKeys: 0 });
    expect((await verdictOf(redis.url)).problems.map(({ where }) => where).sort()).toEqual([
      'key "ns:42" in database 0',
      'key "ns:43" in database 0',
    ]);
    const run = (...args: string[]) => runCli(['discard', '--config', proxies[0].configFile, ...args]);
    expect((await run()).stdout).toMatch(/hidden: 2\.\nHidden values stay/);
    expect((await run('--yes')).stdout).not.toContain('deleted');
    expect(await direct.call('HLEN', ASIDE)).toBe(2);
    expect((await run('--yes', '--hidden-values')).stdout).toMatch(/hidden: 2\.\nThese were deleted/);
    await expectSound(redis.url);
  });

  test('does not make a big key plain while one of its shards is away', async () => {
    const { direct, a } = stack;
    const [shard] = await partsOf(direct, 'ns:set', 'i');
    await direct.call('MOVE', shard, 1);
    expect(await (await stack.client()).call('COPY', 'ns:set', 'copy')).toContain(
      'a part of this key is missing',
    );
    await direct.callAll([
      ['SELECT', 1],
      ['MOVE', shard, 0],
      ['SELECT', 0],
    ]);
    await a.check(['COPY', 'ns:set', 'copy'], ['SCARD', 'copy']);
  });
});

test('eject keeps what it cannot account for, and discard deletes only that', async () => {
  const { redis, direct } = await packedRedis();
  await direct.callAll([
    ['DEL', 'ns:set', await manifestOf(direct, 'ns:bitmap')],
    ['SET', 'land:7', 'Peru'],
  ]);
  await asMember(redis.url, [], (member) =>
    eject(member, ['land:*'], { configured: [], patienceMs: 0, onProgress() {} }),
  );
  await sweepOnce(redis.url);
  expect(await valuesAside(direct)).toMatchObject([{ key: 'land:7', items: ['New Zealand'] }]);
  expect(new Set(await codesOf(redis.url))).toEqual(
    new Set(['missing', 'headless', 'aside', 'stray', 'dangling']),
  );
  expect(await asMember(redis.url, [], (member) => discard(member, 0, true, true))).toMatchObject({
    values: 1,
    bigKeys: 1,
    lostStores: 1,
  });
  expect(await verdictOf(redis.url)).toMatchObject({ ok: true, orphans: 0, stores: 4 });
  expect(await direct.call('GET', 'land:7')).toBe('Peru');
});

test('sets aside what a store still holds when its count says that it is empty', async () => {
  const { redis, direct } = await packedRedis();
  await editState(direct, 'json:*', 'for _, lane in pairs(state.lanes) do lane.count = 0 end');
  await sweepOnce(redis.url);
  expect(await direct.call('HLEN', ASIDE)).toBe(1500);
});
