// Finding and deleting keys by pattern, as caches, exporters and key browsers do.
import { isDeepStrictEqual } from 'node:util';
import type { Bytes } from '../../src/common/bytes.js';
import { Failure } from '../../src/common/failure.js';
import { type Command, Connection, type Exchange, scan, stream } from '../support/connection.js';
import { direct, shardlet } from '../support/contenders.js';
import { cpuMicroseconds } from '../support/machine.js';
import { type Contender, median } from '../support/race.js';
import { atMost, figure, progress, type Report, type Row } from '../support/report.js';
import type { Settings } from '../support/section.js';
import { compact, startSingle } from '../support/upstream.js';
import { realKeys } from '../traffic/keys.js';

/** Of the steady load's keys. */
const SHARE_OF_KEYS = 0.5;
const MAX_REDIS_CPU = 4;

/** SCAN's options in each round. Deleting comes last, and takes other keys in each round. */
const CASES: Record<string, { options(round: number): Command; deletes?: boolean }> = {
  'scan-all': { options: () => ['COUNT', '1000'] },
  'scan-prefix': { options: () => ['MATCH', 'app:place:*', 'COUNT', '1000'] },
  'scan-anywhere': { options: () => ['MATCH', '*:*77*', 'COUNT', '1000'] },
  'scan-default-count': { options: () => ['MATCH', 'app:doc:css.*'] },
  'scan-type': { options: () => ['TYPE', 'list', 'COUNT', '1000'] },
  'scan-delete': { options: (round) => ['MATCH', `app:*${round % 10}`, 'COUNT', '1000'], deletes: true },
};

export const PATTERN_CASES = Object.keys(CASES);

/** One whole scan: the keys that it found, and the milliseconds of Redis's CPU that it took. */
function pass({ port, upstream }: Contender, options: Command, deletes = false): Promise<[Bytes[], number]> {
  const pids = upstream.primaries.map(({ pid }) => pid);
  return Connection.use(port, async (connection) => {
    const [found, before] = [new Set<Bytes>(), cpuMicroseconds(pids)];
    for await (const page of scan(connection, ['SCAN'], options)) {
      for (const key of page) found.add(key);
      if (deletes && page.length > 0) await connection.pipeline(page.map((key) => ['DEL', key]));
    }
    const ms = (cpuMicroseconds(pids) - before) / 1000;
    return [[...found].sort(), ms];
  });
}

export async function patterns(settings: Settings, report: Report): Promise<void> {
  const names = PATTERN_CASES.filter(settings.wants);
  if (names.length === 0) return;
  const keys = realKeys(SHARE_OF_KEYS * settings.scale);
  const namespaces = [...new Set(keys.map(({ family }) => `${family.prefix}*`))];
  const writes = keys.map((key): Exchange => [key.creation()]);
  const [plain, packed] = [await startSingle(), await startSingle()];
  await Promise.all([plain, packed].map(({ port }) => stream(port, writes)));
  await compact(packed, namespaces);
  const proxy = await shardlet('Shardlet', packed, namespaces);

  const rows: Row[] = [];
  for (const name of names) {
    const { options, deletes } = CASES[name];
    const [plainMs, packedMs]: number[][] = [[], []];
    let count = 0;
    for (let round = 0; round < settings.rounds; round++) {
      const [expected, base] = await pass(direct(plain), options(round), deletes);
      const [found, ours] = await pass(proxy, options(round), deletes);
      if (!isDeepStrictEqual(found, expected))
        throw new Failure(`${name} found ${found.length} keys, and plain Redis ${expected.length}`);
      plainMs.push(base);
      packedMs.push(ours);
      count = found.length;
    }
    rows.push({
      Case: name,
      Options: `\`${options(0).join(' ')}\``,
      Found: figure(count),
      'Redis ms when plain': figure(median(plainMs)),
      'Redis ms': figure(median(packedMs)),
      'Redis CPU': atMost(median(packedMs) / median(plainMs), MAX_REDIS_CPU),
    });
    progress(name);
  }
  for (const server of [proxy, plain, packed]) await server.stop();
  report.table(`A whole \`SCAN\` of ${figure(keys.length)} keys`, rows);
}
