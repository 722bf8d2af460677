import { Redis } from 'ioredis';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { replaceLibrary } from '../../dist/engine/client-libraries.js';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { expectPacked } from '../support/physical.js';
import { HOST, runCli, TINY_SHARDS } from '../support/servers.js';
import { usePackedStack } from '../support/stack.js';
import type { Command, Value, WireClient } from '../support/wire.js';

const stack = usePackedStack({ args: TINY_SHARDS });

const LIBRARY = `#!lua name=app
local function relay(_, args) return redis.call(unpack(args)) end
redis.register_function('relay', relay)
redis.register_function{ function_name = 'Peek', callback = relay, flags = { 'no-writes' }, description = 'Reads.' }
redis.register_function{ function_name = 'tidy', callback = relay, flags = { 'allow-oom' } }
redis.register_function('move', function(keys) return redis.call('MOVE', keys[1], 1) end)
redis.register_function('count', function(keys, args) return { #keys, #args } end)
redis.register_function('fail', function() error('no') end)
redis.register_function('echo', function(_, args) redis.call('INCR', 'ns:1') return { err = args[1] } end)`;

/** It reaches Redis in the ways that the short binding does not cover. */
const SLY = `#!lua name=sly
local level, version = redis.LOG_DEBUG + 0, redis.REDIS_VERSION .. ''
redis.register_function('caught', function(_, args) return { pcall(redis.call, unpack(args)) } end)
redis.register_function('global', function(_, args) return _G.redis.call(unpack(args)) end)
redis.register_function('loaded', function(_, args) return loadstring('return redis.call(...)')(unpack(args)) end)`;

const load = (source: string): Command => ['FUNCTION', 'LOAD', 'REPLACE', source];
const reading = (key: string): string =>
  `#!lua name=app\nredis.register_function('read', function() return redis.call('GET', '${key}') end)`;

async function directly(...command: Command): Promise<void> {
  expect(await stack.direct.call(...command)).toEqual(await stack.reference.call(...command));
}

async function storedCode(direct: WireClient): Promise<Value> {
  const [library] = await direct.call<Value[][]>('FUNCTION', 'LIST', 'LIBRARYNAME', 'app', 'WITHCODE');
  return library?.at(-1) ?? null;
}

beforeEach(async () => {
  await stack.a.check(['FUNCTION', 'FLUSH']);
  await directly(...load(LIBRARY));
});

describe('a function of a library that was loaded directly', () => {
  test('reads and writes packed keys that it does not declare', async () => {
    const replies = await stack.a.check(
      ...lines(`FCALL relay 0 HINCRBY ns:hash f7 1; FCALL RELAY 0 INCR ns:41; FCALL_RO peek 0 SCARD ns:set
        FCALL peek 0 INCR ns:1; FCALL_RO relay 0 GET ns:1; FCALL_RO peek 0 BITCOUNT ns:77; FCALL relay 0 DBSIZE
        MULTI; FCALL relay 0 APPEND ns:5 x; FCALL relay 1 ns:set SREM ns:set 1; FCALL none 0; EXEC`),
    );
    expect(replies.slice(0, 3)).toEqual([8, 42, 600]);
    await stack.b.checkDatabase();
  });

  test('does not MOVE a key over a packed one', async () => {
    await stack.a.check(...lines('SELECT 1; SET ns:1 other; SET ns:2 more'));
    await expectPacked(stack.direct, ['ns:1']);
    await stack.a.subject.call('SHARDLET', 'PACK');
    expect(await stack.b.check(...lines('FCALL move 1 ns:1; FCALL move 1 ns:3'))).toEqual([0, 1]);
    await stack.a.checkDatabase();
  });

  test('cannot get round the wrapping', async () => {
    await directly(...load(SLY));
    await stack.a.check(
      ...lines('FCALL caught 0 INCR ns:1; FCALL global 0 INCR ns:2; FCALL loaded 0 INCR ns:3'),
    );
    await directly(...lines('FCALL caught 0 PING')[0]);
    await directly(...lines('FCALL global 0 PING')[0]);
  });

  test('is the same to a direct caller', async () => {
    await stack.a.check(...lines('FCALL count 1 ns:1 a b; FCALL count 0'));
    await directly('FCALL', 'count', 1, 'other', 'a');
    expect(await stack.b.check(['FCALL', 'count', 0])).toEqual([[0, 0]]);
  });

  test("gives Redis's errors, under its own name", async () => {
    for (const call of lines('FCALL fail 0; FCALL none 0; FCALL relay 9; FCALL relay -1; FCALL_RO fail 0'))
      expect(await stack.a.subject.call(...call)).toBe(await stack.reference.call(...call));
    // An error from redis.call names the line of the wrapping.
    const failing = ['FCALL', 'relay', 0, 'INCR', 'ns:set'];
    expect(await stack.a.subject.call(...failing)).toBe(
      (await stack.reference.call<string>(...failing)).replace(':3.', ':2.'),
    );
  });

  test('runs once if its own error is that of a missing function', async () => {
    await stack.a.check(['FCALL', 'echo', 0, 'ERR Function not found'], ['GET', 'ns:1']);
  });

  test('is wrapped again after it was replaced, in a pipeline and in a transaction too', async () => {
    for (const [at, calls] of [
      'FCALL read 0; FCALL read 0; SET ns:1 x',
      'MULTI; FCALL read 0; EXEC',
    ].entries()) {
      await directly(...load(reading('ns:2')));
      expect(await stack.a.check(['FCALL', 'read', 0])).toEqual(['2']);
      await directly(...load(reading(`ns:${at + 3}`)));
      await stack.a.check(...lines(calls));
    }
    await directly('FUNCTION', 'DELETE', 'app');
    await stack.a.check(['FCALL', 'read', 0]);
  });

  test.for([
    ['min-replicas-to-write', 1, 0],
    ['maxmemory', 1, 0],
  ])('answers while %s keeps Redis from taking the wrapped library', async ([option, on, off]) => {
    await directly('CONFIG', 'SET', option, on);
    onTestFinished(() => directly('CONFIG', 'SET', option, off));
    const replies = await stack.a.check(
      ...lines(`FCALL_RO peek 0 GET ns:9; FCALL peek 1 ns:hash HGET ns:hash f7; FCALL_RO peek 0 BITCOUNT ns:8
        FCALL relay 0 INCR ns:1; FCALL tidy 0 DEL ns:2; GET ns:2`),
    );
    expect(replies.slice(0, 2)).toEqual(['9', '7']);
    expect(await storedCode(stack.direct)).toBe(LIBRARY);
  });

  test("is refused a restricted user's undeclared key, and gets the declared ones", async () => {
    await stack.a.check([
      'ACL',
      'SETUSER',
      'narrow',
      'on',
      '>pw',
      '~ns:*',
      '+@read',
      '+@write',
      '+@scripting',
    ]);
    await stack.b.check(...lines('AUTH narrow pw; FCALL relay 1 ns:hash HINCRBY ns:hash f7 1'));
    expect(await stack.b.subject.call('FCALL', 'relay', 0, 'INCR', 'ns:9')).toMatch(/^-ERR .* declares/);
    await stack.a.checkDatabase();
  });
});

test('a library is called in the pipeline or the transaction that loads it', async () => {
  const call = ['FCALL', 'read', 0];
  expect(await stack.a.check(load(reading('ns:5')), call)).toEqual(['app', '5']);
  const replies = await stack.a.check(['MULTI'], call, load(reading('ns:6')), call, ['EXEC'], call);
  expect(replies.slice(-2)).toEqual([['5', 'app', '6'], '6']);
  await stack.a.check(['MULTI'], ['FUNCTION', 'DELETE', 'app'], call, ['EXEC']);
});

test.for([2, 3] as const)(
  'LIST, STATS and DUMP show a wrapped library as it was given, in RESP%i',
  async (protocol) => {
    const twin = await stack.twin(1, protocol);
    await twin.check(load(reading('ns:5')), ['FCALL', 'read', 0]);
    expect(await storedCode(stack.direct)).not.toBe(reading('ns:5'));
    await twin.check(...lines('FUNCTION LIST; FUNCTION LIST WITHCODE; FUNCTION STATS'));
    const payload = await twin.subject.call<string>('FUNCTION', 'DUMP');
    expect(await stack.reference.call('FUNCTION', 'RESTORE', payload, 'FLUSH')).toBe('OK');
    expect(await storedCode(stack.reference)).toBe(reading('ns:5'));
    await twin.check(['FUNCTION', 'RESTORE', payload, 'REPLACE'], ['FCALL', 'read', 0], ['FUNCTION', 'LIST']);
  },
);

test('wrapping does not undo a change that was made since the library was read', async () => {
  const redis = new Redis(stack.redis.port, HOST);
  onTestFinished(() => redis.disconnect());
  const multi = redis.multi.bind(redis);
  for (const [change, left] of [
    [load(reading('newer')), reading('newer')],
    [['FUNCTION', 'DELETE', 'app'], null],
  ] as const) {
    await directly(...load(LIBRARY));
    // The change comes after the last look, just ahead of the transaction that loads.
    vi.spyOn(redis, 'multi').mockImplementationOnce(() => {
      void redis.call('FUNCTION', ...change.slice(1).map(String));
      return multi();
    });
    await replaceLibrary(redis, { name: 'app', code: LIBRARY }, reading('stale'));
    expect(await storedCode(stack.direct)).toBe(left);
  }
});

test("a replica's proxy has a library wrapped on the primary", async () => {
  await stack.direct.call('CONFIG', 'SET', 'repl-diskless-sync-delay', 0);
  const replica = await ownRedis('--replicaof', HOST, String(stack.redis.port));
  const direct = await ownClient(replica.port);
  await expect.poll(() => direct.call('INFO', 'replication')).toContain('master_link_status:up');
  const client = await ownClient((await ownProxy(replica.url, { namespaces: ['ns:*'] })).port);
  expect(await client.call('FCALL_RO', 'peek', 0, 'HGET', 'ns:hash', 'f7')).toBe('7');
  expect(await storedCode(direct)).toContain('wrapped by Shardlet');
});

test('a library is given back when Shardlet leaves', async () => {
  const redis = await ownRedis();
  const proxy = await ownProxy(redis.url);
  const [client, direct] = await Promise.all([ownClient(proxy.port), ownClient(redis.port)]);
  await client.callAll([['SET', 'user:1', 1], load(reading('user:1')), ['FCALL', 'read', 0]]);
  expect(await storedCode(direct)).not.toBe(reading('user:1'));
  await proxy.stop();
  const { code, stderr } = await runCli(['eject', '--upstream', redis.url, '--all']);
  expect(code, stderr).toBe(0);
  expect(await storedCode(direct)).toBe(reading('user:1'));
});
