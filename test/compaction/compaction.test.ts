import { describe, expect, test } from 'vitest';
import { take } from '../../src/compaction/sample.js';
import { Schedule } from '../../src/compaction/schedule.js';
import {
  ALL_BYTES,
  compactNow,
  expectHeld,
  expectUndamaged,
  HOLDERS,
  logLineOf,
  manifestFields,
  orderOf,
  pagesIn,
  pairsOf,
  passOf,
  write,
} from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { asMember } from '../support/maintenance.js';
import { expectPacked, looseKeys, physicalKeys, storedBytes } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { runCli } from '../support/servers.js';
import { useStack } from '../support/stack.js';

const stack = useStack({ proxies: 1 });
const [STRINGS, HASH] = HOLDERS;

/** Entries for a sheet, and entries for a table. */
function mixture(random: Random, text = orderOf) {
  return [
    ...pairsOf(1000, (id) => [id, random.below(1e6)]),
    ...pairsOf(300, (id) => [`text:${id * 999}`, text(random)]),
  ];
}

describe.each(HOLDERS)('in $name', (holder) => {
  test('plain data is taken in, and passes soon find nothing to do', async () => {
    const random = new Random(1);
    const long = pairsOf(100, (id) => [`long:${id}`, orderOf(random).repeat(4)]);
    const pairs = [...mixture(random), ...long];
    await write(stack.direct, holder, pairs);
    await compactNow(stack);
    // Servers differ in what they report of a small plain key, so the measure is the bytes that were written.
    expect(await storedBytes(stack.direct)).toBeLessThan(0.4 * pairs.flat().join('').length);
    // This one may drop a symbol table whose values have become records.
    await compactNow(stack);
    expect(await compactNow(stack)).toBe(0);
    await expectHeld(await stack.client(), holder, pairs);
  });

  test('pages and shards shrink after deletes', async () => {
    const client = await stack.client();
    const pairs = [...pairsOf(4000, (id) => [id, id * 999]), ...pairsOf(3000, (id) => [`s${id * 1e5}`, id])];
    await write(client, holder, pairs);
    await compactNow(stack);
    const full = await physicalKeys(stack.direct);
    const stays = (index: number) => (index < 4000 ? index % 50 === 0 : index % 5 < 3);
    await client.pipeline(pairs.filter((_, index) => !stays(index)).map(([field]) => holder.remove(field)));
    expect(await physicalKeys(stack.direct)).toHaveLength(full.length);
    await compactNow(stack);
    expect(await pagesIn(stack.direct)).toEqual([]);
    expect((await physicalKeys(stack.direct)).length).toBeLessThan(full.length * 0.7);
    await expectHeld(
      client,
      holder,
      pairs.filter((_, index) => stays(index)),
    );
  });

  test('sparse ids get no page, and a dense run among them does', async () => {
    const client = await stack.client();
    await write(
      client,
      holder,
      pairsOf(2000, (id) => [1e6 + id * 50, id]),
    );
    await compactNow(stack);
    expect(await pagesIn(stack.direct)).toEqual([]);
    await write(
      client,
      holder,
      pairsOf(2000, (id) => [id, id]),
    );
    await compactNow(stack);
    expect(await pagesIn(stack.direct)).toHaveLength(1);
  });

  test('values that cannot be packed are left alone', async () => {
    const random = new Random(2);
    await write(
      stack.direct,
      holder,
      pairsOf(200, (id) => [id, random.text(700, ALL_BYTES)]),
    );
    expect(await compactNow(stack)).toBe(0);
    expect(await physicalKeys(stack.direct)).toEqual([]);
  });

  test('a pass may stop after any step, and the next goes on', async () => {
    const random = new Random(3);
    const client = await stack.client();
    await asMember(stack.redis.url, ['ns:*'], async (member) => {
      for (const text of [orderOf, logLineOf]) {
        const pairs = mixture(random, text);
        await write(text === orderOf ? stack.direct : client, holder, pairs);
        let stops = 0;
        for (let steps = 8, finished = false; !finished; steps += 15) {
          let left = steps;
          finished = await passOf(member, () => --left === 0 && Promise.reject(new Error('stopped'))).then(
            () => true,
            (error) => void expect(error.message).toBe('stopped'),
          );
          stops++;
          await expectHeld(client, holder, pairs);
        }
        expect(stops).toBeGreaterThan(2);
        await expectUndamaged(member);
      }
    });
    expect(await manifestFields(stack.direct)).toEqual(['table2']);
  });

  test.each(['FLUSHDB', 'SWAPDB'])('%s in the middle of a pass mixes nothing up', async (command) => {
    const random = new Random(4);
    const client = await stack.client();
    const [first, second] = [mixture(random), mixture(random, logLineOf)];
    await asMember(stack.redis.url, ['ns:*'], async (member) => {
      for (const step of [18, 36, 54]) {
        await client.call('FLUSHALL');
        await write(stack.direct, holder, first);
        let steps = 0;
        await passOf(member, async () => {
          if (++steps !== step) return;
          await client.call(...(command === 'SWAPDB' ? ['SWAPDB', 0, 1] : ['FLUSHDB']));
          await write(client, holder, second);
        });
        expect(steps).toBeGreaterThan(step);
        await expectHeld(client, holder, second);
        await client.call('SWAPDB', 0, 1);
        await expectHeld(client, holder, command === 'SWAPDB' ? first : []);
        await expectUndamaged(member);
      }
    });
  });

  test('two passes at once, under writes, lose nothing', async () => {
    const random = new Random(5);
    const client = await stack.client();
    const pairs = mixture(random);
    await write(stack.direct, holder, pairs);
    async function overwrite() {
      const pair: [string, string] = [
        random.pick(pairs)[0],
        random.pick([logLineOf(random), '7', 'x'.repeat(3000)]),
      ];
      pairs.push(pair);
      await write(client, holder, [pair]);
    }
    await Promise.all(
      [0, 1].map(() => asMember(stack.redis.url, ['ns:*'], (member) => passOf(member, overwrite))),
    );
    await compactNow(stack);
    await expectHeld(client, holder, pairs);
  });
});

test('a sparse bitmap is paged with its expiry, a dense one is not, and cleared pages go', async () => {
  const client = await stack.client();
  await stack.direct.pipeline([
    ...[5, 4e6, 8e7].map((bit) => ['SETBIT', 'ns:sparse', bit, 1]),
    ['EXPIREAT', 'ns:sparse', 2 ** 32],
    ['SET', 'ns:dense', new Random(7).text(200_000, ALL_BYTES)],
  ]);
  await compactNow(stack);
  expect(await stack.direct.call('TYPE', 'ns:dense')).toBe('string');
  expect(await stack.direct.call('TYPE', 'ns:sparse')).toBe('stream');
  const before = await storedBytes(stack.direct);
  expect(await client.call('SETBIT', 'ns:sparse', 4e6, 0)).toBe(1);
  await compactNow(stack);
  expect(await storedBytes(stack.direct)).toBeLessThan(before - 4000);
  const reads = ['BITCOUNT', 'STRLEN', 'EXPIRETIME'].map((name) => [name, 'ns:sparse']);
  expect(await client.callAll(reads)).toEqual([2, 1e7 + 1, 2 ** 32]);
});

test('shards that have become hash tables are rebuilt', async () => {
  await write(
    await stack.client(),
    STRINGS,
    pairsOf(500, (id) => [id * 1e5, id]),
  );
  const [shard] = (await physicalKeys(stack.direct)).filter((key) => key.endsWith('a1'));
  await stack.direct.pipeline([
    ['HSET', shard, 'long', 'x'.repeat(100)],
    ['HDEL', shard, 'long'],
  ]);
  expect(await looseKeys(stack.direct)).toContain(shard);
  await compactNow(stack);
  expect(await looseKeys(stack.direct)).not.toContain(shard);
});

describe('in the background', () => {
  test('a key that a command has just unpacked stays plain', async () => {
    const client = await stack.client();
    await client.call(
      'SADD',
      'ns:unpacked',
      ...pairsOf(3000, (id) => [`m${id}`, '']).map(([member]) => member),
    );
    await client.call('COPY', 'ns:unpacked', 'copy');
    await asMember(stack.redis.url, ['ns:*'], async (member) => {
      // Until the proxy's next heartbeat, its pin alone would keep the key plain.
      const scan = () => member.engines[0].call('maintenance.adopt.scan', { cursor: '0', mostBytes: 0 });
      await expect.poll(scan).toMatchObject({ big: [{ key: 'ns:unpacked' }] });
      await passOf(member, undefined, true);
    });
    expect(await stack.direct.call('TYPE', 'ns:unpacked')).toBe('set');
    await compactNow(stack);
    await expectPacked(stack.direct, ['ns:unpacked']);
  });

  test('a pass over a Redis that nobody has written to takes no step', async () => {
    await write(await stack.client(), HASH, mixture(new Random(6)));
    await stack.pack();
    await asMember(stack.redis.url, ['ns:*'], async (member) => {
      expect(await passOf(member, undefined, true)).toBeGreaterThan(0);
      expect(await passOf(member, undefined, true)).toBe(0);
      await passOf(member, () => expect.unreachable('a step'), true);
    });
  });

  test('stores are looked at after enough churn, and all of them now and then until writes have ceased', () => {
    const schedule = new Schedule();
    const minute = (count: number) => 1e12 + count * 60_000;
    const pass = (mark: string, at: number, churn: number) => {
      if (!schedule.begin(mark, minute(at))) return 'skipped';
      const due = schedule.isDue('store', { plain: 0, packed: 1000, churn });
      schedule.end({ changed: 0, postponed: false }, minute(at));
      return due;
    };
    expect([pass('a', 0, 0), pass('a', 1, 0), pass('b', 2, 50), pass('c', 3, 100)]).toEqual([
      true,
      'skipped',
      false,
      true,
    ]);
    expect([pass('c', 10, 0), pass('c', 20, 0), pass('c', 30, 0)]).toEqual([true, true, 'skipped']);
  });

  test('a proxy that starts looks at what has changed at all, and at the rest ten minutes later', () => {
    const schedule = new Schedule(true);
    const dueAt = (now: number) => {
      schedule.begin('mark', now);
      const due = [0, 1].map((churn) => schedule.isDue(`store ${churn}`, { plain: 0, packed: 1000, churn }));
      schedule.end({ changed: 0, postponed: false }, now);
      return due;
    };
    expect([dueAt(1e12), dueAt(1e12 + 600_000)]).toEqual([
      [false, true],
      [true, true],
    ]);
  });

  test('a sample ends after its share of a store, however few short strings are among the records', async () => {
    let steps = 0;
    async function* walk() {
      while (++steps <= 1000) yield { entries: [{ field: String(steps), value: '' }], seen: 100 };
    }
    const { entries, seen } = await take(walk(), 500);
    expect([entries.length, seen, steps]).toEqual([5, 500, 5]);
  });
});

test.for([
  ['integers', (id: number) => 100 + (id % 250)],
  ['one digit', () => 1],
] as const)('counters on pages of %s add up, past what a cell holds too', async ([, countOf]) => {
  const twin = await stack.twin();
  await twin.exchange(pairsOf(2000, (id) => [`ns:${id}`, countOf(id)]).map((pair) => ['SET', ...pair]));
  await compactNow(stack);
  expect(await pagesIn(stack.direct)).not.toEqual([]);
  const steps = [1, 4, 200, -103, -2000, 10 ** 14];
  const keys = numbered('ns:', 600);
  await twin.exchange(keys.map((key) => ['INCR', key]));
  await twin.exchange(keys.map((key, at) => ['INCRBY', key, steps[at % steps.length]]));
  await twin.exchange([['MGET', ...keys], ['DBSIZE']]);
  await asMember(stack.redis.url, ['ns:*'], expectUndamaged);
});

describe('shardlet compact', () => {
  const command = (...more: string[]) =>
    runCli(['compact', '--config', stack.proxies[0].configFile, ...more]);

  test('reports the bytes before and after, in every database', async () => {
    await stack.direct.call('SELECT', 3);
    await write(
      stack.direct,
      STRINGS,
      pairsOf(5000, (id) => [id, id]),
    );
    await stack.direct.call('SELECT', 0);
    const report = JSON.parse((await command('--json')).stdout);
    expect(report.changed).toBeGreaterThanOrEqual(5000);
    expect(report).toMatchObject({ bytesBefore: expect.any(Number), bytesAfter: expect.any(Number) });
    expect(await stack.direct.call('INFO', 'keyspace')).toMatch(/db3:keys=\d\d?,/);
    expect((await command()).stdout).toMatch(/used [\d.]+ MiB before.*\nThere was nothing to compact/s);
  });

  test('packs while keyspace events are on', async () => {
    await stack.direct.call('CONFIG', 'SET', 'notify-keyspace-events', 'KEA');
    await stack.direct.call('HSET', 'ns:small', 'field', 'value');
    expect((await command()).code).toBe(0);
    await expectPacked(stack.direct, ['ns:small']);
  });
});
