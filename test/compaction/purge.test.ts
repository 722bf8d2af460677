// What a client has deleted or overwritten is gone from every kind of dictionary.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { compact } from '../../dist/compaction/compact.js';
import { Coding } from '../../dist/format/codings/coding.js';
import { ownClient, ownProxy } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { compactNow, compactWithoutPurging, manifestFields, pagesIn } from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { document } from '../support/documents.js';
import { asMember, pack } from '../support/maintenance.js';
import { PHYSICAL_PREFIX, physicalKeys, storedBytes } from '../support/physical.js';
import { started } from '../support/scenarios.js';
import { useStack } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

const stack = useStack({ proxies: 1, args: ['--rdbcompression', 'no'] });

/** A customer's secret is letters that occur nowhere else, so that any six of them in a row give it away. */
const SECRETS = times(30, (customer) => new Random(customer + 1).text(20, 'BCDFGHJKLMNPQRSTVWXZ'));
const GONE = 6;
const FRAGMENTS = SECRETS.slice(0, GONE).flatMap((secret) => times(15, (at) => secret.slice(at, at + 6)));

interface Order {
  secret: string;
  id: number;
}

function ordersOf(each: number): { all: Order[]; deleted: Order[] } {
  const all = SECRETS.flatMap((secret, customer) =>
    times(each, (at) => ({ secret, id: customer * each + at })),
  );
  return { all, deleted: all.slice(0, GONE * each) };
}

/** Far enough apart to get no sheet. */
const sparse = (id: number): number => id * 7919;
const note = (secret: string): string => `{"mail":"${secret}@example.com","state":"shipped"}`;

interface Case {
  name: string;
  /** Orders for each customer. With too few, whether a secret pays for its place in a coding depends on their order. */
  each: number;
  write(order: Order): Command;
  forget(order: Order): Command;
  /** The fields beside `state` that the manifests have while the data is packed as the case intends. */
  inManifests?: RegExp;
}

const CASES: Case[] = [
  {
    name: 'values, in a coding',
    each: 90,
    write: ({ secret, id }) => ['HSET', `ns:${id}`, 'mail', `${secret}@example.com`, 'state', 'shipped'],
    forget: ({ id }) => ['DEL', `ns:${id}`],
  },
  {
    name: 'overwritten values, in a coding',
    each: 90,
    write: ({ secret, id }) => ['RPUSH', `ns:${id}`, 'the order has been shipped', note(secret)],
    forget: ({ id }) => ['LSET', `ns:${id}`, 1, note(SECRETS[GONE])],
  },
  {
    name: 'field names, in a coding',
    each: 60,
    write: ({ secret, id }) => ['HSET', `ns:${id}`, secret, id, 'state', 'the order has been shipped'],
    forget: ({ secret, id }) => ['HDEL', `ns:${id}`, secret],
  },
  {
    name: 'short strings, in a symbol table',
    each: 30,
    write: ({ secret, id }) => ['SET', `ns:${sparse(id)}`, secret],
    forget: ({ id }) => ['SET', `ns:${sparse(id)}`, SECRETS[GONE]],
    inManifests: /table\d/,
  },
  {
    name: "a big hash's values, in a symbol table",
    each: 30,
    write: ({ secret, id }) => ['HSET', 'ns:hash', sparse(id), note(secret)],
    forget: ({ id }) => ['HDEL', 'ns:hash', sparse(id)],
    inManifests: /table\d/,
  },
  {
    name: "a big hash's long values, in a coding",
    each: 20,
    write: ({ secret, id }) => ['HSET', 'ns:hash', sparse(id), note(secret) + document(id)],
    forget: ({ id }) => ['HDEL', 'ns:hash', sparse(id)],
    inManifests: /table\d/,
  },
  {
    name: "a big list's elements, in a coding",
    each: 150,
    write: ({ secret, id }) => ['RPUSH', 'ns:list', note(secret) + id],
    forget: () => ['LPOP', 'ns:list'],
    inManifests: /table\d/,
  },
  {
    name: "a big sorted set's members, in a coding and in the bounds of its segments",
    each: 90,
    write: ({ secret, id }) => ['ZADD', 'ns:zset', 0, note(secret) + id],
    forget: ({ secret, id }) => ['ZREM', 'ns:zset', note(secret) + id],
    inManifests: /table\d/,
  },
  {
    name: 'values, in a vocabulary',
    each: 150,
    write: ({ secret, id }) => ['HSET', 'ns:hash', id, secret],
    forget: ({ id }) => ['HSET', 'ns:hash', id, SECRETS[GONE]],
    inManifests: /words\d/,
  },
];

/** Everything in a snapshot, and apart from it the pieces of each stored coding. */
async function leaks(secrets = FRAGMENTS): Promise<string[]> {
  await stack.direct.call('SAVE');
  const stored = await stack.direct.call<string[]>('HGETALL', `${PHYSICAL_PREFIX}codings`);
  const pieces = stored.flatMap((bytes, at) =>
    at % 2 === 1 && /^\d[^:]*$/.test(stored[at - 1]) ? Coding.parse(Buffer.from(bytes, 'latin1')).pieces : [],
  );
  const text = readFileSync(join(stack.redis.dir, 'dump.rdb'), 'latin1') + pieces.join(' ');
  return secrets.filter((secret) => text.includes(secret));
}

async function sendToBoth(client: WireClient, commands: Command[]): Promise<void> {
  await Promise.all([client, stack.reference].map((one) => one.pipeline(commands)));
}

describe('one compact removes', () => {
  test.for(CASES)('$name', async ({ each, write, forget, inManifests = /^$/ }) => {
    const { all, deleted } = ordersOf(each);
    await sendToBoth(stack.direct, all.map(write));
    await compactNow(stack);
    expect((await manifestFields(stack.direct)).join()).toMatch(inManifests);
    await sendToBoth(await stack.client(), deleted.map(forget));
    await compactWithoutPurging(stack);
    expect(await leaks()).not.toEqual([]);
    const before = await storedBytes(stack.direct);

    await compactNow(stack);
    expect(await leaks()).toEqual([]);
    expect(await storedBytes(stack.direct)).toBeLessThan(before * 1.03);
    const digest = await stack.direct.call('DEBUG', 'DIGEST');
    expect(await compactNow(stack)).toBe(0);
    expect(await stack.direct.call('DEBUG', 'DIGEST')).toBe(digest);
    await (await stack.twin()).checkDatabase();
  });

  test("key names, from a family's name, a sheet's pattern and stubs", async () => {
    const [family, pattern, stub] = SECRETS;
    const client = await stack.client();
    const ofFamily = times(400, (id) => `ns:${family}:${sparse(id)}`);
    const onSheet = times(3000, (id) => `ns:${pattern}${id}`);
    const unpacked = times(1500, (id) => `ns:${stub}${sparse(id)}`);
    await stack.direct.pipeline([
      ...[...ofFamily, 'ns:list'].map((key) => ['RPUSH', key, note('someone')]),
      ...[...onSheet, ...unpacked, 'ns:string'].map((key, at) => ['SET', key, at % 200]),
    ]);
    await compactNow(stack);
    expect(await pagesIn(stack.direct)).not.toEqual([]);
    await client.pipeline(unpacked.map((key) => ['APPEND', key, 'x']));
    await client.pipeline([...ofFamily, ...onSheet, ...unpacked].map((key) => ['DEL', key]));
    expect(await leaks(SECRETS)).toEqual([family, pattern, stub]);
    await compactNow(stack);
    expect(await leaks(SECRETS)).toEqual([]);
    expect(await client.call('MGET', 'ns:string')).toEqual([String(4500 % 200)]);
  });

  test('a number that a coding counts from', async () => {
    const cards = times(1000, (id) => String(4_000_000_000_000 + sparse(id)));
    await stack.direct.pipeline(
      cards.map((card) => ['HSET', `ns:${card.slice(4)}`, 'card', card, 'kind', 'credit']),
    );
    await compactNow(stack);
    const [base, ...others] = await leaks(cards);
    expect([base, others]).toEqual([expect.any(String), []]);
    await (await stack.client()).call('DEL', `ns:${base.slice(4)}`);
    await compactNow(stack);
    expect(await leaks([base])).toEqual([]);
  });

  test('the values of a deleted hash, from the table that a like hash has taken over', async () => {
    const write = (key: string, secret: string) =>
      times(2000, (id) => ['HSET', key, sparse(id), note(id % 250 ? `customer${id % 7}` : secret)]);
    const keys = ['ns:a', 'ns:b'];
    await stack.direct.pipeline(keys.flatMap((key, at) => write(key, SECRETS[at])));
    await compactNow(stack);
    const tables = await stack.direct.callAll(
      (await physicalKeys(stack.direct)).map((key) => ['HGET', key, 'table1']),
    );
    const [table, ...others] = new Set(tables.filter((one) => String(one).includes('example')).map(String));
    expect(others).toEqual([]);
    // While both live, the table that they share is not outdated.
    expect(await compactNow(stack)).toBe(0);
    const donor = Math.floor(FRAGMENTS.findIndex((fragment) => table.includes(fragment)) / 15);
    await (await stack.client()).call('DEL', keys[donor]);
    await stack.compact();
    expect(await leaks(FRAGMENTS.slice(15 * donor, 15 * donor + 15))).toEqual([]);
  });
});

test('a big hash that was set aside does not keep a purge from completing', async () => {
  const { each, write, forget } = CASES[4];
  const { all, deleted } = ordersOf(each);
  await stack.direct.pipeline(all.map(write));
  await compactNow(stack);
  await (await stack.client()).pipeline(deleted.map(forget));
  await stack.direct.call('DEL', 'ns:hash');
  expect(await pack(stack.redis.url, ['ns:*'])).toMatchObject({ purged: true, changed: 0 });
});

test('a purge in the background renews the bounds of segments that are in use', async () => {
  const { all, deleted } = ordersOf(90);
  await stack.direct.pipeline(all.map(({ secret, id }) => ['ZADD', 'ns:zset', 0, secret + id]));
  await compactNow(stack);
  await (await stack.client()).call('ZREM', 'ns:zset', ...deleted.map(({ secret, id }) => secret + id));
  await asMember(stack.redis.url, ['ns:*'], (member) =>
    compact(member, { background: true, purges: true, pace: async () => {}, onProgress() {} }),
  );
  expect(await leaks()).toEqual([]);
});

test('serve purges by itself', async () => {
  const { each, write, forget } = CASES[0];
  const { all, deleted } = ordersOf(each);
  await stack.direct.pipeline(all.map(write));
  await compactNow(stack);
  await (await stack.client()).pipeline(deleted.map(forget));
  expect(await leaks()).not.toEqual([]);
  // The library remembers the purge of an earlier test's `compact`, and the next would be due hours after that.
  await stack.direct.call('FUNCTION', 'FLUSH');
  await ownProxy(stack.redis.url, { namespaces: ['ns:*'], backgroundCompaction: true });
  await asMember(stack.redis.url, [], async ({ engines: [engine] }) => {
    // Any lease's pulse tells when the last purge was.
    const purgedMsAgo = async () =>
      (await engine.call('maintenance.leases.claim', { job: 'test' })).pulse?.purgedMsAgo;
    await expect.poll(purgedMsAgo, { timeout: 60_000 }).toBeDefined();
  });
  expect(await leaks()).toEqual([]);
});

test("one compact removes deleted values from all of a Cluster's copies of a coding", async () => {
  const cluster = await started(startCluster());
  const proxy = await ownProxy(cluster.url, { namespaces: ['ns:*'], backgroundCompaction: false });
  const client = await ownClient(proxy.port);
  const { all, deleted } = ordersOf(30);
  const keyOf = ({ id }: Order) => `ns:{${id % 9}}${id}`;
  async function leaksOfCluster(): Promise<string[]> {
    let text = '';
    for (const { admin, port } of cluster.primaries) {
      await admin.config('SET', 'rdbcompression', 'no');
      const node = await ownClient(port);
      text += await node.callAll((await physicalKeys(node)).map((key) => ['DUMP', key]));
    }
    return FRAGMENTS.filter((fragment) => text.includes(fragment));
  }
  await client.pipeline(all.map((order) => ['RPUSH', keyOf(order), note(order.secret)]));
  await pack(cluster.url, ['ns:*']);
  await client.pipeline(deleted.map((order) => ['DEL', keyOf(order)]));
  expect(await leaksOfCluster()).not.toEqual([]);
  expect(await pack(cluster.url, ['ns:*'])).toMatchObject({ purged: true });
  expect(await leaksOfCluster()).toEqual([]);
  const kept = all.slice(deleted.length);
  expect(await client.callAll(kept.map((order) => ['LINDEX', keyOf(order), 0]))).toEqual(
    kept.map(({ secret }) => note(secret)),
  );
});
