import type { Bytes } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Backlog } from '../backlog.js';
import { familyOf, Stays } from './stays.js';
import type { Pin } from './table.js';

/**
 * When the engine runs more writes than this between two ticks, they share its calls and are cheap. Pins on some of
 * their keys would cut those calls up, so for a while none is asked for.
 */
const [MAX_UNPINNED_WRITES_A_TICK, BULK_MS] = [1024, 2000];

/** A shorter stay would end before it has paid for the unpacking. */
const MIN_STAY_TO_UNPACK_SECONDS = 10;

/** A key with no pin, which has earned a stay. */
interface Returned {
  db: number;
  key: Bytes;
  namespace: Glob;
  staysUntil: number;
}

/** Watches clients' writes for the keys that come back, and gives them their stays while there is memory to spare. */
export class Returns {
  /** Made at the first write that counts. */
  private stays: Stays | undefined = undefined;
  private now = 0;
  private second = 0;
  private hasSpareMemory = false;
  private unpinnedWrites = 0;
  private bulkUntil = 0;
  private readonly unpinned: Returned[] = [];

  constructor(
    private readonly backlog: Backlog,
    now: number,
  ) {
    this.tick(now);
  }

  /** Only a yes holds until the next tick, since the first clients can come just after packing has been turned on. */
  private get isOn(): boolean {
    this.hasSpareMemory ||= this.backlog.stayBytes > 0;
    return this.hasSpareMemory;
  }

  tick(now: number): void {
    this.now = Math.floor(now);
    this.second = 1 + Math.floor(now / 1000);
    this.hasSpareMemory = false;
    this.unpinnedWrites = 0;
  }

  /** Notes a write to a pinned key, whose name is in the buffer. Returns whether that has given it a stay. */
  noteWrite(pin: Pin, buffer: Buffer, start: number, end: number): boolean {
    if (pin.writtenAt === this.second || !this.isOn) return false;
    pin.writtenAt = this.second;
    this.stays ??= new Stays();
    const family = familyOf(buffer, start, end, pin.namespace.prefix.length);
    const earned = this.stays.noteWrite(pin.hash, family, this.second);
    // While packing is behind, new keys are being loaded in bulk, and are unlikely to be like the rest of their family.
    const seconds = Math.max(earned, this.backlog.isUrgent ? 0 : this.stays.ofFamily(family));
    pin.staysUntil = this.now + 1000 * seconds;
    return seconds > 0;
  }

  /** Notes a write that the engine can run on a packed key. Such a key is unpacked only once it has come back itself. */
  noteUnpinnedWrite(
    db: number,
    hash: number,
    namespace: Glob,
    buffer: Buffer,
    start: number,
    end: number,
  ): void {
    if (++this.unpinnedWrites > MAX_UNPINNED_WRITES_A_TICK) this.bulkUntil = this.now + BULK_MS;
    if (this.now < this.bulkUntil || !this.isOn) return;
    this.stays ??= new Stays();
    const seconds = this.stays.noteWrite(
      hash,
      familyOf(buffer, start, end, namespace.prefix.length),
      this.second,
    );
    if (seconds < MIN_STAY_TO_UNPACK_SECONDS) return;
    const key = buffer.toString('latin1', start, end);
    this.unpinned.push({ db, key, namespace, staysUntil: this.now + 1000 * seconds });
  }

  /** The keys that have earned a stay with no pin, since the last call. */
  takeUnpinned(): Returned[] {
    const keys = this.unpinned.splice(0);
    return this.now < this.bulkUntil ? [] : keys;
  }
}
