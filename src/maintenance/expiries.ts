import type { Bytes } from '../common/bytes.js';
import { Glob } from '../common/glob.js';
import type { Soon } from '../engine/calls/upkeep.js';
import type { Engine } from '../engine/engine.js';
import { fieldHash } from '../format/shard-hash.js';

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
  private running: Promise<void> = Promise.resolve();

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
    const begin = (): void => {
      this.due.delete(`${db} ${at}`);
      this.running = this.running.then(() => this.expire(db, [...group]));
    };
    // A timer may fire a little early, and the two clocks drift.
    setTimeout(begin, inMs + GRAIN_MS / 2).unref();
    return group;
  }

  private async expire(db: number, keys: [Bytes, number][]): Promise<void> {
    for (let at = 0; at < keys.length; at += KEYS_A_STEP) {
      const step = keys.slice(at, at + KEYS_A_STEP);
      const request = { db, keys: step.map(([key]) => key), hashes: step.map(([, hash]) => hash) };
      // What a failure leaves, the next audit finds.
      await this.engine.call('maintenance.audit.expire', request).catch(() => {});
    }
    this.size -= keys.length;
  }
}
