import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { untilBlocked } from '../faults/fixtures.js';
import { launchServer } from '../support/processes.js';
import { scratchDir } from '../support/scratch.js';
import {
  CLI,
  freePort,
  type RedisServer,
  runCli,
  startProxy,
  startRedis,
  writeConfig,
} from '../support/servers.js';
import { connect } from '../support/wire.js';

const PASSWORD = 'hunter2 /#%';
const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

describe('usage', () => {
  test('--version is the version of the package', async () => {
    const { code, stdout } = await runCli(['--version']);
    expect([code, stdout]).toEqual([0, `${JSON.parse(read('package.json')).version}\n`]);
  });

  test('no command gives the help and a failure', async () => {
    const { code, stderr } = await runCli([]);
    expect(code).toBe(1);
    expect(stderr).toMatch(/serve.* run the proxy/);
  });

  test('docs/configuration.md lists every flag and variable of serve', async () => {
    const { stdout } = await runCli(['serve', '--help']);
    const pairs = (text: string, pattern: RegExp) =>
      [...text.matchAll(pattern)].map((found) => found.slice(1));
    const documented = pairs(read('docs/configuration.md'), /^\| `(--\S+)` +\| `(\w+)`/gm);
    expect(documented).toContainEqual(['--listen', 'SHARDLET_LISTEN']);
    expect(pairs(stdout, /(--\S+) <.*?\(env:\s+(\w+)\)/gs)).toEqual(documented);
  });

  const upstream = 'redis://:hunter2@127.0.0.1:1';
  test.each([
    [[upstream], {}, /unknown command 'redis:\.\.\.'/],
    [['serve', '--pasword=hunter2'], {}, /unknown option '--pasword=\.\.\.'/],
    [['serve'], {}, /give --config FILE or --upstream URL/],
    [['serve', '--config', 'lost.yaml'], {}, /lost\.yaml: .*no such file/],
    [['serve', '--upstream', upstream, '--listen', 'x'], {}, /--listen: listen: expected host:port/],
    [['serve'], { SHARDLET_UPSTREAM: 'http://:hunter2@x' }, /SHARDLET_UPSTREAM: upstream: .*redis:\/\//],
    [['serve', '--upstream', upstream], { SHARDLET_PASSWORD_FILE: 'lost' }, /password file: .*no such file/],
    [['serve', '--upstream', upstream, '--password-file', 'x'], { SHARDLET_PASSWORD: 'hunter2' }, /not both/],
  ])('%j with %j names the cause, with no stack and no password', async (args, env, expected) => {
    const { code, stderr } = await runCli(args, { env, cwd: scratchDir() });
    expect(code).toBe(1);
    expect(stderr).toMatch(expected);
    expect(stderr).not.toMatch(/hunter2|^\s+at /m);
  });

  test('./config.yaml is the default', async () => {
    const cwd = scratchDir();
    writeFileSync(join(cwd, 'config.yaml'), `upstream: ${upstream}\nlisen: 1\n`);
    expect(await runCli(['serve'], { cwd })).toEqual({
      code: 1,
      stdout: '',
      stderr: 'shardlet: config.yaml:2: lisen: unknown setting; did you mean listen?\n',
    });
  });
});

describe('settings from flags and variables', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis({ args: ['--requirepass', PASSWORD] });
  });
  afterAll(() => redis.stop());

  async function expectServing(port: number, args: string[], env: Record<string, string>) {
    const options = { env, cwd: scratchDir() };
    const proxy = await launchServer(process.execPath, [CLI, 'serve', ...args], /"listening"/, options);
    onTestFinished(() => void proxy.kill());
    const client = await connect(port);
    expect(await client.call('AUTH', PASSWORD)).toBe('OK');
    expect(await client.call('PING')).toBe('PONG');
    return proxy;
  }

  test('need no file, and the log is JSON without the password', async () => {
    const [port, http] = [await freePort(), await freePort()];
    const secret = join(scratchDir(), 'secret');
    writeFileSync(secret, `${PASSWORD}\r\n`);
    const proxy = await expectServing(port, [], {
      SHARDLET_LISTEN: String(port),
      SHARDLET_HTTP: String(http),
      SHARDLET_UPSTREAM: redis.url,
      SHARDLET_NAMESPACES: 'user:*, session:*',
      SHARDLET_PASSWORD_FILE: secret,
      SHARDLET_LOG_LEVEL: 'debug',
      SHARDLET_WORKERS: '',
    });
    const metrics = await (await fetch(`http://127.0.0.1:${http}/metrics`)).text();
    expect(metrics).toContain('{namespace="user:*"}');
    expect(metrics).toContain('{namespace="session:*"}');

    const { stdout, stderr } = await proxy.stop();
    const lines = stdout.trim().split('\n');
    expect(lines.map((line) => JSON.parse(line))).toContainEqual(
      expect.objectContaining({ level: 'info', msg: 'stopped' }),
    );
    expect(stdout + stderr).not.toContain('hunter2');
  });

  test('a flag beats a variable, which beats the file', async () => {
    const [port, unused] = [await freePort(), await freePort()];
    const config = writeConfig({ listen: unused, upstream: `redis://127.0.0.1:${unused}` });
    await expectServing(port, ['--config', config, '--listen', String(port)], {
      SHARDLET_LISTEN: String(unused),
      SHARDLET_UPSTREAM: redis.url.replace('//', '//:stale@'),
      SHARDLET_PASSWORD: PASSWORD,
    });
  });
});

describe.each([1, 2])('serve with %i worker(s)', (workers) => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());

  async function start() {
    const config = { listen: await freePort(), upstream: redis.url, namespaces: ['user:*'], workers };
    const proxy = await startProxy(config);
    onTestFinished(() => void proxy.kill());
    await expect.poll(() => proxy.logs().match(/"msg":"listening"/g)).toHaveLength(workers);
    async function reload(changes: object, outcome: string) {
      const from = proxy.logs().length;
      writeFileSync(proxy.configFile, stringify({ ...config, ...changes }));
      proxy.signal('SIGHUP');
      await expect.poll(() => proxy.logs().slice(from)).toContain(`"msg":"${outcome}`);
      return proxy.logs().slice(from);
    }
    return { proxy, reload };
  }

  test('an unreachable Redis gives one plain message', async () => {
    const port = await freePort();
    const config = writeConfig({
      listen: await freePort(),
      upstream: `redis://:hunter2@127.0.0.1:${port}`,
      workers,
    });
    const { code, stdout, stderr } = await runCli(['serve', '--config', config]);
    expect(code).toBe(1);
    expect(stderr).toMatch(new RegExp(`^shardlet: .*${port}.*\\n$`));
    expect(stdout + stderr).not.toContain('hunter2');
  });

  test.each(['listen', 'http'])('a taken %s port gives one plain message', async (setting) => {
    const config = writeConfig({
      listen: await freePort(),
      upstream: redis.url,
      workers,
      [setting]: redis.port,
    });
    const { code, stderr } = await runCli(['serve', '--config', config]);
    expect(code).toBe(1);
    expect(stderr).toMatch(new RegExp(`^shardlet: .*${redis.port}.*\\n$`));
  });

  test('SIGHUP applies a good config, keeps the old on a bad one, and drops no client', async () => {
    const { proxy, reload } = await start();
    const client = await connect(proxy.port);
    const longEchoes = async () => {
      const clients = [await connect(proxy.port), await connect(proxy.port)];
      return Promise.all(clients.map(async (each) => (await each.send('ECHO', 'x'.repeat(5000))).type));
    };

    expect(await reload({ maxBulkBytes: 4096, namspaces: [] }, 'reload failed')).toContain('did you mean');
    await reload({ maxBulkBytes: 4096, namespaces: ['user:*', ''] }, 'reload failed');
    expect(await longEchoes()).toEqual(['$', '$']);

    const log = await reload({ maxBulkBytes: 4096, listen: await freePort() }, 'reloaded');
    expect(log).toContain('"settings":["listen"]');
    expect(await longEchoes()).toEqual(['-', '-']);
    expect(await client.call('PING')).toBe('PONG');
  });

  test.each(['SIGTERM', 'SIGINT'] as const)('%s lets a command in flight finish', async (signal) => {
    const { proxy } = await start();
    const [direct, client] = [await connect(redis.port), await connect(proxy.port)];
    await direct.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
    const reply = client.call('SET', 'in flight', 'yes');
    await untilBlocked(direct);

    proxy.signal(signal);
    await expect.poll(proxy.logs).toContain('draining');
    proxy.signal(signal);
    await direct.call('CLIENT', 'UNPAUSE');

    expect(await reply).toBe('OK');
    expect(await proxy.exited).toMatchObject({ code: 0, stderr: '' });
  });
});

test('a stalled Redis cannot keep a proxy from stopping', async () => {
  const redis = await startRedis();
  onTestFinished(() => void redis.kill());
  const proxy = await startProxy({ upstream: redis.url, namespaces: ['user:*'], workers: 2 });
  onTestFinished(() => void proxy.kill());
  await expect.poll(() => proxy.logs().match(/"msg":"listening"/g)).toHaveLength(2);
  redis.signal('SIGSTOP');
  proxy.signal('SIGTERM');
  expect(await proxy.exited).toMatchObject({ code: 1, stderr: expect.stringContaining('waiting for Redis') });
});
