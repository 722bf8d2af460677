// Commands for lists and sorted sets that have many segments, as all but the shortest do under TINY_SEGMENTS.
import type { Argument, Command } from '../wire.js';
import { score } from './dataset.js';
import type { Draft, Recipe } from './draft.js';
import type { Random } from './random.js';
import type { Menu } from './recipes.js';
import { SEQUENCE_MENUS } from './sequences.js';

const zset = (d: Draft) => d.small('zset');
const list = (d: Draft) => d.small('list');
const side = (r: Random) => r.pick(['LEFT', 'right']);
const end = (r: Random) => r.pick(['MIN', 'max']);
const rank = (r: Random) => r.between(-30, 30);
const limit = (r: Random) => r.maybe<Argument>('LIMIT', r.below(5), r.between(-1, 8));
const count = (r: Random) => r.maybe<Argument>('COUNT', r.between(0, 7));

/** Prefixes of each other, bytes that a locale would order otherwise, and names too long for a listpack. */
const NAMES = ['', 'a', 'B', '\0', '\x7f', '\x80', '\xff', '-', '_', '10', '9', 'x'.repeat(70)].flatMap(
  (stem) => [stem, `${stem}\0`, `${stem}a`, `${stem}\xff`],
);

const someNames = (r: Random) => r.several(12, () => r.pick(NAMES));
const nameBound = (r: Random) => (r.chance(0.2) ? r.pick(['-', '+']) : r.pick(['[', '(']) + r.pick(NAMES));
const nameBounds = (r: Random) => [nameBound(r), nameBound(r)];

/** A sorted set whose members all have one score. Only there does Redis say what a range of names is. */
function tied(d: Draft, r: Random): string {
  const key = d.use(d.group.key('ns:', `tied#${d.group.ids[0]}`));
  if (r.chance(0.4)) d.before.push(['ZADD', key, ...someNames(r).flatMap((name) => [7, name])]);
  return key;
}

/** The command must not block, so one of its keys is given an entry first. */
function blocking(type: 'list' | 'zset', make: (keys: string[], d: Draft, r: Random) => Command): Recipe {
  return (d, r) => {
    const keys = r.several(2, () => d.small(type));
    const filled = r.pick(keys);
    d.before.push(type === 'list' ? ['RPUSH', filled, d.value()] : ['ZADD', filled, score(r), d.member()]);
    return make(keys, d, r);
  };
}

const addFlags = (r: Random) => r.several(3, () => r.pick(['NX', 'xx', 'GT', 'lt', 'CH', 'CH']));

const zsetSegments: Menu = {
  everyday: [
    (d, r) => ['ZADD', zset(d), ...addFlags(r), ...r.several(4, () => [score(r), d.member()]).flat()],
    (d, r) => ['ZADD', zset(d), ...r.maybe(...addFlags(r)), 'INCR', score(r), d.member()],
    (d, r) => [r.pick(['ZPOPMIN', 'ZPOPMAX']), zset(d), ...r.maybe(r.below(8))],
    (d, r) => [r.pick(['ZRANK', 'ZREVRANK']), zset(d), d.member(), 'WITHSCORE'],
    (d, r) => [r.pick(['ZRANGEBYLEX', 'ZREVRANGEBYLEX']), tied(d, r), ...nameBounds(r), ...limit(r)],
    (d, r) => ['ZRANGE', tied(d, r), ...nameBounds(r), 'BYLEX', ...r.maybe('REV'), ...limit(r)],
    (d, r) => ['ZLEXCOUNT', tied(d, r), ...nameBounds(r)],
    (d, r) => [r.pick(['ZRANK', 'ZREVRANK', 'ZREM', 'ZSCORE']), tied(d, r), r.pick(NAMES)],
  ],
  rare: [
    (d, r) => ['ZREMRANGEBYLEX', tied(d, r), ...nameBounds(r)],
    (d, r) => ['ZREMRANGEBYRANK', zset(d), rank(r), rank(r)],
    (d, r) => ['ZRANGE', zset(d), rank(r), rank(r), 'REV', ...r.maybe('WITHSCORES')],
    (d, r) => ['ZMPOP', 2, zset(d), zset(d), end(r), ...count(r)],
    blocking('zset', (keys, _, r) => [r.pick(['BZPOPMIN', 'BZPOPMAX']), ...keys, 0.01]),
    blocking('zset', (keys, _, r) => ['BZMPOP', 0.01, keys.length, ...keys, end(r), ...count(r)]),
    (d, r) => {
      const key = zset(d);
      d.after.push(['ZRANGE', key, 0, -1, 'WITHSCORES']);
      return ['ZRANDMEMBER', key, r.between(-5, 50), 'WITHSCORES'];
    },
  ],
};

const listSegments: Menu = {
  everyday: [
    (d, r) => [r.pick(['LPUSH', 'RPUSH', 'RPUSHX']), list(d), ...r.several(9, () => d.member())],
    (d, r) => ['LINSERT', list(d), r.pick(['BEFORE', 'after']), d.member(), d.member()],
    (d, r) => ['LREM', list(d), r.between(-4, 4), d.member()],
    (d, r) => [
      'LPOS',
      list(d),
      d.member(),
      ...r.maybe<Argument>('RANK', r.between(-3, 3)),
      ...count(r),
      ...r.maybe<Argument>('MAXLEN', r.below(20)),
    ],
    (d, r) => ['LTRIM', list(d), r.below(5), -1 - r.below(5)],
  ],
  rare: [
    (d) => ['RPOPLPUSH', list(d), list(d)],
    (d, r) => ['LMPOP', 2, list(d), list(d), side(r), ...count(r)],
    blocking('list', (keys, _, r) => [r.pick(['BLPOP', 'BRPOP']), ...keys, 0.01]),
    blocking('list', (keys, _, r) => ['BLMPOP', 0.01, keys.length, ...keys, side(r), ...count(r)]),
    blocking('list', (_, d, r) => {
      const source = d.before.at(-1)?.[1] as string;
      return r.chance(0.3)
        ? ['BRPOPLPUSH', source, list(d), 0.01]
        : ['BLMOVE', source, list(d), side(r), side(r), 0.01];
    }),
  ],
};

export const SEGMENT_MENUS: Menu[] = [...Object.values(SEQUENCE_MENUS), zsetSegments, listSegments];

/** In the environment of a proxy or a tool, this has it cut any list or sorted set of more than three entries. */
export const TINY_SEGMENTS = { SHARDLET_TEST_SEGMENT_ENTRIES: '3' };

/**
 * On some servers a negative offset in LIMIT means one thing in a skip list, and another in a listpack. A sorted set that
 * is really big is a skip list, but under TINY_SEGMENTS the oracle's is not.
 */
export function withoutNegativeOffset(command: Command): Command {
  if (!command.some((word) => /^z(rev)?range/i.test(String(word)))) return command;
  return command.map((word, at) => (command[at - 1] === 'LIMIT' && Number(word) < 0 ? 0 : word));
}
