import { setTimeout as delay } from 'node:timers/promises';
import slotOf from 'cluster-key-slot';
import { afterAll, beforeAll, beforeEach, expect, it, vi } from 'vitest';
import { REGISTRY } from '../../dist/format/names.js';
import { Corpus } from '../faults/corpus.js';
import { ownClient, untilBlocked } from '../faults/fixtures.js';
import { untilServing } from '../faults/helpers.js';
import { Load } from '../faults/load.js';
import { type Cluster, startCluster } from '../support/cluster.js';
import { GROUPS } from '../support/differential/dataset.js';
import { Random } from '../support/differential/random.js';
import { NAMESPACES, runDifferential } from '../support/differential/run.js';
import { Twin } from '../support/differential/twin.js';
import type { Node } from '../support/nodes.js';
import { PHYSICAL_PREFIX } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import {
  expectNoDoubleWrites,
  expectTool,
  keysOn,
  replicated,
  sampleOf,
  started,
} from '../support/scenarios.js';
import { type ProxyServer, startProxy, startRedis, TINY_SHARDS } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

let cluster: Cluster;
let proxies: ProxyServer[] = [];
let client: WireClient;

function proxyWith(settings: object = {}): Promise<ProxyServer> {
  return startProxy({
    upstream: cluster.url,
    namespaces: NAMESPACES,
    backgroundCompaction: false,
    ...settings,
  });
}

const tool = (name: string) => expectTool(name, '--config', proxies[0].configFile);

async function writePacked(tag: string) {
  const sample = sampleOf([tag]);
  await sample.write(client);
  await tool('compact');
  expect(await keysOn([await cluster.ownerOf(slotOf(tag))])).not.toContain(sample.keys[0]);
  return sample;
}

/** A hash tag whose slot this node owns. */
async function tagOn(node: Node, within = cluster): Promise<string> {
  for (let tag = 0; ; tag++) if ((await within.ownerOf(slotOf(String(tag)))) === node) return String(tag);
}

beforeAll(async () => {
  cluster = await startCluster({ replicas: 1, args: TINY_SHARDS });
  proxies = [await proxyWith(), await proxyWith()];
});
afterAll(() => Promise.all([...proxies.map((proxy) => proxy.kill()), cluster?.stop()]));
beforeEach(async () => {
  client = await ownClient(proxies[0].port);
  expect(await client.call('FLUSHALL')).toBe('OK');
});

it('serves plain keys on both sides of an open migration, in order', async () => {
  const keys = numbered('plain:{open}', 6);
  await client.callAll(keys.map((key) => ['SET', key, 0]));
  const migration = await cluster.beginMigration(slotOf('open'));
  for (let moved = 1; moved <= keys.length; moved++) {
    await migration.moveKey();
    const replies = await client.callAll(
      keys.flatMap((key) => [
        ['INCR', key],
        ['GET', key],
      ]),
    );
    expect(replies).toEqual(keys.flatMap(() => [moved, String(moved)]));
  }
  await migration.finish();
});

it('holds back a command whose keys are on both sides, and the commands after it', async () => {
  const keys = numbered('plain:{split}', 2);
  await client.callAll(keys.map((key) => ['SET', key, 'old']));
  const migration = await cluster.beginMigration(slotOf('split'));
  await migration.moveKey();
  await migration.source.admin.config('RESETSTAT');
  const replies = client.callAll([
    ['MGET', ...keys],
    ...keys.map((key) => ['SET', key, 'new']),
    ['MGET', ...keys],
  ]);
  await expect.poll(() => migration.source.admin.info('errorstats')).toMatch(/errorstat_(TRYAGAIN|ASK)/);
  await migration.finish();
  expect(await replies).toEqual([['old', 'old'], 'OK', 'OK', ['new', 'new']]);
});

it('reads and writes packed keys while their slot moves key by key', async () => {
  const sample = await writePacked('moving');
  const writer = await ownClient(proxies[1].port);
  let round = 0;
  async function readAndWrite() {
    round++;
    const writes = [
      ['INCR', 'ns:{moving}count'],
      ['HINCRBY', 'ns:{moving}hash', 'count', 1],
    ];
    const [counts] = await Promise.all([writer.callAll(writes), sample.expectIn(client)]);
    expect(counts).toEqual([round, round]);
  }
  await whileRepeating(readAndWrite, async () => {
    for (let i = 0; i < 3; i++) await cluster.migrateSlot(slotOf('moving'), { pauseMs: 3 });
  });
  await readAndWrite();
  await tool('verify');
});

it('gives an error, never a miss, when a migration stalls past the timeout', async () => {
  const sample = await writePacked('stalled');
  const impatient = await ownClient((await started(proxyWith({ migrationTimeoutSeconds: 1 }))).port);
  const migration = await cluster.beginMigration(slotOf('stalled'));
  try {
    for (let i = 0; i < 10; i++) await migration.moveKey();
    expect(await impatient.call('HGETALL', 'ns:{stalled}hash')).toMatch(/^-.*migrat/i);
    expect(await impatient.call('SET', 'ns:{elsewhere}', 1)).toBe('OK');
  } finally {
    await migration.finish();
  }
  await sample.expectIn(impatient);
});

it('answers as Redis does while slots migrate', async () => {
  const oracle = await started(startRedis({ args: TINY_SHARDS }));
  // In Redis too, a cursor into a plain hash or set does not survive the key's migration.
  let turn = Promise.resolve();
  function inTurn(job: () => Promise<void>): Promise<void> {
    turn = turn.then(job);
    return turn;
  }
  const { checkScan } = Twin.prototype;
  vi.spyOn(Twin.prototype, 'checkScan').mockImplementation(function (this: Twin, start, options) {
    const scan = () => checkScan.call(this, start, options);
    return start[0] === 'SCAN' ? scan() : inTurn(scan);
  });

  let migrations = 0;
  async function migrate() {
    const slot = slotOf(String(migrations++ % GROUPS));
    let start = 0;
    await inTurn(() => {
      start = Date.now();
      return cluster.migrateSlot(slot, { exactExpiry: true, keysAtOnce: 50 });
    });
    // Commands wait while their slot moves, so they need time in between, on a slow machine too.
    await delay(2 * (Date.now() - start));
  }
  await whileRepeating(migrate, () =>
    runDifferential({
      proxyPorts: proxies.map(({ port }) => port),
      oraclePort: oracle.port,
      seed: Number(process.env.DIFFERENTIAL_SEED ?? 1),
      commands: Number(process.env.DIFFERENTIAL_COMMANDS ?? 3000),
      makeKey: (prefix, name, group) => `${prefix}{${group}}${name}`,
      // A Cluster aborts a watched transaction when its key moves, and MIGRATE can turn a score of -0 into 0.
      without: ['database', 'sortPatterns', 'undeclared', 'watch', 'signedZero'],
      afterPhase: async (phase) => void (phase === 'grow' && (await tool('compact'))),
    }),
  );
  expect(migrations).toBeGreaterThanOrEqual(GROUPS);
  expect((await keysOn(cluster.primaries)).filter((key) => key.startsWith(PHYSICAL_PREFIX))).not.toEqual([]);
  await tool('verify');
});

it('serves packed keys that move to a new node', async () => {
  const sample = await writePacked('new');
  const home = await cluster.ownerOf(slotOf('new'));
  await cluster.migrateSlot(slotOf('new'), { to: await cluster.addNode() });
  await sample.expectIn(client);
  expect(await client.call('DBSIZE')).toBe(sample.keys.length);
  await cluster.migrateSlot(slotOf('new'), { to: home });
  await sample.expectIn(client);
});

/** Packs records with a trained coding. Each of them that is then renamed has to be decoded inside Redis. */
async function packDocuments(tag: string) {
  const corpus = new Corpus(`ns:{${tag}}`, new Random(3));
  const owner = await cluster.ownerOf(slotOf(tag));
  await corpus.write(proxies[0].port);
  await corpus.pack(proxies[0].port, (keys) => owner.admin.exists(keys));
  return async function renameInPipeline() {
    const keys = corpus.keys;
    const there = keys.flatMap((key) => [
      ['RENAME', key, `${key}-moved`],
      ['EXISTS', key],
    ]);
    expect(await client.callAll(there)).toEqual(keys.flatMap(() => ['OK', 0]));
    await client.callAll(keys.map((key) => ['RENAME', `${key}-moved`, key]));
    await corpus.check(proxies[0].port);
  };
}

it("unpacks records while the slot with their primary's codings is on its way out", async () => {
  const renameInPipeline = await packDocuments('codings');
  const owner = await cluster.ownerOf(slotOf('codings'));
  const ranges = (await owner.admin.call('CLUSTER', 'SLOTS')) as [number, number, [string, number]][];
  const slot = Math.min(...ranges.filter(([, , [, port]]) => port === owner.port).map(([first]) => first));
  const migration = await cluster.beginMigration(slot);
  try {
    expect(await migration.moveKey()).toBe(true);
    while (await migration.moveKey());
    await renameInPipeline();
  } finally {
    await migration.finish();
    await cluster.migrateSlot(slot, { to: owner });
  }
});

it('unpacks records in a pipeline on a primary that has just got its first slot', async () => {
  const renameInPipeline = await packDocuments('fresh');
  const home = await cluster.ownerOf(slotOf('fresh'));
  await cluster.migrateSlot(slotOf('fresh'), { to: await cluster.addNode() });
  expect(await client.call('EXISTS', 'ns:{fresh}none')).toBe(0);
  await renameInPipeline();
  await cluster.migrateSlot(slotOf('fresh'), { to: home });
});

it('does so too if the proxies knew that primary while it had no slot', async () => {
  const renameInPipeline = await packDocuments('known');
  const [home, added] = [await cluster.ownerOf(slotOf('known')), await cluster.addNode()];
  const migration = await cluster.beginMigration(slotOf('known'), { to: added, keysAtOnce: 100 });
  while (await migration.moveKey());
  const hasMet = (proxy: ProxyServer) => proxy.logs().includes(`:${added.port}"`);
  await expect.poll(() => proxies.every(hasMet)).toBe(true);
  await expect.poll(() => added.admin.call('FUNCTION', 'LIST')).toHaveLength(1);
  await migration.finish();
  expect(await client.call('EXISTS', 'ns:{known}none')).toBe(0);
  await renameInPipeline();
  await cluster.migrateSlot(slotOf('known'), { to: home });
});

// These two are last, because primaries stay dead.
it('loses and doubles no write while records and codings move, and primaries fail', async () => {
  const slot = slotOf('a');
  const ports = proxies.map(({ port }) => port);
  const corpora = [1, 2].map((seed) => new Corpus(`ns:{a}corpus${seed}-`, new Random(seed)));
  const countPlain = async (keys: string[]) => (await cluster.ownerOf(slot)).admin.exists(keys);
  const load = new Load(ports, { prefixes: ['ns:{a}', 'ns:{c}'], seed: 1, operationsPerSecond: 600 });
  const [, second, third] = cluster.primaries;
  const moves = { keysAtOnce: 20 };

  /** Replication is asynchronous, so the replica catches up first. */
  async function failOver() {
    const replica = cluster.replicas[1];
    await second.admin.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
    await replicated(second, replica);
    await cluster.kill(second);
    await expect.poll(() => cluster.ownerOf(slot)).toBe(replica);
    for (const port of ports) await untilServing(port);
  }

  async function retrain() {
    await corpora[1].write(ports[0]);
    await corpora[1].pack(ports[0], countPlain);
    await tool('compact');
  }

  const faults = [
    // A primary has a copy of the codings in its first slot.
    () => cluster.migrateSlot(Math.round((2 * 16_384) / 3), { ...moves, to: second }),
    () => cluster.migrateSlot(slotOf(REGISTRY), moves),
    () => Promise.all([second, third].map(({ admin }) => admin.call('FUNCTION', 'FLUSH'))),
    () => cluster.migrateSlot(slot, { ...moves, to: second }),
    retrain,
    () => second.admin.call('SCRIPT', 'FLUSH'),
    failOver,
  ];
  async function injectAll() {
    await corpora[0].write(ports[0]);
    await corpora[0].pack(ports[0], countPlain);
    for (const fault of faults) {
      await fault();
      const { replied } = load.outcomes;
      await expect.poll(() => load.outcomes.replied).toBeGreaterThan(replied + 200);
      for (const port of ports) await corpora[0].check(port);
    }
  }
  await Promise.all([injectAll().finally(() => load.stop()), load.running]);
  await load.readEverything();
  await corpora[1].check(ports[1]);
  expect(load.packed).toBeGreaterThan(200);
  await tool('verify');
});

it('sends writes to packed keys on to the new primary after a planned failover', async () => {
  const [primary, replica] = [cluster.primaries[2], cluster.replicas[2]];
  const tag = await tagOn(primary);
  const key = (name: string) => `ns:{${tag}}${name}`;
  const writes: Command[][] = [
    [['APPEND', key('a'), 'x']],
    [['DEL', key('b')]],
    [['MULTI'], ['APPEND', key('c'), 'x'], ['EXEC']],
    [['EVAL', "return redis.call('APPEND', KEYS[1], 'x')", 1, key('d')]],
    [['COPY', key('e'), key('f')]],
  ];
  const keys = [...'abcde'].map(key);
  await client.callAll(keys.map((name) => ['SET', name, 'long '.repeat(1000)]));
  // Nothing packs for some seconds after the last test's failover.
  await expect
    .poll(async () => {
      await client.call('SHARDLET', 'PACK', ...keys);
      return (await keysOn([primary])).filter((name) => keys.includes(name));
    })
    .toEqual([]);
  await replicated(primary, replica);
  // The failover pauses writes only for a moment. This pause has them waiting when it begins.
  await primary.admin.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
  const writers = await Promise.all(writes.map(() => ownClient(proxies[0].port)));
  const replies = Promise.all(writes.map((commands, at) => writers[at].callAll(commands)));
  await untilBlocked(await ownClient(primary.port), 2);
  await replica.admin.call('CLUSTER', 'FAILOVER');
  await expect.poll(() => primary.admin.info('replication')).toContain('role:slave');
  await primary.admin.call('CLIENT', 'UNPAUSE');
  expect(await replies).toEqual([[5001], [1], ['OK', 'QUEUED', [5001]], [5001], [1]]);
});

it('sends commands on to the new primary if their link to the old one was still opening', async () => {
  const own = await started(startCluster({ replicas: 1 }));
  const proxy = await started(proxyWith({ upstream: own.url }));
  // Commands without a key go to the primary whose name comes first.
  const [primary] = own.primaries.toSorted((a, b) => (a.name < b.name ? 1 : -1));
  const replica = own.replicas[own.primaries.indexOf(primary)];
  const tag = await tagOn(primary, own);
  const key = (name: string) => `ns:{${tag}}${name}`;
  const steps: Command[][] = [
    [['INCR', `plain:{${tag}}`]],
    [['GET', key('a')]],
    [['DEL', key('b')]],
    [['EVAL_RO', "return redis.call('GET', KEYS[1])", 1, key('c')]],
    [['MULTI'], ['GET', key('d')], ['EXEC']],
  ];
  const first = await ownClient(proxy.port);
  await first.callAll([...'abcd', ...numbered('', 300)].map((name) => ['SET', key(name), name]));
  await expectTool('compact', '--config', proxy.configFile);
  expect(await keysOn([primary])).not.toContain(key('a'));
  expect(await first.callAll([...steps[1], ...steps[3]])).toEqual(['a', 'c']);
  await replicated(primary, replica);
  // No link speaks RESP3 yet, so these clients need new ones, which a frozen primary leaves opening.
  const clients = await Promise.all(steps.map(() => ownClient(proxy.port)));
  await Promise.all(clients.map((one) => one.call('HELLO', 3)));
  primary.signal('SIGSTOP');
  const replies = Promise.all(steps.map((commands, at) => clients[at].callAll(commands)));
  await replica.admin.call('CLUSTER', 'FAILOVER', 'TAKEOVER');
  expect(await replies).toEqual([[1], ['a'], [1], ['c'], ['OK', 'QUEUED', ['d']]]);
});

// This primary is the one that the proxies were given.
it('resumes by itself when a primary is killed, and applies no write twice', async () => {
  const sample = await writePacked('b');
  const [primary] = cluster.primaries;
  expect(await cluster.ownerOf(slotOf('b'))).toBe(primary);
  await replicated(primary, cluster.replicas[0]);
  await expectNoDoubleWrites(proxies[0].port, 'ns:{b}writes', () => cluster.kill(primary));
  await sample.expectIn(await ownClient(proxies[0].port));
  await expectTool('verify', '--config', proxies[0].configFile, '--upstream', cluster.url);
});
