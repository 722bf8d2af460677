import { execFileSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { stringify } from 'yaml';
import { type LaunchOptions, launchServer, type Outcome, type Process, run } from './processes.js';
import { scratchDir } from './scratch.js';

export const HOST = '127.0.0.1';
/** `SHARDLET_CLI` names another build to test, such as an earlier release. */
export const CLI =
  process.env.SHARDLET_CLI ??
  process.env.TEST_BUNDLE ??
  fileURLToPath(new URL('../../dist/app/cli/main.js', import.meta.url));
export const REDIS_SERVER = process.env.SHARDLET_REDIS_SERVER ?? 'redis-server';

const versions = new Map<string, string>();

/** What a server program says to `--version`. */
export function versionOf(program: string): string {
  if (!versions.has(program)) versions.set(program, String(execFileSync(program, ['--version'])));
  return versions.get(program) as string;
}

/** Server arguments under which a few dozen entries already need several shards. */
export function tinyShardsOf(program: string): string[] {
  const hasSetListpacks = !/v=7\.0\./.test(versionOf(program));
  const limits = ['hash-max-listpack', 'set-max-intset', ...(hasSetListpacks ? ['set-max-listpack'] : [])];
  return limits.flatMap((limit) => [`--${limit}-entries`, '8']);
}

export const TINY_SHARDS = tinyShardsOf(REDIS_SERVER);

const CLUSTER_BUS_OFFSET = 10_000;

async function canListen(port: number): Promise<boolean> {
  const server = createServer().listen(port, HOST);
  try {
    await once(server, 'listening');
  } catch {
    return false;
  }
  await once(server.close(), 'close');
  return true;
}

/** Holds the UDP port of the same number until this process ends, as a lock that other test files see. */
async function reserve(port: number): Promise<boolean> {
  const lock = createSocket('udp4').unref();
  try {
    await once(lock.bind(port, HOST), 'listening');
    return true;
  } catch {
    lock.close();
    return false;
  }
}

/** A port, and its Cluster bus port, below the range that the kernel gives to outgoing connections. */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(10_100, 20_000);
    if ((await reserve(port)) && (await canListen(port)) && (await canListen(port + CLUSTER_BUS_OFFSET))) {
      return port;
    }
  }
}

export interface RedisServer extends Process {
  port: number;
  url: string;
  dir: string;
}

/** Starts a Redis without persistence. `args` override the defaults. */
export async function startRedis(
  options: { args?: string[]; port?: number; dir?: string; program?: string } = {},
): Promise<RedisServer> {
  const { args = [], port = await freePort(), dir = scratchDir(), program = REDIS_SERVER } = options;
  const defaults = { port, dir, bind: HOST, save: '', appendonly: 'no', 'enable-debug-command': 'local' };
  const defaultArgs = Object.entries(defaults).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const server = await launchServer(program, [...defaultArgs, ...args], /ready to accept connections/i);
  return { ...server, port, dir, url: `redis://${HOST}:${port}` };
}

export interface ProxyConfig {
  upstream: string;
  namespaces: string[];
  [setting: string]: unknown;
}

export interface ProxyServer extends Process {
  port: number;
  configFile: string;
}

/** Writes a config file and returns its path. */
export function writeConfig(config: object): string {
  const file = join(scratchDir(), 'config.yaml');
  writeFileSync(file, stringify(config));
  return file;
}

/** Starts `shardlet serve` and waits for its "listening" line, which needs `logLevel` info or debug. */
export async function startProxy(config: ProxyConfig, options?: LaunchOptions): Promise<ProxyServer> {
  const listen = config.listen ?? `${HOST}:${await freePort()}`;
  // With an HTTP port, a proxy would by default go on serving for some seconds after SIGTERM.
  const drain = config.http ? { drainSeconds: 0 } : {};
  const configFile = writeConfig({ ...drain, ...config, listen });
  const args = [CLI, 'serve', '--config', configFile];
  const proxy = await launchServer(process.execPath, args, /"msg":"listening"/, options);
  return { ...proxy, port: Number(String(listen).split(':').at(-1)), configFile };
}

export function runCli(args: string[], options?: LaunchOptions): Promise<Outcome> {
  return run(process.execPath, [CLI, ...args], options);
}
