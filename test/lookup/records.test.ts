// Lookups of small keys of every type, in one namespace that has all four lanes.

import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { lines, ownClient, ownRelay } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { ALL_BYTES, compactNow } from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { callsOf, figureOf } from '../support/figures.js';
import { sweepOnce } from '../support/maintenance.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';
import { startReader } from './reader.js';

const stack = useStack({ proxies: 1 });

/** For each type: how to make a key that has a text, to change it, and to read it. */
const TYPES = [
  { create: 'SET $', write: 'APPEND !', reads: 'GET; STRLEN; GETRANGE 1 5; MGET ns:none' },
  { create: 'HSET a $ b 2', write: 'HSET b 3', reads: 'HGETALL; HGET a; HGET c; HMGET b c; HLEN; HEXISTS c' },
  { create: 'SADD $ b', write: 'SADD c', reads: 'SMEMBERS; SISMEMBER b; SISMEMBER c; SCARD' },
  { create: 'ZADD 0.1 $ 2 b', write: 'ZADD 3 b', reads: 'ZRANGE 0 -1 WITHSCORES; ZSCORE b; ZRANK c; ZCARD' },
  { create: 'RPUSH $ b', write: 'LPUSH c', reads: 'LRANGE 0 -1; LRANGE 5 6; LINDEX 1; LLEN' },
];
const IDS = times(600, (id) => id);
const keyOf = (id: number) => `ns:${id}`;
const typeOf = (id: number) => TYPES[id % TYPES.length];
const onKey = (text: string, id: number): Command[] =>
  lines(text).map(([name, ...words]) => [name, keyOf(id), ...words]);
const readsOf = (id: number) => onKey(typeOf(id).reads, id);
const writesOf = (ids: number[]) => ids.flatMap((id) => onKey(typeOf(id).write, id));
const ATTRIBUTES = ['EXISTS', 'TYPE', 'EXPIRETIME', 'PEXPIRETIME'];
const READS = IDS.flatMap(readsOf);

/** Two keys in three are too long for a hash shard, and every other one expires. */
function creations(seed: number): Command[] {
  const random = new Random(seed);
  const expiresAt = Date.now() + 3_600_000;
  return IDS.flatMap((id) => {
    const text = id % 3 ? `a sentence that many keys have, and ${random.text(150, ALL_BYTES)}` : String(id);
    const create = onKey(typeOf(id).create, id)[0].map((word) => (word === '$' ? text : word));
    return id % 2 ? [create] : [create, ['PEXPIREAT', keyOf(id), expiresAt]];
  });
}

async function packed() {
  const writer = await stack.twin();
  await writer.exchange(creations(1));
  await untilPacked(stack, IDS.map(keyOf));
  return writer;
}

test.for([2, 3] as const)(
  'records, missing keys and wrong types need no Lua, in RESP%i',
  async (protocol) => {
    await packed();
    await compactNow(stack);
    const reader = await startReader(stack, { protocol });
    const ofWrongType = IDS.slice(0, 60).flatMap((id) => onKey(typeOf(id + 1).reads, id));
    await reader.learn([...READS, ...ofWrongType, ...times(30, (id) => readsOf(1000 + id)).flat()]);
  },
);

test('the type and the expiry of a key need no Lua, and leave it idle', async () => {
  const writer = await packed();
  await writer.exchange(
    lines(
      `SET ns:number 255 PXAT ${(Math.floor(Date.now() / 1000) + 3600) * 1000 + 500}; SETBIT ns:bits 2000000 1`,
    ),
  );
  const reader = await startReader(stack);
  const keys = [...IDS.slice(0, 60).map(keyOf), 'ns:number', 'ns:none'];
  await reader.learn(keys.flatMap((key) => ATTRIBUTES.map((name) => [name, key])));
  await reader.twin.check(...ATTRIBUTES.map((name) => [name, 'ns:bits']));
  const client = reader.twin.subject;
  const [expiresAt, before] = [await client.call<number>('PEXPIRETIME', 'ns:2'), Date.now()];
  const [seconds, milliseconds, ...others] = await client.callAll(
    lines('TTL ns:2; PTTL ns:2; TTL ns:1; PTTL ns:none'),
  );
  expect(others).toEqual([-1, -2]);
  expect(milliseconds).toBeLessThanOrEqual(expiresAt - before);
  expect(milliseconds).toBeGreaterThanOrEqual(expiresAt - Date.now());
  expect(Math.abs(Number(seconds) - Number(milliseconds) / 1000)).toBeLessThan(1);
  const idleAfterTtl = () => client.call('TTL', 'ns:7').then(() => client.call('OBJECT', 'IDLETIME', 'ns:7'));
  await expect.poll(idleAfterTtl, { interval: 400 }).toBeGreaterThan(1);
});

test('a key that was sighted is fetched by one command, without the rest of its shard', async () => {
  await packed();
  const reader = await startReader(stack);
  const reads = IDS.filter((id) => id % 30 === 1).map((id) => ['HGETALL', keyOf(id)]);
  await reader.learn(reads);
  const client = reader.twin.subject;
  // Heartbeats send bytes too, but not during each of the reads.
  const costs: number[] = [];
  for (const read of reads) {
    await stack.direct.call('CONFIG', 'RESETSTAT');
    await client.call(...read);
    costs.push(await figureOf(stack.direct, 'total_net_output_bytes'));
    expect(await callsOf(stack.direct, 'lrange|lpos|lindex')).toBe(1);
  }
  expect(Math.min(...costs)).toBeLessThan(1000);
});

test('a pipeline on keys with no sighting does not fill Redis with the replies to its probes', async () => {
  const random = new Random(1);
  const keys = times(1500, keyOf);
  const textOf = () => 'the same words in each '.repeat(10) + random.text(300, ALL_BYTES);
  await (await stack.twin()).exchange(keys.map((key) => ['HSET', key, 'a', textOf()]));
  await untilPacked(stack, keys);
  const reader = await startReader(stack);
  const reads = keys.flatMap((key) => [key, `${key}:none`]).map((key) => ['HGETALL', key]);
  const servers = [stack.direct, stack.reference];
  for (const redis of servers) await redis.call('CONFIG', 'RESETSTAT');
  await reader.twin.exchange(reads);
  const [sent, plain] = await Promise.all(servers.map((redis) => figureOf(redis, 'total_net_output_bytes')));
  // A whole shard for each read would be dozens of times as much.
  expect(sent / plain).toBeLessThan(5);
  await reader.learn(reads);
});

test('the type and the expiry of long records are read without the records', async () => {
  const random = new Random(1);
  const keys = times(20, keyOf);
  const textOf = () => 'the same words in each '.repeat(500) + random.text(10_000, ALL_BYTES);
  const twin = await stack.twin();
  await twin.exchange(keys.map((key) => ['SET', key, textOf()]));
  await untilPacked(stack, keys);
  await stack.direct.call('CONFIG', 'RESETSTAT');
  await twin.exchange(keys.flatMap((key) => ATTRIBUTES.map((name) => [name, key])));
  // That is half of the records, once each. Heartbeats send some bytes too.
  expect(await figureOf(stack.direct, 'total_net_output_bytes')).toBeLessThan(100_000);
});

test.each([
  'DEL ns:key',
  'FLUSHDB',
  'SELECT 1',
  'MULTI; SWAPDB 0 1; EXEC',
  "EVAL return(redis.call('DEL','ns:key')) 0",
  'QUIT',
])('a lookup that is repeated is not overtaken by %s', async (later) => {
  const twin = await stack.twin();
  await twin.check(['GET', 'ns:key']);
  // The store that the proxy has just seen, if any, gives way to another.
  await twin.check(...lines('FLUSHALL; SET ns:key value'));
  await (await stack.twin()).check(...lines(`GET ns:key; ${later}`));
});

test('no change by another proxy or a direct client is missed, and keys that move need no engine', async () => {
  const writer = await packed();
  const reader = await startReader(stack);
  await reader.learn(READS);
  const among = (step: number) => IDS.filter((id) => id % step === 0);
  const changes: Record<string, () => Promise<unknown>> = {
    'entries shift': () => writer.exchange([['DEL', ...among(7).map(keyOf)]]),
    'keys are unpacked': () => writer.exchange(writesOf(among(11).filter((id) => id % 7))),
    'keys are packed again': () =>
      untilPacked(
        stack,
        among(11)
          .filter((id) => id % 7)
          .map(keyOf),
      ),
    'keys change lanes': () => writer.exchange(among(13).map((id) => ['EXPIRE', keyOf(id), 5000])),
    'keys expire': () => writer.exchange(among(17).map((id) => ['PEXPIRE', keyOf(id), 1])),
    'plain keys hide records': async () => {
      await untilPacked(stack, [1, 2, 4, 5].map(keyOf));
      await Promise.all(
        [stack.direct, stack.reference].map((redis) =>
          redis.callAll([
            ...(redis === stack.reference ? lines('DEL ns:1 ns:2 ns:4 ns:5') : []),
            ...lines('HSET ns:1 other 1; SADD ns:2 other; RPUSH ns:4 x y; SET ns:5 other'),
          ]),
        ),
      );
    },
  };
  for (const [name, change] of Object.entries(changes)) {
    await change();
    await sleep(5);
    const before = await reader.counts();
    for (const id of IDS.filter((id) => id < 6 || id % 4 === 3)) await reader.twin.check(readsOf(id)[id % 3]);
    // A longer pipeline could need more whole shards at once than lookups may fetch.
    for (let at = 0; at < READS.length; at += 50) await reader.twin.exchange(READS.slice(at, at + 50));
    expect((await reader.counts()).repeated - before.repeated, name).toBe(0);
    // A search of a shard finds an expired entry until it is swept, and the proxy's sweeper may rest for two minutes.
    await sweepOnce(stack.redis.url);
    await reader.learn(READS);
  }
  // A new store may have a new coding, whose first record the engine decodes.
  await writer.exchange([['FLUSHALL']]).then(packed);
  await reader.learn(READS);
});

test('a record is never decoded with the coding that its number used to name', async () => {
  const writer = await packed();
  await compactNow(stack);
  const reader = await startReader(stack);
  await reader.learn(READS);
  const others = creations(2).map((words) =>
    words.map((word) => String(word).replace('many keys', 'others')),
  );
  await writer.exchange([['DEL', ...IDS.map(keyOf)], ...others]);
  await untilPacked(stack, IDS.map(keyOf));
  await compactNow(stack);
  await reader.learn(READS);
});

test('big keys among the records are found once, and do not stop the lookups of the others', async () => {
  const writer = await packed();
  const bitmaps = times(20, (id) => `ns:bitmap${id}`);
  await writer.exchange(bitmaps.map((key) => ['SETBIT', key, 2_000_000, 1]));
  const reader = await startReader(stack);
  await reader.learn(READS.slice(0, 50));
  for (const expected of [1, 0])
    for (const key of bitmaps) expect((await reader.check([['STRLEN', key]])).repeated).toBe(expected);
  expect(await reader.check(READS.slice(0, 1))).toEqual({ sent: 1, second: 0, repeated: 0 });
});

test('a client with a link of its own has lookups, and loses no push among their replies', async () => {
  await packed();
  const relay = await ownRelay(stack.redis.port);
  const reader = await startReader(stack, { protocol: 3, upstream: relay.url });
  const client = reader.twin.subject;
  const tracker = await ownClient(stack.redis.port);
  await tracker.call('CLIENT', 'TRACKING', 'ON', 'REDIRECT', await client.call<number>('CLIENT', 'ID'));
  await reader.learn(readsOf(1));
  await tracker.callAll(lines('GET other; CONFIG RESETSTAT'));
  relay.stall('replies');
  await tracker.call('SET', 'other', 1);
  client.write(['HLEN', keyOf(1)]);
  await expect.poll(() => callsOf(stack.direct, 'lrange')).toBe(1);
  relay.resume();
  expect((await client.readMany(2)).map(({ type }) => type)).toEqual(['>', ':']);
});

test('lookups go on under keyspace events, unless misses are among those', async () => {
  await packed();
  const reader = await startReader(stack);
  const setEvents = (flags: string) => reader.twin.check(['CONFIG', 'SET', 'notify-keyspace-events', flags]);
  try {
    await setEvents('KEA');
    await reader.learn(READS.slice(0, 100));
    await setEvents('KEm');
    await expect.poll(async () => (await reader.check(READS.slice(0, 100))).sent).toBe(0);
  } finally {
    await setEvents('');
  }
});
