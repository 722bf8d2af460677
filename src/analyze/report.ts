import { sumOf } from '../common/arrays.js';
import { bytesOfText } from '../common/bytes.js';
import { formatBytes, formatCount } from '../common/format.js';
import type { Storage } from '../format/sizes.js';
import { columns, printable } from '../maintenance/display.js';
import type { Analysis } from './analyze.js';
import type { Reason } from './forecast.js';
import type { PatternReport } from './totals.js';

const REASONS: Record<Reason, string> = {
  type: 'streams and module types',
  large: 'too large for a record',
  incompressible: 'values that do not compress',
  brief: 'under a minute to live',
  eviction: 'the eviction policy could take a big collection in part',
  slots: 'too few keys in a slot to pay for a store',
  little: 'packing would save too little',
  packed: 'already packed',
};

const VERDICTS: Record<PatternReport['verdict'], string> = {
  pack: 'pack',
  leave: 'not worth it',
  packed: 'in use',
};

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
      VERDICTS[one.verdict],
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

export function describeAnalysis(analysis: Analysis, config: string): string {
  const advice = analysis.patterns.some(({ verdict }) => verdict !== 'leave')
    ? [...SAFE_ORDER, config.trimEnd()]
    : ['Nothing here is worth packing.'];
  return [tableOf(analysis), reasonsOf(analysis.patterns), analysis.notes, advice]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'))
    .join('\n\n');
}
