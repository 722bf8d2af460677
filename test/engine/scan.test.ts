// Redis's guarantee: a full scan returns every entry that was there throughout, and none that never was.

import { describe, expect, test, vi } from 'vitest';
import { batchesOf } from '../../src/common/arrays.js';
import { reload } from '../faults/helpers.js';
import { Random } from '../support/differential/random.js';
import { expectPacked, physicalKeys } from '../support/physical.js';
import { numbered, RECORDS } from '../support/samples.js';
import { runCli, TINY_SHARDS } from '../support/servers.js';
import { untilPacked, useStack, withStack } from '../support/stack.js';
import type { Command, Value, WireClient } from '../support/wire.js';

const stack = useStack({ args: TINY_SHARDS });

const LONG = 'too long for any shard '.repeat(20);

interface Subject {
  name: string;
  scan: Command;
  /** Integers let compaction choose pages and intsets. */
  prefix: string;
  add(names: string[], value?: string): Command;
  remove(names: string[]): Command;
  /** Commands that leave `names` plain. */
  unpack(names: string[]): Command[];
}

const pairs = (names: string[], value = '7') => names.flatMap((name) => [name, value]);
const unpackCollection = () => [
  ['RENAME', 'ns:big', 'out'],
  ['RENAME', 'out', 'ns:big'],
];

const SUBJECTS: Subject[] = [
  {
    name: 'SCAN',
    scan: ['SCAN'],
    prefix: 'ns:',
    add: (names, value) => ['MSET', ...pairs(names, value)],
    remove: (names) => ['DEL', ...names],
    unpack: (names) => names.map((name) => ['APPEND', name, '']),
  },
  {
    name: 'HSCAN',
    scan: ['HSCAN', 'ns:big'],
    prefix: '',
    add: (names, value) => ['HSET', 'ns:big', ...pairs(names, value)],
    remove: (names) => ['HDEL', 'ns:big', ...names],
    unpack: unpackCollection,
  },
  {
    name: 'SSCAN',
    scan: ['SSCAN', 'ns:big'],
    prefix: '',
    add: (names, value) => ['SADD', 'ns:big', ...names, ...(value ? [value] : [])],
    remove: (names) => ['SREM', 'ns:big', ...names],
    unpack: unpackCollection,
  },
];

describe('while keys of every type move both ways', () => {
  const keys = numbered('ns:', 300);
  const WRITES: ((key: string) => Command)[] = [
    (key) => ['SETRANGE', key, 0, 'short'],
    (key) => ['SETRANGE', key, 0, LONG],
    (key) => ['HSET', key, 'field', 'value'],
    (key) => ['SADD', key, 'member'],
    (key) => ['ZADD', key, 1, 'member'],
    (key) => ['LPUSH', key, 'element'],
  ];

  /** Returns every key that a whole scan gives, as often as it does. */
  async function scanAll(client: WireClient, betweenPages = async () => {}): Promise<string[]> {
    const seen: string[] = [];
    let cursor = '0';
    do {
      const [next, page] = await client.call<[string, string[]]>('SCAN', cursor, 'COUNT', 15);
      expect(Number(next)).toBeLessThan(2 ** 31);
      seen.push(...page);
      cursor = next;
      await betweenPages();
    } while (cursor !== '0');
    return seen.sort();
  }

  test('SCAN misses none, and repeats none once they are still', () =>
    withStack({ args: TINY_SHARDS, proxies: 1 }, async ({ client, direct, pack }) => {
      const [proxy, random] = [await client(), new Random(1)];
      const write = (some: string[]) =>
        proxy.pipeline(some.map((key) => WRITES[keys.indexOf(key) % WRITES.length](key)));
      let packed = 0;
      async function move() {
        packed += await pack(keys[0], ...keys.filter(() => random.chance(0.3)));
        await write(keys.filter(() => random.chance(0.15)));
      }
      await write(keys);
      for (let round = 0; round < 2; round++) {
        expect([...new Set(await scanAll(proxy, move))]).toEqual(keys.toSorted());
        const plain = await direct.call<number>('EXISTS', ...keys);
        expect(Math.min(plain, keys.length - plain), 'keys in the rarer form').toBeGreaterThan(50);
        expect(await scanAll(proxy)).toEqual(keys.toSorted());
      }
      expect(packed).toBeGreaterThan(2 * keys.length);
    }));
});

describe.for([
  { name: 'alone', wrap: (scan: Command) => [scan] },
  { name: 'in a transaction', wrap: (scan: Command) => [['MULTI'], scan, ['EXEC']] },
  {
    name: 'in a script',
    wrap: (scan: Command) => [['EVAL', 'return redis.call(unpack(ARGV))', 1, 'ns:big', ...scan]],
  },
])('SSCAN $name', ({ wrap }) => {
  const members = numbered('member', 3000);

  // Its pin is what lets Redis scan the key itself.
  test.for([0, 5])('misses nothing of a set that is unpacked after %i pages, and pinned', async (pages) => {
    const client = await stack.client();
    await client.call('SADD', 'ns:big', ...members);
    const seen = new Set<string>();
    let [cursor, page] = ['0', 0];
    do {
      if (page === pages) await client.call('COPY', 'ns:big', 'copy');
      if (page === pages) await stack.dropPins();
      if (page++ === 5) await client.call('SADD', 'ns:big', members[0]);
      const replies = await client.callAll(wrap(['SSCAN', 'ns:big', cursor, 'COUNT', 50]));
      const [next, found] = (replies.length > 1 ? (replies[2] as Value[])[0] : replies[0]) as [
        string,
        string[],
      ];
      for (const member of found) seen.add(member);
      cursor = next;
      expect(Number(cursor)).toBeLessThan(2 ** 31);
    } while (cursor !== '0');
    expect(await stack.direct.call('TYPE', 'ns:big')).toBe('set');
    expect(seen.size).toBe(members.length);
  });
});

describe.for(SUBJECTS)('$name', ({ name, scan, prefix, add, remove, unpack }) => {
  const all = numbered(prefix, 3400);
  const [lasting, passing] = [all.slice(0, 400), all.slice(400)];
  const slice = (names: string[], page: number, size: number) => names.slice(page * size, (page + 1) * size);

  /** Takes each page from the other proxy, and calls `disturb` between pages. */
  async function expectWholeScan(disturb: (writer: WireClient, page: number) => Promise<unknown>) {
    const clients = [await stack.client(0), await stack.client(1)];
    const seen = new Set<string>();
    let cursor = '0';
    let page = 0;
    do {
      const [next, entries] = await clients[page % 2].call<[string, string[]]>(...scan, cursor, 'COUNT', 20);
      // Clients parse cursors into doubles.
      expect(next).toBe(String(Number(next)));
      for (const entry of entries.filter((_, at) => name !== 'HSCAN' || at % 2 === 0)) seen.add(entry);
      cursor = next;
      await disturb(clients[0], page);
      expect(++page).toBeLessThan(5000);
    } while (cursor !== '0');
    const known = new Set([...all, LONG]);
    expect(
      lasting.filter((entry) => !seen.has(entry)),
      'missed',
    ).toEqual([]);
    expect(
      [...seen].filter((entry) => !known.has(entry)),
      'invented',
    ).toEqual([]);
    expect(page, 'pages').toBeGreaterThan(3);
  }

  async function fill(names: string[]) {
    await (await stack.client()).call(...add(names));
    await expectPacked(stack.direct, [name === 'SCAN' ? names[0] : 'ns:big']);
  }

  test('misses nothing while shards split', async () => {
    await fill(lasting);
    await expectWholeScan(
      async (writer, page) => page < 30 && writer.call(...add(slice(passing, page, 100))),
    );
  });

  test('misses nothing while shards merge', async () => {
    await fill(all);
    await expectWholeScan(
      async (writer, page) => page < 20 && writer.call(...remove(slice(passing, page, 150))),
    );
  });

  test('misses nothing while shards split and merge in turn', async () => {
    await fill(lasting);
    await expectWholeScan(
      async (writer, page) => page < 16 && writer.call(...(page % 2 ? remove : add)(passing.slice(0, 1200))),
    );
  });

  test('misses nothing while entries outgrow their shards and fit again', async () => {
    await fill(lasting);
    await expectWholeScan((writer, page) => writer.call(...add(lasting, page % 4 < 2 ? LONG : undefined)));
  });

  test('misses nothing while entries turn plain', async () => {
    await fill(lasting);
    await expectWholeScan(async (writer, page) => page === 2 && writer.pipeline(unpack(lasting)));
  });

  test('misses nothing while compaction takes in plain entries', async () => {
    await stack.direct.call(...add(lasting));
    await expectWholeScan(async (_, page) => page === 2 && stack.compact());
  });

  test('misses nothing while compaction changes the layout', async () => {
    await fill(all);
    await expectWholeScan(async (_, page) => page === 2 && stack.compact());
  });

  test('applies its options, and refuses bad ones as Redis does', async () => {
    const twin = await stack.twin();
    await twin.check(add(lasting), ['SET', 'outside', 1]);
    for (const options of [
      ['MATCH', '*1?'],
      ['COUNT', 1],
      ['TYPE', 'string'],
      ['TYPE', 'unheard of'],
      ['COUNT', 0],
      ['MATCH'],
      ['COUNT', 'x'],
    ]) {
      await twin.checkScan(scan, options);
    }
    await twin.check([...scan, 'cursor'], [...scan, '18446744073709551616']);
  });
});

test('SCAN gives each wanted key once from pages, stubs and lanes of very different sizes', () =>
  withStack({ proxies: 1, args: TINY_SHARDS }, async (own) => {
    const twin = await own.twin();
    const named = (stem: string, count: number) => numbered(`ns:${stem}-`, count).map((key) => `${key}.`);
    const records = RECORDS.flatMap(({ type, create: [name, , ...words] }) =>
      named(type, 12).map((key): Command => [name, key, ...words]),
    );
    const paged = numbered('ns:%d:', 4000);
    await twin.check(['MSET', ...pairs(paged)], ...records);
    await own.compact();
    const [expiring, expired] = [named('session', 700), named('gone', 5)];
    await twin.check(
      ...[...expiring, ...expired].map((key) => ['SET', key, 'x', 'EX', 5000]),
      ...RECORDS.map(({ type }) => ['EXPIRE', `ns:${type}-1.`, 5000]),
      ...expiring.slice(0, 3).map((key) => ['APPEND', key, 'y']),
    );
    await expectPacked(own.direct, [paged[7], 'ns:hash-1.', 'ns:list-2.', expiring[3], ...expired]);
    expect((await physicalKeys(own.direct)).filter((key) => /p\d:\d+$/.test(key))).not.toEqual([]);
    await twin.check(...expired.map((key) => ['PEXPIRE', key, 1]));
    for (const side of [twin.subject, own.reference])
      await expect.poll(() => side.call('EXISTS', ...expired)).toBe(0);
    const filters = [[], ['MATCH', '*-1*.'], ['MATCH', 'ns:%d:5?'], ['MATCH', 'ns:s*', 'TYPE', 'set']];
    for (const filter of [...filters, ...RECORDS.map(({ type }) => ['TYPE', type])]) {
      const [, expected] = await own.reference.call<[string, string[]]>('SCAN', 0, 'COUNT', 1e5, ...filter);
      const found: string[] = [];
      let cursor = '0';
      do {
        const [next, page] = await twin.subject.call<[string, string[]]>('SCAN', cursor, ...filter);
        found.push(...page);
        cursor = next;
      } while (cursor !== '0');
      expect(expected.length).toBeGreaterThan(0);
      expect(found.sort(), filter.join(' ')).toEqual(expected.sort());
    }
  }));

test('HSCAN misses nothing when a transaction makes the hash anew', () =>
  withStack({ proxies: 1 }, async (own) => {
    const client = await own.client();
    const fields = numbered('f', 5000);
    // Most fields stay in the remainder, where the scan is when the hash gets a store that has none there.
    await own.direct.call('HSET', 'ns:big', ...pairs(fields));
    await client.call('HSET', 'ns:big', 'f0', 7);
    const refill = [...batchesOf(fields, 100)].map((some) => ['HSET', 'ns:big', ...pairs(some)]);
    const seen = new Set<string>();
    let cursor = '0';
    do {
      const [next, items] = await client.call<[string, string[]]>('HSCAN', 'ns:big', cursor, 'COUNT', 100);
      for (const item of items) seen.add(item);
      if (seen.size > 1500 && refill.length > 0)
        await client.callAll([['MULTI'], ['DEL', 'ns:big'], ...refill.splice(0), ['EXEC']]);
      cursor = next;
    } while (cursor !== '0');
    expect(fields.filter((field) => !seen.has(field))).toEqual([]);
  }));

/** Returns the entries that a whole scan has not given. `disturb` runs after each page but the last. */
async function missedBy(
  client: WireClient,
  scan: Command,
  entries: string[],
  disturb: (seen: Set<string>) => unknown,
) {
  const seen = new Set<string>();
  for (let cursor = '0'; ; ) {
    const [next, page] = await client.call<[string, string[]]>(...scan, cursor, 'COUNT', 20);
    for (const entry of page) seen.add(entry);
    if (next === '0') return entries.filter((entry) => !seen.has(entry));
    await disturb(seen);
    cursor = next;
  }
}

test('SCAN misses no key whose stub Redis has evicted', () =>
  withStack({ proxies: 1, args: [...TINY_SHARDS, '--maxmemory-policy', 'allkeys-lru'] }, async (own) => {
    const [client, keys] = [await own.client(), numbered('ns:', 400)];
    await client.call('MSET', ...pairs(keys));
    await untilPacked(own, keys);
    let evicted = 0;
    // The first packed key shows that the scan is past the plain ones.
    const missed = await missedBy(client, ['SCAN'], keys, async (seen) => {
      if (seen.size === 0 || evicted > 0) return;
      await client.pipeline(keys.map((key) => ['APPEND', key, '']));
      const stubs = (await physicalKeys(own.direct)).filter((key) => /^.{14}s\d+$/.test(key));
      evicted = await own.direct.call<number>('DEL', ...stubs);
    });
    expect(evicted).toBeGreaterThan(10);
    expect(missed).toEqual([]);
  }));

test('scans that are under way when eject ends miss nothing', () =>
  withStack({ proxies: 1 }, async (own) => {
    const [client, keys, fields] = [await own.client(), numbered('ns:k', 2000), numbered('f', 2000)];
    await client.callAll([
      ['MSET', ...pairs(keys)],
      ['HSET', 'ns:hash', ...pairs(fields)],
      ['SADD', 'ns:set', ...fields],
    ]);
    await untilPacked(own, [...keys, 'ns:hash', 'ns:set']);
    const scans: [Command, string[]][] = [
      [['SCAN'], keys],
      [['HSCAN', 'ns:hash'], fields],
      [['SSCAN', 'ns:set'], fields],
    ];
    const inScript = scans.map(([scan, entries]): [Command, string[]] => [
      ['EVAL', 'return redis.call(unpack(ARGV))', 0, ...scan],
      entries,
    ]);
    const all = [...scans, ...inScript];
    const halfway = new Set<Command>();
    const ejected = vi
      .waitFor(() => expect(halfway.size).toBe(all.length), { timeout: 45_000 })
      .then(async () => {
        reload(own.proxies[0], { namespaces: [] });
        expect(await runCli(['eject', '--upstream', own.redis.url, 'ns:*'])).toMatchObject({ code: 0 });
        await expect.poll(() => client.call('SHARDLET', 'STATUS')).not.toContain('ns:*');
      });
    const missed = all.map(async ([scan, entries]) =>
      missedBy(await own.client(), scan, entries, (seen) => seen.size > 1000 && halfway.add(scan) && ejected),
    );
    expect((await Promise.all(missed)).map(({ length }) => length)).toEqual(all.map(() => 0));
    expect(await physicalKeys(own.direct)).toEqual([]);
  }));
