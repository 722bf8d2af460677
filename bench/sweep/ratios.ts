import { isDeepStrictEqual } from 'node:util';
import { Failure } from '../../src/common/failure.js';
import { Connection, generate, type Reply, stream } from '../support/connection.js';
import { assertPacked, direct, shardlet } from '../support/contenders.js';
import { type Contender, optionalFigure, race, rateCell, resultOf } from '../support/race.js';
import { progress, type Report, type Row, times, verdict } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { compact, startSingle } from '../support/upstream.js';
import { CASES, type SweepCase } from './cases.js';

const IDS = 50_000;
const COMPARED_IDS = 20;
const WHOLE_READ_TIME = 3;

async function assertSameReplies(
  { name, compared, whole }: SweepCase,
  contenders: Contender[],
): Promise<void> {
  const commands = [...generate(whole ? 1 : COMPARED_IDS, compared)].flat();
  if (commands.length === 0) return;
  const ordered = (reply: Reply): Reply => (whole ? (reply as Reply[]).toSorted() : reply);
  const [expected, actual] = await Promise.all(
    contenders.map(({ port }) => Connection.use(port, (connection) => connection.pipeline(commands))),
  );
  if (!isDeepStrictEqual(actual.map(ordered), expected.map(ordered))) {
    throw new Failure(`${name}: Shardlet's replies differ from Redis's`);
  }
}

/** Every case through Shardlet, on compacted data, against plain Redis with no proxy. */
export async function ratios(settings: Settings, report: Report): Promise<void> {
  const cases = CASES.filter(({ name }) => settings.wants(name));
  if (cases.length === 0) return;
  const ids = scaled(IDS, settings);
  const dataSets = [...new Set(cases.map(({ data }) => data))];
  const namespaces = dataSets.map(({ pattern }) => pattern);
  const [plain, packed] = [await startSingle(), await startSingle()];
  const [redis, proxy] = [direct(plain), await shardlet('Shardlet', packed, namespaces)];
  for (const { fill } of dataSets)
    await Promise.all([redis, proxy].map(({ port }) => stream(port, fill(ids))));
  await compact(packed, namespaces);
  await assertPacked(
    packed,
    dataSets.flatMap((data) => data.packed ?? []),
  );

  // Before any race, whose random writes make the two sides differ.
  for (const each of cases) await assertSameReplies(each, [redis, proxy]);

  const rows: { slowdown: number; row: Row }[] = [];
  for (const { name, job, whole } of cases) {
    const results = await race([redis, proxy], ({ port }) => job(port, ids), settings);
    const [base, ours] = [resultOf(results, redis), resultOf(results, proxy)];
    const slowdown = base.rate / ours.rate;
    const row = {
      Case: name,
      'Plain ops/s': rateCell(base),
      'Shardlet ops/s': rateCell(ours),
      Time: times(slowdown),
      'Redis CPU': times(ours.redisCpu / base.redisCpu),
      'Proxy µs': optionalFigure(ours.proxyCpu),
      Target: whole ? `${WHOLE_READ_TIME}x: ${verdict(slowdown <= WHOLE_READ_TIME)}` : '',
    };
    rows.push({ slowdown, row });
    progress(`${name}: ${row.Time}`);
  }
  for (const server of [proxy, plain, packed]) await server.stop();
  rows.sort((a, b) => b.slowdown - a.slowdown);
  report.table(
    'Against plain Redis with no proxy, worst first',
    rows.map(({ row }) => row),
  );
}
