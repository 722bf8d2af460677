// What a server says of itself.
import { infoNumber, keyspaceOf } from '../common/info.js';
import type { View } from '../engine/heartbeat.js';
import { type Configured, type Limits, readConfigured } from '../engine/server-settings.js';
import type { Primary } from '../upstream/topology.js';
import { Reader } from './reader.js';

export const STOCK_LIMITS: Limits = { entries: 512, value: 64, integers: 512 };

/** Figures of INFO that are no part of the data. */
const OVERHEADS = [
  'used_memory_startup',
  'used_memory_scripts',
  'mem_clients_normal',
  'mem_clients_slaves',
  'mem_replication_backlog',
  'mem_cluster_links',
  'mem_aof_buffer',
];

/** The function library, and the latency histograms of the commands that it runs. */
const LIBRARY_BYTES = 1_750_000;
/** From Redis 7.4 on, `used_memory` takes in Lua's heap, garbage included. Valkey calls itself 7.2. */
const LUA_HEAP_BYTES = 2_700_000;

/** One database of one server. */
export interface Database {
  server: Server;
  db: number;
  keys: number;
  expiring: number;
}

export interface Server {
  reader: Reader;
  databases: Database[];
  usedBytes: number;
  dataBytes: number;
  /** What Shardlet would add to `used_memory` with no data at all. */
  engineBytes: number;
  eviction: View['eviction'];
  /** Under an LFU policy, Redis keeps a key's frequency in their place. */
  keepsIdleTimes: boolean;
  isReplica: boolean;
  /** Unset where CONFIG is disabled or denied. */
  configured: Configured | undefined;
}

export async function describeServer(primary: Primary): Promise<Server> {
  const info = await primary.control.info();
  const policy = /^maxmemory_policy:(allkeys|volatile)/m.exec(info)?.[1];
  const countsLua = /^redis_version:(?!7\.[0-3]\.)/m.test(info);
  const server: Server = {
    reader: await Reader.open(primary),
    databases: [],
    usedBytes: infoNumber(info, 'used_memory'),
    dataBytes: OVERHEADS.reduce(
      (left, name) => left - infoNumber(info, name),
      infoNumber(info, 'used_memory'),
    ),
    engineBytes: LIBRARY_BYTES + (countsLua ? LUA_HEAP_BYTES : 0),
    eviction: policy === 'allkeys' ? 'all' : policy ? 'volatile' : 'none',
    keepsIdleTimes: !/^maxmemory_policy:.*lfu/m.test(info),
    isReplica: /^role:slave/m.test(info),
    configured: await readConfigured(primary.control),
  };
  server.databases = keyspaceOf(info).map(({ db, keys, expires }) => ({
    server,
    db,
    keys,
    expiring: expires,
  }));
  return server;
}
