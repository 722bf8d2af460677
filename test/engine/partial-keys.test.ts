// Under an allkeys policy a big key is whole or gone, whichever of its physical keys Redis evicts.
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { unpaced } from '../../dist/maintenance/pace.js';
import { Repairer } from '../../dist/maintenance/repair.js';
import { findStrays, mend } from '../../dist/maintenance/strays.js';
import { sweep } from '../../dist/maintenance/sweep.js';
import { lines, ownClient, ownProxy } from '../faults/fixtures.js';
import { figureOf } from '../support/figures.js';
import { asMember, manifestOf, packedRedis, partsOf, verdictOf } from '../support/maintenance.js';
import { KB, leaveRoom } from '../support/memory-limits.js';
import { expectPacked, PHYSICAL_PREFIX, physicalKeys } from '../support/physical.js';
import { bigHash, bigSet, numbered } from '../support/samples.js';
import { useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const stack = useStack({ proxies: 1 });
const BITS = numbered('', 300).map((id) => (Number(id) + 20) * 40_000);
const ALLKEYS = ['CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru'];

beforeEach(async () => {
  const client = await stack.client();
  await client.call('CONFIG', 'SET', 'maxmemory-policy', 'noeviction', 'maxmemory', 0);
  await client.callAll([
    bigSet('ns:set', 10_000),
    bigHash('ns:hash'),
    ['HSET', 'ns:hash', 'long', 'x'.repeat(5000)],
    ...BITS.map((bit) => ['SETBIT', 'ns:bits', bit, 1]),
  ]);
  await expectPacked(stack.direct, ['ns:set', 'ns:hash', 'ns:bits']);
});

/** Makes Redis nearly full, and has the proxy know it. */
async function fill(room: number): Promise<void> {
  await leaveRoom(stack.redis.port, room);
  await (await stack.client()).call('CONFIG', 'SET', 'timeout', 0);
}

test.for<[string, string, string, string, unknown]>([
  ['a shard', 'ns:set', 'i', 'SISMEMBER ns:set 1', 0],
  ['a shard', 'ns:set', 'i', 'SADD ns:set 1', 1],
  ['the remainder', 'ns:hash', 'r', 'HLEN ns:hash', 0],
  ['the manifest', 'ns:hash', '', 'HGET ns:hash f1', null],
  ['a page', 'ns:bits', 'b', 'BITCOUNT ns:bits', 0],
  ['the directory', 'ns:bits', 'd', 'COPY ns:bits other', 0],
])('a key is gone the moment %s of %s is: %s %s', async ([, key, kind, command, reply]) => {
  const { direct } = stack;
  const client = await stack.client();
  const manifest = await manifestOf(direct, key);
  const part = kind ? (await partsOf(direct, key, kind))[0] : manifest;
  // The second heartbeat tells the proxy that it can look these up by itself.
  await client.callAll(lines('SISMEMBER ns:set 1; HGET ns:hash f1'));
  // That is most of this Redis, but one burst of writes can take it.
  await fill(8192 * KB);
  await direct.callAll([ALLKEYS, ['DEL', part]]);
  expect(await client.call(...lines(command)[0])).toBe(reply);
  await expect
    .poll(async () => (await physicalKeys(direct)).filter((name) => name.startsWith(manifest)))
    .toEqual([]);
});

test('reads find a partial key gone, in a pipeline and while Redis takes no writes', async () => {
  const { direct, reference } = stack;
  const twin = await stack.twin();
  await twin.check(['SET', 'ns:1', 'x'], ['SADD', 'other', 'ns:set']);
  await twin.check(bigSet('ns:whole'));
  const lost = [(await partsOf(direct, 'ns:set', 'i'))[0], (await partsOf(direct, 'ns:bits', 'b'))[0]];
  const refuse = (replicas: number) => direct.call('CONFIG', 'SET', 'min-replicas-to-write', replicas);
  onTestFinished(async () => void (await refuse(0)));
  await direct.call('DEL', ...lost);
  await refuse(1);
  const client = await stack.client();
  await client.call(...ALLKEYS);
  const reads = lines(`TYPE ns:set; PTTL ns:set; EXISTS ns:set ns:1; GET ns:1; SCARD ns:set; SMEMBERS ns:set
    SISMEMBER other ns:set; SUNION ns:set other; SINTERCARD 2 ns:set ns:whole; SDIFF ns:set ns:whole; SSCAN ns:set 0
    DUMP ns:set; SORT_RO ns:set; ZUNION 2 ns:set other; OBJECT ENCODING ns:set; LLEN ns:set
    BITCOUNT ns:bits; GETBIT ns:bits 800000; GETBIT ns:bits 1; MGET ns:bits ns:1; STRLEN ns:bits`);
  expect(await client.callAll(reads)).toEqual(await reference.callAll(reads));
  await refuse(0);
  await expect.poll(() => direct.call('EXISTS', 'ns:set', 'ns:bits')).toBe(0);
});

test('a key whose remainder a client has emptied is whole', async () => {
  const client = await stack.client();
  const replies = await client.callAll([['HDEL', 'ns:hash', 'long'], ALLKEYS, ['HLEN', 'ns:hash']]);
  expect(replies).toEqual([1, 'OK', 600]);
});

test('a key that a read has found evicted stays gone if the policy changes at once', async () => {
  const { direct } = stack;
  const client = await stack.client();
  await fill(8192 * KB);
  await direct.callAll([ALLKEYS, ['DEL', await manifestOf(direct, 'ns:set'), '\xffsl:collections']]);
  expect(await client.call('TYPE', 'ns:set')).toBe('none');
  await client.call('CONFIG', 'SET', 'maxmemory-policy', 'noeviction');
  expect(await client.call('TYPE', 'ns:set')).toBe('none');
  await expect.poll(() => direct.call('EXISTS', 'ns:set')).toBe(0);
});

test('a sorted set that a read has found without its index is not brought back by the sweeper', async () => {
  const { redis, direct } = await packedRedis();
  const proxy = await ownProxy(redis.url, { namespaces: ['ns:*'] });
  const client = await ownClient(proxy.port);
  await client.call('ZADD', 'ns:board', ...numbered('', 5000).flatMap((id) => [id, `player${id}`]));
  await expect
    .poll(() => client.call('SHARDLET', 'PACK').then(() => direct.call('TYPE', 'ns:board')))
    .toBe('stream');
  const [bucket] = await partsOf(direct, 'ns:board', 'm');
  // While Redis takes no writes, the proxy cannot finish the eviction.
  await direct.callAll([
    ['DEL', bucket],
    ['CONFIG', 'SET', 'min-replicas-to-write', 1],
  ]);
  await client.call(...ALLKEYS);
  expect(await client.call('TYPE', 'ns:board')).toBe('none');
  await proxy.kill();
  await direct.call('CONFIG', 'SET', 'min-replicas-to-write', 0);
  await asMember(redis.url, [], (member) => sweep(member, unpaced));
  expect(await direct.call('EXISTS', 'ns:board')).toBe(0);
});

test('each key is whole or gone after a full Redis has been switched', async () => {
  const { direct } = stack;
  const client = await stack.client();
  const members = numbered('', 10_000).filter((_, id) => id % 20 === 0);
  await fill(0);
  const evicted = await figureOf(direct, 'evicted_keys');
  await direct.callAll([ALLKEYS, ['SET', 'ballast', 'x'.repeat(150 * KB)], ['DEL', 'ballast']]);
  expect(await figureOf(direct, 'evicted_keys')).toBeGreaterThan(evicted);
  const count = async (command: Command) =>
    [await client.call(...command)].flat().reduce((sum, one) => Number(sum) + Number(one));
  expect(await count(['SMISMEMBER', 'ns:set', ...members])).toBeOneOf([0, members.length]);
  expect(await count(['BITCOUNT', 'ns:bits'])).toBeOneOf([0, BITS.length]);
  expect((await client.call<string[]>('HKEYS', 'ns:hash')).length).toBeOneOf([0, 601]);
});

test('verify does not excuse a big key that is partly evicted', async () => {
  const { redis, direct } = await packedRedis();
  const lost = [
    await partsOf(direct, 'ns:set', 'i'),
    await partsOf(direct, 'ns:hash', 'r'),
    await partsOf(direct, 'ns:bitmap', 'b'),
  ];
  await direct.callAll([ALLKEYS, ['DEL', ...lost.map(([first]) => first)]]);
  expect((await verdictOf(redis.url)).problems.map(({ where }) => where.split(' ')[0]).sort()).toEqual([
    'bitmap',
    'hash',
    'set',
  ]);
});

test.for([
  ['noeviction', 'none'],
  ['volatile-lru', 'volatile'],
])(
  'what eviction has left is no damage after a change to %s, and is cleared away',
  async ([policy, kind]) => {
    const { redis, direct } = await packedRedis();
    const manifest = await manifestOf(direct, 'ns:set');
    const headless = await manifestOf(direct, 'ns:hash');
    // Redis evicts the keys that expire, and so has evicted some.
    await direct.callAll(
      lines('CONFIG SET maxmemory-policy volatile-lru maxmemory 1; PING; CONFIG SET maxmemory 0'),
    );
    await direct.call(...ALLKEYS);
    await asMember(redis.url, [], async (member) => {
      const repairer = new Repairer(member.engines[0], undefined);
      const twoRuns = async () => [await repairer.run(), await repairer.run()];
      expect(await twoRuns()).toEqual([true, false]);
      await direct.callAll([
        ['DEL', 'ns:set', manifest, 'ns:hash'],
        ['CONFIG', 'SET', 'maxmemory-policy', policy],
      ]);
      await expect.poll(() => member.engines[0].view.eviction).toBe(kind);
      expect(await twoRuns()).toEqual([true, false]);
      expect((await verdictOf(redis.url)).problems).toEqual([]);
      await mend(await findStrays(member));
      await sweep(member, unpaced);
    });
    const isLeft = (name: string): boolean => name.startsWith(manifest) || name.startsWith(headless);
    expect((await physicalKeys(direct)).filter(isLeft)).toEqual([]);
    const listed = await direct.call<string[]>('SMEMBERS', `${PHYSICAL_PREFIX}collections`);
    expect(listed).not.toEqual([]);
    expect(listed.map((generation) => PHYSICAL_PREFIX + generation).filter(isLeft)).toEqual([]);
  },
);
