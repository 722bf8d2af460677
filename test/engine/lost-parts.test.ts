// Where Redis may not evict, a command that needs a lost shard, page or remainder gets an error, and never nil.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { discard } from '../../dist/maintenance/discard.js';
import { eject } from '../../dist/maintenance/eject.js';
import { lines, ownClient, ownProxy } from '../faults/fixtures.js';
import {
  asMember,
  expectSound,
  mixedData,
  NAMESPACES,
  packedRedis,
  partsOf,
  sweepOnce,
  verdictOf,
} from '../support/maintenance.js';
import { bigHash, numbered } from '../support/samples.js';
import { useStack } from '../support/stack.js';

const LOST = '-ERR Shardlet: a part of this key is missing; run shardlet verify';

test('a lost part gives an error until it is back or given up, and the rest can be read', async () => {
  const { redis, direct } = await packedRedis();
  const proxy = await ownProxy(redis.url, { namespaces: NAMESPACES, backgroundCompaction: false });
  const client = await ownClient(proxy.port);
  const sets = mixedData().filter(([name], at) => name === 'SET' && at % 5 === 0);
  const reads = [
    ...sets.map(([, key]) => ['GET', key]),
    ...numbered('', 300).map((member) => ['SISMEMBER', 'ns:set', member]),
    ...lines('HGET ns:hash long; HLEN ns:hash; HKEYS ns:hash; SMEMBERS ns:set; BITCOUNT ns:bitmap'),
  ];
  const right = await client.callAll(reads);
  const kinds = [
    ...Object.entries({ 'ns:*': 'a', 'land:*': 'p', 'ns:set': 'i', 'ns:hash': 'r', 'ns:bitmap': 'b' }),
  ];
  const parts: string[] = [];
  for (const [owner, kind] of kinds) parts.push((await partsOf(direct, owner, kind))[0]);
  const moveParts = (from: number, to: number) =>
    direct.callAll([['SELECT', from], ...parts.map((part) => ['MOVE', part, to]), ['SELECT', 0]]);
  const outcomes = async () => {
    const replies = await client.callAll(reads);
    const outcomeOf = (reply: unknown, at: number) => (String(reply) === String(right[at]) ? 'right' : reply);
    return new Set(replies.map(outcomeOf));
  };

  await moveParts(0, 1);
  await expect.poll(outcomes, { interval: 250 }).toEqual(new Set(['right', LOST]));
  // A write must not make a lost shard anew, which would pass for the old one.
  const added = numbered('ns:new', 100);
  expect(new Set(await client.callAll(added.map((key) => ['SET', key, 'x'])))).toEqual(new Set(['OK', LOST]));
  await direct.call('SET', 'ns:plain', 'x');
  expect(await client.callAll(lines('APPEND ns:plain y; DEL ns:plain'))).toEqual([2, 1]);
  await moveParts(1, 0);
  await expect.poll(outcomes, { interval: 250 }).toEqual(new Set(['right']));
  await expect.poll(async () => (await verdictOf(redis.url)).problems, { interval: 1000 }).toEqual([]);

  await direct.call('DEL', ...parts);
  const giveUp = (deletes: boolean) => asMember(redis.url, [], (member) => discard(member, 0, deletes));
  await expect.poll(() => giveUp(false), { interval: 1000 }).toMatchObject({ partialStores: kinds.length });
  await giveUp(true);
  expect(await outcomes()).not.toContain(LOST);
  expect(await client.call('HLEN', 'ns:hash')).toBe(700);
  expect(await client.call('SCARD', 'ns:set')).toBe(
    (await client.call<string[]>('SMEMBERS', 'ns:set')).length,
  );
  await expectSound(redis.url);
});

test('eject does not pass over a lost shard', async () => {
  const { redis, direct } = await packedRedis();
  await direct.call('DEL', (await partsOf(direct, 'json:*', 'a'))[0]);
  const options = { configured: [], patienceMs: 0, onProgress() {} };
  const ejecting = () => asMember(redis.url, [], (member) => eject(member, ['json:*'], options));
  await expect(ejecting()).rejects.toThrow('is missing');
  await asMember(redis.url, [], (member) => discard(member, 0, true));
  await ejecting();
  await expectSound(redis.url);
});

const stack = useStack({ proxies: 1 });

test('a key that could not be unpacked stays readable, and is whole once its shard is back', async () => {
  const { direct, redis } = stack;
  const twin = await stack.twin();
  const client = await stack.client();
  await twin.check(bigHash('ns:hash'));
  const [shard, other] = await partsOf(direct, 'ns:hash', 'a');
  const [[lost], kept] = await direct.callAll<string[]>([shard, other].map((part) => ['HKEYS', part]));
  await direct.call('MOVE', shard, 1);
  expect(await client.call('COPY', 'ns:hash', 'copy')).toBe(LOST);
  await expect.poll(() => client.call('HGET', 'ns:hash', lost)).toBe(LOST);
  await twin.check(['HMGET', 'ns:hash', ...kept], ['HGET', 'ns:hash', kept[0]]);
  await direct.callAll([
    ['SELECT', 1],
    ['MOVE', shard, 0],
    ['SELECT', 0],
  ]);
  await expect.poll(() => client.call('HGET', 'ns:hash', 'none')).toBe(null);
  await twin.check(['HGETALL', 'ns:hash']);
  await expectSound(redis.url);
});

test('a lost shard is found with no further write, among more than one look takes in', async () => {
  const client = await stack.client();
  await client.call(...bigHash('ns:hash', 16_000));
  await stack.pack('ns:hash');
  const shards = await partsOf(stack.direct, 'ns:hash', 'a');
  expect(shards.length).toBeGreaterThan(5 * 32);
  const [lost] = await stack.direct.call<string[]>('HKEYS', shards[0]);
  await stack.direct.call('DEL', shards[0]);
  await expect.poll(() => client.call('HGET', 'ns:hash', lost), { interval: 250 }).toBe(LOST);
});

test('a shard that clients have emptied is not lost', async () => {
  const twin = await stack.twin();
  await twin.check(bigHash('ns:hash'));
  const [shard] = await partsOf(stack.direct, 'ns:hash', 'a');
  const fields = await stack.direct.call<string[]>('HKEYS', shard);
  await twin.check(['HDEL', 'ns:hash', ...fields]);
  expect(await stack.direct.call('EXISTS', shard)).toBe(0);
  await sweepOnce(stack.redis.url);
  await twin.check(['HMGET', 'ns:hash', ...fields], ['HGETALL', 'ns:hash']);
});

test('a remainder whose fields have expired is not lost, even for an allkeys policy', async ({ skip }) => {
  const client = await stack.client();
  await client.call(...bigHash('ns:hash'));
  const reply = await client.call('HPEXPIRE', 'ns:hash', 50, 'FIELDS', 1, 'f1');
  skip(String(reply).includes('unknown command'), 'this server cannot expire fields');
  await sleep(60);
  await expect.poll(() => stack.direct.call('KEYS', '*r')).toEqual([]);
  await client.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
  expect(await client.call('HLEN', 'ns:hash')).toBe(599);
  await client.call('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
});
