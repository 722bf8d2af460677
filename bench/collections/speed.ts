// Redis's CPU for the common commands of a big list or sorted set, while the parts that they reach are in use.
import {
  ask,
  assertSameReplies,
  type Command,
  type Exchange,
  generate,
  stream,
} from '../support/connection.js';
import { assertPacked, direct, shardlet } from '../support/contenders.js';
import { random } from '../support/data.js';
import { pin } from '../support/machine.js';
import { race, resultOf, warmUp } from '../support/race.js';
import { replay, traceOf } from '../support/replay.js';
import { atMost, figure, progress, type Report, type Row } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { dataMemory, type SingleUpstream } from '../support/upstream.js';
import { type MadeUpKey, POINTS_A_RANK, player, scoreOf, startPair, task } from './made-up.js';

const SIZES = { 'size-100k': 100_000, 'size-10m': 10_000_000 };
/** The players who are online. They are spread over the whole board, whatever its size. */
const ACTIVE_MEMBERS = 500;
/** An increment passes up to this many players, so most take the member to another segment. */
const MOST_RANKS_PASSED = 200;
const TRACE_OPERATIONS = 10_000;
const MAX_REDIS_CPU = 5;
const MAX_GROWTH = 1.5;
const BALLAST_BYTES = 2 ** 28;
const USED_SHARE = 0.6;

const LOADS = [
  { name: 'One at a time', connections: 1, depth: 1 },
  { name: '50 connections at depth 16', connections: 50, depth: 16 },
];

type Operation = (at: number, entries: number) => Command[];

const idAt = (at: number): number => at % ACTIVE_MEMBERS;
const member = (at: number): string => player(idAt(at));
const pointsFor = (at: number): number => 1 + (random(idAt(at)) % (MOST_RANKS_PASSED * POINTS_A_RANK));

/** The commands of one operation. Each leaves its key as large as it was, and its players where they were. */
const OPERATIONS: Record<MadeUpKey, Record<string, Operation>> = {
  board: {
    ZINCRBY: (at) => [1, -1].map((sign) => ['ZINCRBY', 'board', String(sign * pointsFor(at)), member(at)]),
    'ZREM, ZADD': (at, entries) => [
      ['ZREM', 'board', member(at)],
      ['ZADD', 'board', scoreOf(idAt(at), entries), member(at)],
    ],
    ZSCORE: (at) => [['ZSCORE', 'board', member(at)]],
    ZREVRANK: (at) => [['ZREVRANK', 'board', member(at)]],
    'ZREVRANGE of 10': () => [['ZREVRANGE', 'board', '0', '9', 'WITHSCORES']],
  },
  queue: {
    'LPOP, LPUSH': (at) => [
      ['LPOP', 'queue'],
      ['LPUSH', 'queue', task(at)],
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
  },
};

/** With memory to spare, a key that is as busy as these would be made plain, and its segments would not be measured. */
async function takeSpareMemory(redis: SingleUpstream): Promise<void> {
  await ask(redis.port, 'SETRANGE', 'ballast', String(BALLAST_BYTES), 'x');
  const most = Math.ceil((await dataMemory(redis)) / USED_SHARE);
  await ask(redis.port, 'CONFIG', 'SET', 'maxmemory', String(most));
}

/** Redis's CPU for one command, in microseconds. */
interface Cost {
  plain: number;
  packed: number;
}

/** By the name of each operation, its cost under each load. */
type Costs = Record<string, Cost[]>;

async function costsOf(key: MadeUpKey, entries: number, settings: Settings): Promise<Costs> {
  await pin(process.pid, 'all');
  const { plain, packed } = await startPair(key, entries, settings);
  await takeSpareMemory(packed);
  for (const { pid } of [process, ...plain.primaries, ...packed.primaries]) await pin(pid, 'redis');
  const contenders = [direct(plain), await shardlet('Shardlet', packed, [key])] as const;
  const operations = Object.entries(OPERATIONS[key]);
  // This comes before any race, in which the two sides get different numbers of writes. It also makes the segments plain.
  for (const [, operation] of operations) {
    const commands = [...generate(ACTIVE_MEMBERS, (at) => operation(at, entries))].flat();
    await assertSameReplies(plain.port, contenders[1].port, commands);
  }

  const [[, write]] = operations;
  const thawing = [...generate(ACTIVE_MEMBERS, (at) => write(at, entries))]
    .flat()
    .map((command): Exchange => [command]);
  const costs: Costs = {};
  for (const [name, operation] of operations) {
    const commands = [...generate(TRACE_OPERATIONS, (at) => operation(at, entries))].flat();
    const trace = traceOf(commands.map((command) => [command]));
    await warmUp(replay(contenders[1].port, trace, LOADS[1].connections, LOADS[1].depth), settings);
    costs[name] = [];
    for (const { connections, depth } of LOADS) {
      // A proxy's first purge codes every segment, and no read makes one plain again.
      await stream(contenders[1].port, thawing);
      const results = await race(
        [...contenders],
        ({ port }) => replay(port, trace, connections, depth),
        settings,
      );
      const [base, ours] = contenders.map((each) => resultOf(results, each).redisCpu);
      costs[name].push({ plain: base, packed: ours });
    }
    await assertPacked(packed, [key]);
  }
  for (const server of [contenders[1], plain, packed]) await server.stop();
  progress(`${key} of ${figure(entries)}`);
  return costs;
}

async function run(settings: Settings, report: Report): Promise<void> {
  // CPU time varies less than throughput, so shorter runs will do.
  const brisk = { ...settings, seconds: settings.seconds / 2 };
  const sizes: { entries: number; costs: Costs }[] = [];
  for (const [, size] of Object.entries(SIZES).filter(([name]) => settings.wants(name))) {
    const entries = scaled(size, settings);
    const costs = {
      ...(await costsOf('board', entries, brisk)),
      ...(await costsOf('queue', entries, brisk)),
    };
    sizes.push({ entries, costs });
  }
  for (const [load, { name: how }] of LOADS.entries()) {
    const rows = Object.keys(sizes[0].costs).map((name) => {
      const row: Row = { Commands: name };
      const [small, large] = sizes.map(({ entries, costs }) => {
        const { plain, packed } = costs[name][load];
        row[`Plain µs, ${figure(entries)}`] = figure(plain);
        row[`Segments, ${figure(entries)}`] = atMost(packed / plain, MAX_REDIS_CPU);
        return packed / plain;
      });
      if (large) row.Growth = atMost(large / small, MAX_GROWTH);
      return row;
    });
    report.table(`${how}: Redis's CPU for a command, by the number of entries`, rows);
  }
}

export const collectionsSpeed: Section = { cases: Object.keys(SIZES), longCases: ['size-10m'], run };
