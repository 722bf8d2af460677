import { createClient } from 'redis';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { ownClient, untilBlocked } from '../faults/fixtures.js';
import { serverAnswers } from '../support/features.js';
import { expectPacked, packedAmong } from '../support/physical.js';
import { bigHash, bigSet, manyStrings, numbered } from '../support/samples.js';
import { clientOf, started } from '../support/scenarios.js';
import { HOST, startProxy } from '../support/servers.js';
import { type Open, type Stack, useStack, whileRepeating, withStack } from '../support/stack.js';
import { startCluster } from '../support/topologies.js';
import { type Command, plain, type Value, type WireClient } from '../support/wire.js';

const [hasFieldExpiry] = await serverAnswers(['COMMAND', 'INFO', 'hpexpire']);

const notify = (flags: string): Command => ['CONFIG', 'SET', 'notify-keyspace-events', flags];
const track = (mode: string): Command => ['CLIENT', 'TRACKING', 'ON', ...mode.split(' ').filter(Boolean)];

const SMALL = ['ns:1', 'ns:text', 'ns:h', 'ns:s', 'ns:z', 'ns:l'];
const BIG = ['ns:hash', 'ns:set', 'ns:bitmap'];
const DATA: Command[] = [
  manyStrings(numbered('ns:', 20)),
  ['SET', 'ns:text', 'long '.repeat(60), 'EX', 5000],
  ['HSET', 'ns:h', 'a', 1, 'b', 2],
  ['SADD', 'ns:s', 'a', 'b'],
  ['ZADD', 'ns:z', 1, 'a', 2, 'b'],
  ['RPUSH', 'ns:l', 'a', 'b'],
  ['EXPIRE', 'ns:l', 5000],
  bigHash('ns:hash'),
  bigSet('ns:set'),
  ['SETBIT', 'ns:bitmap', 8_000_000, 1],
];

const READS: Command[] = [
  ['MGET', 'ns:1', 'ns:2', 'ns:3', 'ns:4', 'ns:6', 'ns:new', 'ns:9'],
  ['GET', 'ns:text'],
  ['GET', 'ns:absent'],
  ['EXISTS', 'ns:5', 'ns:absent'],
  ['TTL', 'ns:7'],
  ['HGETALL', 'ns:h'],
  ['HGET', 'ns:absent', 'a'],
  ['SCARD', 'ns:s'],
  ['ZRANGE', 'ns:z', 0, -1],
  ['LRANGE', 'ns:l', 0, -1],
  ['HGET', 'ns:hash', 'f1'],
  ['SISMEMBER', 'ns:set', 1],
  ['GETBIT', 'ns:bitmap', 1],
];

const WRITES: Command[] = [
  ['SET', 'ns:1', 'changed'],
  ['INCR', 'ns:2'],
  ['EXPIRE', 'ns:3', 1000],
  ['DEL', 'ns:4'],
  ['RENAME', 'ns:5', 'ns:6'],
  ['APPEND', 'ns:text', 'x'],
  ['SET', 'ns:new', 'x'],
  ['HINCRBY', 'ns:h', 'a', 1],
  ['SREM', 'ns:s', 'a', 'b'],
  ['ZADD', 'ns:z', 3, 'c'],
  ['LPOP', 'ns:l'],
  ['EVAL', "return redis.call('INCR', 'ns:9')", 0],
  ['HSET', 'ns:hash', 'f1', 'changed'],
  ['HDEL', 'ns:hash', 'f2'],
  ['HINCRBYFLOAT', 'ns:hash', 'f3', 0.5],
  ['HDEL', 'ns:hash', 'absent'],
  ['SADD', 'ns:set', 1],
  ['SMOVE', 'ns:set', 'ns:moved', 2],
  ['SETBIT', 'ns:bitmap', 9, 1],
  ['BITFIELD', 'ns:bitmap', 'SET', 'u8', 80, 7],
  bigHash('ns:grown'),
];

/** What was pushed to a RESP3 or subscribed client so far. */
async function received(client: WireClient): Promise<Value[][]> {
  const messages: Value[][] = [];
  // Broadcasts follow the replies of their turn, so they may come behind the first PING.
  for (const _ of [1, 2]) {
    client.write(['PING', 'end']);
    for (
      let message = plain(await client.read());
      [message].flat().at(-1) !== 'end';
      message = plain(await client.read())
    )
      messages.push(message as Value[]);
  }
  return messages;
}

async function invalidated(client: WireClient): Promise<Value[]> {
  return (await received(client)).flatMap((message) => message.at(-1) as Value[]).sort();
}

function useData(): Stack {
  const stack = useStack();
  beforeEach(async () => {
    await (await stack.twin()).check(notify(''), ...DATA);
    await expect.poll(() => stack.pack().then(() => packedAmong(stack.direct, SMALL))).toEqual(SMALL);
    await expectPacked(stack.direct, BIG);
  });
  return stack;
}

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

describe('client tracking', () => {
  const stack = useData();

  /** The keys that `listener` hears of after each write through the other proxy. */
  async function invalidations(open: Open, listener: WireClient): Promise<Value[][]> {
    const writer = await open(1);
    const heard: Value[][] = [];
    for (const command of WRITES) {
      await writer.call(...command);
      // In BCAST mode, a key that is unpacked for the write is named twice.
      heard.push([...new Set(await invalidated(listener))]);
    }
    return heard;
  }

  const withCaching = (word: string) => (read: Command, index: number) =>
    index % 2 ? [read] : [['CLIENT', 'CACHING', word], read];

  test.for<[string, Command[]]>([
    ['', READS],
    ['NOLOOP', [['MULTI'], ...READS.slice(0, -1), ['EXEC']]],
    ['OPTIN', READS.flatMap(withCaching('YES'))],
    ['OPTOUT', READS.flatMap(withCaching('NO'))],
    ['BCAST', READS],
    ['BCAST PREFIX ns:h', READS],
  ])('ON %s invalidates what Redis would, and its reads unpack nothing', async ([mode, reads]) => {
    let isFirst = true;
    const heard = await stack.compare(async (open) => {
      const tracker = await open(0, 3);
      await tracker.pipeline([track(mode), ...reads]);
      if (isFirst) await expectPacked(stack.direct, [...SMALL, ...BIG]);
      isFirst = false;
      return invalidations(open, tracker);
    });
    expect(heard.flat().length).toBeGreaterThan(1);
  });

  test("hears at once of a script's DEL through another proxy", async () => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client(1)];
    await tracker.pipeline([track(''), ['GET', 'ns:1']]);
    await writer.call('EVAL', "return redis.call('DEL', 'ns:1')", 0);
    expect(await invalidated(tracker)).toEqual(['ns:1']);
  });

  test('redirects invalidations to a RESP2 subscriber', async () => {
    const heard = await stack.compare(async (open) => {
      const [tracker, listener] = [await open(0), await open(0)];
      const id = await listener.call<number>('CLIENT', 'ID');
      await listener.call('SUBSCRIBE', '__redis__:invalidate');
      await tracker.pipeline([track(`REDIRECT ${id}`), ...READS]);
      return invalidations(open, listener);
    });
    expect(heard[0]).toEqual(['ns:1']);
  });

  /** Sends commands, and returns the keys of the invalidations that come among and behind their replies. */
  async function heardDuring(tracker: WireClient, commands: Command[]): Promise<Value[]> {
    for (const command of commands) tracker.write(command);
    const messages = await received(tracker);
    return messages.flatMap((one) => (one?.[0] === 'invalidate' ? (one[1] as Value[]) : [])).sort();
  }

  const optedIn = (reads: Command[]) => reads.flatMap((read) => [['CLIENT', 'CACHING', 'YES'], read]);
  const NO_OPS: Command[] = [
    ['SETNX', 'ns:1', 'x'],
    ['HDEL', 'ns:h', 'absent'],
    ['SADD', 'ns:s', 'a'],
    ['LPUSH', 'ns:text', 'x'],
    ['HDEL', 'ns:hash', 'absent'],
    ['PERSIST', 'ns:set'],
  ];
  const WHOLE_WRITES: Command[] = [
    ['EXPIRE', 'ns:hash', 5000],
    ['DEL', 'ns:bitmap', 'ns:grown'],
  ];

  test.for<[string, Command[]]>([
    ['NOLOOP', READS],
    ['NOLOOP OPTIN', optedIn(READS)],
    ['BCAST NOLOOP', []],
  ])('ON %s hears none of its own writes, and misses no other', async ([mode, reads]) => {
    const own = [...WRITES.filter(([name]) => !/EVAL|SMOVE/.test(`${name}`)), ...WHOLE_WRITES];
    if (mode.includes('BCAST')) own.push(['RENAME', 'ns:hash', 'ns:renamed']);
    const heard = await stack.compare(async (open) => {
      const [tracker, writer] = [await open(0, 3), await open(1)];
      const ofNoOps = await heardDuring(tracker, [track(mode), ...reads, ...NO_OPS]);
      await writer.pipeline([
        ['APPEND', 'ns:1', 'x'],
        ['HSET', 'ns:h', 'b', 3],
        ['HSET', 'ns:hash', 'f9', 3],
      ]);
      const ofOthers = [...new Set(await invalidated(tracker))];
      const transaction = [['MULTI'], ['INCR', 'ns:7'], ['EXEC']];
      return [ofNoOps, ofOthers, await heardDuring(tracker, [...reads, ...transaction, ...own])];
    });
    expect(heard).toEqual([[], ['ns:1', 'ns:h', 'ns:hash'], []]);
    await expectPacked(stack.direct, ['ns:set']);
  });

  test('ON NOLOOP does not hear of a write that arrives while the one before waits for its key', async () => {
    const tracker = await stack.client(0, 3);
    await heardDuring(tracker, [track('NOLOOP'), ['HGET', 'ns:h', 'a'], ['LLEN', 'ns:l']]);
    await stack.direct.call('CLIENT', 'PAUSE', 200, 'WRITE');
    tracker.write(['HSET', 'ns:h', 'a', 2]);
    await expect.poll(() => stack.direct.call('INFO', 'clients')).toMatch(/blocked_clients:[1-9]/);
    expect(await heardDuring(tracker, [['RPUSH', 'ns:l', 'x']])).toEqual([]);
  });

  test.for(['NOLOOP', 'NOLOOP OPTIN'])(
    'ON %s misses nothing after its script has unpacked a key',
    async (mode) => {
      const [tracker, writer] = [await stack.client(0, 3), await stack.client(1)];
      const read = [['HGET', 'ns:h', 'a']];
      const script = ['EVAL', "return redis.call('HDEL', 'ns:h', 'absent')", 0];
      const early = await heardDuring(tracker, [
        track(mode),
        ...(/OPTIN/.test(mode) ? optedIn(read) : read),
        script,
      ]);
      await writer.call('HSET', 'ns:h', 'a', 2);
      expect([...early, ...(await invalidated(tracker))]).toEqual(['ns:h']);
      expect(await heardDuring(tracker, [...optedIn([['GET', 'ns:1']]), ['INCR', 'ns:1']])).toEqual([]);
    },
  );

  test('ON NOLOOP misses nothing after a SORT in its transaction has unpacked a key', async () => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client(1)];
    await writer.call('RPUSH', 'ids', 1);
    const sort = [['MULTI'], ['SORT', 'ids', 'GET', 'ns:*'], ['EXEC']];
    const early = await heardDuring(tracker, [track('NOLOOP'), ['GET', 'ns:1'], ...sort]);
    await writer.call('SET', 'ns:1', 'new');
    expect([...early, ...(await invalidated(tracker))]).toContain('ns:1');
  });

  test('a transaction that brings the engine with it marks its writes for BCAST trackers', async () => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client(1)];
    const spy = await ownClient(stack.redis.port);
    await tracker.call(...track('BCAST NOLOOP'));
    await spy.call('SUBSCRIBE', '\xffsl:moves');
    await writer.callAll([['MULTI'], ['DEL', BIG[0]], ['PUBLISH', 'channel', 'message'], ['EXEC']]);
    expect((await received(spy)).map((message) => message.at(-1))).toContain(`w${BIG[0]}`);
  });

  test("BCAST NOLOOP hears of another's write in the same turn as its own, and nothing of packing", async () => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client(1)];
    await tracker.call(...track('BCAST NOLOOP'));
    for (const [key, write] of [
      ['ns:hash', ['EXPIRE', 'ns:hash', 5000]],
      ['ns:set', ['EVAL', "return redis.call('DEL', 'ns:set')", 0]],
    ] as [string, Command][]) {
      const own = key === 'ns:set' ? ['SADD', key, 'new'] : ['HSET', key, 'f1', 'new'];
      // Both proxies get their pins now.
      await writer.call('EXPIRE', key, 9000);
      await invalidated(tracker);
      await heardDuring(tracker, [['PERSIST', key]]);
      // Redis runs the two in one turn as the pause ends, in the order in which they came.
      await stack.direct.call('CLIENT', 'PAUSE', 10_000, 'WRITE');
      const hearing = heardDuring(tracker, [own]);
      await untilBlocked(stack.direct, 1);
      const writing = writer.call(...write);
      await untilBlocked(stack.direct, 2);
      await stack.direct.call('CLIENT', 'UNPAUSE');
      await writing;
      expect([...(await hearing), ...(await invalidated(tracker))]).toContain(key);
    }
    await heardDuring(tracker, WRITES.slice(0, 11));
    expect(await stack.pack()).toBeGreaterThan(5);
    expect(await invalidated(tracker)).toEqual([]);
  });

  test('BCAST gets whole replies to transactions that unpack, and after HELLO 2', async () => {
    const [tracker, older] = [await stack.client(0, 3), await stack.client(0, 3)];
    for (const client of [tracker, older]) await client.call(...track('BCAST PREFIX other'));
    const replies = await tracker.callAll([
      ['MULTI'],
      ['EVAL', "return redis.call('INCR', 'ns:9')", 0],
      ['EXEC'],
    ]);
    expect(replies).toEqual(['OK', 'QUEUED', [10]]);
    await older.call('HELLO', 2);
    expect(await older.call('GET', 'ns:1')).toBe('1');
  });

  test.for(['', 'BCAST'])('ON %s invalidates a packed key when it expires', async (mode) => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client(1)];
    await writer.call('PEXPIRE', 'ns:h', 1200);
    await stack.pack();
    await tracker.call(...track(mode));
    expect(await tracker.call('HGET', 'ns:h', 'a')).toBe('1');
    await expectPacked(stack.direct, ['ns:h']);
    expect(plain(await tracker.read())).toEqual(['invalidate', ['ns:h']]);
    expect(await tracker.call('HGET', 'ns:h', 'a')).toBe(null);
  });

  test("leaves nothing stale in node-redis's cache, while keys move both ways", async () => {
    const socket = { host: HOST, port: stack.proxies[0].port };
    const cached = await createClient({ socket, RESP: 3, clientSideCache: { maxEntries: 0 } }).connect();
    onTestFinished(() => cached.destroy());
    const writer = await stack.client(1);
    const read = () =>
      Promise.all([
        cached.get('ns:1'),
        cached.hGet('ns:h', 'a'),
        cached.hGet('ns:hash', 'f1'),
        cached.lIndex('ns:l', 0),
        cached.zScore('ns:z', 'a').then(String),
        cached.sCard('ns:s').then((size) => String(size - 2)),
      ]);
    const shuffle = () => Promise.all([stack.pack(), read()]);
    await whileRepeating(shuffle, async () => {
      for (let round = 1; round <= 16; round++) {
        await writer.pipeline([
          ['SET', 'ns:1', round],
          ['HSET', 'ns:h', 'a', round],
          ['HSET', 'ns:hash', 'f1', round],
          ['LSET', 'ns:l', 0, round],
          ['ZADD', 'ns:z', round, 'a'],
          ['SADD', 'ns:s', round],
        ]);
        await cached.ping();
        expect(await read()).toEqual(Array(6).fill(String(round)));
        if (round % 4 === 0) await stack.pack();
      }
    });
    await read();
    const before = cached.clientSideCache?.stats().hitCount ?? 0;
    await read();
    expect(cached.clientSideCache?.stats().hitCount).toBeGreaterThan(before);
  });
});

test('a tracking client hears of the DEL of a key whose shard Redis has evicted', () =>
  withStack({ proxies: 1, args: ['--maxmemory-policy', 'volatile-lru'] }, async (stack) => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client()];
    await writer.call('SET', 'ns:1', 'cached', 'EX', 5000);
    expect(await tracker.callAll([track(''), ['GET', 'ns:1']])).toEqual(['OK', 'cached']);
    await stack.direct.pipeline([1, 0].map((limit) => ['CONFIG', 'SET', 'maxmemory', limit]));
    expect(await writer.call('DEL', 'ns:1')).toBe(0);
    expect(await invalidated(tracker)).toEqual(['ns:1']);
    // Announcing a missing key must not trip a watch on it.
    await writer.call('WATCH', 'ns:2');
    expect((await writer.callAll([['MULTI'], ['SET', 'ns:2', 1], ['EXEC']]))[2]).toEqual(['OK']);
  }));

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
        const stat = async (name: string) =>
          Number(new RegExp(`\\n${name}:(\\d+)`).exec(await stack.direct.call<string>('INFO'))?.[1]);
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
  const [client, listener] = [await clientOf(proxy.port), await clientOf(proxy.port)];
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
  await client.pipeline(tagged('2').map((key) => ['PEXPIRE', key, 2500]));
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
