import { describe, expect, test } from 'vitest';
import { Glob } from '../../dist/common/glob.js';
import { compact } from '../../dist/compaction/compact.js';
import { groupByFamily } from '../../dist/compaction/records/families.js';
import { Items } from '../../dist/format/items.js';
import { ownClient } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { ALL_BYTES, compactNow, expectUndamaged, logLineOf, orderOf, passOf } from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { asMember, editState } from '../support/maintenance.js';
import {
  expectPacked,
  PHYSICAL_PREFIX,
  packedAmong,
  physicalKeys,
  storedBytes,
} from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { keysOn, started } from '../support/scenarios.js';
import { startProxy, startRedis } from '../support/servers.js';
import { useStack, withStack } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

type Text = (random: Random) => string;

/** Keys of all five types, each type under its own prefix, and the reads that give their whole values. */
function dataOf(count: number, text: Text, tagOf = (_: number) => '') {
  const random = new Random(count);
  const texts = (length: number) => Array.from({ length }, () => text(random).slice(0, 64));
  const pairs = [...Array(count).keys()].flatMap((index): [Command, Command][] => {
    const [page, row, tags, top, log] = ['page', 'row', 'tags', 'top', 'log'].map(
      (name) => `ns:${name}:${tagOf(index)}${index}`,
    );
    const [a, b] = texts(2);
    return [
      [
        ['SET', page, texts(4).join()],
        ['GET', page],
      ],
      [
        ['HSET', row, 'first', a, 'second', b],
        ['HGETALL', row],
      ],
      [
        ['SADD', tags, a],
        ['SMEMBERS', tags],
      ],
      [
        ['ZADD', top, index, a, 0.5, b],
        ['ZRANGE', top, 0, -1, 'WITHSCORES'],
      ],
      [
        ['RPUSH', log, ...texts(3)],
        ['LRANGE', log, 0, -1],
      ],
    ];
  });
  const writes = pairs.map(([write]) => write);
  return { writes, reads: pairs.map(([, read]) => read), keys: writes.map(([, key]) => String(key)) };
}

/** The ids of the trained codings in each copy. An id starts with the digit of its type. */
async function codingsIn(direct: WireClient): Promise<string[][]> {
  const copies = (await physicalKeys(direct)).filter((key) => /(?<!copy:)codings$/.test(key));
  const fields = await direct.callAll<string[]>(copies.map((key) => ['HKEYS', key]));
  return fields.map((names) => names.filter((name) => /^\d/.test(name)).sort());
}

describe('on one server', () => {
  const stack = useStack({ proxies: 1 });
  const codings = async () => (await codingsIn(stack.direct)).flat();

  async function expectSame(reads: Command[]) {
    expect(await (await stack.client()).callAll(reads)).toEqual(await stack.reference.callAll(reads));
  }

  async function replace(client: WireClient, { keys, writes }: ReturnType<typeof dataOf>) {
    for (const one of [client, stack.reference])
      await one.pipeline([...keys.map((key) => ['DEL', key]), ...writes]);
  }

  test('each type gets a coding, which is replaced when the data drifts and deleted when it is gone', async () => {
    const client = await stack.client();
    const [orders, lines] = [dataOf(400, orderOf), dataOf(400, logLineOf)];
    await replace(stack.direct, orders);
    const plain = await storedBytes(stack.direct);
    await compactNow(stack);
    await expectPacked(stack.direct, orders.keys);
    const first = await codings();
    expect(first.map(([type]) => type)).toEqual([...'01234']);
    expect(await storedBytes(stack.direct)).toBeLessThan(plain / 5);
    expect(await compactNow(stack)).toBe(0);
    await expectSame(orders.reads);

    await replace(client, lines);
    await stack.pack();
    const drifted = await storedBytes(stack.direct);
    await compactNow(stack);
    const second = await codings();
    expect(second.map(([type]) => type)).toEqual([...'01234']);
    expect(second.filter((id) => first.includes(id))).toEqual([]);
    expect(await storedBytes(stack.direct)).toBeLessThan(drifted / 2);
    await expectSame(lines.reads);

    await client.pipeline(lines.keys.filter((key) => !key.startsWith('ns:row:')).map((key) => ['DEL', key]));
    await compactNow(stack);
    expect(await codings()).toEqual([second[1]]);
    await client.pipeline(lines.keys.map((key) => ['DEL', key]));
    await compactNow(stack);
    expect(await codingsIn(stack.direct)).toEqual([]);
  });

  test('keys that were packed a few at a time are recoded, and keep expiries and writes that come meanwhile', async () => {
    const client = await stack.client();
    const random = new Random(1);
    const keys = numbered('ns:', 600);
    const later = Math.floor(Date.now() / 1000) + 86_400;
    const write = async (commands: Command[]) =>
      Promise.all([client, stack.reference].map((one) => one.pipeline(commands)));
    for (let at = 0; at < keys.length; at += 100) {
      const some = keys.slice(at, at + 100);
      await write(
        some.flatMap((key, index) => [
          ['RPUSH', key, orderOf(random)],
          ['EXPIREAT', key, later + index],
        ]),
      );
      await stack.pack(...some);
    }
    expect(await codings()).toEqual([]);
    const before = await storedBytes(stack.direct);
    let steps = 0;
    await asMember(stack.redis.url, ['ns:*'], (member) =>
      passOf(member, async () => {
        const key = keys[(steps++ * 37) % keys.length];
        await write([['RPUSH', key, steps]]);
        await stack.pack(key);
      }),
    );
    expect(await storedBytes(stack.direct)).toBeLessThan(before / 2);
    await expectSame(
      keys.flatMap((key) => [
        ['LRANGE', key, 0, -1],
        ['EXPIRETIME', key],
      ]),
    );
  });

  async function compactShortStrings() {
    const random = new Random(4);
    const keys = numbered('ns:', 8000);
    const writes = keys.map((key): Command => ['SET', key, orderOf(random)]);
    await replace(await stack.client(), { keys, writes, reads: [] });
    await compactNow(stack);
    const [id] = await codings();
    expect(id).toMatch(/^0/);
    return { id, bytes: await storedBytes(stack.direct), reads: keys.map((key): Command => ['GET', key]) };
  }

  test('short strings that have become records keep their coding', async () => {
    const { id } = await compactShortStrings();
    expect(await compactNow(stack)).toBe(0);
    expect(await codings()).toEqual([id]);
  });

  test('a coding that was retired while in use gives way to one that is as good', async () => {
    const { id, bytes, reads } = await compactShortStrings();
    await stack.direct.call('HSET', `${PHYSICAL_PREFIX}codings`, `retired:${id}`, '');
    await compactNow(stack);
    expect(await codings()).not.toContain(id);
    expect(await storedBytes(stack.direct)).toBeLessThan(bytes * 1.1);
    await expectSame(reads);
  });

  test('what would not gain stays plain: long random values, and keys that are about to expire', async () => {
    await stack.direct.callAll([
      ['SET', 'ns:random', new Random(2).text(4000, ALL_BYTES)],
      ['SET', 'ns:text', 'text '.repeat(800)],
      ['SET', 'ns:brief', 'text '.repeat(800), 'EX', 59],
    ]);
    await compactNow(stack);
    expect(await packedAmong(stack.direct, ['ns:random', 'ns:text', 'ns:brief'])).toEqual(['ns:text']);
  });
});

test('serve trains and packs by itself', async () => {
  const [redis, oracle] = await Promise.all([started(startRedis()), started(startRedis())]);
  const proxy = await started(
    startProxy({ upstream: redis.url, namespaces: ['ns:*'], backgroundCompaction: true }),
  );
  const [client, direct, reference] = await Promise.all(
    [proxy, redis, oracle].map(({ port }) => ownClient(port)),
  );
  const { writes, reads, keys } = dataOf(400, orderOf);
  await Promise.all([client, reference].map((one) => one.pipeline(writes)));
  const sizeNow = async () => (await storedBytes(direct)) / (await storedBytes(reference));
  await expect.poll(sizeNow, { timeout: 60_000, interval: 500 }).toBeLessThan(1 / 5);
  await expect.poll(() => packedAmong(direct, keys)).toEqual(keys);
  expect(await client.callAll(reads)).toEqual(await reference.callAll(reads));
});

test('the slots of a Cluster share codings, which go from every primary with their data', async () => {
  const [cluster, oracle] = await Promise.all([started(startCluster()), started(startRedis())]);
  const proxy = await started(
    startProxy({ upstream: cluster.url, namespaces: ['ns:*'], backgroundCompaction: false }),
  );
  const [client, reference, ...nodes] = await Promise.all(
    [proxy, oracle, ...cluster.primaries].map(({ port }) => ownClient(port)),
  );
  const { writes, reads, keys } = dataOf(400, orderOf, (index) => `{${index % 20}}`);
  await Promise.all([client, reference].map((one) => one.pipeline(writes)));
  // The first slot has a copy of the codings. The step that needs it waits, and the pass does not start again.
  const { source, target } = await cluster.beginMigration(0);
  const phases: string[] = [];
  const onProgress = (phase: string, done: number) => done === 0 && phases.push(phase);
  const options = { background: false, pace: async () => {}, patienceMs: 60_000, onProgress };
  const compacting = asMember(cluster.url, ['ns:*'], (member) => compact(member, options));
  await expect.poll(() => source.admin.info('errorstats')).toContain('errorstat_TRYAGAIN');
  for (const { admin } of [source, target]) await admin.call('CLUSTER', 'SETSLOT', 0, 'STABLE');
  await compacting;
  await asMember(cluster.url, ['ns:*'], expectUndamaged);
  expect(phases.filter((phase) => phase === 'scanning')).toHaveLength(1);
  expect((await keysOn(cluster.primaries)).filter((key) => key.startsWith('ns:'))).toEqual([]);
  const copies = async () => (await Promise.all(nodes.map(codingsIn))).flat();
  const all = await copies();
  expect(all[0]).toHaveLength(5);
  expect(all).toEqual(Array(2 * nodes.length + 1).fill(all[0]));
  // So little data never has its shards made anew.
  const digests = () => Promise.all(nodes.map((node) => node.call('DEBUG', 'DIGEST')));
  await asMember(cluster.url, ['ns:*'], async ({ engines }) => {
    const before = await digests();
    for (const engine of engines) await engine.call('maintenance.relocate.step', { from: 0 });
    expect(await digests()).toEqual(before);
  });
  expect(await client.callAll(reads)).toEqual(await reference.callAll(reads));

  await client.pipeline(keys.map((key) => ['DEL', key]));
  await compactNow({ redis: cluster });
  expect(await copies()).toEqual([]);
});

test('a store whose list of codings is full takes no further one, and keeps its records', () =>
  withStack({ proxies: 1 }, async (stack) => {
    const twin = await stack.twin();
    const [first, second] = [dataOf(400, orderOf), dataOf(400, logLineOf, () => 'later')];
    const isList = ([name]: Command) => name === 'RPUSH';
    await twin.exchange(first.writes.filter(isList));
    await stack.pack();
    await editState(
      stack.direct,
      'ns:*',
      `for at = 2, 123 do state.codings[at] = '0absent' .. (10000 + at) end`,
    );
    await twin.exchange(second.writes.filter((write) => !isList(write)));
    await stack.pack();
    await twin.exchange([...first.reads, ...second.reads]);
    expect((await codingsIn(stack.direct))[0].length).toBeGreaterThan(2);
    await expectPacked(
      stack.direct,
      first.writes.filter(isList).map(([, key]) => String(key)),
    );
  }));

test('a namespace has no more families than a store has room for', () => {
  const [namespace, other] = [new Glob('ns:*'), new Glob('other:*')];
  const items = Items.of([Buffer.alloc(30_000)]);
  const keysOf = (glob: Glob, day: number) =>
    numbered(`${glob.prefix}day${day}:`, 10).map((key) => ({
      key,
      namespace: glob,
      type: 'string' as const,
      items,
    }));
  const families = new Map<string, { id: string }>();
  for (let day = 0; day < 200; day += 10) {
    const sample = times(10, (later) => keysOf(namespace, day + later)).flat();
    for (const name of groupByFamily(sample, 1, families).keys()) families.set(name, { id: 'trained' });
  }
  expect(families.size).toBe(97);
  expect([...groupByFamily(keysOf(other, 1), 1, families).keys()]).toEqual(['family:07:other:*day1:']);
});
