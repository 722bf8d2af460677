// Big sorted sets in segments of their real size.
import { createHash } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { lines } from '../faults/fixtures.js';
import { Random } from '../support/differential/random.js';
import type { Twin } from '../support/differential/twin.js';
import { expectSound, manifestOf } from '../support/maintenance.js';
import { numbered } from '../support/samples.js';
import { untilPacked, useStack } from '../support/stack.js';
import type { Argument, Command, WireClient } from '../support/wire.js';

process.env.SHARDLET_TEST_SEGMENT_ENTRIES = '120';

const KEY = 'ns:board';
const SIZE = 3000;
const PLAYERS = numbered('player', SIZE);
const ALL = ['ZRANGE', KEY, 0, -1, 'WITHSCORES'];

const stack = useStack();

function adding(members: string[], scoreOf: (at: number) => Argument): Command {
  return ['ZADD', KEY, ...members.flatMap((member, at) => [scoreOf(at), member])];
}

async function packed(write: Command, protocol: 2 | 3 = 2): Promise<Twin> {
  const twin = await stack.twin(0, protocol);
  await twin.check(write);
  await untilPacked(stack, [KEY]);
  return twin;
}

async function expectStillInSegments(): Promise<void> {
  expect(await stack.direct.call('TYPE', KEY)).toBe('stream');
  await expectSound(stack.redis.url);
}

test.for([2, 3] as const)('scores are kept bit for bit, in RESP%i', async (protocol) => {
  const odd = '-0 0 inf -inf 0.1 5e-324 -5e-324 1e308 9007199254740993 1e17 4611686018427387904 1e22'.split(
    ' ',
  );
  const twin = await packed(
    adding(PLAYERS, (at) => (at < 240 ? odd[at % odd.length] : at / 7)),
    protocol,
  );
  await twin.check(ALL);
  await twin.checkScan(['ZSCAN', KEY], ['COUNT', 500]);
  const sums = odd.flatMap((by, row) => odd.map((_, at) => ['ZINCRBY', KEY, by, PLAYERS[12 * row + at]]));
  const fresh = odd.map((score) => ['ZINCRBY', KEY, score, `new ${score}`]);
  await twin.check(
    ...sums,
    ...fresh,
    adding(PLAYERS.slice(1000, 1200), (at) => (at % 2 ? '-0' : '0x1p3')),
    ALL,
  );
  await stack.pack(KEY);
  await twin.check(ALL, ...odd.map((score) => ['ZCOUNT', KEY, `(${score}`, '+inf']));
  await expectStillInSegments();
  await twin.check(['ZREMRANGEBYSCORE', KEY, '(0', 'inf'], ['COPY', KEY, 'out'], ALL);
});

test('members of one score are in the order of their bytes, however long they are', async () => {
  const random = new Random(1);
  const name = () => random.pick(['', 'x'.repeat(300)]) + random.text(random.below(9), '\0aB\x7f\x80\xff');
  const names = Array.from({ length: 2 * SIZE }, name);
  const twin = await packed(adding(names, () => 0));
  const bound = () => random.pick(['[', '(']) + name();
  const commands = names.slice(0, 150).flatMap((member): Command[] => [
    ['ZADD', KEY, 0, name()],
    [random.pick(['ZRANK', 'ZREVRANK', 'ZREM']), KEY, member],
    ['ZLEXCOUNT', KEY, bound(), bound()],
    [
      random.pick(['ZRANGEBYLEX', 'ZREVRANGEBYLEX']),
      KEY,
      bound(),
      bound(),
      'LIMIT',
      random.between(-3, 200),
      5,
    ],
  ]);
  await twin.check(...commands, ALL);
  await expectStillInSegments();
});

test('a range of names is found where the scores rise with the names', async () => {
  const twin = await packed(adding(PLAYERS.toSorted(), (at) => at));
  await twin.check(...lines(`ZRANGEBYLEX ${KEY} [player17 (player18; ZLEXCOUNT ${KEY} (player2999 +`));
});

test.for([2, 3] as const)('long ranges are read and removed, in RESP%i', async (protocol) => {
  const twin = await packed(
    adding(PLAYERS.toSorted(), (at) => at / 3),
    protocol,
  );
  const reads = lines(`ZRANGE ${KEY} 7 -9; ZREVRANGE ${KEY} 7 -9 WITHSCORES; ZRANGEBYLEX ${KEY} [player11 +
    ZREVRANGEBYLEX ${KEY} + - LIMIT 150 700; ZRANGE ${KEY} 900 (20 BYSCORE REV WITHSCORES LIMIT 3 -1`);
  await twin.check(['ZINCRBY', KEY, 0.125, 'player1500'], ...reads, ['MULTI'], ...reads, ['EXEC']);
  await twin.check(['ZREMRANGEBYSCORE', KEY, 50, 700], ['ZMSCORE', KEY, ...PLAYERS], ...reads);
  const buckets = await stack.direct.call<string[]>('KEYS', `${await manifestOf(stack.direct, KEY)}m*`);
  const index = await stack.direct.call<string[]>('MGET', ...buckets);
  expect(index.join('').length / 8, 'entries in the index').toBe(await twin.subject.call('ZCARD', KEY));
  await expectStillInSegments();
});

test('members whose hashes collide are told apart', async () => {
  const twin = await packed(adding(PLAYERS, (at) => at));
  const generation = (await manifestOf(stack.direct, KEY)).slice(-10);
  const byHash = new Map<string, string>();
  let pair: string[] = [];
  for (let number = 0; pair.length === 0; number++) {
    const hash = createHash('sha1').update(`${generation}${number}`).digest('hex').slice(0, 8);
    if (byHash.has(hash)) pair = [byHash.get(hash) as string, String(number)];
    byHash.set(hash, String(number));
  }
  const [a, b] = pair;
  const writes = lines(`ZADD ${KEY} 5 ${a}; ZADD ${KEY} 2000 ${b}; ZADD ${KEY} 6 ${b}; ZADD ${KEY} 2500 ${a}
    ZADD ${KEY} 7 ${a}; ZREM ${KEY} ${a}; ZADD ${KEY} 900 ${a}; ZREM ${KEY} ${b}`);
  await twin.check(...writes.flatMap((write) => [write, ['ZMSCORE', KEY, a, b], ['ZRANK', KEY, b]]), ALL);
  await expectStillInSegments();
});

test('a write that a lost segment stops half way aborts the transactions that watch its key', async () => {
  // WATCH would unpack a smaller one.
  const { subject } = await packed(adding(numbered('player', 10_001), (at) => at));
  const watcher = await stack.client();
  await watcher.call('WATCH', KEY);
  await stack.direct.call('DEL', `${await manifestOf(stack.direct, KEY)}g4`);
  expect(await subject.call('ZREM', KEY, 'player0', 'player350')).toMatch(/a part of this key is missing/);
  expect(await watcher.callAll(lines(`MULTI; ZCARD ${KEY}; EXEC`))).toEqual(['OK', 'QUEUED', null]);
});

test('a read of the whole key does not unpack it into the room that writers need', async () => {
  const twin = await packed(adding(PLAYERS, (at) => at));
  const [, used] = /used_memory:(\d+)/.exec(await stack.direct.call<string>('INFO', 'memory')) ?? [];
  await stack.direct.call('CONFIG', 'SET', 'maxmemory', Number(used) + 2_000_000);
  onTestFinished(async () => void (await stack.direct.call('CONFIG', 'SET', 'maxmemory', 0)));
  await twin.check(['ZUNION', 1, KEY, 'WITHSCORES']);
  expect(await stack.direct.call('TYPE', KEY)).toBe('stream');
});

/** The members that a scan returns, with `between` run after each of its steps. */
async function scanAll(client: WireClient, between?: () => Promise<unknown>): Promise<string[]> {
  const members: string[] = [];
  for (let cursor = '0'; ; await between?.()) {
    const [next, items] = await client.call<[string, string[]]>('ZSCAN', KEY, cursor, 'COUNT', 100);
    members.push(...items.filter((_, at) => at % 2 === 0));
    if (next === '0') return members;
    cursor = next;
  }
}

test('ZSCAN returns each member once while nothing changes, also after members have moved', async () => {
  const twin = await packed(adding(PLAYERS, (at) => at));
  await twin.check(adding(PLAYERS.slice(0, 300), (at) => SIZE - 7 * at));
  expect((await scanAll(twin.subject)).sort()).toEqual(PLAYERS.toSorted());
});

test.for(['scores change', 'others come', 'others go', 'the key is unpacked'])(
  'ZSCAN misses no member while %s',
  async (what) => {
    const random = new Random(2);
    const { subject } = await packed(adding(PLAYERS, (at) => at));
    const lasting = PLAYERS.filter((_, at) => at % 5 === 0);
    const others = PLAYERS.filter((_, at) => at % 5 !== 0);
    let step = 0;
    const changes: Record<string, () => Command> = {
      'scores change': () =>
        adding(
          random.several(60, () => random.pick(lasting)),
          () => random.below(SIZE),
        ),
      'others come': () => adding(numbered(`late${step}-`, step < 20 ? 150 : 1), () => random.below(SIZE)),
      'others go': () => ['ZREM', KEY, 'none', ...others.splice(-250)],
      'the key is unpacked': () => (step === 9 ? ['ZUNIONSTORE', 'out', 1, KEY] : ['ZCARD', KEY]),
    };
    const seen = await scanAll(subject, async () => {
      step++;
      expect(await subject.call(...changes[what]())).toEqual(expect.any(Number));
    });
    expect(lasting.filter((member) => !seen.includes(member))).toEqual([]);
    expect(await stack.direct.call('TYPE', KEY)).toBe(what === 'the key is unpacked' ? 'zset' : 'stream');
  },
);

test("malformed commands get Redis's errors, and change nothing", async () => {
  const twin = await packed(adding(PLAYERS, (at) => at));
  const many = adding(numbered('more', 2500), (at) => at);
  await twin.check(
    ...lines(`ZADD k NX XX 1 a; ZADD k GT LT 1 a; ZADD k INCR 1 a 2 b 3 c; ZADD k NX CH; ZADD k 1 a nx b; ZADD k 1 a 2 b 3
      ZADD k nan a; ZADD k 1e999 a; ZINCRBY k nx a; ZINCRBY k 1x a; ZPOPMIN k -1; ZPOPMAX k 1 2; ZMPOP 1 k UP
      ZMPOP 1 k MIN COUNT 0; ZMPOP 0 k MIN; BZMPOP 1 1 k UP; ZRANK k a b; ZCOUNT k a 1
      ZLEXCOUNT k a +; ZRANGE k 0 1 LIMIT 0 1; ZRANGE k - + BYLEX WITHSCORES; ZREVRANGE k 0 1 REV; ZRANGE k 0 1.5
      ZRANGEBYLEX k - + WITHSCORES; ZREMRANGEBYRANK k 0 x; ZRANDMEMBER k x; ZRANDMEMBER k 1 x; ZSCAN k x
      ZSCAN k 0 COUNT 0; ZSCAN k 0 COUNT x; ZSCAN k 0 MATCH; ZSCAN k 0 NOVALUES; ZSCAN k 0 TYPE zset
      ZSCAN k 0 NOSCORES COUNT 0; LPUSH k a; HGET k a; GET k`).map((words) =>
      words.map((word) => (word === 'k' ? KEY : word)),
    ),
    [...many, 'x', 'last'],
    [...many, 1],
    ['ZCARD', KEY],
  );
  await expectStillInSegments();
  await twin.check(...lines(`BZPOPMIN ${KEY} -1; BZPOPMAX ${KEY} soon; BZMPOP -1 1 ${KEY} MIN`), ALL);
});

test('a command may name thousands of members, whether the key has segments or has just lost them', async () => {
  const more = numbered('more', 4100);
  const twin = await packed(adding(PLAYERS, (at) => at));
  const bulk = [adding(more, (at) => at), ['ZMSCORE', KEY, ...more], ['ZREM', KEY, ...more, ...more]];
  await twin.check(...bulk);
  await expectStillInSegments();
  await twin.check(['ZREMRANGEBYRANK', KEY, 0, -1], ...bulk, ['EXISTS', KEY]);
});

const SPREAD = PLAYERS.filter((_, at) => at % 100 === 50);

test.for([
  ['ZADD', adding(SPREAD, (at) => SIZE - 100 * at), 30],
  ['ZREM', ['ZREM', KEY, ...SPREAD], 30],
  ['ZPOPMIN', ['ZPOPMIN', KEY, 2000], 20],
  ['ZPOPMAX', ['ZPOPMAX', KEY, 2001], 21],
] as [string, Command, number][])(
  '%s of many members decodes a few segments at a time',
  async ([, command, segments]) => {
    const twin = await packed(adding(PLAYERS, (at) => at));
    await stack.direct.call('CONFIG', 'SET', 'slowlog-log-slower-than', 0, 'slowlog-max-len', 10_000);
    await twin.check(command);
    const log = await stack.direct.call<[number, number, number, string[]][]>('SLOWLOG', 'GET', -1);
    await stack.direct.call('CONFIG', 'SET', 'slowlog-log-slower-than', -1);
    await stack.direct.call('SLOWLOG', 'RESET');
    // A segment that is made plain is renamed into its place, and a call is logged next to the commands that it ran.
    const calls = log
      .map(([, , , [command]]) => ({ RENAME: '+', FCALL: ' ' })[command.toUpperCase()])
      .join('');
    expect(calls.replaceAll(' ', '')).toHaveLength(segments);
    expect(calls).not.toMatch(/\+{9}/);
    await twin.check(ALL);
    await expectStillInSegments();
  },
);
