// What many keys depend on has a copy in Redis, and a checksum.
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { discard } from '../../dist/maintenance/discard.js';
import { unpaced } from '../../dist/maintenance/pace.js';
import { repairAll } from '../../dist/maintenance/repair.js';
import { sweep } from '../../dist/maintenance/sweep.js';
import { ownClient, ownProxy } from '../faults/fixtures.js';
import { document } from '../support/documents.js';
import {
  asMember,
  editState,
  expectSound,
  mixedData,
  NAMESPACES,
  pack,
  packedRedis,
  verdictOf,
} from '../support/maintenance.js';
import { PHYSICAL_PREFIX, physicalKeys } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { type RedisServer, startRedis } from '../support/servers.js';
import { connect, type WireClient } from '../support/wire.js';

const physical = (name: string) => PHYSICAL_PREFIX + name;
const REGISTRY = physical('namespaces');
const DOCUMENTS = numbered('doc:', 400).map((key, id) => ['SET', key, document(id)]);
const DATA = [...mixedData(), ...DOCUMENTS];
const SETS = DATA.filter(([name], at) => name === 'SET' && at % 7 === 0);
const [KEYS, VALUES] = [1, 2].map((at) => SETS.map((words) => String(words[at])));
const KEY_COUNT = new Set(DATA.map(([, key]) => key)).size;

/** Flips a bit in the middle of each field whose name matches. */
async function flip(direct: WireClient, key: string, fields: RegExp): Promise<void> {
  const chosen = (await direct.call<string[]>('HKEYS', key)).filter((field) => fields.test(field));
  expect(chosen).not.toEqual([]);
  for (const field of chosen) {
    const bytes = Buffer.from(await direct.call<string>('HGET', key, field), 'latin1');
    bytes[bytes.length >> 1] ^= 1;
    await direct.call('HSET', key, field, bytes.toString('latin1'));
  }
}

describe('with no process that remembers anything', () => {
  let redis: RedisServer;
  let direct: WireClient;

  beforeAll(async () => {
    redis = await startRedis();
    direct = await connect(redis.port);
    await direct.pipeline(DATA);
    await pack(redis.url, [...NAMESPACES, 'doc:*']);
    await direct.call('SAVE');
    return async () => {
      direct.close();
      await redis.kill();
    };
  });
  beforeEach(async () => {
    await direct.callAll([
      ['DEBUG', 'RELOAD', 'NOSAVE'],
      ['FUNCTION', 'FLUSH'],
    ]);
  });

  /** Its config lists nothing, so only the registry tells it of the namespaces. */
  async function newProxy() {
    const proxy = await ownProxy(redis.url, { namespaces: [], backgroundCompaction: false });
    return { proxy, client: await ownClient(proxy.port) };
  }

  const MANIFESTS = [...NAMESPACES, 'doc:*'].map((pattern) => physical(`n:${pattern}`));
  const damage = {
    lost: () => direct.call('DEL', physical('codings'), REGISTRY, ...MANIFESTS),
    altered: async () => {
      await flip(direct, physical('codings'), /^[^:]+$/);
      await flip(direct, physical('n:ns:*'), /^state/);
      await flip(direct, physical('n:json:*'), /^table/);
      await flip(direct, physical('n:land:*'), /^words/);
    },
  };

  test.for(['lost', 'altered'] as const)('what is %s is read from its copy, and put back', async (how) => {
    await damage[how]();
    expect(new Set((await verdictOf(redis.url)).problems.map(({ code }) => code))).toEqual(
      new Set(['mendable']),
    );
    // The proxy cannot put anything back yet.
    await direct.call('CONFIG', 'SET', 'min-replicas-to-write', 1);
    const { proxy, client } = await newProxy();
    for (let round = 0; round < 3; round++)
      expect(await client.callAll(KEYS.map((key) => ['GET', key]))).toEqual(VALUES);
    expect(await client.call('DBSIZE')).toBe(KEY_COUNT);
    await direct.call('CONFIG', 'SET', 'min-replicas-to-write', 0);
    expect(await client.call('EVAL', "return redis.call('MGET', unpack(ARGV))", 0, ...KEYS)).toEqual(VALUES);
    for (const what of ['manifest', 'coding'])
      await expect
        .poll(() => proxy.logs(), { timeout: 20_000 })
        .toMatch(new RegExp(`${what} was missing or damaged`));
    await expect
      .poll(async () => (await verdictOf(redis.url)).problems, { timeout: 20_000, interval: 1000 })
      .toEqual([]);
  });

  test('what cannot be mended gives an error, until the operator gives it up', async () => {
    await direct.call('DEL', physical('n:ns:*'), physical('copy:n:ns:*'));
    for (const copy of ['', 'copy:']) {
      await flip(direct, physical(`${copy}codings`), /^[^:]+$/);
      await flip(direct, physical(`${copy}n:json:*`), /^table/);
      await flip(direct, physical(`${copy}n:land:*`), /^state/);
    }
    const { client } = await newProxy();
    const keys = ['ns:x', 'json:', 'land:', 'doc:'].map(
      (start) => KEYS.findLast((key) => key.startsWith(start)) as string,
    );
    for (const key of [...keys, ...keys])
      expect(await client.call('GET', key), key).toMatch(/^-ERR Shardlet: .*damaged/);
    expect(await client.call('SET', keys[0], 'new')).toMatch(/^-ERR Shardlet/);
    await asMember(redis.url, [], (member) => discard(member, 0, true));
    expect(await client.call('MGET', keys[0], keys[2])).toEqual([null, null]);
  });

  test('data of an earlier release gets its copies and checksums', async () => {
    const copies = (await physicalKeys(direct)).filter((key) => /copy:|\{/.test(key));
    await direct.call('DEL', ...copies);
    await editState(direct, 'land:*', "state.sheets[1].stamp = '0123456789'");
    await editState(direct, 'ns:bitmap', 'state.pages = nil');
    await asMember(redis.url, [], (member) => repairAll(member).then(() => sweep(member, unpaced)));
    expect(await direct.call('EXISTS', ...copies)).toBe(copies.length);
    await editState(direct, 'ns:bitmap', 'assert(state.pages > 0)');
    await damage.altered();
    expect(await (await newProxy()).client.call('MGET', ...KEYS)).toEqual(VALUES);
  });
});

test('a copy follows the layout as a store grows, and goes with its store or a flush', async () => {
  const { redis, direct } = await packedRedis();
  const client = await ownClient(
    (await ownProxy(redis.url, { namespaces: NAMESPACES, backgroundCompaction: false })).port,
  );
  const added = numbered('ns:new', 1500);
  await client.call('MSET', ...added.flatMap((key) => [key, key]));
  await direct.call('DEL', physical('n:ns:*'));
  expect(await client.call('MGET', ...added)).toEqual(added);
  expect(await client.call('DEL', ...(await client.call<string[]>('KEYS', 'json:*')))).toBe(1500);
  await asMember(redis.url, [], (member) => repairAll(member).then(() => sweep(member, unpaced)));
  expect((await physicalKeys(direct)).filter((key) => key.includes('json'))).toEqual([]);
  await expectSound(redis.url);
  await direct.call('FLUSHDB');
  expect(await client.callAll([['GET', added[0]], ['DBSIZE']])).toEqual([null, 0]);
});
