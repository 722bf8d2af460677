// A write to an idle key has to unpack it, and the key is packed again later.
import { batchesOf } from '../../src/common/arrays.js';
import { assertSameReplies, generate, stream } from '../support/connection.js';
import { random } from '../support/data.js';
import { cpuMicroseconds } from '../support/machine.js';
import type { Contender } from '../support/race.js';
import { replay, type Trace, traceOf } from '../support/replay.js';
import { against, figure, progress, type Row } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { TYPES } from './cases.js';
import { DOCUMENT, each } from './data.js';
import { onField } from './field.js';

const [CONNECTIONS, DEPTH] = [50, 16];
const IDS = 10_000;
const CHECKED_IDS = 100;
const KEYS_A_PACK = 500;
const MAX_REDIS_US = 60;

/** A string is appended to, since SET would not have to unpack it. */
const CASES = Object.entries(TYPES).map(([type, { fill, read, write }]) => ({
  name: `first-${type}`,
  fill,
  read,
  write: type === 'string' ? each('APPEND', DOCUMENT, ' ') : write,
}));

export const FIRST_WRITE_CASES = CASES.map(({ name }) => name);

/** Returns a gauge of Redis's CPU an operation, from the start of the pass on. */
async function pass({ port, upstream }: Contender, trace: Trace): Promise<{ rate: number; cpu(): number }> {
  const pids = upstream.primaries.map(({ pid }) => pid);
  const before = cpuMicroseconds(pids);
  const { operations, seconds } = await replay(port, trace, CONNECTIONS, DEPTH)(trace.offsets.length - 1);
  return { rate: operations / seconds, cpu: () => (cpuMicroseconds(pids) - before) / operations };
}

/** A second pass would find the keys plain, so there is one, in random order. */
export async function measureFirstWrites(settings: Settings): Promise<Row[]> {
  const cases = CASES.filter(({ name }) => settings.wants(name));
  if (cases.length === 0) return [];
  const ids = scaled(IDS, settings);
  const order = [...generate(ids, (id) => id)].sort((a, b) => random(a) - random(b));
  return onField({ fills: cases.map(({ fill }) => fill), ids }, async ({ direct, shardlet, packed }) => {
    const rows: Row[] = [];
    for (const { name, fill, read, write } of cases) {
      const writes = order.map(write);
      const trace = traceOf(writes.map((command) => [command]));
      const packedBefore = await packed([fill]);
      const plainCpu = (await pass(direct, trace)).cpu();
      const { rate, cpu } = await pass(shardlet, trace);
      const writing = cpu();
      const packs = [...batchesOf(writes, KEYS_A_PACK)].map((some) => [
        'SHARDLET',
        'PACK',
        ...some.map(([, key]) => key),
      ]);
      await stream(
        shardlet.port,
        packs.map((command) => [command]),
      );
      const [inAll, packedAfter] = [cpu(), await packed([fill])];
      await assertSameReplies(direct.port, shardlet.port, order.slice(0, CHECKED_IDS).map(read));
      rows.push({
        Case: name,
        'Ops/s': figure(rate),
        'Redis µs when plain': figure(plainCpu),
        'Redis µs': figure(writing),
        'With packing it again': against(figure(inAll), inAll <= MAX_REDIS_US, `${MAX_REDIS_US} µs`),
        'Packed before, after': `${packedBefore}, ${packedAfter}`,
      });
      progress(name);
    }
    return rows;
  });
}
