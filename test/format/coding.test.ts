import { describe, expect, test } from 'vitest';
import {
  ALL_BYTES,
  awkward,
  compactNow,
  compactWithoutPurging,
  expectHeld,
  HOLDERS,
  logLineOf,
  manifestFields,
  orderOf,
  pagesIn,
  pairsOf,
  write,
} from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { PHYSICAL_PREFIX, physicalKeys, storedBytes } from '../support/physical.js';
import { useStack } from '../support/stack.js';

const stack = useStack({ proxies: 1 });

describe.each(HOLDERS)('in $name', (holder) => {
  test.each([1, 2])(
    'any bytes survive as fields and values, around a symbol table (seed %i)',
    async (seed) => {
      const random = new Random(seed);
      const client = await stack.client();
      const some = () =>
        pairsOf(600, (index) => [
          index % 2 ? awkward(random) : `f${index}`,
          index % 3 ? awkward(random) : orderOf(random),
        ]);
      const [before, after] = [some(), some()];
      await write(seed === 1 ? client : stack.direct, holder, before);
      await compactNow(stack);
      expect(await manifestFields(stack.direct)).toEqual(['table1']);
      await expectHeld(client, holder, before);
      await write(client, holder, after);
      await expectHeld(client, holder, [...before, ...after]);
      await compactNow(stack);
      await expectHeld(client, holder, [...before, ...after]);
    },
  );

  const SHEETS = [
    {
      kind: 'integers',
      width: 2,
      field: String,
      value: (random: Random) => 1_700_000_000 + random.below(40_000),
    },
    {
      kind: 'signed integers',
      width: 3,
      field: (id: number) => `u${id}:score`,
      value: (random: Random) => random.below(1e6) - 5e5,
    },
    {
      kind: 'bytes',
      width: 4,
      field: (id: number) => String(id).padStart(6, '0'),
      value: (random: Random) => random.text(4, ALL_BYTES),
    },
    {
      kind: 'words',
      width: 1,
      field: (id: number) => `%.${7e12 + id}`,
      value: (random: Random) => `\xf9region ${random.below(40)}`,
    },
  ];

  test.each(SHEETS)(
    '$kind go on pages, and any other bytes still round-trip',
    async ({ width, field, value }) => {
      const random = new Random(width);
      const client = await stack.client();
      const regular = pairsOf(3000, (id) => [field(id), value(random)]);
      const odd = () =>
        pairsOf(60, (index) => [index % 4 ? field(random.below(3100)) : `0${field(index)}`, awkward(random)]);
      const [before, after] = [odd(), odd()];
      await write(client, holder, [...regular, ...before]);
      await compactNow(stack);
      expect((await pagesIn(stack.direct)).length).toBeGreaterThanOrEqual(
        Math.floor((3000 * width) / 4080) || 1,
      );
      expect((await pagesIn(stack.direct)).length).toBeLessThanOrEqual(Math.ceil((3000 * width) / 4080));
      await write(client, holder, after);
      await expectHeld(client, holder, [...regular, ...before, ...after]);
    },
  );

  test('a table is replaced when the values drift, and dropped when none pays', async () => {
    const random = new Random(3);
    const client = await stack.client();
    const rewrite = async (value: () => string) => {
      const pairs = pairsOf(1000, (id) => [`f${id * 1000}`, value()]);
      await write(client, holder, pairs);
      // A purge would replace any table that has a piece of an overwritten value.
      await compactWithoutPurging(stack);
      await expectHeld(client, holder, pairs);
      return manifestFields(stack.direct);
    };
    expect(await rewrite(() => orderOf(random))).toEqual(['table1']);
    expect(await rewrite(() => orderOf(random))).toEqual(['table1']);
    expect(await rewrite(() => logLineOf(random))).toEqual(['table2']);
    // A namespace's manifest, which has the table, is kept twice. That cost does not grow with the entries.
    const copyBytes = await stack.direct.call<number | null>(
      'MEMORY',
      'USAGE',
      `${PHYSICAL_PREFIX}copy:n:ns:*`,
    );
    expect((await storedBytes(stack.direct)) - (copyBytes ?? 0)).toBeLessThan(1000 * 25);
    expect(await rewrite(() => random.text(20, ALL_BYTES))).toEqual([]);
  });

  test('a vocabulary takes new words, and an outgrown sheet gives way to a wider one', async () => {
    const random = new Random(4);
    const client = await stack.client();
    const pairs = pairsOf(4000, (id) => [id, random.pick(['north', 'south-west', 'east'])]);
    const add = async (more: typeof pairs) => {
      pairs.push(...more);
      await write(client, holder, more);
      await compactNow(stack);
      await expectHeld(client, holder, pairs);
    };
    await add(pairs.splice(0));
    await add(pairsOf(1000, (id) => [id * 4, random.pick(['up', 'down and out'])]));
    expect(await pagesIn(stack.direct)).toEqual([0]);
    expect(await storedBytes(stack.direct)).toBeLessThan(4000 * 1.5);
    await add(pairsOf(3900, (id) => [id, random.below(60_000)]));
    expect(await pagesIn(stack.direct)).toEqual([1, 1]);
    expect(await manifestFields(stack.direct)).toEqual([]);
  });
});

test('expiring strings keep their bytes and their expiry through adoption and recoding', async () => {
  const random = new Random(5);
  const client = await stack.client();
  const pairs = pairsOf(800, (id) => [id, id % 2 ? awkward(random) : orderOf(random)]);
  const expiries = pairs.map(() => Date.now() + 100_000 + random.below(1e9));
  const writes = pairs.map(([id, value], index) => ['SET', `ns:${id}`, value, 'PXAT', expiries[index]]);
  await stack.direct.pipeline(writes.slice(0, 400));
  await client.pipeline(writes.slice(400));
  await compactNow(stack);
  expect(await manifestFields(stack.direct)).toEqual(['table1']);
  expect(await stack.direct.call('EXISTS', 'ns:0', 'ns:798')).toBe(0);
  await expectHeld(client, HOLDERS[0], pairs);
  expect(await client.callAll(pairs.map(([id]) => ['PEXPIRETIME', `ns:${id}`]))).toEqual(expiries);
});

test('any bytes survive as members of a set', async () => {
  const random = new Random(6);
  const members = [
    ...new Set(pairsOf(2000, (id) => [id % 2 ? awkward(random) : id, '']).map(([member]) => member)),
  ];
  await stack.direct.call('SADD', 'ns:set', ...members);
  await compactNow(stack);
  expect(await stack.direct.call('TYPE', 'ns:set')).toBe('stream');
  expect((await (await stack.client()).call<string[]>('SMEMBERS', 'ns:set')).sort()).toEqual(members.sort());
});

test('small hashes that are alike share a table, and an unlike one gets its own', async () => {
  const random = new Random(7);
  const texts = [orderOf, orderOf, orderOf, orderOf, orderOf, logLineOf];
  await stack.direct.pipeline(
    texts.map((text, index) => [
      'HSET',
      `ns:${index}`,
      ...pairsOf(600, (id) => [`f${id * 999}`, text(random)]).flat(),
    ]),
  );
  await compactNow(stack);
  const keys = (await physicalKeys(stack.direct)).filter((key) => /:[\da-f]{10}$/.test(key));
  const tables = await stack.direct.callAll(keys.map((key) => ['HGET', key, 'table1']));
  const stored = tables.filter((table) => table !== null);
  expect(stored).toHaveLength(texts.length);
  expect([2, 3]).toContain(new Set(stored).size);
});
