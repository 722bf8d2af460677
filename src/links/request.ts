import type { Evidence } from './hits.js';
import type { Permit } from './pins/permit.js';

/** One or more commands, as a range of bytes, and what takes their replies. */
export interface Request {
  buffer: Buffer;
  start: number;
  end: number;
  /** Replies still to come. It is lowered before each call of receive(). */
  expected: number;
  /** Set for reads, whose replies count as hits or misses. */
  evidence?: Evidence;
  /** It is a read in a batch of writes. */
  hasJoinedWrites?: boolean;
  /** Keeps a permit's pins until the last reply has come, or never will. */
  borrow(permit: Permit): void;
  /** The link no longer needs the bytes of this large request. */
  onWritten?(): void;
  /** Some whole replies. */
  receive(replies: Buffer): void;
  /** With an error reply, the commands did not run. Without one the link was lost, and nobody knows whether they did. */
  fail(reply?: Buffer): void;
}
