// Patterns are text, and names, fields and values are any bytes. Every way in and out must keep them as they are.

import { expect, test } from 'vitest';
import { bytesOfText } from '../../dist/common/bytes.js';
import { claim, progressOf } from '../../dist/maintenance/lease.js';
import { ownClient, ownProxy, ownRedis, ownTwins } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { ALL_BYTES } from '../support/compaction.js';
import { asMember } from '../support/maintenance.js';
import { packedAmong } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { expectTool, started } from '../support/scenarios.js';
import { freePort, writeConfig } from '../support/servers.js';
import type { Command } from '../support/wire.js';

/** The low byte of 最 is zero, 😀 is two halves in JavaScript, and the UTF-8 of à ends in Latin-1's no-break space. */
const PREFIX = '最😀à"%\\*:';
const PATTERN = `${PREFIX}*`;
const keyOf = (name: string): string => bytesOfText(PREFIX.replace('\\', '')) + name;
const BIG_KEYS = [bytesOfText('最😀'), ALL_BYTES, '\xff\0\r\n'].map(keyOf);
const [HASH, SET, BITMAP] = BIG_KEYS;
const WORDS = [bytesOfText('😀'), '\xfe\0\r\n"\\', '__proto__'];

const strings = [...ALL_BYTES].map((byte) => keyOf(`s${byte}`));
const records = [...ALL_BYTES].map((byte) => keyOf(`r${byte}${bytesOfText('最')}`));
const fields = numbered('', 1500).map((id, at) => ALL_BYTES[at % 256] + id);
const DATA: Command[] = [
  ...strings.map((key, at) => ['SET', key, WORDS[at % WORDS.length]]),
  ...records.map((key, at) => [
    'HSET',
    key,
    ALL_BYTES.slice(at, at + 9),
    at,
    bytesOfText('名'),
    WORDS[at % WORDS.length],
  ]),
  ['HSET', HASH, ...fields.flatMap((field, at) => [field, WORDS[at % WORDS.length].repeat(4)])],
  ['SADD', SET, ...fields],
  ['SETBIT', BITMAP, 8_000_000, 1],
];
const READS: Command[] = [
  ['MGET', ...strings],
  ...records.map((key) => ['HGETALL', key]),
  ['HMGET', HASH, ...fields],
  ['SMISMEMBER', SET, ...fields],
  ['BITPOS', BITMAP, 1],
  ['DBSIZE'],
];

test('serve, its page and metrics, and every tool take arbitrary bytes', async () => {
  const [redis, oracle] = await Promise.all([ownRedis(), ownRedis()]);
  const [direct, expected] = await Promise.all([ownClient(redis.port), ownClient(oracle.port)]);
  await Promise.all([direct.pipeline(DATA), expected.pipeline(DATA)]);
  const answers = await expected.callAll(READS);
  const upstream = ['--upstream', redis.url];
  expect(await expectTool('analyze', redis.url)).toContain('最😀à');

  const http = await freePort();
  const proxy = await ownProxy(redis.url, { namespaces: [PATTERN], http, logLevel: 'debug' });
  const keys = [...BIG_KEYS, ...strings, ...records];
  await expect.poll(() => packedAmong(direct, keys)).toHaveLength(keys.length);
  const { client, same } = await ownTwins(proxy.port, oracle.port);
  expect(await client.callAll(READS)).toEqual(answers);
  expect((await client.call<string[]>('KEYS', `${bytesOfText(PREFIX)}*`)).sort()).toEqual(keys.toSorted());
  for (const key of [...BIG_KEYS, strings[0], records[255]])
    expect(await client.call('SHARDLET', 'EXPLAIN', key)).toContain(`namespace: ${bytesOfText(PATTERN)}\n`);
  // The engine gives this error in the command's place, and it repeats a word of the client's.
  await same(['XREADGROUP', 'GROUP', WORDS[1], 'c', 'STREAMS', keyOf(WORDS[0]), HASH, '>', '>']);
  await same(['XGROUP', WORDS[1], HASH]);

  const textAt = async (path: string) => (await fetch(`http://127.0.0.1:${http}${path}`)).text();
  await expect
    .poll(() => textAt('/metrics'))
    .toContain(`shardlet_namespace_entries{namespace=${JSON.stringify(PATTERN)}}`);
  expect(await textAt('/')).toContain('最😀à');
  expect(await client.call('SHARDLET', 'STATUS')).toContain(bytesOfText(PATTERN));
  expect(await expectTool('status', ...upstream)).toContain(PATTERN);
  expect(JSON.parse(await expectTool('tally', ...upstream, '--json', `${PREFIX}s*`)).values).toEqual([
    { value: '😀', count: 86 },
    { value: '__proto__', count: 85 },
    { base64: Buffer.from(WORDS[1], 'latin1').toString('base64'), count: 85 },
  ]);
  expect(proxy.logs()).not.toMatch(/"level":"(warn|error)"|"problem"/);
  await proxy.stop();

  await expectTool('compact', '--config', writeConfig({ upstream: redis.url, namespaces: [PATTERN] }));
  expect(await expectTool('verify', ...upstream)).toContain('No damage found.');
  expect(await expectTool('analyze', redis.url)).toContain(PATTERN);
  expect(await expectTool('eject', ...upstream, PATTERN)).toContain('Ejected');
  expect(await direct.callAll(READS)).toEqual(answers);
});

test("on a Cluster, so do the registry and a key's hash tag", async () => {
  const [cluster, oracle] = await Promise.all([started(startCluster()), ownRedis()]);
  const proxy = await ownProxy(cluster.url, { namespaces: [PATTERN], backgroundCompaction: false });
  const { client, same } = await ownTwins(proxy.port, oracle.port);
  const keys = WORDS.flatMap((tag) => fields.slice(0, 40).map((name) => keyOf(`{${tag}}${name}`)));
  // A slot is packed only if that saves more than a store costs, so the values repeat themselves.
  await same(...keys.map((key) => ['HSET', key, key, WORDS[1].repeat(8)]));
  expect(await client.call('SHARDLET', 'PACK')).toBe(keys.length);
  await proxy.stop();

  const upstream = ['--upstream', cluster.url];
  expect(await expectTool('verify', ...upstream)).toContain(
    `Entries checked: ${keys.length}. No damage found.`,
  );
  expect(await expectTool('eject', ...upstream, PATTERN)).toContain('No namespace is left.');
  const nodes = await Promise.all(cluster.primaries.map(({ port }) => ownClient(port)));
  const left = await Promise.all(nodes.map((node) => node.call<string[]>('KEYS', '*')));
  expect(left.flat().sort()).toEqual(keys.toSorted());
});

test("a job's progress may name any key, and text is never sent as if it were bytes", async () => {
  const redis = await ownRedis();
  await asMember(redis.url, [], async ({ engines: [engine] }) => {
    const progress = { phase: 'packing 最😀', done: 2 ** 40 + 1, total: 2 ** 53 - 1 };
    await claim(engine, 'compact', progress);
    expect(await progressOf(engine, 'compact')).toEqual(progress);
    for (const key of ['最', '😀'.repeat(40)])
      await expect(engine.call('maintenance.inspect.explain', { key })).rejects.toThrow('bytes are needed');
  });
});
