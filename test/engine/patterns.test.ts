// Patterns that are widened, narrowed and excluded while their keys are packed.
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { bufferOf } from '../../src/common/bytes.js';
import type { Glob } from '../../src/common/glob.js';
import { type Namespace, selectionOf } from '../../src/common/namespace.js';
import { namespacesFor } from '../../src/engine/overlaps.js';
import { lines, ownMember, ownProxy, ownRedis } from '../faults/fixtures.js';
import { ask, reload, runTool, times } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { expectSound, packedRedis } from '../support/maintenance.js';
import { startNode } from '../support/nodes.js';
import { bigHash, numbered } from '../support/samples.js';
import { expectTool, keysOn, started } from '../support/scenarios.js';
import { type ProxyServer, runCli } from '../support/servers.js';
import type { Command } from '../support/wire.js';

test('whatever configs come and go, a selected key has one namespace, and no key has two', () => {
  const pattern = fc.stringMatching(/^[ab*?]{1,3}$/);
  const config = fc.array(
    fc.oneof(
      pattern,
      pattern,
      pattern.map((one) => `!${one}`),
    ),
    { maxLength: 3 },
  );
  const keys = [''];
  for (const key of keys) if (key.length < 4) keys.push(`${key}a`, `${key}b`, `${key}c`);
  const matching = (globs: Glob[], key: string) =>
    globs.filter((glob) => glob.matches(bufferOf(key), 0, key.length));
  fc.assert(
    fc.property(fc.array(fc.tuple(config, fc.option(fc.nat(), { freq: 2 })), { maxLength: 5 }), (changes) => {
      let inUse: Namespace[] = [];
      for (const [entries, ejected] of changes) {
        const selection = selectionOf(entries);
        const wanted = namespacesFor(selection, inUse);
        inUse = [...new Set([...inUse, ...wanted])];
        // The same config asks for nothing new the next time.
        expect(namespacesFor(selection, inUse)).toEqual(wanted);
        for (const key of keys) {
          expect(matching(inUse, key).length).toBeLessThanOrEqual(1);
          const isSelected =
            matching(selection.included, key).length > 0 && !matching(selection.excluded, key)[0];
          if (isSelected) expect(matching(wanted, key), key).toHaveLength(1);
        }
        if (ejected === null) continue;
        inUse.splice(ejected % inUse.length, 1);
      }
    }),
    { seed: 1, numRuns: 200 },
  );
});

/** Strings, small hashes and a big hash, all in one slot. */
function family(prefix: string) {
  const [strings, hashes, big] = [
    numbered(`${prefix}{a}s`, 40),
    numbered(`${prefix}{a}h`, 40),
    `${prefix}{a}big`,
  ];
  const writes: Command[] = [
    ...strings.map((key, at) => ['SET', key, 1000 + at, 'EXAT', 2_000_000_000]),
    ...hashes.map((key, at) => ['HSET', key, 'name', `name ${at}`, 'age', at]),
    bigHash(big, 1000),
  ];
  const reads: Command[] = [
    ...strings.flatMap((key) => [
      ['GET', key],
      ['EXPIRETIME', key],
    ]),
    ...hashes.map((key) => ['HMGET', key, 'name', 'age']),
    ['HLEN', big],
    ['EVAL', "return redis.call('GET', ARGV[1])", 1, strings[0], strings[1]],
  ];
  return { small: [...strings, ...hashes], big, writes, reads };
}

async function setUp(topology: string, namespaces: string[], prefixes: string[]) {
  const cluster = topology === 'a Cluster' ? await started(startCluster()) : undefined;
  const nodes = cluster?.primaries ?? [await started(startNode())];
  const [{ url }] = nodes;
  const settings = { namespaces, backgroundCompaction: false };
  const [oracle, ...proxies] = await Promise.all([
    ownRedis(),
    ownProxy(url, settings),
    ownProxy(url, settings),
  ]);
  const families = prefixes.map(family);
  const both = async (proxy: ProxyServer, commands: Command[]) =>
    expect(await ask(proxy.port, commands)).toEqual(await ask(oracle.port, commands));
  await both(
    proxies[0],
    families.flatMap(({ writes }) => writes),
  );

  /** For each family: how many of its small keys are plain, and the type that Redis has for the big one. */
  async function forms() {
    const plain = await keysOn(nodes);
    const typeOf = (key: string) => Promise.any(nodes.map(({ admin }) => admin.type(key)));
    return Promise.all(
      families.map(
        async ({ small, big }) => `${small.filter((key) => plain.includes(key)).length} ${await typeOf(big)}`,
      ),
    );
  }
  async function expectWhole(...through: ProxyServer[]) {
    for (const proxy of through) {
      await both(proxy, [...families.flatMap(({ reads }) => reads), ['DBSIZE']]);
      const [listed, expected] = await Promise.all(
        [proxy, oracle].map(({ port }) => ask(port, [['KEYS', '*']])),
      );
      expect((listed[0] as string[]).sort()).toEqual((expected[0] as string[]).sort());
    }
  }
  const packedBy = (proxy: ProxyServer) => () => ask(proxy.port, [['SHARDLET', 'PACK']]).then(forms);
  return { url, proxies, both, forms, packedBy, expectWhole };
}

const [PACKED, PLAIN] = ['0 stream', '80 hash'];
const TOPOLOGIES = ['one server', 'a Cluster'];

test.for(TOPOLOGIES)(
  'on %s a reload widens a pattern, unpacks nothing, and can be taken back',
  async (topology) => {
    const { url, proxies, both, forms, packedBy, expectWhole } = await setUp(
      topology,
      ['credit:*'],
      ['credit:', 'user:'],
    );
    const [widened, stale] = proxies;
    await expect.poll(packedBy(widened)).toEqual([PACKED, PLAIN]);
    reload(widened, { namespaces: ['*'] });
    // Not a poll, which would forgive a wrong reply or an unpacked key on the way.
    for (let turn = 0, seen = await forms(); seen[1] !== PACKED; turn++, seen = await packedBy(widened)()) {
      expect([seen[0], turn < 2000]).toEqual([PACKED, true]);
      // A key that is read many times a second is unpacked for that reason, so each is read once a second at most.
      const key = `{a}s${turn % 40}`;
      await both(
        proxies[turn % 2],
        lines(`INCR credit:{a}turns; INCR user:{a}turns; GET user:${key}; GET credit:${key}`),
      );
      await sleep(25);
    }
    await expectWhole(widened, stale);
    expect(await expectTool('status', '--upstream', url)).toMatch(
      /\* !credit:\* +packing.*\ncredit:\* +packing/,
    );
    expect(await expectTool('tally', '--upstream', url, '*')).toContain('Keys counted: 82.');

    await Promise.all(proxies.map((proxy) => proxy.stop()));
    const old = await ownProxy(url, { namespaces: ['credit:*'], backgroundCompaction: false });
    await expectWhole(old);
    await runTool('verify', old.configFile);
    await old.stop();
    expect(await expectTool('eject', '--upstream', url, '*')).toContain('No namespace is left.');
    expect(await forms()).toEqual([PLAIN, PLAIN]);
  },
);

test.for(TOPOLOGIES)(
  'on %s an exclusion unpacks its keys, and holds against a stale config',
  async (topology) => {
    const { proxies, both, forms, packedBy, expectWhole } = await setUp(topology, ['*'], ['lock:', 'user:']);
    const [excluding, stale] = proxies;
    await expect.poll(packedBy(stale)).toEqual([PACKED, PACKED]);
    reload(excluding, { namespaces: ['*', '!lock:*'] });
    await expect
      .poll(() => excluding.logs() + stale.logs())
      .toMatch(/"unpacked":81,.*the excluded keys are plain/);
    expect(await forms()).toEqual([PLAIN, PACKED]);
    await expectWhole(excluding, stale);
    await both(stale, family('lock:').writes);
    expect(await expectTool('compact', '--config', stale.configFile)).not.toContain('Run it again');
    expect(await packedBy(stale)()).toEqual([PLAIN, PACKED]);
    expect((await ask(stale.port, lines('SHARDLET EXPLAIN lock:{a}s1')))[0]).toContain(
      'a config excludes it',
    );

    reload(excluding, { namespaces: ['*'] });
    await expect.poll(packedBy(stale)).toEqual([PACKED, PACKED]);
    await Promise.all(proxies.map((proxy) => proxy.stop()));
    const compacted = await expectTool('compact', '--config', stale.configFile, '--namespaces', '*,!user:*');
    expect(compacted).toContain('Excluded keys that were unpacked: 81.');
    expect(await forms()).toEqual([PACKED, PLAIN]);
    await runTool('verify', stale.configFile);
  },
);

test('a narrower or a crossing pattern serves all that is packed, and packs only its own keys', async () => {
  const { url, proxies, both, packedBy, expectWhole } = await setUp(
    'one server',
    ['a*'],
    ['a:x:', 'a:y:', 'b:x:'],
  );
  await expect.poll(packedBy(proxies[0])).toEqual([PACKED, PACKED, PLAIN]);
  await Promise.all(proxies.map((proxy) => proxy.stop()));
  const proxy = await ownProxy(url, { namespaces: ['*:x:*'], backgroundCompaction: false });
  await expectWhole(proxy);
  for (const { small, big, writes } of ['a:x:', 'a:y:'].map(family))
    await both(proxy, [['DEL', ...small, big], ...writes]);
  await expect.poll(packedBy(proxy)).toEqual([PACKED, PLAIN, PACKED]);
  expect((await runCli(['eject', '--upstream', url, 'a*'])).stderr).toContain(
    'a pattern that shares keys with it',
  );

  // The namespace that an exception was made for goes, and its keys are wanted again later.
  reload(proxy, { namespaces: ['*:x:*', '!a*'] });
  await expectTool('eject', '--upstream', url, 'a*');
  expect(await packedBy(proxy)()).toEqual([PLAIN, PLAIN, PACKED]);
  reload(proxy, { namespaces: ['*'] });
  await expect.poll(packedBy(proxy)).toEqual([PACKED, PACKED, PACKED]);
  await expectWhole(proxy);
  await runTool('verify', proxy.configFile);
});

test('eject takes all that lies within a pattern, and never calls a part of a wider namespace plain', async () => {
  const { redis, direct } = await packedRedis();
  const eject = (pattern: string, ...more: string[]) =>
    runCli(['eject', '--upstream', redis.url, '--namespaces', pattern, pattern, ...more]);
  expect(await eject('land:1*')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Its keys belong to "land:\*".*"!land:1\*"/),
  });
  expect(await direct.call('GET', 'land:12')).toBe(null);
  expect((await eject('land:1*', 'land:*')).code).toBe(0);
  expect(await direct.call('GET', 'land:12')).toBe('Brazil');
  // The pattern was widened in the config, and none of the keys that it added are packed.
  expect((await eject('*')).stdout).toContain('No namespace is left.');
  expect(await direct.call('SCARD', 'ns:set')).toBe(1500);
});

test('excluded keys stay packed and readable while Redis is nearly full', async () => {
  const { redis, direct } = await packedRedis();
  const compact = () => runCli(['compact', '--upstream', redis.url, '--namespaces', '!land:1?,!ns:set']);
  await direct.call('CONFIG', 'SET', 'maxmemory', 1);
  expect(await compact()).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Excluded keys stay packed'),
  });
  expect(await direct.callAll(lines('TYPE land:12; TYPE ns:set'))).toEqual(['none', 'stream']);
  await direct.call('CONFIG', 'SET', 'maxmemory', 0);
  expect((await compact()).stdout).toContain('Excluded keys that were unpacked: 11.');
  expect(await direct.callAll(lines('GET land:12; SCARD ns:set; TYPE land:123'))).toEqual([
    'Brazil',
    1500,
    'none',
  ]);
  await expectSound(redis.url);
});

test('members that add overlapping patterns at the same moment pack neither, and then agree', async () => {
  const { url } = await ownRedis();
  const members = await Promise.all(times(2, () => ownMember(url)));
  for (const member of members) await member.want([]);
  await Promise.all([members[0].want(['*']), members[1].want(['credit:*'])]);
  for (const member of [...members, ...members]) {
    await member.sync();
    expect(member.engines[0].view.packing).not.toEqual(['*', 'credit:*']);
  }
  await members[1].want(['credit:*']);
  await members[0].want(['*']);
  await expect
    .poll(() => Promise.all(members.map((member) => member.sync())).then(() => members[0].engines[0].view))
    .toSatisfy(({ served, packing }) => packing.length > 0 && String(packing) === String(served));
});
