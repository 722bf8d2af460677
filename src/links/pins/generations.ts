// The tickets that all clients share. A key is first pinned in a short generation. If it has earned a stay, it is then
// renewed into a long one, where further writes cost Redis nothing but themselves.
import { sumOf } from '../../common/arrays.js';
import type { Pin } from './table.js';
import { Ticket } from './ticket.js';

/** A short generation lasts longer for each pin in it, so that heavy traffic does not keep packing and unpacking its keys. */
export const LEAST_GENERATION_MS = 2000;
const [MAX_GENERATION_MS, MS_A_PIN] = [20_000, 0.5];
const MAX_PINS_A_GENERATION = 65_536;

/** How long the long generations last. Each length takes a call of its own at every renewal, so there are few. */
const LONG_TERMS_MS = [60_000, 36_000, 12_000];
/** A pin may outlast its stay by this much. A stay with less left is not worth a renewal. */
const SLACK_MS = 6000;
/** A long generation takes pins for this long, and no more of them than Redis renews or releases in a millisecond. */
const [OPEN_MS, MAX_PINS_A_LONG_GENERATION] = [4000, 1024];
/** Each pin takes about 200 bytes in the proxy and 100 in Redis. */
export const MAX_LONG_PINS = 120_000;

/** The pins that were taken or renewed in one stretch of time, and end together. */
export class Generation extends Ticket {
  readonly pins: Pin[] = [];
  /** What has been unpacked or written under a short one, or what the keys of a long one take. */
  bytes = 0;
  isOver = false;

  constructor(
    id: number,
    session: string,
    readonly startedAt: number,
    /** Zero for a short generation. */
    readonly termMs = 0,
  ) {
    super(id, session);
  }

  get isLong(): boolean {
    return this.termMs > 0;
  }

  isDue(now: number): boolean {
    if (this.isLong) return now - this.startedAt >= this.termMs;
    const { length } = this.pins;
    const lastsMs = Math.min(LEAST_GENERATION_MS + length * MS_A_PIN, MAX_GENERATION_MS);
    return now - this.startedAt >= lastsMs || length >= MAX_PINS_A_GENERATION;
  }
}

/** The long generations of one primary, and what they keep plain. */
export class LongGenerations {
  /** Oldest first. */
  private all: Generation[] = [];
  private pins = 0;
  private bytes = 0;
  /** By their terms, those that still take pins. */
  private readonly open = new Map<number, Generation>();

  constructor(private readonly begin: (termMs: number) => Generation) {}

  /** About how many keys they keep plain. */
  get size(): number {
    return this.pins;
  }

  hasRoom(mostBytes: number): boolean {
    return this.pins < MAX_LONG_PINS && this.bytes < mostBytes;
  }

  /** Counts a pin in the generation that suits the rest of its stay. Undefined if that is short, or there is no room. */
  admit(pin: Pin, now: number, mostBytes: number): Generation | undefined {
    const leftMs = pin.staysUntil - now;
    if (leftMs < SLACK_MS || !this.hasRoom(mostBytes - pin.size)) return undefined;
    // Only a renewal finds that a big key has become small again, so such a key gets the shortest term.
    const terms = pin.isBig ? LONG_TERMS_MS.slice(-1) : LONG_TERMS_MS;
    const termMs = terms.find((ms) => ms <= leftMs + SLACK_MS) as number;
    let generation = this.open.get(termMs);
    if (
      !generation ||
      now - generation.startedAt >= OPEN_MS ||
      generation.pins.length >= MAX_PINS_A_LONG_GENERATION
    ) {
      generation = this.begin(termMs);
      this.open.set(termMs, generation);
      this.all.push(generation);
    }
    generation.bytes += pin.size;
    this.bytes += pin.size;
    this.pins++;
    return generation;
  }

  /** Takes out the oldest generation whose term is up. */
  takeDue(now: number): Generation | undefined {
    const due = this.all.find((generation) => generation.isDue(now));
    return due && this.take((generation) => generation === due)[0];
  }

  /** Takes out the oldest generations, until the keys of the rest take no more than this. */
  takeBeyond(mostBytes: number): Generation[] {
    let excess = this.bytes - mostBytes;
    if (excess <= 0) return [];
    return this.take(({ bytes }) => {
      const isTaken = excess > 0;
      excess -= bytes;
      return isTaken;
    });
  }

  take(chooses: (generation: Generation) => boolean): Generation[] {
    const taken = new Set(this.all.filter(chooses));
    this.all = this.all.filter((generation) => !taken.has(generation));
    for (const [termMs, generation] of this.open) if (taken.has(generation)) this.open.delete(termMs);
    this.pins = sumOf(this.all, ({ pins }) => pins.length);
    this.bytes = sumOf(this.all, ({ bytes }) => bytes);
    return [...taken];
  }
}
