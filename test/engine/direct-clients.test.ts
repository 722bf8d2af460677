// Clients that were left behind, and go on talking to Redis itself.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { ask, reload } from '../faults/helpers.js';
import { startCluster } from '../support/cluster.js';
import { expectTool, started } from '../support/scenarios.js';
import { startSentinelGroup } from '../support/sentinel.js';
import { freePort, HOST, type ProxyServer, runCli, startProxy } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';

/** The other tests declare every client to be known. */
const WATCHFUL = { env: { SHARDLET_KNOWN_CLIENTS: '' } };

async function watchfulProxy(upstream: string, settings = {}) {
  const http = `${HOST}:${await freePort()}`;
  const proxy = await started(
    startProxy({ upstream, namespaces: ['credit:*'], http, ...settings }, WATCHFUL),
  );
  return { ...proxy, get: (path: string) => fetch(`http://${http}${path}`).then((reply) => reply.text()) };
}

async function packs({ port }: ProxyServer, ...first: string[]): Promise<boolean> {
  const replies = await ask(
    port,
    lines([...first, 'SET credit:42 1042; SHARDLET PACK; SHARDLET EXPLAIN credit:42'].join(';')),
  );
  return String(replies.at(-1)).includes('shard');
}

test('the first packing waits for a direct client, which everything names, and a later one is only reported', async () => {
  const redis = await ownRedis();
  const [job, billing, exporter, subscriber] = await Promise.all(
    [1, 2, 3, 4].map(() => ownClient(redis.port)),
  );
  await job.callAll(lines('CLIENT SETNAME <b>job; SET credit:1 7'));
  await billing.callAll(lines('CLIENT SETNAME billing-2; GET invoice:1'));
  await exporter.callAll(lines('INFO; CONFIG GET maxmemory; DBSIZE'));
  await subscriber.call('SUBSCRIBE', 'news');
  const address = /addr=\S+/.exec(await job.call('CLIENT', 'INFO'))?.[0];
  await job.call('GET', 'credit:1');
  const proxy = await watchfulProxy(redis.url, { knownClients: ['name=billing-* user=default'] });

  const words = `Packing has not begun. A client runs commands on keys past the proxy: ${address} name=<b>job user=default. Move it`;
  expect(proxy.logs()).toContain(words);
  const config = ['--config', proxy.configFile];
  expect(await expectTool('status', '--upstream', redis.url)).toContain(`credit:*: ${words}`);
  expect(await runCli(['compact', ...config], WATCHFUL)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(words),
  });
  expect(await proxy.get('/')).toMatch(new RegExp(words.replace('<b>', '&\\S+;b&\\S+;')));
  expect(await packs(proxy)).toBe(false);
  expect(await job.call('GET', 'credit:1')).toBe('7');

  job.close();
  await expect.poll(() => packs(proxy)).toBe(true);
  const list = await exporter.call<string>('CLIENT', 'LIST');
  // Those are the exporter and the subscriber.
  expect(list.match(/ name= /g)).toHaveLength(2);

  const late = await ownClient(redis.port);
  await late.callAll(lines('CLIENT SETNAME late; GET credit:1'));
  await expect.poll(proxy.logs).toMatch(/"A client runs commands on keys past the proxy: \S+ name=late /);
  await expect.poll(() => proxy.get('/metrics')).toContain('shardlet_direct_clients 1\n');
  expect(await expectTool('status', '--upstream', redis.url)).toMatch(/credit:\* +packing.*name=late /s);
  expect(await packs(proxy)).toBe(true);
  // Nor does it hold up another process, now that the namespace is in use. A new namespace does wait.
  expect(await runCli(['compact', ...config], WATCHFUL)).toMatchObject({ code: 0 });
  reload(proxy, { namespaces: ['*'] });
  await expect.poll(proxy.logs).toMatch(/"\* !credit:\*"\].*Packing has not begun.*name=late /);
  expect(await packs(proxy)).toBe(true);
  reload(proxy, { knownClients: ['addr=127.0.0.1:*'] });
  await expect.poll(proxy.logs).toContain('["* !credit:*","credit:*"],"msg":"packing"');
});

test('a client that connects for each request is found, and health checks and the proxy itself are not', async () => {
  const redis = await ownRedis();
  const proxy = await watchfulProxy(redis.url, { namespaces: [] });
  const requests = async () => {
    await ask(redis.port, lines('CLIENT SETNAME web; GET credit:1; PING'));
    await ask(redis.port, lines('PING'));
    // This takes a link of its own, which closes with it.
    await ask(proxy.port, lines('CLIENT SETNAME moved; CLIENT ID; GET credit:1'));
    await sleep(50);
  };
  await whileRepeating(requests, async () => {
    reload(proxy, { namespaces: ['credit:*'] });
    await expect.poll(proxy.logs).toMatch(/has not begun. A client runs .*: addr=127.0.0.1:\S+ name=web[ .]/);
    reload(proxy, { knownClients: ['name=web'] });
    await expect.poll(() => packs(proxy)).toBe(true);
  });
});

test('a client that one proxy has seen holds back every process with the same knownClients', async () => {
  const redis = await ownRedis();
  const pooled = await ownClient(redis.port);
  await pooled.callAll(lines('CLIENT SETNAME pooled; GET credit:1'));
  const proxy = await watchfulProxy(redis.url);
  // From now on, only a process that has looked before can know what this connection does.
  await pooled.call('PING');
  expect(await runCli(['compact', '--config', proxy.configFile], WATCHFUL)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Packing has not begun.*name=pooled/),
  });
  expect(await pooled.call('INFO', 'commandstats')).not.toContain('cmdstat_monitor');
  pooled.close();
  await expect.poll(() => packs(proxy)).toBe(true);
});

test('beside packed data, a proxy takes clients without waiting for the search', async () => {
  const redis = await ownRedis();
  const first = await ownProxy(redis.url, { namespaces: ['credit:*'] });
  await expect.poll(() => packs(first)).toBe(true);
  await first.stop();
  const job = await ownClient(redis.port);
  await job.call('GET', 'cart:1');
  const proxy = await watchfulProxy(redis.url, { namespaces: ['credit:*', 'cart:*'] });
  await expect.poll(proxy.logs).toMatch(/"listening".*\["cart:\*"\].*Packing has not begun/s);
  expect(await ask(proxy.port, lines('SET cart:1 7; SHARDLET PACK cart:1'))).toEqual(['OK', 0]);
  expect(await job.call('GET', 'cart:1')).toBe('7');
});

test('where MONITOR is gone, a connected client is still found, and packing begins after it', async () => {
  const redis = await ownRedis('--rename-command', 'MONITOR', '');
  const job = await ownClient(redis.port);
  await job.call('GET', 'credit:1');
  const proxy = await watchfulProxy(redis.url);
  expect(await packs(proxy)).toBe(false);
  job.close();
  await expect.poll(() => packs(proxy)).toBe(true);
});

test("Sentinels and replicas do not count, but a replica's client does", async () => {
  const group = await started(startSentinelGroup());
  const reader = await ownClient(group.replica.port);
  await reader.callAll(lines('CLIENT SETNAME reader; GET credit:1'));
  const proxy = await watchfulProxy(group.url);
  expect(proxy.logs()).toMatch(`name=reader user=default on ${HOST}:${group.replica.port}. Move it`);
  reader.close();
  await expect.poll(() => packs(proxy)).toBe(true);
});

test('on a Cluster a blocked client of any primary counts, and nothing is registered meanwhile', async () => {
  const cluster = await started(startCluster());
  const workers = await Promise.all(cluster.primaries.map(({ port }) => ownClient(port)));
  for (const worker of workers) worker.write(['BLPOP', 'credit:queue', 0]);
  const proxy = await watchfulProxy(cluster.url);
  expect(proxy.logs()).toMatch(/has not begun. 3 clients run .* on 127.0.0.1:\d+; /);
  expect(await Promise.all(cluster.primaries.map(({ admin }) => admin.dbsize()))).toEqual([0, 0, 0]);
});

test('where CLIENT LIST is denied, packing begins and says that it cannot see', async () => {
  const redis = await ownRedis('--user', 'default', 'on', 'nopass', '~*', '&*', '+@all', '-client|list');
  const proxy = await watchfulProxy(redis.url);
  expect(await packs(proxy)).toBe(true);
  for (const text of [proxy.logs(), await expectTool('status', '--upstream', redis.url)])
    expect(text).toContain('Redis denies CLIENT LIST');
});

test("the docs' ACL recipe locks out a client that was left behind, and no other", async () => {
  const page = readFileSync(new URL('../../docs/direct-clients.md', import.meta.url), 'utf8');
  const [prepare, lock] = Array.from(page.matchAll(/```text\n(ACL .*?)```/gs), ([, text]) => lines(text));
  const redis = await ownRedis('--requirepass', 'OLD-PASSWORD');
  const job = await ownClient(redis.port, 'OLD-PASSWORD');
  expect(new Set(await job.callAll(prepare))).toEqual(new Set(['OK']));
  const proxy = await watchfulProxy(redis.url.replace('//', '//shardlet:SHARDLET-PASSWORD@'), {
    namespaces: [],
  });
  const app = await ownClient(proxy.port);
  expect(await app.callAll(lines('AUTH app APP-PASSWORD; SET credit:1 7'))).toEqual(['OK', 'OK']);
  expect(await job.call('GET', 'credit:1')).toBe('7');

  const operator = await ownClient(redis.port);
  await operator.call('AUTH', 'shardlet', 'SHARDLET-PASSWORD');
  expect(await operator.callAll(lock)).toEqual(['OK', 1]);
  await job.closed;
  // These go one at a time, since Redis 8.6 does not answer a refused AUTH that ends such a pipeline.
  const stranger = await ownClient(redis.port);
  expect(await stranger.call('GET', 'credit:1')).toMatch(/^-NOAUTH/);
  expect(await stranger.call('AUTH', 'OLD-PASSWORD')).toMatch(/^-WRONGPASS/);
  const exporter = await ownClient(redis.port);
  expect(await exporter.call('AUTH', 'exporter', 'EXPORTER-PASSWORD')).toBe('OK');
  expect(await exporter.callAll(lines('DBSIZE; GET credit:1'))).toEqual([
    1,
    expect.stringMatching(/^-NOPERM/),
  ]);
  for (const client of [stranger, exporter]) client.close();
  reload(proxy, { namespaces: ['credit:*'] });
  await expect.poll(() => packs(proxy, 'AUTH app APP-PASSWORD')).toBe(true);
  expect(await app.call('GET', 'credit:1')).toBe('7');
  await expectTool('verify', '--config', proxy.configFile);
});
