import type { StrayKey } from '../engine/calls/upkeep.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { databasesOf } from './places.js';

/** A key that no store accounts for, and where it is. */
export interface Stray extends StrayKey {
  engine: Engine;
  db: number;
}

/** Scans a primary's databases for physical keys and heads that lead nowhere, a step at a time. */
export async function* straysOn(engine: Engine, headTypes: string[]): AsyncGenerator<Stray[]> {
  for (const db of await databasesOf(engine)) {
    for (const heads of [undefined, ...headTypes]) {
      let cursor = '0';
      do {
        const page = await engine.call('maintenance.strays.scan', { db, cursor, heads });
        yield page.found.map((stray) => ({ ...stray, engine, db }));
        cursor = page.cursor;
      } while (cursor !== '0');
    }
  }
}

export async function findStrays(member: Member): Promise<Stray[]> {
  const strays: Stray[] = [];
  for (const engine of member.engines)
    for await (const found of straysOn(engine, ['stream', 'list'])) strays.push(...found);
  return strays;
}

/** Lists an unlisted collection again, and deletes a key that an allkeys policy has left leading nowhere. */
export async function mend(strays: Stray[]): Promise<void> {
  for (const { engine, db, key } of strays) await engine.call('maintenance.strays.mend', { db, key });
}
