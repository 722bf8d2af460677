// A lookup that fails is answered by the engine, so each test also shows which of the two it has reached.

import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { lines, ownClient, ownRelay } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import {
  ALL_BYTES,
  awkward,
  compactNow,
  manifestFields,
  orderOf,
  pagesIn,
  pairsOf,
} from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { figureOf } from '../support/figures.js';
import { expectPacked } from '../support/physical.js';
import { bigHash, bigSet, manyStrings, numbered } from '../support/samples.js';
import { useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';
import { startReader } from './reader.js';

const stack = useStack({ proxies: 1 });
const HOUR = 3_600_000;

const SHAPES = [
  {
    name: 'any bytes, coded and in chunks',
    record: ['table1'],
    pair: (random: Random, id: number) => [
      id % 2 ? awkward(random) : `f${id}`,
      id % 3 ? awkward(random) : orderOf(random),
    ],
  },
  { name: 'paged integers', pair: (random: Random, id: number) => [`u${id}:n`, random.below(1e6) - 5e5] },
  {
    name: 'paged bytes',
    pair: (random: Random, id: number) => [String(id).padStart(6, '0'), random.text(4, ALL_BYTES)],
  },
  {
    name: 'paged words',
    record: ['words0'],
    pair: (random: Random, id: number) => [id, `region ${random.below(40)}`],
  },
].map((shape, index) => ({ ...shape, protocol: (2 + (index % 2)) as 2 | 3 }));

describe.each(SHAPES)('$name, in RESP$protocol', ({ name, pair, record = [], protocol }) => {
  const random = new Random(1);
  const pairs = pairsOf(3000, (id) => pair(random, id) as [string, string]);
  const odd = pairsOf(40, (index) => [index % 2 ? pairs[index][0] : `0${pairs[index][0]}`, awkward(random)]);
  const fields = [
    ...pairs,
    ...odd,
    ...pairsOf(200, (id) => pair(random, 2950 + 7 * id) as [string, string]),
  ].map(([field]) => field);

  async function fill(write: (field: string, value: string) => Command) {
    const writer = await stack.twin();
    await writer.exchange(pairs.map(([field, value]) => write(field, value)));
    await compactNow(stack);
    expect(await manifestFields(stack.direct)).toEqual(record);
    expect((await pagesIn(stack.direct)).length > 0).toBe(name.startsWith('paged'));
    await writer.exchange(odd.map(([field, value]) => write(field, value)));
    return writer;
  }

  test('as strings, some of which expire', async () => {
    // A longer string would become a record.
    const writer = await fill((field, value) => ['SET', `ns:${field.slice(0, 40)}`, value.slice(0, 40)]);
    const keys = fields.map((field) => `ns:${field.slice(0, 40)}`);
    await writer.exchange(
      keys.slice(0, 400).map((key, at) => ['PEXPIREAT', key, Date.now() + (at % 4 ? HOUR : 300)]),
    );
    const reader = await startReader(stack, { protocol });
    await sleep(300);
    await reader.learn([
      ...keys.map((key) => ['GET', key]),
      ['MGET', ...keys.slice(0, 900)],
      ['MGET', keys[5]],
    ]);
  });

  test('as a hash', async () => {
    await fill((field, value) => ['HSET', 'ns:hash', field, value]);
    const reader = await startReader(stack, { protocol });
    await reader.learn([
      ...fields.map((field) => ['HGET', 'ns:hash', field]),
      ['HMGET', 'ns:hash', ...fields.slice(-900)],
    ]);
  });
});

test.for([2, 3] as const)('whole collections and members, in RESP%i', async (protocol) => {
  const random = new Random(2);
  const members = times(2000, (id) => (id % 2 ? awkward(random) : String(id * 1e12)));
  // Values that would need chunks keep a listing from being a lookup.
  const value = (id: number) => [awkward(random).slice(0, 36), 'x'.repeat(3000)][Number(id % 100 === 0)];
  await (await stack.twin()).exchange([
    ['SADD', 'ns:set', ...members],
    ['HSET', 'ns:hash', ...members.flatMap((field, id) => [field, value(id)])],
  ]);
  await expectPacked(stack.direct, ['ns:set', 'ns:hash']);
  const reader = await startReader(stack, { protocol });
  await reader.learn([
    ...lines('SMEMBERS ns:set; HGETALL ns:hash; HKEYS ns:hash; HVALS ns:hash'),
    ...members
      .flatMap((member) => [
        ['SISMEMBER', 'ns:set', member],
        ['SISMEMBER', 'ns:set', `${member}1`],
      ])
      .slice(0, 3000),
    ['SMISMEMBER', 'ns:set', ...members.slice(0, 50), 'none'],
  ]);
});

test('fields and values line up whichever way each is read, and fields alone fetch no long value', async () => {
  const long = 'x'.repeat(1e6);
  await (await stack.twin()).check(bigHash('ns:hash'), ['HSET', 'ns:hash', 'long', long]);
  const reader = await startReader(stack);
  const reads = lines('HKEYS ns:hash; HVALS ns:hash');
  await reader.learn(reads);
  const client = reader.twin.subject;
  const byEngine = (await (await stack.client()).callAll([['MULTI'], ...reads, ['EXEC']]))[3];
  expect(await client.callAll(reads)).toEqual(byEngine);
  await stack.direct.call('CONFIG', 'RESETSTAT');
  await client.call(...reads[0]);
  expect(await figureOf(stack.direct, 'total_net_output_bytes')).toBeLessThan(long.length / 2);
});

describe('a change by another proxy', () => {
  const KEYS = numbered('ns:', 700);
  const READS = [
    ...KEYS.map((key) => ['GET', key]),
    ...numbered('f', 700).map((field) => ['HGET', 'ns:hash', field]),
    ...numbered('', 700).map((member) => ['SISMEMBER', 'ns:set', member]),
    ...lines('HGETALL ns:hash; SMEMBERS ns:set; MGET ns:1 ns:650'),
  ];
  const DATA = [manyStrings(KEYS.slice(0, 600)), bigHash('ns:hash'), bigSet('ns:set')];
  const more = [manyStrings(numbered('ns:', 3000)), bigHash('ns:hash', 3000), bigSet('ns:set', 3000)];
  const long = 'x'.repeat(5000);
  const chunked = 'é'.repeat(100);

  /** Compares the replies after the change with the oracle's. Returns how many lookups had to be repeated. */
  async function readAfter(change: Command[] | 'compaction') {
    const writer = await stack.twin();
    // A key that an earlier reader pinned stays plain for a moment longer.
    await expect
      .poll(async () => {
        await stack.dropPins();
        await writer.exchange([['FLUSHALL'], ...DATA]);
        const plain = await stack.direct.call('EXISTS', ...KEYS);
        return [plain, ...(await stack.direct.callAll(lines('TYPE ns:hash; TYPE ns:set')))];
      })
      .toEqual([0, 'stream', 'stream']);
    const reader = await startReader(stack);
    // A client that mixes lookups with other commands gets none for a while, so each store is learned alone.
    for (const first of [700, 1400, 0]) await reader.learn([READS[first]]);
    await reader.learn(READS);
    if (change === 'compaction') {
      await writer.exchange(more);
      await compactNow(stack);
    } else await writer.exchange(change);
    await sleep(5);
    // Each on its own, since one failure sends all that follow it to the engine.
    const sample = [...READS.slice(-3), ...READS.filter((_, at) => at % 700 === 1 || at % 50 === 0)];
    let repeated = 0;
    for (const read of sample) {
      const taken = await reader.check([read]);
      repeated += taken.second + taken.repeated;
    }
    await reader.check(READS);
    return repeated;
  }

  test.for<[string, Command[] | 'compaction']>([
    ['splits', more],
    [
      'merges',
      [
        ['DEL', ...KEYS.slice(100)],
        ['HDEL', 'ns:hash', ...numbered('f', 450)],
        ['SREM', 'ns:set', ...numbered('', 500)],
      ],
    ],
    [
      'plain entries',
      [
        ['SET', 'ns:1', long],
        ['HSET', 'ns:hash', 'f1', long],
        ['SADD', 'ns:set', long],
      ],
    ],
    [
      'chunks',
      [
        ['SET', 'ns:1', chunked],
        ['HSET', 'ns:hash', 'f1', chunked],
      ],
    ],
    ['new lanes', lines('EXPIRE ns:1 1000; SADD ns:set text')],
    ['other types', lines('DEL ns:1 ns:hash ns:set; HSET ns:1 a b; SET ns:hash 1; RPUSH ns:set 1')],
    ['a bitmap', lines('SETBIT ns:650 2000000 1')],
    ['swapped names', lines('RENAME ns:hash ns:other; RENAME ns:set ns:hash; RENAME ns:other ns:set')],
    ['heads that expire', lines('PEXPIRE ns:hash 1; PEXPIRE ns:set 1')],
    ['new generations', [['FLUSHDB'], ...more, ...lines('DEL ns:1; HDEL ns:hash f1; SREM ns:set 1')]],
    ['another database', lines('SWAPDB 0 1')],
    ['unpacking', lines('COPY ns:hash a; COPY ns:set b; COPY ns:1 c')],
    ['pages', 'compaction'],
  ])('is never missed: %s', async ([, change]) => {
    expect(await readAfter(change)).toBeGreaterThan(0);
  });
});

describe('order', () => {
  async function withFailingRead(upstream?: string) {
    const writer = await stack.twin();
    await writer.exchange([manyStrings(numbered('ns:', 300))]);
    const reader = await startReader(stack, { upstream });
    await reader.learn(lines('GET ns:1; GET ns:2'));
    // The reader does not expect a value in chunks.
    await writer.check(['SET', 'ns:1', 'x'.repeat(100)]);
    return { writer, reader };
  }

  test('a write does not overtake a lookup that fails', async () => {
    const { reader } = await withFailingRead();
    expect(await reader.check(lines('GET ns:1; SET ns:1 later; GET ns:1'))).toEqual({
      sent: 1,
      second: 1,
      repeated: 0,
    });
  });

  test('a client that has mixed reads with writes gets lookups again once it only reads', async () => {
    const { reader } = await withFailingRead();
    const mixed = times(50, (id) => lines(`GET ns:${id + 100}; SET ns:3 later`)).flat();
    expect((await reader.check(mixed)).sent).toBe(1);
    // A read that comes alone holds nothing up.
    expect((await reader.check(lines('GET ns:2'))).sent).toBe(1);
    const reads = times(40, (id) => ['GET', `ns:${id + 10}`]);
    await reader.check(reads);
    expect(await reader.check(reads)).toEqual({ sent: 40, second: 0, repeated: 0 });
  });

  test('a read after one that is repeated shows no older state', async () => {
    const relay = await ownRelay(stack.redis.port);
    const { writer, reader } = await withFailingRead(relay.url);
    await stack.direct.call('CONFIG', 'RESETSTAT');
    relay.stall('replies');
    // Enough for two transactions, of which only the first fails.
    const replies = reader.twin.subject.callAll([['GET', 'ns:1'], ...times(500, () => ['GET', 'ns:2'])]);
    await expect.poll(() => stack.direct.call('INFO', 'commandstats')).toContain('cmdstat_exec:calls=2');
    await writer.check(['MSET', 'ns:1', 'new', 'ns:2', 'new']);
    relay.resume();
    expect(new Set(await replies)).toEqual(new Set(['new']));
  });

  test('a read does not end a WATCH', async () => {
    const { writer, reader } = await withFailingRead();
    await reader.twin.check(['WATCH', 'ns:3'], ['GET', 'ns:2']);
    await writer.check(['SET', 'ns:3', 'changed']);
    expect((await reader.twin.check(['MULTI'], ['SET', 'ns:3', 'lost'], ['EXEC']))[2]).toBeNull();
  });
});

test('reads go on when a full Redis refuses transactions, and soon stop asking for them', async () => {
  await (await stack.twin()).exchange([manyStrings(numbered('ns:', 300))]);
  const reader = await startReader(stack);
  await reader.learn(lines('GET ns:1'));
  await stack.direct.call('CONFIG', 'SET', 'maxmemory', 1);
  try {
    const before = await reader.counts();
    for (let read = 0; read < 30; read++) await reader.twin.check(['GET', `ns:${read}`]);
    expect((await reader.counts()).repeated - before.repeated).toBeLessThan(10);
  } finally {
    await stack.direct.call('CONFIG', 'SET', 'maxmemory', 0);
  }
});

test('clients that read at once each get their own replies, large ones too', async () => {
  const textOf = (id: number) => `${id}:`.repeat(id % 10 === 0 ? 40_000 : 3);
  const ids = times(200, (id) => id);
  await (await stack.twin()).exchange(ids.map((id) => ['SET', `ns:${id}`, textOf(id)]));
  const reader = await startReader(stack);
  await reader.learn(ids.map((id) => ['GET', `ns:${id}`]));
  const read = async (shift: number) => {
    const order = [...ids.slice(shift), ...ids.slice(0, shift)];
    const values = await (await ownClient(reader.port)).callAll(order.map((id) => ['GET', `ns:${id}`]));
    return order.filter((id, at) => values[at] !== textOf(id));
  };
  expect((await Promise.all(times(12, (client) => read(client * 7)))).flat()).toEqual([]);
});
