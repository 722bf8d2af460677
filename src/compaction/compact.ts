// The order of a pass of compaction.
import { groupBy, sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { keyspaceOf } from '../common/info.js';
import { swapsOf } from '../engine/databases.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { databasesOf } from '../maintenance/places.js';
import { Skips } from '../maintenance/skips.js';
import { adoptCollection, refineCollection, refineIfNew } from './collections.js';
import { plainKeys } from './keyspace.js';
import { type CompactOptions, type Location, Pass, type Surveyed } from './pass.js';
import { PlannerThread } from './planner-thread.js';
import { Purge } from './purge/purge.js';
import { packRecords, reviewRecords } from './records/records.js';
import { relocateShards } from './relocate.js';
import { Schedule } from './schedule.js';
import { ShortStrings } from './short-strings.js';
import { survey, surveyAll } from './survey.js';

export interface Compacted {
  changed: number;
  /** Clients' scans kept some entries from being moved. */
  postponed: boolean;
  /** Some keys stayed as they were, because clients were using them. */
  leftBusyKeys: boolean;
  busyKeys: number;
  /** Some data was out of reach: its slot moved, its database was swapped, or its namespace stopped packing. */
  missedData: boolean;
  /** No dictionary holds anything that a client had deleted when the pass began. */
  purged: boolean;
  /** The errors of keys and stores that had to be left out. */
  problems: string[];
}

/** A tool comes back for keys that were in use. It is more patient for a big one, as no proxy's backlog takes those in. */
const MAX_PASSES = { forSmallKeys: 2, forBigKeys: 4 };

const schedules = new WeakMap<Member, Schedule>();

/** Redis counts its writes, and starts again at each snapshot. */
async function markOf({ primary, view }: Engine): Promise<string> {
  const persistence = await primary.control.info('persistence');
  const counters = persistence.match(/^rdb_(changes_since_last_save|last_save_time):\d+/gm);
  return JSON.stringify([primary.name, counters, view.packing]);
}

/**
 * A text that changes when data may have slipped past a pass. Its steps cannot tell: one that comes to a slot which has
 * moved, a swapped database or a namespace that does not pack finds nothing to do.
 */
async function reachOf({ engines }: Member): Promise<string> {
  const primaries = engines.map(({ primary, view }) => [
    primary.name,
    primary.slots,
    view.session,
    view.packing,
  ]);
  return JSON.stringify([primaries, await swapsOf(engines[0])]);
}

function packsAllWanted({ engines, wanted }: Member): boolean {
  return engines.every(({ view }) => wanted.every((pattern) => view.packing.includes(pattern)));
}

async function keyCountOf({ engine, ref }: Location): Promise<number> {
  return keyspaceOf(await engine.primary.control.info('keyspace')).find(({ db }) => db === ref.db)?.keys ?? 0;
}

/** Big collections are dealt with as they are found, then short strings, and what is left becomes records. */
async function packAll(pass: Pass, member: Member, engines: Engine[], databases: Location[]): Promise<void> {
  const namespaces = new Map<string, ShortStrings>();
  function stringsOf(db: number, pattern: Bytes): ShortStrings {
    const name = `${db} ${pattern}`;
    const strings =
      namespaces.get(name) ?? new ShortStrings(pass, pattern, { engine: engines[0], ref: { db } });
    namespaces.set(name, strings);
    return strings;
  }

  for await (const { location, stats } of survey(pass, engines)) {
    if (stats.pattern === undefined) await refineCollection(pass, location, stats);
    else stringsOf(stats.db, stats.owner).noteStore(location, stats);
  }
  const counts = new Map<Location, number>();
  const advance = pass.phase('scanning', sumOf(await Promise.all(databases.map(keyCountOf)), Number));
  for (const database of databases) {
    for await (const { strings, big, seen, packable } of pass.ahead(plainKeys(pass, database))) {
      for (const { pattern, keys, fieldAt } of strings)
        stringsOf(database.ref.db, pattern).notePlain(database, keys, fieldAt);
      for (const key of big) await adoptCollection(pass, database, key);
      counts.set(database, (counts.get(database) ?? 0) + packable);
      advance(seen);
    }
  }
  for (const strings of namespaces.values()) await strings.compact();
  for (const [database, count] of counts) {
    const taken = sumOf([...namespaces.values()], ({ packed }) => packed.get(database) ?? 0);
    await packRecords(pass, member, database, count, taken);
  }
  // The background leaves this to its next pass.
  if (pass.options.background) return;
  for await (const { location, stats } of survey(pass, engines)) await refineIfNew(pass, location, stats);
}

/** Returns whether it has purged all dictionaries. */
async function runPass(pass: Pass, member: Member, engines: Engine[], purges: boolean): Promise<boolean> {
  const databases: Location[] = [];
  for (const engine of engines)
    for (const db of await databasesOf(engine)) databases.push({ engine, ref: { db } });
  const dbs = new Set(databases.map(({ ref }) => ref.db));
  const hasDictionaries = ({ stats }: Surveyed): boolean =>
    stats.pattern !== undefined || stats.hasSheets || (stats.tableId ?? stats.previousTableId) !== undefined;
  // It comes first, so that what the pass trains needs no check, and nothing is recoded twice.
  const purge = purges && new Purge(pass, member, await surveyAll(pass, engines, hasDictionaries), dbs);
  if (purge) await purge.begin();
  await packAll(pass, member, engines, databases);
  await reviewRecords(pass, member, engines, dbs);
  for (const own of groupBy(databases, ({ engine }) => engine).values()) await relocateShards(pass, own);
  if (!purge) return false;
  const isComplete = await purge.isComplete(await surveyAll(pass, engines, hasDictionaries, 'served'));
  return isComplete && pass.skips.count === 0;
}

/** Whether a tool should go over the data again, after this many passes. */
function owesAnother(
  pass: Pass,
  { purged, missedData }: Pick<Compacted, 'purged' | 'missedData'>,
  passes: number,
): boolean {
  // A proxy that chose its coding before the purge began may have packed a key with it since.
  const mayPurgeMore = !purged && !pass.postponed && pass.skips.count === 0;
  if (pass.busyBigKeys > 0) return passes < MAX_PASSES.forBigKeys;
  return (pass.busySmallKeys > 0 || mayPurgeMore || missedData) && passes < MAX_PASSES.forSmallKeys;
}

/**
 * Goes over every primary and database, for the namespaces that are packing. In the background it looks
 * only at what has changed enough since this member's last pass.
 */
export async function compact(member: Member, options: CompactOptions): Promise<Compacted> {
  const { background, purges = !background } = options;
  const schedule = (background && schedules.get(member)) || new Schedule(background);
  if (background) schedules.set(member, schedule);
  if (options.findsPlainKeys) schedule.lookAtEverything();
  const skips = options.skips ?? new Skips();
  // With no namespace there is no dictionary to purge.
  const purged = member.served.length === 0;
  const outcome: Compacted = {
    changed: 0,
    postponed: false,
    leftBusyKeys: false,
    busyKeys: 0,
    missedData: false,
    purged,
    problems: skips.problems,
  };
  for (let passes = 1; ; passes++) {
    const engines = member.engines.filter((engine) => engine.view.packing.length > 0);
    const mustPurge = purges && !outcome.purged;
    if (mustPurge) schedule.unsettle();
    outcome.missedData = !background && !packsAllWanted(member);
    if (engines.length === 0 || !schedule.begin((await Promise.all(engines.map(markOf))).join()))
      return outcome;
    const reach = await reachOf(member);
    if (!background) await Promise.all(engines.map((engine) => engine.dropPins()));
    const planner = new PlannerThread(engines[0].limits.value);
    const pass = new Pass(options, planner, schedule, skips);
    const hasPurged = await runPass(pass, member, engines, mustPurge).finally(() => planner.close());
    schedule.end(pass);
    await member.sync();
    const hasSlipped = pass.hasMissedStores || reach !== (await reachOf(member));
    outcome.missedData ||= hasSlipped || engines.length < member.engines.length;
    if (outcome.missedData) schedule.lookAtEverything();
    outcome.changed += pass.changed;
    outcome.purged ||= hasPurged && !outcome.missedData;
    outcome.postponed = pass.postponed;
    outcome.busyKeys = pass.busyBigKeys + pass.busySmallKeys;
    outcome.leftBusyKeys = outcome.busyKeys > 0;
    if (background || !owesAnother(pass, { ...outcome, purged: outcome.purged || !purges }, passes))
      return outcome;
  }
}
