// Data that Shardlet once wrote must stay readable, so the fixtures are never written again.
// A physical file has the keys as they were in Redis. Its logical file has the commands that clients had sent,
// from which a plain Redis works out what to expect. Both are input for redis-cli. The cluster files are the same
// for a Cluster of three primaries. In format 1, one of their slots has a tag whose k is not 0.
//
// Format 2 has one logical file for both. To make its physical files, that file was sent to an empty Redis 7.0,
// or Cluster, up to the line `ECHO packed`. Then `shardlet compact` ran for few:* and big:*, while there was no
// trained coding, and again for app:*. The rest of the file went through a proxy, which left stubs. Last, each key
// was written out as the commands that make it.
//
// Format 3 adds segments, so its files have only lists and sorted sets. The log and the board were compacted with the
// default settings, and the others with segments of three entries. For the two that are half cut, that stopped after
// one step. The lines after `ECHO packed` went through a proxy, which left plain segments and free ids.
//
// The packed keys that expire do so in 2042 and 2043, about the latest that their stores' epochs allow. After
// that they are gone on both sides and the tests still pass, but only the independent reader sees their bytes.
import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { library } from '../../src/engine/bundle.js';
import { ownClient, untilBlocked } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { decode, type Keyspace, keyspaceOf } from '../fixtures/format-1-reader.js';
import { startCluster } from '../support/cluster.js';
import { editState } from '../support/maintenance.js';
import { bigHash } from '../support/samples.js';
import { expectTool, started } from '../support/scenarios.js';
import { freePort, runCli, startProxy, startRedis, writeConfig } from '../support/servers.js';
import { type Command, connect, isError, type WireClient } from '../support/wire.js';

const DATABASES = [0, 3];
const PATTERNS = {
  1: ['str:*', 'text:*', 'id:*', 'big:*', 'ns:*'],
  2: ['app:*', 'few:*', 'big:*'],
  3: ['big:*'],
};
const READS = {
  string: ['GET'],
  hash: ['HGETALL'],
  set: ['SMEMBERS'],
  list: ['LRANGE', 0, -1],
  zset: ['ZRANGE', 0, -1, 'WITHSCORES'],
};
const SHARD_DEADLINE = /^PEXPIREAT "\\xffsl:/;

function linesOf(side: string, format = 1): string[] {
  return readFileSync(new URL(`../fixtures/format-${format}.${side}.redis`, import.meta.url), 'latin1')
    .trimEnd()
    .split('\n');
}

async function load(client: WireClient, lines: string[]): Promise<void> {
  client.writeRaw(`${lines.join('\n')}\nSELECT 0\n`);
  expect((await client.readMany(lines.length + 1)).filter(isError)).toEqual([]);
}

async function contentOf(client: WireClient, read = keyspaceOf): Promise<Keyspace[]> {
  const keyspaces = [];
  for (const db of DATABASES) {
    await client.call('SELECT', db);
    keyspaces.push(await read(client));
  }
  await client.call('SELECT', 0);
  return keyspaces;
}

async function storedRedis(lines = linesOf('physical')) {
  const { url, port } = await started(startRedis());
  const direct = await ownClient(port);
  await load(direct, lines);
  return { direct, config: { upstream: url, namespaces: [], backgroundCompaction: false } };
}

let expected: Keyspace[];

beforeAll(async () => {
  const oracle = await startRedis();
  const client = await connect(oracle.port);
  await load(client, linesOf('logical'));
  expected = await contentOf(client);
  client.close();
  await oracle.kill();
});

test('an independent reader gets format 1 back, and meets every layout and coding', async () => {
  const lasting = linesOf('physical').filter((line) => !SHARD_DEADLINE.test(line));
  const { direct } = await storedRedis(lasting);
  const met = new Set<string>();
  expect(await contentOf(direct, (client) => decode(client, met))).toEqual(expected);
  const each = (noun: string, kinds: string) => kinds.split(', ').map((kind) => `${noun} ${kind}`);
  expect(met).toEqual(
    new Set([
      ...each('lane', 'a, x, i, even, half split'),
      ...each('field', 'untagged, uuid, f8, f9, fa, fb, fc, fd'),
      ...each('value', 'untagged, f8, f9, fa, fb, fc, fd, fe'),
      ...['symbol', 'symbol escape'],
      ...each('chunks', 'in a, in x'),
      ...each('expiring', 'value, integer'),
      ...each('sheet', 'bytes, integer, word, padded, unpadded, retired'),
      ...['hash', 'set', 'bitmap'].flatMap((kind) =>
        each(kind, 'with remainder, without remainder, with expiry'),
      ),
    ]),
  );
});

/** As keyspaceOf, with scores, and in a few round trips. */
async function wholeOf(client: WireClient): Promise<Keyspace> {
  const keys = await client.call<string[]>('KEYS', '*');
  const types = await client.callAll<string>(keys.map((key) => ['TYPE', key]));
  const expiries = await client.callAll<number>(keys.map((key) => ['PEXPIRETIME', key]));
  const contents = await client.callAll<string[]>(
    keys.map((key, at) => READS[types[at]].toSpliced(1, 0, key)),
  );
  return Object.fromEntries(
    keys.map((key, at) => {
      const [type, items, step] = [types[at], contents[at], { hash: 2, set: 1 }[types[at]]];
      const entries =
        step && items.flatMap((item, index) => (index % step ? [] : [[item, items[index + step - 1]]]));
      return [key, { type, content: entries ? Object.fromEntries(entries) : items, expiresAt: expiries[at] }];
    }),
  );
}

/** Changes every third key, deletes a few, and makes small keys beside them. */
function writesTo(keyspace: Keyspace): Command[] {
  // On a Cluster, a handful of new keys would not pay for a store, and so would stay plain.
  const newKeysEach = Math.ceil(40 / Object.keys(keyspace).length);
  return Object.entries(keyspace)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([key, { type, content }], at): Command[] => {
      if (at % 3 > 0 && Object.keys(type === 'string' ? {} : content).length < 100) return [];
      const [name, ...rest] = {
        string: ['APPEND', '+'],
        hash: ['HSET', 'added', at],
        set: ['SADD', at],
        zset: ['ZINCRBY', 0.5, 'first'],
        list: ['LPUSH', at],
      }[type];
      const added = times(newKeysEach, (copy) => ['ZADD', `${key}${':new'.repeat(copy + 1)}`, at, key]);
      return [at % 30 === 15 ? ['DEL', key] : [name, key, ...rest], ...added];
    });
}

/** The fixture in Redis, with a direct connection to each primary, and an oracle that has its content. */
async function opened(format: number, clustered: boolean) {
  const logical = linesOf(clustered && format === 1 ? 'cluster-logical' : 'logical', format);
  const { direct: oracle } = await storedRedis(logical);
  if (!clustered) {
    const { direct, config } = await storedRedis(linesOf('physical', format));
    return { oracle, config, nodes: [direct] };
  }
  const cluster = await started(startCluster());
  const nodes = await Promise.all(cluster.primaries.map(({ port }) => ownClient(port)));
  const lines = linesOf('cluster-physical', format);
  for (const node of nodes) node.writeRaw(`${lines.join('\n')}\n`);
  const replies = await Promise.all(nodes.map((node) => node.readMany(lines.length)));
  expect(lines.filter((_, at) => replies.every((all) => isError(all[at])))).toEqual([]);
  return { oracle, config: { upstream: cluster.url, namespaces: [], backgroundCompaction: false }, nodes };
}

test.for([
  { format: 1, on: 'one server' },
  { format: 1, on: 'a Cluster' },
  { format: 2, on: 'one server' },
  { format: 2, on: 'a Cluster' },
  { format: 3, on: 'one server' },
  { format: 3, on: 'a Cluster' },
])('format $format on $on stays whole through writes, compaction and eject', async ({ format, on }) => {
  const { oracle, config, nodes } = await opened(format, on === 'a Cluster');
  const read = async (client: WireClient) =>
    nodes.length > 1 ? [await wholeOf(client)] : contentOf(client, wholeOf);
  // A proxy serves what is stored, whatever it lists.
  const proxy = await started(startProxy(config));
  const tool = (...args: string[]) => expectTool(...args, '--config', proxy.configFile);
  const client = await ownClient(proxy.port);
  const before = await read(oracle);
  const [content] = before;
  await tool('verify');
  expect(await read(client)).toEqual(before);
  // Reading a whole collection does not show that each entry is where a lookup goes.
  const lookups = Object.entries(content).flatMap(([key, { type, content }]) =>
    Object.keys(type === 'hash' || type === 'set' ? content : {}).map((field) => [
      type === 'set' ? 'SISMEMBER' : 'HGET',
      key,
      field,
    ]),
  );
  for (const [key, { type, content: items }] of Object.entries(content))
    for (let at = 0; type === 'zset' && at < items.length; at += 14) lookups.push(['ZRANK', key, items[at]]);
  expect(await client.callAll(lookups)).toEqual(await oracle.callAll(lookups));

  expect(await client.callAll(writesTo(content))).toEqual(await oracle.callAll(writesTo(content)));
  await tool('compact', '--namespaces', PATTERNS[format].join(','));
  const plain = (await Promise.all(nodes.map((node) => node.call<string[]>('KEYS', '*:new')))).flat();
  expect(plain.length).toBeLessThan((await oracle.call<string[]>('KEYS', '*:new')).length / 2);
  await tool('verify');
  expect(await read(client)).toEqual(await read(oracle));

  await tool('eject', '--all');
  const ejected = await Promise.all(nodes.map(read));
  expect(ejected[0].map((_, db) => Object.assign({}, ...ejected.map((node) => node[db])))).toEqual(
    await read(oracle),
  );
});

test.for(['physical', 'cluster-physical'])('the %s file of format 2 has every form', (side) => {
  const text = linesOf(side, 2).join('\n');
  const lanes = new Set(
    Array.from(text.matchAll(/^\w+ "\\xffsl:(?:\{.*?\})?[0-9a-f]{10}([axiles])\d+"/gm), ([, id]) => id),
  );
  expect([...lanes].sort().join('')).toBe(side === 'physical' ? 'aeilsx' : 'aeilx');
  const trained = new Set(Array.from(text.matchAll(/codings" "(\d)[\w-]{11}"/g), ([, type]) => type));
  expect([...trained].sort().join('')).toBe('01234');
  // The second byte of a record names a built-in coding, and is 128 more for a sorted set of Redis 7.0.
  for (const [type, number] of Object.entries({
    string: '00',
    hash: '01',
    set: '02',
    zset: '83',
    list: '04',
  }))
    expect(text).toMatch(new RegExp(String.raw`"${type}:\{a\}1" ".{5,20}\\xff\\x${number}`));
  expect(text).toMatch(/^XGROUP "CREATE"/m);
});

test.for(['physical', 'cluster-physical'])('the %s file of format 3 has every form', (side) => {
  const text = linesOf(side, 3).join('\n');
  const forms = text.matchAll(/^(\w+) "\\xffsl:(?:\{.*?\})?[0-9a-f]{10}([gmr])\d*" "(\\x[08][01])?/gm);
  const met = new Set(
    Array.from(
      forms,
      ([, name, letter, first]) => `${name} ${letter}${name === 'SET' && letter === 'g' ? first : ''}`,
    ),
  );
  // A coded segment starts with the slot of its table, which is 128 more if Redis 7.0 held it.
  const coded = ['80', '81'].map((first) => `SET g\\x${first}`);
  expect([...met].sort()).toEqual(['RPUSH g', 'RPUSH r', ...coded, 'SET m', 'ZADD g', 'ZADD r']);
  for (const field of ['table1', 'p\\d+', 'f\\d+'])
    expect(text).toMatch(new RegExp(`^HSET .* "${field}" `, 'm'));
});

test.for([1, 2])('a client that bypasses the proxy cannot pop a head from format %i', async (format) => {
  const { oracle, config, nodes } = await opened(format, false);
  const [direct] = nodes;
  const proxy = await started(startProxy({ ...config, namespaces: ['big:*'] }));
  await expect.poll(() => direct.call('TYPE', 'big:hash')).toBe('stream');
  for (const command of ['BLPOP big:hash 1', 'BLMOVE big:hash other LEFT LEFT 1', 'BLMPOP 1 1 big:hash LEFT'])
    expect(await direct.call(...command.split(' '))).toEqual(await oracle.call(...command.split(' ')));

  const blocked = await ownClient(Number(new URL(config.upstream).port));
  blocked.write(['BLPOP', 'big:later', 0]);
  await untilBlocked(direct);
  const client = await ownClient(proxy.port);
  await client.call(...bigHash('big:later'));
  expect(await direct.call('TYPE', 'big:later')).toBe('stream');
  await untilBlocked(direct);
  expect(await client.call('HLEN', 'big:hash')).toBe(await oracle.call('HLEN', 'big:hash'));
  await expectTool('verify', '--config', proxy.configFile);
});

test('once the packed expiries have lapsed, those strings are gone and the rest stays', async () => {
  const age = 123 * 2 ** 32;
  const aged = linesOf('physical').map((line) =>
    SHARD_DEADLINE.test(line) ? line.replace(/\d+$/, (deadline) => `${Number(deadline) - age - 1e6}`) : line,
  );
  const { direct, config } = await storedRedis(aged);
  const backdate = `state.epoch, state.lanes.x.due = state.epoch - ${age}, state.lanes.x.due - ${age}`;
  for (const pattern of ['str:*', 'text:*']) await editState(direct, pattern, backdate);
  const proxy = await started(startProxy(config));
  const plain = await direct.call<string[]>('KEYS', '*');
  const staying = Object.entries(expected[0]).filter(
    ([key, { expiresAt }]) => expiresAt < 0 || plain.includes(key),
  );
  expect(await keyspaceOf(await ownClient(proxy.port))).toEqual(Object.fromEntries(staying));
  await expectTool('verify', '--config', proxy.configFile);
});

describe('a newer format is refused, and nothing changes', () => {
  const TOOLS = [['compact'], ['verify'], ['eject', 'str:*']];
  const newer = library.replace(/^-- format 3 revision \d+$/m, '-- format 4 revision 1');

  async function expectRefusals(config: object, commands: string[][], message: RegExp): Promise<void> {
    const file = writeConfig({ ...config, listen: await freePort() });
    for (const command of commands) {
      const { code, stdout, stderr } = await runCli([...command, '--config', file]);
      expect(stdout + stderr, command[0]).toMatch(message);
      expect(stdout + stderr).not.toMatch(/\n\s+at /);
      expect(code, command[0]).toBe(1);
    }
  }

  test.each([
    ['in the registry', ['HSET', '\xffsl:namespaces', 'id:*', 4]],
    ['in the library', ['FUNCTION', 'LOAD', newer]],
  ])('%s', async (place, change) => {
    const { direct, config } = await storedRedis();
    await direct.call(...change);
    const before = await direct.call('DEBUG', 'DIGEST');
    await expectRefusals(config, [['serve'], ...TOOLS], /holds storage format 4.*Upgrade Shardlet/);
    expect(await direct.call('DEBUG', 'DIGEST')).toBe(before);
    const code = String(await direct.call('FUNCTION', 'LIST', 'WITHCODE'));
    expect(code.includes(newer)).toBe(place === 'in the library');
  });

  test('in the state of a store', async () => {
    const { direct, config } = await storedRedis();
    const names = ['str:', 'big:hash'];
    for (const owner of ['str:*', 'big:hash']) names.push(await editState(direct, owner, 'state.format = 4'));
    // The sweeper goes on tending the other stores.
    async function digests() {
      const keys = (await direct.call<string[]>('KEYS', '*')).filter((key) =>
        names.some((name) => key.includes(name)),
      );
      return direct.call('DEBUG', 'DIGEST-VALUE', ...keys.sort());
    }
    const before = await digests();
    const client = await ownClient((await started(startProxy(config))).port);
    const commands = [
      'GET str:k1',
      'SET str:k1 v',
      'DEL str:k1',
      'HGET big:hash k1',
      'HSET big:hash f v',
      'DEL big:hash',
      'DUMP big:hash',
      'KEYS *',
    ];
    for (const command of commands) {
      expect(await client.call(...command.split(' ')), command).toMatch(
        /^-ERR Shardlet: this data has a newer storage format; upgrade Shardlet/,
      );
    }
    expect(await client.call('SCARD', 'big:set')).toBe(Object.keys(expected[0]['big:set'].content).length);
    await expectRefusals(config, TOOLS.slice(1), /newer storage format/);
    expect(await digests()).toEqual(before);
  });
});
