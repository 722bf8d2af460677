// A server that is restarted as another version, under a proxy that keeps running.

import { expect, test } from 'vitest';
import { lines, ownClient, ownMember, ownProxy, ownTwins } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { expectPacked } from '../support/physical.js';
import { installedServers, programOf } from '../support/programs.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { type RedisServer, startRedis } from '../support/servers.js';
import type { WireClient } from '../support/wire.js';

// CI has the oldest server and the newest. Without them, two configurations of one program stand for two versions.
const hasBoth = installedServers().includes('redis-7') && installedServers().includes('valkey-9');
const [OLDER, NEWER] = hasBoth ? [programOf('redis-7'), programOf('valkey-9')] : [programOf(), programOf()];
/** Each lacks one command that the other has, so that even one program's count of its commands tells nothing. */
const OLD = { program: OLDER, args: ['--rename-command', 'hsetnx', ''] };
const NEW = { program: NEWER, args: ['--rename-command', 'lolwut', ''] };
const CALM = { backgroundCompaction: false };

async function upgrade(redis: RedisServer, ...args: string[]): Promise<WireClient> {
  await (await ownClient(redis.port)).call('SAVE');
  await redis.kill();
  await started(
    startRedis({ port: redis.port, dir: redis.dir, program: NEW.program, args: [...NEW.args, ...args] }),
  );
  return ownClient(redis.port);
}

/** Sends a command until the proxy has reached the server again, and returns the first answer that it then gives. */
async function firstAnswer(port: number, ...command: string[]): Promise<unknown> {
  for (;;) {
    const client = await ownClient(port);
    const answer = await client.call(...command).catch(() => '-CLOSED');
    client.close();
    if (!/^-(CLOSED|LOADING|CLUSTERDOWN)/.test(String(answer))) return answer;
  }
}

test('after an upgrade from a snapshot, new commands, scripts and packing follow the new server', async () => {
  const [redis, oracle] = await Promise.all([started(startRedis(OLD)), started(startRedis(NEW))]);
  const proxy = await ownProxy(redis.url, CALM);
  const before = await ownTwins(proxy.port, oracle.port);
  await before.same(
    ...lines('HSET user:a f 1; HSET user:b f 1 g 2; HSET user:c f 1; HSET user:d f 1; SET user:n 41'),
  );
  await before.same(['EVAL', "return redis.call('GET', ARGV[1])", 0, 'user:n']);
  const persist = "function(_, args) return redis.pcall('HPERSIST', args[1], 'FIELDS', 1, 'f') end";
  await before.same(['FUNCTION', 'LOAD', `#!lua name=app\nredis.register_function('persist', ${persist})`]);
  await before.client.call('FCALL', 'persist', 0, 'user:d');
  await before.client.call('SHARDLET', 'PACK');
  const direct = await upgrade(redis);
  await expectPacked(direct, ['user:a', 'user:b', 'user:c', 'user:d', 'user:n']);

  expect(await firstAnswer(proxy.port, 'HSETNX', 'user:a', 'f', '2')).toBe(0);
  const { same, client } = await ownTwins(proxy.port, oracle.port);
  await same([
    'EVAL',
    "return (rawget(_G, 'server') and server or redis).call('INCR', ARGV[1])",
    0,
    'user:n',
  ]);
  await same(['EVAL', "return redis.pcall('HPERSIST', ARGV[1], 'FIELDS', 1, 'f')", 0, 'user:c']);
  await same(['FCALL', 'persist', 0, 'user:d']);
  await same(...lines('HPEXPIREAT user:b 4000000000000 FIELDS 1 f'));
  await expect.poll(() => client.call('SHARDLET', 'PACK')).toBeGreaterThan(0);
  await same(...lines('HPEXPIRETIME user:b FIELDS 2 f g; GET user:n; HGETALL user:a'));
});

test('the roster takes no heartbeat that was made for an earlier process', async () => {
  const redis = await started(startRedis(OLD));
  const member = await ownMember(redis.url);
  const learned: unknown[] = [];
  let isReadable = true;
  const learnServer = async (_: unknown, dialect: unknown) => {
    if (!isReadable) throw new Error('cannot read the commands');
    learned.push(dialect);
  };
  member.actAsProxy({ learnServer, settleCommands: async () => {}, tableIds: () => [] });
  await member.want(['user:*']);
  const [engine] = member.engines;
  await (await ownClient(redis.port)).call('FUNCTION', 'FLUSH');
  await member.sync();
  expect(learned).toHaveLength(1);

  isReadable = false;
  await upgrade(redis);
  await expect.poll(() => member.sync().catch(String)).toContain('cannot read the commands');
  expect(engine.leaseUntil).toBe(0);
  await expect(
    engine.call('maintenance.packing.readIdle', { keys: [], idleSeconds: 0, leastTtlMs: 0 }),
  ).rejects.toThrow();

  isReadable = true;
  await member.sync();
  expect(learned).toEqual([expect.anything(), engine.dialect]);
  expect(engine.leaseUntil).toBeGreaterThan(Date.now());
});

test('in a Cluster that is half upgraded, each key gets the answer of its own node', async () => {
  const cluster = await started(startCluster(OLD));
  const proxy = await ownProxy(cluster.url, CALM);
  // These tags are on the first, the second and the third primary.
  const keysOf = (tag: string) => numbered(`user:{${tag}}`, 60);
  const all = ['b', 'c', 'a'].map(keysOf);
  const writer = await ownClient(proxy.port);
  await writer.pipeline(all.flat().map((key) => ['HSET', key, 'f', 1, 'name', 'Ada Lovelace']));
  await writer.call('SHARDLET', 'PACK');
  // Commands without a key go to the primary whose address sorts first, so another one is upgraded.
  const upgraded = cluster.primaries.toSorted((a, b) => a.port - b.port)[1];
  const at = cluster.primaries.indexOf(upgraded);
  await upgrade(upgraded as unknown as RedisServer, '--cluster-enabled', 'yes');
  await firstAnswer(proxy.port, 'EXISTS', all[at][0]);

  const client = await ownClient(proxy.port);
  for (const [index, keys] of all.entries()) {
    const direct = await ownClient(cluster.primaries[index].port);
    await expectPacked(direct, keys);
    const plain = keys[0].replace('user', 'plain');
    await direct.call('HSET', plain, 'f', 1, 'name', 'Ada Lovelace');
    const commands = lines('HSETNX KEY f 2; HTTL KEY FIELDS 1 f; HPEXPIREAT KEY 4000000000000 FIELDS 1 f');
    for (const [number, [name, , ...words]] of commands.entries()) {
      const expected = await direct.call(name, plain, ...words);
      const answer = await client.call(name, keys[number], ...words);
      expect(String(answer).replace(keys[number], plain), `${name} on node ${index}`).toBe(String(expected));
    }
  }
});
