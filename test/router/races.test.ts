// What was decided before a wait must not be acted on once it is stale.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis, untilBlocked } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { plain, type WireClient } from '../support/wire.js';

// For the proxies that this process starts.
vi.stubEnv('SHARDLET_TEST_LEASE_MS', '900');

const ALL_RIGHTS = ['on', 'nopass', '~*', '&*', '+@all'];
const NO_KILL = ['--user', 'admin', ...ALL_RIGHTS, '--user', 'default', ...ALL_RIGHTS, '-client|kill'];
const CALM = { backgroundCompaction: false };
const WITH_ITEMS = { ...CALM, namespaces: ['user:*', 'item:*'] };

async function setUp(more = {}, args: string[] = []) {
  const redis = await ownRedis(...args);
  const proxy = await ownProxy(redis.url, { ...CALM, ...more });
  const other = async (config: object) => ownClient((await ownProxy(redis.url, { ...config })).port);
  return { redis, proxy, client: await ownClient(proxy.port), direct: await ownClient(redis.port), other };
}

/** What an upgrade does. It empties the roster. */
async function reloadLibrary(direct: WireClient) {
  const [found] = await direct.call<string[][]>('FUNCTION', 'LIST', 'LIBRARYNAME', 'shardlet', 'WITHCODE');
  await direct.call('FUNCTION', 'LOAD', 'REPLACE', found[found.indexOf('library_code') + 1]);
}

/** What Redis's `timeout` does: it spares blocked clients. */
async function closeIdle(direct: WireClient) {
  await direct.call('AUTH', 'admin', '');
  for (const [, id] of (await direct.call<string>('CLIENT', 'LIST')).matchAll(/^id=(\d+) .* flags=[^b ]* /gm))
    await direct.call('CLIENT', 'KILL', 'ID', id, 'SKIPME', 'yes');
}

async function setPacked(client: WireClient, direct: WireClient, key: string, value: number) {
  const plainKeys = () =>
    client.callAll(lines(`SET ${key} ${value}; SHARDLET PACK ${key}`)).then(() => direct.call('EXISTS', key));
  await expect.poll(plainKeys).toBe(0);
}

test('a transaction behind a blocked command sees a namespace that was added meanwhile', async () => {
  const { client, direct, other } = await setUp();
  const replies = client.callAll(lines('BLPOP queue 0; MULTI; INCR item:1; EXEC'));
  await untilBlocked(direct);
  const neighbour = await other(WITH_ITEMS);
  await setPacked(neighbour, direct, 'item:1', 100);
  await neighbour.call('RPUSH', 'queue', 'job');
  expect((await replies).at(-1)).toEqual([101]);
});

test('a transaction does not run after an earlier command was lost', async () => {
  const { proxy, client, direct } = await setUp();
  await setPacked(client, direct, 'user:1', 1);
  await direct.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
  client.write(...lines('SET first 1; MULTI; COPY user:1 second; EXEC'));
  await untilBlocked(direct, 2);
  const [, id] = /^id=(\d+) .* cmd=set /m.exec(await direct.call<string>('CLIENT', 'LIST')) ?? [];
  await direct.call('CLIENT', 'KILL', 'ID', id);
  await client.closed;
  await direct.call('CLIENT', 'UNPAUSE');
  await expect.poll(() => direct.call('EXISTS', 'user:1')).toBe(1);
  await (await ownClient(proxy.port)).callAll(lines('MULTI; COPY user:1 third; EXEC'));
  expect(await direct.call('MGET', 'first', 'second')).toEqual([null, null]);
});

test('a reload of the library packs no key that another proxy still takes for pinned', async () => {
  const { client, direct, other } = await setUp();
  const neighbour = await other(CALM);
  await client.call('SET', 'source', 'old');
  for (let round = 0; round < 2; round++) {
    const key = `user:${round}`;
    await setPacked(neighbour, direct, 'user:probe', round);
    await client.call('XLEN', key);
    await reloadLibrary(direct);
    await neighbour.call('SET', key, 'new');
    expect([await client.call('COPY', 'source', key), await neighbour.call('GET', key)]).toEqual([0, 'new']);
  }
});

/** Blocks a move to a list that does not exist yet. */
async function blockMove(client: WireClient, direct: WireClient, key: string) {
  client.write(['BLMOVE', 'jobs', key, 'LEFT', 'RIGHT', 0]);
  await untilBlocked(direct);
}

const pushAndPack = (client: WireClient, key: string) =>
  client.callAll(lines(`RPUSH ${key} first; SHARDLET PACK`));

/** The move adds to the list, which it could not if the list were a record. */
async function expectMoveFindsList(blocked: WireClient, other: WireClient, key: string) {
  await other.call('RPUSH', 'jobs', 'second');
  expect(plain(await blocked.read())).toBe('second');
  expect(await other.call('LRANGE', key, 0, -1)).toEqual(['first', 'second']);
}

test.for([
  { change: 'its namespace is added', prefix: 'item:' },
  { change: 'the library is reloaded', prefix: 'user:' },
])('a blocked move keeps its destination plain after $change', async ({ prefix }) => {
  const { client, direct, other } = await setUp();
  await blockMove(client, direct, `${prefix}list`);
  const neighbour = await other(prefix === 'item:' ? WITH_ITEMS : CALM);
  if (prefix === 'user:') await reloadLibrary(direct);
  await setPacked(neighbour, direct, `${prefix}probe`, 1);
  await pushAndPack(neighbour, `${prefix}list`);
  await expectMoveFindsList(client, neighbour, `${prefix}list`);
});

test.for([
  {
    when: 'a newcomer is first on a new roster',
    args: [],
    change: (direct) => direct.call('FUNCTION', 'FLUSH'),
  },
  { when: 'its namespace is added', args: [], prefix: 'item:' },
  {
    when: 'its idle connections are closed',
    args: [],
    change: (direct) => closeIdle(direct).then(() => reloadLibrary(direct)),
  },
  { when: 'CLIENT SETNAME is denied', args: ['-client|setname'], change: reloadLibrary },
])(
  'a stalled proxy that cannot be fenced is waited for when $when',
  async ({ args, change, prefix = 'user:' }) => {
    const { redis, proxy, client, direct } = await setUp({}, [...NO_KILL, ...args]);
    await blockMove(client, direct, `${prefix}list`);
    proxy.signal('SIGSTOP');
    await change?.(direct);
    const newcomer = await ownProxy(redis.url, WITH_ITEMS);
    await expect.poll(() => newcomer.logs()).toContain('packing waits');
    const neighbour = await ownClient(newcomer.port);
    await neighbour.call('AUTH', 'admin', '');
    await pushAndPack(neighbour, `${prefix}list`);
    proxy.signal('SIGCONT');
    await setPacked(neighbour, await ownClient(redis.port), `${prefix}probe`, 1);
    await expectMoveFindsList(client, neighbour, `${prefix}list`);
  },
);

test('SWAPDB after a reload brings no record under a blocked move, and keeps its place in a pipeline', async () => {
  const { proxy, client, direct, other } = await setUp({}, NO_KILL);
  const neighbour = await other(CALM);
  await neighbour.call('AUTH', 'admin', '');
  await setPacked(neighbour, direct, 'user:probe', 1);
  await neighbour.call('SELECT', 1);
  expect(await pushAndPack(neighbour, 'user:list')).toEqual([1, 1]);
  await neighbour.call('SELECT', 0);
  await blockMove(client, direct, 'user:list');
  proxy.signal('SIGSTOP');
  await reloadLibrary(direct);
  await neighbour.call('GET', 'user:probe');
  await direct.call('CONFIG', 'RESETSTAT');
  const replies = neighbour.callAll(lines('SWAPDB 0 1; TYPE user:list; SET user:probe 2'));
  await expect.poll(() => direct.call('INFO', 'errorstats')).toContain('SHARDLET-SYNC');
  proxy.signal('SIGCONT');
  expect(await replies).toEqual(['OK', 'list', 'OK']);
  await expectMoveFindsList(client, neighbour, 'user:list');
});

test('a transaction that has arrived runs even if its client resets the connection', async () => {
  const { proxy, client } = await setUp();
  for (let round = 0; round < 10; round++) {
    const leaver = await ownClient(proxy.port);
    await leaver.call('PING');
    leaver.write(...lines(`MULTI; RPUSH user:${round} x; INCR ran; EXEC`));
    leaver.socket.resetAndDestroy();
  }
  await expect.poll(() => client.call('GET', 'ran')).toBe('10');
});

test('a transaction outlasts a stall that is longer than the wait for a migration', async () => {
  const { client, direct } = await setUp({ migrationTimeoutSeconds: 1 });
  await direct.call('CLIENT', 'PAUSE', 1500, 'ALL');
  expect(await client.callAll(lines('MULTI; RPUSH user:list x; EXEC'))).toEqual(['OK', 'QUEUED', [1]]);
});

test('on a Cluster, a script that comes back never runs after a later one', async () => {
  const cluster = await startCluster();
  onTestFinished(() => cluster.stop());
  const proxy = await ownProxy(cluster.primaries[0].url, CALM);
  let flushes = 60;
  const flushing = async () => {
    for (; flushes > 0; flushes--, await sleep(15))
      await Promise.all(cluster.primaries.map(({ admin }) => admin.call('SCRIPT', 'FLUSH')));
  };
  const counting = async (id: number) => {
    const client = await ownClient(proxy.port);
    while (flushes > 0) {
      await client.call('DEL', `{tag}${id}`);
      for (let call = 0; call < 8; call++) {
        client.write(['EVAL', "return redis.call('INCR', KEYS[1])", 1, `{tag}${id}`]);
        await (call % 2 ? sleep(1) : new Promise(setImmediate));
      }
      const ran = (await client.readMany(8)).map(plain).filter((reply) => !/was not run/.test(String(reply)));
      expect(ran).toEqual(times(ran.length, (index) => index + 1));
    }
  };
  await Promise.all([flushing(), ...times(6, counting)]);
});
