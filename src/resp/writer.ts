/** Below this, a loop is quicker than a call into the runtime. */
const SHORT_COPY_BYTES = 48;

/** Bytes appended to a buffer that grows. */
export class Writer {
  buffer: Buffer;
  length = 0;

  constructor(private readonly capacity: number) {
    this.buffer = Buffer.allocUnsafe(capacity);
  }

  get bytes(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  /** The bytes so far. What is appended next goes after them, and leaves them as they are. */
  take(): Buffer {
    const { bytes } = this;
    this.buffer = this.buffer.subarray(this.length);
    this.length = 0;
    return bytes;
  }

  /** Makes room for this many more bytes. */
  reserve(size: number): Buffer {
    if (this.length + size > this.buffer.length) {
      const grown = Buffer.allocUnsafe(Math.max(2 * this.length, this.length + size, this.capacity));
      this.buffer.copy(grown, 0, 0, this.length);
      this.buffer = grown;
    }
    return this.buffer;
  }

  /** Appends one byte a character. */
  text(text: string): void {
    const buffer = this.reserve(text.length);
    this.length += buffer.write(text, this.length, 'latin1');
  }

  append(source: Buffer, start = 0, end = source.length): void {
    const buffer = this.reserve(end - start);
    let at = this.length;
    this.length += end - start;
    if (end - start > SHORT_COPY_BYTES) source.copy(buffer, at, start, end);
    else for (let from = start; from < end; from++) buffer[at++] = source[from];
  }
}
