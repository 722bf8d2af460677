// The first pass: every key's name, size and idle time, so that no huge one is missed. No value is read.

import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { Namespace } from '../common/namespace.js';
import { SAMPLE_SIZE } from '../compaction/sample.js';
import { isPhysical, REGISTRY } from '../format/names.js';
import { slotOf } from '../format/slots.js';
import { Group } from './group.js';
import { type Pattern, patternsOf } from './patterns.js';
import { READS_A_STEP, type Read } from './reader.js';
import type { Database } from './server.js';
import { Shapes } from './shapes.js';

/** A key this big is one of a kind: it says nothing of the keys that a partial scan leaves out. */
const UNIQUE_BYTES = 2 ** 20;
/** Samples get smaller when they hold this many names in all. */
const MAX_NAMES_HELD = 500_000;
/** A key takes this much beside its name, at the least. Valkey 8.1 may leave the name out of MEMORY USAGE. */
const MIN_KEY_OVERHEAD = 20;
const ELEMENTS_MEASURED = 64;
const KEYS_BETWEEN_COUNTS = 100_000;

export interface Census {
  /** Those under which Shardlet already holds data. */
  namespaces: Pattern[];
  patterns: Pattern[];
  rest: Group;
  physical: Group;
  scanned: number;
  /** Keys that were listed, and then were gone or out of reach. */
  missed: number;
}

export interface CensusOptions {
  clustered: boolean;
  maxKeys: number;
  /** Idle times say something only of a server that is in use. */
  readsIdleTimes: boolean;
  onProgress(phase: string, done: number, total: number): void;
}

async function namespacesIn(databases: Database[]): Promise<Pattern[]> {
  const patterns = new Set<Bytes>();
  for (const { server, db } of databases) {
    const [listed] = await server.reader.ask<Buffer[]>(db, [['HKEYS', REGISTRY]]);
    for (const pattern of listed ?? []) patterns.add(pattern.toString('latin1'));
  }
  return [...patterns].map((pattern) => ({
    glob: new Namespace(pattern),
    group: new Group(),
    isNamespace: true,
  }));
}

/** About that share of a database's keys, a step at a time. A size is null if the key is out of reach. */
async function* sizesIn(
  { server, db, keys }: Database,
  share: number,
  readsIdleTimes: boolean,
): AsyncGenerator<{ names: Buffer[]; sizes: (number | null)[]; idleTimes: (number | null)[] }> {
  let left = share < 1 ? keys * share : Number.POSITIVE_INFINITY;
  let cursor = '0';
  do {
    const count = Math.ceil(Math.min(READS_A_STEP, left));
    const [page] = await server.reader.ask<[Buffer, Buffer[]]>(db, [['SCAN', cursor, 'COUNT', count]]);
    const [next, names] = page ?? ['0', []];
    const reads = names.map((name): Read => ['MEMORY', 'USAGE', name, 'SAMPLES', ELEMENTS_MEASURED]);
    const timed = readsIdleTimes && server.keepsIdleTimes ? names : [];
    yield {
      names,
      sizes: await server.reader.ask<number>(db, reads),
      idleTimes: await server.reader.ask<number>(
        db,
        timed.map((name): Read => ['OBJECT', 'IDLETIME', name]),
      ),
    };
    [cursor, left] = [String(next), left - names.length];
  } while (cursor !== '0' && left > 0);
}

function boundSamples(groups: Group[]): void {
  for (let most = SAMPLE_SIZE; sumOf(groups, ({ held }) => held.length) > MAX_NAMES_HELD; most >>= 1)
    for (const group of groups) if (group.held.length > most) group.limit(most);
}

export async function takeCensus(databases: Database[], options: CensusOptions): Promise<Census> {
  const total = sumOf(databases, ({ keys }) => keys);
  const share = Math.min(1, options.maxKeys / total);
  const namespaces = await namespacesIn(databases);
  const [shapes, physical] = [new Shapes(), new Group()];
  let [scanned, missed] = [0, 0];

  function note(database: Database, key: Buffer, bytes: number, idleSeconds?: number): void {
    const name = key.toString('latin1');
    const group = isPhysical(key)
      ? physical
      : (namespaces.find(({ glob }) => glob.matches(key, 0, key.length))?.group ?? shapes.groupOf(name));
    const weight = bytes < UNIQUE_BYTES ? 1 / share : 1;
    group.add({ name, database, bytes, weight, idleSeconds }, options.clustered ? slotOf(key) : undefined);
  }

  for (const database of databases) {
    for await (const { names, sizes, idleTimes } of sizesIn(database, share, options.readsIdleTimes)) {
      for (const [index, bytes] of sizes.entries()) {
        if (bytes === null) missed++;
        else
          note(
            database,
            names[index],
            Math.max(bytes, names[index].length + MIN_KEY_OVERHEAD),
            idleTimes[index] ?? undefined,
          );
        if (++scanned % KEYS_BETWEEN_COUNTS === 0) boundSamples(shapes.list().map(({ group }) => group));
      }
      options.onProgress('measuring keys', scanned, total * share);
    }
  }
  return { namespaces, ...patternsOf(shapes, namespaces), physical, scanned, missed };
}
