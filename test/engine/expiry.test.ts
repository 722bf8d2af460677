import { describe, expect, test } from 'vitest';
import { expectPacked, storedBytes } from '../support/physical.js';
import { bigHash, bigSet, manyStrings, numbered, PACKED_KEYS } from '../support/samples.js';
import { usePackedStack, useStack } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

const SWEEP = { interval: 200 };

function milliseconds([seconds, microseconds]: string[]): number {
  return Number(seconds) * 1000 + Math.floor(Number(microseconds) / 1000);
}

async function serverTime(client: WireClient): Promise<number> {
  return milliseconds(await client.call<string[]>('TIME'));
}

describe('a packed key with an expiry', () => {
  const stack = usePackedStack();

  test("is there until its deadline by Redis's clock, and not after", async () => {
    const deadline = (await serverTime(stack.direct)) + 1500;
    await stack.a.check(...PACKED_KEYS.map((key) => ['PEXPIREAT', key, deadline]));
    await stack.pack('ns:1');
    await expectPacked(stack.direct, PACKED_KEYS);
    const reads = [
      ['GET', 'ns:1'],
      ['HGET', 'ns:hash', 'f1'],
      ['SISMEMBER', 'ns:set', 1],
    ];
    for (let before = 0; before <= deadline + 1; ) {
      before = await serverTime(stack.direct);
      const replies = await stack.b.subject.callAll(reads);
      if ((await serverTime(stack.direct)) < deadline) expect(replies).toEqual(['1', '1', 1]);
      if (before > deadline + 1) expect(replies).toEqual([null, null, 0]);
    }
  });

  test.for<[string, ...Command[]]>([
    [
      'reads',
      ['MGET', 'ns:1', 'ns:2'],
      ['STRLEN', 'ns:1'],
      ['TYPE', 'ns:1'],
      ['TTL', 'ns:1'],
      ['HLEN', 'ns:hash'],
    ],
    [
      'key commands',
      ['PERSIST', 'ns:1'],
      ['EXPIRE', 'ns:1', 99],
      ['RENAME', 'ns:1', 'ns:2'],
      ['DEL', ...PACKED_KEYS],
    ],
    [
      'writes that build on a value',
      ['INCR', 'ns:1'],
      ['HINCRBY', 'ns:hash', 'f7', 1],
      bigSet('ns:set', 550),
    ],
    ['conditional writes', ['SET', 'ns:1', 'x', 'XX'], ['SET', 'ns:1', 'y', 'NX', 'GET', 'KEEPTTL']],
    ['writes of another type', ['RPUSH', 'ns:1', 'x'], bigSet('ns:hash'), ['APPEND', 'ns:set', 'x']],
    ['KEYS and SCAN'],
  ])('is gone afterwards for %s', async ([, ...commands]) => {
    await stack.a.check(...PACKED_KEYS.map((key) => ['PEXPIRE', key, 20]));
    await expect.poll(() => stack.reference.call('EXISTS', ...PACKED_KEYS)).toBe(0);
    await stack.b.check(...commands);
    await stack.b.checkLiveKeys();
  });

  test('is there for the whole of a script in which its deadline passes', async () => {
    const deadline = (await serverTime(stack.direct)) + 2000;
    const client = stack.a.subject;
    const keys = ['ns:1', 'ns:hash', 'ns:zset'];
    await client.call('ZADD', 'ns:zset', ...numbered('', 2000).flatMap((member) => [member, member]));
    await client.callAll(keys.map((key) => ['PEXPIREAT', key, deadline]));
    await stack.pack('ns:1', 'ns:zset');
    await expectPacked(stack.direct, keys);
    const script = `local found = redis.call('EXISTS', 'ns:1', 'ns:hash', 'ns:zset')
      repeat local time = redis.call('TIME') until time[1] * 1000 + time[2] / 1000 > ARGV[1] + 5
      redis.call('HDEL', 'ns:hash', unpack(ARGV, 2))
      return { found, redis.call('APPEND', 'ns:1', '!'), redis.call('HLEN', 'ns:hash'), redis.call('ZCARD', 'ns:zset') }`;
    expect(await client.call('EVAL', script, 0, deadline, ...numbered('f', 595))).toEqual([3, 2, 5, 2000]);
  });

  test('survives when the expiry is lifted or extended in time, and so do its neighbours', async () => {
    const keys = numbered('ns:brief:', 200);
    const deadline = (await serverTime(stack.direct)) + 3000;
    await stack.a.check(
      ...keys.map((key) => ['SET', key, 'x', 'PXAT', deadline]),
      ...PACKED_KEYS.map((key) => ['PEXPIREAT', key, deadline]),
      ['PERSIST', keys[0]],
      ['SET', keys[1], 'y'],
      ['GETEX', keys[2], 'EX', 100_000],
      ['PERSIST', 'ns:hash'],
      ['EXPIRE', 'ns:set', 100_000],
    );
    await stack.pack();
    await expect.poll(() => stack.reference.call('EXISTS', ...keys, ...PACKED_KEYS)).toBe(5);
    await stack.b.checkLiveKeys();
  });
});

describe('memory comes back, with no client reading,', () => {
  const stack = useStack({ config: { backgroundCompaction: true } });

  async function expectReclaimed(fill: Command[], remove: Command[]) {
    const client = await stack.client();
    await client.pipeline(fill);
    const full = await storedBytes(stack.direct);
    await client.pipeline(remove);
    await expect.poll(() => storedBytes(stack.direct), SWEEP).toBeLessThan(full / 5);
    return client;
  }

  test('from expired strings that shared shards with lasting ones', async () => {
    const keys = numbered('ns:user:', 6000);
    const brief = keys.filter((_, index) => index % 100 !== 0);
    const client = await expectReclaimed(
      [manyStrings(keys)],
      brief.map((key) => ['PEXPIRE', key, 300]),
    );
    await expect.poll(() => client.call('DBSIZE'), SWEEP).toBe(60);
    expect(await client.call('EXISTS', ...keys)).toBe(60);
  });

  test('from collections that expired, were deleted or were overwritten', async () => {
    const removals: Command[] = [
      ['PEXPIRE', 'ns:expired', 300],
      ['DEL', 'ns:deleted'],
      ['SET', 'ns:overwritten', 'x'],
      ['RENAME', 'ns:overwritten-by', 'ns:renamed-over'],
    ];
    const keys = ['ns:expired', 'ns:deleted', 'ns:overwritten', 'ns:renamed-over'];
    // Any one of the four left behind would be over a fifth of the whole.
    for (const make of [bigHash, bigSet]) {
      const fill = [['FLUSHDB'], ['SET', 'ns:overwritten-by', 'x'], ...keys.map((key) => make(key, 6000))];
      await expectReclaimed(fill, removals);
    }
  });

  test('but not from a collection that was only renamed', async () => {
    const fill = [bigHash('ns:old'), bigHash('ns:deleted', 10_000)];
    const client = await expectReclaimed(fill, [
      ['RENAME', 'ns:old', 'ns:new'],
      ['UNLINK', 'ns:deleted'],
    ]);
    expect(await client.call('HGETALL', 'ns:new')).toHaveLength(1200);
  });
});
