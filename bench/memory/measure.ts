import { Connection, type Exchange, generate, stream } from '../support/connection.js';
import { profile } from '../support/data.js';
import { paced } from '../support/load.js';
import {
  compact,
  dataMemory,
  emptied,
  type SingleUpstream,
  streamDirectly,
  throughShardlet,
  type Upstream,
} from '../support/upstream.js';
import type { Workload } from './workload.js';

const BRIEF = { everyMs: 10, ttlMs: 1000, batches: 1000 };

/** Bytes, when the last write is answered and after `shardlet compact`. */
export interface ShardletMemory {
  written: number;
  compacted: number;
}

export function writesOf({ entries, write }: Pick<Workload, 'entries' | 'write'>): Iterable<Exchange> {
  return generate(entries, (index) => [write(index)]);
}

function* readsOf({ entries, read, readMore }: Workload): Generator<Exchange> {
  yield* generate(entries, read);
  if (readMore) yield* generate(entries, readMore);
}

export async function measurePlain(upstream: Upstream, workload: Workload): Promise<number> {
  const growth = await emptied(upstream);
  await streamDirectly(upstream, () => writesOf(workload));
  // A big hash or set finishes rehashing only as it is used.
  if (workload.count[0] !== 'DBSIZE') await streamDirectly(upstream, () => readsOf(workload));
  return growth();
}

export async function measureByHand(upstream: Upstream, workload: Workload): Promise<number | undefined> {
  const { byHand } = workload;
  if (!byHand) return undefined;
  const growth = await emptied(upstream);
  await streamDirectly(upstream, () => writesOf({ entries: workload.entries, write: byHand }));
  return growth();
}

/** The proxy that reads the data back is not the one that wrote it, and none runs during a reading. */
export async function measureShardlet(upstream: Upstream, workload: Workload): Promise<ShardletMemory> {
  const namespaces = [workload.pattern];
  const growth = await emptied(upstream);
  await throughShardlet(upstream, namespaces, (port) => stream(port, writesOf(workload)));
  const written = await growth();
  await compact(upstream, namespaces);
  const compacted = await growth();
  await throughShardlet(upstream, namespaces, async (port) => {
    await stream(port, readsOf(workload));
    await stream(port, [[workload.count, workload.entries]]);
  });
  return { written, compacted };
}

/** Writes keys that live for a second, `live` a second, and returns the mean growth over the second half. */
export async function measureBriefKeys(redis: SingleUpstream, port: number, live: number): Promise<number> {
  const size = Math.ceil((live * BRIEF.everyMs) / BRIEF.ttlMs);
  const empty = await dataMemory(redis);
  const readings: number[] = [];
  await Connection.use(port, (connection) =>
    paced(BRIEF.batches, BRIEF.everyMs, async (batch) => {
      const ids = [...generate(size, (at) => batch * size + at)];
      await connection.pipeline(
        ids.map((id) => ['SET', `brief:${id}`, profile(id), 'PX', String(BRIEF.ttlMs)]),
      );
      if (batch >= BRIEF.batches / 2 && batch % 10 === 0) readings.push(await dataMemory(redis));
    }),
  );
  return readings.reduce((sum, bytes) => sum + bytes) / readings.length - empty;
}
