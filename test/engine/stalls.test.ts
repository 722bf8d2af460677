// What Redis answers at once must not cost a big collection's unpacking, or a walk through all of it.

import { beforeEach, describe, expect, test } from 'vitest';
import { lines } from '../faults/fixtures.js';
import { callsOf } from '../support/figures.js';
import { expectPacked, physicalKeys } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

/** STALLS_SIZE=1000000 runs it at full size. */
const SIZE = Number(process.env.STALLS_SIZE ?? 5000);
const BIG = ['ns:set', 'ns:other', 'ns:hash', 'ns:bitmap'];
const SCRIPT = 'return {redis.pcall(unpack(ARGV))}';
const stack = useStack({ proxies: 1, args: ['--rename-command', 'LPUSHX', 'MYPUSHX'] });

beforeEach(async () => {
  const twin = await stack.twin();
  for (let at = 0; at < SIZE; at += 1000) {
    const members = numbered(`member${at}-`, 1000);
    const pairs = members.flatMap((member) => [member, 1]);
    await twin.check(['SADD', BIG[0], ...members], ['SADD', BIG[1], ...members], ['HSET', BIG[2], ...pairs]);
  }
  await twin.check(
    ...Array.from({ length: 200 }, (_, page) => ['SETBIT', BIG[3], (200 - page) * 2 ** 16, 1]),
    ['SADD', 'ns:few', 'member0-1', 'stranger'],
    ['SADD', 'plain', ...numbered('member0-', 1000)],
  );
  await stack.pack();
  await expectPacked(stack.direct, BIG);
}, 600_000);

const WAYS: { name: string; wrap(command: Command): Command[] }[] = [
  { name: 'alone', wrap: (command) => [command] },
  { name: 'in a transaction', wrap: (command) => [['MULTI'], command, ['EXEC']] },
  { name: 'in a script', wrap: (command) => [['EVAL', SCRIPT, 0, ...command]] },
  {
    name: 'in a script that declares them',
    wrap: (command) => [['EVAL', SCRIPT, BIG.length, ...BIG, ...command]],
  },
];

describe.for(WAYS)('big keys stay packed, $name,', ({ name, wrap }) => {
  // Such a script has its keys unpacked ahead of any command that could need it.
  const declares = name.includes('declares');

  test('under mistaken and bounded commands', async () => {
    const twin = await stack.twin();
    const mistakes = BIG.flatMap((key) => [
      ['LPUSH', key, 1],
      ['ZADD', key, 1, 1],
      ['INCR', key],
      ['DECRBY', key, 'no number'],
      ['INCRBYFLOAT', key, 1],
      ['SETNX', key, 1],
      ['RESTORE', key, 0, 'no dump'],
      ['ZRANGESTORE', 'ns:result', key, 0, 1],
      ['PFADD', key, 1],
      ['XADD', key, '*', 1, 1],
      ['XADD', key, 'no id', 1, 1],
      ['XLEN', key],
    ]);
    const outsideTransactions = BIG.flatMap((key) => [
      ['XRANGE', key, '-', '+'],
      ['XREVRANGE', key, 'no id', '-'],
      ['XINFO', 'STREAM', key],
      ['XGROUP', 'CREATE', key, 'group', '$', 'MKSTREAM'],
      ['XPENDING', key, 'group'],
      ['XSETID', key, 1],
      ['XREAD', 'STREAMS', 'ns:none', key, 0, 0],
      ['XREADGROUP', 'GROUP', 'group', 'reader', 'BLOCK', 0, 'STREAMS', key, '>'],
      ['XREAD', 'COUNT', 1, 'STREAMS', 'ns:other', key, 'no id', 0],
      ['XREADGROUP', 'NOACK', 'GROUP', key, 'STREAMS', 'STREAMS', 'ns:none', key, '>', '>'],
      ['PFCOUNT', key],
      ['PFMERGE', 'ns:none', key],
      ['PFCOUNT', 'ns:few', key],
    ]);
    for (const command of [
      ...mistakes,
      ['APPEND', 'ns:hash', 1],
      ['BITPOS', 'ns:bitmap', 1],
      ['BITPOS', 'ns:bitmap', 1, 2 ** 20],
      ['SADD', 'ns:hash', 1],
      ['HSET', 'ns:set', 1, 1],
      ['SINTERCARD', 2, 'ns:set', 'ns:other', 'LIMIT', 10],
      ['SINTERCARD', 2, 'plain', 'ns:set', 'LIMIT', 10],
      ['SINTERSTORE', 'ns:result', 'ns:set', 'ns:few'],
      ['SDIFFSTORE', 'ns:result', 'ns:few', 'ns:set'],
      ...(name.includes('script') ? [['SINTERSTORE', 'ns:result', 'ns:set', 'ns:hash']] : []),
      ...(declares ? [] : BIG.map((key) => ['COPY', 'ns:few', key])),
      ...(name.includes('transaction') ? [] : outsideTransactions),
    ]) {
      const before = await callsOf(stack.direct);
      await twin.check(...wrap(command));
      expect((await callsOf(stack.direct)) - before, `calls for ${command}`).toBeLessThan(500);
      expect(await stack.direct.callAll(BIG.map((key) => ['TYPE', key])), String(command)).toEqual(
        BIG.map(() => 'stream'),
      );
    }
    await twin.checkKeys(['ns:result']);
    await twin.check(['SCARD', 'ns:set'], ['HLEN', 'ns:hash'], ['BITCOUNT', 'ns:bitmap']);
  });

  test.skipIf(declares)('until a command replaces them', async () => {
    const twin = await stack.twin();
    await twin.check(['SET', 'ns:bits', 'abc']);
    const before = await callsOf(stack.direct, 'rename');
    for (const command of [
      ['SUNIONSTORE', 'ns:set', 'ns:few'],
      ['ZUNIONSTORE', 'ns:other', 1, 'ns:few'],
      ['COPY', 'ns:few', 'ns:hash', 'REPLACE'],
      ['BITOP', 'NOT', 'ns:bitmap', 'ns:bits'],
    ])
      await twin.check(...wrap(command));
    // Unpacking ends with a RENAME of the remainder.
    expect(await callsOf(stack.direct, 'rename')).toBe(before);
    await twin.checkKeys(BIG);
    await twin.check(['DBSIZE']);
    await expect.poll(async () => (await physicalKeys(stack.direct)).length).toBeLessThan(20);
  });
});

test.for(
  [
    ['SORT', 'ns:few', 'BY', 'weight*', 'STORE', 'ns:set'],
    ['SORT', 'ns:few', 'BY', 'weight*', 'LIMIT', 0, 0, 'STORE', 'ns:set'],
    ['SORT', 'ns:few', 'ALPHA', 'STORE', 'ns:set'],
    ['SINTERSTORE', 'ns:set', 'ns:few', 'ns:other'],
    ['SDIFFSTORE', 'ns:set', 'ns:none', 'ns:other'],
    ['SUNIONSTORE', 'ns:set', 'ns:few'],
    ['ZRANGESTORE', 'ns:set', 'ns:none', 0, 1],
    ['COPY', 'ns:few', 'ns:set', 'REPLACE'],
    ['BITOP', 'NOT', 'ns:set', 'ns:none'],
    ['RENAME', 'ns:other', 'ns:set'],
    ['SET', 'ns:set', 1],
    ['MSET', 'ns:none', 1, 'ns:set', 1],
    ['PEXPIREAT', 'ns:set', 1],
    ['UNLINK', 'ns:set'],
  ].map((command) => [command]),
)('later commands of a transaction find what %s has put in place of a big set', async ([command]) => {
  const twin = await stack.twin();
  const [read, ...later] = lines('SCARD ns:set; SADD ns:set new; TYPE ns:set; SCARD ns:set');
  await twin.check(['MULTI'], read, command, ...later, ['EXEC'], ['SISMEMBER', 'ns:set', 'new'], ['DBSIZE']);
});

test('Redis refuses a write before it looks at the type of a big key', async () => {
  const twin = await stack.twin();
  for (const setting of ['maxmemory', 'min-replicas-to-write']) {
    await twin.check(['CONFIG', 'SET', setting, 1]);
    const replies = await twin.subject.callAll(lines('XSETID ns:set 1; PFMERGE ns:bitmap'));
    await twin.check(['CONFIG', 'SET', setting, 0]);
    expect(replies).toEqual(Array(2).fill(expect.stringMatching(/^-(OOM|NOREPLICAS)/)));
  }
});

test('RENAME keeps a big set packed within the namespaces', async () => {
  await (await stack.twin()).check(['RENAME', 'ns:set', 'ns:few'], ['SCARD', 'ns:few']);
  expect(await stack.direct.call('TYPE', 'ns:few')).toBe('stream');
});

const RENAME = ['RENAME', 'ns:set', 'ns:few'];
const AFTER_A_WRITE = "redis.call('DEL', KEYS[2]) return redis.call('RENAME', KEYS[1], KEYS[2])";

test.for<[string, ...Command[]]>([
  ['RENAME out of the namespaces', ['RENAME', 'ns:set', 'outside']],
  ['RENAME onto a key that is being written', ['SADD', 'ns:few', 1], RENAME],
  ['SDIFFSTORE from a big set', ['SDIFFSTORE', 'outside', 'ns:set', 'ns:few']],
  ['RENAME in a transaction', ['MULTI'], RENAME, ['EXEC']],
  ['RENAME in a script that has written', ['EVAL', AFTER_A_WRITE, 2, 'ns:set', 'ns:few']],
  ['the same in a transaction', ['MULTI'], ['EVAL', AFTER_A_WRITE, 2, 'ns:set', 'ns:few'], ['EXEC']],
  [
    'MOVE of a key that a script does not declare',
    ['EVAL', SCRIPT, 0, 'MOVE', 'ns:set', 1],
    ['INCR', 'ns:set'],
  ],
])('%s unpacks in slices', async ([, ...commands]) => {
  const twin = await stack.twin();
  const before = await callsOf(stack.direct, 'sadd');
  await twin.check(...commands);
  // Each slice is one SADD, and unpacking in one step would add 2,000 members at a time.
  expect((await callsOf(stack.direct, 'sadd')) - before).toBeGreaterThan(SIZE / 1000);
  await twin.check(['SCARD', 'ns:few'], ['SCARD', 'outside'], ['EXISTS', 'ns:set']);
  await expectPacked(stack.direct, BIG.slice(1));
});

test.for([
  "'INCR', KEYS[1]",
  "'XGROUP', 'CREATE', KEYS[1], 'group', '$', 'MKSTREAM'",
  "'MYPUSHX', 'queue', 'job'",
])('a script that has written by %s is not run again to unpack a key', async (write) => {
  const script = `return { redis.call(${write}), redis.call('RENAME', 'ns:set', 'outside') }`;
  await (await stack.twin()).check(
    ['RPUSH', 'queue', 'first'],
    ['EVAL', script, 1, 'runs'],
    ['SCARD', 'outside'],
  );
});
