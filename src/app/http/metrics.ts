import { AggregatorRegistry } from 'prom-client';
import { type Latency, latencyBounds, type Snapshot, statistics, statNames } from '../../common/stats.js';
import { NOTICE_LEVELS } from '../../maintenance/notices.js';
import { PACKING_STATES } from '../../maintenance/packing-state.js';
import type { Status } from '../../maintenance/status.js';
import type { State } from './state.js';

interface Value {
  value: number;
  labels: Record<string, string | number>;
  metricName?: string;
}

/** prom-client's form for figures that were gathered elsewhere: here, on the hot path and in workers. */
interface Metric {
  name: string;
  help: string;
  type: 'counter' | 'gauge' | 'histogram';
  values: Value[];
}

function single(value: number | undefined): Value[] {
  return value === undefined ? [] : [{ value, labels: {} }];
}

function gauge(name: string, help: string, values: Value[]): Metric {
  return { name: `shardlet_${name}`, help, type: 'gauge', values };
}

function trafficMetrics({ stats }: Snapshot): Metric[] {
  return statNames.map((stat) => {
    const { kind, description } = statistics[stat];
    const words = stat.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    const name = `shardlet_${words}${kind === 'counter' ? '_total' : ''}`;
    return { name, help: description, type: kind, values: single(stats[stat]) };
  });
}

function latencyMetric({ buckets, seconds }: Latency): Metric {
  const name = 'shardlet_upstream_latency_seconds';
  let count = 0;
  const values: Value[] = latencyBounds.map((bound, index) => {
    count += buckets[index];
    return {
      metricName: `${name}_bucket`,
      labels: { le: bound === Infinity ? '+Inf' : bound },
      value: count,
    };
  });
  values.push(
    { metricName: `${name}_sum`, labels: {}, value: seconds },
    { metricName: `${name}_count`, labels: {}, value: count },
  );
  return { name, help: 'Round trips to Redis', type: 'histogram', values };
}

function noticeMetric({ notices }: State): Metric {
  const values = Object.entries(NOTICE_LEVELS).map(([kind, level]) => ({
    labels: { kind, level },
    value: Number(notices.some((notice) => notice.kind === kind)),
  }));
  return gauge('notice', '1 while the page shows a notice of this kind', values);
}

function storageMetrics(status: Status): Metric[] {
  const { namespaces, background, cpu, packing } = status;
  const byNamespace = (field: 'entries' | 'collections' | 'bytes' | 'plainBytes' | 'ratio'): Value[] =>
    namespaces.flatMap(({ pattern, [field]: value }) =>
      value === undefined ? [] : { labels: { namespace: pattern }, value },
    );
  return [
    gauge('redis_used_bytes', 'Memory that Redis uses', single(status.usedMemory)),
    gauge('redis_resident_bytes', 'Memory that Redis holds', single(status.residentMemory)),
    gauge('redis_max_bytes', 'The maxmemory of Redis, or 0', single(status.maxMemory)),
    gauge(
      'redis_full',
      '1 while a primary uses 90% of its maxmemory or more',
      single(status.memoryFull ? 1 : 0),
    ),
    gauge('redis_cpu_ratio', 'The share of a core that the busiest primary uses', single(cpu.cores)),
    gauge(
      'redis_cpu_shardlet_ratio',
      "The share of Redis's CPU time that is Shardlet's",
      single(cpu.shardletShare),
    ),
    gauge(
      'packing_state',
      '1 for the state that packing is in',
      PACKING_STATES.map((state) => ({ labels: { state }, value: Number(state === packing.state) })),
    ),
    gauge(
      'namespace_state',
      '1 for the state that a namespace is in',
      namespaces.map(({ pattern, state }) => ({ labels: { namespace: pattern, state }, value: 1 })),
    ),
    gauge('namespace_entries', 'Packed small keys, and entries of packed big keys', byNamespace('entries')),
    gauge('namespace_collections', 'Big keys that are packed', byNamespace('collections')),
    gauge(
      'namespace_keys',
      'Keys by type and form, sampled',
      namespaces.flatMap(({ pattern, keys }) =>
        keys.flatMap(({ type, ...counts }) =>
          Object.entries(counts).map(([form, value]) => ({
            labels: { namespace: pattern, type, form },
            value,
          })),
        ),
      ),
    ),
    gauge('namespace_bytes', 'Memory that the packed entries take', byNamespace('bytes')),
    gauge(
      'namespace_plain_bytes',
      'Estimate of what they would take as plain keys',
      byNamespace('plainBytes'),
    ),
    gauge('namespace_ratio', 'Plain bytes over packed bytes', byNamespace('ratio')),
    gauge(
      'direct_clients',
      'Clients that run commands on keys past the proxy',
      single(status.directClients.count),
    ),
    gauge('set_aside', 'Hidden values and unreachable big keys that are kept for you to decide on', [
      { labels: { kind: 'value' }, value: status.setAside.values },
      { labels: { kind: 'big_key' }, value: status.setAside.bigKeys },
    ]),
    gauge(
      'compaction_progress_ratio',
      'How far the running phase of compaction is',
      single(background && Math.min(1, background.done / Math.max(background.total, 1))),
    ),
  ];
}

/** The Prometheus text format. Without a status, the figures that come from Redis are left out. */
export function renderMetrics(state: State, snapshot: Snapshot): Promise<string> {
  const { isReady, status } = state;
  const metrics = [
    gauge('ready', '1 while the proxy can serve clients', single(isReady ? 1 : 0)),
    noticeMetric(state),
    ...trafficMetrics(snapshot),
    latencyMetric(snapshot.latency),
    ...(status ? storageMetrics(status) : []),
  ];
  return AggregatorRegistry.aggregate([
    metrics.map((metric) => ({ ...metric, aggregator: 'sum' })),
  ]).metrics();
}
