import { expect, test } from 'vitest';
import type { KnownCommands } from '../../src/engine/bundle.js';
import { keepsState } from '../../src/rewrite/scripts/state.js';
import { traitsOf } from '../../src/rewrite/scripts/traits.js';

const known = { oneKey: ' GET SET HSCAN ', farReaching: ' KEYS COPY ', askedOfProxy: '' } as KnownCommands;
const GET = "redis.call('GET', key)";

test.for([
  'return redis.sha1hex(ARGV[1])',
  `if redis.call("get", KEYS[1]) == ARGV[1] then return redis.pcall('del', KEYS[1], KEYS[2]) end`,
  "for i = 1, #KEYS do redis.call('SET', KEYS[i], 'redis.call', ARGV[i]) end -- KEYS[1] = redis",
  `local key = KEYS[1]\nlocal now = redis.call('TIME') if key ~= '' then return ${GET} end`,
  `for _, key in ipairs(KEYS) do ${GET} end`,
  "redis.call('PUBLISH', ARGV[1], redis.call('DEL', unpack(KEYS)))",
])('%s keeps to its keys', (source) => {
  expect(traitsOf(source, known).keepsToKeys).toBe(true);
});

test.for([
  "redis.call('GET', ARGV[1])",
  "redis.call('GET', KEYS[1] .. ':x')",
  "redis.call('DEL', KEYS[1], ARGV[1])",
  "redis.call('DEL', unpack(ARGV))",
  "redis.call('GET' .. 'SET', KEYS[1], 1)",
  'redis.call(ARGV[1], KEYS[1])',
  "redis.call('\\75EYS', KEYS[1])",
  "redis.call('KEYS', KEYS[1])",
  "redis.call('SELECT', KEYS[1])",
  "redis.call('HSCAN', KEYS[1], ARGV[1])",
  "local call = redis.call call('GET', 'other')",
  "pcall(redis.call, 'GET', 'other')",
  "local text = '--' redis . call('GET', 'other')",
  "--[==[ ]] ]==] _G['redis'].call('GET', 'other')",
  ...['KEYS[1] = 1', 'KEYS[#KEYS + 1], t[f(1)] = 1, 2', 'table.insert(KEYS, 1)', 'local KEYS = ARGV'].map(
    (change) => `${change} redis.call('GET', KEYS[1])`,
  ),
  ...['.. 1', 'or 1', ':upper()', "key = 'x'", 'a, key, t[1] = f()', 'local a, key', 'for key in f() do'].map(
    (change) => `local key = KEYS[1] ${change} ${GET}`,
  ),
  `local key = KEYS[1] local function read(a, key) return ${GET} end`,
  `local key = KEYS[1] local key = keys[1] ${GET}`,
  `local function pairs(t) return ipairs(ARGV) end for _, key in pairs(KEYS) do ${GET} end`,
  "local function unpack(t) return ARGV[1] end redis.call('MGET', unpack(KEYS))",
  "local _, t = ipairs(KEYS) t[1] = ARGV[1] redis.call('GET', KEYS[1])",
  "local t = {} t['unpack'] = table.remove t.unpack(KEYS) redis.call('GET', KEYS[1])",
  "local self = KEYS[1] local t = {} function t:get() return redis.call('GET', self) end t.get(ARGV[1])",
  `local key = KEYS[1] local x = ${'('.repeat(20)}1${')'.repeat(20)} ${GET}`,
])('%s may not keep to its keys', (source) => {
  expect(traitsOf(source, known).keepsToKeys).toBeUndefined();
});

test.for([
  ["redis.call('SADD', KEYS[1], 1) -- 'RENAME'", ''],
  ["redis.call('rename', KEYS[2], KEYS[1])", '*:2'],
  ["redis.call('ZINTERSTORE', 'result', 2, KEYS[1], KEYS[3])", 'set+zset:1,3'],
  ["redis.call('DUMP', key)", '*:*'],
  [`redis.call('DUMP', KEYS[1]) ${' '.repeat(40_000)}`, '*:*'],
])('what a script may unpack, %#', ([source, unpacks]) => {
  expect(traitsOf(source, known).unpacks).toBe(unpacks);
});

test.for([
  ['local n = 0', 'n = n + 1', true],
  ['local n = 0', 'local a a, n = 1, 2', true],
  ['local n = 0', 'if args[1] then local n = 1 end n = 2', true],
  ['local seen = {}', 'seen[keys[1]].at = 1', true],
  ['local seen = {}', 'table.insert(seen, 1)', true],
  ['local seen = {}', 'local alias = seen alias.x = 1', true],
  ['local o = {} function o:add() self.n = 1 end', 'o:add()', true],
  ['local n = 0 n = 1', 'local n = n n = n + 1 return { n = n, [1] = n == 1 }', false],
  [
    'local most = { a = 1 }',
    "local out = {} for i = 1, most.a do out[i] = 'n = 1' end table.sort(out)",
    false,
  ],
  ['', 'table.remove(args, 1) keys[1] = 1', false],
] as const)('after `%s`, whether `%s` keeps state is %s', ([loading, body, expected]) => {
  const registration = `redis.register_function{ flags = {}, callback = function(keys, args) ${body} end }`;
  expect(keepsState(`${loading} ${registration}`)).toBe(expected);
});
