import { type Bytes, bytesOfText } from '../../src/common/bytes.js';
import { sortedPairs } from '../support/compare.js';
import { type Command, type Exchange, sorted } from '../support/connection.js';

type Fields = Record<string, string | number>;
type Scored = [member: string, score: number][];
export type Value = string | Fields | string[] | Scored;

/** Keys of one type under one prefix, as an application holds them before it writes them. */
export interface KeyFamily {
  prefix: string;
  type: 'string' | 'hash' | 'set' | 'zset' | 'list';
  /** Seconds. */
  ttl?: number;
  rows: [id: string | number, value: Value][];
}

/** Each key has an expiry of its own, as if it had been written this long after the one before. */
const EXPIRY_STEP_MS = 7;
const MAX_LISTPACK_VALUE = 64;
const STARTED = Date.now();

const WRITES = { string: 'SET', hash: 'HSET', set: 'SADD', zset: 'ZADD', list: 'RPUSH' };

export function patternsOf(families: KeyFamily[]): string[] {
  return families.map(({ prefix }) => `${prefix}*`);
}

export function keyCount(families: KeyFamily[]): number {
  return families.reduce((sum, { rows }) => sum + rows.length, 0);
}

export function argumentsOf(type: KeyFamily['type'], value: Value): Bytes[] {
  let items: (string | number)[] = [value as string | string[]].flat();
  if (type === 'hash') items = Object.entries(value as Fields).flat();
  if (type === 'zset') items = (value as Scored).flatMap(([member, score]) => [score, member]);
  return items.map((item) => bytesOfText(String(item)));
}

function expiryOf(ttl: number, index: number): number {
  return STARTED + ttl * 1000 + index * EXPIRY_STEP_MS;
}

export function keyOf({ prefix, rows }: KeyFamily, index: number): Bytes {
  return bytesOfText(prefix + rows[index][0]);
}

/** `stored` replaces the value with a string. Only strings expire. */
export function writeOf(family: KeyFamily, index: number, stored?: Bytes): Command {
  const { type, ttl, rows } = family;
  const key = keyOf(family, index);
  const command = stored ? ['SET', key, stored] : [WRITES[type], key, ...argumentsOf(type, rows[index][1])];
  return ttl ? [...command, 'PXAT', String(expiryOf(ttl, index))] : command;
}

/** Reads the whole value. */
export function readOf(family: KeyFamily, index: number): Exchange {
  const [key, value] = [keyOf(family, index), family.rows[index][1]];
  if (family.type === 'zset') {
    const ranked = (value as Scored).toSorted(([a, x], [b, y]) => x - y || (a < b ? -1 : 1));
    return [['ZRANGE', key, '0', '-1', 'WITHSCORES'], ranked.flat().map((item) => bytesOfText(String(item)))];
  }
  const items = argumentsOf(family.type, value);
  if (family.type === 'string') return [['GET', key], items[0]];
  if (family.type === 'list') return [['LRANGE', key, '0', '-1'], items];
  if (family.type === 'set') return [['SMEMBERS', key], items.sort(), sorted];
  // Redis itself keeps the order of the fields only in a listpack.
  if (items.every(({ length }) => length <= MAX_LISTPACK_VALUE)) return [['HGETALL', key], items];
  return [['HGETALL', key], sortedPairs(items), sortedPairs];
}

export function* writesOf(families: KeyFamily[]): Generator<Exchange> {
  for (const family of families) for (const index of family.rows.keys()) yield [writeOf(family, index)];
}

export function* readsOf(families: KeyFamily[]): Generator<Exchange> {
  for (const family of families) {
    for (const index of family.rows.keys()) {
      yield readOf(family, index);
      yield [['PEXPIRETIME', keyOf(family, index)], family.ttl ? expiryOf(family.ttl, index) : -1];
    }
  }
}
