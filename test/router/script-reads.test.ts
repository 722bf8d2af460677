// Scripts that meet small packed keys: what they answer, and what they leave alone.
import { describe, expect, onTestFinished, test } from 'vitest';
import { ANSWERED_IN_SCRIPT } from '../../src/rewrite/scripts/known-commands.js';
import { lines } from '../faults/fixtures.js';
import { notify, received, track } from '../support/announcements.js';
import { expectPacked, packedAmong } from '../support/physical.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Command } from '../support/wire.js';

const stack = useStack({ config: { namespaces: ['*'] } });

const DATA = lines(`SET t text; HSET h a 1 b 007; SADD s 3 1 2; SADD s2 2 9; RPUSH l a b a c
  ZADD z -inf low 1 a 1 b 2.5 c 1700000000000 d inf high; EXPIRE h 5000`);
const KEYS = ['t', 'h', 's', 's2', 'l', 'z'];
const RELAY = 'return redis.pcall(unpack(ARGV))';
const RELAY_3 = `redis.setresp(3) ${RELAY}`;

const IN_SCRIPT =
  lines(`STRLEN t; HGET h a; HGET h x; HMGET h b x a; HLEN h; HEXISTS h a; HEXISTS h 1; HSTRLEN h b
  HSTRLEN h x; HGETALL h; HKEYS h; HVALS h; SISMEMBER s 1; SMISMEMBER s 1 4; SCARD s; SMEMBERS s; LLEN l; LINDEX l 0
  LINDEX l -1; LINDEX l 4; LINDEX l -5; LPOS l c; LPOS l x; LRANGE l 0 -1; LRANGE l -9 1; LRANGE l 2 99; LRANGE l 3 1
  LRANGE l 0 -9; ZCARD z; ZRANK z b; ZREVRANK z b; ZRANK z x; ZSCORE z c; ZSCORE z x; ZMSCORE z low x d; ZCOUNT z 1 (2.5
  ZCOUNT z 3 1; ZRANGE z 1 -2 WITHSCORES; ZRANGE z 0 1 REV; ZREVRANGE z 1 2; ZRANGE z (1 +inf BYSCORE LIMIT 1 2
  ZRANGE z (inf 1 byscore rev limit 1 -1; ZRANGEBYSCORE z -inf 1.7e+12 WITHSCORES; ZRANGEBYSCORE z (-inf (1
  ZRANGEBYSCORE z 1 inf LIMIT 9 1; ZRANGEBYSCORE z 1 inf LIMIT 0 0; ZREVRANGEBYSCORE z 2.5 1 LIMIT 0 2
  HGET l a; LRANGE h 0 1; ZRANGE s 0 1; STRLEN z; SCARD t`);
const BY_PROXY =
  lines(`SINTER s s2; BITCOUNT t; GETRANGE t 1 2; ZRANGEBYLEX z - [a LIMIT 0 0; LPOS l a RANK 2; ZSCAN z 0
  ZUNION 2 z s WITHSCORES; LRANGE l 0 x; ZRANGE z 0 1 LIMIT 0 1; ZCOUNT z x 1; GETBIT h 1; SORT_RO l ALPHA`);

async function packedTwin(protocol: 2 | 3 = 2) {
  const twin = await stack.twin(0, protocol);
  await twin.check(...DATA);
  await untilPacked(stack, KEYS);
  return twin;
}

async function configure(option: string, value: string | number, usual: string | number): Promise<void> {
  const twin = await stack.twin();
  await twin.check(['CONFIG', 'SET', option, value]);
  onTestFinished(async () => {
    for (const server of [stack.direct, stack.reference]) await server.call('CONFIG', 'SET', option, usual);
  });
}

test('the reads below cover those that a script answers by itself', () => {
  const names = new Set(IN_SCRIPT.map(([name]) => String(name).toLowerCase()));
  expect(names).toEqual(new Set(ANSWERED_IN_SCRIPT));
});

test('common reads leave keys packed, even in a transaction, where no script is run again', async () => {
  const twin = await packedTwin();
  await configure('min-replicas-to-write', 1, 0);
  const calls = IN_SCRIPT.map((read) => ['EVAL_RO', RELAY, 0, ...read]);
  await twin.check(['MULTI'], ...calls, ['EXEC']);
  await expectPacked(stack.direct, KEYS);
});

test.for([
  ['EVAL_RO', RELAY, 2],
  ['EVAL', RELAY_3, 3],
] as const)('%s answers every read while Redis refuses writes', async ([verb, script, protocol]) => {
  const twin = await packedTwin(protocol);
  await configure('min-replicas-to-write', 1, 0);
  await twin.check(...IN_SCRIPT.map((read) => [verb, script, 0, ...read]));
  for (const read of BY_PROXY) await twin.check([verb, script, 0, ...read]);
  await twin.check(...BY_PROXY.slice(0, 3).map((read) => [verb, script, 1, read[1], ...read]));
  await twin.check([
    verb,
    "return { redis.call('BITCOUNT', KEYS[1]), redis.call('GETBIT', KEYS[1], 1) }",
    1,
    't',
  ]);
  await expectPacked(stack.direct, KEYS);
});

test("a transaction's scripts run on their declared keys while Redis refuses writes", async () => {
  const twin = await packedTwin();
  await configure('min-replicas-to-write', 1, 0);
  const [read, write] = [
    ['HGET', 'h', 'a'],
    ['RPUSH', 'l', 'x'],
  ].map((words) => [RELAY, 1, words[1], ...words]);
  await twin.check(['MULTI'], ['EVAL', ...read], ['EVAL', ...write], ['BITCOUNT', 't'], ['EXEC']);
  await twin.check(
    ['MULTI'],
    ['EVAL_RO', ...read],
    ['EVAL', "return redis.call('HLEN', KEYS[1])", 1, 'h'],
    ['EXEC'],
  );
});

test('a read-only script does not wait for a pause of writes', async () => {
  const twin = await packedTwin();
  await stack.direct.call('CLIENT', 'PAUSE', 20_000, 'WRITE');
  onTestFinished(async () => void (await stack.direct.call('CLIENT', 'UNPAUSE')));
  await twin.check(['EVAL_RO', RELAY, 1, 'h', 'HGET', 'h', 'a'], ['EVAL_RO', RELAY, 1, 't', 'BITCOUNT', 't']);
});

test("the proxy's answer to a read is not used once the script has changed the key", async () => {
  const twin = await packedTwin();
  const script = `local before = redis.call('BITCOUNT', 't') redis.call('APPEND', 't', 'x')
    return { before, redis.call('BITCOUNT', 't') }`;
  await twin.check(['EVAL', script, 0]);
});

test('each random pick of a packed key is made anew', async () => {
  const twin = await packedTwin();
  const script = `local seen, count = {}, 0
    for _ = 1, 100 do
      local member = redis.call('SRANDMEMBER', 's')
      count, seen[member] = count + (seen[member] and 0 or 1), true
    end
    return count`;
  expect(await twin.check(['EVAL_RO', script, 0])).toEqual([3]);
});

test.for(["'HGET', 'h', 'a'", "'SINTER', 's', 's2'"])(
  'a script that has only run %s can be killed',
  async (read) => {
    await packedTwin();
    await configure('busy-reply-threshold', 50, 5000);
    const [runner, killer] = [await stack.client(), await stack.client()];
    const script = `redis.call(${read}) local start = redis.call('TIME')[1]
    while redis.call('TIME')[1] - start < 5 do end`;
    const running = runner.call('EVAL', script, 0);
    await expect.poll(() => stack.direct.call('PING')).toMatch(/^-BUSY/);
    expect(await killer.call('SCRIPT', 'KILL')).toBe('OK');
    expect(await running).toMatch(/killed by user/);
  },
);

test('a key that scripts read often is unpacked, and their replies stay their own', async () => {
  const twin = await packedTwin();
  const replies = ['nil', 'false', "{ err = 'no' }", "{ ok = 'yes' }", '{ 1, { 2 } }', '1, 2'];
  await twin.check(...replies.map((reply) => ['EVAL', `redis.call('LLEN', 'l') return ${reply}`, 0]));
  const read: Command = ['EVAL', RELAY, 0, 'HGET', 'h', 'a'];
  await expect
    .poll(() => twin.check(read, read, read).then(() => packedAmong(stack.direct, ['h'])))
    .toEqual([]);
});

describe('the script of a user who may use no channel', () => {
  const logIn = lines('ACL SETUSER mute on >pw ~* resetchannels +@all; AUTH mute pw');

  test.for([
    ['KA', '__keyspace@*', 0],
    ['Kg', '__keyspace@0__:h', 0],
    ['Egh', '__keyevent@1__:*', 1],
    ['EA', '__keyevent@0__:rename_to', 0],
    ['EAn', '__keyevent@0__:new', 0],
  ] as const)('raises only its own events under %s, on %s', async ([flags, pattern, db]) => {
    onTestFinished(() => configure('notify-keyspace-events', '', ''));
    await stack.compare(async (open) => {
      const [client, listener] = [await open(), await open()];
      await client.callAll([notify(flags), ['SELECT', db], ...DATA]);
      await stack.dropPins();
      await client.call('SHARDLET', 'PACK');
      await listener.call('PSUBSCRIBE', pattern);
      const script = `redis.call('HGET', 'h', 'a') redis.call('RPUSH', 'l', 'x') redis.call('SINTER', 's', 's2')
        redis.call('HSET', 'h', 'c', 1) redis.call('RENAME', 't', 'u') return redis.call('ZINCRBY', 'z', 1, 'a')`;
      const replies = await client.callAll([...logIn, ['EVAL', script, 0]]);
      return [replies, await received(listener)];
    });
  });

  // Redis sends one invalidation for a turn, and the script cannot say that it wrote in the turn that packed its key.
  test('keeps BCAST trackers from dropping the invalidation of a key that was packed', async () => {
    const [tracker, writer] = [await stack.client(0, 3), await stack.client()];
    await tracker.call(...track('BCAST'));
    await writer.callAll([...logIn, ['EVAL', RELAY, 0, 'HSET', 'h', 'a', 'changed']]);
    expect((await received(tracker)).flat(2)).toContain('h');
    await untilPacked(stack, ['h']);
    expect((await received(tracker)).flat(2)).toContain('h');
  });
});

test.for(['~* +@read +@write +@scripting', '~? ~s2 +@all'])(
  "a script's commands on its declared keys run for a user with %s",
  async (rules) => {
    const twin = await packedTwin();
    await twin.check(
      ['ACL', 'SETUSER', 'narrow', 'reset', 'on', '>pw', ...rules.split(' ')],
      ['AUTH', 'narrow', 'pw'],
    );
    const commands =
      lines(`LMOVE l m LEFT RIGHT; COPY h c; COPY h c REPLACE; ZUNIONSTORE d 2 z s WEIGHTS 1 2; SORT l ALPHA STORE m
    SORT s BY nosort LIMIT 0 0; MSET t 1 c 2; SMOVE s s2 1; LMPOP 2 m l LEFT; XREAD COUNT 1 STREAMS x 0; BITOP NOT d t
    OBJECT REFCOUNT x; GEORADIUS x 1 1 1 km STORE d; ZRANGEBYSCORE z 0.5 1e12`);
    const declared = [...KEYS, 'm', 'c', 'd', 'x'];
    await twin.check(...commands.map((command) => ['EVAL', RELAY, declared.length, ...declared, ...command]));
    await twin.check(['EVAL', "return redis.call('LMOVE', KEYS[1], KEYS[2], 'LEFT', 'RIGHT')", 2, 'l', 'm']);
  },
);
