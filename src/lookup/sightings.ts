// Where small keys were last seen. A namespace can have four lanes, and a list shard has no command that finds a value
// by its field. With a sighting, a read asks one shard for a few elements. It is a guess, which the reply checks.

/** A sighting is one of these, plus 8 times a detail. A lane's is `firstLane` plus its index, and 0 means none. */
export const Seen = {
  /** The detail of these two is the time. */
  plain: 1,
  byEngine: 2,
  inSheet: 3,
  /** The detail in a list shard is the number of the entry. No small key is in the lane with index 0. */
  firstLane: 3,
} as const;

export const KIND_BITS = 3;
export const KIND_MASK = 2 ** KIND_BITS - 1;
export const MAX_DETAIL = 255;

const SIGHTING_BITS = 11;
const SIGHTING_MASK = 2 ** SIGHTING_BITS - 1;
/** Two million sightings take 8 MiB. */
const BUCKET_BITS = 19;
const WAYS = 4;
const CAPACITY = WAYS << BUCKET_BITS;
const CROWDED = 0.75 * CAPACITY;
const TICK_MS = 2000;
/** A plain key is packed again without notice, and so is what only the engine could read. */
const PLAIN_TICKS = 8;
export const BY_ENGINE_MS = 60_000;

function tickOf(now: number): number {
  return Math.floor(now / TICK_MS) & MAX_DETAIL;
}

/** A table of fixed size. Keys are told apart only by an id made from their hash, so two may share a sighting. */
export class Sightings {
  private table: Int32Array | undefined = undefined;
  private size = 0;
  private evictions = 0;

  /** There are more keys than it can hold, so a sighting is seldom used unless its key has been asked for. */
  get isCrowded(): boolean {
    return this.size > CROWDED;
  }

  find(id: number, now: number): number {
    const at = this.indexOf(id);
    const sighting = at < 0 ? 0 : (this.table as Int32Array)[at] & SIGHTING_MASK;
    const kind = sighting & KIND_MASK;
    if (kind !== Seen.plain && kind !== Seen.byEngine) return sighting;
    const age = (tickOf(now) - (sighting >> KIND_BITS)) & MAX_DETAIL;
    return age < (kind === Seen.plain ? PLAIN_TICKS : BY_ENGINE_MS / TICK_MS) ? kind : 0;
  }

  note(id: number, kind: number, detail: number): void {
    if (detail > MAX_DETAIL) return void this.forget(id);
    if (this.evictions === CAPACITY) this.clear();
    this.table ??= new Int32Array(CAPACITY);
    const { table } = this;
    let at = this.indexOf(id);
    if (at < 0) {
      const first = (id >>> (32 - BUCKET_BITS)) * WAYS;
      for (at = first; at < first + WAYS && table[at] !== 0; ) at++;
      if (at === first + WAYS) at = first + (this.evictions++ & (WAYS - 1));
      else this.size++;
    }
    table[at] = (id << SIGHTING_BITS) | (detail << KIND_BITS) | kind;
  }

  /** For the kinds that lapse. */
  noteAt(id: number, kind: number, now: number): void {
    this.note(id, kind, tickOf(now));
  }

  forget(id: number): void {
    const at = this.indexOf(id);
    if (at < 0) return;
    (this.table as Int32Array)[at] = 0;
    this.size--;
  }

  /** Nothing else takes out the keys that have been deleted, which would keep it crowded for ever. */
  private clear(): void {
    this.table?.fill(0);
    this.size = this.evictions = 0;
  }

  private indexOf(id: number): number {
    const { table } = this;
    const first = (id >>> (32 - BUCKET_BITS)) * WAYS;
    const tag = id << SIGHTING_BITS;
    for (let at = first; table && at < first + WAYS; at++)
      if (table[at] !== 0 && (table[at] & ~SIGHTING_MASK) === tag) return at;
    return -1;
  }
}
