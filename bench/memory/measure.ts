import { Connection, type Exchange, generate, scan, stream } from '../support/connection.js';
import {
  compact,
  flush,
  settledMemory,
  streamDirectly,
  throughShardlet,
  type Upstream,
} from '../support/upstream.js';
import type { Workload } from './workload.js';

const PHYSICAL_KEYS = '\xffsl:*';

export interface Encodings {
  compact: number;
  /** Physical hashes and sets that are hash tables. */
  loose: number;
}

export interface ShardletState extends Encodings {
  bytes: number;
}

export interface ShardletMemory {
  written: ShardletState;
  compacted: ShardletState;
}

export function writesOf({ entries, write }: Workload): Iterable<Exchange> {
  return generate(entries, (index) => [write(index)]);
}

export function* readsOf({ entries, read, readMore }: Workload): Generator<Exchange> {
  yield* generate(entries, read);
  if (readMore) yield* generate(entries, readMore);
}

/** Empties the upstream, and returns a gauge of its growth from then on. */
async function emptied(upstream: Upstream): Promise<() => Promise<number>> {
  await flush(upstream);
  const empty = await settledMemory(upstream);
  return async () => (await settledMemory(upstream)) - empty;
}

async function encodingsOf({ primaries }: Upstream): Promise<Encodings> {
  const encodings = { compact: 0, loose: 0 };
  for (const { port } of primaries) {
    await Connection.use(port, async (connection) => {
      for (const type of ['hash', 'set']) {
        for await (const keys of scan(connection, ['SCAN'], ['MATCH', PHYSICAL_KEYS, 'TYPE', type])) {
          if (keys.length === 0) continue;
          for (const encoding of await connection.pipeline(keys.map((key) => ['OBJECT', 'ENCODING', key]))) {
            encodings[encoding === 'hashtable' ? 'loose' : 'compact']++;
          }
        }
      }
    });
  }
  return encodings;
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
  await streamDirectly(upstream, () => writesOf({ ...workload, write: byHand }));
  return growth();
}

/** Has a proxy load the function library, which is no key, and returns what that costs. */
export async function loadLibrary(upstream: Upstream): Promise<number> {
  const growth = await emptied(upstream);
  await throughShardlet(upstream, ['unused:*'], async () => {});
  await flush(upstream);
  return growth();
}

/** The proxy that reads the data back is not the one that wrote it, and none runs during a reading. */
export async function measureShardlet(upstream: Upstream, workload: Workload): Promise<ShardletMemory> {
  const namespaces = [workload.pattern];
  const growth = await emptied(upstream);
  const state = async (): Promise<ShardletState> => ({
    bytes: await growth(),
    ...(await encodingsOf(upstream)),
  });

  await throughShardlet(upstream, namespaces, (port) => stream(port, writesOf(workload)));
  const written = await state();
  await compact(upstream, namespaces);
  await throughShardlet(upstream, namespaces, async (port) => {
    await stream(port, readsOf(workload));
    await stream(port, [[workload.count, workload.entries]]);
  });
  return { written, compacted: await state() };
}
