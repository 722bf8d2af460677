import { assertSameReplies, type Command, generate } from '../support/connection.js';
import { random, zipf } from '../support/data.js';
import { type Job, redisBenchmark, withId } from '../support/load.js';
import { residentBytes } from '../support/machine.js';
import { estimateRate, optionalFigure, race, rateCell, resultOf, warmUp } from '../support/race.js';
import { replay, type Trace, traceOf } from '../support/replay.js';
import {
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
import { type CaseGroup, DEPTHS, GROUPS, IDS, MIX, PACKED_GET, type Targets, TYPES } from './cases.js';
import { type Fill, NAMESPACES } from './data.js';
import { type Field, onField } from './field.js';
import { FIRST_WRITE_CASES, measureFirstWrites } from './first-write.js';

const CONNECTIONS = 50;
const CPU_DEPTH = 16;
const IDS_FOR_ADDING = 2_000_000_000;
const CHECKED_OPERATIONS = 100;
const TRACE_OPERATIONS = 300_000;
const RESIDENT = { connections: 1000, seconds: 2 };

type JobAt = (port: number, depth: number) => Job;

function replaying(trace: Trace): JobAt {
  return (port, depth) => replay(port, trace, CONNECTIONS, depth);
}

/** Races at each depth. A case with no target for its throughput may be one that twemproxy cannot pass. */
async function raceRow(
  {
    name,
    throughput,
    redisCpu,
    fills,
    isLarge,
  }: Targets & { name: string; fills: Fill[]; isLarge?: boolean },
  field: Field,
  jobAt: JobAt,
  settings: Settings,
): Promise<Row> {
  const hasPeers = Boolean(throughput || isLarge);
  const [reference, peers] = hasPeers ? [field.twemproxy, field.predixy] : [field.direct, []];
  const row: Row = { Case: name };
  const more: Row = {};
  await warmUp(jobAt(field.shardlet.port, isLarge ? 1 : CPU_DEPTH), settings);
  for (const depth of throughput ? DEPTHS : [isLarge ? 1 : CPU_DEPTH]) {
    const contenders = [reference, field.shardlet, ...peers];
    const results = await race(contenders, ({ port }) => jobAt(port, depth), settings);
    const [base, ours, peer] = contenders.map((each) => resultOf(results, each));
    const ratio = hasPeers ? atLeast(ours.rate / base.rate, throughput?.[DEPTHS.indexOf(depth)]) : '';
    row[`Depth ${depth}`] = ratio + (peer ? ` (predixy ${times(peer.rate / base.rate)})` : '');
    if (depth === 1)
      more['p99 ms at 1, and twemproxy'] = [ours, base].map(({ p99 }) => optionalFigure(p99)).join(', ');
    if (depth !== CPU_DEPTH) continue;
    more['Ops/s at 16'] = rateCell(ours);
    more['Proxy, Redis µs'] = `${optionalFigure(ours.proxyCpu)}, ${figure(ours.redisCpu)}`;
    more['Redis CPU at 16'] = atMost(ours.redisCpu / base.redisCpu, redisCpu);
  }
  return { ...row, ...more, Packed: await field.packed(fills) };
}

async function measureGroup({ adds, isLarge, ...group }: CaseGroup, settings: Settings): Promise<Row[]> {
  const cases = group.cases.filter(({ name }) => settings.wants(name));
  if (cases.length === 0) return [];
  const ids = group.ids === IDS ? scaled(IDS, settings) : group.ids;
  const operationsOf = (operation: Command[], count: number): Iterable<Command[]> =>
    generate(count, (at) => operation.map((command) => withId(command, adds ? ids + at : random(at) % ids)));
  const jobOf = (operation: Command[]): JobAt => {
    if (operation.length > 1)
      return replaying(traceOf(operationsOf(operation, scaled(TRACE_OPERATIONS, settings))));
    const load = { command: operation[0], ids: adds ? IDS_FOR_ADDING : ids, connections: CONNECTIONS };
    return (port, depth) => redisBenchmark(port, { ...load, depth });
  };
  return onField({ fills: [...new Set(cases.map(({ fill }) => fill))], ids }, async (field) => {
    // Before any race, whose random writes make the two sides differ.
    for (const { operation } of cases) {
      const commands = [...operationsOf(operation, CHECKED_OPERATIONS)].flat();
      await assertSameReplies(field.direct.port, field.shardlet.port, commands);
    }
    const rows: Row[] = [];
    for (const each of cases) {
      rows.push(
        await raceRow({ ...each, fills: [each.fill], isLarge }, field, jobOf(each.operation), settings),
      );
      progress(each.name);
    }
    return rows;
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
  const fills = types.map(({ fill }) => fill);
  return onField({ fills, ids, namespaces: NAMESPACES }, async (field) => {
    await assertSameReplies(field.direct.port, field.shardlet.port, [
      ...generate(CHECKED_OPERATIONS, commandAt),
    ]);
    // The runs are long enough for keys to go idle and be packed during them.
    const longer = { ...settings, seconds: settings.seconds * 4 };
    return raceRow({ name: 'mix', ...MIX, fills }, field, replaying(trace), longer);
  });
}

function peakResident(settings: Settings): Promise<number> {
  const ids = scaled(IDS, settings);
  return onField({ fills: [PACKED_GET.fill], ids }, async ({ shardlet: { port, pid } }) => {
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
  const raced: Row[] = [];
  for (const group of GROUPS) raced.push(...(await measureGroup(group, settings)));
  if (settings.wants('mix')) raced.push(await measureMix(settings));
  report.table(`Throughput against twemproxy, ${CONNECTIONS} connections`, raced);
  report.table('The first write to a packed key, depth 16', await measureFirstWrites(settings));
  if (!settings.wants('resident')) return;
  const peak = megabytes(await peakResident(settings));
  report.text(
    `The proxy's peak resident memory at ${figure(RESIDENT.connections)} busy connections: ${peak}.`,
  );
}

export const speed: Section = {
  cases: [
    ...GROUPS.flatMap(({ cases }) => cases.map(({ name }) => name)),
    'mix',
    ...FIRST_WRITE_CASES,
    'resident',
  ],
  run,
};
