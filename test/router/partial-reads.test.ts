// Redis sends a whole record for a read of a part of it, and counts unsent replies towards maxmemory.
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { Random } from '../support/differential/random.js';
import { figureOf } from '../support/figures.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const stack = useStack({ proxies: 1 });

const NO_ROOM = /^-OOM Shardlet: the packed keys that this transaction reads/;
const ROOM = 12 * 2 ** 20;
const IDS = Array.from({ length: 100 }, (_, id) => id);
const KEYS = IDS.flatMap((id) => [`ns:page:${id}`, `ns:text:${id}`]);
/** The records for so many reads take about twice the room. */
const READS = 1200;

/** Each gives a read of the keys with an id, and its reply. The first has a reader of its own, and the second has none. */
const READERS: Record<string, (id: number) => [Command, string | number]> = {
  HGET: (id) => [['HGET', `ns:page:${id}`, 'id'], String(id)],
  GETBIT: (id) => [['GETBIT', `ns:text:${id}`, 0], 0],
};

function readsBy(name: string, count = READS) {
  const pairs = Array.from({ length: count }, (_, index) => READERS[name](index % IDS.length));
  return { commands: pairs.map(([command]) => command), replies: pairs.map(([, reply]) => reply) };
}

async function limit(policy: string, room: number): Promise<void> {
  const most = (await figureOf(stack.direct, 'used_memory')) + room;
  await stack.direct.call('CONFIG', 'RESETSTAT');
  await (await stack.client()).call('CONFIG', 'SET', 'maxmemory-policy', policy, 'maxmemory', most);
}

beforeEach(async () => {
  const random = new Random(1);
  const words = Array.from({ length: 3000 }, () => random.below(1e9).toString(36));
  const text = () => Array.from({ length: 6000 }, () => random.pick(words)).join(' ');
  await (await stack.client()).callAll(
    IDS.flatMap((id) => [
      ['HSET', `ns:page:${id}`, 'id', id, 'body', text()],
      ['SET', `ns:text:${id}`, text()],
    ]),
  );
  await untilPacked(stack, KEYS);
});

afterEach(() => stack.direct.call('CONFIG', 'SET', 'maxmemory', 0, 'maxmemory-policy', 'noeviction'));

describe.each(Object.keys(READERS))('%s of long records, in a cache with little room,', (name) => {
  test('evicts nothing in a pipeline, with or without writes among them', async () => {
    await limit('allkeys-lru', ROOM);
    const client = await stack.client();
    const { commands, replies } = readsBy(name);
    expect(await client.callAll(commands)).toEqual(replies);
    const mixed = commands.flatMap((read, at) => (at % 4 === 0 ? [['SET', 'ns:last', at], read] : [read]));
    expect((await client.callAll(mixed)).filter((reply) => reply !== 'OK')).toEqual(replies);
    expect(await figureOf(stack.direct, 'evicted_keys')).toBe(0);
  });

  test('evicts nothing when many clients send such pipelines', async () => {
    await limit('allkeys-lru', ROOM);
    const clients = await Promise.all(Array.from({ length: 30 }, () => stack.client()));
    const { commands, replies } = readsBy(name, READS / clients.length);
    for (const answered of await Promise.all(clients.map((client) => client.callAll(commands))))
      expect(answered).toEqual(replies);
    expect(await figureOf(stack.direct, 'evicted_keys')).toBe(0);
  });

  test('is refused in a transaction once the room is used up, and the rest of that runs', async () => {
    await limit('allkeys-lru', ROOM);
    const client = await stack.client();
    const { commands, replies } = readsBy(name);
    const queued = [['MULTI'], ...commands, ['INCR', 'ns:count'], ['GET', 'ns:text:0'], ['EXEC']];
    const results = (await client.callAll(queued)).at(-1);
    const answered = results.findIndex((result) => NO_ROOM.test(result));
    expect(answered).toBeGreaterThan(IDS.length);
    for (const [at, reply] of replies.entries())
      if (!NO_ROOM.test(results[at])) expect(results[at]).toBe(reply);
    expect(results.slice(READS)).toEqual([1, await client.call('GET', 'ns:text:0')]);
    expect(await figureOf(stack.direct, 'evicted_keys')).toBe(0);
  });
});

test('a transaction has all its reads answered if they fit, or are few', async () => {
  const client = await stack.client();
  const run = async (count: number) => {
    const { commands, replies } = readsBy('HGET', count);
    expect((await client.callAll([['MULTI'], ...commands, ['EXEC']])).at(-1)).toEqual(replies);
  };
  await run(READS / 2);
  await limit('noeviction', 2 ** 20);
  await run(IDS.length);
});
