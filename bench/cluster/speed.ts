import { filling, valueFor } from '../speed/cases.js';
import { type Command, generate, stream } from '../support/connection.js';
import { assertPacked, direct, predixy, shardlet } from '../support/contenders.js';
import { ID, type Job, type Load, redisBenchmark, withId } from '../support/load.js';
import { pin } from '../support/machine.js';
import { detailRows, race } from '../support/race.js';
import { progress, type Report, type Row } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { compact, type Primary, streamDirectly, type Upstream } from '../support/upstream.js';
import { startPrimaries } from './upstream.js';

/** Enough for compaction to pack nearly every slot. Fewer would measure plain keys, so it never scales down. */
const IDS = 400_000;
const NAMESPACES = ['key:*'];
const CONNECTIONS = 51;
const DEPTHS = [1, 16, 128];
const CHECKED_IDS = 100;

const COMMANDS: Record<string, (prefix: string) => Command> = {
  'speed-get': (prefix) => ['GET', prefix + ID],
  'speed-set': (prefix) => ['SET', prefix + ID, `val:${ID}`],
};

export const SPEED_CASES = Object.keys(COMMANDS);

/** A prefix with a hash tag that puts its keys on this primary. */
function prefixOn({ owns }: Primary): string {
  let tag = 0;
  while (!owns(String(tag))) tag++;
  return `{${tag}}:`;
}

/** What a client that knows the Cluster does: a share of the load straight to each primary, all at once. */
function directJob(
  { primaries }: Upstream,
  load: Omit<Load, 'command'>,
  commandOf: (prefix: string) => Command,
): Job {
  const share = {
    ...load,
    ids: Math.floor(load.ids / primaries.length),
    connections: load.connections / primaries.length,
  };
  const jobs = primaries.map((primary) =>
    redisBenchmark(primary.port, { ...share, command: commandOf(prefixOn(primary)) }),
  );
  return async (wanted) => {
    const timings = await Promise.all(jobs.map((job) => job(wanted / jobs.length)));
    const slowest = timings.reduce((a, b) => (a.seconds > b.seconds ? a : b));
    return { ...slowest, operations: slowest.operations * jobs.length };
  };
}

export async function clusterSpeed(settings: Settings, report: Report): Promise<void> {
  const cases = SPEED_CASES.filter(settings.wants);
  if (cases.length === 0) return;
  const ids = Math.max(IDS, scaled(IDS, settings));
  const cluster = await startPrimaries();
  const [get, set] = [COMMANDS['speed-get'], COMMANDS['speed-set']];
  for (const prefix of ['key:', 'raw:']) await streamDirectly(cluster, () => filling([set(prefix)], ids));
  for (const primary of cluster.primaries)
    await stream(primary.port, filling([set(prefixOn(primary))], ids / 3));
  await compact(cluster, NAMESPACES);
  await assertPacked(cluster, [...generate(CHECKED_IDS, (id) => withId(get('key:'), id)[1])]);

  for (const { pid } of [process, ...cluster.primaries]) await pin(pid, 'redis');
  const proxy = await shardlet('Shardlet passing', cluster, NAMESPACES);
  const peers = await predixy(cluster);
  const proxies = [
    ...[...peers, proxy].map((each) => ({ ...each, prefix: 'raw:' })),
    { ...proxy, name: 'Shardlet rewriting', prefix: 'key:' },
  ];
  for (const { port, prefix } of proxies) {
    await stream(
      port,
      generate(CHECKED_IDS, (id) => [withId(get(prefix), id), valueFor(id)]),
    );
  }

  const rows: Row[] = [];
  for (const name of cases) {
    for (const depth of DEPTHS) {
      const load = { ids, connections: CONNECTIONS, depth };
      const results = await race(
        [{ ...direct(cluster), prefix: undefined }, ...proxies],
        ({ port, prefix }) =>
          prefix
            ? redisBenchmark(port, { ...load, command: COMMANDS[name](prefix) })
            : directJob(cluster, load, COMMANDS[name]),
        settings,
      );
      rows.push(...detailRows({ Command: COMMANDS[name]('')[0], Depth: String(depth) }, results));
    }
    progress(name);
  }
  for (const server of [...peers, proxy, cluster]) await server.stop();
  report.table(`Speed on three primaries, ${CONNECTIONS} connections`, rows);
}
