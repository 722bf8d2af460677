import { expect, test } from 'vitest';
import { ownClient, untilBlocked } from '../faults/fixtures.js';
import { metricsOf } from '../support/figures.js';
import { started } from '../support/scenarios.js';
import { scratchDir } from '../support/scratch.js';
import { freePort, startProxy, startRedis } from '../support/servers.js';

async function setUp() {
  const [redis, http] = [await started(startRedis()), await freePort()];
  const proxy = await started(startProxy({ upstream: redis.url, namespaces: ['ns:*'], http }));
  const read = async (path: string) => (await fetch(`http://127.0.0.1:${http}/${path}`)).text();
  const metric = async (name: string) => (await metricsOf(http))(name);
  return { redis, proxy, client: await ownClient(proxy.port), read, metric };
}

test('clients and the page are told which Redis is away and since when, and failed commands are counted', async () => {
  const { redis, proxy, client, read, metric } = await setUp();
  await client.call('SET', 'ns:1', 'x');
  const before = Math.floor(Date.now() / 1000) * 1000;
  await redis.kill();
  await expect.poll(() => read('readyz')).toBe('not ready\n');

  const outage = new RegExp(`Shardlet cannot reach Redis at 127.0.0.1:${redis.port} since (\\S+): \\w`);
  const since = outage.exec(await read(''))?.[1];
  expect(Date.parse(since)).toBeGreaterThanOrEqual(before);
  expect(Date.parse(since)).toBeLessThanOrEqual(Date.now());
  const commands = [
    'GET ns:1',
    'GET ns:2',
    'GET other',
    'GET other',
    'SET ns:1 y',
    'LPUSH ns:list a',
    'DBSIZE',
    'INFO',
    'BLPOP ns:list 1',
    'EVAL return 0',
  ];
  const replies = await (await ownClient(proxy.port)).callAll<string>(
    commands.map((line) => line.split(' ')),
  );
  expect(replies.map((reply) => outage.exec(reply)?.[1] ?? reply)).toEqual(commands.map(() => since));
  expect(await metric('failed_commands_total')).toBe(commands.length);

  await started(startRedis({ port: redis.port }));
  await expect.poll(() => client.call('GET', 'ns:1')).toBe(null);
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

test('an error that names the server is in UTF-8', async () => {
  const path = `${scratchDir()}/最.sock`;
  const redis = await started(startRedis({ args: ['--unixsocket', path] }));
  const proxy = await started(startProxy({ upstream: `unix://${path}`, namespaces: ['ns:*'] }));
  await redis.kill();
  const reply = await (await ownClient(proxy.port)).call<string>('PING');
  expect(Buffer.from(reply, 'latin1').toString()).toContain('最.sock');
});
