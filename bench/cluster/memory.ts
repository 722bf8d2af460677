import { media } from '../memory/cases.js';
import { measurePlain, measureShardlet } from '../memory/measure.js';
import { neverWorseCells } from '../memory/section.js';
import { progress, type Report, type Row, times } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { FAST_CRON, loadLibrary } from '../support/upstream.js';
import { startPrimaries } from './upstream.js';

const SIZES = { 'size-20k': 20_000, 'size-200k': 200_000, 'size-1m': 1e6, 'size-5m': 5e6 };
const SLOTS = 16_384;

async function run(settings: Settings, report: Report): Promise<void> {
  const sizes = Object.entries(SIZES).filter(([name]) => settings.wants(name));
  const [plainCluster, packedCluster] = await Promise.all([
    startPrimaries(FAST_CRON),
    startPrimaries(FAST_CRON),
  ]);
  await loadLibrary(packedCluster);
  const rows: Row[] = [];
  for (const [name, size] of sizes) {
    const entries = scaled(size, settings);
    const [plain, shardlet] = await Promise.all([
      measurePlain(plainCluster, media(entries)),
      measureShardlet(packedCluster, media(entries)),
    ]);
    rows.push({
      'Keys a slot': (entries / SLOTS).toFixed(1),
      ...neverWorseCells({ entries, plain, ...shardlet }),
      'Smaller than plain': times(plain / shardlet.compacted),
    });
    progress(name);
  }
  await Promise.all([plainCluster.stop(), packedCluster.stop()]);
  report.table('The media workload on three primaries, bytes a key', rows);
}

export const clusterMemory: Section = { cases: Object.keys(SIZES), longCases: ['size-5m'], run };
