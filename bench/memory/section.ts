import { writeFileSync } from 'node:fs';
import { DOCS, figure, progress, type Report, type Row, times, verdict } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { FAST_CRON, startSingle } from '../support/upstream.js';
import { type MemoryCase, NEVER_WORSE, REAL_DATA, WITH_TARGETS } from './cases.js';
import { drawChart } from './chart.js';
import {
  isEveryShardCompact,
  loadLibrary,
  measureByHand,
  measurePlain,
  measureShardlet,
  type ShardletMemory,
} from './measure.js';

const CASES = [...WITH_TARGETS, ...REAL_DATA, ...NEVER_WORSE];
const TARGET_MEAN = 2;
const NEVER_WORSE_FACTOR = 1.02;
const NEVER_WORSE_CONSTANT = 16 * 1024;

/** Sharding by hand is given whatever limits suit it. Shardlet runs on the stock ones. */
const RAISED_LIMITS = [
  ...['--hash-max-listpack-entries', '1024'],
  ...['--hash-max-listpack-value', '256'],
  ...['--set-max-intset-entries', '1024'],
];

export interface MemoryResult extends ShardletMemory {
  entries: number;
  plain: number;
  byHand?: number;
}

interface CaseResult extends MemoryResult {
  source: MemoryCase;
}

export function isNeverWorse({ plain, written, compacted }: MemoryResult): boolean {
  return Math.max(written.bytes, compacted.bytes) <= plain * NEVER_WORSE_FACTOR + NEVER_WORSE_CONSTANT;
}

export function memoryCells({ entries, plain, byHand, written, compacted }: MemoryResult): Row {
  return {
    Entries: figure(entries),
    Plain: figure(plain / entries),
    ...(byHand && { 'By hand': figure(byHand / entries) }),
    'Shardlet as written': figure(written.bytes / entries),
    'Shardlet compacted': figure(compacted.bytes / entries),
    'Smaller than plain': times(plain / compacted.bytes),
    ...(byHand && { 'Smaller than by hand': times(byHand / compacted.bytes) }),
  };
}

function rowOf(result: CaseResult): Row {
  const { name, target } = result.source;
  const bytes = result.compacted.bytes / result.entries;
  return {
    Workload: name,
    ...memoryCells(result),
    ...(target && { Target: `${target}: ${verdict(bytes <= target)}` }),
  };
}

function meanRow(results: CaseResult[]): Row[] {
  const logs = results.flatMap(({ byHand, compacted }) => (byHand ? Math.log(byHand / compacted.bytes) : []));
  // A mean of some rows says nothing about the target.
  if (results.length < WITH_TARGETS.length) return [];
  const mean = Math.exp(logs.reduce((sum, log) => sum + log) / logs.length);
  const Target = `${TARGET_MEAN}x: ${verdict(mean >= TARGET_MEAN)}`;
  return [{ Workload: '**Geometric mean**', 'Smaller than by hand': times(mean), Target }];
}

function encodingRow(result: CaseResult): Row {
  const { source, written, compacted } = result;
  return {
    Workload: source.name,
    'As written': `${figure(written.compact)} + ${written.loose}`,
    Compacted: `${figure(compacted.compact)} + ${compacted.loose}`,
    'Every shard compact': verdict(isEveryShardCompact(result)),
  };
}

function writeChart(results: CaseResult[]): void {
  const groups = results.flatMap(({ source, entries, plain, byHand, compacted }) =>
    byHand
      ? { name: source.name, values: [plain, byHand, compacted.bytes].map((bytes) => bytes / entries) }
      : [],
  );
  writeFileSync(new URL('memory.svg', DOCS), drawChart(groups));
}

async function run(settings: Settings, report: Report): Promise<void> {
  const servers = await Promise.all(
    [[], RAISED_LIMITS, []].map((args) => startSingle([...FAST_CRON, ...args])),
  );
  const [plainRedis, handRedis, shardletRedis] = servers;
  const library = await loadLibrary(shardletRedis);
  const results: CaseResult[] = [];
  for (const source of CASES.filter(({ name }) => settings.wants(name))) {
    const workload = source.build(scaled(source.entries, settings));
    const [plain, byHand, shardlet] = await Promise.all([
      measurePlain(plainRedis, workload),
      measureByHand(handRedis, workload),
      measureShardlet(shardletRedis, workload),
    ]);
    results.push({ source, entries: workload.entries, plain, byHand, ...shardlet });
    progress(`${source.name}: ${figure(shardlet.compacted.bytes / workload.entries)} bytes an entry`);
  }
  await Promise.all(servers.map((server) => server.stop()));

  const among = (group: MemoryCase[]): CaseResult[] => results.filter(({ source }) => group.includes(source));
  report.table('Bytes an entry', [...among(WITH_TARGETS).map(rowOf), ...meanRow(among(WITH_TARGETS))]);
  report.table('Real data sets with no target, bytes an entry', among(REAL_DATA).map(rowOf));
  report.table(
    'Never worse than plain, bytes an entry',
    among(NEVER_WORSE).map((result) => ({ ...rowOf(result), Target: verdict(isNeverWorse(result)) })),
  );
  report.table('Encodings: compact physical keys + shards that are hash tables', results.map(encodingRow));
  report.text(
    `Every value read back right. The function library takes ${figure(library / 1000)} kB more, once.`,
  );
  if (settings.write && settings.scale === 1) writeChart(results);
}

export const memory: Section = { cases: CASES.map(({ name }) => name), run };
