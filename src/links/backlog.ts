import type { Bytes } from '../common/bytes.js';
import type { Engine } from '../engine/engine.js';
import type { Frame } from '../resp/frame.js';
import type { Command } from '../rewrite/command.js';
import type { Usage } from './usage.js';

/** About what Redis spends on a key beside its bytes. */
export const KEY_BYTES = 128;
/** A key waits this long after its pin has lapsed, or after it was written without one. */
const IDLE_MS = 4000;
/** Keys beyond this many are not listed. A background scan finds them later. */
const MAX_KEYS = 65_536;
/** The bounds of the budget: what idle keys may take in Redis before they are packed with no further wait. */
const MAX_PLAIN_BYTES = 64 * 2 ** 20;
const LEAST_PLAIN_BYTES = 256 * 1024;
/** A writer that waits for room goes on after the first time if packing gets nowhere, and after the second in any case. */
const WAIT_MS = 1000;
const MAX_WAIT_MS = 10_000;
/**
 * In a full cache, writers wait for packing so that Redis need not evict packed keys to make room. That waiting is
 * rationed: this much can be saved up for a burst, and it is earned back at a tenth of the time that passes.
 */
const MAX_CACHE_PATIENCE_MS = 20_000;
const CACHE_WAIT_SHARE = 0.1;
/** Beyond this share of `maxmemory`, memory counts for more than Redis's time. */
const NEARLY_FULL_SHARE = 0.8;
/** The most that keys may take which stay plain because they tend to come back. */
const MAX_STAY_BYTES = 128 * 2 ** 20;
/** In a cache, packing counts as futile while less than a tenth of the last 512 or so keys got smaller by it. */
const LEAST_YIELD = 0.1;
const YIELD_KEYS = 512;
/** While it is futile only this share of the keys is tried, since each try makes a key look recently used to Redis. */
const FUTILE_SHARE = 1 / 256;

export function isNearlyFull({ view: { usedMemory, maxMemory } }: Engine): boolean {
  return maxMemory > 0 && usedMemory > maxMemory * NEARLY_FULL_SHARE;
}

export interface Outcome {
  packed: number;
  incompressible: number;
}

interface Entry {
  db: number;
  key: Bytes;
  bytes: number;
  at: number;
}

/** The keys that this proxy has left plain on one primary, oldest first, and an estimate of what they take there. */
export class Backlog {
  /** Wakes whatever packs these keys. While it is unset, no key is listed and no writer is slowed. */
  onDue: (() => void) | undefined;
  /** What has been written to keys that are still pinned. */
  pinnedBytes = 0;
  /** Set while Redis has an eviction policy. */
  usage: Usage | undefined = undefined;
  /** `maxmemory` is near enough to bound the budget. */
  isTight = false;
  private bytes = 0;
  private budget = MAX_PLAIN_BYTES;
  /** What does not count against the budget until the packing that is under way ends, as writers have waited for it. */
  private excusedBytes = 0;
  private isFullCache = false;
  private isFutile = false;
  private isPacking = false;
  private packedAt = 0;
  private yield = 1;
  private patienceMs = MAX_CACHE_PATIENCE_MS;
  private notedAt = Date.now();
  private readonly entries = new Map<string, Entry>();
  private room: { promise: Promise<void>; open(): void } | undefined;

  constructor(private readonly engine: Engine) {}

  get size(): number {
    return this.entries.size;
  }

  get lagMs(): number {
    const [oldest] = this.entries.values();
    return oldest ? Math.max(Date.now() - oldest.at - IDLE_MS, 0) : 0;
  }

  /** The bytes of the keys that wait to be packed. Pinned keys count too, except in a full cache, which evicts instead. */
  private get dueBytes(): number {
    return this.bytes + (this.isFullCache ? 0 : this.pinnedBytes);
  }

  /** Keys should be packed without waiting for them to go idle. */
  get isUrgent(): boolean {
    const isLong = this.dueBytes > (this.budget * 3) / 4 || this.size > MAX_KEYS / 2;
    return isLong && this.onDue !== undefined && !this.isFutile;
  }

  /** What the keys that are new in one generation of pins may take. */
  get generationBytes(): number {
    // A full cache allows more. Keys packed early would only be unpacked again, and evicting colder ones makes room too.
    return this.onDue ? (this.isFullCache ? 2 * this.budget : this.budget / 4) : Number.POSITIVE_INFINITY;
  }

  /** What the keys that tend to come back may take while they stay plain. Where nothing packs, no key needs a stay. */
  get stayBytes(): number {
    const { usedMemory, maxMemory } = this.engine.view;
    if (!this.onDue || isNearlyFull(this.engine)) return 0;
    return maxMemory === 0 ? MAX_STAY_BYTES : Math.min((maxMemory - usedMemory) / 4, MAX_STAY_BYTES);
  }

  /** Redis would soon refuse writes, so writers of further keys wait for room. */
  get isFull(): boolean {
    if (!this.isTight || this.onDue === undefined) return false;
    return this.dueBytes - this.excusedBytes > this.budget || this.size >= MAX_KEYS;
  }

  /** Call after each heartbeat. The estimates are rough, so they may fill only a part of what is free. */
  noteMemory(): void {
    const { usedMemory, maxMemory, eviction, packing } = this.engine.view;
    const room = maxMemory - usedMemory;
    // Packing the listed keys would add to the room. They may be gone already, so they count for at most as much again.
    const free = room + Math.max(Math.min(this.dueBytes, this.budget, room), 0);
    const share = eviction === 'none' ? free / 4 : Math.max(free / 4, maxMemory / 32);
    this.budget =
      maxMemory === 0 ? MAX_PLAIN_BYTES : Math.max(Math.min(share, MAX_PLAIN_BYTES), LEAST_PLAIN_BYTES);
    const now = Date.now();
    const earnedMs = (now - this.notedAt) * CACHE_WAIT_SHARE;
    [this.patienceMs, this.notedAt] = [Math.min(this.patienceMs + earnedMs, MAX_CACHE_PATIENCE_MS), now];
    this.isFullCache = eviction !== 'none' && isNearlyFull(this.engine);
    this.isFutile = eviction !== 'none' && this.yield < LEAST_YIELD;
    const mayWait = !this.isFutile && (!this.isFullCache || this.patienceMs > 0);
    this.isTight = mayWait && packing.length > 0 && maxMemory > 0 && share < MAX_PLAIN_BYTES;
    if (!this.isFull) this.room?.open();
  }

  add(db: number, key: Bytes, bytes: number, now: number): void {
    if (!this.onDue || (this.isFutile && Math.random() > FUTILE_SHARE)) return;
    const name = `${db} ${key}`;
    const earlier = this.entries.get(name);
    if (earlier) this.entries.delete(name);
    else if (this.size >= MAX_KEYS && !this.isTight) return;
    this.bytes += Math.max(bytes - (earlier?.bytes ?? 0), 0);
    this.entries.set(name, { db, key, bytes: Math.max(bytes, earlier?.bytes ?? 0), at: now });
    if (this.isUrgent) this.onDue();
  }

  /**
   * Notes what was added to a key that is, or may be, a big list or sorted set. Its older segments go idle while it is
   * written, so it keeps its turn.
   */
  noteGrowth(db: number, key: Bytes, bytes: number): void {
    const entry = this.entries.get(`${db} ${key}`);
    if (entry) [entry.bytes, this.bytes] = [entry.bytes + bytes, this.bytes + bytes];
    else this.add(db, key, bytes, Date.now());
    if (this.isUrgent) this.onDue?.();
  }

  /** Notes the keys that a command which needs no pin leaves plain: long strings, and the target of a rename. */
  noteWrite(db: number, frame: Frame, { rewrite }: Command, now: number): void {
    if (rewrite?.renames) this.add(db, frame.word(2), 0, now);
    if (!rewrite?.values) return;
    const [first, step] = rewrite.values;
    for (let at = first; at < frame.count; at += step) {
      const size = frame.endOf(at) - frame.startOf(at);
      // An allocation is up to a quarter larger than what it holds.
      if (size > this.engine.limits.value)
        this.add(db, frame.word(rewrite.repeats ? at - 1 : 1), KEY_BYTES + size * 1.25, now);
    }
  }

  /** Has a job pack the oldest keys of one database that are due. Returns false if none is due. */
  async take(most: number, job: (db: number, keys: Bytes[]) => Promise<Outcome>): Promise<boolean> {
    const dueAt = this.isUrgent ? Infinity : Date.now() - IDLE_MS;
    const taken: Entry[] = [];
    let bytes = 0;
    for (const [name, entry] of this.entries) {
      if (entry.at > dueAt || taken.length === most || bytes > this.budget / 2) break;
      if (entry.db !== (taken[0] ?? entry).db) continue;
      this.entries.delete(name);
      taken.push(entry);
      bytes += entry.bytes;
    }
    if (taken.length === 0) return false;
    this.isPacking = true;
    try {
      const { packed, incompressible } = await job(
        taken[0].db,
        taken.map(({ key }) => key),
      );
      const tried = packed + incompressible;
      if (packed > 0) this.packedAt = Date.now();
      this.yield += (packed - this.yield * tried) / Math.max(tried, YIELD_KEYS);
    } finally {
      this.isPacking = false;
      this.excusedBytes = 0;
      this.bytes -= bytes;
      if (!this.isFull) this.room?.open();
    }
    return true;
  }

  /** Resolves when packing has caught up, or has had its time. */
  waitForRoom(): Promise<void> {
    this.room ??= this.closeRoom();
    const { promise } = this.room;
    this.onDue?.();
    return promise;
  }

  private closeRoom(): { promise: Promise<void>; open(): void } {
    const closedAt = Date.now();
    let open = (): void => {};
    const promise = new Promise<void>((resolve) => {
      const timer = setInterval(() => {
        const isStuck = !this.isPacking && Date.now() - this.packedAt >= WAIT_MS;
        const isOverdue = Date.now() - closedAt >= MAX_WAIT_MS;
        // Packing that is only slow will still make room. So writers get one more budget, and not all that they can send.
        if (isOverdue && this.isPacking) this.excusedBytes = this.dueBytes;
        if (isStuck || isOverdue) open();
      }, WAIT_MS);
      open = () => {
        clearInterval(timer);
        this.room = undefined;
        if (this.isFullCache) this.patienceMs -= Date.now() - closedAt;
        this.isTight &&= !this.isFull && (!this.isFullCache || this.patienceMs > 0);
        resolve();
      };
    });
    return { promise, open };
  }
}
