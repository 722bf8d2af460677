import slotOf from 'cluster-key-slot';
import { expect, test } from 'vitest';
import { eject } from '../../dist/maintenance/eject.js';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { reload } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { everyType } from '../support/every-type.js';
import { figureOf } from '../support/figures.js';
import {
  asMember,
  digestOf,
  expectSound,
  manifestOf,
  mixedData,
  NAMESPACES,
  pack,
  packedRedis,
} from '../support/maintenance.js';
import { physicalKeys } from '../support/physical.js';
import { bigHash, numbered } from '../support/samples.js';
import { keysOn, started } from '../support/scenarios.js';
import { runCli } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';
import type { WireClient } from '../support/wire.js';

function runEject(url: string, pattern: string, ...args: string[]) {
  return runCli(['eject', '--upstream', url, ...args, pattern]);
}

/** A digest tells whether a key expires, and not when. */
function snapshotOf(direct: WireClient) {
  const expiring = mixedData().filter((command) => command.includes('PXAT') || command[0] === 'PEXPIREAT');
  return direct.callAll([['DEBUG', 'DIGEST'], ...expiring.map(([, key]) => ['PEXPIRETIME', key])]);
}

async function plainRedis() {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  await direct.pipeline(mixedData());
  return { redis, direct };
}

function ejectHere(url: string, pattern: string, onProgress = () => {}) {
  return asMember(url, [], (member) =>
    eject(member, [pattern], { configured: [], patienceMs: 5000, onProgress }),
  );
}

test('gives back every database as it was, and leaves no key and no library', async () => {
  const { redis, direct } = await plainRedis();
  await direct.pipeline([['SELECT', 3], bigHash('ns:hash'), ['SET', 'ns:1', 'x'], ['SELECT', 0]]);
  const before = await snapshotOf(direct);
  await pack(redis.url);
  expect(await direct.call('DBSIZE')).toBeLessThan(200);
  expect(await runEject(redis.url, 'ns:*', '--namespaces', 'ns:*')).toMatchObject({
    code: 0,
    stdout: 'Ejected "ns:*". Entries unpacked: 4,103.\nStill in use: json:*, land:*\n',
  });
  await expectSound(redis.url);
  expect(await runEject(redis.url, 'ns:*')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('Nothing is packed'),
  });
  expect(await runEject(redis.url, 'nss:*')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('are: json:*, land:*'),
  });

  await ejectHere(redis.url, 'json:*');
  await ejectHere(redis.url, 'land:*');
  expect(await snapshotOf(direct)).toEqual(before);
  expect((await runEject(redis.url, 'land:*')).code).toBe(0);
  expect(await direct.call('FUNCTION', 'LIST')).toEqual([]);
});

const EVERY_TYPE = [...everyType('a:', 300), ...everyType('b:', 300), ...everyType('c:', 20)];

function exactly(direct: WireClient) {
  return direct.callAll([['DEBUG', 'DIGEST'], ...EVERY_TYPE.map(([, key]) => ['PEXPIRETIME', key])]);
}

test('takes several patterns or all, gives back every type, and deletes the codings of those alone', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  await direct.pipeline([...EVERY_TYPE, ['SET', 'a:huge', 'ab'.repeat(500_000)]]);
  const before = await exactly(direct);
  await pack(redis.url, ['a:*', 'b:*', 'c:*']);
  expect(await direct.call('KEYS', '[abc]:*')).toEqual([]);
  expect((await runEject(redis.url, 'c:*', 'a:*')).stdout).toBe(
    'Ejected "a:*". Entries unpacked: 1,501.\nEjected "c:*". Entries unpacked: 100.\nStill in use: b:*\n',
  );
  await expectSound(redis.url);
  const fields = await direct.call<string[]>('HKEYS', '\xffsl:codings');
  expect(fields).not.toEqual([]);
  expect(fields.filter((field) => field.startsWith('retired:'))).toEqual([]);

  expect(await runCli(['eject', '--upstream', redis.url])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('--all'),
  });
  expect((await runEject(redis.url, 'b:*', '--all')).code).toBe(1);
  expect((await runEject(redis.url, '--all')).stdout).toMatch(/1,500.\nNo namespace is left.\n$/);
  expect(await exactly(direct)).toEqual(before);
  await expectSound(redis.url);
  expect(await direct.call('FUNCTION', 'LIST')).toEqual([]);
});

test('says so if a namespace has lost its registration, and keeps the codings that it may need', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  await direct.pipeline(EVERY_TYPE);
  const before = await exactly(direct);
  await pack(redis.url, ['a:*', 'b:*']);
  for (const key of ['\xffsl:namespaces', '\xffsl:{\xffsl:namespaces}'])
    await direct.call('HDEL', key, 'b:*');
  await expect(ejectHere(redis.url, 'a:*')).rejects.toThrow('not in the registry still has packed data');
  await ejectHere(redis.url, 'b:*');
  expect(await exactly(direct)).toEqual(before);
});

test('one run leaves no trace: a new proxy wraps no script, and the last one takes the library along', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  await direct.pipeline(EVERY_TYPE);
  await pack(redis.url, ['a:*']);
  const proxy = await ownProxy(redis.url, { namespaces: [] });
  const client = await ownClient(proxy.port);
  let runs = 0;
  async function runsAsSent(client: WireClient) {
    // Only a script that may use an undeclared key is wrapped.
    const script = `return ${++runs} + redis.call('EXISTS', 'a:none')`;
    expect(await client.call('EVAL', script, 0)).toBe(runs);
    return (await direct.call('EVALSHA', digestOf(script), 0)) === runs;
  }
  expect(await runsAsSent(client)).toBe(false);
  await client.call('LPUSH', 'a:list:1', 'leaves a stub');
  expect((await runEject(redis.url, '--all')).stdout).toContain('The last proxy to stop');
  expect(await physicalKeys(direct)).toEqual([]);
  await proxy.stop();
  const next = await ownProxy(redis.url, { namespaces: [] });
  expect(await runsAsSent(await ownClient(next.port))).toBe(true);
  await next.stop();
  expect(await direct.call('FUNCTION', 'LIST')).toEqual([]);
});

test('finds the one long value among many that would not fit', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  const long = numbered('a:long', 3).map((key) => ['SET', key, 'ab'.repeat(500_000)]);
  await direct.pipeline([...numbered('a:', 3000).map((key) => ['HSET', key, 'f', 1]), ...long]);
  await pack(redis.url, ['a:*']);
  const used = await figureOf(direct, 'used_memory');
  await direct.call('CONFIG', 'SET', 'maxmemory', used + 2_800_000);
  await expect(ejectHere(redis.url, 'a:*')).rejects.toThrow('would need');
  await direct.call('CONFIG', 'SET', 'maxmemory', used + 6_000_000);
  expect(await ejectHere(redis.url, 'a:*')).toMatchObject([{ entries: 3003 }]);
});

test('can be stopped after any step', async () => {
  const { redis, direct } = await packedRedis();
  const before = await snapshotOf((await plainRedis()).direct);
  let stops = 0;
  const stop = () => {
    throw new Error(`stop ${++stops}`);
  };
  for (const pattern of NAMESPACES) {
    while (/^Error: stop/.test(await ejectHere(redis.url, pattern, stop).then(String, String))) {
      if (stops % 8 === 0) await expectSound(redis.url);
    }
  }
  expect(stops).toBeGreaterThan(20);
  expect(await snapshotOf(direct)).toEqual(before);
});

test('refuses, with nothing changed, when the plain keys would not fit', async () => {
  const { redis, direct } = await packedRedis();
  const used = await figureOf(direct, 'used_memory');
  await direct.call('CONFIG', 'SET', 'maxmemory', used + 300_000);
  const digest = await direct.call('DEBUG', 'DIGEST');
  expect(await runEject(redis.url, 'land:*')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/would need .* maxmemory/),
  });
  expect(await direct.call('DEBUG', 'DIGEST')).toBe(digest);
});

test('clears away what an allkeys policy has left', async () => {
  const { redis, direct } = await packedRedis();
  await direct.call(
    'DEL',
    'ns:set',
    await manifestOf(direct, 'json:*'),
    '\xffsl:copy:n:json:*',
    '\xffsl:collections',
  );
  await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
  for (const pattern of NAMESPACES) await ejectHere(redis.url, pattern);
  expect(await physicalKeys(direct)).toEqual([]);
  expect(await direct.call('HLEN', 'ns:hash')).toBe(701);
});

test('refuses while a proxy lists the pattern, and afterwards loses none of its writes', async () => {
  const { redis, direct } = await packedRedis();
  const proxy = await ownProxy(redis.url, { namespaces: ['ns:*'], backgroundCompaction: false });
  const client = await ownClient(proxy.port);
  const counters = numbered('ns:count:', 500);
  let rounds = 0;
  async function count() {
    rounds++;
    const writes = [...counters.map((key) => ['INCR', key]), ['HINCRBY', 'ns:hash', 'rounds', 1]];
    expect(new Set(await client.callAll(writes))).toEqual(new Set([rounds]));
  }
  await count();
  expect(await runEject(redis.url, 'ns:*')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('still lists "ns:*"'),
  });

  reload(proxy, { namespaces: [] });
  await whileRepeating(count, async () => expect((await runEject(redis.url, 'ns:*')).code).toBe(0));
  expect(new Set(await direct.call<string[]>('MGET', ...counters))).toEqual(new Set([String(rounds)]));
  expect(await direct.call('HGET', 'ns:hash', 'rounds')).toBe(String(rounds));
});

test('waits for a killed proxy to be forgotten', async () => {
  const { redis, direct } = await packedRedis();
  await (await ownProxy(redis.url, { namespaces: ['land:*'] })).kill();
  expect((await runEject(redis.url, 'land:*')).code).toBe(0);
  expect(await direct.call('GET', 'land:1')).toBe('Canada');
});

test('on a Cluster, follows a slot that moves meanwhile', async () => {
  const cluster = await started(startCluster());
  const keys: string[] = [];
  for (const tag of ['a', 'b', 'c']) {
    const strings = numbered(`ns:{${tag}}`, 100);
    const direct = await ownClient((await cluster.ownerOf(slotOf(tag))).port);
    await direct.pipeline([bigHash(`ns:{${tag}}hash`), ...strings.map((key) => ['SET', key, 1])]);
    keys.push(`ns:{${tag}}hash`, ...strings);
  }
  await pack(cluster.url, ['ns:*']);
  const migration = await cluster.beginMigration(slotOf('a'));
  await migration.moveKey();
  const [[{ entries }]] = await Promise.all([ejectHere(cluster.url, 'ns:*'), migration.finish(30)]);
  expect(entries).toBe(2100);
  expect((await keysOn(cluster.primaries)).sort()).toEqual(keys.sort());
  for (const { admin } of cluster.primaries) expect(await admin.call('FUNCTION', 'LIST')).toEqual([]);
});

test('keeps a namespace registered while a swap of databases hides its store', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  await direct.callAll([
    ['SET', 'outside', 1],
    ['SELECT', 1],
    ['DEBUG', 'POPULATE', 300, 'ns'],
  ]);
  await pack(redis.url, ['ns:*']);
  const steps: string[] = [];
  await asMember(redis.url, [], (member) => {
    const [engine] = member.engines;
    const call = engine.call.bind(engine);
    engine.call = async (name, request) => {
      const reply = await call(name, request);
      steps.push(name.replace(/.*\./, ''));
      if (name === 'maintenance.places.list' && !steps.includes('swap'))
        steps.push('swap', await direct.call('SWAPDB', 0, 1));
      return reply;
    };
    return eject(member, ['ns:*'], { configured: [], patienceMs: 5000, onProgress() {} });
  });
  expect(steps).toContain('swap');
  expect(steps.indexOf('unregister')).toBeGreaterThan(steps.lastIndexOf('drain'));
  expect(await direct.callAll([['SELECT', 0], ['DBSIZE']])).toEqual(['OK', 300]);
});
