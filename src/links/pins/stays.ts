// How long a key should stay plain after a write. Unpacking a key and packing it again costs Redis as much as ten plain
// commands, so a key that will soon be written again is better left alone. The guess goes by what it has done so far.

/** No key stays longer, and a key that has been away for longer counts as new. It must fit in a byte. */
export const MAX_STAY_SECONDS = 180;
/** Writes that are closer together are one visit, which an ordinary pin covers. */
const MIN_ABSENCE_SECONDS = 2;
/** Each time that a key comes back, its stay grows by this many times its absence. */
const STAY_PER_ABSENCE = 3;

/** The stay of any key whose family tends to come back. It leaves time to pack such a key within a minute. */
export const FAMILY_STAY_SECONDS = 36;
/** A family tends to come back if this share of its new keys do so within that stay, and at least this many have. */
const [MIN_RETURNING_SHARE, MIN_RETURNS] = [1 / 16, 16];
/** A family's counts are halved when either reaches this, so that they follow a change in its habits. */
const MAX_FAMILY_COUNT = 2048;
const FAMILY_SLOTS = 256;

/** A key can be in any slot of one bucket. A new key takes the slot that was written longest ago. */
const [KEY_SLOTS, SLOTS_A_BUCKET] = [2 ** 18, 8];

const [COLON, ZERO, NINE] = Buffer.from(':09');

/**
 * A number for the keys that are named alike: up to the last colon before the first digit, as `job:mail:` in
 * `job:mail:17:log`. The literal start of the key's namespace always counts.
 */
export function familyOf(buffer: Buffer, start: number, end: number, prefixLength: number): number {
  let [hash, family] = [0, 0];
  for (let at = start; at < end; at++) {
    const byte = buffer[at];
    const isInPrefix = at < start + prefixLength;
    if (!isInPrefix && byte >= ZERO && byte <= NINE) break;
    hash = Math.imul(hash ^ byte, 0x01000193);
    if (isInPrefix || byte === COLON) family = hash;
  }
  return (family >>> 16) % FAMILY_SLOTS;
}

/** When the keys of one primary were last written, by their hashes, in a fixed 2.3 MB. A mistake costs only time or memory. */
export class Stays {
  private readonly hashes = new Int32Array(KEY_SLOTS);
  /** Zero for an empty slot. */
  private readonly writtenAt = new Uint32Array(KEY_SLOTS);
  /** The stay that a key has earned by coming back. */
  private readonly earned = new Uint8Array(KEY_SLOTS);
  /** For each family, how many keys were new, and how many came back for the first time within the family's stay. */
  private readonly newKeys = new Uint16Array(FAMILY_SLOTS);
  private readonly returns = new Uint16Array(FAMILY_SLOTS);

  /** Notes a write at a whole second above zero. Returns the stay that the key itself has earned, in seconds. */
  noteWrite(hash: number, family: number, second: number): number {
    const { hashes, writtenAt, earned } = this;
    const slot = this.slotOf(hash);
    const absence = second - writtenAt[slot];
    if (hashes[slot] !== hash || writtenAt[slot] === 0 || absence > MAX_STAY_SECONDS) {
      hashes[slot] = hash;
      earned[slot] = 0;
      this.count(this.newKeys, family);
    } else if (absence >= MIN_ABSENCE_SECONDS) {
      if (earned[slot] === 0 && absence <= FAMILY_STAY_SECONDS) this.count(this.returns, family);
      earned[slot] = Math.min(earned[slot] + STAY_PER_ABSENCE * absence, MAX_STAY_SECONDS);
    }
    writtenAt[slot] = second;
    return earned[slot];
  }

  /** The stay that a family has earned for all its keys, in seconds. */
  ofFamily(family: number): number {
    const needed = Math.max(this.newKeys[family] * MIN_RETURNING_SHARE, MIN_RETURNS);
    return this.returns[family] >= needed ? FAMILY_STAY_SECONDS : 0;
  }

  private slotOf(hash: number): number {
    const first = (hash * SLOTS_A_BUCKET) & (KEY_SLOTS - 1);
    let oldest = first;
    for (let slot = first; slot < first + SLOTS_A_BUCKET; slot++) {
      if (this.hashes[slot] === hash) return slot;
      if (this.writtenAt[slot] < this.writtenAt[oldest]) oldest = slot;
    }
    return oldest;
  }

  private count(counts: Uint16Array, family: number): void {
    if (++counts[family] < MAX_FAMILY_COUNT) return;
    this.newKeys[family] >>= 1;
    this.returns[family] >>= 1;
  }
}
