// Redis's CPU for the common commands of a big list or sorted set, while the parts that they reach are in use.
import { assertSameReplies, type Command, type Exchange, generate, stream } from '../support/connection.js';
import { assertPacked, direct, shardlet } from '../support/contenders.js';
import { random } from '../support/data.js';
import { pin } from '../support/machine.js';
import { race, resultOf, warmUp } from '../support/race.js';
import { replay, traceOf } from '../support/replay.js';
import { atMost, figure, progress, type Report, type Row } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { compact, startSingle } from '../support/upstream.js';

const SIZES = { 'size-100k': 100_000, 'size-10m': 10_000_000 };
const ENTRIES_A_WRITE = 1000;
/** The players who are online. They are spread over the whole board, whatever its size. */
const ACTIVE_MEMBERS = 1000;
const TRACE_OPERATIONS = 20_000;
const CHECKED_OPERATIONS = 20;
const MAX_REDIS_CPU = 5;
const MAX_GROWTH = 1.5;
const KEYS = ['board', 'queue'];

const LOADS = [
  { name: 'alone', connections: 1, depth: 1 },
  { name: 'at depth 16', connections: 50, depth: 16 },
];

const member = (at: number): string => `player:${random(at, 1) % ACTIVE_MEMBERS}`;
const task = (id: number): string => `{"task":"resize","image":${random(id, 2) % 1e7}}`;

/** The commands of one operation. Each leaves its key as large as it was. */
const OPERATIONS: Record<string, (at: number, entries: number) => Command[]> = {
  ZINCRBY: (at) => [['ZINCRBY', 'board', String((random(at) % 21) - 10), member(at)]],
  'ZREM, ZADD': (at) => [
    ['ZREM', 'board', member(at)],
    ['ZADD', 'board', scoreOf(random(at, 1) % ACTIVE_MEMBERS), member(at)],
  ],
  ZSCORE: (at) => [['ZSCORE', 'board', member(at)]],
  ZREVRANK: (at) => [['ZREVRANK', 'board', member(at)]],
  'ZREVRANGE of 10': () => [['ZREVRANGE', 'board', '0', '9', 'WITHSCORES']],
  'LPUSH, LPOP': (at) => [
    ['LPUSH', 'queue', task(at)],
    ['LPOP', 'queue'],
  ],
  'LRANGE of 10': () => [['LRANGE', 'queue', '0', '9']],
  LLEN: () => [['LLEN', 'queue']],
  'LPUSH, LTRIM': (at, entries) => [
    ['LPUSH', 'queue', task(at)],
    ['LTRIM', 'queue', '0', String(entries - 1)],
  ],
  'LPUSH, RPOP': (at) => [
    ['LPUSH', 'queue', task(at)],
    ['RPOP', 'queue'],
  ],
};

function scoreOf(id: number): string {
  return String(random(id, 3) % 1e6);
}

function* fill(entries: number): Generator<Exchange> {
  for (let first = 0; first < entries; first += ENTRIES_A_WRITE) {
    const ids = [...generate(Math.min(ENTRIES_A_WRITE, entries - first), (at) => first + at)];
    yield [['ZADD', 'board', ...ids.flatMap((id) => [scoreOf(id), `player:${id}`])]];
    yield [['RPUSH', 'queue', ...ids.map(task)]];
  }
}

/** For each operation and each load: Redis's CPU through Shardlet, over that of a plain Redis with no proxy. */
async function ratiosAt(entries: number, settings: Settings): Promise<number[][]> {
  await pin(process.pid, 'all');
  const [plain, packed] = [await startSingle(), await startSingle()];
  await Promise.all([plain, packed].map(({ port }) => stream(port, fill(entries))));
  await compact(packed, KEYS);
  await assertPacked(packed, KEYS);
  progress(`filled ${figure(entries)} entries`);
  for (const { pid } of [process, ...plain.primaries, ...packed.primaries]) await pin(pid, 'redis');
  const contenders = [direct(plain), await shardlet('Shardlet', packed, KEYS)] as const;
  const operations = Object.values(OPERATIONS);
  // Before any race, in which the two sides get different numbers of writes.
  for (const operation of operations) {
    const commands = [...generate(CHECKED_OPERATIONS, (at) => operation(at, entries))].flat();
    await assertSameReplies(plain.port, contenders[1].port, commands);
  }

  const ratios: number[][] = [];
  for (const operation of operations) {
    const trace = traceOf(generate(TRACE_OPERATIONS, (at) => operation(at, entries)));
    await warmUp(replay(contenders[1].port, trace, LOADS[1].connections, LOADS[1].depth), settings);
    const ofLoads: number[] = [];
    for (const { connections, depth } of LOADS) {
      const results = await race(
        [...contenders],
        ({ port }) => replay(port, trace, connections, depth),
        settings,
      );
      const [base, ours] = contenders.map((contender) => resultOf(results, contender).redisCpu);
      ofLoads.push(ours / base);
    }
    ratios.push(ofLoads);
  }
  for (const server of [contenders[1], plain, packed]) await server.stop();
  return ratios;
}

async function run(settings: Settings, report: Report): Promise<void> {
  // CPU time varies less than throughput, so shorter runs will do.
  const brisk = { ...settings, seconds: settings.seconds / 2 };
  const sizes: { entries: number; ratios: number[][] }[] = [];
  for (const [, size] of Object.entries(SIZES).filter(([name]) => settings.wants(name))) {
    const entries = scaled(size, settings);
    sizes.push({ entries, ratios: await ratiosAt(entries, brisk) });
  }
  const rows = Object.keys(OPERATIONS).map((name, operation) => {
    const row: Row = { Commands: name };
    for (const [load, { name: how }] of LOADS.entries()) {
      const [small, large] = sizes.map(({ ratios }) => ratios[operation][load]);
      for (const { entries, ratios } of sizes)
        row[`${figure(entries)}, ${how}`] = atMost(ratios[operation][load], MAX_REDIS_CPU);
      if (large) row[`Growth, ${how}`] = atMost(large / small, MAX_GROWTH);
    }
    return row;
  });
  report.table("Redis's CPU against plain, by the number of entries", rows);
}

export const collectionsSpeed: Section = { cases: Object.keys(SIZES), longCases: ['size-10m'], run };
