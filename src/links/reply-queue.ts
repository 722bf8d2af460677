import { NO_BYTES } from '../common/bytes.js';
import type { Asker, Failure } from '../lookup/answers.js';
import { isError, textOf } from '../resp/replies.js';
import type { Evidence } from './hits.js';
import { OUTAGE_REPLIES } from './outage.js';
import type { Permit } from './pins/permit.js';
import { NO_TICKETS, stopUsing } from './pins/ticket.js';
import type { Request } from './request.js';

/** The reasons for which a slot of lookups comes back: a key was not where the proxy thought, or only the engine can tell. */
export const GUESSED_WRONG = 'SHARDLET-GUESS';
export const NEEDS_ENGINE = 'SHARDLET-ENGINE';
const HAS_DETOUR = 'SHARDLET-DETOUR';

/** Gets a reply that cannot be made from Redis's. It is called once its client has nothing in flight. */
export type Detour = () => Promise<Buffer>;
export type SlotShaper = (replies: Buffer) => Buffer | Detour;

/** The place of one reply, or of a run of replies, in a client's order. */
export class ReplySlot implements Request, Asker {
  expected = 1;
  evidence: Evidence = undefined;
  hasJoinedWrites = false;
  next: ReplySlot | undefined = undefined;
  /** Makes the client's replies from Redis's. It is given all of the slot's replies at once. */
  shaper: SlotShaper | undefined = undefined;
  detour: Detour | undefined = undefined;
  /** Errors which say that the command did not run and can be sent again. */
  retryOn: RegExp | undefined = undefined;
  /** The client's own bytes, where other ones were sent. */
  original: Buffer | undefined = undefined;
  /** The error, while the slot waits to be sent again. */
  bounce: string | undefined = undefined;
  /** Redis has answered it, or never will. */
  hasLanded = false;
  isDone = false;
  /** It was answered without running. */
  isUnrun = false;
  /** On a Cluster, order is kept among commands of one hash slot. */
  hashSlot = -1;
  /** Replies that cannot be written yet. */
  pending: Buffer[] | undefined = undefined;
  private tickets = NO_TICKETS;

  constructor(
    private readonly queue: ReplyQueue,
    public buffer: Buffer,
    readonly start: number,
    public end: number,
    /** CLIENT REPLY asked for silence. */
    readonly muted: boolean,
  ) {}

  borrow(permit: Permit): void {
    this.tickets = permit.lend(this.tickets);
  }

  /** Takes in one more command, which follows the last in the same buffer and ends here. */
  extend(end: number, permit: Permit): void {
    this.borrow(permit);
    this.end = end;
    this.expected++;
  }

  onWritten(): void {
    if (!this.retryOn) this.buffer = NO_BYTES;
  }

  receive(replies: Buffer): void {
    if (this.expected === 0 && this.bounces(replies)) return;
    if (this.queue.head === this && !this.shaper && !this.muted && !this.pending) this.queue.write(replies);
    else if (this.pending) this.pending.push(replies);
    else this.pending = [replies];
    if (this.expected === 0) this.finish();
  }

  fail(reply?: Buffer): void {
    if (reply && this.bounces(reply)) return;
    // A client that is owed no later reply loses nothing with its connection, and so sees what it would of that node.
    if (!reply || (OUTAGE_REPLIES.includes(reply) && !this.next && this.queue.hasNoMoreInput())) {
      this.queue.lose(this);
      this.land();
      return;
    }
    const copies = this.expected === 1 ? reply : Buffer.concat(Array(this.expected).fill(reply));
    this.isUnrun = true;
    this.expected = 0;
    this.receive(copies);
  }

  answer(replies: Buffer[] | Failure): boolean {
    // An earlier read will be made again, and this one must not show an older state than that.
    if (typeof replies === 'string' || this.queue.bounced > 0) {
      this.sendBack(replies === 'unknown' ? NEEDS_ENGINE : GUESSED_WRONG);
      return false;
    }
    this.pending = replies;
    this.expected = 0;
    this.finish();
    return true;
  }

  /** Gives a bounced slot its replies. */
  resolve(replies: Buffer[]): void {
    this.pending = replies;
    this.bounce = undefined;
    this.isDone = true;
    this.queue.bounced--;
    this.queue.advance();
  }

  private bounces(reply: Buffer): boolean {
    if (!this.retryOn || !isError(reply) || !this.retryOn.test(textOf(reply))) return false;
    this.sendBack(textOf(reply));
    return true;
  }

  private sendBack(reason: string): void {
    this.bounce = reason;
    this.queue.bounced++;
    this.land();
  }

  private finish(): void {
    const { shaper, pending } = this;
    if (shaper && pending) {
      const shaped = shaper(pending.length === 1 ? pending[0] : Buffer.concat(pending));
      if (typeof shaped === 'function') {
        this.detour = shaped;
        return void this.sendBack(HAS_DETOUR);
      }
      this.pending = [shaped];
    }
    this.isDone = true;
    this.queue.advance();
    this.land();
  }

  private land(): void {
    this.hasLanded = true;
    stopUsing(this.tickets);
    this.tickets = NO_TICKETS;
    if (--this.queue.inFlight === 0) this.queue.onLanded();
  }
}

/** One client's replies: filled in any order, written in order. */
export class ReplyQueue {
  head: ReplySlot | undefined = undefined;
  /** Slots that wait for Redis. */
  inFlight = 0;
  /** Slots that wait to be sent again. */
  bounced = 0;
  /** Nothing from this slot on can be answered. */
  lost: ReplySlot | undefined = undefined;
  private tail: ReplySlot | undefined = undefined;

  constructor(
    readonly write: (bytes: Buffer) => void,
    /** Called when nothing is in flight any more. */
    readonly onLanded: () => void,
    /** Whether the client has sent nothing beyond the commands that have slots here. */
    readonly hasNoMoreInput: () => boolean = () => false,
  ) {}

  open(buffer: Buffer, start: number, end: number, muted: boolean): ReplySlot {
    const slot = new ReplySlot(this, buffer, start, end, muted);
    if (this.tail) this.tail.next = slot;
    else this.head = slot;
    this.tail = slot;
    this.inFlight++;
    return slot;
  }

  lose(slot: ReplySlot): void {
    this.lost ??= slot;
  }

  /** Writes the replies whose turn has come. */
  advance(): void {
    let { head } = this;
    while (head?.isDone) {
      const done: ReplySlot = head;
      if (done.pending && !done.muted) for (const bytes of done.pending) this.write(bytes);
      head = done.next;
      // These are cleared because a slot that has reached V8's old space would keep them alive until a full collection.
      done.next = done.shaper = done.pending = undefined;
    }
    this.head = head;
    if (!head) this.tail = undefined;
  }
}
