import { hash } from 'node:crypto';
import slotOf from 'cluster-key-slot';
import { Cluster as IoredisCluster } from 'ioredis';
import { createCluster } from 'redis';
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import { type Cluster, startCluster } from '../support/cluster.js';
import { numbered } from '../support/samples.js';
import { expectTool, expectToolsWork, keysOn, sampleOf } from '../support/scenarios.js';
import { HOST, type ProxyServer, startProxy, TINY_SHARDS } from '../support/servers.js';
import { plain, type WireClient } from '../support/wire.js';

/** Hash tags of slots on the first, second and third primary. */
const TAGS = ['b', 'c', 'a'];
const sample = sampleOf(TAGS);
const scattered = [...numbered('ns:', 20), ...numbered('plain:', 20)];

let cluster: Cluster;
let proxy: ProxyServer;
let client: WireClient;

beforeAll(async () => {
  cluster = await startCluster({ args: TINY_SHARDS });
  proxy = await startProxy({ upstream: cluster.url, namespaces: ['ns:*'], backgroundCompaction: false });
});
afterAll(() => Promise.all([proxy?.kill(), cluster?.stop()]));
beforeEach(async () => {
  client = await ownClient(proxy.port);
  expect(await client.call('FLUSHALL')).toBe('OK');
});

async function writePacked(): Promise<void> {
  await sample.write(client);
  await expectTool('compact', '--config', proxy.configFile);
  expect(await keysOn(cluster.primaries)).not.toContain('ns:{a}1');
}

it('a script runs once if its own error looks like one of a call that has not run', async () => {
  const scripts = [
    "redis.call('INCR', KEYS[1]) return { err = 'TRYAGAIN later' }",
    "redis.call('INCR', KEYS[1] .. '') return { err = 'MOVED 1 elsewhere' }",
    "redis.call('INCR', KEYS[1] .. '') return { err = 'NOSCRIPT No matching script.' }",
    "redis.call('INCR', KEYS[1] .. '') error({ err = 'NOSCRIPT No matching script.' })",
  ];
  for (const [at, script] of scripts.entries()) {
    expect(await client.call('EVAL', script, 1, 'ns:runs')).toContain(/err = '(.*)'/.exec(script)?.[1]);
    expect(await client.call('GET', 'ns:runs')).toBe(String(at + 1));
  }
});

describe('routing', () => {
  it('answers a pipeline over all primaries in order', async () => {
    const commands = scattered.flatMap((key, at) => [
      ['SET', key, at],
      ['INCR', key],
      ['ECHO', key],
    ]);
    expect(await client.callAll(commands)).toEqual(scattered.flatMap((key, at) => ['OK', at + 1, key]));
    for (const primary of cluster.primaries)
      expect(await keysOn([primary])).toContainEqual(expect.stringMatching(/^plain:/));
  });

  it('reads big hashes of several slots as lookups, in order with writes, also while a slot migrates', async () => {
    const keys = [...TAGS, 'f'].map((tag) => `ns:{${tag}}lookups`);
    const fields = numbered('f', 200);
    await client.callAll(
      keys.map((key) => ['HSET', key, ...fields.flatMap((field) => [field, key + field])]),
    );
    const pairs = fields.slice(0, 60).flatMap((field) => keys.map((key) => [key, field]));
    const readAll = async () =>
      expect(await client.callAll(pairs.map((pair) => ['HGET', ...pair]))).toEqual(
        pairs.map((pair) => pair.join('')),
      );
    const slot = slotOf(keys[0]);
    const owner = await cluster.ownerOf(slot);
    await expect
      .poll(async () => {
        await readAll();
        await owner.admin.config('RESETSTAT');
        await client.call('HGET', keys[0], 'f1');
        return owner.admin.info('commandstats');
      })
      .toContain('cmdstat_xpending');
    const mixed = keys.flatMap((key) => [
      ['HGET', key, 'new'],
      ['HSET', key, 'new', 1],
      ['HGET', key, 'new'],
    ]);
    expect(await client.callAll(mixed)).toEqual(keys.flatMap(() => [null, 1, '1']));
    const migration = await cluster.beginMigration(slot);
    for (let moved = 0; moved < 20; moved++) await migration.moveKey();
    await Promise.all([readAll(), migration.finish()]);
    await readAll();
    await cluster.migrateSlot(slot, { to: owner });
  });

  it('reads records of several slots with no Lua, also while a slot migrates', async () => {
    const keys = TAGS.flatMap((tag) => numbered(`ns:{${tag}}record`, 30));
    const textOf = (key: string) => (key.endsWith('1') ? key : hash('sha512', key, 'base64'));
    await client.callAll(keys.map((key) => ['HSET', key, 'text', textOf(key)]));
    const readAll = async () =>
      expect(await client.callAll([...keys, 'ns:{a}none'].map((key) => ['HGET', key, 'text']))).toEqual([
        ...keys.map(textOf),
        null,
      ]);
    const slot = slotOf(keys[0]);
    const owner = await cluster.ownerOf(slot);
    await expect
      .poll(async () => {
        await client.call('SHARDLET', 'PACK');
        await readAll();
        await owner.admin.config('RESETSTAT');
        await readAll();
        const calls = await owner.admin.info('commandstats');
        // Lookups read a list shard with LRANGE, and the engine with LINDEX.
        return [/cmdstat_lrange/.test(calls), /cmdstat_lindex/.test(calls)];
      })
      .toEqual([true, false]);
    const migration = await cluster.beginMigration(slot);
    for (let moved = 0; moved < 3; moved++) await migration.moveKey();
    await Promise.all([readAll(), migration.finish()]);
    await readAll();
    await cluster.migrateSlot(slot, { to: owner });
  });

  it('splits MSET, MGET, EXISTS, DEL and UNLINK across slots', async () => {
    await writePacked();
    const keys = [...scattered, ...TAGS.map((tag) => `ns:{${tag}}1`)];
    expect(await client.call('MSET', ...keys.flatMap((key) => [key, `new ${key}`]))).toBe('OK');
    expect(await client.call('MGET', 'none', ...keys, 'ns:{a}hash', keys[0])).toEqual([
      null,
      ...keys.map((key) => `new ${key}`),
      null,
      `new ${keys[0]}`,
    ]);
    expect(await client.call('EXISTS', 'none', ...keys, keys[0])).toBe(keys.length + 1);
    expect(await client.call('DEL', ...keys.slice(0, 25), keys[0], 'ns:{a}set')).toBe(26);
    expect(await client.call('UNLINK', ...keys)).toBe(keys.length - 25);
    expect(await client.call('MSET', 'a', 1, 'b')).toMatch(/^-CROSSSLOT/);
    expect(await client.call('EXISTS', 'a', ...keys)).toBe(0);
  });

  it.each([
    [['RENAME', 'ns:{a}1', 'ns:{b}1'], /^-CROSSSLOT/],
    [['MSETNX', 'ns:{a}1', 1, 'ns:{b}1', 1], /^-CROSSSLOT/],
    [['SINTER', 'ns:{a}set', 'ns:{b}set'], /^-CROSSSLOT/],
    [['EVAL', 'return 1', 2, 'ns:{a}1', 'ns:{b}1'], /^-CROSSSLOT/],
  ])('refuses %j as the Cluster does', async (command, error) => {
    expect(await client.call(...command)).toMatch(error);
  });

  it('refuses SELECT 1 as the Cluster does', async () => {
    const refusal = await (await ownClient(cluster.primaries[0].port)).call('SELECT', 1);
    expect(refusal).toMatch(/^-ERR/);
    expect(await client.call('SELECT', 1)).toBe(refusal);
  });

  it('covers all primaries with KEYS, SCAN, DBSIZE and FLUSHALL', async () => {
    await writePacked();
    await client.callAll(scattered.map((key) => ['SET', key, 1]));
    const keys = [...sample.keys, ...scattered].sort();
    expect((await client.call<string[]>('KEYS', '*')).sort()).toEqual(keys);
    expect(await client.call('DBSIZE')).toBe(keys.length);
    expect(keys).toContain(await client.call('RANDOMKEY'));
    const seen = new Set<string>();
    let cursor = '0';
    do {
      const [next, page] = await client.call<[string, string[]]>('SCAN', cursor, 'COUNT', 20);
      for (const key of page) seen.add(key);
      expect(BigInt(next)).toBeLessThan(2n ** 64n);
      cursor = next;
    } while (cursor !== '0');
    expect([...seen].sort()).toEqual(keys);
    expect(await client.callAll([['FLUSHALL'], ['DBSIZE'], ['GET', 'ns:{a}1']])).toEqual(['OK', 0, null]);
    expect((await keysOn(cluster.primaries)).filter((key) => keys.includes(key))).toEqual([]);
  });
});

describe('under the rules of a Cluster', () => {
  it('loads, runs and flushes a script on every primary', async () => {
    await writePacked();
    const sha = await client.call<string>('SCRIPT', 'LOAD', "return redis.call('GET', KEYS[1])");
    const keys = TAGS.map((tag) => `ns:{${tag}}7`);
    const calls = keys.map((key) => ['EVALSHA', sha, 1, key]);
    expect(await client.callAll(calls)).toEqual(keys.map((key) => `value of ${key}`));
    expect(
      await client.callAll([
        ['SCRIPT', 'EXISTS', sha],
        ['SCRIPT', 'FLUSH'],
      ]),
    ).toEqual([[1], 'OK']);
    for (const reply of await client.callAll(calls)) expect(reply).toMatch(/^-NOSCRIPT/);
  });

  it('lets a script with flags, and a function, read a coded key of their slot and no key of another', async () => {
    const user = (id: number) => [
      'name',
      `Customer number ${id}`,
      'mail',
      `customer.${id}@example.com`,
      'plan',
      'premium',
    ];
    const keys = numbered('ns:{a}user:', 400);
    await client.callAll(keys.map((key, id) => ['HSET', key, ...user(id)]));
    await expectTool('compact', '--config', proxy.configFile);
    const body = "redis.call('INCR', KEYS[1]) return redis.pcall('HGET', ARGV[1], 'mail')";
    const library = `#!lua name=app\nredis.register_function('mail', function(KEYS, ARGV) ${body} end)`;
    expect(await client.call('FUNCTION', 'LOAD', 'REPLACE', library)).toBe('app');
    const node = await ownClient(cluster.primaries[2].port);
    for (const [at, start] of [
      ['EVAL', `#!lua\n${body}`],
      ['FCALL', 'mail'],
    ].entries()) {
      const call = (key: string) => [...start, 1, '{a}calls', key];
      expect(await client.call(...call(keys[at]))).toBe(`customer.${at}@example.com`);
      // The first two are in another slot of the same primary.
      for (const key of ['ns:{d}1', 'plain:{d}', 'plain:{b}']) {
        const refusal = await node.call(...call(key));
        expect(refusal).toMatch(/^-ERR .*attempted to access/i);
        expect(await client.call(...call(key))).toBe(refusal);
      }
    }
    expect(await client.call('GET', '{a}calls')).toBe('14');
  });

  it.each(TAGS)('runs a watched transaction in the slot of {%s}', async (tag) => {
    await sample.write(client);
    const [hash, counter] = [`ns:{${tag}}hash`, `plain:{${tag}}`];
    const transaction = [['MULTI'], ['PING'], ['HGET', hash, 1], ['INCR', counter], ['EXEC']];
    const queued = ['OK', 'QUEUED', 'QUEUED', 'QUEUED'];
    expect(await client.call('WATCH', hash)).toBe('OK');
    await (await ownClient(proxy.port)).call('HSET', hash, 1, 'changed');
    expect(await client.callAll(transaction)).toEqual([...queued, null]);
    expect(await client.callAll(transaction)).toEqual([...queued, ['PONG', 'changed', 1]]);
  });

  it('applies nothing of a transaction that spans slots', async () => {
    const replies = await client.callAll([['MULTI'], ['SET', 'ns:{a}', 1], ['SET', 'ns:{b}', 1], ['EXEC']]);
    expect(replies.at(-1)).toMatch(/^-(CROSSSLOT|EXECABORT)/);
    expect(await client.call('DBSIZE')).toBe(0);
  });

  it('blocks on the primary that owns the key', async () => {
    const pusher = await ownClient(proxy.port);
    for (const [at, tag] of TAGS.entries()) {
      const popped = client.call('BLPOP', `ns:{${tag}}list`, 0);
      await expect.poll(() => cluster.primaries[at].admin.info('clients')).toContain('blocked_clients:1');
      await pusher.call('RPUSH', `ns:{${tag}}list`, tag);
      expect(await popped).toEqual([`ns:{${tag}}list`, tag]);
    }
  });

  it.each([
    ['SUBSCRIBE', 'PUBLISH', 'message'],
    ['SSUBSCRIBE', 'SPUBLISH', 'smessage'],
  ])('delivers with %s and %s, whichever primary a channel hashes to', async (subscribe, publish, kind) => {
    for (const channel of TAGS) {
      const subscriber = await ownClient(proxy.port);
      expect(await subscriber.call(subscribe, channel)).toEqual([subscribe.toLowerCase(), channel, 1]);
      await client.call(publish, channel, 'hello');
      expect(plain(await subscriber.read())).toEqual([kind, channel, 'hello']);
    }
  });
});

describe('a cluster-aware client', () => {
  it.each(['SLOTS', 'SHARDS', 'NODES'])('learns only of the proxy from CLUSTER %s', async (subcommand) => {
    const numbers = String(await client.call('CLUSTER', subcommand)).split(/\W/);
    expect(numbers).toContain(String(proxy.port));
    // The last slot is a number that a port can be too.
    for (const { port } of cluster.nodes) if (port !== 16_383) expect(numbers).not.toContain(String(port));
  });

  // The sample is packed, so a client that went around the proxy would not find it.
  it('reads packed keys with ioredis and node-redis', async () => {
    await writePacked();
    const ioredis = new IoredisCluster([{ host: HOST, port: proxy.port }]);
    onTestFinished(() => ioredis.disconnect());
    const nodeRedis = await createCluster({
      rootNodes: [{ url: `redis://${HOST}:${proxy.port}` }],
    }).connect();
    onTestFinished(() => nodeRedis.destroy());
    for (const tag of TAGS) {
      expect(await ioredis.get(`ns:{${tag}}1`)).toBe(`value of ns:{${tag}}1`);
      expect(await ioredis.hset(`ns:{${tag}}hash`, 'new', tag)).toBe(1);
      expect(await nodeRedis.hGet(`ns:{${tag}}hash`, 'new')).toBe(tag);
    }
    expect(ioredis.nodes().map(({ options }) => options.port)).toEqual([proxy.port]);
    expect(nodeRedis.masters.map(({ port }) => port)).toEqual([proxy.port]);
  });
});

// Last, because it stops the proxy.
it('works with every tool', async () => {
  await sample.write(client);
  await expectToolsWork({ proxy, client, sample }, cluster.primaries);
  expect(await expectTool('analyze', cluster.url, '--json')).toContain('ns:');
});
