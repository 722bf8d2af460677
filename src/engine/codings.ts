import { randomBytes } from 'node:crypto';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { Coding } from '../format/codings/coding.js';
import { VALUE_TYPES, type ValueType } from '../format/items.js';
import { REGISTRY } from '../format/names.js';
import { slotOf } from '../format/slots.js';
import type { Primary, Topology } from '../upstream/topology.js';
import { databasesOf } from './databases.js';
import type { Engine } from './engine.js';

const MAX_ANNOUNCED = 128;
/**
 * Heartbeats announce the codings that were used this lately, and the engine leaves their records for the proxy to
 * decode. A coding stays in the cache for longer, since such replies may be on their way.
 */
const ANNOUNCED_MS = 300_000;
const CACHED_MS = 600_000;
const SPREAD_EVERY_MS = 1000;

/** One copy of the hash of codings. */
interface Copy {
  engine: Engine;
  slot?: number;
}

/** The id of a type's built-in coding. A trained one's starts with it. */
export function builtInId(type: ValueType): string {
  return String(VALUE_TYPES.indexOf(type));
}

/**
 * The trained codings in Redis, and those that this process has at hand. A Cluster has copies on each primary,
 * where its engine reads them, and one in the registry's slot, which can be found however the slots have moved.
 */
export class Codings {
  /** Slots have moved since the last spread(), so a primary may look for codings where there are none yet. */
  mayBeLacking = false;
  /** The slots of the copies that the last spread() reached. */
  private filledSlots = '';
  private spreading: Promise<void> | undefined;
  private spreadAt = 0;
  private readonly cache = new Map<string, { coding: Coding; usedAt: number }>();
  private readonly fetching = new Map<string, Promise<Coding>>();

  constructor(
    private readonly topology: Topology,
    private readonly engineOf: (primary: Primary) => Engine,
  ) {}

  /** The ids for the next heartbeat. */
  announce(now: number = Date.now()): string[] {
    const latestFirst = [...this.cache].sort(([, a], [, b]) => b.usedAt - a.usedAt);
    for (const [id, { usedAt }] of latestFirst) if (now - usedAt > CACHED_MS) this.cache.delete(id);
    return latestFirst
      .flatMap(([id, { usedAt }]) => (now - usedAt < ANNOUNCED_MS ? [id] : []))
      .slice(0, MAX_ANNOUNCED);
  }

  atHand(id: string): Coding | undefined {
    if (id.length === 1) return Coding.untrained(VALUE_TYPES[Number(id)]);
    const found = this.cache.get(id);
    if (found) found.usedAt = Date.now();
    return found?.coding;
  }

  async fetch(db: number, id: string): Promise<Coding> {
    const known = this.atHand(id) ?? this.fetching.get(id);
    if (known) return known;
    const fetching = this.read(db, id).then((bytes) => this.remember(id, Coding.parse(bytes)));
    this.fetching.set(id, fetching);
    return fetching.finally(() => this.fetching.delete(id));
  }

  /** Fetches every coding of a database that can be read. The engine learns of that with the next heartbeat. */
  async fetchAll(db: number): Promise<void> {
    const ids = [...(await this.list(db)).keys()].filter((field) => /^\d[\w-]{11}$/.test(field));
    await Promise.allSettled(ids.map((id) => this.fetch(db, id)));
  }

  /** Stores a coding on every primary, and returns its id. No other coding ever gets that id. */
  async add(db: number, coding: Coding): Promise<string> {
    const id = builtInId(coding.type) + randomBytes(8).toString('base64url');
    await this.put(db, { [id]: coding.bytes });
    this.remember(id, coding);
    return id;
  }

  /** Sets fields in every copy. */
  async put(db: number, fields: Record<Bytes, Bytes | Buffer>): Promise<void> {
    await Promise.all(this.copies.map((copy) => putIn(copy, db, fields)));
  }

  async delete(db: number, names: Bytes[]): Promise<void> {
    await Promise.all(
      this.copies.map(({ engine, slot }) => engine.call('maintenance.codings.delete', { db, slot, names })),
    );
  }

  /** The fields of the hash, as lua/maintenance/codings.lua describes them. A coding's value is its size. */
  list(db: number): Promise<Map<Bytes, Bytes>> {
    return fieldsOf(this.copies[0], db);
  }

  /** Sets and returns `mayBeLacking`. */
  noteSlots(): boolean {
    this.mayBeLacking = slotsOf(this.copies) !== this.filledSlots;
    return this.mayBeLacking;
  }

  /** A primary's copy is lost when the slot that has it moves, and a new primary has none. Call this on every beat. */
  async spreadIfDue(): Promise<void> {
    if (Date.now() < this.spreadAt && !this.mayBeLacking) return;
    this.spreadAt = Date.now() + SPREAD_EVERY_MS;
    this.spreading ??= this.spread().finally(() => {
      this.spreading = undefined;
    });
    await this.spreading;
  }

  /** On a Cluster, gives each copy what any other has. A copy whose slot is migrating waits for the next time. */
  async spread(): Promise<void> {
    const { copies } = this;
    if (copies.length === 1) return;
    const dbs = await Promise.all(copies.map(({ engine }) => databasesOf(engine).catch(() => [])));
    let isWhole = true;
    for (const db of new Set(dbs.flat())) isWhole = (await this.spreadIn(db, copies)) && isWhole;
    if (isWhole && slotsOf(copies) !== this.filledSlots) {
      // An engine looks for its codings in the slots that the last heartbeat named.
      await Promise.all([...new Set(copies.map(({ engine }) => engine))].map((engine) => engine.sync()));
      this.filledSlots = slotsOf(copies);
    }
    this.noteSlots();
  }

  /** Returns whether it reached every copy. */
  private async spreadIn(db: number, copies: Copy[]): Promise<boolean> {
    const lists = await Promise.all(copies.map((copy) => fieldsOf(copy, db).catch(() => undefined)));
    for (const field of new Set(lists.flatMap((list) => [...(list?.keys() ?? [])]))) {
      const lacking = copies.filter((_, index) => lists[index]?.has(field) === false);
      const at = lists.findIndex((list) => list?.has(field));
      const value = lacking.length > 0 && (await getFrom(copies[at], db, field));
      // A coding that is being deleted must not come back without its mark, or a store could take it up.
      const mark = lists[at]?.has(`retired:${field}`) ? { [`retired:${field}`]: '' } : {};
      if (typeof value === 'string')
        await Promise.all(lacking.map((copy) => putIn(copy, db, { [field]: value, ...mark })));
    }
    return !lists.includes(undefined);
  }

  private get copies(): Copy[] {
    const { topology, engineOf } = this;
    if (!topology.clustered) return [{ engine: engineOf(topology.primaries[0]) }];
    const slots = topology.primaries.flatMap((primary) => engineOf(primary).codingsSlots);
    return [...new Set([slotOf(REGISTRY), ...slots])].map((slot) => ({
      engine: engineOf(topology.ownerOf(slot)),
      slot,
    }));
  }

  private async read(db: number, id: string): Promise<Buffer> {
    let failure: unknown = new Failure(`The coding ${id} is missing.`);
    for (const copy of this.copies) {
      const bytes = await getFrom(copy, db, id).catch((error) => {
        failure = error;
      });
      if (bytes) return bufferOf(bytes);
    }
    throw failure;
  }

  private remember(id: string, coding: Coding): Coding {
    this.cache.set(id, { coding, usedAt: Date.now() });
    return coding;
  }
}

function slotsOf(copies: Copy[]): string {
  return copies.map(({ slot }) => slot).join();
}

async function getFrom({ engine, slot }: Copy, db: number, name: Bytes): Promise<Bytes | undefined> {
  return (await engine.call('maintenance.codings.get', { db, slot, name })).value;
}

async function putIn(
  { engine, slot }: Copy,
  db: number,
  fields: Record<Bytes, Bytes | Buffer>,
): Promise<void> {
  await engine.call('maintenance.codings.put', { db, slot, fields });
}

async function fieldsOf({ engine, slot }: Copy, db: number): Promise<Map<Bytes, Bytes>> {
  const { fields } = await engine.call('maintenance.codings.list', { db, slot });
  return new Map(fields.map(({ name, value }) => [name, value]));
}
