import { expect, onTestFinished, test, vi } from 'vitest';
import { Backlog } from '../../dist/links/backlog.js';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { isErrorText, times } from '../faults/helpers.js';
import { Random } from '../support/differential/random.js';
import { account, document } from '../support/documents.js';
import { figureOf } from '../support/figures.js';
import { SEQUENCES } from '../support/sequences.js';
import { REDIS_SERVER, versionOf } from '../support/servers.js';
import type { Command } from '../support/wire.js';

/** Where Lua's heaps count as used memory, those of the library and of a script take up to 10 MB more. */
const MAXMEMORY = (/^Redis server v=(7\.4|8)\./.test(versionOf(REDIS_SERVER)) ? 16 : 6) * 2 ** 20;
const PIPELINE = 5000;

const KINDS: Record<string, { write(id: number, version: number): Command; read(id: number): Command }> = {
  documents: {
    write: (id, version) => ['SET', `user:${id}`, document(id, version)],
    read: (id) => ['GET', `user:${id}`],
  },
  hashes: {
    write: (id, version) => ['HSET', `user:${id}`, ...Object.entries(account(id, version)).flat()],
    read: (id) => ['HMGET', `user:${id}`, ...Object.keys(account(id))],
  },
};

test.each(Object.keys(KINDS))(
  'under noeviction, %s of four times maxmemory load and are all updated with no error',
  async (kind) => {
    const { write, read } = KINDS[kind];
    const redis = await ownRedis('--maxmemory', String(MAXMEMORY));
    const proxy = await ownProxy(redis.url, { backgroundCompaction: true });
    const [client, direct] = await Promise.all([ownClient(proxy.port), ownClient(redis.port)]);

    await direct.call(...write(1000, 0));
    const count = Math.ceil(
      (4 * MAXMEMORY) / (await direct.call<number>('MEMORY', 'USAGE', 'user:1000', 'SAMPLES', 0)),
    );
    await direct.call(...write(1000, 1));
    const expected = await direct.call(...read(1000));
    await direct.call('DEL', 'user:1000');

    for (const version of [0, 1]) {
      for (let first = 0; first < count; first += PIPELINE) {
        const writes = times(Math.min(PIPELINE, count - first), (at) => write(first + at, version));
        const errors = (await client.callAll(writes)).filter((reply) => String(reply).startsWith('-'));
        expect(errors.slice(0, 1), `version ${version} from ${first}`).toEqual([]);
      }
    }
    expect(await client.call('DBSIZE')).toBe(count);
    expect(await client.call(...read(1000))).toEqual(expected);
  },
);

const [LIST, SORTED_SET] = SEQUENCES;
/** As BullMQ writes a job. */
const undeclared = (write: Command): Command => [
  'EVAL',
  'return redis.call(unpack(ARGV))',
  1,
  'user:meta',
  ...write,
];

test.for([
  { ...SORTED_SET, by: 'transactions', send: (write: Command) => [['MULTI'], write, ['EXEC']] },
  { ...LIST, by: 'commands', send: (write: Command) => [write] },
  { ...LIST, by: 'a script that does not declare it', send: (write: Command) => [undeclared(write)] },
])(
  'under noeviction, a $type of four times maxmemory is loaded by $by, and drains with no error',
  async ({ add, take, send }) => {
    const redis = await ownRedis('--maxmemory', String(MAXMEMORY));
    const client = await ownClient((await ownProxy(redis.url)).port);
    const [key, bulk] = ['user:queue', 20];
    // Long entries that are much alike take little time to code.
    const entry = (id: number) => `job ${id} ${account(0).footer.repeat(5)}`;
    const firsts = times(Math.ceil((4 * MAXMEMORY) / entry(0).length / bulk), (at) => at * bulk);

    const replies = await client.callAll(firsts.flatMap((first) => send(add(key, first, bulk, entry))));
    expect(replies.flat().find(isErrorText)).toBeUndefined();
    for (const first of firsts) {
      const taken = [await client.call(...take(key, bulk))].flat();
      const entries = taken.filter((item) => !/^\d+$/.test(String(item)));
      expect(entries).toEqual(times(bulk, (at) => entry(first + at)));
    }
    expect(await client.call('EXISTS', key)).toBe(0);
  },
);

/** A backlog that is over its budget, on a clock that the test moves. */
function fullBacklog() {
  const free = 16 * 2 ** 20;
  const view = { maxMemory: 2 * free, usedMemory: free, eviction: 'none', packing: ['user:*'] };
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const backlog = new Backlog({ view });
  backlog.onDue = () => {};
  backlog.noteMemory();
  const write = (share: number) => backlog.noteGrowth(0, 'user:queue', share * free);
  write(0.3);
  expect(backlog.isFull).toBe(true);

  async function secondsOfWaiting(): Promise<number> {
    const start = Date.now();
    const end = backlog.waitForRoom().then(Date.now);
    await vi.runAllTimersAsync();
    return ((await end) - start) / 1000;
  }
  return { backlog, write, secondsOfWaiting };
}

test('after ten seconds of slow packing, writers may add a quarter of the free memory, and then wait again', async () => {
  const { backlog, write, secondsOfWaiting } = fullBacklog();
  let finish = () => {};
  const packing = backlog.take(1, async () => {
    await new Promise<void>((resolve) => {
      finish = resolve;
    });
    return { packed: 1, incompressible: 0 };
  });
  expect(await secondsOfWaiting()).toBe(10);
  write(0.2);
  expect(backlog.isFull).toBe(false);
  write(0.1);
  expect(backlog.isFull).toBe(true);
  finish();
  await packing;
  expect(backlog.isFull).toBe(true);
});

test('writers go on after a second if packing gets nowhere', async () => {
  const { backlog, write, secondsOfWaiting } = fullBacklog();
  expect(await secondsOfWaiting()).toBe(1);
  write(0.5);
  expect(backlog.isFull).toBe(false);
});

const ANY_KEY = "return redis.call('HSET', KEYS[1], ARGV[1], 'text') + redis.call('EXISTS', ARGV[1])";

test.for<[string, Command[]]>([
  ['a script that may reach other keys', [['EVAL', ANY_KEY, 1, 'user:page', 'title']]],
  ['a move to a big list', [['LMOVE', 'user:pages', 'user:queue', 'RIGHT', 'RIGHT']]],
  [
    'a transaction that adds to a big list',
    [
      ['MULTI'],
      ['HSET', 'user:page', 'title', 'text'],
      ...times(3, (id) => ['RPUSH', 'user:queue', id]),
      ['EXEC'],
    ],
  ],
])('%s does not wait for the packing of a key that it has just had unpacked', async ([, commands]) => {
  const [redis, oracle] = await Promise.all([ownRedis(), ownRedis()]);
  const proxy = await ownProxy(redis.url, { backgroundCompaction: true });
  const [client, direct, reference] = await Promise.all(
    [proxy, redis, oracle].map(({ port }) => ownClient(port)),
  );
  const random = new Random(1);
  const page = times(88_000, () => random.below(1e4)).join(' ');
  const data: Command[] = [
    ['HSET', 'user:page', 'body', page],
    ['RPUSH', 'user:pages', page, 'last'],
    ['RPUSH', 'user:queue', ...times(6000, (id) => `job ${id}`)],
  ];
  const toTrainOn = times(100, (id) => [
    ['HSET', `user:page${id}`, 'body', page.slice(0, 1000 + id)],
    ['RPUSH', `user:pages${id}`, page.slice(0, 1000 + id), 'last'],
  ]).flat();
  await Promise.all([client.callAll([...toTrainOn, ...data]), reference.callAll(data)]);
  await expect
    .poll(async () => {
      await client.call('SHARDLET', 'PACK');
      return direct.callAll(data.map(([, key]) => ['TYPE', key]));
    })
    .toEqual(['none', 'none', 'stream']);
  // The proxy takes each long key for over a megabyte once it is unpacked, which is more than may then wait to be packed.
  const used = await figureOf(direct, 'used_memory');
  await client.call('CONFIG', 'SET', 'maxmemory', used + 4 * 2 ** 20);
  expect(await client.callAll(commands)).toEqual(await reference.callAll(commands));
});
