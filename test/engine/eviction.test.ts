import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { unpaced } from '../../dist/maintenance/pace.js';
import { sweep } from '../../dist/maintenance/sweep.js';
import { lines, ownClient, ownProxy, ownRedis, ownTwins } from '../faults/fixtures.js';
import { ask, isErrorText, runTool, times } from '../faults/helpers.js';
import { Sample } from '../faults/sample.js';
import { Random } from '../support/differential/random.js';
import { document } from '../support/documents.js';
import { asMember } from '../support/maintenance.js';
import { evictAfter, KB, leaveRoom, memoryGauge, setMaxmemory, statistic } from '../support/memory-limits.js';
import { PHYSICAL_PREFIX, physicalKeys } from '../support/physical.js';
import { bigSet } from '../support/samples.js';
import { TINY_SHARDS } from '../support/servers.js';
import type { Command, Value } from '../support/wire.js';

vi.hoisted(() => vi.stubEnv('SHARDLET_TEST_LEASE_MS', '1500'));

/** 28 characters that no coding shrinks by much. */
function noise(seed: string): string {
  return createHash('sha1').update(seed).digest('base64');
}

describe('under noeviction', () => {
  test('a full Redis serves reads and deletes and refuses writes, as the oracle does', async () => {
    const [redis, oracle] = await Promise.all([ownRedis(...TINY_SHARDS), ownRedis(...TINY_SHARDS)]);
    const proxy = await ownProxy(redis.url);
    const sample = new Sample('user:');
    for (const { port } of [proxy, oracle]) await sample.write(port);
    await ask(proxy.port, [['SHARDLET', 'PACK']]);
    expect(await sample.isPacked(redis.port)).toBe(true);
    for (const { port } of [redis, oracle]) await setMaxmemory(port, 1);

    const { same, client } = await ownTwins(proxy.port, oracle.port);
    for (const write of lines(`
      SET user:1 x; SET user:new x; MSET user:2 x outside x; INCR user:count; APPEND user:1 x
      HSET user:hash 1 x; HINCRBY user:hash count 1; SADD user:set 1000; HSET user:small f x`)) {
      expect(await same(write)).toMatch(/^-OOM/);
    }
    const reads = lines(`
      MGET user:1 user:2 user:3 user:4 user:5 user:new outside; GET user:6; STRLEN user:6; DBSIZE
      HMGET user:hash 1 2 3; HLEN user:hash; SMISMEMBER user:set 1 2 1000; SCARD user:set; TYPE user:set`);
    await same(...reads, ...lines('MULTI; DEL user:1; SET user:2 x; EXEC'), ...reads);
    expect(await client.call('HGETALL', sample.hash)).toHaveLength(2 * sample.size);

    // A delete that has run must not open the door for the write behind it.
    expect(await client.callAll(lines('DEL user:none; SET user:1 x'))).toEqual([
      0,
      expect.stringMatching(/^-OOM/),
    ]);
    await same(
      ...lines('DEL user:3; UNLINK user:4; GETDEL user:5; HDEL user:hash 2; SREM user:set 2'),
      ...reads,
    );
    await same(['HDEL', sample.hash, ...times(150, (id) => id + 10)], ['DEL', sample.set], ...reads);

    const newcomer = await ownProxy(redis.url);
    await (await ownTwins(newcomer.port, oracle.port)).same(...reads);

    for (const { port } of [redis, oracle]) await setMaxmemory(port, 0);
    await expect.poll(() => client.call('SET', 'user:1', 'x')).toBe('OK');
    await runTool('verify', proxy.configFile);
  });

  test('writes that fill Redis up are each whole or refused, and stop at the limit', async () => {
    // Redis would take 24 KB for each command that the background runs for the first time.
    const redis = await ownRedis(...TINY_SHARDS, '--latency-tracking', 'no');
    const proxy = await ownProxy(redis.url);
    const client = await ownClient(proxy.port);
    const usedMemory = await memoryGauge(redis.port);
    const limit = await leaveRoom(redis.port, 600 * KB);

    const attempts: { read: Command; values: string[]; reply: Value }[] = [];
    const refusals = () => attempts.filter(({ reply }) => isErrorText(reply)).length;
    for (let round = 0; round < 3000 && refusals() < 30; round++) {
      const names = times(20, (id) => `user:${round}.${id}`);
      const pairs = names.map((name) => [name, noise(name)]);
      const [write, read] = [
        [[['HSET', 'user:hash', ...pairs.flat()]], ['HMGET', 'user:hash', ...names]],
        [[['MSET', ...pairs.flat()]], ['MGET', ...names]],
        [
          [['MULTI'], ...pairs.map((pair) => ['SET', ...pair]), ['EXEC']],
          ['MGET', ...names],
        ],
      ][round % 3] as [Command[], Command];
      attempts.push({ read, values: names.map(noise), reply: (await client.callAll(write)).at(-1) as Value });
    }
    expect(refusals()).toBe(30);
    expect(await usedMemory()).toBeLessThan(limit + 200 * KB);

    for (const { read, values, reply } of attempts) {
      if (isErrorText(reply)) expect(reply).toMatch(/^-(OOM|EXECABORT)/);
      expect(await client.call(...read)).toEqual(isErrorText(reply) ? values.map(() => null) : values);
    }
    await setMaxmemory(redis.port, 0);
    await runTool('verify', proxy.configFile);
  });

  test('an unpack that would not fit is refused, and leaves the set as it was', async () => {
    const redis = await ownRedis();
    const proxy = await ownProxy(redis.url);
    const client = await ownClient(proxy.port);
    for (let block = 0; block < 60; block++) {
      await client.call('SADD', 'user:set', ...times(1000, (id) => 1000 * block + id));
    }
    const limit = await leaveRoom(redis.port, 500 * KB);

    expect(await client.call('COPY', 'user:set', 'copy')).toMatch(/^-.*maxmemory/);
    expect(await statistic(redis.port, 'used_memory')).toBeLessThan(limit);
    expect(await client.callAll(lines('SCARD user:set; SISMEMBER user:set 59999; SADD user:set -1'))).toEqual(
      [60_000, 1, 1],
    );

    await setMaxmemory(redis.port, 0);
    await expect.poll(() => client.call('COPY', 'user:set', 'copy')).toBe(1);
    expect(await client.call('SCARD', 'user:set')).toBe(60_001);
    await runTool('verify', proxy.configFile);
  });
});

describe.each(['volatile-lru', 'allkeys-lru'])('under %s', (policy) => {
  const ROUNDS = 20;
  const FIELDS = 40;

  test('the cache stays writable, and a key is current and whole or gone', async () => {
    const redis = await ownRedis(...TINY_SHARDS, '--maxmemory-policy', policy);
    const proxy = await ownProxy(redis.url);
    const client = await ownClient(proxy.port);
    const lasting = new Sample('user:lasting:');
    await lasting.write(proxy.port);

    const random = new Random(1);
    const current = new Map<string, string>();
    const found = { strings: 0, hashes: 0 };
    // Hot keys are overwritten, by short and long values in turn, so an old value has a place to linger.
    const stringKey = () => `user:${random.below(random.chance(0.3) ? 500 : 200_000)}`;
    const hashKey = () => `user:hash${random.below(20)}`;

    const countLeft = () => client.call<number>('EXISTS', ...current.keys(), ...lasting.keys);

    for (let round = 0; round < ROUNDS || (await countLeft()) > 0.8 * current.size; round++) {
      if (round === ROUNDS / 2) {
        await client.call('SHARDLET', 'PACK');
        await evictAfter(redis.port, 0);
      }
      const sets = times(200, (id) => {
        const [key, value] = [stringKey(), noise(`${round}.${id}`).repeat(random.chance(0.2) ? 4 : 1)];
        current.set(key, value);
        return ['SET', key, value, 'EX', 3600];
      });
      expect(new Set(await client.callAll(sets))).toEqual(new Set(['OK']));

      const hash = hashKey();
      current.set(hash, noise(`${round}`));
      const fill = ['HSET', hash, ...times(FIELDS, (id) => [id, noise(`${round}`)]).flat()];
      const filled = await client.callAll([['MULTI'], fill, ['EXPIRE', hash, 3600], ['EXEC']]);
      expect(filled.at(-1)).toEqual([expect.toBeOneOf([0, FIELDS]), 1]);

      const keys = times(100, stringKey);
      const values = await client.call<Value[]>('MGET', ...keys);
      expect(values).toEqual(keys.map((key, index) => (values[index] === null ? null : current.get(key))));
      found.strings += values.filter(Boolean).length;

      const probed = hashKey();
      const snapshot = await client.callAll([['MULTI'], ['HLEN', probed], ['HVALS', probed], ['EXEC']]);
      const whole = [FIELDS, times(FIELDS, () => current.get(probed))];
      expect(snapshot.at(-1)).toBeOneOf([whole, [0, []]]);
      if ((snapshot.at(-1) as Value[])[0] === FIELDS) found.hashes++;
    }

    expect(found.strings).toBeGreaterThan(ROUNDS);
    expect(found.hashes).toBeGreaterThan(0);

    await setMaxmemory(redis.port, 0);
    // In a store of many shards DBSIZE is an estimate, from when Redis evicts one until the next recount. A proxy
    // paces that, to over a minute for these thousands of shards. The first sweep only ends a recount that is under way.
    for (const _ of [1, 2]) await asMember(redis.url, [], (member) => sweep(member, unpaced));
    await expect.poll(async () => (await client.call<number>('DBSIZE')) - (await countLeft())).toBe(0);
    if (policy === 'volatile-lru') await lasting.check(proxy.port);
    expect(await client.call('HVALS', lasting.hash)).toHaveLength(
      Number(await client.call('HLEN', lasting.hash)),
    );
    expect(await client.call('HLEN', lasting.hash)).toBeOneOf([0, lasting.size]);
  });
});

describe('when an allkeys policy takes a key that others need', () => {
  const [MANIFEST, REGISTRY, CODINGS] = ['n:user:*', 'namespaces', 'codings'].map(
    (name) => PHYSICAL_PREFIX + name,
  );
  const COUNT = 600;
  const keys = times(COUNT, (id) => `user:${id}`);
  const values = times(COUNT, (id) => (id % 2 ? document(id) : `the value of number ${id}`));

  async function packedCache() {
    const redis = await ownRedis('--maxmemory-policy', 'allkeys-lru');
    const proxy = await ownProxy(redis.url, { backgroundCompaction: false });
    const [client, direct] = await Promise.all([ownClient(proxy.port), ownClient(redis.port)]);
    await client.callAll(keys.map((key, id) => ['SET', key, values[id]]));
    await client.call('SHARDLET', 'PACK');
    expect(await direct.call('EXISTS', MANIFEST, REGISTRY, CODINGS, ...keys)).toBe(3);
    return { redis, proxy, client, direct };
  }

  test('it is put back, but not after a flush or a swap', async () => {
    const { proxy, client, direct } = await packedCache();
    for (const lost of [[MANIFEST], [REGISTRY], [CODINGS], [MANIFEST, REGISTRY, CODINGS]]) {
      await direct.call('DEL', ...lost);
      expect(await client.call('MGET', ...keys)).toEqual(values);
      expect(await client.call('DBSIZE')).toBe(COUNT);
      await expect.poll(() => direct.call('EXISTS', ...lost)).toBe(lost.length);
    }
    await direct.call('DEL', MANIFEST, CODINGS);
    expect(await client.call('APPEND', keys[1], '!')).toBe(values[1].length + 1);

    await direct.call('DEL', MANIFEST);
    expect(await client.call('EVAL', 'return redis.call("DEL", ARGV[1])', 0, keys[2])).toBe(1);
    expect(await client.call('GET', keys[2])).toBe(null);
    await runTool('verify', proxy.configFile);

    await direct.call('SWAPDB', 0, 1);
    expect(
      await client.callAll([
        ['GET', keys[0]],
        ['SWAPDB', 0, 1],
        ['GET', keys[0]],
      ]),
    ).toEqual([null, 'OK', values[0]]);
    await direct.call('FLUSHDB');
    expect(
      await client.callAll([
        ['EVAL', 'return redis.call("GET", ARGV[1])', 0, keys[0]],
        ['DEL', keys[0]],
        ['DBSIZE'],
      ]),
    ).toEqual([null, 0, 0]);
    expect(await physicalKeys(direct)).toEqual([]);
  });

  test.each(['n:user:*', 'codings'])(
    'with no copy of %s, keys are missing and their shards are freed',
    async (name) => {
      const { redis, proxy, direct } = await packedCache();
      await proxy.kill();
      await direct.callAll([
        ['FUNCTION', 'FLUSH'],
        ['DEL', PHYSICAL_PREFIX + name, `${PHYSICAL_PREFIX}copy:${name}`],
      ]);
      const client = await ownClient((await ownProxy(redis.url)).port);
      await expect.poll(() => client.call('GET', keys[1])).toBe(null);
      await expect.poll(() => client.call('DBSIZE')).toBe(0);
      expect((await physicalKeys(direct)).filter((key) => !/namespaces|codings/.test(key))).toEqual([]);
    },
  );
});

describe('a full cache', () => {
  test.each(['allkeys-lfu', 'volatile-ttl'])(
    'under %s drops idle keys, and keeps those that any proxy uses',
    async (policy) => {
      const redis = await ownRedis('--maxmemory-policy', policy);
      // Background threads connect after some seconds, and their buffers would take the little room that is kept free.
      const proxies = await Promise.all(times(2, () => ownProxy(redis.url, { backgroundCompaction: false })));
      const [writer, reader] = await Promise.all(proxies.map(({ port }) => ownClient(port)));
      const set = (key: string, ...expiry: Command): Command => [
        'SET',
        key,
        noise(key) + noise(`${key}.`),
        ...expiry,
      ];
      const [lasting, busy] = ['lasting', 'busy'].map((name) => times(300, (id) => `user:${name}${id}`));
      await writer.callAll([...lasting.map((key) => set(key)), ...busy.map((key) => set(key, 'EX', 1000))]);
      const full = await evictAfter(redis.port, 700 * KB);

      let written = 0;
      // Until more keys have gone than are left. Each busy key is read too rarely to be pinned.
      for (let round = 0; written <= 2 * (await writer.call<number>('DBSIZE')); round++) {
        await writer.callAll(times(300, (id) => set(`user:${written + id}`, 'EX', 3600)));
        written += 300;
        await reader.call('MGET', ...busy.filter((_, id) => id % 10 === round % 10));
        await sleep(20);
        await expect.poll(() => statistic(redis.port, 'used_memory')).toBeLessThan(full + 150 * KB);
      }
      const note = `${written} written, and ${await statistic(redis.port, 'evicted_keys')} evicted by Redis itself`;
      expect(await reader.call('EXISTS', ...busy), note).toBeGreaterThan(270);
      expect(await reader.call('EXISTS', ...times(300, (id) => `user:${id}`))).toBeLessThan(60);
      if (policy.startsWith('volatile')) expect(await reader.call('EXISTS', ...lasting)).toBe(lasting.length);
    },
  );
});

test('under a volatile policy, an expiry on a big key that has no room to be plain evicts nothing', async () => {
  const redis = await ownRedis('--maxmemory-policy', 'volatile-lru');
  const [client, direct] = [await ownClient((await ownProxy(redis.url)).port), await ownClient(redis.port)];
  for (let block = 0; block < 100; block++)
    await client.call('SADD', 'user:big', ...times(1000, (id) => 1000 * block + id));
  await client.callAll([bigSet('user:small'), ['SET', 'other', 1, 'EX', 9999]]);
  await leaveRoom(redis.port, 4000 * KB);
  await client.callAll(lines('EXPIRE user:big 9999; EXPIRE user:small 9999'));
  await asMember(redis.url, [], (member) => sweep(member, unpaced));
  expect(await client.callAll(lines('SCARD user:big; GET other'))).toEqual([100_000, '1']);
  expect(await direct.callAll(lines('TYPE user:big; TYPE user:small'))).toEqual(['stream', 'set']);
});
