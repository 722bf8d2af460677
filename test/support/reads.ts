// Seeded keys of every type, and every read of them, in forms that are valid and forms that are not.
import type { Random } from './differential/random.js';
import type { Command } from './wire.js';

export const KINDS = ['string', 'sketch', 'hash', 'set', 'zset', 'names', 'places', 'list'] as const;
type Kind = (typeof KINDS)[number];

const NAMES = [
  '',
  'a',
  'ab',
  'b',
  '0',
  '7',
  '-12',
  '5000',
  '70000',
  '007',
  '\xff\0',
  'a\r\nb',
  'name'.repeat(9),
];
const SCORES = ['0', '1', '-1', '0.1', '1.5', '-2.25', '1e17', '1e-7', 'inf', '-inf', '1700000000123'];
const ODD = ['', ' 1', '+1', '-0', '1.0', 'x', 'nan', '(', '0x10', '1e999', '-1', '9'.repeat(19), 'COUNT'];
const EXTRAS = [
  'REV',
  'BYLEX',
  'LIMIT 1 -1',
  'WITHSCORE',
  'WITHSCORES',
  'NOVALUES',
  'NOSCORES',
  'COUNT 0',
  'BIT',
  'ANY',
];
/** How many entries the keys of each kind have. The largest size changes a key's encoding. */
const SIZES = [1, 3, 9, 20, 40, 900];

export class Reads {
  constructor(private readonly random: Random) {}

  static keysOf(prefix: string): string[] {
    return KINDS.flatMap((kind) => SIZES.map((_, index) => `${prefix}${kind}${index}`));
  }

  /** The commands that make those keys. */
  data(prefix: string): Command[] {
    const { random } = this;
    const text = (size: number) =>
      Array.from({ length: size }, () => random.pick([...'abc \0\xff'])).join('');
    const weights = ['a', 'b', '0', '7', '-3', '500', 'm1'].flatMap((element): Command[] => [
      ['SET', `${prefix}weight:${element}`, random.pick(SCORES)],
      ['HSET', `${prefix}row:${element}`, 'rank', random.between(-3, 3)],
    ]);
    const keys = SIZES.flatMap((size, index): Command[] => {
      const fill = (name: string, kind: Kind, entry: () => Command, count = size): Command => [
        name,
        `${prefix}${kind}${index}`,
        ...Array.from({ length: count }, entry).flat(),
      ];
      const member = () => (index % 2 ? this.name() : random.between(-9, 9) * 10 ** index);
      const small = Math.min(size, 100);
      return [
        fill('SET', 'string', () => [index === 0 ? '-300' : text(size * index * 1.5)], 1),
        fill('PFADD', 'sketch', () => [random.below(1e6)], size * index * index),
        fill('HSET', 'hash', () => [this.name(), this.name()], small),
        fill('SADD', 'set', () => [member()], small),
        fill('ZADD', 'zset', () => [
          random.chance(0.5) ? random.pick(SCORES) : random.below(1e6) / 7,
          this.name(),
        ]),
        fill('ZADD', 'names', () => [0, this.name()]),
        fill('GEOADD', 'places', () => [...this.point(), this.name()]),
        fill('RPUSH', 'list', () => [index === 5 ? text(random.below(90)) : member()]),
      ];
    });
    return [...keys, ...weights];
  }

  /** Makers of the words after each command's name. `others` are keys that are read beside those of the prefix. */
  forms(prefix: string, others: string[]): Map<string, () => Command> {
    const { random } = this;
    const { name, point } = this;
    const key = (...kinds: Kind[]): string =>
      random.chance(0.1)
        ? random.pick([...others, `${prefix}missing`])
        : `${prefix}${random.pick(random.chance(0.08) ? KINDS : kinds)}${random.below(SIZES.length)}`;
    const maybe = (...words: Command): Command => (random.chance(0.5) ? words : []);
    const index = () =>
      random.chance(0.1) ? random.pick([2 ** 40, -(2 ** 62)].map(BigInt)) : random.between(-14, 30);
    const score = () => random.pick(['', '(']) + random.pick([...SCORES, '+inf', '5e4', '', '0x1p4']);
    const bound = () => random.pick(['-', '+', `[${name()}`, `(${name()}`]);
    const limit = () => maybe('LIMIT', random.between(-1, 3), random.between(-1, 5));
    const count = () => random.pick([0, 1, 2, 400, -1, -3, -1100]);
    const names = () => random.several(5, name);
    const unit = () => random.pick(['km', 'KM', 'mi', 'm', 'ft']);
    const size = () => random.pick([0.5, 30, 200, 900, 5000, 200_000]);
    const scan = () => [0, ...maybe('MATCH', random.pick(['*', 'a*', '?', 'm1*'])), 'COUNT', 1000];
    const counted = (...kinds: Kind[]): Command => {
      const keys = random.several(4, () => key(...kinds));
      return [keys.length, ...keys];
    };
    const weighted = (): Command => {
      const words = counted('zset', 'zset', 'names', 'set');
      const weights = words.slice(1).map(() => random.pick([2, 0, -1, 0.3, 1e-3, 'inf']));
      return [
        ...words,
        ...maybe('WEIGHTS', ...weights),
        ...maybe('AGGREGATE', random.pick(['SUM', 'min', 'MAX'])),
      ];
    };
    const search = (): Command => [
      ...['WITHDIST', 'WITHCOORD', 'WITHHASH', random.pick(['ASC', 'DESC'])].flatMap((word) => maybe(word)),
      ...maybe('COUNT', random.between(1, 9), ...maybe('ANY')),
    ];
    const area = (): Command => [
      ...(random.chance(0.7) ? ['FROMLONLAT', ...point()] : ['FROMMEMBER', name()]),
      ...(random.chance(0.5) ? ['BYRADIUS', size(), unit()] : ['BYBOX', size(), size(), unit()]),
    ];
    const field = () => [
      'GET',
      random.pick(['u1', 'i5', 'u63', 'i64']),
      random.pick(['', '#']) + random.below(20),
    ];
    const table: Record<string, () => Command> = {
      dump: () => [key(...KINDS)],
      'get strlen digest': () => [key('string', 'sketch')],
      'getrange substr': () => [key('string'), index(), index()],
      getbit: () => [key('string'), random.below(200)],
      bitcount: () => [key('string'), ...maybe(index(), index(), ...maybe(random.pick(['BIT', 'byte'])))],
      bitpos: () => [key('string'), random.below(2), ...maybe(index(), ...maybe(index(), ...maybe('BIT')))],
      bitfield_ro: () => [key('string'), ...maybe('OVERFLOW', 'SAT'), ...random.several(3, field).flat()],
      lcs: () => [
        ...[key('string'), key('string')],
        ...random.pick([[], ['LEN'], ['IDX'], ['IDX', 'MINMATCHLEN', 2, 'WITHMATCHLEN']]),
      ],
      pfcount: () => random.several(3, () => key('sketch')),
      'hgetall hkeys hvals hlen': () => [key('hash')],
      'hget hexists hstrlen': () => [key('hash'), name()],
      hmget: () => [key('hash'), ...names()],
      hrandfield: () => [key('hash'), ...maybe(count(), ...maybe('WITHVALUES'))],
      hscan: () => [key('hash'), ...scan()],
      'httl hpttl hexpiretime hpexpiretime': () => [key('hash'), 'FIELDS', 2, name(), name()],
      'smembers scard': () => [key('set')],
      sismember: () => [key('set'), name()],
      smismember: () => [key('set'), ...names()],
      srandmember: () => [key('set'), ...maybe(count())],
      sscan: () => [key('set'), ...scan()],
      'sinter sunion sdiff': () => counted('set').slice(1),
      sintercard: () => [...counted('set'), ...maybe('LIMIT', random.below(3))],
      zcard: () => [key('zset')],
      zscore: () => [key('zset'), name()],
      'zrank zrevrank': () => [key('zset'), name(), ...maybe('WITHSCORE')],
      zmscore: () => [key('zset'), ...names()],
      zcount: () => [key('zset'), score(), score()],
      zlexcount: () => [key('names'), bound(), bound()],
      zrange: () => [
        ...random.pick([
          [key('zset'), index(), index(), ...maybe('WITHSCORES')],
          [key('zset'), score(), score(), 'BYSCORE', ...limit(), ...maybe('WITHSCORES')],
          [key('names'), bound(), bound(), 'BYLEX', ...limit()],
        ]),
        ...maybe('REV'),
      ],
      zrevrange: () => [key('zset'), index(), index(), ...maybe('WITHSCORES')],
      'zrangebyscore zrevrangebyscore': () => [
        key('zset'),
        score(),
        score(),
        ...limit(),
        ...maybe('WITHSCORES'),
      ],
      'zrangebylex zrevrangebylex': () => [key('names'), bound(), bound(), ...limit()],
      zrandmember: () => [key('zset'), ...maybe(count(), ...maybe('WITHSCORES'))],
      zscan: () => [key('zset'), ...scan()],
      'zunion zinter': () => [...weighted(), 'WITHSCORES'],
      zdiff: () => [...counted('zset', 'set'), ...maybe('WITHSCORES')],
      zintercard: () => [...counted('zset', 'set'), ...maybe('LIMIT', random.below(3))],
      'geopos geohash': () => [key('places'), ...names()],
      geodist: () => [key('places'), name(), name(), ...maybe(unit())],
      georadius_ro: () => [key('places'), ...point(), size(), unit(), ...search()],
      georadiusbymember_ro: () => [key('places'), name(), size(), unit(), ...search()],
      geosearch: () => [
        key('places'),
        ...(random.chance(0.2) ? ['BYPOLYGON', 4, ...point(), ...point(), ...point(), ...point()] : area()),
        ...search(),
      ],
      'xlen xinfo|groups xinfo|stream': () => [key('list', 'hash')],
      'xpending xinfo|consumers': () => [key('list', 'hash'), 'group'],
      'xrange xrevrange': () => [key('list', 'hash'), '-', '+'],
      xread: () => ['STREAMS', key('list', 'hash'), 0],
      sort_ro: () => [
        key('list', 'set', 'names'),
        ...random.pick([[], ['ALPHA'], ['BY', `${prefix}weight:*`], ['BY', `${prefix}row:*->rank`]]),
        ...maybe('DESC'),
        ...maybe('GET', '#', 'GET', `${prefix}row:*->rank`, 'GET', `${prefix}weight:*`, 'GET', 'none'),
        ...limit(),
      ],
      llen: () => [key('list')],
      lindex: () => [key('list'), index()],
      lrange: () => [key('list'), index(), index()],
      lpos: () => [
        ...[key('list'), random.pick([name(), random.below(9) * 100])],
        ...['RANK', 'COUNT', 'MAXLEN'].flatMap((option) => maybe(option, random.between(-2, 9))),
      ],
    };
    return new Map(
      Object.entries(table).flatMap(([commands, form]) =>
        commands.split(' ').map((command) => [command, () => this.spoil(form())] as const),
      ),
    );
  }

  private readonly name = (): string =>
    this.random.chance(0.5) ? this.random.pick(NAMES) : `m${this.random.below(this.random.pick([9, 9999]))}`;

  /** Mostly within a few hundred kilometers of each other. */
  private readonly point = (): Command => {
    const [x, y] = this.random.chance(0.8) ? [4, 2] : [179, 84];
    return [x, y].map((most) => (this.random.between(-1e6, 1e6) * most) / 1e6);
  };

  /** Now and then spoils a word after the first, or adds some. */
  private spoil(words: Command): Command {
    const { random } = this;
    if (words.length > 1 && random.chance(0.1))
      return words.with(random.between(1, words.length - 1), random.pick(ODD));
    return random.chance(0.1) ? [...words, ...random.pick(EXTRAS).split(' ')] : words;
  }
}
