import slotOf from 'cluster-key-slot';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { Random } from '../support/differential/random.js';
import { everyType } from '../support/every-type.js';
import {
  editState,
  expectSound,
  manifestOf,
  mixedData,
  NAMESPACES,
  pack,
  partsOf,
  verdictOf,
} from '../support/maintenance.js';
import { bigHash, numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { type RedisServer, runCli, startProxy, startRedis, TINY_SHARDS } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';
import { type Command, connect, type WireClient } from '../support/wire.js';

const CODINGS = '\xffsl:codings';

describe('on data of every layout', () => {
  let redis: RedisServer;
  let direct: WireClient;

  beforeAll(async () => {
    redis = await startRedis();
    direct = await connect(redis.port);
    await direct.pipeline([...mixedData(), ...everyType('app:', 400)]);
    await pack(redis.url, [...NAMESPACES, 'app:*']);
    const proxy = await startProxy({ upstream: redis.url, namespaces: [], backgroundCompaction: false });
    const client = await connect(proxy.port);
    expect(await client.call('RPUSH', 'app:list:0', 'leaves a stub')).toBe(6);
    client.close();
    await proxy.stop();
    await direct.call('SAVE');
    return async () => {
      direct.close();
      await redis.kill();
    };
  });
  beforeEach(async () => {
    await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
    expect(await direct.call('DEBUG', 'RELOAD', 'NOSAVE')).toBe('OK');
  });

  const first = async (owner: string, kind: string) => (await partsOf(direct, owner, kind))[0];
  const entryOf = async (shard: string) => (await direct.call<string[]>('HGETALL', shard)).slice(0, 2);

  async function onRecord(owner: string, command: string, prefix: string, ...rest: string[]) {
    const record = await manifestOf(direct, owner);
    await direct.call('DEL', `\xffsl:copy:n:${owner}`);
    const field = (await direct.call<string[]>('HKEYS', record)).find((name) => name.startsWith(prefix));
    await direct.call(command, record, String(field), ...rest);
  }

  async function editRecord(edit: (stored: string) => string) {
    const shard = await first('app:*', 'l');
    await direct.call('LSET', shard, 1, edit(await direct.call<string>('LINDEX', shard, 1)));
  }

  test('finds nothing wrong, counts every entry and writes nothing', async () => {
    const digest = await direct.call('DEBUG', 'DIGEST');
    const { code, stdout } = await runCli(['verify', '--upstream', redis.url, '--json']);
    expect(JSON.parse(stdout)).toMatchObject({ ok: true, stores: 8, entries: 12_001, notes: [] });
    expect(code).toBe(0);
    expect(await direct.call('DEBUG', 'DIGEST')).toBe(digest);
  });

  test('exits with 1 on damage, and says where it is', async () => {
    await direct.call('DEL', await first('ns:set', 'i'));
    const { code, stdout } = await runCli(['verify', '--upstream', redis.url]);
    expect(stdout).toMatch(/^Damage: set "ns:set" in database 0: its count .*1,500 counted/);
    expect(code).toBe(1);
  });

  test.for<[string, string, () => Promise<unknown>]>([
    ['a lost shard', 'count', async () => direct.call('DEL', await first('ns:*', 'a'))],
    ['a lost shard of expiring strings', 'count', async () => direct.call('DEL', await first('ns:*', 'x'))],
    ['a count that is too low', 'count', () => editState(direct, 'ns:hash', 'state.lanes.a.count = 699')],
    ['a wrong number of fields', 'count', () => editState(direct, 'ns:hash', 'state.lanes.a.fields = 701')],
    ['a blanked cell', 'count', async () => direct.call('SETRANGE', await first('land:*', 'p'), 9, '\xff')],
    [
      'an entry in the wrong shard',
      'placement',
      async () => {
        const [from, to] = await partsOf(direct, 'ns:set', 'i');
        await direct.call('SMOVE', from, to, await direct.call<string>('SRANDMEMBER', from));
      },
    ],
    [
      'a lost chunk',
      'chunks',
      async () => {
        for (const shard of await partsOf(direct, 'ns:*', 'a'))
          await direct.call('HDEL', shard, '\xfc\x02chunked');
      },
    ],
    [
      'a shard that became a hash table',
      'encoding',
      async () => {
        const shard = await first('ns:hash', 'a');
        await direct.callAll([
          ['HSET', shard, 'x', 'x'.repeat(300)],
          ['HDEL', shard, 'x'],
        ]);
      },
    ],
    [
      'a lasting shard that expires',
      'expiry',
      async () => direct.call('EXPIRE', await first('ns:*', 'a'), 999),
    ],
    [
      'a shard that expires early',
      'expiry',
      async () => direct.call('EXPIRE', await first('ns:*', 'x'), 999),
    ],
    ['a lost symbol table', 'table', () => onRecord('json:*', 'HDEL', 'table')],
    ['an altered symbol table', 'table', () => onRecord('json:*', 'HSET', 'table', '\x01a')],
    ['a lost vocabulary', 'vocabulary', () => onRecord('land:*', 'HDEL', 'words')],
    [
      'a code that no word has',
      'vocabulary',
      async () => direct.call('SETRANGE', await first('land:*', 'p'), 9, '\x70'),
    ],
    ['a lost page', 'lostPage', async () => direct.call('DEL', await first('land:*', 'p'))],
    ['a lost page of a bitmap', 'lostPage', async () => direct.call('DEL', await first('ns:bitmap', 'b'))],
    ['a page that grew', 'page', async () => direct.call('APPEND', await first('land:*', 'p'), '\xff')],
    ['an unlisted page', 'stray', async () => direct.call('ZPOPMIN', await first('land:*', 'd'))],
    [
      'an entry in a shard and in the remainder',
      'duplicate',
      async () =>
        direct.call('HSET', await first('ns:hash', 'r'), ...(await entryOf(await first('ns:hash', 'a')))),
    ],
    ['a plain key over a packed one', 'shadowed', () => direct.call('SET', 'land:7', 'Peru')],
    ['an altered head', 'head', () => direct.call('XADD', 'ns:hash', '*', 'f', 'v')],
    ['a lost shard of long records', 'count', async () => direct.call('DEL', await first('app:*', 'l'))],
    ['a lost shard of stubs', 'count', async () => direct.call('DEL', await first('app:*', 's'))],
    ['a field with no record', 'pairs', async () => direct.call('RPOP', await first('app:*', 'e'))],
    ['a long record that lasts', 'expiry', async () => direct.call('PERSIST', await first('app:*', 'e'))],
    ['a record that was cut short', 'record', () => editRecord((stored) => stored.slice(0, -9))],
    ['a record of no coding', 'record', () => editRecord((stored) => `\xff\x70${stored.slice(2)}`)],
    [
      'a record that is there twice',
      'duplicate',
      async () => {
        const shard = await first('app:*', 'l');
        await direct.call('RPUSH', shard, ...(await direct.call<string[]>('LRANGE', shard, 0, 1)));
      },
    ],
    ['lost codings', 'coding', () => direct.call('DEL', CODINGS, '\xffsl:copy:codings')],
    ['lost codings that have a copy', 'mendable', () => direct.call('DEL', CODINGS)],
    [
      'altered codings',
      'coding',
      async () => {
        await direct.call('DEL', '\xffsl:copy:codings');
        for (const id of await direct.call<string[]>('HKEYS', CODINGS))
          await direct.call('HSET', CODINGS, id, `${await direct.call('HGET', CODINGS, id)}x`);
      },
    ],
    ['a plain key over a record', 'shadowed', () => direct.call('SADD', 'app:zset:1', 'x')],
    [
      'a head that was renamed past the proxy',
      'dangling',
      () => direct.call('RENAME', 'ns:hash', 'ns:other'),
    ],
    ['a lost manifest', 'missing', async () => direct.call('DEL', await manifestOf(direct, 'ns:hash'))],
    ['a garbled manifest', 'lost', () => onRecord('ns:*', 'HSET', 'state', '\xc1')],
    ['a shard of another type', 'unreadable', async () => direct.call('SET', await first('ns:*', 'a'), 'x')],
    [
      'a remainder of another type',
      'remainder',
      async () => direct.call('SET', await first('ns:hash', 'r'), 'x'),
    ],
    ['a lost list of collections', 'unlisted', () => direct.call('DEL', '\xffsl:collections')],
    ['a lost registry entry', 'mendable', () => direct.call('HDEL', '\xffsl:namespaces', 'land:*')],
    ['a shard of no store', 'stray', () => direct.call('HSET', '\xffsl:0123456789a0', 'f', 'v')],
    [
      'a shard past the last',
      'stray',
      async () => direct.call('HSET', `${await first('ns:*', 'a')}99`, 'f', 'v'),
    ],
  ])('finds %s', async ([, code, plant]) => {
    await plant();
    const { ok, problems } = await verdictOf(redis.url);
    expect(problems.map((problem) => problem.code)).toContain(code);
    expect(ok).toBe(false);
  });

  test('takes a collection that has expired for an orphan, and no other whose head is gone', async () => {
    await editState(direct, 'ns:brief-hash', 'state.expiresAt = 1');
    await direct.call('DEL', 'ns:brief-hash', 'ns:bitmap');
    expect(await verdictOf(redis.url)).toMatchObject({ orphans: 1, problems: [{ code: 'headless' }] });
  });

  test('excuses what the eviction policy can take, and nothing else', async () => {
    await direct.call('DEL', await first('ns:*', 'x'), await first('app:*', 'e'));
    await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
    await expectSound(redis.url);
    await direct.call('DEL', await first('land:*', 'p'), await manifestOf(direct, 'json:*'));
    expect((await verdictOf(redis.url)).ok).toBe(false);
    await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
    await expectSound(redis.url);
  });
});

test('raises no alarm while clients write, keys expire and compaction runs', async () => {
  const redis = await ownRedis(...TINY_SHARDS);
  const client = await ownClient((await ownProxy(redis.url, { namespaces: ['ns:*'] })).port);
  const random = new Random(1);
  const write = (): Command => {
    const id = random.below(1500);
    return random.pick<Command>([
      ['SET', `ns:${id}`, id % 7],
      ['SET', `ns:${id}`, 'long '.repeat(random.below(20))],
      ['SET', `ns:${id}`, id, 'PX', random.between(1, 300)],
      ['DEL', `ns:${id}`],
      [random.pick(['RPUSH', 'SADD']), `ns:small${id % 200}`, `${id} `.repeat(random.below(40))],
      ['HSET', 'ns:hash', id, id % 5],
      ['HDEL', 'ns:hash', id],
      ['SADD', `ns:set${id % 3}`, id],
      random.chance(0.05) ? ['RENAME', `ns:set${id % 3}`, 'ns:set0'] : ['SREM', 'ns:set0', id],
    ]);
  };
  const burst = (size: number) => client.pipeline(Array.from({ length: size }, write));
  await burst(4000);
  await whileRepeating(
    () => burst(10),
    () =>
      whileRepeating(
        () => pack(redis.url, ['ns:*']),
        async () => {
          for (let round = 0; round < 6; round++) await expectSound(redis.url);
        },
      ),
  );
  expect((await verdictOf(redis.url)).entries).toBeGreaterThan(500);
});

test('on a Cluster, leaves out a slot that is half migrated, and checks it afterwards', async () => {
  const cluster = await started(startCluster());
  const slot = slotOf('tag');
  const direct = await ownClient((await cluster.ownerOf(slot)).port);
  await direct.pipeline([
    bigHash('ns:{tag}hash'),
    ...numbered('ns:{tag}', 100).map((key) => ['SET', key, 1]),
  ]);
  await pack(cluster.url, ['ns:*']);
  const migration = await cluster.beginMigration(slot);
  for (let moved = 0; moved < 4; moved++) await migration.moveKey();
  expect(await verdictOf(cluster.url)).toMatchObject({
    ok: true,
    notes: [expect.stringContaining(`Slot ${slot}`)],
  });
  await migration.finish();
  expect(await verdictOf(cluster.url)).toMatchObject({ ok: true, entries: 700, notes: [] });
});
