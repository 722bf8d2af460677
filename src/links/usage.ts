/** There is a slot for each 32 bytes of `maxmemory`, about the size of a packed key, so few keys share one. */
const BYTES_A_SLOT = 32;
const [MIN_SLOT_BITS, MAX_SLOT_BITS] = [16, 22];
/** Uses of a key within this time count as one. */
const GRAIN_SECONDS = 0.25;
/** Under an LFU policy a use counts half after this long, so each doubling of uses is worth this much time. */
const HALF_LIFE_SECONDS = 60;
const MAX_UNSHARED = 32_768;

/** The coldness of a key that was never used. That of a key in use right now is `IN_USE`, or less if it is used often. */
export const COLDEST = 255;
const IN_USE = 90;
const STEPS_A_DOUBLING = 8;

/** The same in every proxy, unlike the hash of the pin table. */
export function usageHash(db: number, buffer: Buffer, start: number, end: number): number {
  let hash = 0x811c9dc5 ^ db;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ buffer[at], 0x01000193);
  return hash ^ (hash >>> 15);
}

/** When the keys of one primary were last used, by their hashes. A collision makes a key look busier than it is. */
export class Usage {
  /** Frequent use makes a key look as if it were used later than it was. */
  countsFrequency = false;
  /** The seconds since this began. It moves with tick(). */
  private now = GRAIN_SECONDS;
  private readonly startedAt = performance.now();
  private readonly usedAt: Float32Array;
  private readonly unshared = new Int32Array(MAX_UNSHARED);
  private unsharedCount = 0;

  constructor(readonly slots: number) {
    this.usedAt = new Float32Array(slots);
  }

  static slotsFor(maxMemory: number): number {
    const bits = Math.ceil(Math.log2(maxMemory / BYTES_A_SLOT));
    return 2 ** Math.min(Math.max(bits, MIN_SLOT_BITS), MAX_SLOT_BITS);
  }

  tick(): void {
    this.now = GRAIN_SECONDS + (performance.now() - this.startedAt) / 1000;
  }

  note(db: number, buffer: Buffer, start: number, end: number): void {
    const hash = usageHash(db, buffer, start, end);
    if (this.use(hash) && this.unsharedCount < MAX_UNSHARED) this.unshared[this.unsharedCount++] = hash;
  }

  idleSeconds(hash: number): number {
    return this.now - this.usedAt[hash & (this.slots - 1)];
  }

  /** A byte for each of some slots, which grows with the logarithm of the idle time. */
  coldness(from: number, most: number): Buffer {
    const coldnessOf = (usedAt: number): number => {
      const idle = this.now - usedAt;
      const steps = Math.sign(idle) * STEPS_A_DOUBLING * Math.log2(1 + Math.abs(idle) / GRAIN_SECONDS);
      return usedAt === 0 ? COLDEST : Math.min(IN_USE + steps, COLDEST);
    };
    return Buffer.from(Uint8Array.from(this.usedAt.subarray(from, from + most), coldnessOf));
  }

  /** The uses since the last call, for other proxies to learn(). */
  takeUnshared(): Buffer {
    const bytes = Buffer.allocUnsafe(4 * this.unsharedCount);
    for (let at = 0; at < this.unsharedCount; at++) bytes.writeInt32LE(this.unshared[at], 4 * at);
    this.unsharedCount = 0;
    return bytes;
  }

  learn(bytes: Buffer): void {
    for (let at = 0; at < bytes.length; at += 4) this.use(bytes.readInt32LE(at));
  }

  /** Returns whether the use changed anything. */
  private use(hash: number): boolean {
    const slot = hash & (this.slots - 1);
    const before = this.usedAt[slot];
    const lead = before - this.now;
    // The lead of a very busy key is capped, so that it does not outlast other keys for long once it is idle.
    if (Math.abs(lead) < GRAIN_SECONDS || lead > 4 * HALF_LIFE_SECONDS) return false;
    const counts = this.countsFrequency && before > 0;
    this.usedAt[slot] =
      this.now + (counts ? HALF_LIFE_SECONDS * Math.log2(1 + 2 ** (lead / HALF_LIFE_SECONDS)) : 0);
    return true;
  }
}
