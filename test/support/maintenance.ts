// Packed data of every layout, and maintenance run inside the test's own process.
// It uses the build, because compaction starts a worker thread from a compiled file.

import { createHash } from 'node:crypto';
import { cpSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { compact } from '../../dist/compaction/compact.js';
import type { Member } from '../../dist/engine/member.js';
import { unpaced } from '../../dist/maintenance/pace.js';
import { withMember } from '../../dist/maintenance/places.js';
import { sweep } from '../../dist/maintenance/sweep.js';
import { verify } from '../../dist/maintenance/verify.js';
import { EVERY_CLIENT, ownClient, quiet } from '../faults/fixtures.js';
import { physicalKeys } from './physical.js';
import { bigHash, bigSet, numbered } from './samples.js';
import { scratchDir } from './scratch.js';
import { startRedis } from './servers.js';
import { type Command, connect, type WireClient } from './wire.js';

export const NAMESPACES = ['ns:*', 'json:*', 'land:*'];
export const LANDS = ['Brazil', 'Canada', 'Japan', 'New Zealand'];
export const FAR_FUTURE = 2_000_000_000_000;

export function digestOf(text: string): string {
  return createHash('sha1').update(text).digest('hex');
}

/** Lasting, expiring and chunked strings, a symbol table, a vocabulary, a hash, a set and a bitmap. */
export function mixedData(): Command[] {
  const lasting = numbered('', 400).map((id) => ['SET', `ns:${digestOf(id).slice(0, 7)}-`, `\x00\xff${id}`]);
  const expiring = numbered('', 300).map((id) => ['SET', `ns:x${digestOf(id).slice(0, 7)}-`, id]);
  const json = (id: string) => `{"user": "${id}", "plan": "professional", "active": true, "visits": ${id}}`;
  return [
    ...lasting,
    ...expiring.map((set, index) => [...set, 'PXAT', FAR_FUTURE + index]),
    [
      'SET',
      'ns:chunked',
      Buffer.from(digestOf('a') + digestOf('b'), 'hex')
        .toString('latin1')
        .repeat(2),
    ],
    ...numbered('', 1500).map((id) => ['SET', `json:${digestOf(id).slice(0, 9)}-`, json(id)]),
    ...numbered('', 5000).map((id, index) => ['SET', `land:${id}`, LANDS[index % LANDS.length]]),
    ['HSET', 'ns:hash', ...numbered('', 700).flatMap((id) => [`${digestOf(id).slice(0, 6)}-`, id])],
    ['HSET', 'ns:hash', 'long', 'x'.repeat(5000)],
    bigSet('ns:set', 1500),
    bigHash('ns:brief-hash'),
    ['PEXPIREAT', 'ns:brief-hash', FAR_FUTURE],
    ['SETBIT', 'ns:bitmap', 5, 1],
    ['SETBIT', 'ns:bitmap', 8_000_000, 1],
    ['RPUSH', 'ns:list', 'a', 'b'],
    ['SET', 'outside', 'x'],
  ];
}

export function asMember<T>(url: string, wanted: string[], job: (member: Member) => Promise<T>): Promise<T> {
  return withMember({ upstream: url, knownClients: EVERY_CLIENT }, quiet, { wanted }, job);
}

export function sweepOnce(url: string, wanted: string[] = []) {
  return asMember(url, wanted, (member) => sweep(member, unpaced));
}

export function pack(url: string, namespaces = NAMESPACES) {
  return asMember(url, namespaces, (member) =>
    compact(member, { background: false, pace: unpaced, onProgress() {} }),
  );
}

/** Packs the mixed data and saves it. Returns the folder. */
async function savePacked(): Promise<string> {
  const redis = await startRedis();
  const direct = await connect(redis.port);
  await direct.pipeline(mixedData());
  await pack(redis.url);
  await direct.call('SAVE');
  direct.close();
  await redis.kill();
  return redis.dir;
}

let saved: Promise<string> | undefined;

/** A Redis for the length of the test, with the mixed data packed in it. */
export async function packedRedis() {
  saved ??= savePacked();
  const dir = scratchDir();
  cpSync(await saved, dir, { recursive: true });
  const redis = await startRedis({ dir });
  onTestFinished(async () => void (await redis.kill()));
  return { redis, direct: await ownClient(redis.port) };
}

export function verdictOf(url: string) {
  return asMember(url, [], (member) => verify(member, () => {}));
}

export async function expectSound(url: string): Promise<void> {
  expect((await verdictOf(url)).problems).toEqual([]);
}

/** The manifest of a collection, or of a namespace's small keys. */
export async function manifestOf(direct: WireClient, owner: string): Promise<string> {
  if (owner.endsWith('*')) return `\xffsl:n:${owner}`;
  if ((await direct.call('TYPE', owner)) === 'list') return direct.call<string>('LINDEX', owner, 0);
  return (await direct.call<string[][]>('XINFO', 'GROUPS', owner))[0][1];
}

/** Runs Lua on a store's `state` and saves it. Returns the generation. */
export async function editState(direct: WireClient, owner: string, lua = ''): Promise<string> {
  const script = `local state = cmsgpack.unpack(redis.call('HGET', KEYS[1], 'state')) ${lua}
    redis.call('HSET', KEYS[1], 'state', cmsgpack.pack(state)) return state.generation`;
  const generation = await direct.call<string>('EVAL', script, 1, await manifestOf(direct, owner));
  expect(generation).toMatch(/^[0-9a-f]{10}$/);
  return generation;
}

/** A store's physical keys whose names go on with `kind`: a, x or i for shards, p or b for pages. */
export async function partsOf(direct: WireClient, owner: string, kind: string): Promise<string[]> {
  const stem = `\xffsl:${await editState(direct, owner)}${kind}`;
  const parts = (await physicalKeys(direct)).filter((key) => key.startsWith(stem)).sort();
  expect(parts, `keys of kind ${kind} for ${owner}`).not.toEqual([]);
  return parts;
}
