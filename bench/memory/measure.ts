import type { Bytes } from '../../src/common/bytes.js';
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
  /** Shards that have become hash tables. */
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

/** A remainder and the roll of collections are ordinary hashes or sets, and a store's record holds its symbol tables. */
async function mayBeHashTable(connection: Connection, key: Bytes, type: string): Promise<boolean> {
  return (
    /(r|collections)$/.test(key) ||
    (type === 'hash' && (await connection.call('HEXISTS', key, 'state')) === 1)
  );
}

async function countEncodings(connection: Connection, type: string, encodings: Encodings): Promise<void> {
  for await (const keys of scan(connection, ['SCAN'], ['MATCH', PHYSICAL_KEYS, 'TYPE', type])) {
    if (keys.length === 0) continue;
    const replies = await connection.pipeline(keys.map((key) => ['OBJECT', 'ENCODING', key]));
    for (const [place, key] of keys.entries()) {
      if (replies[place] !== 'hashtable') encodings.compact++;
      else if (!(await mayBeHashTable(connection, key, type))) encodings.loose++;
    }
  }
}

async function encodingsOf({ primaries }: Upstream): Promise<Encodings> {
  const encodings = { compact: 0, loose: 0 };
  for (const { port } of primaries) {
    for (const type of ['hash', 'set']) {
      await Connection.use(port, (connection) => countEncodings(connection, type, encodings));
    }
  }
  return encodings;
}

export function isEveryShardCompact({ written, compacted }: ShardletMemory): boolean {
  return written.loose + compacted.loose === 0;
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
