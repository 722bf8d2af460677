// A function library keeps its text, its verdict from Redis and its Lua variables, though proxies wrap it.
import { Redis } from 'ioredis';
import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { replaceLibrary } from '../../dist/engine/client-libraries.js';
import { Catalog } from '../../dist/rewrite/catalog.js';
import { knownCommands } from '../../dist/rewrite/scripts/known-commands.js';
import { lines, ownRedis } from '../faults/fixtures.js';
import { HOST, TINY_SHARDS } from '../support/servers.js';
import { usePackedStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const stack = usePackedStack({ args: TINY_SHARDS });

const load = (code: string): Command => ['FUNCTION', 'LOAD', 'REPLACE', `#!lua name=app\n${code}`];
const returning = (version: number): Command =>
  load(`redis.register_function('version', function() return ${version} end)`);
const COUNTING = load(`local calls = 0
local function relay(keys, args) calls = calls + 1 return { calls, #args, redis.call(unpack(args)) } end
redis.register_function('relay', relay)
redis.register_function{ function_name = 'peek', callback = relay, flags = { 'no-writes' } }
redis.register_function('bits', function() calls = calls + 1 return { calls, redis.call('BITCOUNT', 'ns:7') } end)`);

async function directly(command: Command): Promise<void> {
  expect(await stack.direct.call(...command)).toEqual(await stack.reference.call(...command));
}

async function refuseWrites(): Promise<void> {
  await directly(['CONFIG', 'SET', 'min-replicas-to-write', 1]);
  onTestFinished(() => directly(['CONFIG', 'SET', 'min-replicas-to-write', 0]));
}

beforeEach(async () => {
  await stack.a.check(['FUNCTION', 'FLUSH']);
});

test('a library that was loaded through a proxy is never reset, nor its function run twice', async () => {
  await stack.a.check(COUNTING);
  await directly(['FCALL', 'relay', 0, 'PING']);
  await stack.b.check(...lines('FCALL bits 0; FCALL_RO peek 1 ns:8 BITCOUNT ns:8'));
  await refuseWrites();
  await stack.a.check(...lines('FCALL_RO peek 0 GET ns:9; FCALL_RO peek 0 GET ns:9'));
});

test('proxies build the same prelude, in whatever order Redis lists its commands', async () => {
  const preludes = [stack.redis, await ownRedis()].map(async ({ port }) => {
    const redis = new Redis(port, HOST);
    onTestFinished(() => redis.disconnect());
    return knownCommands((await Catalog.read(redis, () => undefined, [])).commands);
  });
  expect(await preludes[0]).toEqual(await preludes[1]);
});

test('proxies that meet a library at the same moment wrap it once', async () => {
  await directly(COUNTING);
  const call = ['FCALL_RO', 'peek', 0, 'PING'];
  await stack.direct.call('CONFIG', 'RESETSTAT');
  // Both then see it unwrapped before either can change it.
  await stack.direct.call('CLIENT', 'PAUSE', 200, 'WRITE');
  await Promise.all([stack.a, stack.b].map(({ subject }) => subject.call(...call)));
  expect(await stack.direct.call('INFO', 'commandstats')).toContain('function|load:calls=1,');
  expect(await stack.a.subject.call(...call)).toEqual([3, 1, 'PONG']);
});

test('a library that keeps state is refused while it cannot be wrapped', async () => {
  await directly(COUNTING);
  await refuseWrites();
  expect(await stack.a.subject.call('FCALL_RO', 'peek', 0, 'PING')).toMatch(/^-ERR Shardlet: .*keeps state/);
});

test("a library gets Redis's own verdict, and keeps its flags", async () => {
  const register = "redis.register_function('f', function() return 1 end)";
  for (const code of [
    `local call = redis.call ${register}`,
    `local protect = pcall ${register}`,
    `${register} end)() or (function()`,
    "redis.register_function{ function_name = 'f', callback = function() end, flag = {} }",
    "redis.register_function{ Function_Name = 'f', callback = function() return 1 end, FLAGS = { 'no-writes' } }",
  ])
    await stack.a.check(load(code), ['FCALL_RO', 'f', 0], ['FUNCTION', 'LIST', 'WITHCODE']);
  await stack.a.check(
    ['FUNCTION', 'LOAD', `#!lua name=app\n${register}`],
    ['FUNCTION', 'LOAD', `#!lua name=other\n${register}`],
  );
});

test('a transaction flushes and dumps the library that it has loaded', async () => {
  await stack.a.check(['MULTI'], returning(1), ['FUNCTION', 'FLUSH'], ['EXEC'], ['FUNCTION', 'LIST']);
  const replies = await stack.a.subject.callAll([['MULTI'], returning(2), ['FUNCTION', 'DUMP'], ['EXEC']]);
  expect(String(replies.at(-1))).toContain('return 2');
});

test('a stale form of a library is not written, so a killed proxy has nothing to put back', async () => {
  const redis = new Redis(stack.redis.port, HOST);
  onTestFinished(() => redis.disconnect());
  await directly(returning(2));
  await stack.direct.call('CONFIG', 'RESETSTAT');
  const stale = String(returning(1)[3]);
  await replaceLibrary(redis, { name: 'app', code: stale }, `${stale} `);
  expect(await stack.direct.call('INFO', 'commandstats')).not.toContain('function|load');
});

test('a user may call just the functions that its ACL names', async () => {
  await stack.a.check(
    COUNTING,
    ...lines('ACL SETUSER caller reset on >pw ~ns:* +@read +@write +@transaction +fcall|relay'),
  );
  await stack.b.check(
    ...lines(`AUTH caller pw; FCALL relay 1 ns:hash HINCRBY ns:hash f7 1; FCALL peek 0 PING
      MULTI; FCALL relay 1 ns:5 INCR ns:5; EXEC`),
  );
  expect(await stack.b.subject.call('FCALL', 'relay', 0, 'INCR', 'ns:9')).toMatch(/^-ERR .* declares/);
});

test("a restricted user's read is told why it cannot run while Redis refuses writes", async () => {
  await stack.b.check(...lines('ACL SETUSER narrow reset on >pw ~ns:* +@all; AUTH narrow pw'));
  await refuseWrites();
  for (const [verb, key] of lines('EVAL_RO ns:9; EVAL_RO ns:hash; EVAL ns:9'))
    expect(await stack.b.subject.call(verb, "return redis.call('TYPE', KEYS[1])", 1, key)).toMatch(
      /Shardlet: .* unpacked/,
    );
});
