// Big lists and sorted sets, for tests that treat the two alike.
import { expect } from 'vitest';
import { times } from '../faults/helpers.js';
import type { Command, WireClient } from './wire.js';

/** About 100 bytes of JSON, as a job queue holds. */
export function job(id: number): string {
  const to = `customer${(id * 7919) % 100_003}@example.com`;
  return JSON.stringify({ class: 'DeliveryNotice', queue: 'default', retry: true, args: [id, to] });
}

/** The entries are numbered, and `add` puts those from `first` on after all earlier ones. */
export const SEQUENCES = [
  {
    type: 'list',
    add: (key: string, first: number, count: number, entry = job): Command => [
      'RPUSH',
      key,
      ...times(count, (at) => entry(first + at)),
    ],
    take: (key: string, count: number): Command => ['LPOP', key, count],
    wait: (key: string): Command => ['BLPOP', key, 0],
    readWhole: (key: string): Command => ['SORT', key, 'ALPHA', 'LIMIT', 0, 5],
  },
  {
    type: 'zset',
    add: (key: string, first: number, count: number, entry = job): Command => [
      'ZADD',
      key,
      ...times(count, (at) => [first + at, entry(first + at)]).flat(),
    ],
    take: (key: string, count: number): Command => ['ZPOPMIN', key, count],
    wait: (key: string): Command => ['BZPOPMIN', key, 0],
    readWhole: (key: string): Command => ['ZUNIONSTORE', 'out', 1, key],
  },
];

/** A key that has segments is a head, which Redis takes for a stream. */
export async function expectSegments(direct: WireClient, ...keys: string[]): Promise<void> {
  const types = await direct.callAll(keys.map((key) => ['TYPE', key]));
  expect(types, `the physical types of ${keys}`).toEqual(keys.map(() => 'stream'));
}
