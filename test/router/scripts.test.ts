import { createHash, hash } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { CALLS_TO_PROMOTE } from '../../src/rewrite/scripts/scripts.js';
import { ownClient, ownRedis } from '../faults/fixtures.js';
import { serverAnswers } from '../support/features.js';
import { figureOf } from '../support/figures.js';
import { PACKED_KEYS } from '../support/samples.js';
import { HOST, TINY_SHARDS } from '../support/servers.js';
import { usePackedStack } from '../support/stack.js';

const [showsScripts] = await serverAnswers(['COMMAND', 'INFO', 'script|show']);
const stack = usePackedStack({ args: TINY_SHARDS });

const READ_ALL = `return {
  redis.call('GET', KEYS[1]), redis.call('HGET', KEYS[2], 'f7'), redis.call('SCARD', KEYS[3]),
  redis.call('TYPE', KEYS[2]).ok}`;
const READ_RESULT = ['1', '7', 600, 'hash'];
const DECLARED = [PACKED_KEYS.length, ...PACKED_KEYS];

const sha1 = (script: string) => createHash('sha1').update(script).digest('hex');

describe('EVAL', () => {
  test.for(['EVAL', 'EVAL_RO'])('%s sees declared keys', async (name) => {
    expect(await stack.b.check([name, READ_ALL, ...DECLARED])).toEqual([READ_RESULT]);
  });

  test.for(['EVAL', 'EVAL_RO'])('%s sees undeclared keys', async (name) => {
    const script = READ_ALL.replaceAll('KEYS', 'ARGV');
    expect(await stack.b.check([name, script, 0, ...PACKED_KEYS])).toEqual([READ_RESULT]);
  });

  test.for([
    ['builds key names', "for i = 0, 399 do redis.call('INCRBY', 'ns:' .. i, i) end"],
    [
      'passes numbers',
      "return redis.call('HINCRBY', 'ns:hash', 'f1', 2^40) + redis.call('SREM', 'ns:set', 7)",
    ],
    ['keeps redis.call in a local', "local call = redis.call return call('rename', 'ns:hash', 'ns:2')"],
    ['catches errors', "return redis.pcall('INCR', 'ns:hash').err"],
    ['fails after a write', "redis.call('DEL', 'ns:1') redis.call('LPUSH', 'ns:set', 'x')"],
    ['changes database', "redis.call('SELECT', 1) return redis.call('GET', 'ns:1')"],
    ['asks for RESP3', "redis.setresp(3) return redis.call('HGETALL', 'ns:hash').map.f9"],
    [
      'lists keys',
      "local keys = redis.call('KEYS', '*') table.sort(keys) return {keys, redis.call('DBSIZE')}",
    ],
    ['has a shebang', "#!lua\nreturn redis.call('INCR', 'ns:1')"],
    ['promises not to write, and reads', "#!lua flags=no-writes\nreturn redis.call('HLEN', 'ns:hash')"],
    ['promises not to write, and writes', "#!lua flags=no-writes\nreturn redis.call('INCR', 'ns:1')"],
    ['ends in a comment', "return redis.call('GET', 'ns:1') -- done"],
    ['loads code that does not compile', "return { loadstring('return (') }"],
    ['loads code that fails', "return { pcall(loadstring('error(...)', 'chunk'), 'no') }"],
    ['writes to _G', "_G.leak = redis.call('GET', 'ns:1')"],
    ['replaces _G', '_G = {}'],
    ['gives _G a metatable', 'setmetatable(_G, {})'],
    ['writes to _G past its metatable', "rawset(_G, 'leak', 1)"],
    ['changes the metatable of _G', 'getmetatable(_G).__index = {}'],
    ['looks for a global', "return { type(rawget(_G, 'none')), type(rawget(_G, 'getfenv')) }"],
    [
      'lists redis',
      'local all = {} for name in pairs(redis) do all[#all + 1] = name end table.sort(all) return all',
    ],
    [
      'has an environment',
      'local G, get = getfenv(), getfenv setfenv(1, { own = 1 }) return { get().own, get(1).own, G == get(0) }',
    ],
    [
      'reads code that does not compile',
      "local code = { 'return (' } return { select(2, load(function() return table.remove(code) end)) }",
    ],
    ['yields', "return coroutine.wrap(function() coroutine.yield(redis.call('GET', 'ns:1')) end)()"],
    ['does not compile', 'return return'],
    ['sets a global', 'leak = 1'],
    ['calls nothing', 'return redis.call()'],
    ['calls an unknown command', "return redis.call('NOSUCH', 'ns:1')"],
  ])('a script that %s', async ([, script]) => {
    await stack.a.check(['EVAL', script, 0]);
    await stack.b.checkDatabase();
  });

  test('a bad key count is refused as Redis refuses it', async () => {
    const replies = await stack.a.check(
      ...['-1', '2', 'x'].map((count) => ['EVAL', 'return 1', count, 'ns:1']),
    );
    expect(replies).toEqual(Array(3).fill(expect.stringMatching(/^-ERR/)));
  });
});

describe('the script cache', () => {
  const undeclared = "return redis.call('HGET', 'ns:hash', 'f7')";

  test('SCRIPT LOAD on one proxy serves EVALSHA on another', async () => {
    expect(await stack.a.check(['SCRIPT', 'LOAD', undeclared])).toEqual([sha1(undeclared)]);
    expect(
      await stack.b.check(
        ['EVALSHA', sha1(undeclared), 0],
        ['EVALSHA_RO', sha1(undeclared).toUpperCase(), 0],
      ),
    ).toEqual(['7', '7']);
    expect(await stack.b.check(['SCRIPT', 'EXISTS', sha1(undeclared), sha1('other')])).toEqual([[1, 0]]);
  });

  test('EVAL on one proxy serves EVALSHA on another, in a transaction too', async () => {
    await stack.a.check(['EVAL', READ_ALL, 3, 'x', 'y', 'z']);
    const replies = await stack.b.check(['MULTI'], ['EVALSHA', sha1(READ_ALL), ...DECLARED], ['EXEC']);
    expect(replies.at(-1)).toEqual([READ_RESULT]);
  });

  test('a script that was loaded past the proxies runs if the server shows it, and else says why not', async () => {
    const script = `${undeclared} -- direct`;
    const call = ['EVALSHA', await stack.direct.call<string>('SCRIPT', 'LOAD', script), 0];
    const client = await stack.client();
    const reply = showsScripts
      ? '7'
      : expect.stringMatching(/^-NOSCRIPT No matching script.* on Redis directly/);
    expect(await client.callAll([call, ['MULTI'], call, ['EXEC']])).toEqual([reply, 'OK', 'QUEUED', [reply]]);
    expect(await client.call('SCRIPT', 'EXISTS', sha1(script))).toEqual([Number(showsScripts)]);
    expect(await client.callAll([['SCRIPT', 'LOAD', script], call])).toEqual([sha1(script), '7']);
  });

  test('what SCRIPT LOAD gave outlasts a flood of other scripts, which a newer server evicts', async () => {
    const flood = (count: number, script: string) =>
      Array.from({ length: count }, (_, index) => ['EVAL', `${script} -- ${index}`, 0]);
    await stack.a.check(['SCRIPT', 'FLUSH'], ...flood(30, undeclared), ['SCRIPT', 'LOAD', undeclared]);
    await stack.direct.callAll(flood(600, 'return 1'));
    await stack.reference.callAll(flood(600, 'return 1'));
    expect(await stack.b.check(['EVALSHA', sha1(undeclared), 0])).toEqual(['7']);
    await stack.a.check(...flood(30, undeclared), ['SCRIPT', 'FLUSH']);
  });

  test('SCRIPT FLUSH on one proxy takes effect on another, and keys stay readable', async () => {
    await stack.a.check(['SCRIPT', 'LOAD', undeclared], ['EVALSHA', sha1(undeclared), 0]);
    await stack.b.check(['SCRIPT', 'FLUSH']);
    expect(
      await stack.a.check(['SCRIPT', 'EXISTS', sha1(undeclared)], ['EVALSHA', sha1(undeclared), 0]),
    ).toEqual([[0], expect.stringMatching(/^-NOSCRIPT/)]);
    await stack.a.check(
      ['MULTI'],
      ['INCR', 'ns:1'],
      ['EVALSHA', sha1(undeclared), 0],
      ['INCR', 'ns:1'],
      ['EXEC'],
    );
    await stack.a.checkDatabase();
  });
});

describe('functions', () => {
  const LIBRARY = `#!lua name=app
local function read(KEYS) ${READ_ALL} end
redis.register_function{function_name = 'read', callback = read, flags = {'no-writes'}}`;
  const WRITER = `#!lua name=writer
redis.register_function('bump', function(keys) return redis.call('HINCRBY', keys[1], 'f7', 1) end)`;

  test.for(['FCALL', 'FCALL_RO'])('%s sees declared keys', async (name) => {
    await stack.a.check(['FUNCTION', 'LOAD', 'REPLACE', LIBRARY]);
    expect(await stack.b.check([name, 'read', ...DECLARED])).toEqual([READ_RESULT]);
  });

  test('FCALL writes declared keys', async () => {
    await stack.a.check(['FUNCTION', 'LOAD', 'REPLACE', WRITER]);
    expect(await stack.b.check(['FCALL', 'bump', 1, 'ns:hash'], ['HGET', 'ns:hash', 'f7'])).toEqual([8, '8']);
  });

  test("FUNCTION LIST shows only the client's libraries", async () => {
    expect(await stack.a.check(['FUNCTION', 'FLUSH'], ['FUNCTION', 'LIST'])).toEqual(['OK', []]);
    await stack.a.check(['FUNCTION', 'LOAD', LIBRARY]);
    for (const twin of [stack.b, await stack.twin(1, 3)]) {
      await twin.check(['FUNCTION', 'LIST', 'WITHCODE'], ['FUNCTION', 'LIST', 'LIBRARYNAME', 's*']);
    }
  });

  test('FUNCTION FLUSH removes them, and no proxy loses sight of the data', async () => {
    await stack.a.check(['FUNCTION', 'LOAD', 'REPLACE', LIBRARY]);
    await stack.a.check(['FUNCTION', 'FLUSH'], ['INCR', 'ns:1'], ['FCALL', 'read', ...DECLARED]);
    await stack.a.check(['MULTI'], ['FUNCTION', 'FLUSH'], ['HDEL', 'ns:hash', 'f1'], ['EXEC']);
    await stack.b.checkDatabase();
  });

  test('FUNCTION RESTORE brings back a FUNCTION DUMP', async () => {
    await stack.a.check(['FUNCTION', 'FLUSH'], ['FUNCTION', 'LOAD', LIBRARY]);
    await stack.compare(async (open) => {
      const client = await open();
      const dump = await client.call<string>('FUNCTION', 'DUMP');
      return client.callAll([
        ['FUNCTION', 'FLUSH'],
        ['FUNCTION', 'RESTORE', dump],
        ['FUNCTION', 'RESTORE', dump, 'FLUSH'],
        ['GET', 'ns:2'],
        ['FCALL', 'read', ...DECLARED],
      ]);
    });
  });
});

describe('the prelude', () => {
  const luaBytes = async () => {
    await stack.direct.call('EVAL', 'collectgarbage()', 0);
    return (
      (await figureOf(stack.direct, 'used_memory_vm_eval')) +
      (await figureOf(stack.direct, 'used_memory_scripts_eval'))
    );
  };

  test("is shared, so that values in scripts' text cost Redis next to no memory", async () => {
    const script = (index: number) =>
      `return { ${index}, redis.call('HGET', KEYS[1] .. '', ARGV[1]), #ARGV }`;
    const call = (index: number) => ['EVAL', script(index), 1, 'ns:hash', 'f1'];
    await stack.a.check(['SCRIPT', 'FLUSH'], call(0));
    const before = await luaBytes();
    await stack.a.check(...Array.from({ length: 100 }, (_, index) => call(index)));
    expect((await luaBytes()) - before).toBeLessThan(100 * 700);
    await stack.b.check(['EVALSHA', hash('sha1', script(50)), 1, 'ns:hash', 'f2']);
  });

  test.for([
    "if ARGV[1] then return redis.call('HINCRBY', ARGV[1], 'f1', 1) end",
    "#!lua\nif ARGV[1] then return { select('#', ...), pcall(redis.call, 'HINCRBY', ARGV[1], 'f1', 1) } end -- end",
    "if ARGV[1] then redis.call('INCR', 'other') return { redis.call('BITCOUNT', 'ns:9'), redis.call('STRLEN', 'ns:8') } end",
    "if ARGV[1] then local isRead, dump = pcall(redis.call, 'DUMP', 'ns:set') return { isRead, #dump > 400 } end",
    "if ARGV[1] then return { redis.call('INCR', ''), redis.call('INCR', 'near'), redis.call('GET', 'ns:7') } end",
  ])('is copied into %j once that is busy, which then answers the same', async (script) => {
    const call = (...words: string[]) => ['EVALSHA', sha1(script), 0, ...words];
    await stack.a.check(['SCRIPT', 'FLUSH'], ['SCRIPT', 'LOAD', script]);
    const before = await figureOf(stack.direct, 'number_of_cached_scripts');
    await stack.a.check(...Array(CALLS_TO_PROMOTE).fill(call()));
    await expect.poll(() => figureOf(stack.direct, 'number_of_cached_scripts')).toBe(before + 1);
    await stack.a.check(call(), call('ns:hash'));
    await stack.b.check(call('ns:hash'), ['SCRIPT', 'FLUSH'], ['SCRIPT', 'LOAD', script]);
    await stack.a.check(call('ns:hash'));
  });

  test('does not bring back a script that was flushed', async () => {
    const [flushed, other] = ["return redis.call('GET', 'ns:1')", "return redis.call('GET', 'ns:2')"];
    const [run, ask] = [
      ['EVALSHA', sha1(flushed), 0],
      ['SCRIPT', 'EXISTS', sha1(flushed)],
    ];
    await stack.a.check(['EVAL', flushed, 0], ['MULTI'], ['SCRIPT', 'FLUSH'], ['EVAL', other, 0], run, [
      'EXEC',
    ]);
    await stack.a.check(['EVAL', flushed, 0]);
    await stack.b.check(['SCRIPT', 'FLUSH'], ['EVAL', other, 0], run, ask);
    await stack.a.check(
      run,
      ask,
      ['EVAL', 'return redis.call(', 0],
      ['EVALSHA', sha1('return redis.call('), 0],
    );
  });
});

test('a script that keeps to its keys goes as it is while they are plain, whichever form came first', async () => {
  const sizeOf = (mark: string) => `return redis.call('HLEN', KEYS[1]) -- ${mark}`;
  for (const [first, second] of [
    ['ns:hash', 'ns:absent'],
    ['ns:absent', 'ns:hash'],
  ]) {
    await stack.a.check(['SCRIPT', 'FLUSH'], ['EVAL', sizeOf(first), 1, first]);
    await stack.b.check(
      ['EVALSHA', sha1(sizeOf(first)), 1, second],
      ['SCRIPT', 'EXISTS', sha1(sizeOf(first))],
    );
    expect(await stack.direct.call('SCRIPT', 'EXISTS', sha1(sizeOf(first)))).toEqual([1]);
  }
});

test('after a direct SCRIPT FLUSH, a script that is said to exist runs on a big key too', async () => {
  const script = "return redis.call('HLEN', KEYS[1]) -- flushed";
  const client = await stack.client();
  await client.call('SCRIPT', 'LOAD', script);
  await stack.direct.call('SCRIPT', 'FLUSH');
  await client.call('EVAL', script, 1, 'ns:absent');
  if ((await client.call<number[]>('SCRIPT', 'EXISTS', sha1(script)))[0] === 0)
    await client.call('SCRIPT', 'LOAD', script);
  const replies = await client.callAll([['MULTI'], ['EVALSHA', sha1(script), 1, 'ns:hash'], ['EXEC']]);
  expect(replies[2]).toEqual([await stack.reference.call('HLEN', 'ns:hash')]);
});

test('a script sees packed keys however it spells its calls', async () => {
  await stack.a.check(
    ['EVAL', 'return { #ARGV, redis.sha1hex(ARGV[1]) }', 0, 'text'],
    ['EVAL', 'redis = 1', 0],
    ['EVAL', "return redis['ca' .. 'll']('GET', 'ns:1')", 0],
    ['EVAL', "local api = redis return api[ARGV[1]]('GET', 'ns:1')", 0, 'call'],
    ['EVAL', "return redis . pcall('GET', 'ns:1')", 0],
  );
});

test('a script goes on with a scan whose hash was unpacked between two pages', async () => {
  const client = await stack.client();
  const page = (cursor: string) =>
    client.call<[string, string[]]>(
      'EVAL',
      "return redis.call('HSCAN', KEYS[1], ARGV[1])",
      1,
      'ns:hash',
      cursor,
    );
  let [cursor, found] = await page('0');
  await client.call('COPY', 'ns:hash', 'copy');
  await stack.dropPins();
  while (cursor !== '0') {
    const [next, more] = await page(cursor);
    [cursor, found] = [next, [...found, ...more]];
  }
  expect(new Set(found.filter((_, at) => at % 2 === 0)).size).toBe(600);
});

test('a command whose keys Redis cannot list still finds a packed one', async () => {
  await stack.a.check(['EVAL', "return redis.pcall('PFMERGE', 'ns:1')", 0], ['GET', 'ns:1']);
});

describe('a read-only script that needs a key unpacked', () => {
  const script = "return redis.call('DUMP', ARGV[1]) and 1";

  test.for(['ns:1', 'ns:set'])('is run again for %s', async (key) => {
    expect(await stack.a.check(['EVAL_RO', script, 0, key])).toEqual([1]);
  });

  test('is refused where it cannot be run again', async () => {
    const client = await stack.client();
    const replies = await client.callAll([['MULTI'], ['EVAL_RO', script, 0, 'ns:1'], ['EXEC']]);
    expect(replies.at(-1)).toEqual([expect.stringMatching(/^-ERR Shardlet: .* did not declare/)]);
  });
});

test('a script that replicates nothing still has the unpacking of its keys replicated', async () => {
  const replica = await ownRedis('--replicaof', HOST, String(stack.redis.port));
  const direct = await ownClient(replica.port);
  await stack.direct.call('CONFIG', 'SET', 'repl-diskless-sync-delay', 0);
  await expect.poll(() => direct.call('INFO', 'replication')).toContain('master_link_status:up');
  const script = `redis.set_repl(redis.REPL_NONE)
    redis.call('SET', 'scratch', redis.call('STRLEN', 'ns:10'))
    redis.set_repl(redis.REPL_ALL)
    return redis.call('INCR', 'ns:10')`;
  expect(await stack.a.check(['EVAL', script, 0])).toEqual([11]);
  await expect.poll(() => direct.call('MGET', 'ns:10', 'scratch')).toEqual(['11', null]);
});
