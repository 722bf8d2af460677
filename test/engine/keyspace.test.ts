import { describe, expect, test } from 'vitest';
import { batchesOf } from '../../src/common/arrays.js';
import { lines, untilBlocked } from '../faults/fixtures.js';
import { callsOf } from '../support/figures.js';
import { expectPacked } from '../support/physical.js';
import { bigHash, bigSet, manyStrings, numbered, PACKED_DATA, PACKED_KEYS } from '../support/samples.js';
import { HOST, startRedis, TINY_SHARDS } from '../support/servers.js';
import { usePackedStack, whileRepeating, withStack } from '../support/stack.js';
import { type Command, connect } from '../support/wire.js';

describe('with packed keys', () => {
  const stack = usePackedStack({ args: TINY_SHARDS });

  test.for(['', '-0', '+0', '00', '-1', ' 0', 'x', '99999999999999999999999'])(
    'takes or refuses the cursor %j as Redis does',
    async (cursor) => {
      const commands = [
        ['SCAN', cursor],
        ['HSCAN', 'ns:hash', cursor],
        ['SSCAN', 'ns:set', cursor],
      ];
      const types = await stack.compare(async (open) =>
        (await (await open()).pipeline(commands)).map(({ type }) => type),
      );
      expect(types).toHaveLength(3);
    },
  );

  /** Database 0 and 1, as the proxy that did not make the change sees them. */
  async function checkDatabases() {
    for (const database of [1, 0]) {
      await stack.b.check(['SELECT', database]);
      await stack.b.checkDatabase();
    }
  }

  test('KEYS and DBSIZE show logical keys only', async () => {
    const [size, keys] = await stack.b.check(['DBSIZE'], ['KEYS', '*'], ['KEYS', 'ns:1?'], ['KEYS', '*sl*']);
    expect(size).toBe(302);
    expect(keys).toHaveLength(302);
  });

  test('RANDOMKEY picks among logical keys, and finds none once they are deleted', async () => {
    const keys = await stack.reference.call<string[]>('KEYS', '*');
    const picks = new Set(await stack.b.subject.callAll<string>(Array(100).fill(['RANDOMKEY'])));
    expect(keys).toEqual(expect.arrayContaining([...picks]));
    expect(picks.size).toBeGreaterThan(20);
    expect(await stack.a.check(['DEL', ...keys], ['RANDOMKEY'], ['DBSIZE'])).toEqual([302, null, 0]);
  });

  test.for<Command>([['FLUSHDB'], ['FLUSHALL', 'ASYNC'], ['SWAPDB', 0, 1]])(
    '%s through one proxy voids what another has learned',
    async (command) => {
      await stack.a.check(['SELECT', 1], manyStrings(numbered('ns:1', 40)), bigHash('ns:hash', 30), [
        'SELECT',
        0,
      ]);
      await stack.compact();
      await checkDatabases();
      await stack.a.check(command);
      await stack.b.check(
        ['GET', 'ns:1'],
        ['HGET', 'ns:hash', 'f99'],
        ['SET', 'ns:2', 'x'],
        bigSet('ns:set', 50),
      );
      await checkDatabases();
      await stack.a.checkDatabase();
    },
  );

  describe.for(PACKED_KEYS)('%s with an expiry', (key) => {
    test.for<[string, ...Command[]]>([
      ['moves to another database', ['MOVE', key, 1]],
      ['does not move onto a packed key', ['SELECT', 1], ...PACKED_DATA, ['SELECT', 0], ['MOVE', key, 1]],
      [
        'is copied, and the copy outlives it',
        ['COPY', key, 'ns:copy'],
        ['COPY', key, key, 'DB', 1],
        ['DEL', key],
      ],
      [
        'is copied over a packed key only with REPLACE',
        ['COPY', key, 'ns:2'],
        ['COPY', key, 'ns:3', 'REPLACE'],
      ],
      ['is renamed, and its old name is used again', ['RENAME', key, 'ns:2'], bigHash(key, 50)],
      [
        'is renamed out of the namespace and back',
        ['RENAME', key, 'out'],
        ['COPY', 'out', 'kept'],
        ['RENAME', 'out', key],
      ],
      ['is renamed to itself', ['RENAME', key, key], ['RENAMENX', key, key], ['RENAMENX', key, 'ns:2']],
      ['is replaced by a key from outside', ['RPUSH', 'out', 'x'], ['RENAME', 'out', key]],
      ['is replaced by a stored result', ['SORT', 'ns:set', 'LIMIT', 0, 3, 'STORE', key]],
      ['is removed by an empty result', ['SINTERSTORE', key, 'ns:absent']],
    ])('%s', async ([, ...commands]) => {
      await stack.a.check(['EXPIRE', key, 100_000], ...commands);
      await checkDatabases();
    });

    test('is dumped and restored', async () => {
      await stack.a.checkDump(key, 'ns:2', []);
      await stack.a.checkDump(key, 'ns:2', ['REPLACE']);
      await checkDatabases();
    });
  });

  test('MIGRATE sends whole logical keys', async () => {
    const target = await startRedis();
    const client = await connect(target.port);
    expect(
      await stack.a.subject.call('MIGRATE', HOST, target.port, '', 0, 5000, 'KEYS', ...PACKED_KEYS),
    ).toBe('OK');
    expect(
      await client.callAll([['GET', 'ns:1'], ['HLEN', 'ns:hash'], ['SCARD', 'ns:set'], ['DBSIZE']]),
    ).toEqual(['1', 600, 600, 3]);
    expect(await stack.b.subject.call('EXISTS', ...PACKED_KEYS)).toBe(0);
    await target.stop();
  });

  test('SORT reaches packed keys through BY and GET', async () => {
    const [sorted] = await stack.b.check(
      ['SORT', 'ns:set', 'BY', 'ns:*', 'DESC', 'LIMIT', 0, 2, 'GET', 'ns:*'],
      ['RPUSH', 'names', 'hash', 'absent'],
      ['SORT_RO', 'names', 'BY', 'nosort', 'GET', 'ns:*->f7', 'GET', '#'],
    );
    expect(sorted).toEqual(['299', '298']);
  });

  test('other types work in the namespace, and a head is never taken for a list', async () => {
    await stack.a.check(
      ['ZADD', 'ns:board', 10, 'ann', 30, 'bob', 20, 'cy'],
      ['ZREVRANK', 'ns:board', 'cy'],
      ['XADD', 'ns:stream', '1-1', 'k', 'v'],
      ['XREAD', 'STREAMS', 'ns:stream', 0],
      ['PFADD', 'ns:unique', ...numbered('', 500)],
      ['PFCOUNT', 'ns:unique'],
      ['RPUSH', 'ns:list', 'only'],
      ['LRANGE', 'ns:hash', 0, -1],
      ['BLPOP', 'ns:set', 1],
      ['BLMOVE', 'ns:list', 'ns:1', 'LEFT', 'LEFT', 1],
    );
    await stack.b.checkDatabase();
  });

  test('a client blocked on a missing key is not woken when that key becomes a big hash', async () => {
    await stack.compare(async (open) => {
      const [waiter, writer] = [await open(0), await open(1)];
      waiter.write(['BLPOP', 'ns:awaited', 0]);
      await untilBlocked(writer);
      await writer.call(...bigHash('ns:awaited'));
      const size = await writer.call('HLEN', 'ns:awaited');
      await writer.callAll([
        ['DEL', 'ns:awaited'],
        ['RPUSH', 'ns:awaited', 'job'],
      ]);
      return [size, await waiter.read()];
    });
  });
});

test('data from before the proxy stays visible and writable, and compaction takes it in', async () => {
  const existing = [
    ...PACKED_DATA,
    ['SET', 'ns:expiring', 'x', 'EX', 100_000],
    ['RPUSH', 'ns:list', 'x'],
    ['SET', 'out', 1],
  ];
  await withStack({ prepare: (redis) => redis.pipeline(existing) }, async (stack) => {
    const [a, b] = [await stack.twin(0), await stack.twin(1)];
    const changes = (id: number) => [
      ['SETNX', `ns:${id}`, 'ignored'],
      ['INCR', `ns:${id}`],
      ['DEL', `ns:1${id}`],
      ['HSET', 'ns:hash', `f${id}`, 'changed', `new${id}`, 'x'],
      ['SREM', 'ns:set', id],
    ];
    await b.checkDatabase();
    await a.check(...changes(1));
    await b.checkDatabase();
    await stack.compact();
    await expectPacked(stack.direct, PACKED_KEYS);
    await a.check(...changes(2));
    await b.checkDatabase();
  });
});

test('KEYS lists many keys in short calls, and at one instant', () =>
  withStack({ proxies: 1 }, async (stack) => {
    const [twin, mover] = [await stack.twin(), await stack.client()];
    const keys = [...numbered('ns:', 45_000), ...numbered('ns:name-', 20_000), ...numbered('other:', 500)];
    for (const some of batchesOf(keys, 1000)) await twin.check(manyStrings(some));
    await stack.compact();
    await twin.check(['SET', 'ns:brief', 1, 'EX', 5000], bigHash('ns:hash'), ['WATCH', 'ns:1']);
    for (const commands of [[['KEYS', '*']], [['KEYS', 'ns:*7']], lines('MULTI; GET ns:1; KEYS *9; EXEC')]) {
      await stack.direct.call('CONFIG', 'RESETSTAT');
      await twin.check(...commands);
      expect(await callsOf(stack.direct, 'zrange'), "looks at the sheet's pages").toBeGreaterThan(3);
    }
    await mover.call('SET', 'ns:at-a', 1);
    const move = () => mover.callAll(lines('RENAME ns:at-a ns:at-b; RENAME ns:at-b ns:at-a'));
    await whileRepeating(move, async () => {
      for (let round = 0; round < 5; round++)
        expect(await twin.subject.call('KEYS', 'ns:at-?')).toHaveLength(1);
    });
  }));
