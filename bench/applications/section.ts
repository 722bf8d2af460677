import { writeFileSync } from 'node:fs';
import { startPrimaries } from '../cluster/upstream.js';
import {
  atLeast,
  DOCS,
  figure,
  forecastCell,
  geometricMean,
  megabytes,
  progress,
  type Report,
  type Row,
  TOLERATED_LOSS,
  times,
} from '../support/report.js';
import type { Section, Settings } from '../support/section.js';
import { FAST_CRON } from '../support/upstream.js';
import { drawChart } from './chart.js';
import { type KeyFamily, keyCount } from './family.js';
import { type Footprint, measureByHand, measureExisting, measureLoaded } from './measure.js';
import { measureServe, SCENARIOS } from './serve.js';
import { APPLICATIONS, applications, UNTUNED, untuned } from './workloads.js';

/** Times smaller than plain, as a geometric mean. */
const MEANS = { applications: 11.7, untuned: 7.1 };
/** So many copies of the applications are just over a million keys. */
const CLUSTER_COPIES = [1, 2, 3];

const SERVE_CASES = Object.keys(SCENARIOS);
const LONG_CASES = ['star', ...SERVE_CASES, 'million'];
const TOGETHER_CASES = ['together', ...LONG_CASES];

/** Bytes a key. */
interface Result {
  name: string;
  family: KeyFamily;
  plain: number;
  byHand: number;
  shardlet: number;
  forecast: number;
}

async function measureEach(families: Record<string, KeyFamily>, { wants }: Settings): Promise<Result[]> {
  const results: Result[] = [];
  for (const [name, family] of Object.entries(families).filter(([name]) => wants(name))) {
    const [{ plain, compacted, forecast }, hand] = await Promise.all([
      measureExisting([family]),
      measureByHand(family),
    ]);
    const keys = family.rows.length;
    results.push({
      name,
      family,
      plain: plain.used / keys,
      byHand: hand / keys,
      shardlet: compacted.used / keys,
      forecast: forecast / keys,
    });
    progress(`${name}: ${figure(compacted.used / keys)} bytes a key`);
  }
  return results;
}

function ratioCells(results: Result[], target?: number): Row {
  const mean = (column: 'plain' | 'byHand'): number =>
    geometricMean(results.map((result) => result[column] / result.shardlet));
  return {
    'Smaller than plain': atLeast(mean('plain'), target && target * (1 - TOLERATED_LOSS)),
    'Smaller than by hand': times(mean('byHand')),
  };
}

/** A mean of some rows says nothing about the target, so it comes only with all of them. */
function rowsOf(results: Result[], names: string[], mean: number): Row[] {
  const rows: Row[] = results.map((result) => ({
    Workload: result.name,
    Type: result.family.type,
    Keys: figure(result.family.rows.length),
    Plain: figure(result.plain),
    'By hand': figure(result.byHand),
    Shardlet: figure(result.shardlet),
    ...ratioCells([result]),
    Forecast: forecastCell(result.forecast, result.shardlet),
  }));
  if (results.length === names.length)
    rows.push({ Workload: '**Geometric mean**', ...ratioCells(results, mean) });
  return rows;
}

function footprintRow(Data: string, { used, resident }: Footprint, Compared = ''): Row {
  return { Data, '`used_memory`': megabytes(used), Resident: megabytes(resident), Compared };
}

async function millionRows(families: KeyFamily[]): Promise<Row[]> {
  const copies = families.map(
    (family): KeyFamily => ({
      ...family,
      rows: CLUSTER_COPIES.flatMap((copy) =>
        family.rows.map(([id, value]): KeyFamily['rows'][number] => [`${copy}${id}`, value]),
      ),
    }),
  );
  const [single, cluster] = await Promise.all([
    measureLoaded(copies),
    measureLoaded(copies, undefined, startPrimaries(FAST_CRON)),
  ]);
  return [
    footprintRow(`${figure(keyCount(copies))} keys on one server`, single),
    footprintRow('The same on three primaries', cluster, `${times(cluster.used / single.used)} one server`),
  ];
}

/** All the applications in one Redis. */
async function together(families: KeyFamily[], { wants }: Settings, report: Report): Promise<void> {
  const rows: Row[] = [];
  const served: Row[] = [];
  if (wants('together')) {
    const { plain, compacted, forecast, pipeSeconds, compactSeconds } = await measureExisting(families);
    const time = times(compactSeconds / pipeSeconds);
    rows.push(
      footprintRow('Plain', plain, `\`redis-cli --pipe\` takes ${figure(pipeSeconds)} s`),
      footprintRow(
        'Compacted in place',
        compacted,
        `\`compact\` takes ${time} as long; \`analyze\` expected ${megabytes(forecast)}`,
      ),
    );
    progress('compacted in place');
  }
  if (['together', 'star', ...SERVE_CASES].some(wants)) {
    const loaded = await measureLoaded(families);
    rows.push(footprintRow('Loaded through the proxy, and compacted', loaded));
    progress('loaded through the proxy');
    if (wants('star')) {
      const star = await measureLoaded(families, ['*']);
      rows.push(
        footprintRow('The same under `"*"`', star, `${times(star.used / loaded.used)} a pattern each`),
      );
    }
    for (const name of SERVE_CASES.filter(wants)) {
      served.push(await measureServe(name, families, loaded.used));
      progress(name);
    }
  }
  if (wants('million')) rows.push(...(await millionRows(families)));
  report.table('All in one Redis', rows);
  report.table('`serve` alone, within a minute', served);
}

async function run(settings: Settings, report: Report): Promise<void> {
  const { scale, wants, write } = settings;
  const families = [...APPLICATIONS, ...TOGETHER_CASES].some(wants) ? applications(scale) : {};
  const results = await measureEach(families, settings);
  report.table('Bytes a key', rowsOf(results, APPLICATIONS, MEANS.applications));
  const others = await measureEach(UNTUNED.some(wants) ? untuned(scale) : {}, settings);
  report.table('Real data that nothing was tuned to, bytes a key', rowsOf(others, UNTUNED, MEANS.untuned));
  await together(Object.values(families), settings, report);
  report.text('Every value and expiry read back right.');
  if (write && scale === 1) {
    const groups = results.map(({ name, plain, byHand, shardlet }) => ({
      name,
      values: [plain, byHand, shardlet],
    }));
    writeFileSync(new URL('memory.svg', DOCS), drawChart(groups));
  }
}

export const applicationsSection: Section = {
  cases: [...APPLICATIONS, ...UNTUNED, ...TOGETHER_CASES],
  longCases: LONG_CASES,
  run,
};
