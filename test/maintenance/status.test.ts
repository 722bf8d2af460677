import { expect, test } from 'vitest';
import { compact } from '../../dist/compaction/compact.js';
import { explainKey } from '../../dist/maintenance/explain.js';
import { claim } from '../../dist/maintenance/lease.js';
import { summarizeMemory } from '../../dist/maintenance/memory.js';
import { readStatus } from '../../dist/maintenance/status.js';
import { ownClient, ownRedis } from '../faults/fixtures.js';
import { everyType } from '../support/every-type.js';
import { figureOf } from '../support/figures.js';
import { asMember, digestOf, NAMESPACES, pack, packedRedis } from '../support/maintenance.js';
import { storedBytes } from '../support/physical.js';
import { bigHash, numbered } from '../support/samples.js';
import { expectTool } from '../support/scenarios.js';
import type { Command } from '../support/wire.js';

async function setUp(data: Command[], namespaces = NAMESPACES) {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  const used = () => figureOf(direct, 'used_memory');
  await direct.pipeline(data);
  // MEMORY USAGE leaves out the tables of keys on some servers.
  const loaded = await used();
  await direct.call('FLUSHALL', 'SYNC');
  const plainBytes = loaded - (await used());
  await direct.pipeline(data);
  await pack(redis.url, namespaces);
  return { redis, direct, plainBytes };
}

test('counts exactly, and estimates bytes from a sample of the stores', async () => {
  const hashes = numbered('ns:hash', 50).map((key, index) => bigHash(key, 520 + 5 * index));
  const strings = numbered('ns:', 10_000).map((key) => ['SET', `${key}-`, digestOf(key).slice(0, 11)]);
  const { redis, direct, plainBytes } = await setUp([...hashes, ...strings]);
  await direct.call('DEL', 'ns:hash0');
  const [namespace] = JSON.parse(await expectTool('status', '--upstream', redis.url, '--json')).namespaces;
  const fields = hashes.slice(1).reduce((sum, hash) => sum + hash.length / 2 - 1, 0);
  expect(namespace).toMatchObject({ pattern: 'ns:*', entries: 10_000 + fields, collections: 49 });
  expect(Math.abs(namespace.bytes / (await storedBytes(direct)) - 1)).toBeLessThan(0.2);
  expect(Math.abs(namespace.plainBytes / plainBytes - 1)).toBeLessThan(0.3);
});

test('estimates packed and plain keys by type, and what records would take as plain keys', async () => {
  const { redis, direct, plainBytes } = await setUp(everyType('ns:', 1000));
  const bytes = await storedBytes(direct);
  await direct.pipeline(numbered('ns:new', 3000).map((key, at) => [at % 3 ? 'SADD' : 'RPUSH', key, 1]));
  const [namespace] = (await asMember(redis.url, [], readStatus)).namespaces;
  const near = (figure: number, share = 0.35) =>
    expect.toSatisfy((found) => Math.abs(found - figure) <= figure * share, `near ${figure}`);
  expect(namespace).toMatchObject({
    entries: 5000,
    bytes: near(bytes),
    plainBytes: near(plainBytes),
    ratio: near(plainBytes / bytes),
    keys: Object.entries({ string: 0, hash: 0, set: 2000, zset: 0, list: 1000 }).map(([type, plain]) => ({
      type,
      packed: near(1000, 0.5),
      plain: near(plain),
    })),
  });
  expect(await expectTool('status', '--upstream', redis.url)).toMatch(
    /^ns:\* +zset +[\d,]+ +0$.*from samples/ms,
  );
});

test('tells the state of each namespace, which keyspace events do not change', async () => {
  const { redis, direct } = await packedRedis();
  await asMember(redis.url, ['ns:*', 'land:*'], async (member) => {
    const states = async () => {
      await member.sync();
      return (await readStatus(member)).namespaces.map(({ state }) => state);
    };
    member.barred = ['land:*'];
    expect(await states()).toEqual(['retired', 'waiting', 'packing']);
    await direct.call('CONFIG', 'SET', 'notify-keyspace-events', 'KEA');
    expect(await states()).toEqual(['retired', 'waiting', 'packing']);
    const text = await expectTool('status', '--upstream', redis.url);
    expect(text).toMatch(/^land:\* +waiting +5,000 +0 .* 9\d%$/m);
    expect(text).toMatch(/^json:\*: No running proxy lists it/m);
  });
});

test('says that an eviction policy keeps large keys plain, and that a small namespace saves nothing', async () => {
  const { redis, direct } = await setUp([['SET', 'ns:1', 'x']]);
  await direct.call('CONFIG', 'SET', 'maxmemory-policy', 'allkeys-lru');
  await asMember(redis.url, ['ns:*'], async () => {
    const text = await expectTool('status', '--upstream', redis.url);
    expect(text).toMatch(/^ns:\* +packing .* none yet$/m);
    expect(text).toMatch(/^Under an allkeys maxmemory-policy/m);
  });
});

test('status and compact show resident memory beside used', async () => {
  const { url } = await ownRedis();
  expect(await expectTool('status', '--upstream', url)).toMatch(
    /Redis uses [\d.]+ .iB \([\d.]+ MiB resident\)/,
  );
  expect(await expectTool('compact', '--upstream', url, '--namespaces', 'ns:*')).toMatch(
    /resident memory was [\d.]+ MiB and is [\d.]+ MiB/,
  );
});

test('judges memory by each primary, and not by their sum', () => {
  const primary = (name: string, used: number, resident: number) => ({
    name,
    used: used * 2 ** 20,
    resident: resident * 2 ** 20,
    max: 100 * 2 ** 20,
    policy: 'allkeys-lru',
  });
  const idle = [primary('a', 1, 12), primary('b', 1, 12), primary('c', 1, 12)];
  expect(summarizeMemory(idle)).toMatchObject({ memoryFull: undefined, memoryAdvice: undefined });
  expect(summarizeMemory([...idle, primary('d', 95, 135)])).toMatchObject({
    residentMemory: 171 * 2 ** 20,
    memoryFull: expect.stringMatching(/at d uses 95% .* evicts keys\./),
    memoryAdvice: expect.stringMatching(/40.0 MiB more .*defragmentation.*restart.*fail over/),
  });
});

test("compaction's progress names no key, and counts each entry once", async () => {
  const redis = await ownRedis();
  await (await ownClient(redis.port)).call(
    'HSET',
    'ns:secret',
    ...numbered('', 3000).flatMap((id) => [id, 7]),
  );
  await asMember(redis.url, ['ns:*'], async (member) => {
    const reports = new Map();
    const onProgress = (phase: string, done: number, total: number) =>
      reports.set(phase, { phase, done, total });
    await compact(member, { background: false, pace: async () => {}, onProgress });
    const shown = [];
    for (const progress of reports.values()) {
      await claim(member.engines[0], 'compact', progress);
      shown.push((await readStatus(member)).background);
    }
    expect(JSON.stringify(shown)).not.toContain('secret');
    const ofHash = shown.filter((_, at) => [...reports.keys()][at].includes('secret'));
    expect(ofHash.at(-1).done).toBe(3000);
    expect(ofHash).toMatchObject(['packing', 'counting', 'paging'].map((phase) => ({ phase, total: 3000 })));
  });
});

test('shows a pattern so that it cannot act on a terminal', async () => {
  const prefix = '\x1b(2J\xff';
  const { redis } = await setUp([bigHash(`${prefix}1`)], [`${prefix}*`]);
  expect(await expectTool('status', '--upstream', redis.url)).toContain('\\x1b(2J\\xff*');
});

test('explains each form, and shows no value and no physical name', async () => {
  const { redis, direct } = await packedRedis();
  // These are too long for a symbol table, which does about as well as a coding on the shorter documents.
  const document = (id: string) =>
    `{"user": ${id}, "plan": "professional", "note": "${'nothing new, '.repeat(12)}"}`;
  await direct.pipeline(numbered('', 300).map((id) => ['SET', `doc:${id}`, document(id)]));
  await pack(redis.url, ['doc:*']);
  await direct.callAll([
    ['XADD', 'ns:stream', '*', 'f', 'v'],
    ['SET', 'ns:brief', 'x', 'EX', 50],
    ['SET', 'ns:long', 'x'.repeat(2 ** 21)],
    ['RPUSH', 'ns:many', ...numbered('', 5000)],
    ['SET', 'ns:new', 'x'],
  ]);
  const explanations = {
    'land:2':
      /^namespace: land:\*\ntype: string\nform: packed, in a page.*\ncoding: vocabulary\npage: 0\nbytes: 1 stored/,
    'doc:7': /packed, in a shard of keys with no expiry\ncoding: trained\nshard: \d+ of \d+/,
    [`ns:x${digestOf('7').slice(0, 7)}-`]: /strings that expire\ncoding: none/,
    'ns:hash': /type: hash\nform: a big key, in shards\n.*700 packed, 1 plain/s,
    'ns:bitmap': /a big key, in pages\nlength: 1,000,001\npages: 2/,
    'ns:list': /type: list\nform: packed, .* no expiry\ncoding: built-in\n.*value of 2\nentries: 2$/s,
    'ns:stream': /a stream is never packed/,
    'ns:brief': /under 60 seconds/,
    'ns:many': /it is a big key/,
    'ns:long': /too long/,
    'ns:new': /waits to be packed/,
    'ns:none': /does not exist/,
    outside: /in no namespace/,
  };
  await asMember(redis.url, NAMESPACES, async (member) => {
    for (const [key, expected] of Object.entries(explanations)) {
      const text = await explainKey(member, 0, key);
      expect(text).toMatch(expected);
      expect(text).not.toMatch(/Japan|professional|xxx|[0-9a-f]{10}/);
    }
    expect(await explainKey(member, 1, 'ns:hash')).toMatch(/does not exist/);
  });
});
