import { expect, test } from 'vitest';
import { readStatus } from '../../dist/maintenance/status.js';
import { lines, ownClient, ownProxy } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { everyType } from '../support/every-type.js';
import { serverAnswers } from '../support/features.js';
import { asMember, pack, verdictOf } from '../support/maintenance.js';
import { physicalKeys } from '../support/physical.js';
import { bigHash } from '../support/samples.js';
import { expectTool, started } from '../support/scenarios.js';
import type { WireClient } from '../support/wire.js';

const [hasDatabases] = await serverAnswers(['CONFIG', 'GET', 'cluster-databases']);
/** One for each primary, in their order. */
const TAGS = ['b', 'c', 'a'];

/** A Cluster with records and a big hash on each primary, in one database. */
async function packedCluster(db: number) {
  const cluster = await started(startCluster({ args: db > 0 ? ['--cluster-databases', '4'] : [] }));
  const nodes = await Promise.all(cluster.primaries.map(({ port }) => ownClient(port)));
  for (const [at, tag] of TAGS.entries())
    await nodes[at].pipeline([['SELECT', db], bigHash(`ns:{${tag}}big`), ...everyType(`ns:{${tag}}`, 100)]);
  const digests = () => Promise.all(nodes.map((node) => node.call('DEBUG', 'DIGEST')));
  const before = await digests();
  await pack(cluster.url, ['ns:*']);
  const copies = async () =>
    (await Promise.all(nodes.map(physicalKeys))).map((keys) => keys.filter((key) => key.endsWith('codings')));
  const slotsOfCopies = async () =>
    (await nodes[0].callAll<number>((await copies()).flat().map((key) => ['CLUSTER', 'KEYSLOT', key]))).sort(
      (a, b) => a - b,
    );
  return { cluster, nodes, digests, before, copies, slotsOfCopies };
}

test('a lost registry and lost codings are read from their copies, and put back', async () => {
  const { cluster, nodes } = await packedCluster(0);
  const originals = async (node: WireClient) =>
    (await physicalKeys(node)).filter((key) => /}codings$|namespaces$/.test(key)).sort();
  const before = await Promise.all(nodes.map(originals));
  for (const [at, node] of nodes.entries()) await node.callAll(before[at].map((key) => ['DEL', key]));
  const proxy = await ownProxy(cluster.url, { namespaces: [], backgroundCompaction: false });
  expect(await (await ownClient(proxy.port)).call('LLEN', 'ns:{a}list:0')).toBeGreaterThan(0);
  await expect.poll(() => Promise.all(nodes.map(originals))).toEqual(before);
  expect(await verdictOf(cluster.url)).toMatchObject({ ok: true, entries: 3300 });
});

test('compaction and eject remove the copies of the codings that moved slots have left', async () => {
  const { cluster, nodes, digests, before, slotsOfCopies } = await packedCluster(0);
  const first = await slotsOfCopies();
  expect(first).toEqual(expect.arrayContaining([0, 5460, 5461, 10_922, 10_923, 16_383]));
  await cluster.migrateSlot(5461, { to: cluster.primaries[0] });
  await pack(cluster.url, ['ns:*']);
  expect(await slotsOfCopies()).toEqual(
    first.map((slot) => (slot === 5460 || slot === 5461 ? slot + 1 : slot)),
  );
  expect(await verdictOf(cluster.url)).toMatchObject({ ok: true, entries: 3300 });

  await cluster.migrateSlot(10_923, { to: cluster.primaries[0] });
  // As an eviction may, this leaves a spare slot with only one key of its pair.
  const spare = await nodes[0].call<string[]>('CLUSTER', 'GETKEYSINSLOT', 5461, 100);
  expect(await nodes[0].call('DEL', ...spare.filter((key) => key.endsWith('}codings')))).toBe(1);
  await expectTool('eject', '--upstream', cluster.url, '--all');
  expect(await digests()).toEqual(before);
});

test.runIf(hasDatabases)('the tools and the background cover every database', async () => {
  const { cluster, nodes, digests, before, copies } = await packedCluster(2);
  const { url } = cluster;
  expect(await nodes[0].call('KEYS', 'ns:*')).toEqual(['ns:{b}big']);
  expect(await verdictOf(url)).toMatchObject({ ok: true, stores: 6, entries: 3300 });
  expect((await asMember(url, [], readStatus)).namespaces).toMatchObject([{ entries: 3300, collections: 3 }]);
  expect(await expectTool('tally', '--upstream', url, '--db', '2', 'ns:*')).toContain('Keys counted: 300.');

  await nodes[0].call('SADD', 'ns:{b}list:0', 'x');
  expect((await verdictOf(url)).problems).toMatchObject([
    { code: 'shadowed', where: 'key "ns:{b}list:0" in database 2' },
  ]);
  await nodes[0].call('DEL', 'ns:{b}list:0');

  // What the sweeper and the spreading of codings must put right.
  const keysOf = async () => (await Promise.all(nodes.map(physicalKeys))).map((keys) => keys.sort());
  const keys = await keysOf();
  await nodes[1].callAll([bigHash('ns:{c}doomed'), ['EXPIRE', 'ns:{c}doomed', 3600]]);
  await pack(url, ['ns:*']);
  // A head that is gone under this policy was evicted, so its store is freed.
  await nodes[1].call('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
  await nodes[1].callAll([
    ['DEL', 'ns:{c}doomed'],
    ['DEL', (await copies())[1][0]],
  ]);
  const proxy = await ownProxy(url, { namespaces: ['ns:*'], backgroundCompaction: false });
  await expect.poll(keysOf).toEqual(keys);
  await proxy.stop();

  await expectTool('eject', '--upstream', url, '--all');
  expect(await digests()).toEqual(before);
});

test.runIf(hasDatabases)(
  'FLUSHDB in database 0 hides no data of another, though no config lists it',
  async () => {
    const { cluster } = await packedCluster(2);
    const client = await ownClient((await ownProxy(cluster.url, { namespaces: [] })).port);
    expect(await client.callAll(lines('FLUSHDB; SELECT 2; HLEN ns:{a}big'))).toEqual(['OK', 'OK', 600]);
  },
);
