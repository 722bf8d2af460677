import { setTimeout as sleep } from 'node:timers/promises';
import type { Member } from '../engine/member.js';
import { isUnstable } from './places.js';
import { Tour } from './tour.js';

const PATIENCE_MS = 2000;
const MIGRATION_POLL_MS = 250;

/** Runs a step on the codings, and again for as long as the slot of one of their copies is migrating. */
export async function patiently<T>(member: Member, patienceMs: number, step: () => Promise<T>): Promise<T> {
  for (let waitedMs = 0; ; waitedMs += MIGRATION_POLL_MS) {
    try {
      return await step();
    } catch (error) {
      if (!isUnstable(error) || waitedMs >= patienceMs) throw error;
    }
    await sleep(MIGRATION_POLL_MS);
    await member.sync();
  }
}

/** A Cluster's primary reads the copies in its first and last slots, so a slot that moves can leave one that nobody reads. */
async function deleteSpareCopies(member: Member, db: number): Promise<void> {
  for (const engine of member.topology.clustered ? member.engines : []) {
    const spare: number[] = [];
    for (const [first, last] of engine.primary.slots) {
      for (let slot = first; slot <= last; ) {
        const step = await engine.call('maintenance.strays.spareCodings', {
          db,
          slot,
          last,
        });
        spare.push(...step.slots);
        slot = step.next;
      }
    }
    for (const slot of spare) {
      const { fields } = await engine.call('maintenance.codings.list', { db, slot });
      const names = fields.map(({ name }) => name);
      // It may be the only copy that has a coding.
      for (const id of names.filter((name) => !name.includes(':'))) {
        const { value } = await engine.call('maintenance.codings.get', { db, slot, name: id });
        if (value) await member.codings.put(db, { [id]: value });
      }
      if (names.length > 0) await engine.call('maintenance.codings.delete', { db, slot, names });
    }
  }
}

/**
 * Deletes a database's codings that no store lists, since they hold pieces of values that are gone. Each is retired
 * first, so that no store can take it up while all are looked at. `mayBeUnused` chooses those worth that look.
 */
export async function deleteUnusedCodings(
  member: Member,
  db: number,
  mayBeUnused: (id: string, chosenAt: number) => boolean,
): Promise<void> {
  const { codings } = member;
  await deleteSpareCopies(member, db).catch((error) => {
    if (!isUnstable(error)) throw error;
  });
  const fields = await codings.list(db);
  const choices = [...fields].flatMap(([name, value]) =>
    name.startsWith('family:') ? [{ name, ...(JSON.parse(value) as { id: string; at: number }) }] : [],
  );
  const chosenAt = (id: string): number => Math.max(0, ...choices.map((one) => (one.id === id ? one.at : 0)));
  const ids = new Set(
    [...fields.keys()].flatMap((name) => (name.startsWith('family:') ? [] : [name.replace('retired:', '')])),
  );
  const doubtful = [...ids].filter((id) => mayBeUnused(id, chosenAt(id)));
  const isEmpty = ids.size === 0 && choices.length > 0 && choices.every(({ at }) => mayBeUnused('', at));
  if (doubtful.length === 0 && !isEmpty) return;
  if (doubtful.length > 0)
    await codings.put(db, Object.fromEntries(doubtful.map((id) => [`retired:${id}`, ''])));
  const tour = new Tour(member, PATIENCE_MS);
  const stores = await tour.readableStores(member.served.map(({ pattern }) => pattern));
  const unused = doubtful.filter((id) => !stores.some((store) => store.codings.includes(id)));
  const hasData = stores.some((store) => store.db === db && store.kind === 'strings');
  const stale = choices.filter(({ id }) => unused.includes(id) || !hasData).map(({ name }) => name);
  const gone = [...unused, ...unused.map((id) => `retired:${id}`), ...stale];
  if (gone.length > 0) await codings.delete(db, gone);
}
