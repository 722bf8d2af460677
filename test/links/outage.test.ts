import { expect, test } from 'vitest';
import { lines, ownClient, ownProxy, untilBlocked } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { metricsOf } from '../support/figures.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { freePort, startProxy, startRedis } from '../support/servers.js';
import type { Command, WireClient } from '../support/wire.js';

/** Loading takes a minute, until the delay is set to 0. */
const SLOW_LOADING = ['--key-load-delay', '20000', '--loading-process-events-interval-bytes', '1024'];

/** The replies that come, and then 'closed' if the connection closes before all have. */
async function answersTo(client: WireClient, commands: Command[]) {
  client.write(...commands);
  const answers = await Promise.all(
    commands.map(() =>
      client.read().then(
        ({ value }) => value,
        () => 'closed',
      ),
    ),
  );
  return answers.slice(0, answers.indexOf('closed') + 1 || undefined);
}

async function setUp() {
  const [redis, http] = [await started(startRedis()), await freePort()];
  const proxy = await started(startProxy({ upstream: redis.url, namespaces: ['ns:*'], http }));
  const read = async (path: string) => (await fetch(`http://127.0.0.1:${http}/${path}`)).text();
  const metric = async (name: string) => (await metricsOf(http))(name);
  return { redis, proxy, client: await ownClient(proxy.port), read, metric };
}

test('while Redis is away, a command closes its client, and the reason goes to the log and the page', async () => {
  const { redis, proxy, client, read, metric } = await setUp();
  await client.call('ACL', 'SETUSER', 'narrow', 'on', '>pw', '~ns:*', '~other', '&*', '+@all');
  const pipelines = [
    ...['GET ns:1', 'GET other; GET other', 'SET ns:1 y', 'LPUSH ns:list a', 'BLPOP ns:list 1', 'DBSIZE'],
    ...['PING', 'INFO', 'SELECT 1; SET ns:1 y', 'AUTH narrow pw', 'HELLO 3', 'NOSUCHCOMMAND', 'WAIT 0 0'],
    ...['EVAL return 0', 'FCALL f 0', 'SCRIPT LOAD return', 'FUNCTION LIST', 'SCAN 0', 'KEYS *'],
    ...['MULTI; INCR ns:1; EXEC', 'WATCH ns:1', 'SUBSCRIBE news', 'CLIENT TRACKING on', 'SHARDLET STATUS'],
  ];
  const cases = [];
  for (const user of ['default', 'narrow'])
    for (const pipeline of pipelines) {
      const own = await ownClient(proxy.port);
      if (user !== 'default') expect(await own.call('AUTH', user, 'pw')).toBe('OK');
      cases.push({ name: `${user}: ${pipeline}`, own, commands: lines(pipeline) });
    }
  const before = Math.floor(Date.now() / 1000) * 1000;
  await redis.kill();
  await expect.poll(() => read('readyz')).toBe('not ready\n');

  for (const { name, own, commands } of cases) {
    const answers = await answersTo(own, commands);
    expect
      .soft(answers, name)
      .toEqual(commands[0][0] === 'MULTI' && answers[1] ? ['OK', 'closed'] : ['closed']);
  }
  await (await ownClient(proxy.port)).closed;
  expect(await metric('failed_commands_total')).toBeGreaterThan(0);
  const outage = new RegExp(`cannot reach Redis at 127.0.0.1:${redis.port} since (\\S+): .*ECONNREFUSED`);
  const since = Date.parse(outage.exec(await read(''))?.[1]);
  expect(since).toBeGreaterThanOrEqual(before);
  expect(since).toBeLessThanOrEqual(Date.now());
  expect(proxy.logs()).toMatch(/"reason":"connect ECONNREFUSED/);

  await started(startRedis({ port: redis.port }));
  expect(await (await ownClient(proxy.port)).call('GET', 'ns:1')).toBe(null);
  expect(await client.call('GET', 'ns:1')).toBe(null);
});

test('while Redis loads, clients get what it gives, and the page follows each change of the reason', async () => {
  const { redis, proxy, client, read } = await setUp();
  await client.callAll([
    ...numbered('other:', 3000).map((key) => ['SET', key, key]),
    ...lines('SET ns:1 x; SAVE'),
  ]);
  await redis.kill();
  await expect.poll(() => read('')).toContain('ECONNREFUSED');

  const locked = await started(startRedis({ port: redis.port, args: ['--requirepass', 'secret'] }));
  await expect.poll(() => read('')).toMatch(/cannot reach Redis at \S+ since \S+: NOAUTH/);
  await (await ownClient(proxy.port)).closed;
  await locked.kill();

  const loaded = started(startRedis({ port: redis.port, dir: redis.dir, args: SLOW_LOADING }));
  await expect.poll(() => read('')).toContain('it is loading its data');
  const [direct, again] = [await ownClient(redis.port), await ownClient(proxy.port)];
  const commands = lines(`PING; GET ns:1; GET other:1; SET ns:1 y; LPUSH ns:list a; BLPOP ns:list 1; DBSIZE
    SELECT 0; EVAL return 0; MULTI; INCR ns:2; EXEC`);
  const refusals = await direct.callAll(commands);
  expect(refusals[1]).toMatch(/^-LOADING /);
  expect(await again.callAll(commands)).toEqual(refusals);
  expect(await again.call('INFO', 'persistence')).toContain('\nloading:1');
  expect(await read('readyz')).toBe('not ready\n');

  await direct.call('CONFIG', 'SET', 'key-load-delay', 0);
  await loaded;
  expect(await again.call('GET', 'ns:1')).toBe('x');
});

test('a Redis that hangs is reported with the time of its last answer', async () => {
  const { redis, read } = await setUp();
  redis.signal('SIGSTOP');
  await expect.poll(() => read('readyz')).toBe('not ready\n');
  await expect.poll(() => read('')).toMatch(/cannot reach Redis at \S+ since \S+Z: it does not answer/);
  redis.signal('SIGCONT');
  await expect.poll(() => read('readyz')).toBe('ready\n');
});

test('with one node of a Cluster down, the others are served and no reply of theirs is lost', async () => {
  const cluster = await started(startCluster({ args: ['--cluster-require-full-coverage', 'no'] }));
  const http = await freePort();
  const proxy = await ownProxy(cluster.url, { http });
  const [client, lone] = [await ownClient(proxy.port), await ownClient(proxy.port)];
  const down = await cluster.ownerOf(await client.call('CLUSTER', 'KEYSLOT', 'a'));
  await cluster.kill(down);
  const read = async (path: string) => (await fetch(`http://127.0.0.1:${http}/${path}`)).text();
  await expect.poll(() => read('')).toContain(`cannot reach Redis at ${down.name}`);

  expect(await read('readyz')).toBe('ready\n');
  const refused = expect.stringMatching(/^CLUSTERDOWN /);
  expect(await answersTo(client, lines('INCR user:{b}; INCR user:{a}; GET {a}; INCR user:{b}'))).toEqual([
    '1',
    refused,
    refused,
    '2',
  ]);
  expect(await answersTo(lone, lines('INCR user:{b}; BRPOP user:{a} 0'))).toEqual(['3', 'closed']);
  expect(await (await ownClient(proxy.port)).call('INFO')).toContain('redis_version');
});

test('latency counts requests that queue behind a slow one, and not those that block', async () => {
  const { redis, proxy, client, metric } = await setUp();
  const direct = await ownClient(redis.port);
  const others = await Promise.all(Array.from({ length: 5 }, () => ownClient(proxy.port)));
  const count = () => metric('upstream_latency_seconds_count');
  await client.call('GET', 'other');
  const before = await count();
  await client.call('BLPOP', 'other:list', 0.01);
  expect(await count()).toBe(before);

  await direct.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
  const replies = [client.call('SET', 'other', 'x')];
  await untilBlocked(direct);
  replies.push(...others.map((other) => other.call('SET', 'other', 'y')));
  await direct.call('CLIENT', 'UNPAUSE');
  await Promise.all(replies);
  expect(await count()).toBe(before + replies.length);
});
