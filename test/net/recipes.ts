// Commands that the net sends beside those of the differential recipes.
import type { Draft, Recipe } from '../support/differential/draft.js';
import type { Random } from '../support/differential/random.js';
import type { Command } from '../support/wire.js';

function twice(choose: (d: Draft) => string, make: (key: string, d: Draft, r: Random) => Command): Recipe {
  return (d, r) => make(choose(d), d, r);
}

const any = (d: Draft) => d.any();
const list = (d: Draft) => d.small('list');
const zset = (d: Draft) => d.small('zset');
const set = (d: Draft) => d.set();

export const NAMING_TWICE: Recipe[] = [
  twice(any, (key, _, r) => [r.pick(['RENAME', 'RENAMENX', 'COPY']), key, key]),
  twice(any, (key, _, r) => [r.pick(['DEL', 'UNLINK', 'EXISTS', 'TOUCH', 'MGET']), key, key]),
  twice(any, (key, d, r) => [r.pick(['MSET', 'MSETNX']), key, d.value(), key, d.value()]),
  twice(list, (key) => ['LMOVE', key, key, 'LEFT', 'RIGHT']),
  twice(list, (key) => ['SORT', key, 'ALPHA', 'STORE', key]),
  twice(set, (key, d) => ['SMOVE', key, key, d.member()]),
  twice(set, (key, d, r) => [
    r.pick(['SINTERSTORE', 'SUNIONSTORE', 'SDIFFSTORE']),
    key,
    key,
    r.pick([key, d.set()]),
  ]),
  twice(zset, (key, _, r) => [r.pick(['ZUNIONSTORE', 'ZINTERSTORE']), key, 2, key, key]),
  twice(zset, (key) => ['ZRANGESTORE', key, key, 1, -1]),
  twice(
    (d) => d.bitmap(),
    (key, _, r) => ['BITOP', r.pick(['AND', 'XOR']), key, key, key],
  ),
];

/** Without ALPHA, SORT fails if any earlier command has left errno at ERANGE. */
const sortByPattern: Recipe = (d, r) => {
  const { group } = d;
  const source = d.use(group.key('ns:', 'sorted#0'));
  d.before.push(['DEL', source], ['RPUSH', source, ...r.several(6, () => r.pick(group.ids.slice(0, 10)))]);
  const patterns = [group.key('id:', '*'), group.key('doc:', '*'), `${group.key('ns:', 'small-hash#*')}->3`];
  return [
    r.pick(['SORT', 'SORT_RO']),
    source,
    'ALPHA',
    ...r.maybe('BY', patterns[0]),
    'GET',
    r.pick(patterns),
  ];
};

/** Reads that no reader answers from a record. They must work while Redis takes no writes. */
export const UNPACKING_READS: Recipe[] = [
  (d) => ['DUMP', d.any()],
  (d) => ['ZSCAN', zset(d), 0, 'COUNT', 1000],
  (d) => ['LPOS', list(d), d.member()],
  (d, r) => ['GETBIT', d.string(), r.below(64)],
  (d) => ['BITCOUNT', d.string()],
  (d) => ['GEOPOS', zset(d), 'absent'],
  (d) => ['SINTER', d.small('set'), d.set()],
  (d) => ['SORT_RO', list(d), 'ALPHA'],
  sortByPattern,
];

/** The reads that go as lookups. In a pipeline of them, one that guesses wrong has the later ones repeated. */
export const LOOKUPS: Recipe[] = [
  (d) => ['GET', d.string()],
  (d) => ['MGET', d.string(), d.any(), d.string()],
  (d, r) => [r.pick(['EXISTS', 'TYPE', 'STRLEN']), d.any()],
  (d, r) => [r.pick(['HGET', 'HEXISTS']), d.hash(), d.member()],
  (d) => ['HGETALL', d.small('hash')],
  (d) => ['SISMEMBER', d.set(), d.member()],
  (d) => ['ZSCORE', zset(d), d.member()],
  (d, r) => ['LRANGE', list(d), 0, r.below(9)],
];

/** Commands and options of later servers. An earlier one turns them down, and so must the proxy. */
export const NEWER_COMMANDS: Recipe[] = [
  (d, r) => {
    const key = d.hash();
    const condition = r.maybe(r.pick(['NX', 'XX', 'FNX', 'FXX']));
    return [
      'HSETEX',
      key,
      ...condition,
      ...r.maybe('EXAT', '4000000000'),
      'FIELDS',
      1,
      d.member(),
      d.value(),
    ];
  },
  (d, r) => [
    'HGETEX',
    d.hash(),
    ...r.pick([[], ['PERSIST'], ['EXAT', 4_000_000_001]]),
    'FIELDS',
    1,
    d.member(),
  ],
  (d) => ['HGETDEL', d.hash(), 'FIELDS', 1, d.member()],
  (d) => ['HEXPIREAT', d.hash(), 4_000_000_002, 'FIELDS', 2, d.member(), d.member()],
  (d) => ['HEXPIRETIME', d.hash(), 'FIELDS', 2, d.member(), d.member()],
  (d, r) => ['SET', r.chance(0.5) ? d.bitmap() : d.any(), d.value(), r.pick(['IFEQ', 'IFNE']), d.value()],
  (d, r) => ['DELIFEQ', r.chance(0.5) ? d.bitmap() : d.any(), d.value()],
  (d, r) => ['DELEX', r.chance(0.5) ? d.bitmap() : d.any(), ...r.maybe(r.pick(['IFEQ', 'IFNE']), d.value())],
  (d) => ['MSETEX', 2, d.string(), d.value(), d.any(), d.value(), 'EXAT', 4_000_000_003],
];
