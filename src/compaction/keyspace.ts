import { groupBy, sumOf } from '../common/arrays.js';
import { type Bytes, bufferOf } from '../common/bytes.js';
import type { PlainKeys } from '../engine/calls/compaction.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { PHYSICAL_PREFIX } from '../format/names.js';
import type { Entry } from '../format/sizes.js';
import { slotOf } from '../format/slots.js';
import type { Pace } from '../maintenance/pace.js';
import type { Location, Pass } from './pass.js';
import { entriesOf } from './sample.js';

/** The most that MEMORY USAGE shows for a string of this length, less its key. */
function memoryOf(length: number): number {
  return Math.ceil(length * 1.25) + 96;
}

/** As `keys.maxShortBytes` in lua/storage. A longer string becomes a record. */
export function maxShortBytes({ engine }: Location): number {
  return 2 * engine.limits.value;
}

/** The plain keys of a database that are in a namespace, a page at a time. */
export async function* namespacedKeys(member: Member, engine: Engine, db: number): AsyncGenerator<Bytes[]> {
  let cursor = '0';
  do {
    const page = await engine.call('maintenance.packing.scan', { db, cursor });
    yield page.keys.filter((key) => !key.startsWith(PHYSICAL_PREFIX) && member.namespaceOf(key));
    cursor = page.cursor;
  } while (cursor !== '0');
}

/** What a name takes beside its bytes. */
const NAME_BYTES = 40;

/**
 * The same keys by namespace, with the number of keys that they were found among.
 * At most `mostBytes` of names are held at a time.
 */
export async function* keysByNamespace(
  member: Member,
  { engine, ref }: Location,
  mostBytes: number,
  pace: Pace,
): AsyncGenerator<{ keys: Bytes[]; among: number }> {
  let [run, bytes]: [Bytes[], number] = [[], 0];
  function* flush(): Generator<{ keys: Bytes[]; among: number }> {
    const [among, groups] = [run.length, groupBy(run, (key) => member.namespaceOf(key))];
    [run, bytes] = [[], 0];
    // A step opens each slot's store once.
    for (const keys of groups.values()) yield { keys: engine.clustered ? bySlot(keys) : keys, among };
  }
  for await (const keys of namespacedKeys(member, engine, ref.db)) {
    run.push(...keys);
    bytes += sumOf(keys, ({ length }) => length + NAME_BYTES);
    await pace();
    if (bytes >= mostBytes) yield* flush();
  }
  yield* flush();
}

function bySlot(keys: Bytes[]): Bytes[] {
  return [...groupBy(keys, (key) => slotOf(bufferOf(key))).values()].flat();
}

/** The plain keys of a database that may be packed. Strings are listed up to about `longest` bytes. */
export async function* plainKeys(
  pass: Pass,
  database: Location,
  longest = maxShortBytes(database),
): AsyncGenerator<PlainKeys> {
  let cursor = '0';
  do {
    const request = { cursor, mostBytes: memoryOf(longest) };
    const reply = await pass.call(database, 'maintenance.adopt.scan', request);
    yield reply;
    cursor = reply.cursor;
  } while (cursor !== '0' && !pass.postponed);
}

/** Those of the keys that are still plain strings, each as the field of an entry. */
export async function readStrings(pass: Pass, database: Location, keys: Bytes[]): Promise<Entry[]> {
  return entriesOf(await pass.call(database, 'maintenance.adopt.values', { keys }));
}

/** A key's slot on a Cluster. */
export function slotAt({ engine }: Location, key: Bytes): number | undefined {
  return engine.clustered ? slotOf(bufferOf(key)) : undefined;
}
