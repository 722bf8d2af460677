import type { Permit } from './pins/permit.js';
import { NO_TICKETS, stopUsing } from './pins/ticket.js';
import type { Request } from './request.js';

/** Commands whose replies the proxy waits for itself, and takes all at once. */
export class Question implements Request {
  readonly start = 0;
  readonly end: number;
  expected: number;
  private readonly parts: Buffer[] = [];
  private tickets = NO_TICKETS;

  constructor(
    readonly buffer: Buffer,
    private readonly count: number,
    private readonly onReplies: (replies: Buffer) => void,
    /** The link has closed, and nobody knows whether the commands ran. */
    private readonly onLost: () => void,
  ) {
    this.end = buffer.length;
    this.expected = count;
  }

  borrow(permit: Permit): void {
    this.tickets = permit.lend(this.tickets);
  }

  receive(replies: Buffer): void {
    const { parts } = this;
    parts.push(replies);
    if (this.expected > 0) return;
    stopUsing(this.tickets);
    this.onReplies(parts.length === 1 ? replies : Buffer.concat(parts));
  }

  fail(reply?: Buffer): void {
    stopUsing(this.tickets);
    if (reply) this.onReplies(Buffer.concat(Array(this.count).fill(reply)));
    else this.onLost();
  }
}
