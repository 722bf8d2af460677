import {
  each,
  type Fill,
  filling,
  hashes,
  KEY,
  NAMESPACES,
  OUTSIDE,
  VALUE,
  valueFor,
} from '../speed/data.js';
import { type Command, generate, stream } from '../support/connection.js';
import { assertPacked, shardlet } from '../support/contenders.js';
import { ID, type Job, redisBenchmark, withId } from '../support/load.js';
import { pin } from '../support/machine.js';
import { race, rateCell, resultOf, warmUp } from '../support/race.js';
import { atMost, progress, type Report, type Row } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { compact, streamDirectly } from '../support/upstream.js';
import { startPrimaries } from './upstream.js';

/** Enough for compaction to pack nearly every slot. A run at a smaller scale measures mostly plain keys. */
const IDS = 400_000;
const RECORD_IDS = 150_000;
const BIG_IDS = 100_000;
const IDS_FOR_ADDING = 2_000_000_000;
const MAX_READ_CPU = 3.5;
const MAX_ADD_CPU = 6;
const LOAD = { connections: 50, depth: 16 };
const CHECKED_IDS = 100;

const set = (key: string): Command => ['SET', key, VALUE];

const hset = (key: string): Command => ['HSET', hashOf(key), ID, VALUE];

/** A big hash, in the namespace if the key is. */
function hashOf(key: string): string {
  return key.replace(ID, 'big');
}

/** A small hash, which is a record once it is packed. */
const recordOf = (key: string): string => key.replace(ID, `hash:${ID}`);

const fillRecords =
  (key: string): Fill =>
  (id) =>
    hashes(id).with(1, withId([recordOf(key)], id)[0]);

const CASES: Record<string, { command(key: string): Command; ids?: number; redisCpu?: number }> = {
  'cluster-get': { command: (key) => ['GET', key], redisCpu: MAX_READ_CPU },
  'cluster-hgetall': {
    command: (key) => ['HGETALL', recordOf(key)],
    ids: RECORD_IDS,
    redisCpu: MAX_READ_CPU,
  },
  'cluster-big-hget': { command: (key) => ['HGET', hashOf(key), ID], ids: BIG_IDS, redisCpu: MAX_READ_CPU },
  'cluster-big-hset': { command: hset, ids: BIG_IDS },
  'cluster-replace': { command: set },
  'cluster-add': { command: set, ids: IDS_FOR_ADDING, redisCpu: MAX_ADD_CPU },
};

/** Keys in a namespace against keys that the same proxy passes through. */
async function run(settings: Settings, report: Report): Promise<void> {
  const cases = Object.keys(CASES).filter(settings.wants);
  const ids = scaled(IDS, settings);
  const cluster = await startPrimaries();
  const data: [(key: string) => Fill, number][] = [
    [(key) => each(...set(key)), IDS],
    [(key) => each(...hset(key)), BIG_IDS],
    [fillRecords, cases.includes('cluster-hgetall') ? RECORD_IDS : 0],
  ];
  for (const [fillOf, count] of data) {
    const writes = [...filling([KEY, OUTSIDE].map(fillOf), scaled(count, settings))];
    await streamDirectly(cluster, () => writes);
  }
  await compact(cluster, NAMESPACES);
  if (ids >= IDS) await assertPacked(cluster, [...generate(CHECKED_IDS, (id) => withId([KEY], id)[0])]);

  for (const { pid } of [process, ...cluster.primaries]) await pin(pid, 'redis');
  const proxy = await shardlet('Shardlet', cluster, NAMESPACES);
  const contenders = [OUTSIDE, KEY].map((key) => ({ ...proxy, key }));
  await stream(
    proxy.port,
    generate(CHECKED_IDS, (id) => [withId(['GET', KEY], id), valueFor(id)]),
  );

  const rows: Row[] = [];
  for (const name of cases) {
    const { command, redisCpu, ids: atFullScale = IDS } = CASES[name];
    const drawn = Math.min(IDS_FOR_ADDING, scaled(atFullScale, settings));
    const jobOf = (key: string): Job =>
      redisBenchmark(proxy.port, { ...LOAD, ids: drawn, command: command(key) });
    await warmUp(jobOf(KEY), settings);
    const results = await race(contenders, ({ key }) => jobOf(key), settings);
    const [passed, packed] = contenders.map((contender) => resultOf(results, contender));
    rows.push({
      Case: name,
      'Ops/s passed through': rateCell(passed),
      'Ops/s in a namespace': rateCell(packed),
      'Redis CPU': atMost(packed.redisCpu / passed.redisCpu, redisCpu),
    });
    progress(name);
  }
  for (const server of [proxy, cluster]) await server.stop();
  report.table(`Speed on three primaries, ${LOAD.connections} connections at depth ${LOAD.depth}`, rows);
}

export const cluster: Section = { cases: Object.keys(CASES), run };
