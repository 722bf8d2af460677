import type { Bytes } from '../common/bytes.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { databasesOf, stepsOver } from '../maintenance/places.js';
import { adoptCollection, refineCollection } from './collections.js';
import { sumOf } from './costs.js';
import { Judge } from './judge.js';
import { plainKeys } from './keyspace.js';
import { type CompactOptions, Pass, type Site } from './pass.js';
import type { Outline } from './sample.js';
import { Schedule } from './schedule.js';
import { Strings } from './strings.js';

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

async function keyCountOf({ engine, ref }: Site): Promise<number> {
  const keyspace = await engine.primary.control.info('keyspace');
  return Number(new RegExp(`^db${ref.db}:keys=(\\d+)`, 'm').exec(keyspace)?.[1] ?? 0);
}

/** Collections are dealt with as they are found. Strings need all of their namespace to be counted first. */
async function compactAll(pass: Pass, engines: Engine[]): Promise<void> {
  const databases: Site[] = [];
  for (const engine of engines) {
    for (const db of await databasesOf(engine)) databases.push({ engine, ref: { db } });
  }
  const namespaces = new Map<string, Strings>();
  function stringsOf(db: number, pattern: Bytes): Strings {
    const name = `${db} ${pattern}`;
    const strings = namespaces.get(name) ?? new Strings(pass, pattern, { engine: engines[0], ref: { db } });
    namespaces.set(name, strings);
    return strings;
  }

  for (const engine of engines) {
    const request = { patterns: engine.view.packing };
    for await (const { found } of stepsOver<Outline>(
      engine,
      'maintenance.survey.list',
      request,
      pass.options.pace,
    )) {
      for (const outline of found) {
        const { db, slot, pattern, generation } = outline;
        const site = { engine, ref: { db, slot, pattern, generation } };
        if (pattern === undefined) await refineCollection(pass, site, outline);
        else stringsOf(db, pattern).noteStore(site, outline);
      }
    }
  }
  const advance = pass.phase('scanning', sumOf(await Promise.all(databases.map(keyCountOf)), Number));
  for (const database of databases) {
    for await (const { strings, big, seen } of pass.ahead(plainKeys(pass, database))) {
      for (const { pattern, keys, fieldAt } of strings)
        stringsOf(database.ref.db, pattern).notePlain(database, keys, fieldAt);
      for (const key of big) await adoptCollection(pass, database, key);
      advance(seen);
    }
  }
  for (const strings of namespaces.values()) await strings.compact();
}

/**
 * One pass over every primary and database, for the namespaces that are packing. In the background it looks
 * only at what has changed enough since this member's last pass.
 */
export async function compact(member: Member, options: CompactOptions): Promise<Compacted> {
  const engines = member.engines.filter((engine) => engine.view.packing.length > 0);
  const schedule = (options.background && schedules.get(member)) || new Schedule();
  if (options.background) schedules.set(member, schedule);
  if (engines.length === 0 || !schedule.begin((await Promise.all(engines.map(markOf))).join()))
    return { changed: 0, postponed: false };
  const { value } = await engines[0].read<{ value: number }>('maintenance.survey.settings', {});
  const pass = new Pass(options, new Judge(value, options.background), schedule);
  await compactAll(pass, engines).finally(() => pass.judge.close());
  schedule.end(pass);
  return { changed: pass.changed, postponed: pass.postponed };
}
