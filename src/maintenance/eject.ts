import { setTimeout as sleep } from 'node:timers/promises';
import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { Glob } from '../common/glob.js';
import { spelledOut } from '../common/namespace.js';
import type { StoreSummary } from '../engine/calls/stores.js';
import { swapsOf } from '../engine/databases.js';
import type { Member } from '../engine/member.js';
import { REGISTRY } from '../format/names.js';
import { slotOf } from '../format/slots.js';
import { deleteUnusedCodings } from './codings.js';
import { printableNamespace, quoted } from './display.js';
import { databasesOf, refOf } from './places.js';
import { makeRoom } from './room.js';
import { findStrays, mend } from './strays.js';
import { Tour } from './tour.js';

/** A proxy that has been silent for this long may be dead. */
const SILENCE_MS = 1000;
const POLL_MS = 100;

export interface EjectOptions {
  /** The patterns of the tool's own config, which are therefore no typing mistakes. */
  configured: Bytes[];
  patienceMs: number;
  onProgress(done: number, total: number): void;
  /** Set if keys may be evicted to make room. It is told what is about to be, and then how many were. */
  evicting?: { announce(text: string): void; onEvicted(count: number): void };
}

export interface Ejection {
  pattern: Bytes;
  entries: number;
  /** Whether anything was packed. A bitmap has no entries. */
  wasPacked: boolean;
}

/** Drops as many keys as must go for the rest to fit, and returns their number. */
type Evict = () => Promise<number>;

/** Waits for the roster to expel dead proxies that want the pattern, and refuses if a live one does. */
async function awaitUnwanted(member: Member, pattern: Bytes): Promise<void> {
  const since = Date.now();
  for (;;) {
    await member.sync();
    const wanting = member.engines
      .flatMap(({ view }) => view.others)
      .filter(({ wanted }) => wanted.includes(pattern));
    if (wanting.length === 0) return;
    if (Date.now() - since > SILENCE_MS + POLL_MS && wanting.some(({ silentMs }) => silentMs < SILENCE_MS)) {
      throw new Failure(
        `A running proxy or compaction still lists ${quoted(spelledOut(pattern))}, or a pattern that shares keys with it. Take it out of every proxy's config and reload them first.`,
      );
    }
    await sleep(POLL_MS);
  }
}

/**
 * The namespaces that a pattern stands for: all that lie within it, since a widened pattern has taken those in. One with
 * exceptions can also be named alone, as `status` spells it.
 */
function namespacesUnder({ served }: Member, pattern: Bytes): Bytes[] {
  const glob = new Glob(pattern);
  const under = served.filter(
    (one) => one.pattern === pattern || spelledOut(one.pattern) === pattern || glob.contains(one.base),
  );
  return under.length > 0 ? under.map((namespace) => namespace.pattern) : [pattern];
}

/** To say that nothing is packed under a pattern would be false if a wider namespace holds its keys. */
function refusePart({ served }: Member, pattern: Bytes, ejected: Bytes[]): void {
  if (!ejected.includes(pattern) || served.some((one) => one.pattern === pattern)) return;
  const glob = new Glob(pattern);
  const wider = served.find((one) => one.overlaps(glob) && !ejected.includes(one.pattern));
  if (!wider) return;
  throw new Failure(
    `${quoted(pattern)} is not a namespace here. Its keys belong to ${quoted(spelledOut(wider.pattern))}. Eject that, or unpack only these keys by adding ${quoted(`!${pattern}`)} to the namespaces in every config.`,
  );
}

async function refuseUnknown(member: Member, pattern: Bytes, configured: Bytes[]): Promise<void> {
  const known = member.served.map((glob) => glob.pattern);
  const request = { pattern, begins: namespacesUnder(member, pattern).some((name) => known.includes(name)) };
  const replies = await Promise.all(
    member.engines.map((engine) => engine.call('maintenance.eject.recall', request)),
  );
  if (configured.includes(pattern) || known.length === 0 || replies.some(({ begun }) => begun)) return;
  throw new Failure(
    `${quoted(pattern)} is not a namespace here. The namespaces are: ${known.map(printableNamespace).join(', ')}`,
  );
}

/** The namespace's stores, and all that wait to be freed, since those have no namespace once this one is gone. */
async function storesToDrain(tour: Tour, pattern: Bytes): Promise<StoreSummary[]> {
  const stores = await tour.readableStores([pattern]);
  for (const lost of tour.broken)
    await tour.at(lost.slot, (engine) =>
      engine.call('maintenance.sweep.tend', { ...refOf(lost), patterns: [] }),
    );
  return stores.filter((store) => (store.orphan ? !store.isAside : store.namespace === pattern));
}

async function drain(
  tour: Tour,
  pattern: Bytes,
  store: StoreSummary,
  onLeft: (left: number) => void,
  evict: Evict | undefined,
): Promise<void> {
  const request = { ...refOf(store), namespace: pattern, mayEvict: evict !== undefined };
  for (let done = false; !done; ) {
    const step = await tour.at(store.slot, (engine) => engine.call('maintenance.eject.drain', request));
    // Clients go on filling a cache meanwhile.
    if (step.full && evict && (await evict()) > 0) continue;
    if (step.full)
      throw new Failure('Redis has reached maxmemory. Raise it and run this again; no data was lost.');
    onLeft(Math.min(step.left, store.count));
    done = step.done;
  }
}

async function unregister(tour: Tour, pattern: Bytes): Promise<void> {
  const { member } = tour;
  if (member.topology.clustered) {
    await tour.at(slotOf(REGISTRY), (engine) => engine.call('maintenance.eject.unregister', { pattern }));
    await tour.at(slotOf(REGISTRY), () => member.syncRegistry());
  } else {
    const [engine] = member.engines;
    for (const db of await databasesOf(engine))
      await engine.call('maintenance.eject.unregister', { db, pattern });
  }
  await member.sync();
}

/** A full cache may have evicted the registry and its copy. What they listed then counts as evicted too. */
async function dropUnregistered(member: Member): Promise<void> {
  for (const { engine, db, key, verdict } of await findStrays(member))
    if (verdict === 'unregistered') await engine.call('maintenance.strays.dropUnregistered', { db, key });
}

/** Deletes the codings that no record needs and, after the last namespace, what an allkeys policy has left without an owner. */
async function tidyUp(tour: Tour): Promise<void> {
  const { member } = tour;
  const strays = await findStrays(member);
  if (strays.some(({ verdict }) => verdict === 'unregistered'))
    throw new Failure('A namespace that is not in the registry still has packed data. Run shardlet verify.');
  // Beside a manifest that is unlisted or unreadable, these keys may still hold data.
  if (strays.some(({ verdict }) => verdict === 'unlisted' || verdict === 'unreadable')) return;
  const isLast = member.served.length === 0;
  if (isLast) await mend(strays);
  const stores = await tour.readableStores(member.served.map(({ pattern }) => pattern));
  const used = new Set(stores.flatMap(({ codings }) => codings));
  const dbs = new Set((await Promise.all(member.engines.map(databasesOf))).flat());
  // A proxy may be copying a Cluster's codings among its primaries, so there it takes a second look.
  for (const db of member.topology.clustered ? [...dbs, ...dbs] : dbs) {
    await tour.at(member.topology.clustered ? slotOf(REGISTRY) : undefined, async () => {
      await member.codings.spread();
      await deleteUnusedCodings(member, db, (id) => !used.has(id));
    });
  }
}

async function ejectOne(
  tour: Tour,
  pattern: Bytes,
  { onProgress }: EjectOptions,
  evict: Evict | undefined,
): Promise<Ejection> {
  let entries = 0;
  let wasPacked = false;
  // A swap of databases can hide a store from a pass. Not every server counts swaps, so one more pass follows the last.
  for (let unregistered = false; ; ) {
    await awaitUnwanted(tour.member, pattern);
    const swaps = await swapsOf(tour.member.engines[0]);
    const stores = await storesToDrain(tour, pattern);
    const hasData = stores.some(({ orphan }) => !orphan);
    const isLast = !hasData && swaps === (await swapsOf(tour.member.engines[0]));
    wasPacked ||= hasData;
    const total = entries + sumOf(stores, ({ count, orphan }) => (orphan ? 0 : count));
    for (const store of stores) {
      const count = store.orphan ? 0 : store.count;
      await drain(tour, pattern, store, (left) => onProgress(entries + count - left, total), evict);
      entries += count;
    }
    if (isLast && unregistered) return { pattern, entries, wasPacked };
    if (isLast) await unregister(tour, pattern);
    unregistered = isLast;
  }
}

/** Turns namespaces back into plain keys. Every step leaves the data whole, so it can be stopped at any time. */
export async function eject(member: Member, named: Bytes[], options: EjectOptions): Promise<Ejection[]> {
  const { configured, evicting } = options;
  const patterns = [...new Set(named.flatMap((pattern) => namespacesUnder(member, pattern)))];
  for (const pattern of named) refusePart(member, pattern, patterns);
  for (const pattern of named) await refuseUnknown(member, pattern, configured);
  for (const pattern of patterns) await awaitUnwanted(member, pattern);
  member.barred = patterns;
  await mend((await findStrays(member)).filter(({ verdict }) => verdict === 'unlisted'));
  const tour = new Tour(member, options.patienceMs);
  const checkRoom = async (): Promise<number> => {
    const evicted = await makeRoom(tour, patterns, evicting?.announce);
    evicting?.onEvicted(evicted);
    return evicted;
  };
  await checkRoom();
  const evict = evicting && checkRoom;
  const ejections: Ejection[] = [];
  for (const pattern of patterns) ejections.push(await ejectOne(tour, pattern, options, evict));
  if (evicting && member.served.length === 0) await dropUnregistered(member);
  await tidyUp(tour);
  return ejections;
}
