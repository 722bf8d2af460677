import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import slotOf from 'cluster-key-slot';
import { beforeAll, expect, test } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { LANDS, mixedData, pack } from '../support/maintenance.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { scratchDir } from '../support/scratch.js';
import { type RedisServer, runCli, startRedis } from '../support/servers.js';
import { connect } from '../support/wire.js';

let redis: RedisServer;

beforeAll(async () => {
  redis = await startRedis();
  const direct = await connect(redis.port);
  await direct.pipeline([
    ...mixedData(),
    ...numbered('land:name', 200).map((key) => ['SET', key, 'Japan', 'EX', 999]),
    ...numbered('land:text', 30).map((key, at) => ['SET', key, 'Far away. '.repeat(at < 20 ? 50 : 500)]),
    ['HSET', 'land:hash', 'name', 'Japan'],
    ['SELECT', 2],
    ['MSET', 'land:1', '\x1b[2J\xc2\x9b', 'land:2', '\xff"', 'land:3', '__proto__', 'land:4', 'Per\xc3\xba'],
    ['SELECT', 0],
  ]);
  await pack(redis.url);
  await direct.pipeline([
    ['MSET', 'land:plain', 'Canada', 'land:0', 'Peru', 'land:long', 'x'.repeat(3000)],
    ['RPUSH', 'land:list', 'Japan'],
  ]);
  direct.close();
  return async () => void (await redis.kill());
});

function tally(args: string[], input?: string, url = redis.url) {
  return runCli(['tally', '--upstream', url, ...args], { input });
}

async function report(args: string[], input?: string, url?: string) {
  const { code, stdout, stderr } = await tally([...args, '--json'], input, url);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

test('counts each key once, whether it is in a page, in a shard, in a record or plain', async () => {
  const counts = {
    Japan: 1450,
    Canada: 1251,
    'New Zealand': 1250,
    Brazil: 1249,
    ['Far away. '.repeat(50)]: 20,
    Peru: 1,
  };
  expect(await report(['land:*'])).toEqual({
    keys: 5221,
    values: Object.entries(counts).map(([value, count]) => ({ value, count })),
    long: 11,
    otherTypes: 2,
    missing: 0,
  });
});

test('takes a pattern that is narrower than a namespace', async () => {
  expect((await tally(['land:name1?'])).stdout).toBe('10  "Japan"\nKeys counted: 10. Distinct values: 1.\n');
});

test('reads ids as editors save them, from a file or from standard input', async () => {
  const ids = `\ufeff${numbered('', 401).slice(1).join('\r\n')}\r\n\r\n \nnone`;
  const file = join(scratchDir(), 'ids.txt');
  writeFileSync(file, ids);
  const expected = { values: LANDS.map((value) => ({ value, count: 100 })), missing: 1 };
  expect(await report(['land:*', '--ids', file])).toMatchObject(expected);
  expect(await report(['land:*', '--ids', '-'], ids)).toMatchObject(expected);
});

test('shows any bytes safely, in another database', async () => {
  const { stdout } = await tally(['land:*', '--db', '2']);
  expect(stdout).toContain('1  "\\x1b[2J\\xc2\\x9b"\n1  "Perú"\n1  "__proto__"\n1  "\\xff\\""\n');
  const json = (await tally(['land:*', '--db', '2', '--json'])).stdout;
  expect(json).toContain('"\\u001b[2J\\u009b"');
  expect(JSON.parse(json).values.at(-1)).toEqual({ base64: '/yI=', count: 1 });
});

test.for<[string[], RegExp]>([
  [['--ids', 'no-such-file'], /^shardlet: Cannot read the list of ids: ENOENT/],
  [['--db', 'one'], /number of a database/],
  [['--db', '99'], /^shardlet: .*out of range/],
])('refuses %j with the cause', async ([args, cause]) => {
  expect(await tally(['land:*', ...args])).toMatchObject({ code: 1, stderr: expect.stringMatching(cause) });
});

test('covers every primary of a Cluster', async () => {
  const cluster = await started(startCluster());
  for (const [tag, count] of Object.entries({ a: 100, b: 50, c: 2 })) {
    const direct = await ownClient((await cluster.ownerOf(slotOf(tag))).port);
    await direct.pipeline(numbered(`land:{${tag}}`, count).map((key) => ['SET', key, tag]));
  }
  await pack(cluster.url);
  expect((await tally(['land:*'], '', cluster.url)).stdout).toMatch(
    /^100 {2}"a"\n 50 {2}"b"\n {2}2 {2}"c"\n/,
  );
  expect(await report(['land:*', '--ids', '-'], '{a}1\n{b}1\n{c}1\n{c}2', cluster.url)).toMatchObject({
    keys: 3,
    missing: 1,
  });
});
