import { NO_BYTES } from '../common/bytes.js';

/** A claimed length is trusted up to this many times the bytes that have come. */
const MAX_GROWTH = 16;
const LARGE_FRAME_BYTES = 128 * 1024;

/** The unread bytes of a stream, in one buffer. Bytes before `end` never change, so slices of them stay valid. */
export class Input {
  buffer: Buffer = NO_BYTES;
  start = 0;
  end = 0;
  /** The reader knows that its frame has at least this many more bytes. */
  awaited = 0;

  get length(): number {
    return this.end - this.start;
  }

  /** Reads these bytes where they are. */
  adopt(buffer: Buffer, end = buffer.length): void {
    this.buffer = buffer;
    this.start = 0;
    this.end = end;
  }

  /** Copies a chunk, so that the caller may use it again. One that was read into room() is in its place already. */
  append(chunk: Buffer): void {
    if (this.end + chunk.length > this.buffer.length) this.grow(chunk.length);
    this.buffer.set(chunk, this.end);
    this.end += chunk.length;
    this.awaited = 0;
  }

  /** Where to read more of a large frame, so that it need not be copied. */
  room(): Buffer | undefined {
    if (this.awaited === 0 || this.length + this.awaited < LARGE_FRAME_BYTES) return undefined;
    if (this.end === this.buffer.length) this.grow(0);
    return this.buffer.subarray(this.end);
  }

  /** Lets go of a buffer that has been read to its end. */
  trim(): void {
    if (this.start === this.end) this.adopt(NO_BYTES);
  }

  private grow(arrived: number): void {
    const held = this.length;
    // At least doubling keeps the cost of a large frame linear.
    const grown = Buffer.allocUnsafe(
      held + arrived + Math.max(held, Math.min(this.awaited, MAX_GROWTH * held)),
    );
    if (held > 0) this.buffer.copy(grown, 0, this.start, this.end);
    this.adopt(grown, held);
  }
}
