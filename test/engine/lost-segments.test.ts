// A command that meets a lost or damaged part of a big list or sorted set gets an error, and loses nothing by it.
import { expect, test } from 'vitest';
import { discard } from '../../dist/maintenance/discard.js';
import { lines } from '../faults/fixtures.js';
import { TINY_SEGMENTS } from '../support/differential/segmented.js';
import { asMember, expectSound, manifestOf } from '../support/maintenance.js';
import { numbered } from '../support/samples.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

Object.assign(process.env, TINY_SEGMENTS);

const LOST = '-ERR Shardlet: a part of this key is missing; run shardlet verify';
const DAMAGED = '-ERR Shardlet: a packed record is damaged';
/** Segment 1 has the first three, segment 2 the next three, and so on. The last has two. */
const NAMES = numbered('m', 20);
const LIST: Command = ['RPUSH', 'ns:k', ...NAMES];
const SORTED_SET: Command = ['ZADD', 'ns:k', ...NAMES.flatMap((name, at) => [at, name])];

const stack = useStack({ proxies: 1 });

async function packed(write: Command) {
  const twin = await stack.twin();
  await twin.check(write);
  await untilPacked(stack, ['ns:k']);
  const manifest = await manifestOf(stack.direct, 'ns:k');
  return {
    twin,
    client: twin.subject,
    part: (suffix: string) => manifest + suffix,
    takeAway: (suffix: string) => stack.direct.call('RENAME', manifest + suffix, 'away'),
    putBack: (suffix: string) => stack.direct.call('RENAME', 'away', manifest + suffix),
  };
}

test.for([
  { write: LIST, commands: 'LPOP ns:k 11; RPOP ns:k 11; LMPOP 1 ns:k LEFT COUNT 11; LTRIM ns:k 10 15' },
  { write: SORTED_SET, commands: 'ZPOPMIN ns:k 11; ZPOPMAX ns:k 11; ZREMRANGEBYRANK ns:k 1 10' },
])('$commands take nothing if they need a lost segment', async ({ write, commands }) => {
  const { twin, client, takeAway, putBack } = await packed(write);
  await takeAway('g4');
  for (const command of lines(commands)) expect(await client.call(...command), command.join(' ')).toBe(LOST);
  await putBack('g4');
  await twin.checkKeys(['ns:k']);
  await expectSound(stack.redis.url);
});

test('a pop has its reply although what is left of the list cannot be made plain', async () => {
  const { twin, takeAway, putBack } = await packed(LIST);
  await takeAway('g7');
  await twin.check(...lines('LPOP ns:k 16; LPOP ns:k; LPOP ns:k'));
  await putBack('g7');
  await twin.check(...lines('LPOP ns:k; LRANGE ns:k 0 -1'));
});

test('a sorted set that has lost its index can be popped until it is gone', async () => {
  const { twin, client, takeAway } = await packed(SORTED_SET);
  await takeAway('m0');
  expect(await client.call('ZSCORE', 'ns:k', 'm5')).toBe(LOST);
  await twin.check(...lines('ZPOPMIN ns:k; ZPOPMAX ns:k 9; ZPOPMIN ns:k 8; ZPOPMIN ns:k 5; EXISTS ns:k'));
});

test.for([
  { write: LIST, reads: 'LRANGE ns:k 0 -1; LRANGE ns:k 3 5; LPOS ns:k none' },
  { write: SORTED_SET, reads: 'ZRANGE ns:k 0 -1; ZREVRANGE ns:k 0 -1 WITHSCORES; ZCOUNT ns:k 4 9' },
])('$reads notice a coded segment with too few entries', async ({ write, reads }) => {
  const { client, part } = await packed(write);
  await stack.direct.call('COPY', part('g7'), part('g2'), 'REPLACE');
  for (const read of lines(reads)) expect(await client.call(...read), read.join(' ')).toBe(DAMAGED);
});

test('a plain segment with too few entries gives no short answer', async () => {
  const { twin, client, part } = await packed(LIST);
  await twin.check(['LSET', 'ns:k', 4, 'new']);
  await stack.direct.call('RPOP', part('g2'));
  expect(await client.callAll(lines('LRANGE ns:k 0 -1; LINDEX ns:k 5'))).toEqual([LOST, LOST]);
});

test('discard keeps the index of a sorted set while one of its other segments cannot be read', async () => {
  const { twin, client, part, takeAway } = await packed(SORTED_SET);
  const sound = await stack.direct.call<string>('GET', part('g2'));
  const giveUp = () => asMember(stack.redis.url, ['ns:*'], (member) => discard(member, 0, true));
  await takeAway('g4');
  await stack.direct.call('SET', part('g2'), '');
  expect(await client.call('ZSCORE', 'ns:k', 'm10')).toBe(LOST);
  await giveUp().catch(() => {});
  await twin.check(['ZSCORE', 'ns:k', 'm19']);

  await stack.direct.call('SET', part('g2'), sound);
  await giveUp();
  await stack.reference.call('ZREM', 'ns:k', 'm9', 'm10', 'm11');
  await twin.checkKeys(['ns:k']);
  await expectSound(stack.redis.url);
});
