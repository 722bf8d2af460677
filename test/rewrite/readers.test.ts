import { beforeAll, describe, expect, test } from 'vitest';
import { Items } from '../../src/format/items.js';
import { frameOf } from '../../src/resp/requests.js';
import { Writer } from '../../src/resp/writer.js';
import { parseScore, printScore } from '../../src/rewrite/readers/scores.js';
import { readers } from '../../src/rewrite/readers/table.js';
import { Random } from '../support/differential/random.js';
import { startRedis } from '../support/servers.js';
import { connect, type Reply, type WireClient } from '../support/wire.js';

const NAMES = ['', 'a', 'ab', 'abc', 'b', '0', '7', '-12', '007', '\xff\0', 'a\r\nb', '*', 'long'.repeat(30)];
const SCORES = [
  '0',
  '-0',
  '1',
  '-1',
  '2',
  '0.1',
  '1.5',
  '-2.25',
  '1e17',
  '1e-7',
  'inf',
  '-inf',
  '1700000000123',
];
const ODD = [
  '',
  ' 1',
  '+1',
  '01',
  '-0',
  '1.0',
  'x',
  'nan',
  '(',
  '((1',
  '0x10',
  '1e999',
  '1\0',
  '9'.repeat(19),
];
const PATTERNS = [
  '*',
  '**',
  '',
  'a*',
  '?',
  '*b*',
  '[a-b]*',
  '[^a]',
  '\\*',
  'm1?',
  '\xff*',
  '[a-\xff]*',
  '[a',
];
const FAR = [2 ** 31, -(2 ** 31), 2 ** 40, '9'.repeat(18), `-${'9'.repeat(18)}`, `-${'9'.repeat(17)}8`];
const TYPES = {
  string: { write: 'SET', read: ['GET', 'key'] },
  hash: { write: 'HSET', read: ['HGETALL', 'key'] },
  set: { write: 'SADD', read: ['SMEMBERS', 'key'] },
  zset: { write: 'ZADD', read: ['ZRANGE', 'key', 0, -1, 'WITHSCORES'] },
  list: { write: 'RPUSH', read: ['LRANGE', 'key', 0, -1] },
};

const random = new Random(1);
const name = () => (random.chance(0.6) ? random.pick(NAMES) : `m${random.below(300)}`);
const index = () => (random.chance(0.1) ? random.pick(FAR) : random.between(-14, 14));
const bound = () => random.pick(['', '(']) + random.pick([...SCORES, '+inf', '-INF', '+1', '1.25', '1E1']);
const limit = () => random.maybe<unknown>('LIMIT', index(), index());
const withScores = () => random.maybe(random.pick(['WITHSCORES', 'withscores']));
const count = () => random.pick([0, 1, 2, 5, 400, -1, -3, -40]);
const scan = () => [0, ...random.maybe('MATCH', random.pick(PATTERNS)), 'COUNT', 1000];

const FORMS: Record<string, () => unknown[]> = {
  'get strlen hgetall hkeys hvals hlen smembers scard zcard llen': () => [],
  'getrange lrange': () => [index(), index()],
  lindex: () => [index()],
  'hget hexists hstrlen sismember zscore zrank zrevrank': () => [name()],
  'hmget smismember zmscore': () => random.several(5, name),
  hrandfield: () => random.maybe<unknown>(count(), ...random.maybe('WITHVALUES')),
  srandmember: () => random.maybe(count()),
  'hscan sscan': scan,
  zcount: () => [bound(), bound()],
  zrange: () => [
    ...(random.chance(0.5) ? [index(), index()] : [bound(), bound(), 'BYSCORE', ...limit()]),
    ...random.maybe('REV'),
    ...withScores(),
  ],
  zrevrange: () => [index(), index(), ...withScores()],
  'zrangebyscore zrevrangebyscore': () => [bound(), bound(), ...withScores(), ...limit()],
};
const COMMANDS = Object.entries(FORMS).flatMap(([names, form]) =>
  names.split(' ').map((each) => [each, form] as const),
);

const clients = {} as Record<2 | 3, WireClient>;

beforeAll(async () => {
  const redis = await startRedis();
  [clients[2], clients[3]] = [await connect(redis.port), await connect(redis.port, 3)];
  return () => redis.kill();
});

/** A reply's bytes. */
function textOf({ type, value }: Reply): string {
  if (value === null) return type === '_' ? '_\r\n' : `${type}-1\r\n`;
  if (Array.isArray(value))
    return `${type}${value.length / (type === '%' ? 2 : 1)}\r\n${value.map(textOf).join('')}`;
  return type === '$' ? `$${value.length}\r\n${value}\r\n` : `${type}${value}\r\n`;
}

/** Makes `key` anew, in either of its type's encodings. */
async function fill(type: keyof typeof TYPES): Promise<Items> {
  const entry = () =>
    ({ hash: [name(), name()], zset: [random.pick(SCORES), name()] })[type as string] ?? [name()];
  const words = random.several(type === 'string' ? 1 : random.pick([1, 4, 12, 400]), entry).flat();
  const [, , held] = await clients[2].callAll<string[]>([
    ['DEL', 'key'],
    [TYPES[type].write, 'key', ...words],
    TYPES[type].read,
  ]);
  return Items.of([held].flat().map((item) => Buffer.from(item, 'latin1')));
}

/** Now and then spoils a word, or adds some if the command's arity allows it. */
function spoiled(words: string[], isVariadic: boolean): string[] {
  if (words.length > 0 && random.chance(0.1)) return words.with(random.below(words.length), random.pick(ODD));
  const extras = [
    'REV',
    'BYSCORE',
    'BYLEX',
    'LIMIT',
    'LIMIT 0 1',
    'WITHSCORE',
    'WITHVALUES',
    'NOVALUES',
    'MATCH',
    'COUNT 0',
  ];
  return isVariadic && random.chance(0.1) ? [...words, ...random.pick(extras).split(' ')] : words;
}

function answer(words: string[], items: Items, protocol: 2 | 3): string {
  const out = new Writer(16);
  readers.get(words[0])?.answer(out, items, frameOf(words), protocol);
  return out.bytes.toString('latin1');
}

/** The strings in a reply, and the reply without them. */
function split(reply: string): { strings: string[]; shape: string } {
  const strings: string[] = [];
  let shape = '';
  for (let at = 0; at < reply.length; ) {
    const line = reply.slice(at, reply.indexOf('\n', at) + 1);
    at += line.length;
    shape += line[0] === '$' ? '$' : line;
    if (line[0] === '$') {
      strings.push(reply.slice(at, at + Number(line.slice(1))));
      at += Number(line.slice(1)) + 2;
    }
  }
  return { strings, shape };
}

function entriesOf(strings: string[], width: number): string[] {
  return strings.flatMap((_, at) => (at % width ? [] : [JSON.stringify(strings.slice(at, at + width))]));
}

/** Byte for byte, except for random picks, and for a scan, whose order is not that of a listing. */
function expectAlike(words: string[], items: Items, actual: string, expected: string): void {
  const label = JSON.stringify(words);
  if (!/rand|scan/.test(words[0]) || expected[0] === '-') return void expect(actual, label).toBe(expected);
  const [ours, theirs] = [split(actual), split(expected)];
  expect(ours.shape, label).toBe(theirs.shape);
  if (words[0].endsWith('scan')) {
    const page = ({ strings }) => [
      strings[0],
      entriesOf(strings.slice(1), words[0] === 'hscan' ? 2 : 1).sort(),
    ];
    return void expect(page(ours), label).toEqual(page(theirs));
  }
  const width = words.length === 4 ? 2 : 1;
  const held = entriesOf(
    words[0] === 'hrandfield' && width === 1 ? items.words.filter((_, at) => at % 2 === 0) : items.words,
    width,
  );
  const picks = entriesOf(ours.strings, width);
  expect(
    picks.filter((pick) => !held.includes(pick)),
    label,
  ).toEqual([]);
  if (Number(words[2]) > 0) expect(new Set(picks).size, label).toBe(picks.length);
}

describe('readers', () => {
  test('are all tried here', () => {
    expect(COMMANDS.map(([command]) => command).sort()).toEqual([...readers.keys()].sort());
  });

  test.each(COMMANDS)('%s answers as Redis does', async (command, form) => {
    const reader = readers.get(command);
    const [[, arity]] = await clients[2].call<[string, number][]>('COMMAND', 'INFO', command);
    let accepted = 0;
    for (let round = 0; round < 12; round++) {
      const items = await fill(reader.type);
      const tries = Array.from({ length: 40 }, () => [
        command,
        'key',
        ...spoiled(form().map(String), arity < 0),
      ]);
      const commands = [...new Map(tries.map((words) => [words.join(), words])).values()].filter(
        (words) => reader.accepts?.(frameOf(words)) ?? true,
      );
      accepted += tries.filter((words) => reader.accepts?.(frameOf(words)) ?? true).length;
      for (const protocol of [2, 3] as const) {
        const replies = await clients[protocol].pipeline(commands);
        for (const [at, words] of commands.entries())
          expectAlike(words, items, answer(words, items, protocol), textOf(replies[at]));
      }
    }
    expect(accepted).toBeGreaterThan(200);
  });

  test.each(COMMANDS)('%s gives a reply from Lua the types of RESP3', async (command, form) => {
    const reader = readers.get(command);
    const items = await fill(reader.type);
    await clients[2].call('XADD', 'stream', '*', 'field', 'value');
    const commands = Array.from({ length: 60 }, () => [
      command,
      random.pick(['key', 'key', 'absent', 'stream']),
      ...form().map(String),
    ]).filter((words) => reader.accepts?.(frameOf(words)) ?? true);
    const direct = await clients[3].pipeline(commands);
    const scripted = await clients[3].pipeline(
      commands.map((words) => ['EVAL', 'return redis.pcall(unpack(ARGV))', 0, ...words]),
    );
    for (const [at, words] of commands.entries()) {
      const reply = Buffer.from(textOf(scripted[at]), 'latin1');
      const actual = (reader.toResp3?.(reply, frameOf(words)) ?? reply).toString('latin1');
      expectAlike(words, items, actual, textOf(direct[at]));
    }
  });

  test('pick every member sooner or later', () => {
    const items = Items.of(['a', 'b', 'c'].map((member) => Buffer.from(member)));
    for (const counts of [[], ['1'], ['-1']]) {
      const picks = Array.from(
        { length: 200 },
        () => split(answer(['srandmember', 'key', ...counts], items, 2)).strings[0],
      );
      expect(new Set(picks)).toEqual(new Set('abc'));
    }
  });

  test('end a scan in one step, whatever its cursor', () => {
    const items = Items.of([Buffer.from('a')]);
    expect(answer(['sscan', 'key', '96', 'COUNT', '1'], items, 2)).toBe('*2\r\n$1\r\n0\r\n*1\r\n$1\r\na\r\n');
  });

  test.each([
    'zrank key a WITHSCORE',
    'hscan key 0 NOVALUES',
    'sscan key -1',
    'srandmember key -1000000',
    'zrange key - + BYLEX',
  ])('have Redis check %s first', (line) => {
    const words = line.split(' ');
    expect(readers.get(words[0]).accepts(frameOf(words))).toBe(false);
  });
});

describe('printScore', () => {
  test.each([
    [-0, '-0', '-0'],
    [-Infinity, '-inf', '-inf'],
    [0.1, '0.10000000000000001', '0.1'],
    [1e-7, '9.9999999999999995e-08', '1e-7'],
    [1e17, '1e+17', '100000000000000000'],
    [1e19, '1e+19', '1e+19'],
    [2 ** -25, '2.9802322387695312e-08', '2.9802322387695313e-8'],
  ])('prints %d', (value, long, short) => {
    expect([printScore(value, false), printScore(value, true)]).toEqual([long, short]);
  });

  test('prints as the server does', async () => {
    const values = Array.from({ length: 4000 }, () => {
      const size = random.pick([
        () => Number(`${random.below(10 ** random.between(1, 9))}e${random.between(-14, 22)}`),
        () => random.below(2 ** 30) * 2 ** random.between(-40, 40),
        () => (random.between(1, 2 ** 30) / 7) * 10 ** random.between(-300, 290),
      ])();
      return size && random.pick([size, -size]);
    });
    const [, , tenth, printed] = await clients[2].callAll<string[]>([
      ['DEL', 'key'],
      ['ZADD', 'key', 0.1, 'tenth', ...values.flatMap((value, at) => [value, at])],
      ['ZSCORE', 'key', 'tenth'],
      ['ZMSCORE', 'key', ...values.keys()],
    ]);
    const shortest = String(tenth) === '0.1';
    const ours = values.map((value) => printScore(value, shortest));
    expect(ours.map(parseScore)).toEqual(values);
    expect(ours).toEqual(printed);
  });
});
