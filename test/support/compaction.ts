// Runs compaction in the test's own process, where each of its steps can be watched or disturbed.

import { expect } from 'vitest';
import { compact } from '../../dist/compaction/compact.js';
import type { Member } from '../../dist/engine/member.js';
import { verify } from '../../dist/maintenance/verify.js';
import type { Random } from './differential/random.js';
import { asMember } from './maintenance.js';
import { physicalKeys } from './physical.js';
import type { Command, WireClient } from './wire.js';

export type Pairs = [field: string, value: string][];

export const ALL_BYTES = String.fromCharCode(...Array(256).keys());

export async function passOf(member: Member, afterStep: () => unknown = () => {}, background = false) {
  const pace = async () => void (await afterStep());
  return (await compact(member, { background, pace, onProgress() {} })).changed;
}

/** One pass, after which nothing may be damaged. Returns how much it changed. */
export function compactNow(
  { redis }: { redis: { url: string } },
  afterStep?: () => unknown,
): Promise<number> {
  return asMember(redis.url, ['ns:*'], async (member) => {
    const changed = await passOf(member, afterStep);
    await expectUndamaged(member);
    return changed;
  });
}

/** A pass that packs and tidies up as `serve` does between two purges, and so keeps dictionaries that still pay. */
export function compactWithoutPurging({ redis }: { redis: { url: string } }): Promise<void> {
  return asMember(redis.url, ['ns:*'], async (member) => {
    await compact(member, { background: false, purges: false, pace: async () => {}, onProgress() {} });
    await expectUndamaged(member);
  });
}

export async function expectUndamaged(member: Member): Promise<void> {
  expect((await verify(member, () => {})).problems).toEqual([]);
}

export function pairsOf(count: number, pair: (index: number) => [string | number, string | number]): Pairs {
  return Array.from({ length: count }, (_, index) => pair(index).map(String) as [string, string]);
}

/** The two ways to hold pairs. */
export const HOLDERS = [
  {
    name: 'strings',
    write: (field: string, value: string): Command => ['SET', `ns:${field}`, value],
    read: (field: string): Command => ['GET', `ns:${field}`],
    remove: (field: string): Command => ['DEL', `ns:${field}`],
    count: ['DBSIZE'] as Command,
  },
  {
    name: 'a hash',
    write: (field: string, value: string): Command => ['HSET', 'ns:hash', field, value],
    read: (field: string): Command => ['HGET', 'ns:hash', field],
    remove: (field: string): Command => ['HDEL', 'ns:hash', field],
    count: ['HLEN', 'ns:hash'] as Command,
  },
];

export type Holder = (typeof HOLDERS)[number];

export async function write(client: WireClient, holder: Holder, pairs: Pairs): Promise<void> {
  await client.pipeline(pairs.map(([field, value]) => holder.write(field, value)));
}

/** Of several pairs with one field, the last counts. */
export async function expectHeld(client: WireClient, holder: Holder, pairs: Pairs): Promise<void> {
  const expected = new Map(pairs);
  const values = await client.callAll([...expected.keys()].map(holder.read));
  expect([...expected].filter(([, value], index) => values[index] !== value)).toEqual([]);
  expect(await client.call(...holder.count)).toBe(expected.size);
}

export function orderOf(random: Random): string {
  const status = random.pick(['paid', 'shipped', 'cancelled']);
  return JSON.stringify({
    order: random.below(1e6),
    status,
    currency: 'EUR',
    warehouse: 'north-east',
    gift: false,
  });
}

export function logLineOf(random: Random): string {
  return `GET /API/V2/ITEMS/${random.below(1000)} HTTP/1.1 -> ${random.pick(['200 OK', '404 NOT FOUND'])} [MOZILLA/5.0]`;
}

const TAGS = ALL_BYTES.slice(0xf5);
const EDGE_INTEGERS = [
  '0',
  '-0',
  '007',
  '-1',
  '+1',
  '1e3',
  '9007199254740993',
  '-9223372036854775808',
  '9'.repeat(20),
];

/** Bytes that are, or only just are not, what some coding looks for. */
export function awkward(random: Random): string {
  const digits = random.pick([
    '0123456789abcdef',
    '0123456789ABCDEF',
    '0123456789abcdefABCDEF',
    '0123456789',
  ]);
  return random.pick([
    () => [8, 4, 4, 4, 12].map((length) => random.text(length, digits)).join('-'),
    () => random.text(random.pick([7, 8, 16, 28, 30, 32, 33, 64, 130]), digits),
    () => random.text(random.between(1, 4), TAGS) + random.text(random.below(17), ALL_BYTES),
    () => random.text(random.pick([0, 1, 2, 3, 14, 15, 16, 17, 62, 63, 64, 65, 126, 127, 600]), ALL_BYTES),
    () => '\xff'.repeat(random.between(1, 5)),
    () => random.pick([...EDGE_INTEGERS, '__proto__']),
    () => orderOf(random).repeat(random.between(1, 30)) + random.text(random.below(4), ALL_BYTES),
  ])();
}

/** The symbol tables and vocabularies of all stores, by the name of their field. */
export async function manifestFields(direct: WireClient): Promise<string[]> {
  const keys = (await physicalKeys(direct)).filter((key) => !key.includes('copy:'));
  const isManifest = await direct.callAll(keys.map((key) => ['HEXISTS', key, 'state']));
  const fields = await direct.callAll<string[]>(
    keys.filter((_, at) => isManifest[at] === 1).map((key) => ['HKEYS', key]),
  );
  return fields
    .flat()
    .filter((field) => field !== 'state')
    .sort();
}

/** The sheet id of each page. */
export async function pagesIn(direct: WireClient): Promise<number[]> {
  return (await physicalKeys(direct)).flatMap((key) => /p(\d):\d+$/.exec(key)?.slice(1).map(Number) ?? []);
}
