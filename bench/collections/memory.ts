import { forecastOf, onNew } from '../applications/measure.js';
import { assertSameValues } from '../support/compare.js';
import { type Command, type Exchange, generate, stream } from '../support/connection.js';
import { random, randomUnit } from '../support/data.js';
import { against, figure, forecastCell, progress, type Report, type Row, times } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { compact, FAST_CRON, settledMemory, startSingle, throughShardlet } from '../support/upstream.js';
import { measure, type Trial } from '../traffic/measure.js';
import type { Request } from '../traffic/open-loop.js';
import { setUp } from '../traffic/stand.js';
import { type Collection, creationsOf, WORKLOADS, type Workload } from './data.js';
import { type MadeUpKey, startPair } from './made-up.js';

/** All collections are written at once. At this rate a leaderboard has no part that stays idle for long. */
const DEFAULTS = { rate: 500, warmUp: 30, duration: 15 };
const MAX_BOARD_BYTES_UNDER_WRITES = 40;
const HUGE = { name: 'ten-million', entries: 10_000_000 };

type Case = Workload & Collection & { creations: Command[] };

/** Bytes in all. */
interface AtRest {
  plain: number;
  packed: number;
  forecast: number;
}

function measureAtRest({ name, type, creations }: Case): Promise<AtRest> {
  const writes = creations.map((command): Exchange => [command]);
  return onNew(startSingle(FAST_CRON), async (redis, growth) => {
    const oracle = await startSingle();
    await Promise.all([redis, oracle].map(({ port }) => stream(port, writes)));
    // A sorted set finishes rehashing only as it is used.
    if (type === 'zset') await stream(redis.port, writes);
    const [plain, forecast] = [(await growth()).used, await forecastOf(redis)];
    await compact(redis, [name]);
    const packed = (await growth()).used;
    await throughShardlet(redis, [name], (port) => assertSameValues(oracle.port, port, [name]));
    await oracle.stop();
    return { plain, packed, forecast };
  });
}

/** The writes keep the collection as large as it was. */
function writeAt({ name, use, entries, entryAt }: Case, number: number): Command {
  if (use === 'rank')
    return ['ZINCRBY', name, String(1 + (random(number, 1) % 100)), entryAt(random(number) % entries)[1]];
  if (number % 2 === 0)
    return [use === 'schedule' ? 'ZADD' : 'RPUSH', name, ...entryAt(entries + number / 2)];
  if (use === 'log') return ['LTRIM', name, String(-entries), '-1'];
  return [use === 'schedule' ? 'ZPOPMIN' : 'LPOP', name];
}

async function trialOf(each: Case, { rate, warmUp, duration }: typeof DEFAULTS): Promise<Trial> {
  const { name, creations } = each;
  const requestAt = (number: number): Request => ({
    dueMs: ((number + randomUnit(number)) * 1000) / rate,
    command: writeAt(each, number),
    client: 0,
    isWrite: true,
  });
  const stand = await setUp({ through: 'shardlet', isCluster: false, namespaces: [name], creations });
  return {
    name,
    stand,
    requests: [...generate(rate * (warmUp + duration), requestAt)],
    warmUpMs: warmUp * 1000,
  };
}

function cellsAtRest({ plain, packed, forecast }: AtRest, entries: number, target: Workload['target']): Row {
  const most = target(plain / entries);
  return {
    Entries: figure(entries),
    Plain: figure(plain / entries),
    'At rest': against(figure(packed / entries), packed / entries <= most, figure(most)),
    'Smaller than plain': times(plain / packed),
    Forecast: forecastCell(forecast / entries, packed / entries),
  };
}

/** At this size an empty server's own memory is too little to count. */
async function hugeRow(key: MadeUpKey, like: Workload, settings: Settings): Promise<Row> {
  const entries = scaled(HUGE.entries, settings);
  const pair = await startPair(key, entries, settings);
  const [plain, packed] = await Promise.all([pair.plain, pair.packed].map(settledMemory));
  const forecast = await forecastOf(pair.plain);
  await Promise.all([pair.plain.stop(), pair.packed.stop()]);
  const cells = cellsAtRest({ plain, packed, forecast }, entries, like.target);
  return { Workload: `made-up ${key}`, Type: like.type, ...cells };
}

async function run(settings: Settings, report: Report): Promise<void> {
  const cases = Object.entries(WORKLOADS)
    .filter(([name]) => settings.wants(name))
    .map(([name, workload]): Case => {
      const { entries, entryAt } = workload.build();
      // Real data never grows past its real size.
      const collection = {
        name,
        type: workload.type,
        entries: Math.min(entries, scaled(entries, settings)),
        entryAt,
      };
      return { ...workload, ...collection, creations: creationsOf(collection) };
    });
  const atRest: AtRest[] = [];
  for (const each of cases) {
    atRest.push(await measureAtRest(each));
    progress(`${each.name}: ${figure(atRest[atRest.length - 1].packed / each.entries)} bytes an entry`);
  }
  const timing = { ...DEFAULTS, ...settings };
  const trials = await Promise.all(cases.map((each) => trialOf(each, timing)));
  const underWrites = await measure(trials, { together: true });

  const rows = cases.map(({ name, type, use, entries, target }, at): Row => {
    const busy = Math.max(...underWrites[at].bytes) / entries;
    const mostBusy = use === 'rank' ? MAX_BOARD_BYTES_UNDER_WRITES : Number.POSITIVE_INFINITY;
    return {
      Workload: name,
      Type: type,
      ...cellsAtRest(atRest[at], entries, target),
      [`Under ${figure(timing.rate)} writes a second`]: against(
        figure(busy),
        busy <= mostBusy,
        String(mostBusy),
      ),
    };
  });
  report.table('Bytes an entry', rows);
}

async function runHuge(settings: Settings, report: Report): Promise<void> {
  report.table('Bytes an entry', [
    await hugeRow('board', WORKLOADS['board-places'], settings),
    await hugeRow('queue', WORKLOADS.queue, settings),
  ]);
}

export const collections: Section = { cases: Object.keys(WORKLOADS), run };
export const hugeCollections: Section = { cases: [HUGE.name], longCases: [HUGE.name], run: runHuge };
