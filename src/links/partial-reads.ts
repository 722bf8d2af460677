// A partial read, such as HGET of a small key, has Redis send a whole record for a reply of a few bytes. Redis counts
// unsent replies towards `maxmemory`, so a pipeline of them could evict keys that the same reads of plain keys would not.
import type { View } from '../engine/heartbeat.js';

/** Awaited records may take a quarter of Redis's room. A cache is always full, so they may also take this much of it. */
const [LEAST_BYTES, LEAST_SHARE] = [2 ** 20, 1 / 32];
/** The next records may be far longer than the last, so against `maxmemory` each counts as at least this long. */
const ASSUMED_BYTES = 64 * 1024;
/** With room to spare, Redis's process should still not swell by more than this. */
const MOST_BYTES = 64 * 2 ** 20;

/** Counts the partial reads that one link has in flight, and learns how long their records are. */
export class PartialReads {
  private awaited = 0;
  private expectedBytes = 0;

  hasRoom({ maxMemory, usedMemory }: View): boolean {
    if (this.awaited * this.expectedBytes >= MOST_BYTES) return false;
    if (maxMemory === 0) return true;
    const allowed = Math.max((maxMemory - usedMemory) / 4, maxMemory * LEAST_SHARE, LEAST_BYTES);
    return this.awaited * Math.max(this.expectedBytes, ASSUMED_BYTES) < allowed;
  }

  add(): void {
    this.awaited++;
  }

  /** Call when so many are answered, with the size of the replies among which theirs came. */
  conclude(count: number, bytes: number): void {
    this.awaited -= count;
    // The guess follows longer records at once, and shorter ones by halves.
    this.expectedBytes = Math.max(bytes / count, this.expectedBytes / 2);
  }
}
