import { describe, expect, onTestFinished, test } from 'vitest';
import { ownClient, ownProxy, ownRedis, ownRelay } from '../faults/fixtures.js';
import {
  BIG,
  DATA,
  notify,
  READS,
  received,
  SMALL,
  track,
  useData,
  WRITES,
} from '../support/announcements.js';
import { startCluster } from '../support/cluster.js';
import { serverAnswers } from '../support/features.js';
import { figureOf } from '../support/figures.js';
import { expectPacked } from '../support/physical.js';
import { bigHash, manyStrings, numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { startProxy } from '../support/servers.js';
import { type Open, whileRepeating, withStack } from '../support/stack.js';
import { type Command, plain, type WireClient } from '../support/wire.js';

const [hasFieldExpiry] = await serverAnswers(['COMMAND', 'INFO', 'hpexpire']);

async function listen(open: Open, ...subscription: Command): Promise<WireClient> {
  const listener = await open(1);
  await listener.call(...subscription);
  return listener;
}

describe('keyspace events', () => {
  const stack = useData();

  test.for([
    ['KEAn', 'PSUBSCRIBE', '*'],
    ['KAnm', 'PSUBSCRIBE', '__keyspace@0__:ns:[^9]*'],
    ['Em', 'SUBSCRIBE', '__keyevent@0__:keymiss'],
    ['Egs', 'SUBSCRIBE', '__keyevent@0__:del'],
    ['Kh', 'PSUBSCRIBE', '__key*'],
  ])('of %s reach %s %s as from Redis, while keys move both ways', async ([flags, ...subscription]) => {
    await (await stack.twin()).check(notify(flags));
    const events = await stack.compare(async (open) => {
      const listener = await listen(open, ...subscription);
      const client = await open(0);
      await client.pipeline([...READS, ...WRITES]);
      await stack.pack();
      await client.pipeline([['MULTI'], ...READS, ['EXEC'], ['SREM', 'ns:set', ...numbered('', 600)]]);
      return received(listener);
    });
    expect(events.length).toBeGreaterThan(2);
    await expectPacked(stack.direct, [
      'ns:1',
      'ns:h',
      'ns:z',
      'ns:l',
      'ns:text',
      'ns:hash',
      'ns:bitmap',
      'ns:grown',
    ]);
    await (await stack.twin(1)).checkDatabase();
  });

  test.for([2, 3] as const)('need channels that a client of RESP%i never sees', async (protocol) => {
    await stack.compare(async (open) => {
      const [listener, other] = [await open(0, protocol), await open(1)];
      const seen: unknown[] = [];
      for (const command of [
        ['SUBSCRIBE', '__keyevent@0__:set'],
        ['PSUBSCRIBE', '__keyspace@0__:*'],
        ['UNSUBSCRIBE'],
        ['UNSUBSCRIBE'],
        ['PUNSUBSCRIBE'],
        ['GET', 'ns:1'],
      ])
        seen.push(await listener.send(...command), await other.call('PUBSUB', 'CHANNELS'));
      return seen;
    });
  });

  test('are refused to a user who may not hear the marks', async () => {
    const client = await stack.client();
    await client.call('ACL', 'SETUSER', 'narrow', 'on', '>secret', '+@all', '~*', '&__keyevent@0__:*');
    await client.call('AUTH', 'narrow', 'secret');
    expect(await client.send('SUBSCRIBE', '__keyevent@0__:del')).toMatchObject({
      value: expect.stringContaining('this user needs the channels'),
    });
    await stack.direct.call('ACL', 'SETUSER', 'narrow', '&__keyspace@0__:?sl:*');
    expect(await client.call('SUBSCRIBE', '__keyevent@0__:del')).toEqual([
      'subscribe',
      '__keyevent@0__:del',
      1,
    ]);
  });

  test('are raised for the writes of a user who may not publish', async () => {
    await (await stack.twin()).check(notify('EAn'), [
      'ACL',
      'SETUSER',
      'app',
      'on',
      '>secret',
      '+@all',
      '~*',
    ]);
    await stack.compare(async (open) => {
      const listener = await listen(open, 'PSUBSCRIBE', '__key*');
      await (await open(0)).pipeline([
        ['AUTH', 'app', 'secret'],
        ...WRITES.filter(([name]) => name !== 'EVAL'),
      ]);
      return received(listener);
    });
  });

  test('tell of each expiry once, within a second, and before the next write', async () => {
    await (await stack.twin()).check(notify('E$x'));
    const client = await stack.client();
    const listener = await listen(stack.client, 'PSUBSCRIBE', '__keyevent@0__:*');
    const deadline = Date.now() + 2000;
    await client.pipeline(SMALL.map((key) => ['PEXPIREAT', key, deadline]));
    await stack.pack();
    await expectPacked(stack.direct, SMALL);
    while ((await client.call('EXISTS', 'ns:1')) === 1);
    await client.call('SET', 'ns:1', 'again');
    const heard = (await listener.readMany(SMALL.length + 1)).map((one) =>
      (plain(one) as string[]).slice(2).join(' '),
    );
    expect(Date.now()).toBeLessThan(deadline + 1000);
    const [set, ...expired] = ['set ns:1', ...SMALL.map((key) => `expired ${key}`)].map(
      (text) => `__keyevent@0__:${text}`,
    );
    expect(heard.toSorted()).toEqual([set, ...expired].sort());
    expect(heard.indexOf(expired[0])).toBeLessThan(heard.indexOf(set));
    expect(await received(listener)).toEqual([]);
  });

  test('tell of each of many keys that expire together', async () => {
    await (await stack.twin()).check(notify('Ex'));
    const client = await stack.client();
    const listener = await listen(stack.client, 'SUBSCRIBE', '__keyevent@0__:expired');
    const keys = numbered('ns:brief:', 1500);
    const deadline = Date.now() + 1500;
    await client.pipeline(keys.map((key) => ['SET', key, 'x', 'PXAT', deadline]));
    await stack.pack();
    await expectPacked(stack.direct, keys);
    const heard = (await listener.readMany(keys.length)).map((one) => (plain(one) as string[])[2]);
    expect(heard.sort()).toEqual(keys.sort());
    expect(await received(listener)).toEqual([]);
  });

  test.runIf(hasFieldExpiry)('tell of the expiry of a field of a hash that was big', async () => {
    const client = await stack.client();
    const listener = await listen(stack.client, 'SUBSCRIBE', '__keyevent@0__:hexpired');
    // Once the proxies know that the last test's events are off, a short string is packed as it is written.
    let probes = 0;
    const probe = (key: string) => client.call('SET', key, 1).then(() => stack.direct.call('EXISTS', key));
    await expect.poll(() => probe(`ns:probe${probes++}`)).toBe(0);
    await client.call('HPEXPIRE', 'ns:hash', 2000, 'FIELDS', 1, 'f1');
    await expectPacked(stack.direct, ['ns:hash']);
    await client.call(...notify('Ehx'));
    expect(plain(await listener.read())).toEqual(['message', '__keyevent@0__:hexpired', 'ns:hash']);
  });

  test('are noticed when they were turned on past the proxy', async () => {
    const listener = await listen(stack.client, 'SUBSCRIBE', '__keyspace@0__:ns:1');
    const client = await stack.client();
    await stack.direct.call(...notify('K$'));
    await expect
      .poll(() => client.call('SET', 'ns:1', 'x').then(() => received(listener)))
      .toContainEqual(expect.arrayContaining(['set']));
  });
});

test('without CONFIG, a subscriber gets the events of packed keys', () =>
  withStack({ args: ['--notify-keyspace-events', 'KA', '--rename-command', 'CONFIG', ''] }, async (stack) => {
    await (await stack.twin()).check(...DATA);
    await stack.pack();
    await expectPacked(stack.direct, [...SMALL, ...BIG]);
    const events = await stack.compare(async (open) => {
      const listener = await open(0);
      await listener.call('PSUBSCRIBE', '__key*');
      await (await open(0)).pipeline(WRITES);
      await stack.pack();
      return received(listener);
    });
    expect(events).toContainEqual(['pmessage', '__key*', '__keyspace@0__:ns:hash', 'hdel']);
  }));

test.for(['volatile-lru', 'noeviction'])(
  'turning events and tracking on and off in a nearly full Redis under %s evicts nothing and fails no write',
  (policy) =>
    withStack(
      { proxies: 1, args: ['--maxmemory-policy', policy, '--latency-tracking', 'no'] },
      async (stack) => {
        const [client, tracker] = [await stack.client(), await stack.client(0, 3)];
        const stat = (name: string) => figureOf(stack.direct, name);
        const keys = numbered('ns:session:', 10_000);
        await client.pipeline([bigHash('ns:hash', 15_000)]);
        await client.pipeline(keys.map((key) => ['SET', key, 'x', 'EX', 3600]));
        await expectPacked(stack.direct, [keys[0], 'ns:hash']);
        // Neither the sessions nor the hash would fit in this room as plain keys. Later servers need more for Lua's garbage.
        const isOld = /redis_version:7\.0\./.test(await stack.direct.call<string>('INFO', 'server'));
        const limit = ((await stat('used_memory')) + 700_000) / (isOld ? 1 : 0.75);
        await stack.direct.call('CONFIG', 'SET', 'maxmemory', Math.round(limit));
        let next = 0;
        const write = async () => {
          const key = keys[next++ % 1000];
          const writes = [
            ['SET', key, 'y', 'EX', 3600],
            ['HSET', 'ns:hash', 'f1', key],
          ];
          expect(await client.callAll(writes)).toEqual(['OK', 0]);
        };
        await whileRepeating(write, async () => {
          for (const change of [track(''), notify('KEA'), ['CLIENT', 'TRACKING', 'OFF'], notify('')]) {
            expect(await tracker.call(...change)).toBe('OK');
            const before = next;
            await expect.poll(() => next).toBeGreaterThan(before + 40);
          }
        });
        await expectPacked(stack.direct, ['ns:hash']);
        expect(await stat('evicted_keys')).toBe(0);
        expect(await client.call('DBSIZE')).toBe(keys.length + 1);
        expect(await stack.direct.call('DBSIZE')).toBeLessThan(2000);
      },
    ),
);

test('on a Cluster, a subscriber hears every primary, once', async () => {
  const cluster = await started(startCluster({ args: ['--notify-keyspace-events', 'EA'] }));
  const proxy = await startProxy({
    upstream: cluster.url,
    namespaces: ['ns:*'],
    backgroundCompaction: false,
  });
  onTestFinished(() => proxy.kill());
  const [client, listener] = [await ownClient(proxy.port), await ownClient(proxy.port)];
  const tagged = (name: string) => ['a', 'b', 'c'].map((tag) => `ns:{${tag}}${name}`);
  const heard = async (count: number) =>
    (await listener.readMany(count))
      .map((one) =>
        (plain(one) as string[])
          .slice(2)
          .join(' ')
          .replace(/^.*__:/, ''),
      )
      .sort();
  await client.pipeline(tagged('').map((prefix) => manyStrings(numbered(prefix, 30))));
  await client.pipeline(tagged('big').map((key) => bigHash(key)));
  await client.pipeline(tagged('2').map((key) => ['PEXPIRE', key, 4000]));
  expect(await listener.call('PSUBSCRIBE', '*')).toEqual(['psubscribe', '*', 1]);
  await client.call('SHARDLET', 'PACK');
  expect(await Promise.all(cluster.primaries.map(({ admin }) => admin.call('KEYS', 'ns:*[12]')))).toEqual([
    [],
    [],
    [],
  ]);
  await client.pipeline([
    ...tagged('1').map((key) => ['INCR', key]),
    ...tagged('big').map((key) => ['HDEL', key, 'f1']),
    ['PUBLISH', 'news', 'once'],
  ]);
  const events = (event: string, name: string) => tagged(name).map((key) => `${event} ${key}`);
  expect(await heard(10)).toEqual([
    ...events('expired', '2'),
    ...events('hdel', 'big'),
    ...events('incrby', '1'),
    'news once',
  ]);
  expect(await listener.call('PUNSUBSCRIBE')).toEqual(['punsubscribe', '*', 0]);
  expect(await listener.call('GET', 'ns:{a}1')).toBe('2');
  for (const { admin } of cluster.primaries) expect(await admin.call('PUBSUB', 'CHANNELS')).toEqual([]);
});

test("another proxy's late heartbeat does not undo a change of the flags", async () => {
  const redis = await ownRedis();
  const relay = await ownRelay(redis.port);
  const settings = { namespaces: ['ns:*'], backgroundCompaction: false };
  const [proxy] = await Promise.all([ownProxy(redis.url, settings), ownProxy(relay.url, settings)]);
  const [client, listener] = [await ownClient(proxy.port), await ownClient(proxy.port)];
  const direct = await ownClient(redis.port);
  await client.call(...bigHash('ns:hash'));
  await expect
    .poll(() => client.call('SHARDLET', 'PACK').then(() => direct.call('TYPE', 'ns:hash')))
    .toBe('stream');
  await listener.call('SUBSCRIBE', '__keyevent@0__:hset');
  for (const field of ['a', 'b', 'c']) {
    await client.call(...notify(''));
    // Only a heartbeat that starts after this one is sure to have read the flags as they are now.
    await new Promise<void>((resolve) => relay.interrupt('entry.heartbeat.sync', async () => resolve()));
    await new Promise<void>((resolve) =>
      relay.interrupt('entry.heartbeat.sync', () => client.call(...notify('Eh')).then(() => resolve())),
    );
    await direct.call('PING');
    await direct.call('PING');
    expect(await client.call('HSET', 'ns:hash', field, 1)).toBe(1);
    expect(await received(listener)).toEqual([['message', '__keyevent@0__:hset', 'ns:hash']]);
  }
});
