import { createClient } from 'redis';
import { describe, expect, onTestFinished, test } from 'vitest';
import { ownClient, untilBlocked } from '../faults/fixtures.js';
import { BIG, READS, received, SMALL, track, useData, WRITES } from '../support/announcements.js';
import { expectPacked } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { HOST } from '../support/servers.js';
import { type Open, whileRepeating, withStack } from '../support/stack.js';
import { type Command, plain, type Value, type WireClient } from '../support/wire.js';

async function invalidated(client: WireClient): Promise<Value[]> {
  return (await received(client)).flatMap((message) => message.at(-1) as Value[]).sort();
}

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

  test.for<Command>([['SCAN', 0, 'COUNT', 1000], ['KEYS', '*'], ['RANDOMKEY'], ['DBSIZE']])(
    '%s has no key tracked, except perhaps in a transaction or script',
    async (read) => {
      const heardAfter = async (commands: Command[]) => {
        const tracker = await stack.client(0, 3);
        await tracker.pipeline([track(''), ...commands]);
        return tracker;
      };
      const [alone, inTransaction, inScript] = [
        await heardAfter([read]),
        await heardAfter([['MULTI'], read, ['GET', 'ns:1'], ['EXEC']]),
        await heardAfter([
          ['EVAL', "redis.call(unpack(ARGV)) redis.call('GET', KEYS[1])", 1, 'ns:1', ...read],
        ]),
      ];
      await (await stack.client(1)).call('DEL', ...SMALL, ...BIG);
      expect(await invalidated(alone)).toEqual([]);
      // These may hear of more keys, but never miss the one that they have read.
      expect(await invalidated(inTransaction)).toContain('ns:1');
      expect(await invalidated(inScript)).toContain('ns:1');
    },
  );

  test("hears at once of a script's DEL through another proxy", async () => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client(1)];
    await tracker.pipeline([track(''), ['GET', 'ns:1']]);
    await writer.call('EVAL', "return redis.call('DEL', 'ns:1')", 0);
    expect(await invalidated(tracker)).toEqual(['ns:1']);
  });

  const TOGETHER = {
    transaction: (write: Command, read: Command): Command[] => [['MULTI'], write, read, ['EXEC']],
    script: ([name, key, ...words]: Command, [read]: Command): Command[] => [
      [
        'EVAL',
        `redis.call('${name}', KEYS[1], unpack(ARGV)) return redis.call('${read}', KEYS[1])`,
        1,
        key,
        ...words,
      ],
    ],
  };

  test.for([
    ['', 'transaction'],
    ['NOLOOP', 'transaction'],
    ['', 'script'],
    ['NOLOOP', 'script'],
  ] as const)('ON %s tracks a big key that a %s writes and then reads', async ([mode, way]) => {
    const entries = numbered('entry:', 5000);
    await (await stack.twin()).check(
      ['RPUSH', 'ns:list', ...entries],
      ['ZADD', 'ns:zset', ...entries.flatMap((member, score) => [score, member])],
    );
    await stack.pack();
    const writesTo = (number: number): Command[] => [
      ['HSET', 'ns:hash', `new${number}`, 1],
      ['SADD', 'ns:set', -number],
      ['SETBIT', 'ns:bitmap', number, 1],
      ['RPUSH', 'ns:list', number],
      ['ZADD', 'ns:zset', number, `new${number}`],
    ];
    const reads = ['HLEN', 'SCARD', 'STRLEN', 'LLEN', 'ZCARD'];
    const keys = writesTo(0).map(([, key]) => String(key));
    await expectPacked(stack.direct, keys);
    const heard = await stack.compare(async (open) => {
      const [tracker, writer] = [await open(0, 3), await open(1)];
      await tracker.pipeline([track(mode)]);
      for (const [at, write] of writesTo(1).entries())
        await heardDuring(tracker, TOGETHER[way](write, [reads[at], keys[at]]));
      await writer.pipeline(writesTo(2));
      return invalidated(tracker);
    });
    expect(heard).toEqual(keys.toSorted());
    await expectPacked(stack.direct, keys);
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
    await stack.direct.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
    tracker.write(['HSET', 'ns:h', 'a', 2]);
    await untilBlocked(stack.direct);
    const hearing = heardDuring(tracker, [['RPUSH', 'ns:l', 'x']]);
    // By the time of this reply, the proxy has read the second write.
    await (await stack.client(0)).call('QUIT');
    await stack.direct.call('CLIENT', 'UNPAUSE');
    expect(await hearing).toEqual([]);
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

  test('BCAST NOLOOP hears of a write to a key that its own SWAPDB had taken away', async () => {
    const heard = await stack.compare(async (open) => {
      const [tracker, writer] = [await open(0, 3), await open(1)];
      await tracker.call(...track('BCAST NOLOOP'));
      await writer.call('HSET', 'ns:hash', 'f1', 'new');
      await heardDuring(tracker, [['SWAPDB', 0, 1]]);
      // With its pin gone, the key is written by Redis itself, and so with no mark.
      await stack.pack();
      await writer.call('RPUSH', 'ns:hash', 'a');
      return invalidated(tracker);
    });
    expect(heard).toEqual(['ns:hash']);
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
    await writer.call('PEXPIRE', 'ns:h', 3000);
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
