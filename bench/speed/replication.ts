import { setTimeout as sleep } from 'node:timers/promises';
import { infoNumber } from '../../src/common/info.js';
import { HOST } from '../../test/support/servers.js';
import { ask, generate } from '../support/connection.js';
import { random } from '../support/data.js';
import type { Contender } from '../support/race.js';
import { replay, type Trace, traceOf } from '../support/replay.js';
import { figure, type Row, times } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { startSingle } from '../support/upstream.js';
import type { WriteCase } from './cases.js';
import { onField } from './field.js';

const [CONNECTIONS, DEPTH] = [50, 16];
const POLL_MS = 50;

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
export function measureReplication(
  { name, fill, write, ...size }: WriteCase,
  settings: Settings,
): Promise<Row> {
  const ids = scaled(size.ids, settings);
  const trace = traceOf(generate(scaled(size.writes, settings), (at) => [write(random(at) % ids)]));
  return onField([fill], ids, async ({ direct, shardlet }) => {
    const plain = await replicated(direct, trace);
    const ours = await replicated(shardlet, trace, ['SHARDLET', 'PACK']);
    return { Case: name, Plain: figure(plain), Shardlet: figure(ours), 'Against plain': times(ours / plain) };
  });
}
