import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, expect, it } from 'vitest';
import type { Analysis } from '../../src/analyze/analyze.js';
import type { CpuForecast } from '../../src/analyze/cost.js';
import { bytesOfText } from '../../src/common/bytes.js';
import { Glob } from '../../src/common/glob.js';
import { loadConfig } from '../../src/config/load.js';
import { makeCertificates } from '../support/certificates.js';
import { startCluster } from '../support/cluster.js';
import { ALL_BYTES } from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { document } from '../support/documents.js';
import { startNode } from '../support/nodes.js';
import { expectTool } from '../support/scenarios.js';
import { scratchDir } from '../support/scratch.js';
import { runCli, startRedis } from '../support/servers.js';
import { type Command, connect, isError, type WireClient } from '../support/wire.js';

const HEX = '0123456789abcdef';
const BASE64 = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/';
const random = new Random(6);
const running: { stop(): unknown }[] = [];

afterEach(() => Promise.all(running.splice(0).map((server) => server.stop())));

async function redisWith(...args: string[]) {
  const redis = await startRedis({ args });
  running.push(redis);
  return { ...redis, client: await connect(redis.port) };
}

async function load(client: WireClient, count: number, commandOf: (index: number) => Command) {
  for (let from = 0; from < count; from += 2000) {
    const commands = Array.from({ length: Math.min(2000, count - from) }, (_, at) => commandOf(from + at));
    expect((await client.pipeline(commands)).filter(isError)).toEqual([]);
  }
}

function fileOf(text: string): string {
  const file = join(scratchDir(), 'file');
  writeFileSync(file, text);
  return file;
}

async function analyze(...args: string[]) {
  const report: Analysis & { config: string } = JSON.parse(await expectTool('analyze', ...args, '--json'));
  const of = Object.fromEntries(report.patterns.map((one) => [one.pattern, one]));
  const configFile = fileOf(report.config);
  const reasons = (pattern: string) => of[pattern].staysPlain.map(({ reason }) => reason);
  return { ...report, of, reasons, configFile, loaded: loadConfig(configFile) };
}

const uuid = () => [8, 4, 4, 4, 12].map((length) => random.text(length, HEX)).join('-');
const profile = (id: number) =>
  JSON.stringify({
    id,
    plan: random.pick(['free', 'team', 'enterprise']),
    city: random.pick(['Lisbon', 'Osaka', 'Nairobi', 'Quito', 'Tromso']),
    visits: random.below(5000),
    newsletter: random.chance(0.5),
  });
const counters = (client: WireClient, count = 2000) => load(client, count, (id) => ['SET', `hits:${id}`, id]);
const bigHash = (client: WireClient, key: string) => load(client, 3000, (id) => ['HSET', key, `f${id}`, id]);

it('projects all five types within 15%, and then knows it as packed', async () => {
  const { url, client } = await redisWith();
  const many = <T>(most: number, itemOf: () => T) => Array.from({ length: 1 + random.below(most) }, itemOf);
  await load(client, 6000, () => ['SET', `session:${uuid()}`, random.text(32, HEX), 'EX', 3600]);
  await load(client, 6000, (id) => ['SET', `user:${id}:profile`, profile(id)]);
  await load(client, 10_000, (id) => ['SET', `hits:${id}`, random.below(60_000)]);
  await load(client, 8000, () => ['HSET', 'owners', random.below(1e9), `user${random.below(1e6)}`]);
  await load(client, 8000, () => ['SADD', 'visitors', random.below(2 ** 30) * 4099]);
  await load(client, 50, () => ['SETBIT', 'hits:77777777', random.below(2 ** 25), 1]);
  await load(client, 1000, (id) => [
    'SET',
    `page:${id}`,
    many(9, () => profile(id))
      .join('<br>')
      .repeat(2),
  ]);
  await load(client, 1000, (id) => ['RPUSH', `queue:${id}`, ...many(9, () => profile(id))]);
  await load(client, 4000, (id) => ['HSET', `cart:${id}`, 'item', random.below(1e6), 'owner', uuid()]);
  await load(client, 2000, (id) => ['SADD', `fans:${id}`, ...many(60, () => random.below(1e7))]);
  await load(client, 1000, (id) => [
    'ZADD',
    `top:${id}`,
    ...many(40, () => [random.below(1e4), `p${random.below(1e6)}`]).flat(),
  ]);
  await load(client, 100, (id) => ['SET', `blob:${id}`, random.text(3000, ALL_BYTES)]);
  await load(client, 100, (id) => ['XADD', `log:${id}`, '*', 'a', 'b']);
  await load(client, 500, (id) => ['SET', `lock:${id}`, id, 'EX', 59]);
  await client.call('SELECT', 3);
  await load(client, 5000, (id) => ['SET', `tag${id}`, `name-${random.below(1e5)}`]);

  const before = await analyze(url);
  const records = ['cart:*', 'fans:*', 'page:*', 'queue:*', 'top:*'];
  const chosen = [...records, 'hits:*', 'owners', 'session:*', 'tag[0-9]*', 'user:*', 'visitors'].sort();
  expect(before.loaded.namespaces.sort()).toEqual(chosen);
  expect(before.of['hits:*'].keys).toBe(10_001);
  expect(['log:*', 'lock:*', 'blob:*'].map(before.reasons)).toEqual([
    ['type'],
    ['brief'],
    ['incompressible'],
  ]);
  const { bytesAfter } = JSON.parse(await expectTool('compact', '--config', before.configFile, '--json'));
  // From Redis 7.4 on, used_memory has as much of Lua's garbage as happens to be there.
  const garbage = /^redis_version:7\.[0-3]\./m.test(await client.call('INFO', 'server')) ? 0 : 2 ** 20;
  expect(Math.abs(before.projectedBytes - bytesAfter)).toBeLessThan(0.15 * bytesAfter + garbage);
  // The server's own memory is much of that total, so the packed data is compared by itself too.
  const projected = chosen.reduce((sum, pattern) => sum + before.of[pattern].projectedBytes, 0);

  const after = await analyze(url);
  expect(after.loaded.namespaces.sort()).toEqual(chosen);
  expect(chosen.map((pattern) => after.of[pattern].verdict)).toEqual(chosen.map(() => 'packed'));
  expect(after.cpu).toBeUndefined();
  expect(after.reasons('owners')).toEqual(['packed']);
  expect(Math.abs(projected / after.packed.bytes - 1)).toBeLessThan(0.15);
  expect(after.projectedBytes / after.usedBytes).toBeGreaterThan(0.98);
});

it('projects big lists and sorted sets within 15%, and leaves a list that does not compress', async () => {
  const { url, client } = await redisWith();
  const hundred = <T>(itemOf: () => T) => Array.from({ length: 100 }, itemOf);
  const job = () => `{"jid":"${random.text(24, HEX)}","args":[${profile(random.below(1e6))}]}`;
  await load(client, 100, () => ['RPUSH', 'queue', ...hundred(job)]);
  await load(client, 50, () => [
    'ZADD',
    'schedule',
    ...hundred(() => [1.8e9 + random.below(1e6), job()]).flat(),
  ]);
  await load(client, 200, () => [
    'ZADD',
    'board',
    ...hundred(() => [random.below(1e5), random.below(1e7)]).flat(),
  ]);
  await load(client, 40, () => ['RPUSH', 'sealed', ...hundred(() => random.text(200, ALL_BYTES))]);

  const before = await analyze(url);
  expect(before.loaded.namespaces.sort()).toEqual(['board', 'queue', 'schedule']);
  expect(before.reasons('sealed')).toEqual(['incompressible']);
  await expectTool('compact', '--config', before.configFile);
  const { packed, reasons } = await analyze(url);
  const chosen = before.loaded.namespaces;
  expect(chosen.map(reasons)).toEqual(chosen.map(() => ['packed']));
  const projected = chosen.reduce((sum, pattern) => sum + before.of[pattern].projectedBytes, 0);
  expect(Math.abs(projected / packed.bytes - 1)).toBeLessThan(0.15);
});

it('only reads, as a read-only user, and keeps the password to itself', async () => {
  const { port, client } = await redisWith('--maxmemory-policy', 'volatile-lfu');
  await counters(client);
  await bigHash(client, 'lasting');
  await bigHash(client, 'fleeting');
  await client.call('EXPIRE', 'fleeting', 3600);
  await client.call('SET', 'hits:blob', 'x'.repeat(9000));
  await client.call('RPUSH', 'hits:list', 'x');
  await client.call('ACL', 'SETUSER', 'eye', 'on', '>s3cr@t/', '%R~*', '+@read', '+@connection', '+info');
  const digest = await client.call('DEBUG', 'DIGEST');
  await client.call('CONFIG', 'RESETSTAT');

  const report = await analyze(`redis://eye@127.0.0.1:${port}`, '--password-file', fileOf('s3cr@t/\n'));
  const called = [...(await client.call<string>('INFO', 'commandstats')).matchAll(/^cmdstat_(.+?):/gm)];
  const infos = await client.call<string[][]>('COMMAND', 'INFO', ...called.map(([, name]) => name));
  const reads = infos.filter(([, , flags]) => flags.includes('readonly')).map(([name]) => name);
  expect(reads).toContain('scan');
  const others = infos.map(([name]) => name).filter((name) => !reads.includes(name));
  expect(
    others.filter(
      (name) => !/^(auth|hello|info|command\|info|client\|no-touch|config\|(get|resetstat))$/.test(name),
    ),
  ).toEqual([]);
  expect(await client.call('DEBUG', 'DIGEST')).toBe(digest);
  expect(await client.call('FUNCTION', 'LIST')).toEqual([]);

  expect(report.loaded.namespaces.sort()).toEqual(['hits:*', 'lasting']);
  expect(report.reasons('fleeting')).toEqual(['eviction']);
  expect(report.notes.join()).toContain('CONFIG GET is not allowed');
  expect(report.loaded.upstream).toBe(`redis://eye@127.0.0.1:${port}`);
  expect(report.config).toContain('password is left out');
});

it('works on a replica, and scales up a partial scan', async () => {
  const primary = await redisWith('--repl-diskless-sync-delay', '0');
  await counters(primary.client, 10_000);
  const { url, client } = await redisWith('--replicaof', '127.0.0.1', String(primary.port));
  await expect.poll(() => client.call('DBSIZE')).toBe(10_000);
  const { of, notes, scannedKeys } = await analyze(url, '--max-keys', '2000');
  expect(scannedKeys).toBeLessThan(2100);
  expect(of['hits:*'].keys / 10_000).toBeCloseTo(1, 1);
  expect(notes.join()).toMatch(/scaled up.*replica/);
});

/** Runs `analyze` while a client keeps sending these commands. */
async function analyzeUnder(server: { url: string; port: number }, commandOf: (index: number) => Command) {
  const client = await connect(server.port);
  let isOver = false;
  const sending = (async () => {
    for (let index = 0; !isOver; index++) await Promise.all([client.call(...commandOf(index)), sleep(1)]);
  })();
  const report = await analyze(server.url).finally(() => {
    isOver = true;
  });
  await sending;
  return report;
}

it('forecasts more CPU for traffic that reaches idle keys or a big one than for a busy key', async () => {
  const servers = await Promise.all([1, 2, 3].map(() => redisWith()));
  for (const { client } of servers) {
    // The saving has to outweigh the library, whose Lua heap a newer Redis counts too.
    await load(client, 20_000, (id) => ['SET', `user:${id}`, document(id)]);
    await bigHash(client, 'owners');
    // RESTORE is the one way to give a key an idle time.
    const dumps = await client.callAll<string>(
      Array.from({ length: 20_000 }, (_, id) => ['DUMP', `user:${id}`]),
    );
    await load(client, 20_000, (id) => ['RESTORE', `user:${id}`, 0, dumps[id], 'REPLACE', 'IDLETIME', 3600]);
  }
  const reports = await Promise.all([
    analyzeUnder(servers[0], () => ['GET', 'user:1']),
    analyzeUnder(servers[1], (index) => ['GET', `user:${index % 20_000}`]),
    analyzeUnder(servers[2], (index) => ['HSET', 'owners', `f${index % 3000}`, index]),
  ]);
  const [busy, idle, big] = reports.map(({ cpu }) => cpu as CpuForecast);
  expect([busy, idle, big].map(({ isWatched, writeShare }) => [isWatched, writeShare])).toEqual([
    [true, 0],
    [true, 0],
    [true, 1],
  ]);
  // All three have the same standing cost, and the busy key adds nothing to it.
  const [standing, ...others] = [busy, idle, big].map(({ cores, projectedCores }) => projectedCores - cores);
  expect(standing).toBeGreaterThan(0);
  for (const more of others) expect(more).toBeGreaterThan(standing);
  expect(reports.map(({ notWorthIt }) => notWorthIt)).toEqual([undefined, undefined, undefined]);
});

it('says what is not supported, what is not worth it, and what a quiet server has averaged', async () => {
  const { url, client } = await redisWith();
  await load(client, 2000, () => ['XADD', 'events', '*', 'text', random.text(200, HEX)]);
  await counters(client);
  const text = await expectTool('analyze', url);
  expect(text).toMatch(/^events +stream +not supported/m);
  expect(text).toMatch(/CPU would go from .* since it started.* 100% write/s);
  expect(text).toContain('Shardlet is not worth it here: it would save less than a tenth');
});

it('promises nothing of an empty server', async () => {
  expect(await expectTool('analyze', (await redisWith()).url)).toContain('Nothing here is worth packing.');
});

it('makes patterns that match odd keys, do not overlap, and cannot act on a terminal', async () => {
  const { url, client } = await redisWith();
  const families = [
    (id: number) => `a*b?[c]\\:${id}`,
    (id: number) => `quote"d': #${id}`,
    (id: number) => `title:\x1b]0;x\x07\r\n${id}`,
    (id: number) => bytesOfText(`città:${id}`),
    (id: number) => bytesOfText(`bidi:\u202e\u009b${id}`),
    (id: number) => `raw:\xfe\xff\0${id}`,
    (id: number) => `{tenant:${id}}:name`,
    (id: number) => `${id}:profile`,
    (id: number) => `!bang:${id}`,
    (id: number) => `doc:${id}`,
    (id: number) => `doc:draft:${id}`,
    (id: number) => `__proto__:${'k'.repeat(60)}${id}`,
    () => `mail:${random.text(9, 'ghijklmnop')}@example.com`,
    () => `token:${random.text(22, BASE64)}`,
  ];
  for (const family of families) await load(client, 1000, (id) => ['SET', family(id), 1]);
  for (const key of ['', '\x1b[2J', '\xff', 'x'.repeat(70_000)]) await client.call('SET', key, 1);

  const { patterns, other, keys, loaded } = await analyze(url);
  const globs = patterns.map(({ pattern }) => new Glob(bytesOfText(pattern)));
  expect(globs.filter((a) => globs.some((b) => a !== b && a.overlaps(b)))).toEqual([]);
  expect(globs).toHaveLength(families.length - 1);
  const matched = await client.callAll<string[]>(globs.map(({ pattern }) => ['KEYS', pattern]));
  expect(matched.map(({ length }) => length)).toEqual(patterns.map((one) => one.keys));
  expect(matched.flat().length + other.keys).toBe(keys);
  expect(loaded.namespaces).toEqual(
    expect.arrayContaining(['a\\*b\\?\\[c\\]\\\\:*', bytesOfText('città:*'), '\\!bang:*']),
  );

  const text = await expectTool('analyze', url);
  expect(text.replaceAll('\n', '')).not.toMatch(/\p{C}/u);
  expect(text).toMatch(
    /patterns below commented out.*Point every client at the proxy.*Put the patterns back/s,
  );
  expect(loadConfig(fileOf(text.slice(text.indexOf('# Save this')))).namespaces.sort()).toEqual(
    loaded.namespaces.sort(),
  );
});

it('names the ids that keys start with, and "*" where keys have nothing in common', async () => {
  const { url, client } = await redisWith();
  await load(client, 3000, () => ['SET', uuid(), 1]);
  await load(client, 3000, (id) => ['SET', `cache:${id}`, 1]);
  expect((await analyze(url)).loaded.namespaces.sort()).toEqual([`${'[0-9a-f]'.repeat(8)}*`, 'cache:*']);
  await load(client, 6000, () => ['SET', random.text(20, BASE64.slice(0, 52)), 1]);
  const { patterns } = await analyze(url);
  expect(patterns.map(({ pattern, keys }) => [pattern, keys])).toEqual([['*', 12_000]]);
});

it('tells crowded slots of a Cluster from thin ones', async () => {
  const cluster = await startCluster();
  running.push(cluster);
  for (const { port } of cluster.primaries) {
    const client = await connect(port);
    // Each primary takes its own keys and redirects the rest.
    const ids = [...Array(6000).keys()];
    await client.pipeline(ids.map((id) => ['SET', `thin:${id}`, id]));
    await client.pipeline(ids.map((id) => ['SET', `crowded:{${id % 30}}:${id}`, id]));
  }
  const { reasons, loaded, keys } = await analyze(cluster.url);
  expect(keys).toBe(12_000);
  expect(reasons('thin:*')).toEqual(['slots']);
  expect(loaded.namespaces).toEqual(['crowded:{*']);
});

it('connects with TLS and a password from the environment, and says what is wrong', async () => {
  const certificates = makeCertificates();
  const node = await startNode({ certificates, password: 'hunter2' });
  running.push(node);
  const url = `rediss://${node.name}`;
  const flags = (['ca', 'cert', 'key'] as const).flatMap((name) => [`--${name}`, certificates[name]]);
  const { stdout } = await runCli(['analyze', url, '--json', ...flags], {
    env: { SHARDLET_PASSWORD: 'hunter2' },
  });
  expect(stdout).not.toContain('hunter2');
  expect(loadConfig(fileOf(JSON.parse(stdout).config)).upstreamTls?.cert).toBeDefined();
  expect((await runCli(['analyze', url, ...flags])).stderr).toContain('needs a password');
  expect((await runCli(['analyze', url, '--ca', 'absent.pem'])).stderr).toMatch(/^shardlet: --ca: ENOENT/);
});
