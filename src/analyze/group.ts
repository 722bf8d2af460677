import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { SAMPLE_SIZE } from '../compaction/sample.js';
import { Recency } from './recency.js';
import type { Database } from './server.js';

export interface Key {
  name: Bytes;
  database: Database;
  /** By MEMORY USAGE. */
  bytes: number;
  /** How many keys it stands for. */
  weight: number;
  /** Unset under an LFU policy. */
  idleSeconds?: number;
}

/**
 * Keys that are alike: exact totals, and a bounded sample. A key's chance follows its size (priority sampling), so
 * one that is a large part of the whole is always in the sample.
 */
export class Group<K extends Key = Key> {
  keys = 0;
  bytes = 0;
  /** On a Cluster, the keys in each slot. */
  readonly slots = new Map<number, number>();
  readonly recency = new Recency();
  held: { key: K; rank: number }[] = [];
  /** The lowest rank that was turned away. */
  private cutoff = Number.POSITIVE_INFINITY;

  constructor(private capacity = SAMPLE_SIZE) {}

  add(key: K, slot?: number): void {
    this.keys += key.weight;
    this.bytes += key.weight * key.bytes;
    if (key.idleSeconds !== undefined) this.recency.add(key.idleSeconds, key.weight);
    if (slot !== undefined) this.countInSlot(slot, key.weight);
    this.hold({ key, rank: Math.random() / (key.weight * key.bytes) });
  }

  absorb(other: Group<K>): void {
    this.keys += other.keys;
    this.bytes += other.bytes;
    this.recency.absorb(other.recency);
    this.cutoff = Math.min(this.cutoff, other.cutoff);
    for (const [slot, count] of other.slots) this.countInSlot(slot, count);
    for (const entry of other.held) this.hold(entry);
  }

  limit(capacity: number): void {
    this.capacity = Math.min(this.capacity, capacity);
    this.held = this.held.filter(({ rank }) => rank < this.cutoff).sort((a, b) => a.rank - b.rank);
    this.cutoff = this.held.splice(this.capacity)[0]?.rank ?? this.cutoff;
  }

  /** Keys whose costs add up to about 1 at most, weighted so that they stand for all of the group's bytes. */
  sample(costOf: (key: K) => number = () => 0): K[] {
    this.limit(this.capacity);
    let cost = 0;
    const last = this.held.findIndex(({ key }) => {
      cost += costOf(key);
      return cost > 1;
    });
    if (last >= 0) this.limit(last + 1);
    const keys = this.held.map(({ key }) => ({
      ...key,
      weight: Math.max(key.weight, 1 / (key.bytes * this.cutoff)),
    }));
    const scale = this.bytes / bytesOf(keys);
    return keys.map((key) => ({ ...key, weight: key.weight * scale }));
  }

  private hold(entry: { key: K; rank: number }): void {
    if (entry.rank < this.cutoff && this.held.push(entry) >= 2 * this.capacity) this.limit(this.capacity);
  }

  private countInSlot(slot: number, count: number): void {
    this.slots.set(slot, (this.slots.get(slot) ?? 0) + count);
  }
}

/** How many keys a sample stands for. */
export function countOf(sample: { weight: number }[]): number {
  return sumOf(sample, ({ weight }) => weight);
}

export function bytesOf(sample: Key[]): number {
  return sumOf(sample, ({ weight, bytes }) => weight * bytes);
}
