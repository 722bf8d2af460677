const EMPTY: Buffer = Buffer.alloc(0);
const LEAST_WAITING_BYTES = 1024;

/**
 * The unread bytes of a stream, in one buffer. A chunk is used as it is unless a frame is left over.
 * Bytes before `end` never change, so slices of them stay valid.
 */
export class Input {
  buffer: Buffer = EMPTY;
  start = 0;
  end = 0;
  /** The reader can do nothing until this many more bytes have come, so chunks wait to be copied once. */
  awaited = 0;
  private waiting: Buffer[] = [];
  private waitingBytes = 0;

  get length(): number {
    return this.end - this.start + this.waitingBytes;
  }

  append(chunk: Buffer): void {
    const held = this.end - this.start;
    if (held === 0) {
      this.adopt(chunk, chunk.length);
      return;
    }
    this.waiting.push(chunk);
    this.waitingBytes += chunk.length;
    // Small chunks are copied at once, as each would cost more to keep than its bytes.
    if (this.waitingBytes < this.awaited && chunk.length >= LEAST_WAITING_BYTES) return;
    if (this.end + this.waitingBytes > this.buffer.length) {
      // Doubling keeps the cost of a large frame linear, and never trusts a length that is only claimed.
      const grown = Buffer.allocUnsafe(held + Math.max(held, this.waitingBytes));
      this.buffer.copy(grown, 0, this.start, this.end);
      this.adopt(grown, held);
    }
    for (const each of this.waiting) this.end += each.copy(this.buffer, this.end);
    this.waiting = [];
    this.waitingBytes = this.awaited = 0;
  }

  /** Lets go of a buffer that has been read to its end. */
  trim(): void {
    if (this.start === this.end) this.adopt(EMPTY, 0);
  }

  private adopt(buffer: Buffer, end: number): void {
    this.buffer = buffer;
    this.start = 0;
    this.end = end;
  }
}
