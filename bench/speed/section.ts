import { assertSameReplies, type Command, generate } from '../support/connection.js';
import { random, zipf } from '../support/data.js';
import { type Job, redisBenchmark, withId } from '../support/load.js';
import { pin, residentBytes } from '../support/machine.js';
import { estimateRate, optionalFigure, race, rateCell, resultOf, warmUp } from '../support/race.js';
import { replay, type Trace, traceOf } from '../support/replay.js';
import {
  against,
  atLeast,
  atMost,
  figure,
  megabytes,
  progress,
  type Report,
  type Row,
  times,
} from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import {
  CASES,
  DEPTHS,
  IDS,
  MIX,
  ONCE_CASES,
  PACKED_GET,
  type SpeedCase,
  type Targets,
  TYPES,
  WRITE_CASES,
} from './cases.js';
import { type Field, onField } from './field.js';
import { measureOnce } from './once.js';
import { measureReplication } from './replication.js';

const CONNECTIONS = 50;
const CPU_DEPTH = 16;
const IDS_FOR_ADDING = 2_000_000_000;
const CHECKED_OPERATIONS = 100;
const TRACE_OPERATIONS = 500_000;
const RESIDENT = { connections: 1000, seconds: 3, maxBytes: 150e6 };

type JobAt = (port: number, depth: number) => Job;

function replaying(trace: Trace): JobAt {
  return (port, depth) => replay(port, trace, CONNECTIONS, depth);
}

/** Races at each depth that has a target. What twemproxy cannot pass is held against Redis with no proxy. */
async function raceRow(
  name: string,
  { throughput, redisCpu }: Targets,
  field: Field,
  jobAt: JobAt,
  settings: Settings,
): Promise<Row> {
  const [reference, peers] = throughput ? [field.twemproxy, field.predixy] : [field.direct, []];
  const row: Row = { Case: name };
  const more: Row = {};
  await warmUp(jobAt(field.shardlet.port, throughput?.length === 1 ? 1 : CPU_DEPTH));
  for (const depth of throughput ? DEPTHS.slice(0, throughput.length) : [CPU_DEPTH]) {
    const contenders = [reference, field.shardlet, ...peers];
    const results = await race(contenders, ({ port }) => jobAt(port, depth), settings);
    const [base, ours, peer] = contenders.map((each) => resultOf(results, each));
    const ratio = throughput && atLeast(ours.rate / base.rate, throughput[DEPTHS.indexOf(depth)]);
    row[`Depth ${depth}`] = (ratio ?? '') + (peer ? ` (predixy ${times(peer.rate / base.rate)})` : '');
    if (depth === 1)
      more['p99 ms at 1, and twemproxy'] = [ours, base].map(({ p99 }) => optionalFigure(p99)).join(', ');
    if (depth !== CPU_DEPTH) continue;
    more['Ops/s at 16'] = rateCell(ours);
    more['Proxy, Redis µs'] = `${optionalFigure(ours.proxyCpu)}, ${figure(ours.redisCpu)}`;
    more['Redis CPU at 16'] = atMost(ours.redisCpu / base.redisCpu, redisCpu);
  }
  return { ...row, ...more, Packed: await field.packed() };
}

function measureCase(speedCase: SpeedCase, settings: Settings): Promise<Row> {
  const { name, fills, operation, adds } = speedCase;
  const ids = speedCase.ids === IDS ? scaled(IDS, settings) : speedCase.ids;
  const operationAt = (at: number): Command[] =>
    operation.map((command) => withId(command, adds ? ids + at : random(at) % ids));
  const jobAt: JobAt =
    operation.length > 1
      ? replaying(traceOf(generate(scaled(TRACE_OPERATIONS, settings), operationAt)))
      : (port, depth) =>
          redisBenchmark(port, {
            command: operation[0],
            ids: adds ? IDS_FOR_ADDING : ids,
            connections: CONNECTIONS,
            depth,
          });
  return onField(fills, ids, async (field) => {
    // Before the race, whose random writes make the two sides differ.
    await assertSameReplies(
      field.direct.port,
      field.shardlet.port,
      [...generate(CHECKED_OPERATIONS, operationAt)].flat(),
    );
    return raceRow(name, speedCase, field, jobAt, settings);
  });
}

/** All five types, Zipf 0.99, one write in five. */
function measureMix(settings: Settings): Promise<Row> {
  const types = Object.values(TYPES);
  const ids = scaled(IDS / types.length, settings);
  const rankOf = zipf(ids);
  const commandAt = (at: number): Command =>
    types[random(at, 1) % types.length][random(at, 2) % 5 === 0 ? 'write' : 'read'](rankOf(at));
  const trace = traceOf(generate(scaled(TRACE_OPERATIONS, settings), (at) => [commandAt(at)]));
  return onField(
    types.map(({ fill }) => fill),
    ids,
    async (field) => {
      await assertSameReplies(field.direct.port, field.shardlet.port, [
        ...generate(CHECKED_OPERATIONS, commandAt),
      ]);
      // The runs are long enough for keys to go idle and be packed during them.
      return raceRow('mix', MIX, field, replaying(trace), { ...settings, seconds: settings.seconds * 4 });
    },
  );
}

function peakResident(settings: Settings): Promise<number> {
  const ids = scaled(IDS, settings);
  return onField(PACKED_GET.fills, ids, async ({ shardlet: { port, pid } }) => {
    const job = redisBenchmark(port, {
      command: PACKED_GET.operation[0],
      ids,
      connections: RESIDENT.connections,
      depth: 16,
    });
    const operations = (await estimateRate(job, RESIDENT.seconds)) * RESIDENT.seconds;
    let peak = 0;
    const sampler = setInterval(() => {
      peak = Math.max(peak, residentBytes(pid));
    }, 50);
    await job(operations).finally(() => clearInterval(sampler));
    return peak;
  });
}

async function run(settings: Settings, report: Report): Promise<void> {
  await pin(process.pid, 'redis');
  async function rowsOf<Case extends { name: string }>(
    cases: Case[],
    measure: (each: Case, settings: Settings) => Promise<Row>,
  ): Promise<Row[]> {
    const rows: Row[] = [];
    for (const each of cases.filter(({ name }) => settings.wants(name))) {
      rows.push(await measure(each, settings));
      progress(each.name);
    }
    return rows;
  }
  const raced = [
    ...(await rowsOf(CASES, measureCase)),
    ...(await rowsOf([{ name: 'mix' }], () => measureMix(settings))),
  ];
  report.table(`Throughput against twemproxy, ${CONNECTIONS} connections`, raced);
  report.table('One write to each packed key, depth 16', await rowsOf(ONCE_CASES, measureOnce));
  report.table('Bytes to a replica for each write', await rowsOf(WRITE_CASES, measureReplication));
  if (!settings.wants('resident')) return;
  const peak = await peakResident(settings);
  const shown = against(megabytes(peak), peak <= RESIDENT.maxBytes, megabytes(RESIDENT.maxBytes));
  report.text(
    `The proxy's peak resident memory at ${figure(RESIDENT.connections)} busy connections: ${shown}.`,
  );
}

export const speed: Section = {
  cases: [
    ...CASES.map(({ name }) => name),
    'mix',
    ...[...ONCE_CASES, ...WRITE_CASES].map(({ name }) => name),
    'resident',
  ],
  run,
};
