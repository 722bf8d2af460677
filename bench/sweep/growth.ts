import { HGET, HSET, SADD, SISMEMBER, valueFor } from '../speed/cases.js';
import { type Command, type Exchange, generate, stream } from '../support/connection.js';
import { assertPacked, direct, shardlet } from '../support/contenders.js';
import { paddedId, redisBenchmark } from '../support/load.js';
import { race, rateCell, resultOf } from '../support/race.js';
import { figure, progress, type Report, type Row, times, verdict } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { startSingle } from '../support/upstream.js';

const SMALL = 10_000;
const LARGE = 10_000_000;
const ENTRIES_A_WRITE = 1000;
/** "The same cost" leaves this much room for noise and for the processor's caches. */
const SAME_TIME = 1.25;

const COLLECTIONS = {
  hash: {
    write: 'HSET',
    entry: (id: number): Command => [paddedId(id), valueFor(id)],
    commands: [HGET, HSET, ['HLEN', 'hash'], ['EXPIRE', 'hash', '3600'], ['TTL', 'hash']],
  },
  set: {
    write: 'SADD',
    entry: (id: number): Command => [`1${paddedId(id)}`],
    commands: [SISMEMBER, SADD, ['SCARD', 'set']],
  },
};
type Key = keyof typeof COLLECTIONS;
const KEYS = Object.keys(COLLECTIONS) as Key[];

export const GROWTH_CASES = KEYS.map((key) => `growth-${key}`);

function* fill(key: Key, entries: number): Generator<Exchange> {
  const { write, entry } = COLLECTIONS[key];
  for (let first = 0; first < entries; first += ENTRIES_A_WRITE) {
    const count = Math.min(ENTRIES_A_WRITE, entries - first);
    const command = [write, key];
    for (const parts of generate(count, (index) => entry(first + index))) command.push(...parts);
    yield [command, count];
  }
}

/** The same commands on a small and on a very large collection, packed and plain, each in a Redis of its own. */
export async function growth(settings: Settings, report: Report): Promise<void> {
  const keys = KEYS.filter((key) => settings.wants(`growth-${key}`));
  if (keys.length === 0) return;
  const packed = [];
  const plain = [];
  for (const entries of [SMALL, scaled(LARGE, settings)]) {
    const proxy = await shardlet(`${figure(entries)} entries`, await startSingle(), keys);
    const server = direct(await startSingle());
    for (const { port } of [proxy, server]) for (const key of keys) await stream(port, fill(key, entries));
    await assertPacked(proxy.upstream, keys);
    packed.push({ ...proxy, entries });
    plain.push({ ...server, entries });
    progress(`filled ${proxy.name}`);
  }

  const rows: Row[] = [];
  for (const command of keys.flatMap((key) => COLLECTIONS[key].commands)) {
    const contenders = [...packed, ...plain];
    const results = await race(
      contenders,
      ({ port, entries }) => redisBenchmark(port, { command, ids: entries, connections: 50, depth: 16 }),
      settings,
    );
    const [few, many, plainFew, plainMany] = contenders.map((each) => resultOf(results, each));
    rows.push({
      Command: command[0],
      [`Ops/s at ${packed[0].name}`]: rateCell(few),
      [`Ops/s at ${packed[1].name}`]: rateCell(many),
      Time: times(few.rate / many.rate),
      'Time in plain Redis': times(plainFew.rate / plainMany.rate),
      Target: `${SAME_TIME}x: ${verdict(few.rate / many.rate <= SAME_TIME)}`,
    });
  }
  for (const { stop } of packed) await stop();
  for (const { upstream } of [...packed, ...plain]) await upstream.stop();
  report.table('Cost as a collection grows', rows);
}
