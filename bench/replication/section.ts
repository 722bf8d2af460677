import { setTimeout as sleep } from 'node:timers/promises';
import { infoNumber } from '../../src/common/info.js';
import { HOST } from '../../test/support/servers.js';
import { BUSY_IDS, counters, HSET, HSET_BIG, IDS, INCR, SET_KEY } from '../speed/cases.js';
import { documents, each, type Fill, hashes } from '../speed/data.js';
import { onField } from '../speed/field.js';
import { ask, generate } from '../support/connection.js';
import { random } from '../support/data.js';
import type { Contender } from '../support/race.js';
import { replay, type Trace, traceOf } from '../support/replay.js';
import { figure, type Report, type Row, times } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { startSingle } from '../support/upstream.js';

const [CONNECTIONS, DEPTH] = [50, 16];
const POLL_MS = 50;

interface WriteCase {
  name: string;
  fill: Fill;
  ids: number;
  /** It is given ids of the filled ones, at random. */
  write: Fill;
  writes: number;
}

function writing(name: string, fill: Fill, write: Fill, ids = 20_000, writes = ids): WriteCase {
  return { name: `replicated-${name}`, fill, write, ids, writes };
}

const further =
  (fill: Fill): Fill =>
  (id) =>
    fill(IDS + id * 7919);

const CASES: WriteCase[] = [
  writing('busy', counters, each(...INCR), BUSY_IDS, 200_000),
  writing('replace-string', each(...SET_KEY), each(...SET_KEY)),
  writing('add-string', each(...SET_KEY), further(each(...SET_KEY))),
  writing('add-field', each(...HSET_BIG), further(each(...HSET_BIG))),
  writing('document', documents, documents),
  writing('idle-hash', hashes, each(...HSET)),
];

/** The bytes that a replica is sent for each operation. The append-only file gets the same. */
async function replicated({ port, upstream }: Contender, trace: Trace, finish?: string[]): Promise<number> {
  const [primary] = upstream.primaries;
  const field = async (name: string): Promise<number> =>
    infoNumber(await ask(primary.port, 'INFO', 'replication'), name);
  const replica = await startSingle(['--replicaof', HOST, String(primary.port)]);
  while (!(await field('repl_backlog_active'))) await sleep(POLL_MS);
  const before = await field('master_repl_offset');
  const { operations } = await replay(port, trace, CONNECTIONS, DEPTH)(trace.offsets.length - 1);
  if (finish) await ask(port, ...finish);
  const bytes = (await field('master_repl_offset')) - before;
  await replica.stop();
  return bytes / operations;
}

/** Shardlet's figure includes packing again what the writes have left plain. */
function measureReplication({ name, fill, write, ...size }: WriteCase, settings: Settings): Promise<Row> {
  const ids = scaled(size.ids, settings);
  const trace = traceOf(generate(scaled(size.writes, settings), (at) => [write(random(at) % ids)]));
  return onField({ fills: [fill], ids }, async ({ direct, shardlet }) => {
    const plain = await replicated(direct, trace);
    const ours = await replicated(shardlet, trace, ['SHARDLET', 'PACK']);
    return { Case: name, Plain: figure(plain), Shardlet: figure(ours), 'Against plain': times(ours / plain) };
  });
}

async function run(settings: Settings, report: Report): Promise<void> {
  const rows: Row[] = [];
  for (const each of CASES.filter(({ name }) => settings.wants(name)))
    rows.push(await measureReplication(each, settings));
  report.table('Bytes to a replica for each write', rows);
}

export const replication: Section = { cases: CASES.map(({ name }) => name), run };
