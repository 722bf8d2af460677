const EMPTY: Buffer = Buffer.alloc(0);

/**
 * The unread bytes of a stream, in one buffer. A chunk is used as it is unless a frame is left over.
 * Bytes before `end` never change, so slices of them stay valid.
 */
export class Input {
  buffer: Buffer = EMPTY;
  start = 0;
  end = 0;

  get length(): number {
    return this.end - this.start;
  }

  append(chunk: Buffer): void {
    const { length } = this;
    if (length === 0) {
      this.adopt(chunk, chunk.length);
      return;
    }
    if (this.end + chunk.length > this.buffer.length) {
      // Doubling keeps the cost of a large frame linear, and never trusts a length that is only claimed.
      const grown = Buffer.allocUnsafe(length + Math.max(length, chunk.length));
      this.buffer.copy(grown, 0, this.start, this.end);
      this.adopt(grown, length);
    }
    this.end += chunk.copy(this.buffer, this.end);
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
