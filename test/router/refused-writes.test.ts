// No read writes to the keyspace, so none fails, waits or evicts where a write would.
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { ownClient, ownProxy } from '../faults/fixtures.js';
import { expectPacked } from '../support/physical.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

const stack = useStack({ proxies: 1 });

const split = (text: string): Command[] =>
  text.split(/[;\n]/).flatMap((line) => (line.trim() ? [line.trim().split(' ')] : []));
const members = Array.from({ length: 600 }, (_, index) => `m${index}`);
const DATA: Command[] = [
  ...split(`RPUSH ns:list 3 1 2; SADD ns:a 1 2 3; SADD ns:b 2 3 4; ZADD ns:z 1 a 2 b; SET ns:w1 9; SET ns:w2 5
    GEOADD ns:geo 13.4 52.5 berlin; PFADD ns:sketch a b c; HSET ns:row f v; SET ns:text hello`),
  ['SADD', 'ns:big', ...members],
];
const KEYS = [...new Set(DATA.map(([, key]) => String(key)))];
const READS =
  split(`SINTER ns:a ns:b; ZSCAN ns:z 0; LPOS ns:list 2; GETBIT ns:text 1; GEOPOS ns:geo berlin; DUMP ns:row
  SORT_RO ns:list BY ns:w* GET # GET ns:w*; SORT_RO ns:big ALPHA LIMIT 0 3; ZINTERCARD 2 ns:big ns:z; GET ns:text
  PFCOUNT ns:sketch ns:none; XLEN ns:list; XREAD STREAMS ns:stream 0; XINFO GROUPS ns:stream`);

const onBoth = (...command: Command) =>
  Promise.all([stack.direct, stack.reference].map((redis) => redis.call(...command)));
const refuseWrites = (refuses = true) => onBoth('CONFIG', 'SET', 'min-replicas-to-write', Number(refuses));

async function infoOf(redis: WireClient, field: string): Promise<number> {
  return Number(new RegExp(`^${field}:(\\d+)`, 'm').exec(await redis.call<string>('INFO'))?.[1]);
}

beforeEach(async () => {
  await (await stack.twin()).check(...DATA, ['XADD', 'ns:stream', '1-1', 'f', 'v']);
  await untilPacked(stack, KEYS);
});

afterEach(async () => {
  await onBoth('CLIENT', 'UNPAUSE');
  await onBoth('CONFIG', 'SET', 'min-replicas-to-write', 0, 'maxmemory', 0, 'maxmemory-policy', 'noeviction');
});

describe.each([
  ['refuses', () => refuseWrites()],
  ['pauses', () => onBoth('CLIENT', 'PAUSE', 600_000, 'WRITE')],
])('while Redis %s writes', (how, stopWrites) => {
  // Redis itself makes PFCOUNT wait for the end of a pause.
  const reads =
    how === 'pauses' ? READS.filter(([name]) => name !== 'PFCOUNT') : [...READS, ['PFCOUNT', 'ns:sketch']];

  test('reads are answered, alone, hot and in transactions', async () => {
    await stopWrites();
    await stack.compare(async (open) => {
      const client = await open();
      return [
        await client.callAll(Array(20).fill(reads).flat()),
        await client.callAll([['MULTI'], ...reads, ['EXEC']]),
        await client.callAll([['MULTI'], ...reads, ['ECHO', 'x'], ['SELECT', 0], ['EXEC']]),
      ];
    });
    await expectPacked(stack.direct, KEYS);
  });

  test.each(['+@all ~*', '+@read +@transaction +@connection +@sortedset +@list ~*'])(
    'a user with %s can WATCH',
    async (rules) => {
      await onBoth('ACL', 'SETUSER', `${how}${rules.length}`, 'on', 'nopass', ...rules.split(' '));
      await stopWrites();
      await stack.compare(async (open) =>
        (await open()).callAll(
          split(
            `AUTH ${how}${rules.length} x; WATCH ns:list ns:big ns:none; MULTI; LPOS ns:list 2; ZCARD ns:z; EXEC`,
          ),
        ),
      );
      await expectPacked(stack.direct, KEYS);
    },
  );
});

test.each([2, 3] as const)('streams that get no pins are read as in RESP%i', async (protocol) => {
  await (await stack.twin()).check(
    ...split(
      'XGROUP CREATE ns:stream busy 0; XGROUP CREATE ns:stream idle 0; XREADGROUP GROUP busy c STREAMS ns:stream >',
    ),
  );
  await stack.dropPins();
  await refuseWrites();
  // The packed key fails the pins of the whole transaction.
  const commands =
    split(`MULTI; XLEN ns:list; XRANGE ns:stream - +; XREVRANGE ns:stream + - COUNT 0; XPENDING ns:stream busy
    XPENDING ns:stream idle; XPENDING ns:stream busy - + 9; XREAD STREAMS ns:stream 0; XREAD STREAMS ns:stream $
    XINFO GROUPS ns:stream; XINFO CONSUMERS ns:stream busy; XINFO STREAM ns:stream; XINFO STREAM ns:stream FULL; EXEC`);
  // The two servers' times differ.
  await stack.compare(async (open) =>
    JSON.stringify(await (await open(0, protocol)).pipeline(commands)).replace(/":","value":"\d+/g, ''),
  );
});

test('a read-only script is denied PFCOUNT of a packed key, as of any other', async () => {
  const script = "return redis.pcall('PFCOUNT', KEYS[1])";
  const reply = await stack.compare(async (open) => (await open()).call('EVAL_RO', script, 1, 'ns:sketch'));
  expect(reply).toMatch(/^-ERR Write commands/);
});

test('a write in a watched transaction is refused as by Redis', async () => {
  await refuseWrites();
  await stack.compare(async (open) =>
    (await open()).callAll(split('WATCH ns:list; MULTI; RPUSH ns:list 4; EXEC')),
  );
});

test.each([
  'RPUSH ns:list 4',
  'INCR ns:w1',
  'INCR ns:w1; DECR ns:w1',
  'INCRBY ns:w1 0',
  'SET ns:w1 9',
  'DEL ns:w1; SET ns:w1 9',
  'SET ns:none 1; DEL ns:none',
  'DEL ns:row',
  'EXPIRE ns:text 999',
  'SADD ns:big new',
  'SET ns:none 1',
])('a WATCH that began while writes were refused aborts after %s', async (write) => {
  const changes = split(write);
  const [reader, writer, other] = [await stack.client(), await stack.client(), await stack.client()];
  await refuseWrites();
  for (const client of [reader, writer]) expect(await client.call('WATCH', changes[0][1])).toBe('OK');
  await refuseWrites(false);
  await other.callAll(changes);
  expect(await reader.callAll(split('MULTI; GET ns:w2; EXEC'))).toEqual(['OK', 'QUEUED', null]);
  expect(await writer.callAll(split('MULTI; INCR ns:w2; EXEC'))).toEqual(['OK', 'QUEUED', null]);
});

test("a restricted user's reads are tracked while writes are refused", async () => {
  await onBoth('ACL', 'SETUSER', 'tracker', 'on', 'nopass', '+@read', '+@connection', '~ns:*');
  const client = await stack.client(0, 3);
  await client.callAll(split('AUTH tracker x; CLIENT TRACKING ON'));
  await refuseWrites();
  expect(await client.callAll(split('LPOS ns:list 2; GET ns:text; TYPE ns:a; SCARD ns:big'))).toEqual([
    2,
    'hello',
    'set',
    600,
  ]);
  await refuseWrites(false);
  await (await stack.client()).call('RPUSH', 'ns:list', 4);
  expect(await client.read()).toMatchObject({
    type: '>',
    value: [{ value: 'invalidate' }, { value: [{ value: 'ns:list' }] }],
  });
});

test('the DUMP of a big key restores to the same value, and leaves it packed', async () => {
  const client = await stack.client();
  await client.callAll([
    ['HSET', 'ns:hash', ...members.flatMap((member) => [member, member.repeat(3)])],
    ['HPEXPIREAT', 'ns:hash', 4e12, 'FIELDS', 1, 'm1'],
    ['HPEXPIREAT', 'ns:hash', 5e12, 'FIELDS', 1, 'm2'],
    ['SETBIT', 'ns:bits', 2 ** 22, 1],
  ]);
  const keys = ['ns:hash', 'ns:big', 'ns:bits'];
  await untilPacked(stack, keys);
  for (const key of keys)
    expect(
      await stack.reference.call('RESTORE', key, 0, await client.call<string>('DUMP', key), 'REPLACE'),
    ).toBe('OK');
  await expectPacked(stack.direct, keys);
  await (await stack.twin()).check(
    ...split('HGETALL ns:hash; HPEXPIRETIME ns:hash FIELDS 3 m1 m2 m3; SMEMBERS ns:big; GET ns:bits'),
  );
});

describe.each(['allkeys-lru', 'noeviction'])('with little room under %s', (policy) => {
  test('no read evicts a key or has a write refused', async () => {
    const keys = Array.from({ length: 1500 }, (_, index) => `ns:page:${index}`);
    await (await stack.client()).callAll(keys.map((key) => ['SET', key, key + '<p>page</p>'.repeat(900)]));
    await untilPacked(stack, keys);
    // Unpacked, the keys would take over twice the room.
    const room = 6 * 2 ** 20;
    await stack.direct.call(
      'CONFIG',
      'SET',
      'maxmemory-policy',
      policy,
      'maxmemory',
      (await infoOf(stack.direct, 'used_memory')) + room,
    );
    // A new proxy does not have the keys' coding yet.
    const proxy = await ownProxy(stack.redis.url, { namespaces: ['ns:*'], backgroundCompaction: false });
    const client = await ownClient(proxy.port);
    const evicted = await infoOf(stack.direct, 'evicted_keys');
    const dumps = keys.map((key) => ['DUMP', key]);
    for (const others of [[], [['INCR', 'ns:count']]]) {
      const replies = (await client.callAll<string[]>([['MULTI'], ...dumps, ...others, ['EXEC']])).at(-1);
      expect(replies, String(replies).slice(0, 200)).toHaveLength(keys.length + others.length);
      expect(replies?.filter((reply) => typeof reply === 'string')).toHaveLength(keys.length);
    }
    // Each key becomes hot, and then each is read by a command that would rather have it plain.
    await client.callAll(keys.slice(0, 700).flatMap((key) => Array(16).fill(['STRLEN', key])));
    await client.callAll(keys.map((key) => ['XLEN', key]));
    expect(await client.call('SET', 'outside', 'x')).toBe('OK');
    expect(await client.call('EXISTS', ...keys)).toBe(keys.length);
    expect(await infoOf(stack.direct, 'evicted_keys')).toBe(evicted);
  });
});
