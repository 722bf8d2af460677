import { randomInt } from 'node:crypto';
import type { Bytes } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Ticket } from './ticket.js';

const SEED = randomInt(2 ** 30);
const HEAT_SLOTS = 16_384;
/** A key that is used this many times between two calls of cool() is worth making plain. */
const HOT = 16;
/** The chance that the use of a key lowers the count of another key, which has the same slot. */
const WEAR = 1 / 8;

/** A hash of a key in a database, small enough for V8 to keep unboxed. */
export function keyHash(db: number, buffer: Buffer, start: number, end: number): number {
  let hash = SEED + db;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ buffer[at], 0x01000193);
  return (hash ^ (hash >>> 15)) & 0x3fffffff;
}

/** A key that the engine has been asked to pin. */
export class Pin {
  /** Unset until the engine has answered. */
  ticket: Ticket | undefined = undefined;
  /** It is a big collection, or about to be one, so its commands go to the engine. */
  isBig = false;
  /** It is a big list or sorted set, which has segments or is about to. */
  hasSegments = false;
  /** The writes since the engine last looked at the key for their sake, and in which round of renewals that was. */
  writes = 0;
  lookedInRound = 0;
  /** Near `maxmemory`: the size of the writes since they last caused a look, and that look while it is under way. */
  writtenBytes = 0;
  awaitedLook: Promise<void> | undefined = undefined;
  /** The request that is under way for it, and what the last one failed with. */
  pending: Promise<void> | undefined = undefined;
  failure: Error | undefined = undefined;
  /** It waits to be renewed. */
  isUsed = false;
  /** Words added to it since the engine last looked at its size. */
  added = 0;
  /** An estimate of what has been unpacked or written since it was taken or renewed. */
  bytes = 0;
  /** The second of its last write, and the time until which it has earned to stay plain. */
  writtenAt = 0;
  staysUntil = 0;
  next: Pin | undefined = undefined;

  constructor(
    readonly db: number,
    readonly key: Bytes,
    readonly hash: number,
    readonly namespace: Glob,
    /** An estimate of what the key takes in Redis. It is 0 until the engine has pinned it. */
    public size = 0,
  ) {}
}

/** Pins by their keys, found from the bytes of a frame with no string made. */
export class PinTable {
  private readonly byHash = new Map<number, Pin>();
  private readonly heatHashes = new Int32Array(HEAT_SLOTS);
  private readonly heat = new Uint8Array(HEAT_SLOTS);

  find(hash: number, db: number, buffer: Buffer, start: number, end: number): Pin | undefined {
    for (let pin = this.byHash.get(hash); pin; pin = pin.next) {
      const { key } = pin;
      if (pin.db !== db || key.length !== end - start) continue;
      let at = 0;
      while (at < key.length && key.charCodeAt(at) === buffer[start + at]) at++;
      if (at === key.length) return pin;
    }
    return undefined;
  }

  add(pin: Pin): Pin {
    pin.next = this.byHash.get(pin.hash);
    this.byHash.set(pin.hash, pin);
    return pin;
  }

  delete(pin: Pin): void {
    let earlier = this.byHash.get(pin.hash);
    if (earlier === pin && pin.next) this.byHash.set(pin.hash, pin.next);
    else if (earlier === pin) this.byHash.delete(pin.hash);
    while (earlier && earlier.next !== pin) earlier = earlier.next;
    if (earlier) earlier.next = pin.next;
  }

  /** Counts uses of a key that has no pin. Returns true when it has become hot. */
  warm(hash: number, uses: number): boolean {
    const slot = hash & (HEAT_SLOTS - 1);
    const { heat, heatHashes } = this;
    // A slot counts for one key. If others lowered its count on every use, two equally busy keys would both stay cold.
    if (heat[slot] === 0) heatHashes[slot] = hash;
    if (heatHashes[slot] === hash) heat[slot] += uses;
    else if (Math.random() < WEAR) heat[slot]--;
    if (heat[slot] < HOT) return false;
    heat[slot] = 0;
    return true;
  }

  cool(): void {
    this.heat.fill(0);
  }
}
