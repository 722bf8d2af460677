import { ask, generate, stream } from '../support/connection.js';
import { direct, predixy, type RunningProxy, shardlet, twemproxy } from '../support/contenders.js';
import { redisBenchmark } from '../support/load.js';
import { pin } from '../support/machine.js';
import type { Contender } from '../support/race.js';
import { percent } from '../support/report.js';
import { compact, startSingle } from '../support/upstream.js';
import { SCRIPTS } from './cases.js';
import { BIG_HASH, BIG_SET, each, type Fill, filling, NAMESPACES, namespaceOf, OUTSIDE } from './data.js';

const WARM_UP_COMMANDS = 30_000;
const SAMPLED_KEYS = 200;
const OUTSIDE_PATTERN = namespaceOf(each('GET', OUTSIDE));

/** The same data twice: plain behind the peers, and compacted behind Shardlet. */
export interface Field {
  direct: Contender;
  twemproxy: Contender;
  predixy: Contender[];
  shardlet: RunningProxy;
  /** The share of these fills' keys that are packed at this moment. */
  packed(fills: Fill[]): Promise<string>;
}

interface FieldData {
  fills: Fill[];
  ids: number;
  /** By default, each fill's keys are a namespace. */
  namespaces?: string[];
}

export async function onField<T>(data: FieldData, work: (field: Field) => Promise<T>): Promise<T> {
  const { fills, ids } = data;
  const own = fills.map(namespaceOf).filter((name) => name !== OUTSIDE_PATTERN);
  // Keys outside the namespaces are measured beside a namespace, even if it is empty.
  const namespaces = data.namespaces ?? (own.length > 0 ? own : NAMESPACES);
  await pin(process.pid, 'all');
  const [plain, compacted] = await Promise.all([startSingle(), startSingle()]);
  for (const fill of fills) {
    const writes = [...filling([fill], ids)];
    await Promise.all([plain, compacted].map(({ port }) => stream(port, writes)));
  }
  await compact(compacted, namespaces);
  for (const { pid } of [process, ...plain.primaries, ...compacted.primaries]) await pin(pid, 'redis');
  const [peer, others, ours] = [
    await twemproxy(plain),
    await predixy(plain),
    await shardlet('Shardlet', compacted, namespaces),
  ];
  for (const { port } of [plain, ours]) for (const body of SCRIPTS) await ask(port, 'SCRIPT', 'LOAD', body);
  // Node compiles its hot path only once it has run for a while.
  await redisBenchmark(ours.port, { command: ['EXISTS', OUTSIDE], ids, connections: 50, depth: 4 })(
    WARM_UP_COMMANDS,
  );

  async function packed(some: Fill[]): Promise<string> {
    const keys = some.flatMap((fill) => [
      ...generate(SAMPLED_KEYS, (at) => fill(Math.floor(((at + 0.5) * ids) / SAMPLED_KEYS))[1]),
    ]);
    // A big collection keeps a key under its own name when it is packed.
    if (keys[0] === BIG_HASH || keys[0] === BIG_SET) return '';
    return percent(1 - (await ask<number>(compacted.port, 'EXISTS', ...keys)) / keys.length);
  }

  const result = await work({
    direct: direct(plain),
    twemproxy: peer,
    predixy: others,
    shardlet: ours,
    packed,
  });
  for (const server of [peer, ...others, ours, plain, compacted]) await server.stop();
  return result;
}
