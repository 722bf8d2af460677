import { execFileSync } from 'node:child_process';
import { existsSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';
import { expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis, untilBlocked } from '../faults/fixtures.js';
import { figureOf } from '../support/figures.js';
import { launch, launchServer, run } from '../support/processes.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { scratchDir } from '../support/scratch.js';
import { CLI, freePort, HOST, writeConfig } from '../support/servers.js';
import { type Command, connect, plain, type WireClient } from '../support/wire.js';

const ROOT = fileURLToPath(new URL('../../', import.meta.url));
const HAPROXY = '/usr/sbin/haproxy';
const RELEASE_2 = 'd032ab3';

const knock = (port: number) => connect(port).then((client) => client.close(), String);
const readiness = async (http: number) => (await fetch(`http://${HOST}:${http}/readyz`)).status;

/** Sends commands until stopped, and connects again whenever it is closed. A command with no reply is not repeated. */
function keepSending(port: number, commandsOf: () => Command[]) {
  const sender = { replies: [] as unknown[], closures: 0, isStopped: false, stop };
  const running = (async () => {
    let client: WireClient | undefined;
    while (!sender.isStopped) {
      try {
        client ??= await connect(port);
        const commands = commandsOf();
        client.write(...commands);
        for (const _ of commands) sender.replies.push(plain(await client.read()));
      } catch {
        client = undefined;
        sender.closures++;
        await sleep(50);
      }
    }
    client?.close();
  })();
  function stop() {
    sender.isStopped = true;
    return running;
  }
  return sender;
}

test.each([1, 2])(
  'with %i workers, readiness fails first, and a transaction is never cut',
  async (workers) => {
    const [redis, http] = [await ownRedis(), await freePort()];
    const proxy = await ownProxy(redis.url, { http, workers, drainSeconds: 2 });
    await expect.poll(() => proxy.logs().match(/"msg":"listening"/g)).toHaveLength(workers);
    const [direct, idle, blocked, inMulti, watching, midCommand] = await Promise.all(
      [redis, proxy, proxy, proxy, proxy, proxy].map(({ port }) => ownClient(port)),
    );
    await inMulti.callAll(lines('MULTI; INCR user:a'));
    await watching.call('WATCH', 'user:b');
    midCommand.writeRaw('*2\r\n$4\r\nINCR\r\n');
    const popped = blocked.callAll(lines('BRPOP user:queue 0; INCR user:behind')).catch(() => 'closed');
    await untilBlocked(direct);
    await expect.poll(() => readiness(http)).toBe(200);

    proxy.signal('SIGTERM');
    await expect.poll(() => readiness(http), { interval: 5 }).toBe(503);
    const late = await ownClient(proxy.port);
    expect(await late.call('SET', 'user:late', 1)).toBe('OK');

    await Promise.all([idle.closed, late.closed]);
    expect(await popped).toBe('closed');
    await expect.poll(() => knock(proxy.port)).toMatch('ECONNREFUSED');
    expect(await inMulti.callAll(lines('INCR user:a; EXEC'))).toEqual(['QUEUED', [1, 2]]);
    expect(await watching.call('GET', 'user:b')).toBe(null);
    expect(await watching.callAll(lines('MULTI; INCR user:b; EXEC'))).toEqual(['OK', 'QUEUED', [1]]);
    midCommand.writeRaw('$6\r\nuser:c\r\n');
    expect(plain(await midCommand.read())).toBe(1);
    expect((await proxy.exited).code).toBe(0);
    expect(await direct.call('EXISTS', 'user:behind')).toBe(0);
  },
);

test('an element that is popped just as its client is closed reaches that client', async () => {
  const redis = await ownRedis();
  const proxy = await ownProxy(redis.url, { namespaces: [] });
  const [direct, pusher, blocked] = await Promise.all(
    [redis, redis, proxy].map(({ port }) => ownClient(port)),
  );
  const popped = blocked.call('BRPOP', 'queue', 0).catch(() => 'closed');
  await untilBlocked(direct);
  // Redis then meets the push and whatever the proxy does about the blocked client in one turn of its event loop.
  redis.signal('SIGSTOP');
  const pushed = pusher.call('LPUSH', 'queue', 'job');
  proxy.signal('SIGTERM');
  await expect.poll(() => knock(proxy.port)).toMatch('ECONNREFUSED');
  redis.signal('SIGCONT');
  await pushed;
  expect([await popped, await direct.call('LRANGE', 'queue', 0, -1)]).toEqual([['queue', 'job'], []]);
});

test('where CLIENT UNBLOCK is denied, a blocked client is closed all the same', async () => {
  const redis = await ownRedis('--user', 'default', 'on', 'nopass', '~*', '&*', '+@all', '-client|unblock');
  const proxy = await ownProxy(redis.url);
  const [direct, blocked] = [await ownClient(redis.port), await ownClient(proxy.port)];
  blocked.write(['BRPOP', 'user:queue', 0]);
  await untilBlocked(direct);
  expect((await proxy.stop()).code).toBe(0);
  expect(await figureOf(direct, 'blocked_clients')).toBe(0);
});

test.runIf(existsSync(HAPROXY))(
  'behind haproxy, restarting two proxies in turn loses no reply and no element',
  async () => {
    const redis = await ownRedis();
    const front = await freePort();
    const settings = await Promise.all(
      [1, 2].map(async (workers) => ({
        listen: await freePort(),
        http: await freePort(),
        workers,
        drainSeconds: 1,
      })),
    );
    const proxies = await Promise.all(settings.map((own) => ownProxy(redis.url, own)));
    const file = join(scratchDir(), 'haproxy.cfg');
    const servers = settings.map(
      ({ listen, http }, at) =>
        `server proxy${at} ${HOST}:${listen} check port ${http} inter 100 fall 1 rise 1`,
    );
    const timeouts = ['connect', 'client', 'server', 'check'].map((name) => `timeout ${name} 1m`);
    const config = [
      'global',
      'maxconn 200',
      'listen shardlet',
      `bind ${HOST}:${front}`,
      'balance roundrobin',
      ...timeouts,
    ];
    writeFileSync(file, [...config, 'option httpchk GET /readyz', ...servers, ''].join('\n'));
    await started(launch(HAPROXY, ['-f', file]));
    await expect.poll(() => knock(front)).toBe(undefined);

    let jobs = 0;
    const counters = numbered('user:count', 4).map((key, at) => ({
      key,
      sender: keepSending(front, () =>
        at === 0 ? lines(`MULTI; INCR ${key}; EXEC`) : Array(at * at).fill(['INCR', key]),
      ),
    }));
    const producer = keepSending(front, () => [['LPUSH', 'user:queue', jobs++]]);
    const consumers = [1, 2, 3, 4].map(() => keepSending(front, () => [['BRPOP', 'user:queue', 0.2]]));
    const senders = [producer, ...consumers, ...counters.map(({ sender }) => sender)];
    const untilAllServed = async () => {
      const before = senders.map(({ replies }) => replies.length);
      await expect.poll(() => senders.every(({ replies }, at) => replies.length > before[at])).toBe(true);
    };
    for (const [at, proxy] of proxies.entries()) {
      await untilAllServed();
      expect((await proxy.stop()).code).toBe(0);
      if (at === 0) await ownProxy(redis.url, settings[at]);
    }
    await untilAllServed();
    await Promise.all(senders.map(({ stop }) => stop()));

    const client = await ownClient(front);
    expect(senders.filter(({ closures }) => closures === 0)).toHaveLength(0);
    for (const { key, sender } of counters) {
      const counts = sender.replies.flat().filter((reply) => reply !== 'OK' && reply !== 'QUEUED');
      expect(counts.findIndex((count, at) => count !== at + 1)).toBe(-1);
      expect(Number(await client.call('GET', key))).toBe(counts.length);
    }
    const popped = consumers.flatMap(({ replies }) => replies.filter(Array.isArray).map(([, job]) => job));
    const left = await client.call<string[]>('LRANGE', 'user:queue', 0, -1);
    expect(new Set([...popped, ...left]).size).toBe(producer.replies.length);
  },
);

const hasHistory = (await run('git', ['cat-file', '-e', RELEASE_2], { cwd: ROOT })).code === 0;

/** Builds release 2.0.0 from the repository's history, and returns its program. */
function buildRelease2(): string {
  const dir = scratchDir();
  const input = execFileSync('git', ['archive', RELEASE_2, 'src', 'lua', 'package.json'], {
    cwd: ROOT,
    maxBuffer: 2 ** 26,
  });
  execFileSync('tar', ['-x', '-C', dir], { input });
  symlinkSync(join(ROOT, 'node_modules'), join(dir, 'node_modules'));
  buildSync({
    entryPoints: [join(dir, 'src/**/*.ts')],
    outdir: join(dir, 'dist'),
    format: 'esm',
    target: 'node20',
  });
  return join(dir, 'dist/app/cli/main.js');
}

test.runIf(hasHistory)(
  'a proxy that waits for release 2.0.0 takes over its port and its data at once',
  async () => {
    const [redis, listen] = [await ownRedis(), await freePort()];
    // Nothing is packed under the second pattern, so the new release has to look for direct clients.
    const config = writeConfig({ upstream: redis.url, namespaces: ['user:*', 'cart:*'], listen });
    const args = ['serve', '--config', config];
    const old = await started(
      launchServer(process.execPath, [buildRelease2(), ...args], /"msg":"listening"/),
    );
    const keys = numbered('user:', 2000);
    const client = await ownClient(listen);
    await client.callAll(keys.map((key) => ['HSET', key, 'name', key, 'visits', 0]));
    expect(await client.call('SHARDLET', 'PACK')).toBe(keys.length);
    const next = await started(
      launchServer(process.execPath, [CLI, ...args], /Stop it first/, {
        env: { SHARDLET_KNOWN_CLIENTS: '' },
      }),
    );

    let turn = 0;
    const sender = keepSending(listen, () => [['HINCRBY', keys[turn++ % keys.length], 'visits', 1]]);
    await expect.poll(() => sender.replies.length).toBeGreaterThan(10);
    await old.stop();
    const served = sender.replies.length;
    await expect.poll(() => sender.replies.length).toBeGreaterThan(served + 10);
    await sender.stop();

    // The sender rests for 50 ms after each failure, so sixty of them would take three seconds.
    expect(sender.closures, next.logs()).toBeLessThan(60);
    expect(sender.replies.filter((reply) => typeof reply !== 'number')).toEqual([]);
    const names = await (await ownClient(listen)).callAll(keys.map((key) => ['HGET', key, 'name']));
    expect(names).toEqual(keys);
  },
);
