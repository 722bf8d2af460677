import { createHash } from 'node:crypto';
import type { Command } from '../support/connection.js';
import { ID } from '../support/load.js';
import {
  BIG_HASH,
  BIG_SET,
  COUNTER,
  DOCUMENT,
  documents,
  each,
  type Fill,
  HASH,
  hashes,
  KEY,
  LIST,
  lists,
  MEMBER,
  OUTSIDE,
  SET,
  sets,
  sortedSets,
  VALUE,
  ZSET,
} from './data.js';

export const DEPTHS = [1, 16, 128];

export interface Targets {
  /** Against twemproxy, at each of DEPTHS. A case with none is run at depth 16, against Redis with no proxy. */
  throughput?: number[];
  /** Against the plain command, at depth 16. */
  redisCpu?: number;
}

export interface SpeedCase extends Targets {
  name: string;
  fill: Fill;
  /** The commands of one operation. */
  operation: Command[];
}

/** Cases that share their servers, and run in this order. None leaves work that would slow the next. */
export interface CaseGroup {
  /** The ids that are filled, and drawn. */
  ids: number;
  cases: SpeedCase[];
  /** Draws from so many ids that nearly every command adds an entry. */
  adds?: boolean;
  /** Its values are too large for a pipeline. */
  isLarge?: boolean;
}

const PASSED: Targets = { throughput: [1.17, 1.27, 3.48] };
const BUSY_CPU: Targets = { redisCpu: 1.2 };
const BUSY: Targets = { ...BUSY_CPU, throughput: [0.95, 1.11, 2.6] };
const READ_ENTRY: Targets = { throughput: [1.09, 1.05, 2.15], redisCpu: 2.5 };
const READ_SMALL: Targets = { throughput: [0.9, 0.75, 1.1], redisCpu: 2.5 };
const READ_LONG: Targets = { throughput: [0.55, 0.45, 0.6], redisCpu: 2.5 };
const REPLACE: Targets = { throughput: [0.79, 0.45, 0.88] };
const ADD: Targets = { throughput: [0.65, 0.4, 0.6], redisCpu: 4 };
export const MIX: Targets = { throughput: [0.7, 0.55, 1] };

export const IDS = 100_000;
export const BUSY_IDS = 2000;
const LARGE_IDS = 100;
const LARGE_VALUE = 'x'.repeat(2 ** 20);

/** A fixed window, as rate-limiter-flexible keeps it. */
const LIMITER = `redis.call('SET', KEYS[1], 0, 'EX', 3600, 'NX')
return { redis.call('INCRBY', KEYS[1], 1), redis.call('PTTL', KEYS[1]) > 0 }`;
/** Extends a lock if its token is still there. */
const LOCK = `if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], 3600000)`;
export const SCRIPTS = [LIMITER, LOCK];

function script(body: string, key: string, ...args: Command): Command {
  return ['EVALSHA', createHash('sha1').update(body).digest('hex'), '1', key, ...args];
}

function speedCase(name: string, targets: Targets, fill: Fill, ...operation: Command[]): SpeedCase {
  return { name, fill, operation, ...targets };
}

function adding(name: string, command: Command): CaseGroup {
  return { ids: IDS, adds: true, cases: [speedCase(name, ADD, each(...command), command)] };
}

export const SET_KEY = ['SET', KEY, VALUE];
const SET_OUTSIDE = ['SET', OUTSIDE, VALUE];
export const HSET_BIG = ['HSET', BIG_HASH, ID, VALUE];
const SADD_BIG = ['SADD', BIG_SET, MEMBER];
export const INCR = ['INCR', COUNTER];
const EXPIRE = ['EXPIRE', COUNTER, '3600'];
export const HSET = ['HSET', HASH, 'population', MEMBER];
const ZADD = ['ZADD', ZSET, MEMBER, '1'];
export const counters = each('SET', COUNTER, '1', 'EX', '3600');
const [strings, bigHash, outside] = [SET_KEY, HSET_BIG, SET_OUTSIDE].map((command) => each(...command));
const largeValues = each('SET', KEY, LARGE_VALUE);
const locks = each('SET', KEY, 'token', 'EX', '3600');

export const PACKED_GET = speedCase('read-string', READ_ENTRY, strings, ['GET', KEY]);

export const GROUPS: CaseGroup[] = [
  {
    ids: BUSY_IDS,
    cases: [
      speedCase('busy-get', BUSY, documents, ['GET', DOCUMENT]),
      speedCase('busy-incr', BUSY, counters, INCR),
      speedCase('busy-hset', BUSY, hashes, HSET),
      speedCase('busy-zadd', BUSY, sortedSets, ZADD),
      speedCase('busy-transaction', BUSY_CPU, counters, ['MULTI'], INCR, EXPIRE, ['EXEC']),
      speedCase('script-limiter', BUSY_CPU, counters, script(LIMITER, COUNTER)),
      speedCase('script-lock', BUSY_CPU, locks, script(LOCK, KEY, 'token')),
      speedCase(
        'script-outside',
        { redisCpu: 1.5 },
        each('SET', OUTSIDE, '1', 'EX', '3600'),
        script(LIMITER, OUTSIDE),
      ),
    ],
  },
  {
    ids: IDS,
    cases: [
      speedCase('passed-get', PASSED, outside, ['GET', OUTSIDE]),
      speedCase('passed-set', PASSED, outside, SET_OUTSIDE),
      PACKED_GET,
      speedCase('read-big-hash', READ_ENTRY, bigHash, ['HGET', BIG_HASH, ID]),
      speedCase('read-big-set', READ_ENTRY, each(...SADD_BIG), ['SISMEMBER', BIG_SET, MEMBER]),
      speedCase('read-hash', READ_SMALL, hashes, ['HGETALL', HASH]),
      speedCase('read-set', READ_SMALL, sets, ['SMEMBERS', SET]),
      speedCase('read-document', READ_LONG, documents, ['GET', DOCUMENT]),
      speedCase('read-list', READ_LONG, lists, ['LRANGE', LIST, '0', '4']),
      speedCase('replace-string', REPLACE, strings, SET_KEY),
      speedCase('replace-field', REPLACE, bigHash, HSET_BIG),
    ],
  },
  adding('add-string', SET_KEY),
  adding('add-field', HSET_BIG),
  adding('add-member', SADD_BIG),
  {
    ids: LARGE_IDS,
    isLarge: true,
    cases: [
      speedCase('megabyte-get', {}, largeValues, ['GET', KEY]),
      speedCase('megabyte-set', {}, largeValues, ['SET', KEY, LARGE_VALUE]),
    ],
  },
];

/** Each of the five types, with a read and a write that does not make it grow for ever. */
export const TYPES: Record<string, { fill: Fill; read: Fill; write: Fill }> = {
  string: { fill: documents, read: each('GET', DOCUMENT), write: documents },
  hash: { fill: hashes, read: each('HGETALL', HASH), write: each(...HSET) },
  set: { fill: sets, read: each('SISMEMBER', SET, '1'), write: each('SADD', SET, '1') },
  zset: { fill: sortedSets, read: each('ZRANGE', ZSET, '0', '9', 'WITHSCORES'), write: each(...ZADD) },
  list: { fill: lists, read: each('LRANGE', LIST, '0', '4'), write: each('LSET', LIST, '0', VALUE) },
};
