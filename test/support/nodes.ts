import { setTimeout as delay } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { type Certificates, readCertificates, tlsArgs } from './certificates.js';
import type { Process } from './processes.js';
import { freePort, HOST, startRedis } from './servers.js';

const WAIT_TIMEOUT_MS = 60_000;

export interface NodeOptions {
  args?: string[];
  program?: string;
  password?: string;
  certificates?: Certificates;
}

/** A server, with a direct connection that ends with it. */
export interface Node extends Process {
  port: number;
  /** host:port */
  name: string;
  url: string;
  admin: Redis;
}

export async function waitUntil(what: string, condition: () => Promise<boolean>): Promise<void> {
  const deadline = Date.now() + WAIT_TIMEOUT_MS;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`gave up waiting until ${what}`);
    await delay(10);
  }
}

export function asNode(server: Process, port: number, { password, certificates }: NodeOptions): Node {
  const tls = certificates && readCertificates(certificates);
  const admin = new Redis({ host: HOST, port, password, tls, protocol: 2 }).on('error', () => {});
  void server.exited.then(() => admin.disconnect());
  const name = `${HOST}:${port}`;
  const url = `${tls ? 'rediss' : 'redis'}://${password ? `:${password}@` : ''}${name}`;
  return { ...server, port, name, url, admin };
}

export async function startNode(options: NodeOptions = {}): Promise<Node> {
  const { args = [], password, certificates } = options;
  const port = await freePort();
  const allArgs = [
    ...['--repl-diskless-sync-delay', '0'],
    ...(password ? ['--requirepass', password, '--masterauth', password] : []),
    ...(certificates ? tlsArgs(certificates, port) : []),
    ...args,
  ];
  return asNode(await startRedis({ port, args: allArgs, program: options.program }), port, options);
}

export function replicating({ admin }: Node): Promise<void> {
  return waitUntil('a replica is in sync', async () => /master_link_status:up/.test(await admin.info()));
}
