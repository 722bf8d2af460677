import type { Bytes } from '../common/bytes.js';
import { sumOf } from '../compaction/costs.js';
import { SAMPLE_SIZE } from '../compaction/sample.js';
import { Reservoir } from './reservoir.js';
import type { Database } from './server.js';

/** Every string that could go into a shard takes less than this, and every collection worth a head more. */
const LARGE_BYTES = 4096;
const LARGE_SAMPLE_SIZE = 256;

export interface Key {
  name: Bytes;
  database: Database;
  /** By MEMORY USAGE. */
  bytes: number;
  /** How many keys it stands for. */
  weight: number;
}

/** The keys of one range of sizes: exact totals, and a sample. */
class Stratum {
  keys = 0;
  bytes = 0;

  constructor(readonly reservoir: Reservoir<Key>) {}

  add(key: Key, size: number): void {
    this.keys += key.weight;
    this.bytes += key.weight * key.bytes;
    this.reservoir.offer(key, size * key.weight);
  }

  absorb(other: Stratum): void {
    this.keys += other.keys;
    this.bytes += other.bytes;
    this.reservoir.absorb(other.reservoir);
  }

  /** Weighted so that it adds up to the stratum's bytes. */
  sample(): Key[] {
    const keys = this.reservoir.draw().map(({ item, weight }) => ({ ...item, weight: item.weight * weight }));
    const scale = this.bytes / sumOf(keys, ({ bytes, weight }) => bytes * weight);
    return keys.map((key) => ({ ...key, weight: key.weight * scale }));
  }
}

/** What is kept of the keys that are alike. */
export class Group {
  readonly small = new Stratum(new Reservoir(SAMPLE_SIZE));
  readonly large = new Stratum(new Reservoir(LARGE_SAMPLE_SIZE));
  /** On a Cluster, the small keys in each slot. */
  readonly slots = new Map<number, number>();

  get keys(): number {
    return this.small.keys + this.large.keys;
  }

  get bytes(): number {
    return this.small.bytes + this.large.bytes;
  }

  add(key: Key, slot: number | undefined): void {
    if (key.bytes - key.name.length >= LARGE_BYTES) {
      this.large.add(key, key.bytes);
      return;
    }
    this.small.add(key, 1);
    if (slot !== undefined) this.countInSlot(slot, key.weight);
  }

  absorb(other: Group): void {
    this.small.absorb(other.small);
    this.large.absorb(other.large);
    for (const [slot, count] of other.slots) this.countInSlot(slot, count);
  }

  private countInSlot(slot: number, count: number): void {
    this.slots.set(slot, (this.slots.get(slot) ?? 0) + count);
  }
}
