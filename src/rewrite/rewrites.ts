import type { Reading } from '../format/layout.js';
import { MAX_SMALL_ENTRIES } from '../format/names.js';
import { MIN_BITMAP_BYTES } from '../format/sizes.js';
import type { Frame } from '../resp/frame.js';
import {
  asKeyedPop,
  asKeyedPops,
  asPicks,
  asPops,
  asRank,
  asScore,
  asScoreRange,
  asScores,
} from './score-shapes.js';
import { asElements } from './segment-runs.js';
import { asIntegers, asList, asMap, asPairs, asSet, orNullArray, type Shape } from './shapes.js';

/** How a command goes to the engine, which has a handler of the same name in lua/commands. */
export interface Rewrite {
  /** Whether, with these words, the handler leaves a small key packed. Otherwise it is used only for big keys. */
  onPacked?(frame: Frame): boolean;
  /** Whether these words may make the key big in one go. The engine should then run it, and not Redis. */
  makesBig?(frame: Frame): boolean;
  /** With these words Redis must not run it itself, even on a key that is plain or in no namespace. */
  needsHandler?(frame: Frame): boolean;
  /** What the engine looks up first, so that the proxy can hash it: the key, or the field that follows it. */
  finds?: 'key' | 'field';
  /** Its fields are members of a set, which keeps integers as they are. */
  ofSet?: true;
  /** The words that are stored values, which the proxy codes: the first, and the step to the next. */
  values?: readonly [first: number, step: number];
  shape?: Shape;
  /** Consecutive commands of this name that have exactly this many words go to lua/entry/runs.lua as one. */
  runsWith?: number;
  /** It can go as a lookup, with no Lua: see src/lookup. */
  looksUp?: Reading;
  /** It takes any number of keys or fields, this many words apart. Only such a handler takes thousands of words. */
  repeats?: number;
  /** The handler answers with text, and not a number, to say that the key was not packed. It then gets a pin. */
  showsPlain?: true;
  /**
   * Its work grows with the smallest of its first so many source keys. If all of those are big, it is quicker to
   * unpack them and let Redis do it.
   */
  boundedBy?: number;
  /** It replaces the value. A large one goes straight to Redis. */
  replaces?: true;
  /** It concerns keys that it does not name, so it is rewritten whenever there is a namespace. */
  reachesAll?: true;
  /** Its second key takes the first one's place. */
  renames?: true;
  /** It may wake a blocked client. Redis serves that client only between calls, so this gets a call of its own. */
  wakes?: true;
  /** It is for a list or a sorted set, which has segments if it is big. */
  segmented?: true;
  /** It may block. Its handler does not, and answers with null where Redis would. */
  tries?: true;
  /** Its handler may have to go through all the segments of a key. */
  goesFar?: true;
  /** It reaches other keys only by the patterns of BY and GET. */
  sorts?: true;
  /** Its handler may unpack those keys. */
  unpacks?: true;
  /** Its reply may be rounded, so Redis runs it too: see far-expiries.ts. */
  hasEscort?: true;
  /** The engine may send it back unrun and still run the rest of the batch, so later commands wait for its reply. */
  mayComeBack?: true;
}

const ONCE = Number.POSITIVE_INFINITY;

/** A cursor of this length may be one that the engine gave, which Redis would take for a place in its own table. */
const OWN_CURSOR_DIGITS = 10;

function hasOwnCursorAt(at: number): Rewrite {
  return { needsHandler: (frame) => frame.endOf(at) - frame.startOf(at) >= OWN_CURSOR_DIGITS };
}

const always = (): boolean => true;
const byKey: Rewrite = { finds: 'key' };
const byField: Rewrite = { finds: 'field' };
const byMember: Rewrite = { finds: 'field', ofSet: true };
const whole: Rewrite = {};
const onSegments: Rewrite = { segmented: true };
const pushes: Rewrite = { ...onSegments, wakes: true };
const popsMany: Rewrite = { ...onSegments, shape: orNullArray };
const counts: Rewrite = { ...byKey, onPacked: always, shape: asIntegers, showsPlain: true };

function overwrites(frame: Frame): boolean {
  return frame.count === 3 || (frame.count === 5 && /^[ep]x(at)?$/.test(frame.option(3)));
}

function addsMany(wordsEach: number): Rewrite {
  return { repeats: wordsEach, makesBig: (frame) => frame.count - 2 > wordsEach * MAX_SMALL_ENTRIES };
}

/** The offset is word `at`, in these units to a byte. BITFIELD's may be in fields of up to 64 bits. */
function skipsFar(frame: Frame, at: number, unitsAByte: number): boolean {
  const word = frame.word(at);
  return (word[0] === '#' ? Number(word.slice(1)) * 64 : Number(word)) >= MIN_BITMAP_BYTES * unitsAByte;
}

function writesFar(frame: Frame): boolean {
  for (let at = 2; at < frame.count - 3; at++)
    if (/^(set|incrby)$/.test(frame.option(at)) && skipsFar(frame, at + 2, 8)) return true;
  return false;
}

function each(names: string, rewrite: Rewrite): [string, Rewrite][] {
  return names.split(' ').map((name) => [name, rewrite]);
}

/** The commands that go to a handler. Redis runs any other itself, once its keys are plain. */
export const rewrites: ReadonlyMap<string, Rewrite> = new Map([
  ...each('get', { ...byKey, looksUp: ['strings', 'one'] }),
  ...each('mget', { ...byKey, onPacked: always, repeats: 1, looksUp: ['strings', 'many'] }),
  ...each('set', { ...byKey, onPacked: overwrites, values: [2, ONCE], replaces: true, runsWith: 3 }),
  ...each('setex psetex', { ...byKey, onPacked: always, values: [3, ONCE], replaces: true }),
  ...each('mset', { ...byKey, onPacked: always, values: [2, 2], repeats: 2 }),
  ...each('incr', { ...counts, runsWith: 2 }),
  ...each('incrby decr decrby', counts),

  ...each('strlen getrange substr append bitcount bitpos', whole),
  ...each('getbit', { ...byField, runsWith: 3 }),
  ...each('incrbyfloat pfadd', whole),
  ...each('setbit', { makesBig: (frame) => skipsFar(frame, 2, 8) }),
  ...each('setrange', { makesBig: (frame) => skipsFar(frame, 2, 1) }),
  ...each('bitfield', { makesBig: writesFar, shape: asIntegers }),
  ...each('bitfield_ro', { shape: asIntegers }),

  ...each('hget', { ...byField, runsWith: 3, looksUp: ['hash', 'one'] }),
  ...each('hmget', { ...byField, repeats: 1, looksUp: ['hash', 'many'] }),
  ...each('hset', { ...byField, ...addsMany(2), values: [3, 2], runsWith: 4 }),
  ...each('hmset', { ...byField, ...addsMany(2), values: [3, 2] }),
  ...each('hsetnx', { ...byField, values: [3, ONCE] }),
  ...each('hexists hstrlen hincrbyfloat', byField),
  ...each('hincrby', { ...byField, shape: asIntegers }),
  ...each('hdel', { ...byField, repeats: 1 }),
  ...each('hlen', whole),
  ...each('hscan sscan', hasOwnCursorAt(2)),
  ...each('hkeys', { shape: asList, looksUp: ['hash', 'fields'] }),
  ...each('hvals', { shape: asList, looksUp: ['hash', 'values'] }),
  ...each('hgetall', { shape: asMap, looksUp: ['hash', 'pairs'] }),
  ...each('hrandfield', { shape: asPairs }),
  ...each('hexpire hpexpire hexpireat hpexpireat hpersist httl hpttl hexpiretime hpexpiretime', whole),
  ...each('hgetex hsetex hgetdel', whole),

  ...each('sismember', { ...byMember, runsWith: 3, looksUp: ['set', 'one'] }),
  ...each('smismember', { ...byMember, repeats: 1, looksUp: ['set', 'many'] }),
  ...each('sadd', { ...byMember, ...addsMany(1), runsWith: 3 }),
  ...each('srem', { ...byMember, repeats: 1 }),
  ...each('scard srandmember smove sintercard', whole),
  ...each('sinterstore', { boundedBy: Number.POSITIVE_INFINITY }),
  ...each('sdiffstore', { boundedBy: 1 }),
  ...each('smembers', { shape: asSet, looksUp: ['set', 'fields'] }),
  ...each('spop sinter sunion sdiff', { shape: asSet }),

  ...each('llen lindex lset ltrim', onSegments),
  ...each('lrange zrangebylex zrevrangebylex', { ...onSegments, shape: asElements }),
  ...each('lpos lrem linsert', { ...onSegments, goesFar: true }),
  ...each('lpush rpush', { ...pushes, repeats: 1 }),
  ...each('lpushx rpushx', { ...onSegments, repeats: 1 }),
  ...each('lpop rpop', {
    ...onSegments,
    shape: (frame, protocol) => (frame.count > 2 ? orNullArray(frame, protocol) : undefined),
  }),
  ...each('lmpop', popsMany),
  ...each('lmove rpoplpush', pushes),
  ...each('blpop brpop blmpop', { ...popsMany, tries: true }),
  ...each('blmove brpoplpush', { ...pushes, tries: true }),

  ...each('zadd', { ...pushes, repeats: 2, shape: asScore }),
  ...each('zincrby', { ...pushes, shape: asScore }),
  ...each('zrem', { ...onSegments, repeats: 1 }),
  ...each('zcard zcount zlexcount', onSegments),
  ...each('zremrangebyrank zremrangebyscore zremrangebylex', onSegments),
  ...each('zscore', { ...onSegments, shape: asScore }),
  ...each('zmscore', { ...onSegments, repeats: 1, shape: asScores }),
  ...each('zrank zrevrank', { ...onSegments, shape: asRank }),
  ...each('zrange zrevrange zrangebyscore zrevrangebyscore', { ...onSegments, shape: asScoreRange }),
  ...each('zrandmember', { ...onSegments, shape: asPicks }),
  ...each('zscan', { ...onSegments, ...hasOwnCursorAt(2) }),
  ...each('zpopmin zpopmax', { ...onSegments, shape: asPops }),
  ...each('zmpop', { ...onSegments, shape: asKeyedPops }),
  ...each('bzmpop', { ...onSegments, shape: asKeyedPops, tries: true }),
  ...each('bzpopmin bzpopmax', { ...onSegments, shape: asKeyedPop, tries: true }),

  ...each('xlen xdel xtrim xack', whole),
  ...each('xadd', { wakes: true }),

  ...each('type', { ...byKey, onPacked: always }),
  ...each('ttl pttl expiretime pexpiretime', { ...byKey, onPacked: always, hasEscort: true }),
  ...each('expire pexpire', { ...byKey, onPacked: (frame) => frame.count === 3 }),
  ...each('expireat pexpireat persist', byKey),
  ...each('del unlink', { ...byKey, onPacked: always, repeats: 1, runsWith: 2 }),
  ...each('exists touch', { ...byKey, onPacked: always, repeats: 1 }),
  ...each('rename renamenx', { onPacked: always, renames: true, wakes: true }),
  ...each('object|encoding object|refcount object|idletime object|freq memory|usage', { onPacked: always }),
  ...each('scan', { ...hasOwnCursorAt(1), reachesAll: true }),
  ...each('keys dbsize randomkey', { reachesAll: true }),
  ...each('swapdb', { reachesAll: true, mayComeBack: true, wakes: true }),
  ...each('sort', { reachesAll: true, sorts: true, unpacks: true, wakes: true }),
  ...each('sort_ro', { reachesAll: true, sorts: true, onPacked: always, goesFar: true }),
]);
