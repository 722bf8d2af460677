import type { Link } from '../../links/link.js';

/**
 * Commands of one kind come back unrun together or not at all, so they may follow each other with no wait. On one server,
 * undefined marks a command that never comes back. On a Cluster any command may, and undefined matches no other.
 */
export type Kind = string | undefined;

/** A lookup comes back if the proxy has guessed wrong. */
export const LOOKUPS: Kind = ' lookups';
/** The commands of one call of the engine come back together. */
export const ENGINE: Kind = ' engine';
export const BLOCKING: Kind = ' blocking';
/** A write has to wait for the lookups before it. After that, the client's reads go to the engine until this many come in a row. */
const READS_IN_A_ROW = 32;

/**
 * Decides whether a client's next command may go while others are in flight. One link keeps order by
 * itself. The danger is a command that comes back to be sent again after a later one has run.
 */
export class Order {
  /** The hash slot of the command that was last asked about. */
  hashSlot = -1;
  private link: Link | undefined;
  private fence: Kind;
  /** How many more reads must come in a row before they go as lookups again. */
  private readsOwed = 0;
  /** The command that is being routed is one of those reads. */
  private isOwedRead = false;
  /** On a Cluster, what is in flight for each slot. */
  private readonly slots = new Map<number, { link: Link; kind: Kind }>();

  /** On one server. A command with a `fence` may come back, so only its like may follow it. */
  admits(inFlight: boolean, link: Link, fence: Kind): boolean {
    const mustWait = inFlight && (link !== this.link || (this.fence !== undefined && this.fence !== fence));
    return this.follow(inFlight, mustWait, link, fence);
  }

  /** Whether what is in flight, if anything is, are lookups. */
  get hasLookups(): boolean {
    return this.fence === LOOKUPS;
  }

  /** Call for a read that need not wait for lookups. Returns whether the client has sent mostly such reads of late. */
  noteRead(): boolean {
    this.isOwedRead = this.readsOwed > 0;
    this.noteRepeatedRead();
    return !this.isOwedRead;
  }

  /** The same for one that joins a streak, and so is not asked about. */
  noteRepeatedRead(): void {
    if (this.readsOwed > 0) this.readsOwed--;
  }

  /**
   * On a Cluster, slots go their own ways. A command without a slot (-1) keeps its place among all. So do lookups, which
   * come back when no slot has moved, and the node would then have kept the order.
   */
  admitsInCluster(inFlight: boolean, link: Link, slot: number, kind: Kind): boolean {
    const { slots } = this;
    this.hashSlot = slot;
    if (!inFlight) slots.clear();
    const earlier = slots.get(slot);
    const mayOvertake = earlier
      ? earlier.link !== link || kind === undefined || earlier.kind !== kind
      : slots.size > 0 && slots.has(-1) !== (slot === -1);
    const mustWait = mayOvertake || (inFlight && this.hasLookups && kind !== LOOKUPS);
    if (!mustWait && !earlier) slots.set(slot, { link, kind });
    return this.follow(inFlight, mustWait, link, kind);
  }

  private follow(inFlight: boolean, mustWait: boolean, link: Link, fence: Kind): boolean {
    const waitsForLookups = mustWait && this.hasLookups;
    const breaksRowOfReads = inFlight && !mustWait && this.readsOwed > 0 && !this.isOwedRead;
    if (waitsForLookups || breaksRowOfReads) this.readsOwed = READS_IN_A_ROW;
    this.isOwedRead = false;
    if (mustWait) return false;
    this.link = link;
    this.fence = fence;
    return true;
  }
}
