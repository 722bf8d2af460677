import { MEMBER, VALUE, valueFor } from '../speed/data.js';
import { type Command, type Exchange, generate, stream } from '../support/connection.js';
import { assertPacked, direct, shardlet } from '../support/contenders.js';
import { ID, type Job, paddedId, redisBenchmark } from '../support/load.js';
import { pin } from '../support/machine.js';
import { race, rateCell, resultOf, warmUp } from '../support/race.js';
import { figure, progress, type Report, type Row, times } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { loadPacked, startSingle } from '../support/upstream.js';

const SMALL = 10_000;
const LARGE = 10_000_000;
const ENTRIES_A_WRITE = 1000;

const COLLECTIONS = {
  hash: {
    write: 'HSET',
    entry: (id: number): Command => [paddedId(id), valueFor(id)],
    commands: [
      ['HGET', 'hash', ID],
      ['HSET', 'hash', ID, VALUE],
      ['HLEN', 'hash'],
      ['EXPIRE', 'hash', '3600'],
    ],
  },
  set: {
    write: 'SADD',
    entry: (id: number): Command => [`1${paddedId(id)}`],
    commands: [
      ['SISMEMBER', 'set', MEMBER],
      ['SADD', 'set', MEMBER],
    ],
  },
};
type Key = keyof typeof COLLECTIONS;
const KEYS = Object.keys(COLLECTIONS) as Key[];

function* fill(keys: Key[], entries: number): Generator<Exchange> {
  for (const key of keys) {
    const { write, entry } = COLLECTIONS[key];
    for (let first = 0; first < entries; first += ENTRIES_A_WRITE) {
      const count = Math.min(ENTRIES_A_WRITE, entries - first);
      const command = [write, key];
      for (const parts of generate(count, (index) => entry(first + index))) command.push(...parts);
      yield [command, count];
    }
  }
}

/** The same commands on a small and on a very large collection, packed and plain, each in a Redis of its own. */
async function run(settings: Settings, report: Report): Promise<void> {
  const keys = KEYS.filter((key) => settings.wants(`growth-${key}`));
  await pin(process.pid, 'redis');
  const packed = [];
  const plain = [];
  for (const entries of [SMALL, scaled(LARGE, settings)]) {
    const [upstream, server] = [await startSingle(), direct(await startSingle())];
    await Promise.all([
      loadPacked(upstream, keys, fill(keys, entries)),
      stream(server.port, fill(keys, entries)),
    ]);
    const proxy = await shardlet(`${figure(entries)} entries`, upstream, keys);
    await assertPacked(proxy.upstream, keys);
    packed.push({ ...proxy, entries });
    plain.push({ ...server, entries });
    progress(`filled ${proxy.name}`);
  }

  const rows: Row[] = [];
  for (const command of keys.flatMap((key) => COLLECTIONS[key].commands)) {
    const contenders = [...packed, ...plain];
    const jobOf = ({ port, entries }: { port: number; entries: number }): Job =>
      redisBenchmark(port, { command, ids: entries, connections: 50, depth: 16 });
    // A plain collection that has just been filled is still rehashing.
    for (const contender of contenders) await warmUp(jobOf(contender), settings);
    const results = await race(contenders, jobOf, settings);
    const [few, many, plainFew, plainMany] = contenders.map((each) => resultOf(results, each));
    rows.push({
      Command: command[0],
      [`Ops/s at ${packed[0].name}`]: rateCell(few),
      [`Ops/s at ${packed[1].name}`]: rateCell(many),
      'Slowdown of plain Redis': times(plainFew.rate / plainMany.rate),
      'Slowdown over that': times(few.rate / many.rate / (plainFew.rate / plainMany.rate)),
    });
  }
  for (const { stop } of packed) await stop();
  for (const { upstream } of [...packed, ...plain]) await upstream.stop();
  report.table('Cost as a collection grows', rows);
}

const CASES = KEYS.map((key) => `growth-${key}`);

export const growth: Section = { cases: CASES, longCases: CASES, run };
