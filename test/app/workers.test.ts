import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { metricsOf } from '../support/figures.js';
import { scratchDir } from '../support/scratch.js';
import { freePort, startProxy, startRedis } from '../support/servers.js';
import { connect } from '../support/wire.js';

async function startWorkers() {
  const redis = await startRedis();
  const http = await freePort();
  const proxy = await startProxy({ upstream: redis.url, namespaces: ['user:*'], workers: 2, http });
  onTestFinished(async () => {
    await proxy.kill();
    await redis.stop();
  });
  const pids = () =>
    [...proxy.logs().matchAll(/"pid":(\d+).*"msg":"listening"/g)].map(([, pid]) => Number(pid));
  const metric = async (name: string) => (await metricsOf(http))(name);
  await expect.poll(pids).toHaveLength(2);
  // A worker that dies before the start is over ends the whole proxy.
  await expect.poll(() => metric('ready')).toBe(1);
  return { redis, proxy, pids, metric };
}

test('workers share the port and the data, and their statistics are summed', async () => {
  const { proxy, metric } = await startWorkers();
  const clients = await Promise.all(Array.from({ length: 6 }, () => connect(proxy.port)));
  for (const [index, client] of clients.entries()) {
    expect(await client.call('INCR', 'user:count')).toBe(index + 1);
  }
  await expect.poll(() => metric('clients')).toBe(6);
  await expect.poll(() => metric('bytes_out_total')).toBe(6 * ':1\r\n'.length);
});

test('a dead worker is replaced with the config in force, and its counts stand', async () => {
  const { proxy, pids, metric } = await startWorkers();
  const clients = [await connect(proxy.port), await connect(proxy.port)];
  await expect.poll(() => metric('clients')).toBe(2);

  writeFileSync(proxy.configFile, 'a config: [half written');
  process.kill(pids()[0], 'SIGKILL');
  await Promise.race(clients.map((client) => client.closed));
  await expect.poll(pids).toHaveLength(3);

  expect(await metric('clients')).toBe(1);
  expect(await metric('connections_total')).toBe(2);
  for (const client of [await connect(proxy.port), await connect(proxy.port)]) {
    expect(await client.call('PING')).toBe('PONG');
  }
});

test('workers that die while Redis is down come back after it', async () => {
  const { redis, proxy, pids, metric } = await startWorkers();
  await redis.kill();
  for (const pid of pids()) process.kill(pid, 'SIGKILL');
  await expect.poll(proxy.logs).toContain('a worker could not start');
  expect(await metric('ready')).toBe(0);

  const again = await startRedis({ port: redis.port });
  onTestFinished(() => void again.kill());
  await expect.poll(pids).toHaveLength(4);
  await expect.poll(() => metric('ready')).toBe(1);
  expect(await (await connect(proxy.port)).call('PING')).toBe('PONG');
});

test('workers end with a primary that is killed', async () => {
  const { proxy } = await startWorkers();
  const clients = [await connect(proxy.port), await connect(proxy.port)];
  for (const client of clients) await client.call('PING');
  // This waits for the end of the log, which every worker holds open.
  await proxy.kill();
  for (const client of clients) await expect(client.call('PING')).rejects.toThrow();
});

test('workers take over the Unix socket that a killed proxy left', async () => {
  const redis = await startRedis();
  onTestFinished(() => void redis.kill());
  const listen = join(scratchDir(), 'shardlet.sock');
  await (await startProxy({ listen, upstream: redis.url, namespaces: [] })).kill();

  const proxy = await startProxy({ listen, upstream: redis.url, namespaces: [], workers: 2 });
  onTestFinished(() => void proxy.kill());
  await expect.poll(() => proxy.logs().match(/"msg":"listening"/g)).toHaveLength(2);
  expect(await (await connect(listen)).call('PING')).toBe('PONG');
});
