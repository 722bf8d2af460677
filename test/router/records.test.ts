// Scripts, transactions, watches, blocking commands and restricted users, on a record of each type.

import { describe, expect, test } from 'vitest';
import { lines, ownClient, ownRedis, untilBlocked } from '../faults/fixtures.js';
import { expectPacked, packedAmong } from '../support/physical.js';
import { RECORD_KEYS, RECORDS } from '../support/samples.js';
import { HOST } from '../support/servers.js';
import { untilPacked, useRecordStack, withStack } from '../support/stack.js';
import { type Command, plain } from '../support/wire.js';

const stack = useRecordStack();

const RELAY = 'return redis.call(unpack(ARGV))';
const declared = (command: Command, name = 'EVAL'): Command => [name, RELAY, 1, command[1], ...command];
const undeclared = (command: Command, name = 'EVAL'): Command => [name, RELAY, 0, ...command];
const atomic = (...commands: Command[]): Command[] => [['MULTI'], ...commands, ['EXEC']];

const READS = RECORDS.map(({ read }) => read);
const WRITES = RECORDS.map(({ write }) => write);
const MISTYPED = RECORDS.map(({ write: [name, , ...words] }, at) => [name, RECORD_KEYS.at(at - 1), ...words]);

const FORMS: Record<string, (commands: Command[]) => Command[]> = {
  'a pipeline': (commands) => commands,
  'one transaction': (commands) => atomic(...commands),
  'a transaction each': (commands) => commands.flatMap((command) => atomic(command)),
  'a watched transaction': (commands) => [['WATCH', ...RECORD_KEYS], ...atomic(...commands)],
  'scripts that declare them': (commands) => commands.map((command) => declared(command)),
  'read-only scripts that declare them': (commands) => commands.map((one) => declared(one, 'EVAL_RO')),
  'scripts in a transaction': (commands) => atomic(...commands.map((command) => declared(command))),
};
const UNDECLARED_FORMS: typeof FORMS = {
  'scripts that do not declare them': (commands) => commands.map((command) => undeclared(command)),
  'read-only scripts that do not': (commands) => commands.map((one) => undeclared(one, 'EVAL_RO')),
  'undeclared in a transaction': (commands) => atomic(...commands.map((command) => undeclared(command))),
};

async function logIn(...rules: string[]) {
  await stack.b.check(['ACL', 'SETUSER', 'app', 'reset', 'on', '>secret', ...rules]);
  const twin = await stack.twin();
  await twin.check(['AUTH', 'app', 'secret']);
  return twin;
}

async function checkEach(twin: typeof stack.a, form: (commands: Command[]) => Command[]) {
  for (const commands of [READS, MISTYPED, WRITES]) {
    await untilPacked(stack, RECORD_KEYS);
    await twin.check(...form(commands as Command[]));
  }
  await stack.b.checkDatabase();
}

test.for(Object.entries({ ...FORMS, ...UNDECLARED_FORMS }))('records in %s', ([, form]) =>
  checkEach(stack.a, form),
);

test('a transaction that arrives a command at a time finds records', async () => {
  await stack.compare(async (open) => {
    const client = await open();
    const replies = [];
    for (const command of atomic(...WRITES, ...READS)) replies.push(await client.call(...command));
    return replies;
  });
});

// On a new proxy, because the tests before may have made these keys hot.
test('reads unpack nothing, alone or in a transaction', () =>
  withStack({ proxies: 1 }, async (fresh) => {
    const twin = await fresh.twin(0, 3);
    await twin.check(...RECORDS.map(({ create }) => create));
    await untilPacked(fresh, RECORD_KEYS);
    await twin.check(...READS, ...atomic(...READS));
    await expectPacked(fresh.direct, RECORD_KEYS);
  }));

test('in a pipeline of reads, a key that was written past the proxy wins over its record', async () => {
  for (const { key } of RECORDS) {
    await stack.direct.call('SET', key, 'plain');
    await stack.reference.call('SET', key, 'plain');
    await stack.a.check(...READS, ['GET', 'ns:none'], ['HGETALL', 'ns:none'], ['GET', key], ...READS);
  }
});

test.for(['0', '-7', '999999999999999', '9007199254740992', '9223372036854775807', '007', '-0', '1.5', ''])(
  'a packed counter at "%s" counts as on Redis',
  async (value) => {
    const steps = `INCR @; DECR @; INCRBY @ 999999999999999; DECRBY @ -5; INCRBY @ 9007199254740993; INCRBY @ 01
      DECRBY @ -9223372036854775808`;
    const commands = lines(steps).map(([name, , ...words], at) => [name, `ns:n${at}`, ...words]);
    const keys = commands.map(([, key]) => String(key));
    await stack.a.check(
      ...keys.map((key, at) => ['SET', key, value, ...(at % 2 ? ['PXAT', Date.now() + 3_600_000] : [])]),
    );
    await untilPacked(stack, keys);
    await stack.a.check(...commands, ...[...keys, ...RECORD_KEYS].map((key) => ['INCR', key]));
    await stack.b.checkDatabase();
  },
);

test('a counter that is seldom touched stays packed, and a new one is left to Redis', async () => {
  await stack.a.check(...lines('MSET ns:a 1 ns:b 9; INCR ns:a; INCR ns:b; DECRBY ns:b 20; INCR ns:new'));
  expect(await packedAmong(stack.direct, ['ns:a', 'ns:b', 'ns:new'])).toEqual(['ns:a', 'ns:b']);
  await stack.a.check(...lines('SETBIT ns:bits 9000000 1; INCR ns:bits; INCRBY ns:bits x'));
});

test('a pipeline of GETBIT reads pages, and leaves bad offsets to Redis', async () => {
  const offsets = [0, 7, 32_639, 32_640, 9_000_000, 9_000_001, 2 ** 32 - 1, 2 ** 32, -1, 'x', 32_640];
  await stack.a.check(...[9_000_000, 7, 32_640].map((offset) => ['SETBIT', 'ns:bits', offset, 1]));
  await expectPacked(stack.direct, ['ns:bits']);
  await stack.a.check(
    ...['ns:bits', ...RECORD_KEYS].flatMap((key) => offsets.map((at) => ['GETBIT', key, at])),
  );
});

test('a full Redis answers reads of records in every form, and refuses what would grow', async () => {
  const limit = (bytes: number) => stack.b.check(['CONFIG', 'SET', 'maxmemory', bytes]);
  const reads = [declared, undeclared].flatMap((form) =>
    ['EVAL', 'EVAL_RO'].map((name) => READS.map((read) => form(read, name))),
  );
  for (const commands of [READS, ...reads, WRITES, WRITES.map((write) => declared(write))]) {
    await untilPacked(stack, RECORD_KEYS);
    await limit(1);
    await stack.a.check(...commands).finally(() => limit(0));
  }
  await stack.b.checkDatabase();
});

describe('WATCH', () => {
  test.for(RECORDS)('on a $type is tripped by a write alone', async ({ key, read, write }) => {
    await stack.a.check(['WATCH', key]);
    await stack.b.check(read);
    await stack.pack();
    expect((await stack.a.check(...atomic(read))).at(-1)).toHaveLength(1);
    for (const change of [write, ['EXPIRE', key, 1000], undeclared(['PERSIST', key]), ['DEL', key]]) {
      await untilPacked(stack, [key]);
      await stack.a.check(['WATCH', key]);
      await stack.b.check(change);
      expect((await stack.a.check(...atomic(read))).at(-1)).toBeNull();
    }
  });
});

describe('a blocking command', () => {
  test.for([
    'BLPOP ns:none @ 0',
    'BLMOVE @ @ LEFT RIGHT 0',
    'BRPOPLPUSH ns:small-list @ 0',
    'BZPOPMIN @ 0',
    'BZMPOP 0 2 ns:none @ MAX COUNT 1',
    'XREAD BLOCK 0 STREAMS @ 0',
  ])('%s finds each record', async (text) => {
    for (const key of RECORD_KEYS) await stack.a.check(...lines(text.replaceAll('@', key)));
    await stack.b.checkDatabase();
  });

  test.for([
    ['a push', 'RPUSH ns:source job'],
    ['a record that is renamed', 'RPUSH ns:other job; PACK; RENAME ns:other ns:source'],
    ['a record that is moved', 'SELECT 1; RPUSH ns:source job; PACK; MOVE ns:source 0'],
    ['a record that is swapped in', 'SELECT 1; RPUSH ns:source job; PACK; SWAPDB 0 1'],
  ])('is woken by %s, and adds to a list that packing has left alone', async ([, text]) => {
    const [blocked, other] = [await stack.client(0), await stack.client(1)];
    await other.callAll(lines('SELECT 1; RPUSH ns:small-list a b c; SHARDLET PACK; SELECT 0'));
    blocked.write(['BLMOVE', 'ns:source', 'ns:small-list', 'LEFT', 'RIGHT', 0]);
    await untilBlocked(stack.direct);
    await stack.pack();
    await other.callAll(lines(text.replace('PACK', 'SHARDLET PACK')));
    expect(plain(await blocked.read())).toBe('job');
    expect(await blocked.call('LRANGE', 'ns:small-list', 0, -1)).toEqual(['a', 'b', 'c', 'job']);
  });
});

describe('a restricted user', () => {
  test.for(Object.entries(FORMS))('reaches records in %s', async ([, form]) =>
    checkEach(await logIn('~ns:*', '+@all'), form),
  );

  test('unpacks nothing that it may not touch', async () => {
    const twin = await logIn('~ns:mine', '+@all');
    const denied = [...Object.values(FORMS).flatMap((form) => form(WRITES)), ...Array(40).fill(READS).flat()];
    await twin.check(['INCR', 'ns:mine'], ...denied, ['BLPOP', 'ns:mine', 'ns:small-list', 0]);
    await twin.subject.callAll([...WRITES, ...READS].map((command) => undeclared(command)));
    await expectPacked(stack.direct, RECORD_KEYS);
    await stack.b.checkDatabase();
  });

  test.for(['~ns:* +@all', '~* +@all -@dangerous'])('with %s may not pack', async (rules) => {
    const { subject } = await logIn(...rules.split(' '));
    expect(await subject.call('SHARDLET', 'PACK')).toMatch(/^-NOPERM/);
  });
});

describe('an undeclared record is found by a script', () => {
  const READ = "redis.call('HGET', 'ns:small-hash', 'a')";

  test.for([
    ['under pcall', `return { pcall(function() return ${READ} end) }`],
    ['under xpcall', `return { xpcall(function() return ${READ} end, tostring) }`],
    ['under _G.pcall', `return { _G.pcall(function() return ${READ} end) }`],
    ['in a coroutine', `return { coroutine.resume(coroutine.create(function() return ${READ} end)) }`],
    ['through _G', `return _G.${READ}`],
    ['through an alias of _G', `local globals = _G return globals.${READ}`],
    ['by rawget', `local redis = rawget(_G, 'server') or rawget(_G, 'redis') return ${READ}`],
    ['by rawget of a member', "return rawget(redis, 'call')('HGET', 'ns:small-hash', 'a')"],
    ['by pairs', `for name, redis in pairs(_G) do if name == 'redis' then return ${READ} end end`],
    ['by getfenv', `return (rawget(_G, 'getfenv') and getfenv(0) or _G).${READ}`],
    ['in code that it reads', 'return load(function() return table.remove(ARGV) end)()', READ, 'return '],
    ['in code that it loads', 'return loadstring(ARGV[1])()', `return ${READ}`],
    [
      'in code that loaded code loads',
      'return loadstring(ARGV[1])(ARGV[2])',
      'return loadstring(...)()',
      `return ${READ}`,
    ],
    [
      'under a pcall that it loads',
      'return loadstring(ARGV[1])()',
      `return { pcall(function() return ${READ} end) }`,
    ],
    ['that adds it to KEYS', `KEYS[1] = 'ns:small-hash' return ${READ}`],
    [
      'that comes back to its database',
      `redis.call('SELECT', 1) ${READ} redis.call('SELECT', 0) return ${READ}`,
    ],
  ])('%s', async ([, script, ...words]) => {
    for (const name of ['EVAL_RO', 'EVAL']) {
      await untilPacked(stack, RECORD_KEYS);
      expect((await stack.a.check([name, script, 0, ...words])).flat().at(-1)).toBe('007');
    }
  });
});

test.for(['EVAL_RO', 'EVAL'])('%s sorts by packed keys that a pattern names', async (name) => {
  await stack.a.check(['RPUSH', 'types', 'hash', 'string']);
  const sort = ['SORT_RO', 'types', 'ALPHA', 'GET', 'ns:small-*->a', 'GET', 'ns:small-*'];
  expect((await stack.a.check(declared(sort, name)))[0]).toContain('007');
});

test.for(
  lines(`
    GEORADIUS places 1 1 10 km STORE first STORE ns:small-set
    GEORADIUSBYMEMBER places store 10 km COUNT 1 STOREDIST ns:small-set STOREDIST ns:small-hash
    GEORADIUS places 50 50 10 km STORE store STORE ns:small-list
    XREADGROUP COUNT 1 GROUP streams reader STREAMS ns:small-hash >`).map((command) => [command]),
)('the keys of %s are those that Redis uses', async ([command]) => {
  await stack.a.check(['GEOADD', 'places', 1, 1, 'store'], command);
  await stack.b.checkDatabase();
});

test('MIGRATE takes every key after KEYS, though one has that name', async () => {
  const target = await ownRedis();
  const keys = ['ns:small-zset', 'keys', 'ns:small-list'];
  expect(await stack.a.subject.call('MIGRATE', HOST, target.port, '', 0, 10_000, 'KEYS', ...keys)).toBe('OK');
  expect(await (await ownClient(target.port)).call('EXISTS', ...keys)).toBe(2);
});
