// The commands of big lists and sorted sets in each mode that a client can be in. All but the documented ones leave the
// keys in segments.
import { beforeEach, describe, expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { notify, received, track } from '../support/announcements.js';
import { startCluster } from '../support/cluster.js';
import { TINY_SEGMENTS } from '../support/differential/segmented.js';
import { Twin } from '../support/differential/twin.js';
import { expectSound } from '../support/maintenance.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { expectSegments } from '../support/sequences.js';
import { HOST } from '../support/servers.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Command, Value } from '../support/wire.js';

Object.assign(process.env, TINY_SEGMENTS);

const onKeys = (text: string): Command[] => lines(text.replaceAll('@', 'ns:{a}'));
const KEYS = ['ns:{a}list', 'ns:{a}taken', 'ns:{a}zset', 'ns:{a}tied'];
const DATA: Command[] = [
  ['RPUSH', KEYS[0], ...numbered('e', 24)],
  ['RPUSH', KEYS[1], ...numbered('t', 12)],
  ['ZADD', KEYS[2], ...numbered('m', 30).flatMap((member, at) => [at / 2, member])],
  ['ZADD', KEYS[3], ...numbered('m', 20).flatMap((member) => [0, member])],
];
const READS = onKeys(`
  LLEN @list; LINDEX @list 7; LRANGE @list 2 -3; LPOS @list e9; ZCARD @zset; ZSCORE @zset m7; ZMSCORE @zset m3 none
  ZCOUNT @zset 2 (9; ZRANK @zset m11; ZREVRANK @zset m11; ZRANGE @zset 3 12 WITHSCORES; ZREVRANGE @zset 0 5
  ZRANGEBYSCORE @zset (2 9 LIMIT 1 8; ZREVRANGEBYSCORE @zset 9 2; ZRANGEBYLEX @tied [m12 (m4; ZLEXCOUNT @tied - [m3
  ZREVRANGEBYLEX @tied + [m5; ZRANDMEMBER @zset 0; TYPE @list; TYPE @zset`);
const WRITES = onKeys(`
  LPUSH @list a b c d; RPUSH @list w x y z; LPUSHX @list f; RPUSHX @list g; LPOP @list; RPOP @list 2; LSET @list 9 set
  LINSERT @list AFTER e3 in; LREM @list 1 e4; LREM @list 1 none; LTRIM @list 1 -2; LMOVE @list @taken LEFT RIGHT
  RPOPLPUSH @list @taken; LMPOP 2 @none @list LEFT COUNT 2; ZADD @zset 3.3 new 99 m1; ZADD @zset GT CH 1 m9 20 m10
  ZADD @zset NX 1 m12; ZADD @zset INCR 2 m13; ZINCRBY @zset -7 m20; ZREM @zset m14 none; ZPOPMIN @zset; ZPOPMAX @zset 2
  ZMPOP 2 @none @zset MIN; ZREMRANGEBYRANK @zset 4 7; ZREMRANGEBYSCORE @zset 11 12; ZREMRANGEBYLEX @tied [m12 [m16`);
/** Redis 7.0 lets no script run these. */
const BLOCKING = onKeys(`
  BLPOP @none @list 0; BRPOP @list 0; BLMOVE @list @taken RIGHT LEFT 0; BRPOPLPUSH @list @taken 0
  BLMPOP 0 1 @list RIGHT; BZPOPMIN @none @zset 0; BZPOPMAX @zset 0; BZMPOP 0 1 @zset MAX COUNT 2`);
const WORK = [...READS, ...WRITES, ...READS];

const SCRIPT = 'return redis.call(unpack(ARGV))';
const LIBRARY = `#!lua name=relay
redis.register_function('relay', function(_, words) return redis.call(unpack(words)) end)`;
const DECLARED = [KEYS.length + 1, ...KEYS, 'ns:{a}none'];
const LOAD: Command = ['FUNCTION', 'LOAD', 'REPLACE', LIBRARY];
const AS_RESTRICTED = lines('ACL SETUSER app reset on >secret ~ns:* +@all; AUTH app secret');

const WAYS: Record<string, Command[]> = {
  'on their own': [...WORK, ...BLOCKING],
  'in a transaction': [['MULTI'], ...WORK, ...BLOCKING, ['EXEC']],
  'in scripts': WORK.map((command) => ['EVAL', SCRIPT, ...DECLARED, ...command]),
  'in scripts that do not declare them': WORK.map((command) => ['EVAL', SCRIPT, 1, 'ns:{a}', ...command]),
  'in functions': WORK.map((command) => ['FCALL', 'relay', ...DECLARED, ...command]),
};

const stack = useStack({ args: ['--repl-diskless-sync-delay', '0'] });

describe('on one server', () => {
  beforeEach(async () => {
    await (await stack.twin()).check(notify(''), LOAD, ...DATA);
    await untilPacked(stack, KEYS);
  });

  async function expectSameData(): Promise<void> {
    await (await stack.twin(1)).checkDatabase();
    await expectSound(stack.redis.url);
  }

  test.for(Object.keys(WAYS))('they run %s, and raise the events that Redis would', async (way) => {
    await (await stack.twin()).check(notify('KEA'));
    const { events } = await stack.compare(async (open) => {
      const [client, listener] = [await open(0, 3), await open(1)];
      await listener.call('PSUBSCRIBE', '*');
      const replies = await client.callAll(WAYS[way]);
      await expectSegments(stack.direct, ...KEYS);
      await stack.pack();
      return { replies, events: await received(listener) };
    });
    expect(events.length).toBeGreaterThan(WRITES.length);
    await expectSameData();
  });

  test.for(Object.keys(WAYS).slice(0, 3))('a restricted user runs them %s', async (way) => {
    const twin = await stack.twin();
    await twin.check(...AS_RESTRICTED);
    await twin.check(...WAYS[way]);
    if (way === 'in scripts') expect(await stack.direct.call('TYPE', KEYS[0])).toBe('list');
    else await expectSegments(stack.direct, ...KEYS);
    await expectSameData();
  });

  test.for(['%R~ns:* +@all', '~ns:* +@all -lpop -zadd -lrange', '~ns:{a}list ~ns:{a}tied +@all'])(
    'a user with %s is denied what Redis denies, and nothing else',
    async (rules) => {
      const twin = await stack.twin();
      await twin.check(...lines(`ACL SETUSER some reset on >secret ${rules}; AUTH some secret`));
      const replies = await twin.check(...WAYS['on their own']);
      expect(String(replies)).toContain('-NOPERM');
      await expectSegments(stack.direct, ...KEYS);
      await expectSameData();
    },
  );

  test.for(['', 'BCAST'])(
    'a client that tracks them %s hears of each write, and of no other',
    async (mode) => {
      const heard = await stack.compare(async (open) => {
        const [tracker, writer] = [await open(0, 3), await open(1)];
        await tracker.call(...track(mode));
        const invalidated: Value[][] = [];
        for (const command of [...WRITES, ...BLOCKING, ['PING']]) {
          await tracker.pipeline(onKeys('LINDEX @list 5; LLEN @taken; ZSCORE @zset m7; ZRANGE @tied 0 4'));
          await writer.call(...command);
          if (command[0] === 'PING') await stack.pack();
          invalidated.push([...new Set((await received(tracker)).flatMap((push) => push[1]))].sort());
        }
        return invalidated;
      });
      expect(heard.flat().length).toBeGreaterThan(WRITES.length);
      await expectSegments(stack.direct, ...KEYS);
    },
  );

  test('a replica answers reads, in scripts too, and refuses writes', async () => {
    const [replica, oracle] = await Promise.all(
      [stack.redis, stack.oracle].map(({ port }) => ownRedis('--replicaof', HOST, String(port))),
    );
    const writer = await stack.twin();
    const caughtUp = async (mark: string) => {
      await writer.check(['SET', mark, '']);
      for (const { port } of [replica, oracle]) {
        const direct = await ownClient(port);
        await expect.poll(() => direct.call('EXISTS', mark)).toBe(1);
      }
    };
    await caughtUp('first');
    const proxy = await ownProxy(replica.url, { namespaces: ['ns:*'] });
    const reader = await Twin.connect(proxy.port, oracle.port);
    await reader.check(...WORK, ...BLOCKING);
    await writer.check(...WRITES, ...BLOCKING);
    await caughtUp('second');
    await reader.check(...READS, ...READS.map((read) => ['EVAL_RO', SCRIPT, ...DECLARED, ...read]));
    await expectSegments(await ownClient(replica.port), ...KEYS);
    await reader.check(...onKeys('ZUNION 2 @zset @tied; SORT_RO @list ALPHA'));
    reader.close();
  });
});

test.for(["redis.call('ZSCAN', KEYS[1], ARGV[1])", 'redis.call(ARGV[2], KEYS[1], ARGV[1])'])(
  'a script that runs %s misses no member of a key that is unpacked between two calls',
  async (call) => {
    const [key, members, client] = ['ns:board', numbered('player', 300), await stack.client()];
    const script = `return ${call}`;
    // A script that has run often gets a prelude of its own, which decides anew what goes straight to Redis.
    for (const runs of [0, 250]) {
      await client.call('ZADD', key, ...members.flatMap((member, at) => [at, member]));
      await client.pipeline(times(runs, () => ['EVAL', script, 1, 'ns:none', 0, 'ZSCAN']));
      await untilPacked(stack, [key]);
      const seen = new Set<string>();
      let [cursor, step] = ['0', 0];
      do {
        if (++step === 4) await client.call('ZUNIONSTORE', 'out', 1, key).then(stack.dropPins);
        const [next, items] = await client.call<[string, string[]]>('EVAL', script, 1, key, cursor, 'ZSCAN');
        for (const item of items) seen.add(item);
        cursor = next;
      } while (cursor !== '0');
      expect(await stack.direct.call('TYPE', key)).toBe('zset');
      expect(members.filter((member) => !seen.has(member))).toHaveLength(0);
    }
  },
);

test('on a Cluster they run in every way', async () => {
  const cluster = await started(startCluster());
  const proxy = await ownProxy(cluster.url, { namespaces: ['ns:*'], backgroundCompaction: false });
  const twin = await Twin.connect(proxy.port, stack.oracle.port);
  await twin.check(LOAD);
  for (const commands of Object.values(WAYS)) {
    await twin.check(['DEL', ...KEYS], ...DATA);
    await twin.subject.call('SHARDLET', 'PACK', ...KEYS);
    await twin.check(...commands);
    for (const key of KEYS)
      expect(await twin.subject.call('SHARDLET', 'EXPLAIN', key)).toContain('a big key, in segments');
    await twin.checkKeys(KEYS);
  }
  twin.close();
});
