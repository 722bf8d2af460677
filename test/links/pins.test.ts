// No command runs on a namespace's key as it is, unless the engine has the key pinned. And every pin is given back.

import { expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis, untilBlocked } from '../faults/fixtures.js';
import { figureOf } from '../support/figures.js';
import { expectPacked } from '../support/physical.js';
import { bigHash, numbered, RECORD_KEYS, RECORDS } from '../support/samples.js';
import { untilPacked, useRecordStack, whileRepeating } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const stack = useRecordStack();

const READS = RECORDS.map(({ read }) => read);
const WRITES = RECORDS.map(({ write }) => write);

test.for([
  ['SELECT', 'SELECT 1; INCR ns:n; SELECT 0; INCR ns:n'],
  ['SWAPDB', 'SWAPDB 0 1'],
  ['SWAPDB in a transaction', 'MULTI; INCR ns:n; SWAPDB 0 1; INCR ns:n; EXEC'],
  ['MOVE', 'DEL ns:n; SELECT 1; MOVE ns:n 0; SELECT 0'],
  ['COPY', 'SELECT 1; COPY ns:n ns:n DB 0 REPLACE; SELECT 0'],
  ['RENAME', 'RENAME ns:other ns:n'],
  ['RENAME of a big hash', 'RENAME ns:big ns:n; HINCRBY ns:n f1 1'],
  ['FLUSHALL', 'FLUSHALL; SET ns:n 7'],
])('a pinned key stays right through %s on another proxy', async ([, text]) => {
  await stack.b.check(...lines('SELECT 1; SET ns:n 100; SELECT 0; SET ns:other 50'), bigHash('ns:big'));
  await stack.a.check(['INCR', 'ns:n']);
  await stack.b.check(...lines(text));
  await stack.a.check(...lines('INCR ns:n; HINCRBY ns:n f1 1; TYPE ns:n'));
  await stack.b.checkDatabase();
});

test('a pipeline keeps its order across pinned keys, the engine and silenced replies', async () => {
  const round =
    lines(`SET ns:n 1; GET ns:n; INCR ns:n; GET ns:n; DEL ns:n; INCR ns:n; MGET ns:n ns:small-string
    CLIENT REPLY SKIP; GET ns:small-string; GET ns:small-string; RENAME ns:n ns:m; INCR ns:m; GET ns:n`);
  const commands = [...round, ...READS, ...WRITES.slice(1), ...READS];
  const run = (open: typeof stack.client) =>
    open().then(async (client) => {
      const replies = [];
      for (let turn = 0; turn < 60; turn++) {
        client.write(...commands);
        replies.push(await client.readMany(commands.length - 2));
      }
      return replies;
    });
  await whileRepeating(stack.pack, async () => void (await stack.compare(run)));
});

test('a write that a pause has held up finds its key, though packing has been asked for since', async () => {
  await stack.direct.call('CLIENT', 'PAUSE', 20_000, 'WRITE');
  const writing = stack.a.check(...WRITES);
  await untilBlocked(stack.direct);
  await stack.b.check(...READS);
  const packing = stack.pack();
  await stack.direct.call('CLIENT', 'UNPAUSE');
  await Promise.all([writing, packing]);
  await stack.b.checkDatabase();
});

test.for<Command>([
  ['MOVE', 'ns:small-list', 9_999_999_999],
  ['COPY', 'ns:small-list', 'ns:small-set', 'DB', 2 ** 32],
  ['MOVE', 'ns:small-list', 16],
  ['BLPOP', 'ns:small-list', 'soon'],
  ['EVAL', 'error("no")', 1, 'ns:small-list'],
  ['EVAL_RO', "redis.call('LLEN', 'ns:small-list') error('no')", 0],
])('%s %s %s fails as on Redis, and leaves no pin', async (command) => {
  await stack.a.check(command, ['MULTI'], command, ['EXEC']);
  await untilPacked(stack, RECORD_KEYS);
});

test.for([
  'WATCH ns:small-list',
  'WATCH ns:small-list; MULTI; LLEN ns:small-list',
  'BLMOVE ns:none ns:small-list LEFT LEFT 0',
])('a client that leaves after %s leaves no pin', async (text) => {
  const client = await stack.client();
  client.write(...lines(text));
  await expect.poll(() => stack.direct.call('EXISTS', 'ns:small-list')).toBe(1);
  client.socket.resetAndDestroy();
  await untilPacked(stack, RECORD_KEYS);
});

test('a key that is named twice survives its hold, in a cache that has evicted and has a tracking client', async () => {
  const redis = await ownRedis('--maxmemory-policy', 'volatile-lru');
  const direct = await ownClient(redis.port);
  await direct.callAll(lines('SET victim 1 EX 1000; CONFIG SET maxmemory 1; PING; CONFIG SET maxmemory 1gb'));
  expect(await figureOf(direct, 'evicted_keys')).toBe(1);
  const { port } = await ownProxy(redis.url, { backgroundCompaction: false });
  const [client, tracker] = [await ownClient(port), await ownClient(port)];
  await client.callAll(lines('SET user:k value; SHARDLET PACK'));
  await tracker.callAll(lines('HELLO 3; CLIENT TRACKING ON'));
  await expectPacked(direct, ['user:k']);
  const replies = await client.callAll(lines('COPY user:k user:k DB 2; GET user:k; SELECT 2; GET user:k'));
  expect(replies).toEqual([1, 'value', 'OK', 'value']);
});

test("a restricted user's script runs on a hash that is big and still plain", async () => {
  for (const redis of [stack.direct, stack.reference]) await redis.call(...bigHash('ns:big'));
  await stack.a.check(...lines('ACL SETUSER app on >secret ~ns:* +@all; AUTH app secret'));
  const script = ['EVAL', "return redis.call('HINCRBY', KEYS[1], 'f7', 1)", 1, 'ns:big'];
  expect(await stack.a.check(script, script)).toEqual([8, 9]);
});

test('a pin does not outlive the Redis that gave it', async () => {
  const redis = await ownRedis();
  const proxy = await ownProxy(redis.url, { backgroundCompaction: false });
  // No link of the proxy is left to notice the restart, as this client takes its own with it.
  const early = await ownClient(proxy.port);
  await early.callAll(lines('CLIENT ID; SET user:n 100; SHARDLET PACK'));
  await expectPacked(await ownClient(redis.port), ['user:n']);
  await early.callAll(lines('SAVE; INCR user:n; QUIT'));
  await early.closed;
  const client = await ownClient(proxy.port);
  proxy.signal('SIGSTOP');
  await redis.kill();
  await ownRedis('--port', String(redis.port), '--dir', redis.dir);
  const first = client.call('INCR', 'user:n');
  proxy.signal('SIGCONT');
  const reply = await first.catch(async () => (await ownClient(proxy.port)).call('INCR', 'user:n'));
  expect(reply).toBe(101);
});

test('reads that unpack every key wait for packing, and do not fill Redis', async () => {
  const redis = await ownRedis();
  const [client, direct] = [await ownClient((await ownProxy(redis.url)).port), await ownClient(redis.port)];
  const keys = numbered('user:', 1500);
  const used = () => figureOf(direct, 'used_memory');
  await client.callAll(keys.map((key) => ['SET', key, `${key} is one of many. `.repeat(500)]));
  await client.call('SHARDLET', 'PACK');
  await expectPacked(direct, keys);
  const limit = (await used()) + 5 * 2 ** 20;
  await client.call('CONFIG', 'SET', 'maxmemory', limit);
  let most = 0;
  for (let at = 0; at < keys.length; at += 20) {
    await client.callAll(keys.slice(at, at + 20).map((key) => ['DUMP', key]));
    most = Math.max(most, await used());
  }
  expect(most).toBeLessThan(limit);
});
