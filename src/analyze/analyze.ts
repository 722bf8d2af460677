import { sumOf } from '../common/arrays.js';
import { formatCount } from '../common/format.js';
import { SAMPLE_BYTES } from '../compaction/records/records.js';
import type { Topology } from '../upstream/topology.js';
import { type Census, type CensusOptions, takeCensus } from './census.js';
import { type CpuForecast, forecastCpu, type Objection, objectionTo } from './cost.js';
import { forecast } from './forecast.js';
import { describeServer, type Server, STOCK_LIMITS } from './server.js';
import { type Studied, type Totals, totalsOf } from './totals.js';
import { readTraffic } from './traffic.js';

/** On a live server a few keys always go between two reads. */
const MAX_MISSED_SHARE = 0.01;

/** Patterns share as many sampled bytes as compaction trains on, and each has this many more. */
const BASE_SAMPLE_BYTES = 2 ** 20;

export interface Analysis extends Totals {
  keys: number;
  scannedKeys: number;
  /** Unset if the server tells too little, or Shardlet is in use already. */
  cpu?: CpuForecast;
  notWorthIt?: Objection;
  notes: string[];
}

type Options = Omit<CensusOptions, 'clustered' | 'readsIdleTimes'>;

function caveatsOf(servers: Server[], { scanned, missed }: Census, isPartial: boolean): string[] {
  return [
    isPartial &&
      `Only ${formatCount(scanned)} keys were measured, and the figures are scaled up. A huge key among the others is missed: raise --max-keys.`,
    missed > scanned * MAX_MISSED_SHARE &&
      `${formatCount(missed)} keys are left out: they vanished, or this user may not read them.`,
    servers.some(({ configured }) => !configured) &&
      'CONFIG GET is not allowed, so this assumes stock limits.',
    servers.some(({ isReplica }) => isReplica) &&
      'This server is a replica. In the config, put the address of its primary, which also has other traffic.',
  ].filter((note) => note !== false);
}

/** Projects what `compact` would make of the upstream's data, and what that would cost. It only reads. */
export async function analyze(topology: Topology, options: Options): Promise<Analysis> {
  const { clustered } = topology;
  // This comes first, so that the analysis's own reads are not in it.
  const traffic = await readTraffic(topology.primaries);
  const servers = await Promise.all(topology.primaries.map(describeServer));
  const databases = servers.flatMap((server) => server.databases);
  const census = await takeCensus(databases, {
    ...options,
    clustered,
    readsIdleTimes: traffic?.isWatched ?? false,
  });

  const limits = servers[0].configured?.limits ?? STOCK_LIMITS;
  const primaries = clustered ? servers.length : undefined;
  const patterns = [...census.namespaces, ...census.patterns];
  const allBytes = sumOf(patterns, ({ group }) => group.bytes);
  const studied: Studied[] = [];
  for (const pattern of patterns) {
    options.onProgress('sampling values', studied.length, patterns.length);
    const sampleBytes = BASE_SAMPLE_BYTES + (SAMPLE_BYTES.tool * pattern.group.bytes) / Math.max(allBytes, 1);
    studied.push({ ...pattern, ...(await forecast(pattern, { limits, primaries, sampleBytes })) });
  }

  const keys = sumOf(databases, (database) => database.keys);
  const notes = caveatsOf(servers, census, keys > options.maxKeys);
  const { totals, chosen } = totalsOf(servers, census, studied);
  if (totals.projectedBytes > totals.usedBytes)
    notes.push("There is too little data here to pay for Shardlet's own function library.");
  const analysis = { keys, scannedKeys: census.scanned, ...totals, notes };
  // The statistics of a server that has Shardlet are mostly of Shardlet's own commands.
  if (census.namespaces.length > 0) return analysis;
  if (!traffic)
    notes.push('The server gives no statistics of its commands, so there is no forecast of its CPU.');
  const cpu = traffic && forecastCpu(traffic, chosen);
  return { ...analysis, cpu, notWorthIt: objectionTo(totals, chosen, cpu) };
}
