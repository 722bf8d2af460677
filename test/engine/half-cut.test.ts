// Commands on a list or a sorted set that is partly in segments and partly in its remainder, as it is while it is being
// cut or unpacked. The steps of both are taken by hand, since a small key would pass through that state in one call.
import { expect, test } from 'vitest';
import { Random } from '../support/differential/random.js';
import { TINY_SEGMENTS } from '../support/differential/segmented.js';
import { asMember, expectSound, manifestOf } from '../support/maintenance.js';
import { numbered } from '../support/samples.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

Object.assign(process.env, TINY_SEGMENTS);

const KEY = 'ns:k';
const NAMES = numbered('m', 400);
const SEED = Number(process.env.DIFFERENTIAL_SEED ?? 1);
const ROUNDS = Number(process.env.DIFFERENTIAL_COMMANDS ?? 8000) / 400;

const stack = useStack({ proxies: 1 });

const rank = (r: Random) => r.between(-420, 420);
const side = (r: Random) => r.pick(['LEFT', 'RIGHT']);
const score = (r: Random) => r.below(100);

function onList(r: Random): Command[] {
  return [
    [r.pick(['LPUSH', 'RPUSH']), KEY, ...r.several(16, () => r.pick(NAMES))],
    [r.pick(['LPOP', 'RPOP']), KEY, r.below(8)],
    ['LSET', KEY, rank(r), r.pick(NAMES)],
    ['LMOVE', KEY, KEY, side(r), side(r)],
    ['LTRIM', KEY, r.below(3), -1 - r.below(3)],
    ['LRANGE', KEY, rank(r), rank(r)],
    // Outside a transaction, a long search would have the key unpacked.
    ['MULTI'],
    ['LINSERT', KEY, 'AFTER', r.pick(NAMES), r.pick(NAMES)],
    ['LREM', KEY, r.between(-2, 2), r.pick(NAMES)],
    ['LPOS', KEY, r.pick(NAMES), 'RANK', r.pick([-1, 1]), 'COUNT', 0],
    ['EXEC'],
    ['LRANGE', KEY, 0, -1],
  ];
}

function onSortedSet(r: Random): Command[] {
  const from = r.below(300);
  return [
    ['ZADD', KEY, 'CH', ...numbered('', 11).flatMap(() => [score(r), r.pick(NAMES)])],
    ['ZADD', KEY, ...numbered('new', 11).flatMap((name) => [score(r), name + score(r)])],
    ['ZINCRBY', KEY, r.between(-50, 50), r.pick(NAMES)],
    ['ZREM', KEY, r.pick(NAMES), r.pick(NAMES)],
    [r.pick(['ZPOPMIN', 'ZPOPMAX']), KEY, r.below(5)],
    ['ZREMRANGEBYRANK', KEY, from, from + r.below(16)],
    ['ZRANK', KEY, r.pick(NAMES)],
    ['ZREVRANGEBYSCORE', KEY, score(r), `(${score(r)}`, 'WITHSCORES'],
    ['ZMSCORE', KEY, ...NAMES],
    ['ZRANGE', KEY, 0, -1, 'WITHSCORES'],
  ];
}

test.for([
  { type: 'list', write: ['RPUSH', KEY, ...NAMES], draw: onList },
  { type: 'zset', write: ['ZADD', KEY, ...NAMES.flatMap((name, at) => [at % 100, name])], draw: onSortedSet },
])('a $type answers as Redis does while it is cut and unpacked by turns', async ({ type, write, draw }) => {
  const [twin, random] = [await stack.twin(), new Random(SEED)];
  await twin.check(write);
  await untilPacked(stack, [KEY]);
  const manifest = await manifestOf(stack.direct, KEY);
  const store = { db: 0, generation: manifest.slice(-10) };
  let halfCut = 0;
  await asMember(stack.redis.url, ['ns:*'], async ({ engines: [engine] }) => {
    for (let round = 0; round < ROUNDS; round++) {
      const left = await stack.direct.call<number>(type === 'list' ? 'LLEN' : 'ZCARD', `${manifest}r`);
      if (left < 60) await engine.call('maintenance.eject.drain', { ...store, namespace: 'ns:*' });
      else await engine.call('maintenance.segments.cut', store);
      await twin.check(...draw(random));
      if (type === 'zset') await twin.checkScan(['ZSCAN', KEY], ['COUNT', 200]);
      halfCut += await stack.direct.call<number>('EXISTS', `${manifest}r`);
    }
  });
  expect(halfCut, 'rounds with a remainder').toBeGreaterThan(ROUNDS / 2);
  await expectSound(stack.redis.url);
});

test('the cursors of a sorted set that is being cut fit a double', async () => {
  const twin = await stack.twin();
  const fill = "for at = 1, 150000 do redis.call('ZADD', KEYS[1], at, at) end";
  await stack.direct.call('EVAL', fill, 1, KEY);
  await asMember(stack.redis.url, ['ns:*'], ({ engines: [engine] }) =>
    engine.call('maintenance.segments.adopt', {
      db: 0,
      namespace: 'ns:*',
      key: KEY,
      kind: 'zset',
      entryBytes: 8,
    }),
  );
  expect(await stack.direct.call('TYPE', KEY)).toBe('stream');
  let cursor = '0';
  for (let step = 0; step < 100; step++) {
    [cursor] = await twin.subject.call<[string]>('ZSCAN', KEY, cursor);
    expect(Number(cursor)).toBeLessThan(Number.MAX_SAFE_INTEGER);
  }
  expect(cursor).not.toBe('0');
});
