import { expect, test } from 'vitest';
import { ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { isErrorText, times } from '../faults/helpers.js';
import { account, document } from '../support/documents.js';
import { SEQUENCES } from '../support/sequences.js';
import type { Command } from '../support/wire.js';

const MAXMEMORY = 6 * 2 ** 20;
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
/** As Sidekiq adds a job. */
const inTransaction = (write: Command): Command[] => [
  ['MULTI'],
  ['SADD', 'user:queues', 'default'],
  write,
  ['EXEC'],
];

test.for([
  { ...LIST, send: inTransaction },
  { ...SORTED_SET, send: (write: Command) => [write] },
])(
  'under noeviction, a $type of four times maxmemory loads and drains with no error',
  async ({ add, take, send }) => {
    const redis = await ownRedis('--maxmemory', String(MAXMEMORY));
    const client = await ownClient((await ownProxy(redis.url)).port);
    const [key, bulk] = ['user:queue', 10];
    const count = Math.ceil((4 * MAXMEMORY) / document(0).length / 100) * 100;

    for (let first = 0; first < count; first += 10 * bulk) {
      const writes = times(10, (at) => send(add(key, first + at * bulk, bulk, document))).flat();
      const errors = (await client.callAll(writes)).flat().filter(isErrorText);
      expect(errors.slice(0, 1), `from ${first} of ${count}`).toEqual([]);
    }
    for (let first = 0; first < count; first += 100) {
      const taken = [await client.call(...take(key, 100))]
        .flat()
        .filter((item) => !/^\d+$/.test(String(item)));
      expect(taken).toEqual(times(100, (at) => document(first + at)));
    }
    expect(await client.call('EXISTS', key)).toBe(0);
  },
);
