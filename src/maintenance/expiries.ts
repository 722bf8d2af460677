import { batchesOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { Glob } from '../common/glob.js';
import type { Soon } from '../engine/calls/upkeep.js';
import type { Engine } from '../engine/engine.js';
import { fieldHash } from '../format/shard-hash.js';
import type { Pace } from './pace.js';
import type { Skips } from './skips.js';

/** Keys that are due within this time of each other are taken together. */
const GRAIN_MS = 100;
const MAX_KEYS = 250_000;
/** A step holds Redis for about two milliseconds. */
const KEYS_A_STEP = 256;

/** Has one primary announce packed keys as they expire, since a pass over all shards would find them too late. */
export class Expiries {
  /** By database and time: keys, and the hashes of their fields. */
  private readonly due = new Map<string, Map<Bytes, number>>();
  private size = 0;
  /** The groups whose time has come, in order. */
  private readonly ripe: { db: number; group: Map<Bytes, number> }[] = [];

  constructor(private readonly engine: Engine) {}

  /** Returns the milliseconds until the first key for which there was no room is due. */
  add(db: number, pattern: Bytes, { now, keys, times }: Soon): number {
    const { prefix } = new Glob(pattern);
    let droppedInMs = Infinity;
    for (const [index, key] of keys.entries()) {
      const at = (Math.floor(times[index] / GRAIN_MS) + 1) * GRAIN_MS;
      const group = this.due.get(`${db} ${at}`) ?? this.open(db, at, at - now);
      if (group.has(key)) continue;
      if (this.size < MAX_KEYS) {
        group.set(key, fieldHash(key, prefix.length));
        this.size++;
      } else {
        droppedInMs = Math.min(droppedInMs, at - now);
      }
    }
    return droppedInMs;
  }

  private open(db: number, at: number, inMs: number): Map<Bytes, number> {
    const group = new Map<Bytes, number>();
    this.due.set(`${db} ${at}`, group);
    const ripen = (): void => {
      this.due.delete(`${db} ${at}`);
      this.ripe.push({ db, group });
    };
    // A timer may fire a little early, and the two clocks drift.
    setTimeout(ripen, inMs + GRAIN_MS / 2).unref();
    return group;
  }

  get areDue(): boolean {
    return this.ripe.length > 0;
  }

  /** Announces the keys whose time has come. What a failure leaves, the next audit finds. */
  async announce(pace: Pace, skips: Skips): Promise<void> {
    for (let next = this.ripe.shift(); next; next = this.ripe.shift()) {
      const { db, group } = next;
      this.size -= group.size;
      for (const batch of batchesOf([...group], KEYS_A_STEP)) {
        await skips.attemptBatch(batch, (some) => {
          const request = { db, keys: some.map(([key]) => key), hashes: some.map(([, hash]) => hash) };
          return this.engine.call('maintenance.audit.expire', request);
        });
        await pace();
      }
    }
  }
}
