import { createClient } from 'redis';
import { beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { repairAll } from '../../dist/maintenance/repair.js';
import { ask, runTool, times } from '../faults/helpers.js';
import { type Cluster, startCluster } from '../support/cluster.js';
import { document } from '../support/documents.js';
import { asMember } from '../support/maintenance.js';
import { evictAfter, KB, setMaxmemory, statistic } from '../support/memory-limits.js';
import type { Node } from '../support/nodes.js';
import { keysOn } from '../support/scenarios.js';
import { HOST, type ProxyServer, startProxy } from '../support/servers.js';
import { connect, type WireClient } from '../support/wire.js';

vi.hoisted(() => vi.stubEnv('SHARDLET_TEST_LEASE_MS', '1500'));

/** Subscribes to `evicted`, and returns the list to which the keys are added as they come. */
async function evictedKeys(port: number): Promise<string[]> {
  const subscriber = await createClient({ socket: { host: HOST, port } }).connect();
  onTestFinished(() => subscriber.destroy());
  const keys: string[] = [];
  await subscriber.subscribe('__keyevent@0__:evicted', (key) => keys.push(key));
  return keys;
}

describe('a Cluster under allkeys-lru', () => {
  const keys = ['a', 'b', 'c'].flatMap((tag) => times(300, (id) => `user:{${tag}}${id}`));
  const values = keys.map((_, id) => document(id));
  let cluster: Cluster;
  let proxy: ProxyServer;
  let client: WireClient;
  const read = () => client.callAll(keys.map((key) => ['GET', key]));
  const physical = async (pattern: RegExp) =>
    (await keysOn(cluster.primaries)).filter((key) => pattern.test(key));

  beforeAll(async () => {
    cluster = await startCluster({
      args: ['--maxmemory-policy', 'allkeys-lru', '--notify-keyspace-events', 'Ee'],
    });
    proxy = await startProxy({ upstream: cluster.url, namespaces: ['user:*'], backgroundCompaction: false });
    client = await connect(proxy.port);
    return async () => {
      client.close();
      await proxy.kill();
      await cluster.stop();
    };
  });

  beforeEach(async () => {
    for (const { admin } of cluster.primaries) await admin.config('RESETSTAT');
    await client.callAll([['FLUSHALL'], ...keys.map((key, id) => ['SET', key, values[id]])]);
    await client.call('SHARDLET', 'PACK');
    expect(await physical(/^user:/)).toEqual([]);
  });

  /** Takes away a primary's keys that match, at the moment at which it evicts another one. */
  async function evict({ port, admin }: Node, pattern: RegExp): Promise<void> {
    const lost = (await keysOn([{ admin }])).filter((key) => pattern.test(key));
    expect(lost).not.toEqual([]);
    await ask(port, [
      // One of these is in a slot of its own.
      ...['a', 'b', 'c'].map((key) => ['SET', key, 'x', 'EX', 100]),
      ['CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru', 'maxmemory', 1],
      ['CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru', 'maxmemory', 0],
      ...lost.map((key) => ['DEL', key]),
    ]);
  }

  test("loses a slot's keys with its manifest, for good, and frees their shards", async () => {
    const shards = await physical(/[axle]\d+$/);
    await evict(cluster.primaries[0], /n:user/);
    expect(await client.call('DBSIZE')).toBe(600);
    await client.callAll(keys.slice(300, 400).map((key) => ['SET', key, 'new']));
    await client.call('SHARDLET', 'PACK');
    expect(await client.call('DBSIZE')).toBe(700);
    expect(await read()).toEqual(
      values.map((value, id) => (keys[id][6] !== 'b' ? value : id < 400 ? 'new' : null)),
    );
    await expect
      .poll(async () => (await keysOn([cluster.primaries[0]])).filter((key) => shards.includes(key)))
      .toEqual([]);
    await runTool('verify', proxy.configFile);
  });

  test('gets its codings back when every primary has lost them, but not after a flush', async () => {
    await Promise.all(cluster.primaries.map((node) => evict(node, /}codings$|namespaces$/)));
    await expect.poll(() => physical(/}codings$|namespaces$/)).toHaveLength(8);
    expect(await read()).toEqual(values);
    await runTool('verify', proxy.configFile);
    await client.call('FLUSHALL');
    await asMember(cluster.url, [], repairAll);
    expect(await physical(/codings$/)).toEqual([]);
  });

  test('drops keys on each primary when it is full, and tells of each once', async () => {
    const heard = await evictedKeys(proxy.port);
    onTestFinished(
      async () => void (await Promise.all(cluster.primaries.map(({ port }) => setMaxmemory(port, 0)))),
    );
    // Buffers shrink by themselves, so the limit follows what is used.
    const squeeze = () => Promise.all(cluster.primaries.map(({ port }) => evictAfter(port, -60 * KB)));
    await expect.poll(() => squeeze().then(() => new Set(heard.map((key) => key[6])).size)).toBe(3);
    await Promise.all(cluster.primaries.map(({ port }) => setMaxmemory(port, 0)));
    const left = await read();
    for (const { port } of cluster.primaries) expect(await statistic(port, 'evicted_keys')).toBe(0);
    expect(left).toEqual(values.map((value, id) => left[id] && value));
    await expect.poll(() => heard.toSorted()).toEqual(keys.filter((_, id) => !left[id]).sort());
    expect(await client.call('DBSIZE')).toBe(keys.length - heard.length);
  });
});
