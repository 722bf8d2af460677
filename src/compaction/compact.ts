import { groupBy, sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { keyspaceOf } from '../common/info.js';
import type { StoreStats } from '../engine/calls/compaction.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { MIN_TTL_MS } from '../format/names.js';
import { deleteUnusedCodings, patiently } from '../maintenance/codings.js';
import { databasesOf, stepsOver } from '../maintenance/places.js';
import { adoptCollection, refineCollection } from './collections.js';
import { ahead, CompactionJob, type CompactOptions, type Location } from './job.js';
import { keysByNamespace, plainKeys } from './keyspace.js';
import { PlannerThread } from './planner-thread.js';
import { Families } from './records/families.js';
import { RecordPacker } from './records/packer.js';
import { Recoder } from './records/recode.js';
import { relocateShards } from './relocate.js';
import { Schedule } from './schedule.js';
import { ShortStrings } from './short-strings.js';

export interface Compacted {
  changed: number;
  /** Clients' scans kept some entries from being moved. */
  postponed: boolean;
}

const schedules = new WeakMap<Member, Schedule>();

/** Redis counts its writes, and starts again at each snapshot. */
async function markOf({ primary, view }: Engine): Promise<string> {
  const persistence = await primary.control.info('persistence');
  const counters = persistence.match(/^rdb_(changes_since_last_save|last_save_time):\d+/gm);
  return JSON.stringify([primary.name, counters, view.packing]);
}

async function keyCountOf({ engine, ref }: Location): Promise<number> {
  return keyspaceOf(await engine.primary.control.info('keyspace')).find(({ db }) => db === ref.db)?.keys ?? 0;
}

/** The most that is held to train codings on, in a tool and beside a proxy's clients. */
export const SAMPLE_BYTES = { tool: 24 * 2 ** 20, background: 6 * 2 ** 20 };
/** In the background, a key that no proxy has pinned is left if Redis has seen it used this lately. */
const IDLE_SECONDS = 2;
/** A proxy may be about to use a coding that it has just trained. */
const FRESH_CODING_MS = 30_000;

/** Every store of small keys, with the collections dealt with on the way if `refines`. */
async function survey(
  job: CompactionJob,
  engines: Engine[],
  refines: boolean,
): Promise<{ location: Location; stats: StoreStats }[]> {
  const found: { location: Location; stats: StoreStats }[] = [];
  for (const engine of engines) {
    const request = { patterns: engine.view.packing };
    for await (const step of stepsOver(engine, 'maintenance.survey.list', request, job.options.pace)) {
      for (const stats of step.found) {
        const { db, slot, pattern, generation } = stats;
        const location = { engine, ref: { db, slot, pattern, generation } };
        if (pattern !== undefined) found.push({ location, stats });
        else if (refines) await refineCollection(job, location, stats);
      }
    }
  }
  return found;
}

/** Makes records of whatever is still plain in a database. `count` is about how many keys that is. */
async function packRecords(
  job: CompactionJob,
  member: Member,
  database: Location,
  count: number,
): Promise<void> {
  const { background, pace, patienceMs } = job.options;
  const [{ engine }, { db }] = [database, database.ref];
  const name = `${engine.primary.name} ${db} plain`;
  if (count === 0 || !job.schedule.isDue(name, { plain: count, packed: 0, churn: 0 })) return;
  const sampleBytes = SAMPLE_BYTES[background ? 'background' : 'tool'];
  const advance = job.phase('packing', count);
  // A namespace at a time has all the room for its sample, and the next one trains while it is packed.
  async function* prepared(): AsyncGenerator<[RecordPacker, Bytes[]]> {
    for await (const { keys, among } of keysByNamespace(member, database, sampleBytes, pace)) {
      const families = await new Families(member, db, patienceMs).load();
      const packer = new RecordPacker(member, { engine, db }, families, job.planner, {
        mode: 'scan',
        idleSeconds: background ? IDLE_SECONDS : 0,
        leastTtlMs: MIN_TTL_MS,
        population: keys.length * Math.max(count / among, 1) * member.engines.length,
        sampleBytes,
        pace,
        onRead: advance,
      });
      yield [packer, await packer.prepare(keys)];
    }
  }
  for await (const [packer, keys] of ahead(prepared())) {
    await packer.add(keys);
    await packer.finish();
    job.changed += packer.packed;
    if (packer.busy > 0) job.schedule.forget(name);
  }
}

/** Brings the records of each namespace to their best codings, and deletes the codings that none has. */
async function reviewRecords(
  job: CompactionJob,
  member: Member,
  engines: Engine[],
  dbs: Set<number>,
): Promise<void> {
  const { background, patienceMs = 0 } = job.options;
  const all = await survey(job, engines, false);
  let changed = job.changed;
  let isCurrent = true;
  for (const db of dbs) {
    for (const namespace of member.served) {
      const stores = all.filter(({ stats }) => stats.db === db && stats.pattern === namespace.pattern);
      const [plain, churn] = [
        sumOf(stores, ({ stats }) => stats.count),
        sumOf(stores, ({ stats }) => stats.churn),
      ];
      if (
        stores.length === 0 ||
        !job.schedule.isDue(`${db} records ${namespace.pattern}`, { plain, packed: 0, churn })
      )
        continue;
      isCurrent = false;
      const recoder = new Recoder(job, namespace, stores, await new Families(member, db, patienceMs).load());
      await recoder.run(SAMPLE_BYTES[background ? 'background' : 'tool']);
      for (const { location } of job.changed > changed || churn > 0 ? stores : [])
        await job.repeat(location, 'maintenance.refine.tighten', {});
      changed = job.changed;
    }
  }
  const latest = isCurrent ? all : await survey(job, engines, false);
  const used = new Set(latest.flatMap(({ stats }) => stats.codings));
  const isSettled = (chosenAt: number): boolean => !background || Date.now() - chosenAt > FRESH_CODING_MS;
  for (const db of dbs)
    await patiently(member, patienceMs, () =>
      deleteUnusedCodings(member, db, (id, chosenAt) => !used.has(id) && isSettled(chosenAt)),
    );
}

/** Big collections are dealt with as they are found, then short strings, and what is left becomes records. */
async function compactAll(job: CompactionJob, member: Member, engines: Engine[]): Promise<void> {
  const databases: Location[] = [];
  for (const engine of engines) {
    for (const db of await databasesOf(engine)) databases.push({ engine, ref: { db } });
  }
  const namespaces = new Map<string, ShortStrings>();
  function stringsOf(db: number, pattern: Bytes): ShortStrings {
    const name = `${db} ${pattern}`;
    const strings =
      namespaces.get(name) ?? new ShortStrings(job, pattern, { engine: engines[0], ref: { db } });
    namespaces.set(name, strings);
    return strings;
  }

  for (const { location, stats } of await survey(job, engines, true))
    stringsOf(stats.db, stats.owner).noteStore(location, stats);
  const counts = new Map<Location, number>();
  const advance = job.phase('scanning', sumOf(await Promise.all(databases.map(keyCountOf)), Number));
  for (const database of databases) {
    for await (const { strings, big, seen, packable } of job.ahead(plainKeys(job, database))) {
      for (const { pattern, keys, fieldAt } of strings)
        stringsOf(database.ref.db, pattern).notePlain(database, keys, fieldAt);
      for (const key of big) await adoptCollection(job, database, key);
      counts.set(database, (counts.get(database) ?? 0) + packable);
      advance(seen);
    }
  }
  for (const strings of namespaces.values()) await strings.compact();
  for (const [database, count] of counts) await packRecords(job, member, database, count);
  await reviewRecords(job, member, engines, new Set(databases.map(({ ref }) => ref.db)));
  for (const own of groupBy(databases, ({ engine }) => engine).values()) await relocateShards(job, own);
}

/**
 * One pass over every primary and database, for the namespaces that are packing. In the background it looks
 * only at what has changed enough since this member's last pass.
 */
export async function compact(member: Member, options: CompactOptions): Promise<Compacted> {
  const engines = member.engines.filter((engine) => engine.view.packing.length > 0);
  const schedule = (options.background && schedules.get(member)) || new Schedule(options.background);
  if (options.background) schedules.set(member, schedule);
  if (engines.length === 0 || !schedule.begin((await Promise.all(engines.map(markOf))).join()))
    return { changed: 0, postponed: false };
  if (!options.background) await Promise.all(engines.map((engine) => engine.dropPins()));
  const job = new CompactionJob(options, new PlannerThread(engines[0].limits.value), schedule);
  await compactAll(job, member, engines).finally(() => job.planner.close());
  schedule.end(job);
  return { changed: job.changed, postponed: job.postponed };
}
