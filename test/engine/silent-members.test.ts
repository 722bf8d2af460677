// A proxy that has lost its place on the roster may still have commands that are blocked or on their way.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { REGISTRY } from '../../dist/format/names.js';
import { Backlog } from '../../dist/links/backlog.js';
import { Pins } from '../../dist/links/pins/pins.js';
import {
  lines,
  ownClient,
  ownMember,
  ownProxy,
  ownRedis,
  ownRelay,
  untilBlocked,
} from '../faults/fixtures.js';
import { ask, eventually, reload, times } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { started } from '../support/scenarios.js';
import { startRedis } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';
import { plain } from '../support/wire.js';

// For the members of this process, and for the proxies that it starts.
vi.hoisted(() => vi.stubEnv('SHARDLET_TEST_LEASE_MS', '900'));

const CALM = { backgroundCompaction: false };
const NO_KILL = ['--user', 'shardlet', 'on', '>secret', '~*', '&*', '+@all', '-client|kill'];
const NO_LIST = [...NO_KILL, '-client|list'];
const asShardlet = ({ url }: { url: string }) => url.replace('//', '//shardlet:secret@');
type Proxy = Awaited<ReturnType<typeof ownProxy>>;

const untilLogged = (proxy: Proxy, text: string) => expect.poll(() => proxy.logs()).toContain(text);

/** Whether a string that is written now is packed. */
async function packs(proxy: { port: number }, redis: { port: number }, key: string) {
  const replies = await ask(proxy.port, lines(`SET ${key} new; SHARDLET PACK ${key}`));
  expect(replies).toEqual(['OK', expect.any(Number)]);
  return (await ask(redis.port, [['EXISTS', key]]))[0] === 0;
}

async function block(server: { port: number }, redis: { port: number }, key: string) {
  (await ownClient(server.port)).write(['BLPOP', key, 0]);
  await untilBlocked(await ownClient(redis.port));
}

/** A member that pins a key and then falls silent. */
async function pinningMember(url: string, key: string) {
  const member = await ownMember(url);
  await member.want([]);
  const [engine] = member.engines;
  await new Pins(engine, member.codings, new Backlog(engine)).hold([[key, member.served[0]]], [0], []);
  return member;
}

/** Waits until one other member is left on the roster. */
async function untilAlone(url: string) {
  const member = await ownMember(url);
  await expect.poll(() => member.want([]).then(() => member.engines[0].view.others)).toHaveLength(1);
  await member.leave();
}

async function restart(redis: Awaited<ReturnType<typeof ownRedis>>) {
  await redis.kill();
  const next = await startRedis({ port: redis.port, dir: redis.dir });
  onTestFinished(async () => void (await next.kill()));
}

test('where nothing can be fenced, commands that a partition has delayed meet no packed key', async () => {
  const redis = await ownRedis(...NO_KILL);
  const relay = await ownRelay(redis.port);
  const [cutOff, healthy] = await Promise.all([
    ownProxy(asShardlet(relay), CALM),
    ownProxy(asShardlet(redis), CALM),
  ]);
  const [copier, watcher] = await Promise.all([1, 2].map(() => ownClient(cutOff.port)));
  await watcher.call('WATCH', 'user:lock');
  await copier.callAll(lines('SET user:1 old; SET item:1 old; COPY user:1 warm'));
  relay.stall('requests');
  copier.write(...lines('COPY user:1 first; COPY item:1 second'));
  watcher.write(...lines('MULTI; INCR outside; EXEC'));
  await untilLogged(healthy, 'packing waits');
  reload(healthy, { namespaces: ['user:*', 'item:*'] });
  await untilLogged(healthy, 'reloaded');
  for (const key of ['user:1', 'item:1', 'user:lock']) expect(await packs(healthy, redis, key)).toBe(false);
  await expect.poll(() => packs(healthy, redis, 'user:other')).toBe(true);
  relay.resume();

  expect((await copier.readMany(2)).map(plain)).toEqual([1, 1]);
  expect((await watcher.readMany(3)).map(plain)).toEqual(['OK', 'QUEUED', null]);
  await expect.poll(() => packs(healthy, redis, 'item:2')).toBe(true);
});

test.for(['it has fallen silent', 'the library is reloaded'])(
  'a suspended proxy is fenced after %s, and serves again once it is resumed',
  async (when) => {
    const redis = await ownRedis();
    const [stalled, healthy] = await Promise.all([ownProxy(redis.url, CALM), ownProxy(redis.url, CALM)]);
    const [worker, direct] = await Promise.all([ownClient(stalled.port), ownClient(redis.port)]);
    await worker.call('CLIENT', 'SETNAME', 'worker');
    worker.write(['BLMOVE', 'jobs', 'user:done', 'LEFT', 'LEFT', 0]);
    await untilBlocked(direct);
    stalled.signal('SIGSTOP');
    if (when.includes('reloaded')) await direct.call('FUNCTION', 'FLUSH');
    await ask(healthy.port, lines('RPUSH user:done first'));
    await expect.poll(() => ask(healthy.port, lines('SHARDLET PACK user:done'))).toEqual([1]);
    expect(await direct.call('INFO', 'clients')).toContain('blocked_clients:0');
    await untilLogged(healthy, 'closed the connections of a silent proxy');
    await direct.call('RPUSH', 'jobs', 'second');
    stalled.signal('SIGCONT');
    expect(await ask(stalled.port, lines('RPUSH user:done third; LLEN jobs'))).toEqual([2, 1]);
  },
);

test('a command that was routed before a stall is not sent on a link that opens after it', async () => {
  const redis = await ownRedis();
  const relay = await ownRelay(redis.port);
  const [stalled, healthy] = await Promise.all([ownProxy(relay.url, CALM), ownProxy(redis.url, CALM)]);
  const client = await ownClient(stalled.port);
  await client.callAll(lines('RPUSH user:list a'));
  // A large command takes a link of its own. The relay holds up its greeting, so Redis cannot tell whose it is.
  relay.onRequest = (chunk) => {
    if (!chunk.includes('HELLO')) return;
    relay.stall('requests');
    stalled.signal('SIGSTOP');
  };
  client.write(['RPUSH', 'user:list', 'x'.repeat(2 ** 20)]);
  await untilLogged(healthy, 'closed the connections');
  await expect.poll(() => ask(healthy.port, lines('SHARDLET PACK user:list'))).toEqual([1]);
  relay.onRequest = undefined;
  relay.resume();
  stalled.signal('SIGCONT');
  expect(plain(await client.read())).toMatch(
    /^-ERR Shardlet: the command was not run, because the proxy had stalled/,
  );
  expect(await ask(stalled.port, lines('LRANGE user:list 0 -1'))).toEqual([['a']]);
});

test("a killed proxy's pins go, though a worker stays blocked", async () => {
  const redis = await ownRedis();
  const [doomed, healthy] = await Promise.all([ownProxy(redis.url), ownProxy(redis.url)]);
  await block(healthy, redis, 'jobs');
  await (await ownClient(doomed.port)).call('WATCH', 'user:1');
  expect(await packs(healthy, redis, 'user:1')).toBe(false);
  await doomed.kill();
  await expect.poll(() => packs(healthy, redis, 'user:1')).toBe(true);
});

test.for([
  { when: 'CLIENT KILL is denied', args: NO_KILL, others: 0 },
  { when: 'CLIENT LIST is denied', args: NO_LIST, others: 0 },
  { when: 'many members fall silent after it', args: NO_KILL, others: 20 },
])("a suspended proxy's blocked move keeps its destination plain when $when", async ({ args, others }) => {
  const redis = await ownRedis(...args);
  const [stalled, healthy] = await Promise.all([
    ownProxy(asShardlet(redis), CALM),
    ownProxy(asShardlet(redis), CALM),
  ]);
  (await ownClient(stalled.port)).write(['BLMOVE', 'jobs', 'user:done', 'LEFT', 'LEFT', 0]);
  await untilBlocked(await ownClient(redis.port));
  stalled.signal('SIGSTOP');
  await untilLogged(healthy, 'packing waits');
  for (let count = 0; count < others; count++) await pinningMember(asShardlet(redis), `user:${count}`);
  await untilAlone(asShardlet(redis));
  expect(await packs(healthy, redis, 'user:done')).toBe(false);
  await stalled.kill();
  await expect.poll(() => packs(healthy, redis, 'user:done')).toBe(true);
});

test('a member keeps its pins if it misses the reply that has it take them again', async () => {
  const redis = await ownRedis(...NO_LIST);
  const healthy = await ownProxy(asShardlet(redis), CALM);
  await block(redis, redis, 'jobs');
  const member = await pinningMember(asShardlet(redis), 'user:1');
  const [engine] = member.engines;
  await untilLogged(healthy, 'packing waits');
  const { caller } = engine;
  const { send } = caller;
  caller.send = (...args) => send.apply(caller, args).then(() => Promise.reject(new Error('lost')));
  await expect(member.sync()).rejects.toThrow('lost');
  caller.send = send;
  member.actAsProxy({
    settleCommands: () => new Promise(() => {}),
    learnServer: async () => {},
    tableIds: () => [],
  });
  await member.sync();
  expect(await packs(healthy, redis, 'user:1')).toBe(false);
});

test('no command takes a packed key for missing when the library is flushed under load', async () => {
  const redis = await ownRedis();
  const proxies = await Promise.all([ownProxy(redis.url, CALM), ownProxy(redis.url, CALM)]);
  const keys = times(200, (id) => `user:${id}`);
  const counts = keys.map(() => 1000);
  await ask(
    proxies[0].port,
    keys.map((key) => ['SET', key, 1000]),
  );
  const clients = await Promise.all(proxies.map(({ port }) => ownClient(port)));
  let turn = 0;
  const count = async (client: (typeof clients)[0]) => {
    const id = turn++ % keys.length;
    expect(await client.call('INCR', keys[id])).toBe(++counts[id]);
    const other = (id + 100) % keys.length;
    expect(Number(await client.call('GET', keys[other]))).toBeGreaterThanOrEqual(1000);
  };
  await whileRepeating(
    () => Promise.all(clients.map(count)),
    async () => {
      for (const { port } of [...proxies, ...proxies]) {
        // The counters may all be packed already, so a new list shows that packing has resumed.
        const packNow = async () => (await ask(port, lines(`RPUSH user:list${turn} x; SHARDLET PACK`)))[1];
        await expect.poll(packNow).toBeGreaterThan(0);
        await ask(redis.port, lines('FUNCTION FLUSH'));
      }
    },
  );
  expect(await ask(proxies[0].port, [['MGET', ...keys]])).toEqual([counts.map(String)]);
});

test('a member that returns with an overlapping pattern hides no data', async () => {
  const redis = await ownRedis();
  const relay = await ownRelay(redis.port);
  const away = await ownProxy(relay.url, { namespaces: ['user*'] });
  const healthy = await ownProxy(redis.url, { namespaces: [] });
  away.signal('SIGSTOP');
  relay.cut();
  await untilAlone(redis.url);
  reload(healthy, { namespaces: ['user:*'] });
  await expect.poll(() => packs(healthy, redis, 'user:hash')).toBe(true);
  await ask(healthy.port, lines('SET user:1 kept'));
  away.signal('SIGCONT');
  await expect.poll(() => away.logs()).toContain('user* !user:*');
  for (const { port } of [healthy, away])
    expect(await ask(port, lines('GET user:1; EXISTS user:1'))).toEqual(['kept', 1]);
  await expect.poll(() => packs(away, redis, 'user:hash')).toBe(true);
});

test.for(['no node', "the registry's node", 'another node'])(
  'a member gives up an overlapping pattern on its return to a Cluster where %s is slow',
  async (slow) => {
    const cluster = await started(startCluster());
    const away = await ownProxy(cluster.url, { namespaces: ['user*'], backgroundCompaction: false });
    const owner = await ownMember(cluster.url);
    away.signal('SIGSTOP');
    for (const { admin } of cluster.primaries) {
      await admin.flushall();
      await admin.call('FUNCTION', 'FLUSH');
      await admin.call('CLIENT', 'KILL', 'TYPE', 'normal');
    }
    await eventually(() => owner.want(['user:*']));
    const holders = await Promise.allSettled(
      cluster.primaries.map(({ admin }) => admin.callBuffer('EXISTS', REGISTRY)),
    );
    const index = holders.findIndex(({ status }) => (status === 'fulfilled') === (slow !== 'another node'));
    if (slow !== 'no node') await cluster.primaries[index].admin.call('CLIENT', 'PAUSE', 700, 'ALL');
    away.signal('SIGCONT');
    await expect.poll(() => away.logs()).toContain('user* !user:*');
    await Promise.all(cluster.primaries.map(({ admin }) => admin.ping()));
    await owner.want(['user:*']);
    expect(owner.served.map(({ pattern }) => pattern)).toEqual(['user*\xff!user:*', 'user:*']);
  },
);

test.for([
  { when: 'the proxy', namespaces: ['user:*'] },
  { when: 'a proxy with no namespace of its own', namespaces: [] },
])('a script that is loaded as $when rejoins stays loaded', async ({ namespaces }) => {
  const redis = await ownRedis();
  if (namespaces.length === 0) await ownProxy(redis.url);
  const client = await ownClient((await ownProxy(redis.url, { namespaces })).port);
  await ask(redis.port, [['FUNCTION', 'FLUSH']]);
  // This has the proxy send a heartbeat.
  await client.call('CONFIG', 'SET', 'timeout', 0);
  const digest = await client.call('SCRIPT', 'LOAD', "return redis.call('INCR', KEYS[1])");
  await sleep(600);
  expect(await client.call('EVALSHA', digest, 1, 'user:count')).toBe(1);
});

test('a proxy with no namespace rejoins after a restart of Redis', async () => {
  const redis = await ownRedis();
  const idle = await ownProxy(redis.url, { namespaces: [] });
  await restart(redis);
  await block(redis, redis, 'jobs');
  const hasRolled = async () =>
    String(await ask(redis.port, [['INFO', 'commandstats']])).includes('client|list');
  await expect.poll(hasRolled).toBe(true);
  await ask(redis.port, [['CONFIG', 'RESETSTAT']]);
  await sleep(700);
  expect([await hasRolled(), idle.logs().includes('packing waits')]).toEqual([false, false]);
});

test('packing resumes after a restart of Redis, though a direct client is blocked', async () => {
  const redis = await ownRedis();
  const proxy = await ownProxy(redis.url);
  await restart(redis);
  await (await ownClient(redis.port)).call('CLIENT', 'SETNAME', 'exporter~shardlet:1');
  await block(redis, redis, 'jobs');
  await expect.poll(() => packs(proxy, redis, 'user:hash'), { interval: 250 }).toBe(true);
});
