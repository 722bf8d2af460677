// Shows a seeker the data that clients have now, in whatever form it is kept, until it has found all that it seeks.
// To miss a key that moves meanwhile is harmless: at worst a dictionary is replaced that could have stayed.

import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Member } from '../../engine/member.js';
import { Items } from '../../format/items.js';
import { isSegmented } from '../../maintenance/segments.js';
import { plainEntries } from '../collections.js';
import { namespacedKeys } from '../keyspace.js';
import type { Pass, Surveyed } from '../pass.js';
import type { Families } from '../records/families.js';
import { itemsOfPlain } from '../records/packer.js';
import { walk } from '../sample.js';
import { segmentsOf } from '../segments/segments.js';

export interface Seeker {
  isDone(): boolean;
  /** The name of a small key, less its namespace's literal prefix. */
  noteField?(field: Bytes): void;
  noteItems(items: Items): void;
}

function noteValue(seeker: Seeker, value: Bytes): void {
  seeker.noteItems(new Items(bufferOf(value), [0, value.length], 1));
}

/** A store's entries, and a big hash's remainder. Records are left out unless there are `families` to decode them. */
export async function seekInStore(
  pass: Pass,
  { location, stats }: Surveyed,
  seeker: Seeker,
  families?: Families,
): Promise<void> {
  if (seeker.isDone()) return;
  if (isSegmented(stats.kind)) {
    for await (const items of segmentsOf(pass, location, stats.kind)) {
      seeker.noteItems(items);
      if (seeker.isDone()) break;
    }
    return;
  }
  for await (const { entries, records } of pass.ahead(walk(pass, location, 0, families !== undefined))) {
    for (const { field, value } of entries) {
      seeker.noteField?.(field);
      noteValue(seeker, value);
    }
    for (const record of records) {
      seeker.noteField?.(record.field);
      const decoded = await families?.decode(record);
      if (decoded) seeker.noteItems(decoded.items);
    }
    if (seeker.isDone()) return;
  }
  if (stats.remainder === 0) return;
  for await (const { entries } of plainEntries(pass, location, { kind: stats.kind })) {
    for (const { value } of entries) noteValue(seeker, value);
    if (seeker.isDone()) return;
  }
}

/** Training reads keys that then stay plain. If these did not count, every pass would replace their dictionary. */
async function seekInPlainKeys(
  pass: Pass,
  member: Member,
  db: number,
  namespace: Glob,
  seeker: Seeker,
): Promise<void> {
  for (const engine of member.engines) {
    // Redis takes each read for a use of the key, and would then evict the wrong ones.
    const mayRead = engine.view.eviction === 'none' || engine.view.maxMemory === 0;
    for await (const page of namespacedKeys(member, engine, db)) {
      await pass.options.pace();
      let keys = page.filter((key) => member.namespaceOf(key)?.pattern === namespace.pattern);
      for (const key of keys) seeker.noteField?.(key.slice(namespace.prefix.length));
      while (mayRead && keys.length > 0 && !seeker.isDone()) {
        const request = { keys, idleSeconds: 0, leastTtlMs: 0 };
        const { ready, seen } = await pass.call({ engine, ref: { db } }, 'maintenance.packing.read', request);
        for (const { type, value } of ready) seeker.noteItems(itemsOfPlain(type, bufferOf(value)));
        keys = keys.slice(seen);
      }
      if (seeker.isDone()) return;
    }
  }
}

/** The small keys of a namespace in one database. */
export async function seekInNamespace(
  pass: Pass,
  member: Member,
  { db, namespace, stores }: { db: number; namespace: Glob; stores: Surveyed[] },
  families: Families,
  seeker: Seeker,
): Promise<void> {
  for (const store of stores) await pass.skips.attempt(() => seekInStore(pass, store, seeker, families));
  if (!seeker.isDone()) await pass.skips.attempt(() => seekInPlainKeys(pass, member, db, namespace, seeker));
}
