/** Every statistic, declared once. The metrics, the status page and the docs all follow this table. */
export const statistics = {
  connections: { kind: 'counter', description: 'Client connections accepted' },
  rejectedConnections: { kind: 'counter', description: 'Client connections turned away' },
  passedCommands: { kind: 'counter', description: 'Commands passed to Redis unchanged' },
  rewrittenCommands: {
    kind: 'counter',
    description: 'Commands run on packed data, or on keys that may be packed',
  },
  lookups: { kind: 'counter', description: 'Those of them that were reads with no Lua, called lookups' },
  secondLookups: { kind: 'counter', description: 'Lookups sent once more, because a key had moved' },
  repeatedLookups: { kind: 'counter', description: 'Lookups that needed Lua after all' },
  unpackedCommands: { kind: 'counter', description: 'Commands that Redis ran on plain keys of a namespace' },
  refusedCommands: { kind: 'counter', description: 'Commands that the proxy refused' },
  failedCommands: { kind: 'counter', description: 'Commands that failed because Redis could not be reached' },
  packedKeys: { kind: 'counter', description: 'Plain keys that were packed' },
  unpackedKeys: { kind: 'counter', description: 'Packed keys that were made plain' },
  evictedKeys: { kind: 'counter', description: 'Packed keys that the proxy evicted' },
  rejectedEncodings: {
    kind: 'counter',
    description: 'Values left plain because their packed form did not read back the same',
  },
  keyspaceHits: { kind: 'counter', description: 'Reads that found their key' },
  keyspaceMisses: { kind: 'counter', description: 'Reads that found no key' },
  protocolErrors: { kind: 'counter', description: 'Requests that were not valid RESP' },
  redirects: { kind: 'counter', description: 'Cluster redirections followed' },
  upstreamFailures: { kind: 'counter', description: 'Connections to Redis that failed' },
  bytesIn: { kind: 'counter', description: 'Bytes read from clients' },
  bytesOut: { kind: 'counter', description: 'Bytes written to clients' },
  cpuSeconds: { kind: 'counter', description: 'CPU time that the proxy has used' },
  backgroundSeconds: { kind: 'counter', description: "Redis's time that background work has taken" },
  residentBytes: { kind: 'gauge', description: 'Memory that the proxy holds' },
  clients: { kind: 'gauge', description: 'Clients connected' },
  links: { kind: 'gauge', description: 'Connections to Redis that carry the commands of clients' },
  stayingKeys: { kind: 'gauge', description: 'Keys that are kept plain because they tend to come back' },
  packingBacklogKeys: { kind: 'gauge', description: 'Idle keys that wait to be packed' },
  packingLagSeconds: { kind: 'gauge', description: 'How long the oldest of those keys has been due' },
  longestWaitSeconds: {
    kind: 'gauge',
    description: 'The longest that a client has been waiting for a reply now',
  },
} as const satisfies Record<string, { kind: 'counter' | 'gauge'; description: string }>;

export type StatName = keyof typeof statistics;
export type Stats = Record<StatName, number>;

export const statNames = Object.keys(statistics) as StatName[];

/** Over several workers, these are the longest and not the sum. */
const WAITS: StatName[] = ['packingLagSeconds', 'longestWaitSeconds'];

/** Upper bounds of the latency buckets, in seconds. */
export const latencyBounds: readonly number[] = [
  0.00005,
  0.0001,
  0.00025,
  0.0005,
  0.001,
  0.0025,
  0.005,
  0.01,
  0.025,
  0.05,
  0.1,
  0.25,
  1,
  Infinity,
];

export interface Latency {
  /** Samples in each bucket of `latencyBounds`, not cumulative. */
  buckets: number[];
  seconds: number;
}

/** Plain JSON, so that it can cross from a worker to the primary. */
export interface Snapshot {
  stats: Stats;
  latency: Latency;
}

function statsOf(valueFor: (name: StatName) => number): Stats {
  return Object.fromEntries(statNames.map((name) => [name, valueFor(name)])) as Stats;
}

/** This process's figures. The hot path increments them directly. */
export const stats: Stats = statsOf(() => 0);

const latency: Latency = { buckets: latencyBounds.map(() => 0), seconds: 0 };

/** Records a round trip to Redis that this many requests shared. */
export function observeLatency(seconds: number, requests = 1): void {
  latency.buckets[latencyBounds.findIndex((bound) => seconds <= bound)] += requests;
  latency.seconds += seconds * requests;
}

export function takeSnapshot(): Snapshot {
  const { user, system } = process.cpuUsage();
  stats.cpuSeconds = (user + system) / 1e6;
  stats.residentBytes = process.memoryUsage.rss();
  return structuredClone({ stats, latency });
}

export function mergeSnapshots(snapshots: Snapshot[]): Snapshot {
  const sum = (part: (snapshot: Snapshot) => number): number =>
    snapshots.reduce((total, snapshot) => total + part(snapshot), 0);
  const most = (name: StatName): number => Math.max(0, ...snapshots.map(({ stats }) => stats[name]));
  return {
    stats: statsOf((name) => (WAITS.includes(name) ? most(name) : sum((snapshot) => snapshot.stats[name]))),
    latency: {
      buckets: latencyBounds.map((_, index) => sum((snapshot) => snapshot.latency.buckets[index])),
      seconds: sum((snapshot) => snapshot.latency.seconds),
    },
  };
}

/** What is left of a process that has ended: its counts stand, its clients and links are gone. */
export function withoutGauges({ stats, latency }: Snapshot): Snapshot {
  return { stats: statsOf((name) => (statistics[name].kind === 'gauge' ? 0 : stats[name])), latency };
}
