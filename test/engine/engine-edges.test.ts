import { expect, test } from 'vitest';
import { ownClient, ownProxy, ownRedis, ownRelay } from '../faults/fixtures.js';
import {
  compactNow,
  expectHeld,
  expectUndamaged,
  HOLDERS,
  orderOf,
  pagesIn,
  pairsOf,
  write,
} from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { callsOf, figureOf } from '../support/figures.js';
import { asMember, editState, manifestOf, partsOf } from '../support/maintenance.js';
import { expectPacked, physicalKeys } from '../support/physical.js';
import { withStack } from '../support/stack.js';
import { type Command, encode, type WireClient } from '../support/wire.js';

const [STRINGS, HASH] = HOLDERS;
const ONE = { proxies: 1 };

/** Returns once the engine has heard of the change. */
async function configure(direct: WireClient, name: string, value: string | number): Promise<void> {
  expect(await direct.call('CONFIG', 'SET', name, value)).toBe('OK');
  const before = await callsOf(direct, 'config\\|get');
  await expect.poll(() => callsOf(direct, 'config\\|get')).toBeGreaterThan(before + 1);
}

test('the engine forgets stores that it has made', () =>
  withStack({ ...ONE, args: ['--hash-max-listpack-entries', '2'] }, async ({ client, direct }) => {
    const proxy = await client();
    const sizes: number[] = [];
    for (let round = 0; round < 8; round++) {
      await proxy.pipeline(pairsOf(4000, (id) => [id, '']).map(([id]) => ['HSET', `ns:${id}`, ...'a1b2c3']));
      await proxy.call('FLUSHALL');
      sizes.push(await figureOf(direct, 'used_memory_vm_functions'));
    }
    expect(Math.max(...sizes), String(sizes)).toBeLessThan(10 * 2 ** 20);
  }));

test('a new counter past 2^53 is exact while keyspace events are on', () =>
  withStack({ ...ONE, args: ['--notify-keyspace-events', 'KEA'] }, async ({ twin }) => {
    await (await twin()).check(
      ['INCRBY', 'ns:a', '9007199254740993'],
      ['INCRBY', 'ns:b', '9223372036854775807'],
      ['DECRBY', 'ns:c', '9007199254740993'],
      ['BITFIELD', 'ns:d', 'INCRBY', 'i64', 0, '9007199254740993'],
    );
  }));

test.for(['9007199254740993', '4611686018428000001', '9223372036853999999', '9223372036854775807'])(
  'an expiry of %s is exact after packing and unpacking',
  (time) =>
    withStack(ONE, async (stack) => {
      const { client, direct } = stack;
      const proxy = await client();
      const keys = ['ns:string', 'ns:small', 'ns:big'];
      const exactly = async (from: WireClient) =>
        (await from.pipeline(keys.map((key) => ['PEXPIRETIME', key]))).map(({ value }) => value);
      await proxy.pipeline([
        ['SET', 'ns:string', 'text'],
        ['HSET', 'ns:small', 'field', 'value'],
        ['HSET', 'ns:big', ...pairsOf(2000, (id) => [id, id]).flat()],
        ['SHARDLET', 'PACK'],
        ...keys.map((key) => ['PEXPIREAT', key, time]),
      ]);
      expect(await direct.call('TYPE', 'ns:big')).toBe('stream');
      await proxy.call('COPY', 'ns:big', 'copy');
      expect(await direct.call('TYPE', 'ns:big')).toBe('hash');
      expect(await exactly(direct)).toEqual([time, time, time]);

      await proxy.call('SHARDLET', 'PACK', ...keys);
      await compactNow(stack);
      expect(await direct.call('TYPE', 'ns:big')).toBe('stream');
      expect(await exactly(direct)).toEqual([time, time, time]);
      expect(await exactly(proxy)).toEqual([time, time, time]);

      // Only the engine answers a tracking client or a transaction, and a write that follows must not show.
      const reads = keys.map((key) => ['PEXPIRETIME', key]);
      const tracking = await client(0, 3);
      await tracking.call('CLIENT', 'TRACKING', 'ON');
      expect(await exactly(tracking)).toEqual([time, time, time]);
      const [executed] = (await proxy.pipeline([['MULTI'], ...reads, ['EXEC']])).slice(-1);
      expect(executed.value.map(({ value }) => value)).toEqual([time, time, time]);
      const mixed = await proxy.pipeline(
        keys.flatMap((key, at) => [['SET', 'ns:other', at], reads[at], ['DEL', 'ns:other'], ['DEL', key]]),
      );
      expect(mixed.map(({ value }) => value)).toEqual(keys.flatMap(() => ['OK', time, '1', '1']));
      const write = ['SET', 'ns:string', 'text', 'PXAT', time];
      const replaced = [write, reads[0], ['SET', 'ns:other', 'text'], ['SET', 'ns:string', 'text']];
      expect((await proxy.pipeline(replaced)).map(({ value }) => value)).toEqual(['OK', time, 'OK', 'OK']);
      const [together] = (await proxy.pipeline([['MULTI'], ...replaced, ['EXEC']])).slice(-1);
      expect(together.value.map(({ value }) => value)).toEqual(['OK', time, 'OK', 'OK']);
    }),
);

test('a far expiry gives an error, and no rounded number, if its key goes between the two reads', async () => {
  const redis = await ownRedis();
  const relay = await ownRelay(redis.port);
  const proxy = await ownProxy(relay.url, { namespaces: ['ns:*'] });
  const [client, direct] = [await ownClient(proxy.port), await ownClient(redis.port)];
  await direct.call('SET', 'ns:far', 'text', 'PXAT', '9007199254740993');
  // Only the engine answers a tracking client.
  await client.call('HELLO', 3);
  await client.call('CLIENT', 'TRACKING', 'ON', 'OPTIN');
  const read = ['PEXPIRETIME', 'ns:far'];
  relay.interrupt(encode(read), async () => {
    // Once Redis has answered this, it has also run the call that the relay has delivered.
    await direct.call('PING');
    await direct.call('DEL', 'ns:far');
  });
  expect(await client.call(...read)).toMatch(/the key changed while its expiry was read/);
  expect(await client.call(...read)).toBe(-2);
});

test('a hash of large values is not read whole when it grows', () =>
  withStack(ONE, async ({ client, direct }) => {
    const proxy = await client();
    const writes = pairsOf(129, (id) => [id, 'x'.repeat(50_000)]).map((pair) => HASH.write(...pair));
    await proxy.pipeline(writes);
    expect(await callsOf(direct, 'rename')).toBe(0);
  }));

test('random picks from nearly empty pages read them a bounded number of times', () =>
  withStack(ONE, async (stack) => {
    const proxy = await stack.client();
    const pairs = pairsOf(100_000, (id) => [id, id % 7]);
    await proxy.call('HSET', 'ns:hash', 'a', 'b');
    await stack.direct.send(...(['HSET', 'ns:hash'] as Command).concat(pairs.slice(0, 50_000).flat()));
    await stack.direct.send(...(['HSET', 'ns:hash'] as Command).concat(pairs.slice(50_000).flat()));
    await compactNow(stack);
    const slices = (await pagesIn(stack.direct)).length * 16;
    expect(slices).toBeGreaterThan(300);
    await proxy.send('HDEL', 'ns:hash', ...pairs.slice(200, 50_000).map(([field]) => field));
    await proxy.send('HDEL', 'ns:hash', ...pairs.slice(50_000).map(([field]) => field));
    const before = await callsOf(stack.direct, 'getrange');
    expect(new Set(await proxy.call<string[]>('HRANDFIELD', 'ns:hash', 25)).size).toBe(25);
    expect((await callsOf(stack.direct, 'getrange')) - before).toBeLessThan(3 * slices);
  }));

test('chunks leave with their entry after the limit on values is raised', () =>
  withStack({ ...ONE, args: ['--hash-max-listpack-value', '32'] }, async (stack) => {
    const proxy = await stack.client();
    const pairs = pairsOf(4000, (id) => [id, `${'word '.repeat(7)}${id % 3}`]);
    await write(proxy, STRINGS, pairs);
    await configure(stack.direct, 'hash-max-listpack-value', 64);
    await compactNow(stack);
    expect(await pagesIn(stack.direct)).not.toEqual([]);
    await expectHeld(proxy, STRINGS, pairs);
  }));

test('nothing is packed where no hash is compact', () =>
  withStack({ ...ONE, args: ['--hash-max-listpack-entries', '0'] }, async ({ client, direct }) => {
    const proxy = await client();
    await write(
      proxy,
      STRINGS,
      pairsOf(2000, (id) => [id, id]),
    );
    expect((await physicalKeys(direct)).length).toBeLessThan(5);
  }));

test('compaction dissolves pages once eviction could take their list', () =>
  withStack(ONE, async (stack) => {
    const proxy = await stack.client();
    const pairs = pairsOf(4000, (id) => [id, id % 7]);
    await write(proxy, STRINGS, pairs);
    await compactNow(stack);
    await partsOf(stack.direct, 'ns:*', 'd');
    await configure(stack.direct, 'maxmemory-policy', 'allkeys-lru');
    await compactNow(stack);
    const lists = (await physicalKeys(stack.direct)).filter((key) => /^.{14}d\d$/.test(key));
    await stack.direct.callAll(lists.map((key) => ['DEL', key]));
    expect(await proxy.call('GET', 'ns:8')).toBe('1');
    expect(await proxy.call<string[]>('KEYS', '*')).toHaveLength(pairs.length);
  }));

test('an unpacking that meets a damaged shard loses nothing of the others', () =>
  withStack(ONE, async ({ client, direct, pack }) => {
    const proxy = await client();
    const pairs = pairsOf(800, (id) => [`field-${id}`, id]);
    await write(proxy, HASH, pairs);
    await pack();
    const shard = (await partsOf(direct, 'ns:hash', 'a')).at(-1) as string;
    await direct.callAll([
      ['RENAME', shard, 'aside'],
      ['SET', shard, 'damage'],
    ]);
    expect(await proxy.call('COPY', 'ns:hash', 'copy')).toMatch(/^-/);
    await direct.call('RENAME', 'aside', shard);
    expect(await proxy.call('HLEN', 'ns:hash')).toBe(pairs.length);
    await expectHeld(proxy, HASH, pairs);
  }));

test('expired strings that need a dropped table do not stop an audit', () =>
  withStack({ proxies: 0 }, async (stack) => {
    const { direct, redis } = stack;
    const random = new Random(1);
    const orders = pairsOf(2000, (id) => [`ns:${id}`, orderOf(random)]);
    await direct.pipeline(orders.map((pair, at) => ['SET', ...pair, 'EX', at % 2 ? 1000 : 5000]));
    await compactNow(stack);
    const script = "return cmsgpack.unpack(redis.call('HGET', KEYS[1], 'state')).tables[1]";
    const replaces = await direct.call('EVAL', script, 1, await manifestOf(direct, 'ns:*'));
    await editState(direct, 'ns:*', 'state.epoch, state.lanes.x.due = state.epoch - 2e6, 0');
    await asMember(redis.url, ['ns:*'], async (member) => {
      const step = (name: string, request: object) =>
        member.engines[0].call(`maintenance.${name}`, {
          pattern: 'ns:*',
          ...request,
        });
      let { next } = await step('refine.setTable', { replaces });
      expect(next).toBe(0);
      while (next !== undefined) ({ next } = await step('recode.step', { from: next }));
      await expectUndamaged(member);
      await direct.call('CONFIG', 'SET', 'notify-keyspace-events', 'KEA');
      await member.sync();
      let removed = 0;
      for (let merging: boolean | undefined; !merging; ) {
        const work = await step('audit.lane', { lane: 'x' });
        [merging, removed] = [work.merging || work.done, removed + work.removed];
      }
      expect(removed).toBe(1000);
    });
  }));

test('a script reads a packed key while Redis refuses writes', () =>
  withStack(ONE, async ({ twin, pack, direct, reference }) => {
    const both = await twin();
    await both.check(['SET', 'ns:key', 'value']);
    await pack();
    await expectPacked(direct, ['ns:key']);
    for (const redis of [direct, reference]) await redis.call('CONFIG', 'SET', 'min-replicas-to-write', 1);
    const [value] = await both.check(
      ['EVAL', "return redis.call('GET', KEYS[1])", 1, 'ns:key'],
      ['EVAL', "#!lua flags=no-writes\nreturn redis.call('GET', KEYS[1])", 1, 'ns:key'],
      ['EVAL', "return {redis.pcall('SET', KEYS[1], 1)}", 1, 'ns:key'],
    );
    expect(value).toBe('value');
  }));

test('a hash keeps its order where Redis keeps long values in a listpack', () =>
  withStack({ ...ONE, args: ['--hash-max-listpack-value', '1000'] }, async ({ client, pack, direct }) => {
    const proxy = await client();
    const pairs = ['z', 'long '.repeat(60), 'a', 'short', 'm', '1'];
    await proxy.call('HSET', 'ns:hash', ...pairs);
    await pack();
    await expectPacked(direct, ['ns:hash']);
    expect(await proxy.call('HGETALL', 'ns:hash')).toEqual(pairs);
  }));
