import { setTimeout as sleep } from 'node:timers/promises';
import type { Analysis } from '../../src/analyze/analyze.js';
import { sumOf } from '../../src/common/arrays.js';
import type { Bytes } from '../../src/common/bytes.js';
import { Failure } from '../../src/common/failure.js';
import { infoNumber } from '../../src/common/info.js';
import { CLI, type ProxyServer, startProxy, startRedis, writeConfig } from '../../test/support/servers.js';
import { ask, type Exchange, stream } from './connection.js';
import { outputOf } from './machine.js';

const SETTLE_POLL_MS = 100;
const SETTLE_POLLS = 600;

/** Every contender's Redis has these. The two logs would count as used memory. */
export const REDIS_ARGS = [
  ...['--latency-tracking', 'no'],
  ...['--slowlog-log-slower-than', '-1'],
  ...['--tcp-backlog', '4096'],
];

/** Makes Redis finish rehashing sooner. For memory figures only, as it costs CPU. */
export const FAST_CRON = ['--hz', '200'];

export interface Primary {
  port: number;
  pid: number;
  owns(key: Bytes): boolean;
}

/** One Redis, or the primaries of a Cluster. */
export interface Upstream {
  url: string;
  primaries: Primary[];
  stop(): Promise<unknown>;
}

export interface SingleUpstream extends Upstream {
  port: number;
}

export async function startSingle(args: string[] = []): Promise<SingleUpstream> {
  const { url, port, pid, stop } = await startRedis({ args: [...REDIS_ARGS, ...args] });
  return { url, port, stop, primaries: [{ port, pid, owns: () => true }] };
}

export function startShardlet({ url }: Upstream, namespaces: string[], more = {}): Promise<ProxyServer> {
  return startProxy({ upstream: url, namespaces, ...more });
}

/** Lends a proxy's port to `work`, and stops the proxy afterwards. */
export async function throughShardlet<T>(
  upstream: Upstream,
  namespaces: string[],
  work: (port: number) => Promise<T>,
): Promise<T> {
  const proxy = await startShardlet(upstream, namespaces);
  return work(proxy.port).finally(proxy.stop);
}

export async function compact({ url }: Upstream, namespaces: string[]): Promise<void> {
  const config = writeConfig({ listen: 6380, upstream: url, namespaces });
  await outputOf(process.execPath, [CLI, 'compact', '--config', config]);
}

export async function analysisOf({ url }: Upstream): Promise<Analysis> {
  return JSON.parse(await outputOf(process.execPath, [CLI, 'analyze', url, '--json']));
}

/** Writes through a proxy, which then stops so that it keeps no key plain, and compacts. */
export async function loadPacked(
  upstream: Upstream,
  namespaces: string[],
  writes: Iterable<Exchange>,
): Promise<void> {
  await throughShardlet(upstream, namespaces, (port) => stream(port, writes));
  await compact(upstream, namespaces);
}

/** Sends each command, with no proxy, to the primary that owns its key. */
export async function streamDirectly(upstream: Upstream, exchanges: () => Iterable<Exchange>): Promise<void> {
  function* ownedBy(primary: Primary): Generator<Exchange> {
    for (const exchange of exchanges()) if (primary.owns(exchange[0][1])) yield exchange;
  }
  await Promise.all(upstream.primaries.map((primary) => stream(primary.port, ownedBy(primary))));
}

export async function flush({ primaries }: Upstream): Promise<void> {
  await Promise.all(primaries.map(({ port }) => ask(port, 'FLUSHALL', 'SYNC')));
}

/** `used_memory` as it is now, less the buffers of connections. */
export async function dataMemory({ primaries }: Upstream): Promise<number> {
  const infos = await Promise.all(primaries.map(({ port }) => ask<Bytes>(port, 'INFO', 'memory')));
  const total = (field: string): number => sumOf(infos, (info) => infoNumber(info, field));
  return total('used_memory') - total('mem_clients_normal') - total('mem_cluster_links');
}

async function settledMemoryOf({ port }: Primary): Promise<number> {
  for (let poll = 0; poll < SETTLE_POLLS; poll++) {
    await sleep(SETTLE_POLL_MS);
    if ((await ask<Bytes>(port, 'DEBUG', 'HTSTATS', '0')).includes('rehashing target')) continue;
    const info = await ask<Bytes>(port, 'INFO', 'memory', 'clients');
    const idle = infoNumber(info, 'connected_clients') === 1 && !infoNumber(info, 'lazyfree_pending_objects');
    // The buffers of a Cluster's bus come and go with its gossip.
    if (idle) return infoNumber(info, 'used_memory') - infoNumber(info, 'mem_cluster_links');
  }
  throw new Failure(`The Redis on port ${port} did not come to rest`);
}

/** `used_memory` once rehashing has ended, seen from a new connection that is the only one open. */
export async function settledMemory({ primaries }: Upstream): Promise<number> {
  return (await Promise.all(primaries.map(settledMemoryOf))).reduce((sum, bytes) => sum + bytes);
}

/** Empties the upstream, and returns a gauge of its growth from then on. */
export async function emptied(upstream: Upstream): Promise<() => Promise<number>> {
  await flush(upstream);
  const empty = await settledMemory(upstream);
  return async () => (await settledMemory(upstream)) - empty;
}

/** Has a proxy load the function library, which is no key, and returns what that costs. */
export async function loadLibrary(upstream: Upstream): Promise<number> {
  const growth = await emptied(upstream);
  await throughShardlet(upstream, ['unused:*'], async () => {});
  await flush(upstream);
  return growth();
}
