// A whole server, set up as a user would: with the namespaces that `analyze` names, and then compacted.
import { sumOf, thinned } from '../../src/common/arrays.js';
import type { Bytes } from '../../src/common/bytes.js';
import { scratchDir } from '../../test/support/scratch.js';
import { type Footprint, footprintOf } from '../applications/measure.js';
import { assertSameValues } from '../support/compare.js';
import { ask, type Exchange, stream } from '../support/connection.js';
import {
  atLeast,
  figure,
  forecastCell,
  megabytes,
  progress,
  type Report,
  type Row,
  times,
} from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import {
  analysisOf,
  compact,
  FAST_CRON,
  type SingleUpstream,
  startSingle,
  throughShardlet,
} from '../support/upstream.js';
import { PARTS } from './parts.js';

const MIN_SMALLER = 3;
const CHECKED_KEYS_A_PART = 500;

/** Lends a new server that has loaded a snapshot of this one. */
async function onCopy<T>(
  redis: SingleUpstream,
  dir: string,
  work: (copy: SingleUpstream) => Promise<T>,
): Promise<T> {
  await ask(redis.port, 'SAVE');
  const copy = await startSingle([...FAST_CRON, '--dir', dir]);
  return work(copy).finally(copy.stop);
}

async function run(settings: Settings, report: Report): Promise<void> {
  const dir = scratchDir();
  const redis = await startSingle([...FAST_CRON, '--dir', dir]);
  const [parts, checked]: [Row[], Bytes[]] = [[], []];
  let plain = await footprintOf(redis);
  for (const part of PARTS) {
    const count = scaled(part.count, settings);
    const writes = Array.from(part.writes(count), (command): Exchange => [command]);
    await stream(redis.port, writes);
    checked.push(...thinned([...new Set(writes.map(([[, key]]) => key))], CHECKED_KEYS_A_PART));
    const before = plain.used;
    plain = await footprintOf(redis);
    parts.push({ Part: part.name, 'Keys or entries': figure(count), Plain: megabytes(plain.used - before) });
    progress(part.name);
  }
  report.table('What the shop holds', parts);

  const { patterns, projectedBytes } = await analysisOf(redis);
  const namespaces = patterns.filter(({ verdict }) => verdict === 'pack').map(({ pattern }) => pattern);
  const staying = patterns.flatMap(({ staysPlain }) => staysPlain);
  progress(
    `analyzed: ${patterns.map((one) => `${one.pattern} ${megabytes(one.projectedBytes)}`).join(', ')}`,
  );
  const [reloadedPlain, compacted] = await onCopy(redis, dir, async (oracle) => {
    const reloaded = await footprintOf(oracle);
    await compact(redis, namespaces);
    const footprint = await footprintOf(redis);
    progress(`compacted: ${megabytes(footprint.used)}, ${megabytes(footprint.resident)} resident`);
    await throughShardlet(redis, namespaces, async (port) => {
      await assertSameValues(oracle.port, port, checked);
      await stream(port, [[['DBSIZE'], await ask(oracle.port, 'DBSIZE')]]);
    });
    return [reloaded, footprint];
  });
  const reloaded = await onCopy(redis, dir, footprintOf);
  await redis.stop();

  const rowOf = (Server: string, now: Footprint, was?: Footprint, target?: number): Row => ({
    Server,
    '`used_memory`': megabytes(now.used),
    Resident: megabytes(now.resident),
    'Smaller, used': was ? atLeast(was.used / now.used, target) : '',
    'Smaller, resident': was ? times(was.resident / now.resident) : '',
  });
  report.table('The whole server', [
    rowOf('Plain', plain),
    rowOf('Compacted in place', compacted, plain, MIN_SMALLER),
    rowOf('Plain, after a restart', reloadedPlain),
    rowOf('Compacted, after a restart', reloaded, reloadedPlain),
  ]);
  report.text(
    `\`analyze\` chose ${namespaces.length} namespaces and expected ${forecastCell(projectedBytes / 1e6, compacted.used / 1e6)} MB, ` +
      `with ${megabytes(sumOf(staying, ({ bytes }) => bytes))} that stays plain.`,
  );
}

export const shop: Section = { cases: ['shop'], run };
