import type { Command } from './wire.js';

/** `count` names: `${prefix}0`, `${prefix}1` and so on. */
export function numbered(prefix: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `${prefix}${index}`);
}

/** A hash of fields f0, f1... that hold 0, 1..., by default too big for one shard on stock limits. */
export function bigHash(key: string, size = 600): Command {
  return ['HSET', key, ...numbered('f', size).flatMap((field, index) => [field, index])];
}

/** A set of the integers from 0, by default too big for one shard on stock limits. */
export function bigSet(key: string, size = 600): Command {
  return ['SADD', key, ...numbered('', size)];
}

/** Sets each key to its position in `keys`. */
export function manyStrings(keys: string[]): Command {
  return ['MSET', ...keys.flatMap((key, index) => [key, index])];
}

/** One key of each type that is packed, among 300 strings. */
export const PACKED_KEYS = ['ns:1', 'ns:hash', 'ns:set'];
export const PACKED_DATA = [manyStrings(numbered('ns:', 300)), bigHash('ns:hash'), bigSet('ns:set')];
