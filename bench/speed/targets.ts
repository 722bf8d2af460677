import { type Contender, type Results, resultOf } from '../support/race.js';
import { figure, megabytes, type Row, times, verdict } from '../support/report.js';
import type { Kind } from './cases.js';

export const DEPTHS = [1, 16, 128];

/** Against twemproxy, at each of DEPTHS. */
const THROUGHPUT: Record<Kind, number[]> = {
  'passed through': [0.95, 1.5, 3],
  'rewritten read': [0.9, 1.2, 2],
  'rewritten write': [0.85, 1, 1.5],
};
const REDIS_CPU = 2;
const LATENCY = 1.4;
const PROXY_CPU_OVER = { predixy: 1 / 2, twemproxy: 1 / 14 };
const RESIDENT_BYTES = 150e6;

export interface Field {
  twemproxy: Contender;
  predixy?: Contender;
  passing: Contender;
  rewriting: Contender;
}

/** One row of the throughput table, from a command's results at each of DEPTHS. */
export function throughputRow(name: string, kind: Kind, byDepth: Results[], field: Field): Row {
  const shardlet = kind === 'passed through' ? field.passing : field.rewriting;
  const row: Row = { Command: name, Path: kind };
  byDepth.forEach((results, place) => {
    const ratio = resultOf(results, shardlet).rate / resultOf(results, field.twemproxy).rate;
    const target = THROUGHPUT[kind][place];
    row[`Depth ${DEPTHS[place]}`] = `${times(ratio)} (${target}x: ${verdict(ratio >= target)})`;
  });
  if (shardlet === field.rewriting) {
    const results = byDepth[DEPTHS.indexOf(16)];
    const ratio = resultOf(results, shardlet).redisCpu / resultOf(results, field.twemproxy).redisCpu;
    row['Redis CPU at depth 16'] = `${times(ratio)} (${REDIS_CPU}x: ${verdict(ratio <= REDIS_CPU)})`;
  }
  return row;
}

function ceilingRow(
  Measure: string,
  value: number,
  ceiling: number,
  show: (value: number) => string,
  basis: string,
): Row {
  return {
    Measure,
    Shardlet: show(value),
    Target: `${show(ceiling)}${basis}`,
    Result: verdict(value <= ceiling),
  };
}

export function proxyCpuRow(name: string, byDepth: Results[], field: Field): Row {
  const cpu = (contender: Contender): number =>
    resultOf(byDepth[DEPTHS.indexOf(128)], contender).proxyCpu as number;
  const peer = field.predixy ? 'predixy' : 'twemproxy';
  return ceilingRow(
    `Proxy CPU a command, ${name} passed through at depth 128`,
    cpu(field.passing),
    cpu(field.predixy ?? field.twemproxy) * PROXY_CPU_OVER[peer],
    (value) => `${figure(value)} µs`,
    ` (${times(PROXY_CPU_OVER[peer])} ${peer}'s)`,
  );
}

export function latencyRows(oneConnection: Results, field: Field): Row[] {
  const p50 = (contender: Contender): number => (resultOf(oneConnection, contender).p50 as number) * 1000;
  return [field.passing, field.rewriting].map((shardlet) =>
    ceilingRow(
      `Median latency on one connection, ${shardlet.name}`,
      p50(shardlet),
      p50(field.twemproxy) * LATENCY,
      (value) => `${figure(value)} µs`,
      ` (${LATENCY}x twemproxy's)`,
    ),
  );
}

export function residentRow({ name }: Contender, bytes: number): Row {
  return ceilingRow(
    `Peak resident memory at 1,000 busy connections, ${name}`,
    bytes,
    RESIDENT_BYTES,
    megabytes,
    '',
  );
}
