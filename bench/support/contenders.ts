import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { stringify } from 'yaml';
import { Failure } from '../../src/common/failure.js';
import { launchServer, type Process } from '../../test/support/processes.js';
import { scratchDir } from '../../test/support/scratch.js';
import { freePort, HOST } from '../../test/support/servers.js';
import { ask } from './connection.js';
import { pin } from './machine.js';
import type { Contender } from './race.js';
import { type SingleUpstream, startShardlet, type Upstream } from './upstream.js';

const LISTEN_DELAY_MS = 300;

export interface RunningProxy extends Contender {
  pid: number;
  stop(): Promise<unknown>;
}

async function pinned(
  name: string,
  port: number,
  upstream: Upstream,
  { pid, stop }: Process,
): Promise<RunningProxy> {
  await pin(pid, 'proxy');
  return { name, port, upstream, pid, stop };
}

function configFile(content: string): string {
  const file = join(scratchDir(), 'proxy.conf');
  writeFileSync(file, content);
  return file;
}

export function direct(upstream: Upstream): Contender {
  return { name: 'direct', port: upstream.primaries[0].port, upstream };
}

export async function shardlet(
  name: string,
  upstream: Upstream,
  namespaces: string[],
  more = {},
): Promise<RunningProxy> {
  const proxy = await startShardlet(upstream, namespaces, more);
  return pinned(name, proxy.port, upstream, proxy);
}

export async function twemproxy(upstream: Upstream): Promise<RunningProxy> {
  const [port, statsPort] = [await freePort(), await freePort()];
  const servers = upstream.primaries.map((primary) => `${HOST}:${primary.port}:1`);
  const config = configFile(
    stringify({ pool: { listen: `${HOST}:${port}`, redis: true, backlog: 4096, servers } }),
  );
  // An empty log file means standard error. It logs its start before it listens.
  const args = ['-c', config, '-a', HOST, '-s', String(statsPort), '-o', ''];
  const server = await launchServer('nutcracker', args, /started on pid/);
  await sleep(LISTEN_DELAY_MS);
  return pinned('twemproxy', port, upstream, server);
}

/** predixy is in no package manager, so it runs only where SHARDLET_PREDIXY names its binary. */
export async function predixy(upstream: SingleUpstream): Promise<RunningProxy[]> {
  const binary = process.env.SHARDLET_PREDIXY;
  if (!binary) return [];
  const port = await freePort();
  const pool = [
    'StandaloneServerPool {',
    'RefreshMethod fixed',
    'Group main {',
    `+ ${HOST}:${upstream.port}`,
    '}',
    '}',
  ];
  const config = configFile([`Bind ${HOST}:${port}`, 'WorkerThreads 1', ...pool, ''].join('\n'));
  return [await pinned('predixy', port, upstream, await launchServer(binary, [config], /running with/))];
}

/** Looks behind the proxy. A small packed key is not there, and a big collection's own key is a head, which is a stream. */
export async function assertPacked({ primaries }: Upstream, keys: string[]): Promise<void> {
  for (const key of keys) {
    for (const { port } of primaries.filter((primary) => primary.owns(key))) {
      const type = await ask<string>(port, 'TYPE', key);
      if (type !== 'none' && type !== 'stream') throw new Failure(`${key} is a plain ${type}, not packed`);
    }
  }
}
