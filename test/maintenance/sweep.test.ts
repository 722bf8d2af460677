import { setTimeout as sleep } from 'node:timers/promises';
import slotOf from 'cluster-key-slot';
import { expect, onTestFinished, test } from 'vitest';
import { Background } from '../../dist/app/background/background.js';
import { Member } from '../../dist/engine/member.js';
import { readStatus } from '../../dist/maintenance/status.js';
import { Topology } from '../../dist/upstream/topology.js';
import { EVERY_CLIENT, ownClient, ownRedis, quiet } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { callsOf } from '../support/figures.js';
import {
  asMember,
  digestOf,
  editState,
  expectSound,
  manifestOf,
  pack,
  packedRedis,
  partsOf,
  sweepOnce,
  verdictOf,
} from '../support/maintenance.js';
import { packedAmong, physicalKeys } from '../support/physical.js';
import { bigHash, numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { TINY_SHARDS } from '../support/servers.js';
import { type Command, plain, type WireClient } from '../support/wire.js';

const HOUR = 3_600_000;
const REGISTRY = '\xffsl:namespaces';
const REGISTRY_COPY = `\xffsl:{${REGISTRY}}`;

async function setUp(data: Command[], ...args: string[]) {
  const redis = await ownRedis(...args);
  const direct = await ownClient(redis.port);
  await direct.pipeline(data);
  await pack(redis.url);
  return { redis, direct };
}

/** Brings the expiry of every string in `ns:*` forward. */
function age(direct: WireClient, ms: number) {
  return editState(
    direct,
    'ns:*',
    `state.epoch, state.lanes.x.due = state.epoch - ${ms}, state.lanes.x.due - ${ms}`,
  );
}

/** Takes a big key's head away, as its expiry would. */
async function expire(direct: WireClient, key: string, manifest?: string) {
  const name = manifest ?? (await manifestOf(direct, key));
  const script = `local state = cmsgpack.unpack(redis.call('HGET', KEYS[1], 'state')) state.expiresAt = 1
    redis.call('HSET', KEYS[1], 'state', cmsgpack.pack(state)) return redis.call('DEL', KEYS[2])`;
  expect(await direct.call('EVAL', script, 2, name, key)).toBe(1);
}

/** What `serve` runs beside its clients. */
async function startBackground(url: string, wanted: string[], compacts = false) {
  const topology = await Topology.discover({ upstream: url }, quiet);
  const member = new Member(topology, quiet);
  member.directClients.known = EVERY_CLIENT;
  await member.join(wanted);
  const background = new Background(member, quiet, {
    upstream: url,
    backgroundCompaction: compacts,
    backgroundPercent: 25,
  });
  background.start();
  onTestFinished(async () => {
    await background.stop();
    await member.leave();
    await topology.close();
  });
  return { member, background };
}

async function countedBy(url: string): Promise<number> {
  const { namespaces } = await asMember(url, [], readStatus);
  return namespaces.reduce((sum, { entries }) => sum + entries, 0);
}

/** Strings of which some are long enough to be cut into chunks. */
function expiring(prefix: string, count: number, ms: number): Command[] {
  const valueFor = (key: string, index: number) => (index % 10 ? index : `${digestOf(key)}-`.repeat(2));
  return numbered(prefix, count).map((key, index) => ['SET', key, valueFor(key, index), 'PX', ms]);
}

test('takes out expired strings, merges their shards and keeps the rest', async () => {
  const { redis, direct } = await setUp([
    ...expiring('ns:brief', 3000, HOUR),
    ...expiring('ns:later', 100, 2 * HOUR),
  ]);
  const shards = (await partsOf(direct, 'ns:*', 'x')).length;
  await age(direct, HOUR);
  await startBackground(redis.url, ['ns:*']);
  await expect.poll(() => countedBy(redis.url)).toBe(100);
  await expect.poll(async () => (await partsOf(direct, 'ns:*', 'x')).length).toBeLessThan(shards / 8);
  expect(await verdictOf(redis.url)).toMatchObject({ ok: true, entries: 100 });
});

test('deletes a store whose shards Redis has expired by itself', async () => {
  const { redis, direct } = await setUp(expiring('ns:', 300, HOUR));
  await age(direct, HOUR);
  for (const shard of await partsOf(direct, 'ns:*', 'x')) await direct.call('PEXPIRE', shard, 0);
  await expectSound(redis.url);
  await sweepOnce(redis.url);
  expect(await physicalKeys(direct)).toHaveLength(2);
  expect(await direct.call('EXISTS', REGISTRY, REGISTRY_COPY)).toBe(2);
});

test('reclaims collections that have expired in every database, and no others', async () => {
  const data = [0, 5].flatMap((db) => [['SELECT', db], bigHash('ns:gone', 1500), bigHash('ns:kept')]);
  const { redis, direct } = await setUp(data, ...TINY_SHARDS);
  for (const db of [0, 5]) {
    await direct.call('SELECT', db);
    await expire(direct, 'ns:gone');
    await direct.call('SET', 'ns:gone', 'x');
  }
  expect((await verdictOf(redis.url)).orphans).toBe(2);
  await sweepOnce(redis.url);
  expect(await verdictOf(redis.url)).toMatchObject({ ok: true, orphans: 0, stores: 2 });
});

test('unpacks the collections that a new policy can evict', async () => {
  const { redis, direct } = await packedRedis();
  const collections = ['ns:brief-hash', 'ns:hash', 'ns:set', 'ns:bitmap'];
  await startBackground(redis.url, ['ns:*']);
  await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
  await expect.poll(() => packedAmong(direct, collections)).toEqual(collections.slice(1));
  await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
  await expect.poll(() => packedAmong(direct, collections)).toEqual([]);
  expect(await direct.call('HLEN', 'ns:brief-hash')).toBe(600);
  expect(await direct.call('PTTL', 'ns:brief-hash')).toBeGreaterThan(0);
  expect(await direct.call('BITCOUNT', 'ns:bitmap')).toBe(2);
});

test('counts again after the eviction of shards and pages', async () => {
  const { redis, direct } = await packedRedis();
  const lost = [...(await partsOf(direct, 'ns:*', 'a')).slice(1), (await partsOf(direct, 'land:*', 'p'))[0]];
  await direct.call('DEL', ...lost, (await partsOf(direct, 'ns:*', 'x'))[0]);
  expect((await verdictOf(redis.url)).ok).toBe(false);
  await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
  await sweepOnce(redis.url);
  await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
  expect(await verdictOf(redis.url)).toMatchObject({ ok: true, entries: await countedBy(redis.url) });
});

test('a proxy counts again when it starts, and whenever Redis has evicted keys', async () => {
  const { redis, direct } = await packedRedis();
  const miscount = async () => (await countedBy(redis.url)) - (await verdictOf(redis.url)).entries;
  await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
  await direct.call('DEL', (await partsOf(direct, 'ns:*', 'x'))[0]);
  expect(await miscount()).toBeGreaterThan(0);
  await startBackground(redis.url, []);
  await expect.poll(miscount).toBe(0);

  const before = await countedBy(redis.url);
  await direct.callAll([['CONFIG', 'SET', 'maxmemory', 1], ['PING'], ['CONFIG', 'SET', 'maxmemory', 0]]);
  await expect.poll(miscount).toBe(0);
  expect(await countedBy(redis.url)).toBeLessThan(before);
});

test('reopens stores that a killed process left draining, once their namespace packs', async () => {
  const { redis, direct } = await packedRedis();
  const owners = ['ns:*', 'ns:hash'];
  for (const owner of owners) await editState(direct, owner, 'state.draining = {}');
  await sweepOnce(redis.url);
  for (const owner of owners) await editState(direct, owner, 'assert(state.draining)');
  await sweepOnce(redis.url, ['ns:*']);
  for (const owner of owners) await editState(direct, owner, 'assert(not state.draining)');
});

test('writes a lost registry again, also for namespaces that no config lists', async () => {
  const { redis, direct } = await packedRedis();
  await expire(direct, 'ns:set');
  await startBackground(redis.url, []);
  await expect.poll(async () => (await verdictOf(redis.url)).orphans).toBe(0);
  await direct.call('DEL', REGISTRY, REGISTRY_COPY);
  await expect.poll(() => direct.call('HLEN', REGISTRY)).toBe(3);
});

test('announces each of many keys that expire together, and unpacks none', async () => {
  const keys = numbered('ns:', 5000);
  const { redis, direct } = await setUp([...expiring('ns:', keys.length, HOUR), ['SET', 'ns:lasting', 'x']]);
  const listener = await ownClient(redis.port);
  await listener.call('SUBSCRIBE', '__keyevent@0__:expired');
  await direct.call('CONFIG', 'SET', 'notify-keyspace-events', 'Ex');
  await age(direct, (await direct.call<number>('PTTL', (await partsOf(direct, 'ns:*', 'x'))[0])) - 3000);
  const physical = await direct.call<number>('DBSIZE');
  await startBackground(redis.url, ['ns:*']);
  const heard: string[] = [];
  while (heard.length < keys.length) {
    heard.push((plain(await listener.read()) as string[])[2]);
    if (heard.length % 1000 === 1) expect(await direct.call('DBSIZE')).toBeLessThanOrEqual(physical);
  }
  expect(heard.sort()).toEqual(keys.sort());
  expect(await countedBy(redis.url)).toBe(1);
});

test('leaves an idle Redis alone, and hands over to another proxy when it stops', async () => {
  const { redis, direct } = await packedRedis();
  const first = await startBackground(redis.url, ['ns:*']);
  const before = await callsOf(direct, 'sscan');
  await expect.poll(() => callsOf(direct, 'sscan')).toBeGreaterThan(before);
  await startBackground(redis.url, ['ns:*']);
  async function scansInASecond() {
    const earlier = await callsOf(direct, 'sscan');
    await sleep(1000);
    return (await callsOf(direct, 'sscan')) - earlier;
  }
  // The first sweep may still be under way.
  await expect.poll(scansInASecond).toBe(0);

  await first.background.stop();
  await expire(direct, 'ns:set');
  await expect.poll(async () => (await verdictOf(redis.url)).orphans).toBe(0);
});

test('compacts in the background, where any member sees the progress', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  await direct.call('DEBUG', 'POPULATE', 1500, 'ns');
  await asMember(redis.url, ['ns:*'], async (observer) => {
    // The pass cannot end before it has been seen.
    await direct.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
    await startBackground(redis.url, ['ns:*'], true);
    await expect.poll(async () => (await readStatus(observer)).background).toHaveProperty('phase');
    await direct.call('CLIENT', 'UNPAUSE');
  });
  await expect.poll(() => direct.call('DBSIZE')).toBeLessThan(100);
});

test('sweeps every primary of a Cluster, and a migrating slot once it has moved', async () => {
  const cluster = await started(startCluster({ args: TINY_SHARDS }));
  const tags = ['a', 'b', 'c'];
  const clients = await Promise.all(
    tags.map(async (tag) => ownClient((await cluster.ownerOf(slotOf(tag))).port)),
  );
  for (const [index, tag] of tags.entries()) await clients[index].call(...bigHash(`ns:{${tag}}`, 100));
  await pack(cluster.url, ['ns:*']);
  for (const [index, tag] of tags.entries()) {
    const manifest = (await physicalKeys(clients[index])).find((key) => /}[0-9a-f]{10}$/.test(key));
    await expire(clients[index], `ns:{${tag}}`, manifest);
  }
  const migration = await cluster.beginMigration(slotOf('a'));
  await migration.moveKey();
  await startBackground(cluster.url, ['ns:*']);
  const left = (tag: string) =>
    Promise.all(cluster.primaries.map(({ admin }) => admin.call('CLUSTER', 'COUNTKEYSINSLOT', slotOf(tag))));
  for (const tag of ['b', 'c']) await expect.poll(() => left(tag)).toEqual([0, 0, 0]);
  expect(await left('a')).toContain(1);
  await migration.finish();
  await expect.poll(() => left('a')).toEqual([0, 0, 0]);
});
