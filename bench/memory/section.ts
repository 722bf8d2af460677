import {
  against,
  atLeast,
  figure,
  geometricMean,
  progress,
  type Report,
  type Row,
  TOLERATED_LOSS,
  times,
} from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import {
  FAST_CRON,
  flush,
  loadLibrary,
  type SingleUpstream,
  startSingle,
  throughShardlet,
} from '../support/upstream.js';
import { CLASSIC, LONG_VALUES, type MemoryCase, NEVER_WORSE, REAL_DATA } from './cases.js';
import {
  measureBriefKeys,
  measureByHand,
  measurePlain,
  measureShardlet,
  type ShardletMemory,
} from './measure.js';

const CASES = [...CLASSIC, ...REAL_DATA, ...LONG_VALUES, ...NEVER_WORSE];
const BRIEF_CASE = 'one-second';
const BRIEF_KEYS = 10_000;
const MEAN_OVER_BY_HAND = 2.66;
const NEVER_WORSE_FACTOR = 1.02;
const NEVER_WORSE_CONSTANT = 16 * 1024;

/** Sharding by hand is given whatever limits suit it. Shardlet runs on the stock ones. */
const RAISED_LIMITS = [
  ...['--hash-max-listpack-entries', '1024'],
  ...['--hash-max-listpack-value', '256'],
  ...['--set-max-intset-entries', '1024'],
];

interface Measured extends ShardletMemory {
  entries: number;
  plain: number;
}

interface CaseResult extends Measured {
  source: MemoryCase;
  byHand?: number;
}

/** Neither state may be above plain. */
export function neverWorseCells({ entries, plain, written, compacted }: Measured): Row {
  const cell = (bytes: number): string =>
    against(
      figure(bytes / entries),
      bytes <= plain * NEVER_WORSE_FACTOR + NEVER_WORSE_CONSTANT,
      'never worse',
    );
  return {
    Entries: figure(entries),
    Plain: figure(plain / entries),
    'As written': cell(written),
    Compacted: cell(compacted),
  };
}

function rowOf({ source, entries, plain, byHand, compacted }: CaseResult): Row {
  return {
    Workload: source.name,
    Entries: figure(entries),
    Plain: figure(plain / entries),
    'By hand': byHand ? figure(byHand / entries) : '',
    Shardlet: figure(compacted / entries),
    'Smaller than plain': times(plain / compacted),
    'Smaller than by hand': byHand ? times(byHand / compacted) : '',
  };
}

function meanRow(results: CaseResult[]): Row[] {
  if (results.length < CLASSIC.length) return [];
  const mean = geometricMean(results.flatMap(({ byHand, compacted }) => (byHand ? byHand / compacted : [])));
  return [
    {
      Workload: '**Geometric mean**',
      'Smaller than by hand': atLeast(mean, MEAN_OVER_BY_HAND * (1 - TOLERATED_LOSS)),
    },
  ];
}

async function briefRow(
  plainRedis: SingleUpstream,
  shardletRedis: SingleUpstream,
  entries: number,
): Promise<Row> {
  await Promise.all([plainRedis, shardletRedis].map(flush));
  const [plain, written] = await throughShardlet(shardletRedis, ['brief:*'], (port) =>
    Promise.all([
      measureBriefKeys(plainRedis, plainRedis.port, entries),
      measureBriefKeys(shardletRedis, port, entries),
    ]),
  );
  return {
    Workload: BRIEF_CASE,
    ...neverWorseCells({ entries, plain, written, compacted: 0 }),
    Compacted: '',
  };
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
    progress(`${source.name}: ${figure(shardlet.compacted / workload.entries)} bytes an entry`);
  }
  const brief = settings.wants(BRIEF_CASE)
    ? [await briefRow(plainRedis, shardletRedis, scaled(BRIEF_KEYS, settings))]
    : [];
  await Promise.all(servers.map((server) => server.stop()));

  const among = (group: MemoryCase[]): CaseResult[] => results.filter(({ source }) => group.includes(source));
  report.table('Bytes an entry', [
    ...among(CLASSIC).map(rowOf),
    ...meanRow(among(CLASSIC)),
    ...among([...REAL_DATA, ...LONG_VALUES]).map(rowOf),
  ]);
  report.table('Never worse than plain, bytes an entry', [
    ...among(NEVER_WORSE).map((result) => ({ Workload: result.source.name, ...neverWorseCells(result) })),
    ...brief,
  ]);
  report.text(
    `Every value read back right. The function library takes ${figure(library / 1000)} kB more, once.`,
  );
}

export const memory: Section = { cases: [...CASES.map(({ name }) => name), BRIEF_CASE], run };
