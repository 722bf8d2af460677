// A slot whose migration was left half done.
import slotOf from 'cluster-key-slot';
import { expect, test } from 'vitest';
import { unpaced } from '../../dist/maintenance/pace.js';
import { sweep } from '../../dist/maintenance/sweep.js';
import { lines, ownClient, ownProxy } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { asMember, expectSound } from '../support/maintenance.js';
import type { Node } from '../support/nodes.js';
import { keysOn, sampleOf, started } from '../support/scenarios.js';
import { HOST, runCli, TINY_SHARDS } from '../support/servers.js';

const SLOT = slotOf('a');
const SETTINGS = { namespaces: ['ns:*'], backgroundCompaction: false, migrationTimeoutSeconds: 1 };
const sample = sampleOf(['a']);

async function move(from: Node, to: Node, keys: string[]) {
  const names = keys.map((key) => Buffer.from(key, 'latin1'));
  await from.admin
    .pipeline()
    .asking()
    .call('MIGRATE', HOST, to.port, '', 0, 10_000, 'KEYS', ...names)
    .exec();
}

test.for([
  { moved: 'a head', pattern: /^ns:.*hash$/, closes: 'the source' },
  { moved: 'the manifest of small keys', pattern: /n:ns:\*$/, closes: 'both nodes' },
  { moved: 'a shard', pattern: /a0$/, closes: 'both nodes' },
])(
  'loses nothing when $moved has moved and $closes forgot the migration',
  async ({ pattern, closes }, { skip }) => {
    const cluster = await started(startCluster({ args: TINY_SHARDS }));
    const first = await ownProxy(cluster.url, SETTINGS);
    const writer = await ownClient(first.port);
    await sample.write(writer);
    await writer.call('SHARDLET', 'PACK');
    await first.stop();
    const { source, target } = await cluster.beginMigration(SLOT);
    const moved = (await keysOn([source])).filter((key) => pattern.test(key));
    await move(source, target, moved);
    expect(await target.admin.call('CLUSTER', 'COUNTKEYSINSLOT', SLOT)).toBeGreaterThan(0);
    for (const { admin } of closes === 'both nodes' ? [source, target] : [source])
      await admin.call('CLUSTER', 'SETSLOT', SLOT, 'STABLE');
    skip(
      (await target.admin.call('CLUSTER', 'COUNTKEYSINSLOT', SLOT)) === 0,
      'this server hides the moved keys',
    );
    const left = (await keysOn([source])).sort();

    await asMember(cluster.url, [], (member) => sweep(member, unpaced));
    const proxy = await ownProxy(cluster.url, SETTINGS);
    const client = await ownClient(proxy.port);
    const [reader, other] = [await ownClient(proxy.port), await ownClient(proxy.port)];
    const [written, read, executed, verified] = await Promise.all([
      client.call('SET', 'ns:{a}1', 'new'),
      reader.call('HGET', 'ns:{a}hash', 1),
      other.callAll(lines('MULTI; SADD ns:{a}set new; EXEC')),
      runCli(['verify', '--config', proxy.configFile]),
    ]);
    expect([written, read, executed[2]]).toEqual(
      Array(3).fill(expect.stringMatching(/^-TRYAGAIN .* still migrating/)),
    );
    expect(verified.stdout + verified.stderr).toContain(`${SLOT}`);
    const script = "redis.call('INCR', KEYS[1]) return redis.call('GET', 'ns:{a}1')";
    expect(
      await client.callAll([
        ['EVAL', script, 1, '{a}runs'],
        ['GETDEL', '{a}runs'],
      ]),
    ).toEqual([expect.stringContaining('migrating'), '1']);
    expect(await client.call('SET', 'ns:{b}1', 'elsewhere')).toBe('OK');
    expect((await keysOn([source])).sort()).toEqual(left);

    await target.admin.call(
      'CLUSTER',
      'SETSLOT',
      SLOT,
      'IMPORTING',
      String(await source.admin.call('CLUSTER', 'MYID')),
    );
    await move(target, source, moved);
    await target.admin.call('CLUSTER', 'SETSLOT', SLOT, 'STABLE');
    await expect.poll(() => client.call('GET', 'ns:{a}1')).toBe('value of ns:{a}1');
    await sample.expectIn(client);
    await expectSound(cluster.url);
  },
);

test('keeps what a head or a manifest needs while it is away unnoticed', async () => {
  const cluster = await started(startCluster({ args: TINY_SHARDS }));
  const client = await ownClient((await ownProxy(cluster.url, SETTINGS)).port);
  await sample.write(client);
  await client.call('SHARDLET', 'PACK');
  const source = await cluster.ownerOf(SLOT);
  const direct = await ownClient(source.port);
  const away = (await keysOn([source])).filter((key) => /^ns:.*hash$|n:ns:\*$/.test(key));
  // To its owner, a migration that was begun and cancelled between two heartbeats looks just like this.
  const dumps = await direct.callAll<string>(away.map((key) => ['DUMP', key]));
  await direct.call('DEL', ...away);
  const left = (await keysOn([source])).sort();
  await asMember(cluster.url, [], (member) => sweep(member, unpaced));
  expect((await keysOn([source])).sort()).toEqual(left);
  expect(await client.callAll(lines('GET ns:{a}1; SET ns:{a}1 new; GET ns:{b}1'))).toEqual([
    ...Array(2).fill(expect.stringContaining('manifest that this key needs is missing')),
    null,
  ]);
  await direct.callAll(away.map((key, at) => ['RESTORE', key, 0, dumps[at]]));
  await sample.expectIn(client);
  await expectSound(cluster.url);
});

test("a migration's target that has become a replica holds no slot back", async () => {
  const cluster = await started(startCluster({ args: TINY_SHARDS, replicas: 1 }));
  const first = await ownProxy(cluster.url, SETTINGS);
  await sample.write(await ownClient(first.port));
  await first.stop();
  const target = await cluster.ownerOf(SLOT);
  const heir = cluster.replicas[cluster.primaries.indexOf(target)];
  await cluster.beginMigration(slotOf('b'), { to: target });
  await heir.admin.call('CLUSTER', 'FAILOVER');
  await expect.poll(() => target.admin.info('replication')).toContain('master_link_status:up');
  await sample.expectIn(
    await ownClient((await ownProxy(cluster.url, { ...SETTINGS, migrationTimeoutSeconds: 10 })).port),
  );
});
