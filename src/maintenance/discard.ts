// What Shardlet keeps because it cannot account for it, and the operator's way to give that up.
import { sumOf } from '../common/arrays.js';
import type { StoreRef } from '../engine/calls/stores.js';
import type { Member } from '../engine/member.js';
import { refOf } from './places.js';
import { findStrays, mend, type Stray } from './strays.js';
import { Tour } from './tour.js';

export interface Discards {
  /** Packed values that a plain key had hidden. */
  values: number;
  /** Big keys whose head is absent. */
  bigKeys: number;
  /** Stores whose manifest is missing or damaged, and has no copy. */
  lostStores: number;
  /** Stores that have lost a shard, a page or a remainder. Only what those held is given up. */
  partialStores: number;
  /** Shards, pages and heads that belong to no store that can be read. */
  strays: number;
}

function leadsNowhere({ verdict }: Stray): boolean {
  return verdict === 'stray' || verdict === 'dangling';
}

async function discardStore(tour: Tour, store: StoreRef): Promise<void> {
  for (let done = false; !done; )
    ({ done } = await tour.at(store.slot, (engine) =>
      engine.call('maintenance.discard.store', refOf(store)),
    ));
}

/**
 * Counts what was set aside or cannot be read. If it `deletes`, it also deletes that, but hidden values only if it
 * `deletesValues` too, since the operator may not have seen them.
 */
export async function discard(
  member: Member,
  patienceMs: number,
  deletes: boolean,
  deletesValues = false,
): Promise<Discards> {
  if (deletes) await mend((await findStrays(member)).filter(({ verdict }) => verdict === 'unlisted'));
  const tour = new Tour(member, patienceMs);
  const stores = await tour.stores(member.served.map(({ pattern }) => pattern));
  const headless = stores.filter(({ isAside }) => isAside);
  const lost = tour.broken.filter(({ missing, isLost }) => missing || isLost);
  const partial = stores.filter(({ lacksParts, orphan }) => lacksParts && !orphan);
  for (const store of deletes ? [...headless, ...lost, ...partial] : []) await discardStore(tour, store);

  const found = await findStrays(member);
  // Shards may belong to a namespace that is not in the registry, and then they are only hidden.
  const strays = found.some(({ verdict }) => verdict === 'unregistered') ? [] : found.filter(leadsNowhere);
  const hashes = found.filter(({ verdict }) => verdict === 'aside');
  for (const { engine, db, key } of deletes ? [...(deletesValues ? hashes : []), ...strays] : [])
    await engine.call('maintenance.discard.stray', { db, key });
  return {
    values: sumOf(hashes, ({ count = 0 }) => count),
    bigKeys: headless.length,
    lostStores: lost.length,
    partialStores: partial.length,
    strays: strays.length,
  };
}
