import { describe, expect, test, vi } from 'vitest';
import { expectPacked } from '../support/physical.js';
import { bigHash, manyStrings, numbered, PACKED_KEYS } from '../support/samples.js';
import { TINY_SHARDS } from '../support/servers.js';
import { usePackedStack, whileRepeating } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const stack = usePackedStack({ args: TINY_SHARDS });

async function exec(...commands: Command[]) {
  return (await stack.a.check(['MULTI'], ...commands, ['EXEC'])).at(-1);
}

describe('EXEC', () => {
  test('no packed key expires in the middle', async () => {
    await stack.a.check(['RPUSH', 'list', ...Array(30_000).keys()]);
    const replies = await exec(
      ['SET', 'ns:1', 41, 'PX', 2],
      ['RENAME', 'ns:2', 'ns:3'],
      ...Array(30).fill(['LPOS', 'list', 'missing']),
      ['INCR', 'ns:1'],
      ['DEL', 'ns:1'],
    );
    expect(replies.at(-2)).toBe(42);
  });

  test('runs rewritten, unpacked and passed-through commands in order, past errors', async () => {
    const replies = await exec(
      ['INCR', 'ns:1'],
      ['APPEND', 'ns:1', 'x'],
      ['INCR', 'ns:1'],
      ['SET', 'outside', 1],
      ['LPUSH', 'ns:hash', 'wrong type'],
      ['COPY', 'ns:hash', 'ns:copy'],
      ['HDEL', 'ns:hash', 'f1'],
      ['SELECT', 1],
      ['SET', 'ns:1', 'other database'],
      ['SELECT', 0],
      ['MGET', 'ns:1', 'outside', 'ns:2'],
    );
    expect(replies).toHaveLength(11);
    await stack.b.checkDatabase();
  });

  test.for<Command>([['GET'], ['HSET', 'ns:hash', 'f1'], ['NOSUCH', 'ns:1'], ['CONFIG', 'NOSUCH']])(
    'runs nothing after %s was refused',
    async (refused) => {
      expect(await exec(['SET', 'ns:1', 'new'], refused, ['DEL', 'ns:hash'])).toMatch(/^-EXECABORT/);
      await stack.a.checkDatabase();
    },
  );

  test('is not aborted by bad options, which fail only when they run', async () => {
    expect(
      await exec(['SET', 'ns:1', 'x', 'EX', 'soon'], ['MSET', 'ns:1', 1, 'ns:2'], ['INCR', 'ns:1']),
    ).toHaveLength(3);
  });

  test('answers misplaced transaction commands as Redis does', async () => {
    await stack.a.check(
      ['EXEC'],
      ['DISCARD'],
      ['MULTI'],
      ['MULTI'],
      ['WATCH', 'ns:1'],
      ['INCR', 'ns:1'],
      ['EXEC'],
    );
    await stack.a.checkKeys(['ns:1']);
  });

  test('does not happen if the client leaves first', async () => {
    const leaver = await stack.client();
    await leaver.pipeline([['MULTI'], ['DEL', ...PACKED_KEYS]]);
    leaver.close();
    await leaver.closed;
    await stack.a.checkDatabase();
  });

  test('is never seen half done through another proxy', async () => {
    const reads: Command[] = [
      ['GET', 'ns:0'],
      ['HGET', 'ns:hash', 'f0'],
      ['SCARD', 'ns:grown'],
      ['LLEN', 'ns:log'],
      ['GET', 'outside'],
    ];
    await stack.a.check(['SET', 'outside', 0]);
    const seen = new Set<number>();
    await whileRepeating(
      async () => {
        const counts =
          (await stack.b.subject.callAll<string[]>([['MULTI'], ...reads, ['EXEC']])).at(-1)?.map(Number) ??
          [];
        expect(counts).toEqual(reads.map(() => counts[0]));
        seen.add(counts[0]);
      },
      async () => {
        for (const id of numbered('', 300)) {
          await exec(
            ['INCR', 'ns:0'],
            ['RPUSH', 'ns:log', id],
            ['HINCRBY', 'ns:hash', 'f0', 1],
            ['INCR', 'outside'],
            ['SADD', 'ns:grown', id],
          );
        }
      },
    );
    expect(seen.size).toBeGreaterThan(10);
  });
});

describe('WATCH', () => {
  const CHANGES: [string, string, ...Command[]][] = [
    ['a missing key is set', 'ns:new', ['SET', 'ns:new', 1]],
    ['a missing key comes and goes', 'ns:new', ['SET', 'ns:new', 1], ['DEL', 'ns:new']],
    ['a missing key becomes a big hash', 'ns:new', bigHash('ns:new')],
    ['a packed string changes', 'ns:1', ['INCR', 'ns:1']],
    ['a packed string gets the same value', 'ns:1', ['SET', 'ns:1', 1]],
    ['a packed string is deleted', 'ns:1', ['DEL', 'ns:1']],
    ['a packed string gets an expiry', 'ns:1', ['EXPIRE', 'ns:1', 1000]],
    ['a packed string is renamed over', 'ns:1', ['RENAME', 'ns:2', 'ns:1']],
    ['a field of a big hash is overwritten', 'ns:hash', ['HSET', 'ns:hash', 'f7', 'x']],
    ['a field of a big hash is incremented', 'ns:hash', ['HINCRBY', 'ns:hash', 'f7', 1]],
    ['a big set loses a member', 'ns:set', ['SREM', 'ns:set', 7]],
    ['a script writes it undeclared', 'ns:1', ['EVAL', "return redis.call('INCR', 'ns:1')", 0]],
    ['the database is flushed', 'ns:1', ['FLUSHDB']],
    ['the database is swapped', 'ns:1', ['SWAPDB', 0, 1]],
  ];

  const NO_CHANGES: [string, string, ...Command[]][] = [
    ['neighbours change and split its shard', 'ns:1', manyStrings(numbered('ns:', 900).slice(2))],
    ['neighbours are deleted', 'ns:1', ['DEL', ...numbered('ns:', 300).slice(2)]],
    ['neighbours of a missing key change', 'ns:new', manyStrings(numbered('ns:', 900))],
    [
      'it is only read',
      'ns:hash',
      ['HGETALL', 'ns:hash'],
      ['HSCAN', 'ns:hash', 0, 'MATCH', 'none', 'COUNT', 9999],
    ],
    ['a write changes nothing', 'ns:set', ['SADD', 'ns:set', 7], ['SREM', 'ns:set', 'absent']],
    ['its name is used in another database', 'ns:1', ['SELECT', 1], ['SET', 'ns:1', 'x'], ['SELECT', 0]],
  ];

  describe.for([0, 1])('with the other client on proxy %i', (proxy) => {
    async function execAfter(key: string, commands: Command[]) {
      await stack.a.check(['WATCH', key]);
      await (await stack.twin(proxy)).check(...commands);
      return exec(['SET', 'ns:result', 1]);
    }

    test.for(CHANGES)('aborts when %s', async ([, key, ...commands]) => {
      expect(await execAfter(key, commands)).toBeNull();
    });

    test.for(NO_CHANGES)('does not abort when %s', async ([, key, ...commands]) => {
      expect(await execAfter(key, commands)).toEqual(['OK']);
    });
  });

  test('is neither tripped nor blinded by compaction', async () => {
    const watcher = await stack.twin();
    for (const twin of [stack.a, watcher]) await twin.check(['WATCH', ...PACKED_KEYS]);
    await stack.compact();
    expect(await exec(['GET', 'ns:1'])).toEqual(['1']);
    await stack.b.check(['INCR', 'ns:1']);
    expect((await watcher.check(['MULTI'], ['EXEC'])).at(-1)).toBeNull();
  });

  test('aborts when a packed string expires', async () => {
    await stack.a.subject.pipeline([
      ['PEXPIRE', 'ns:1', 2000],
      ['WATCH', 'ns:1'],
    ]);
    await expect.poll(() => stack.b.subject.call('EXISTS', 'ns:1')).toBe(0);
    expect(await stack.a.subject.callAll([['MULTI'], ['EXEC']])).toEqual(['OK', null]);
  });

  test('ends with UNWATCH', async () => {
    await stack.a.check(['WATCH', 'ns:1'], ['UNWATCH']);
    await stack.b.check(['INCR', 'ns:1']);
    expect(await exec(['GET', 'ns:1'])).toEqual(['2']);
  });

  test('loses no update among competing clients on two proxies', async () => {
    async function increment(proxy: number, times: number) {
      const client = await stack.client(proxy);
      for (let done = 0; done < times; ) {
        const [, value] = await client.callAll([
          ['WATCH', 'ns:0'],
          ['GET', 'ns:0'],
        ]);
        const replies = await client.callAll([['MULTI'], ['SET', 'ns:0', Number(value) + 1], ['EXEC']]);
        if (replies[2] !== null) done++;
      }
    }
    await Promise.all([0, 1, 0, 1].map((proxy) => increment(proxy, 40)));
    expect(await stack.a.subject.call('GET', 'ns:0')).toBe('160');
  });
});

test('reads that were queued before Redis filled up still run', async () => {
  await stack.a.check(['MULTI'], ['GET', 'ns:1'], ['PING']);
  await stack.b.check(['CONFIG', 'SET', 'maxmemory', 1]);
  try {
    await stack.a.check(['EXEC']);
  } finally {
    await stack.b.check(['CONFIG', 'SET', 'maxmemory', 0]);
  }
});

test('a transaction that unpacks the collection it watches is not aborted by that', async () => {
  const replies = await stack.a.check(
    ['WATCH', 'ns:set'],
    ['MULTI'],
    ['COPY', 'ns:set', 'ns:copy'],
    ['EXEC'],
  );
  expect(replies.at(-1)).toEqual([1]);
});

describe('WATCH on a large collection', () => {
  const large = ['HSET', 'ns:large', ...numbered('f', 10_500).flatMap((field) => [field, 'v'])];

  test.for([
    [null, 'HSET', 'ns:large', 'f1', 'changed'],
    [null, 'HDEL', 'ns:large', 'f1'],
    [null, 'EXPIRE', 'ns:large', 1000],
    [null, 'EVAL', "return redis.call('HINCRBY', 'ns:large', 'n', 1)", 0],
    [['v'], 'HDEL', 'ns:large', 'absent'],
    [['v'], 'HLEN', 'ns:large'],
  ])('keeps it packed, and gives %j after %s', async ([result, ...command]) => {
    await vi.waitFor(
      async () => {
        await stack.a.check(['DEL', 'ns:large'], large);
        await expectPacked(stack.direct, ['ns:large']);
      },
      { timeout: 45_000 },
    );
    await stack.a.check(['WATCH', 'ns:large']);
    await stack.b.check(command as Command);
    expect((await stack.a.check(['MULTI'], ['HGET', 'ns:large', 'f2'], ['EXEC'])).at(-1)).toEqual(result);
    await expectPacked(stack.direct, ['ns:large']);
  });
});

test('reads and writes by turns are each queued or refused as Redis would', async () => {
  const byTurns = Array.from({ length: 4 }, (_, id) => [
    ['SET', `ns:${id}`, 'new'],
    ['GET', `ns:${id}`],
    ['DEL', `ns:${id + 1}`],
    ['MGET', `ns:${id}`, `ns:${id + 1}`],
  ]).flat();
  const demandReplicas = (count: number) =>
    Promise.all(
      [stack.direct, stack.reference].map((redis) =>
        redis.call('CONFIG', 'SET', 'min-replicas-to-write', count),
      ),
    );
  await demandReplicas(1);
  const refused = await stack.a.check(['MULTI'], ...byTurns, ['EXEC']).finally(() => demandReplicas(0));
  expect(refused.slice(5, 7)).toEqual([expect.stringMatching(/^-NOREPLICAS/), 'QUEUED']);
  expect((await stack.a.check(['MULTI'], ...byTurns, ['EXEC'])).at(-1)).toHaveLength(byTurns.length);
});

test.for([
  { form: 'a plain string', last: 64 },
  { form: 'a large bitmap', last: 2 ** 27 },
])('BITFIELD trips a watch on $form only when Redis would', async ({ last }) => {
  const writes: Command[] = [
    ['OVERFLOW', 'FAIL', 'SET', 'u8', last + 800, 256, 'GET', 'u63', 0],
    ['SET', 'u63', 0, 0, 'INCRBY', 'i64', 0, 0],
    ['SET', 'i64', 0, -1, 'INCRBY', 'u63', 4, 1, 'GET', 'i64', 0],
    ['SET', 'u63', last + 1600, 0],
  ];
  await stack.a.check(['SETBIT', 'ns:flags', last, 1]);
  const aborted = [];
  for (const words of writes) {
    await stack.a.check(['WATCH', 'ns:flags']);
    await stack.b.check(['BITFIELD', 'ns:flags', ...words], ['STRLEN', 'ns:flags']);
    aborted.push((await exec(['PING'])) === null);
  }
  expect(aborted).toEqual([false, false, true, true]);
});
