// Whether a read with no sighting fetches its whole list shard. That spares it a second round trip and sights the
// shard's other keys, but the reply is dozens of times as large as the client's, and Redis has to hold it meanwhile.
import { VALUE_TYPES, type ValueType } from '../format/items.js';
import { LaneAt } from '../format/layout.js';

/** A second round trip costs Redis about as much as sending this many list shards of the usual size. */
const SHARDS_A_TRIP = 4;
const LARGE_SHARD_BYTES = 32 * 1024;
const MAX_GAIN = 4 * SHARDS_A_TRIP;
/** Replies that wait in Redis count towards `maxmemory`, so a pipeline's could evict keys or have writes refused. */
const MAX_AWAITED_BYTES = 512 * 1024;
/** The size that is expected of a shard follows a larger one at once, and smaller ones by this factor each. */
const SHRINKING = 0.9;
/** The shards that a lost link was asked for never come. */
const PATIENCE_MS = 2000;

function gainAt(type: ValueType, laneAt: number): number {
  return 2 * VALUE_TYPES.indexOf(type) + laneAt - LaneAt.lastingLists;
}

export class WholeShards {
  /** By type and list lane: what fetching whole shards has lately saved, in shards. */
  private readonly gains = new Int8Array(2 * VALUE_TYPES.length).fill(SHARDS_A_TRIP);
  private expectedBytes = LARGE_SHARD_BYTES;
  private awaited = 0;
  private askedAt = 0;

  /** Whether a key with no sighting is in this lane so often that its whole shard is worth fetching. */
  pays(type: ValueType, laneAt: number): boolean {
    return this.gains[gainAt(type, laneAt)] > 0;
  }

  /** Takes the outcome of a search for such a key, and the bytes that it fetched. */
  sawSearch(type: ValueType, laneAt: number, isFound: boolean, bytes: number): void {
    const at = gainAt(type, laneAt);
    const gain = this.gains[at] + (isFound ? SHARDS_A_TRIP : 0) - 1 - Math.floor(bytes / LARGE_SHARD_BYTES);
    this.gains[at] = Math.max(Math.min(gain, MAX_GAIN), -MAX_GAIN);
  }

  /** Counts one more shard as awaited, unless too much is already. Returns whether it may be fetched. */
  reserve(now: number): boolean {
    if (now - this.askedAt > PATIENCE_MS) this.awaited = 0;
    if (this.awaited * this.expectedBytes >= MAX_AWAITED_BYTES) return false;
    this.awaited++;
    this.askedAt = now;
    return true;
  }

  /** Call with the size of the reply for each shard that was reserved. */
  receive(bytes: number): void {
    this.awaited = Math.max(this.awaited - 1, 0);
    this.expectedBytes = Math.max(bytes, this.expectedBytes * SHRINKING);
  }
}
