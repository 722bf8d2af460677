import { sumOf } from '../common/arrays.js';
import { bytesOfText } from '../common/bytes.js';
import { formatBytes, formatCount, formatRate } from '../common/format.js';
import type { Storage } from '../format/sizes.js';
import { columns, printable } from '../maintenance/display.js';
import type { Analysis } from './analyze.js';
import type { CpuForecast, Objection } from './cost.js';
import type { Reason } from './forecast.js';
import type { PatternReport } from './totals.js';

const REASONS: Record<Reason, string> = {
  type: 'streams and module types are not supported',
  large: 'too large to pack',
  incompressible: 'values that do not compress',
  brief: 'under a minute to live',
  eviction: 'the eviction policy could take a big collection in part',
  slots: 'too few keys in a slot to gain from packing',
  little: 'packing would save too little',
  packed: 'already packed',
};

const VERDICTS: Record<PatternReport['verdict'], string> = {
  pack: 'pack',
  leave: 'not worth it',
  packed: 'in use',
};

const OBJECTIONS: Record<Objection, string> = {
  saving: 'it would save less than a tenth of the memory',
  cpu: 'Redis runs commands on one core, and would be left with too little of it',
  busy: 'nearly all keys are written so often that they would stay plain',
};

function verdictOf({ verdict, staysPlain }: PatternReport): string {
  return verdict === 'leave' && staysPlain[0]?.reason === 'type' ? 'not supported' : VERDICTS[verdict];
}

function nameOf({ pattern }: PatternReport): string {
  return printable(bytesOfText(pattern));
}

function figures(keys: number | undefined, bytes: number, projected: number): string[] {
  const saved = bytes > projected ? `${Math.floor(100 * (1 - projected / bytes))}%` : '';
  return [keys === undefined ? '' : formatCount(keys), formatBytes(bytes), formatBytes(projected), saved];
}

function tableOf({ patterns, other, packed, keys, usedBytes, projectedBytes }: Analysis): string[] {
  const unchanged = (name: string, amount: Storage): string[][] =>
    amount.keys > 0 ? [[name, '', '', ...figures(amount.keys, amount.bytes, amount.bytes)]] : [];
  const ownBytes = (total: number, bytesOf: (pattern: PatternReport) => number): number =>
    Math.max(0, total - other.bytes - packed.bytes - sumOf(patterns, bytesOf));
  const own = [
    ownBytes(usedBytes, (one) => one.bytes),
    ownBytes(projectedBytes, (one) => one.projectedBytes),
  ];
  const rows = [
    ['Pattern', 'Type', 'Verdict', 'Keys', 'Now', 'Projected', 'Saved'],
    ...patterns.map((one) => [
      nameOf(one),
      printable(one.types.join(', ')),
      verdictOf(one),
      ...figures(one.keys, one.bytes, one.projectedBytes),
    ]),
    ...unchanged('(other keys)', other),
    ...unchanged('(already packed)', packed),
    ['(Redis itself)', '', '', ...figures(undefined, own[0], own[1])],
    ['Total', '', '', ...figures(keys, usedBytes, projectedBytes)],
  ];
  return columns(rows, 3);
}

function reasonsOf(patterns: PatternReport[]): string[] {
  const rows = patterns.flatMap((pattern) =>
    pattern.staysPlain.map(({ reason, keys, bytes }) => [
      `  ${nameOf(pattern)}`,
      REASONS[reason],
      `${formatCount(keys)} ${keys === 1 ? 'key' : 'keys'}`,
      formatBytes(bytes),
    ]),
  );
  return rows.length > 0 ? ['What stays as it is:', ...columns(rows, 2)] : [];
}

const SAFE_ORDER = [
  '# Save this as config.yaml. Only a proxy can read packed keys, so move the clients first:',
  '# 1. Run "shardlet serve" with the patterns below commented out.',
  '# 2. Point every client at the proxy, cron jobs and scripts too.',
  '# 3. Put the patterns back, and send the proxy a SIGHUP.',
];

function percent(share: number): string {
  return `${formatRate(100 * share)}%`;
}

function costOf(cpu: CpuForecast): string[] {
  const { cores, projectedCores, projectedBusiest } = cpu;
  const period = cpu.isWatched
    ? `the last ${cpu.seconds} seconds`
    : 'the time since it started, as it is quiet now';
  const busiest =
    projectedBusiest < 0.99 * projectedCores
      ? ` The busiest primary would use ${percent(projectedBusiest)}.`
      : '';
  return [
    `Redis's CPU would go from ${percent(cores)} of a core to about ${percent(projectedCores)}, ` +
      `which is ${(projectedCores / cores).toFixed(1)} times as much.${busiest}`,
    `That is for the traffic of ${period}: ${formatRate(cpu.commandsPerSecond)} commands a second, ` +
      `of which ${percent(cpu.writeShare)} write.`,
  ];
}

export function describeAnalysis(analysis: Analysis, config: string): string {
  const { patterns, cpu, notWorthIt, notes } = analysis;
  const advice = [
    cpu ? costOf(cpu) : [],
    notWorthIt ? [`Shardlet is not worth it here: ${OBJECTIONS[notWorthIt]}.`] : [],
    [...SAFE_ORDER, config.trimEnd()],
  ];
  const hasWork = patterns.some(({ verdict }) => verdict !== 'leave');
  return [
    tableOf(analysis),
    reasonsOf(patterns),
    notes,
    ...(hasWork ? advice : [['Nothing here is worth packing.']]),
  ]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'))
    .join('\n\n');
}
