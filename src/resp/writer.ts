import { NO_BYTES } from '../common/bytes.js';
import { Marker } from './replies.js';

/** Up to these sizes, a loop is quicker than the runtime's copy of a part of a buffer, and of a whole one. */
const SHORT_COPY_BYTES = 80;
const SHORT_WHOLE_BYTES = 16;
const MAX_SPARES = 16;
const MAX_SPARE_BYTES = 256 * 1024;

function digitsOf(value: number): number {
  let digits = 1;
  for (let limit = 10; value >= limit; limit *= 10) digits++;
  return digits;
}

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
    // The rest of a buffer that has grown large would keep all of it alive.
    this.buffer = this.buffer.length > this.capacity ? NO_BYTES : this.buffer.subarray(this.length);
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

  byte(value: number): void {
    this.reserve(1)[this.length++] = value;
  }

  /** The first line of a bulk string, or of what the marker stands for. */
  header(size: number, marker: number = Marker.bulk): void {
    this.byte(marker);
    this.numberLine(size);
  }

  bulk(source: Buffer, start = 0, end = source.length): void {
    const size = end - start;
    if (size > SHORT_COPY_BYTES) {
      this.header(size);
      this.append(source, start, end);
      this.endLine();
      return;
    }
    // A decoded record is many short strings, so those take one pass.
    const buffer = this.reserve(size + 7);
    let at = this.length;
    buffer[at++] = Marker.bulk;
    if (size >= 10) buffer[at++] = 48 + ((size / 10) | 0);
    buffer[at++] = 48 + (size % 10);
    buffer[at++] = 13;
    buffer[at++] = 10;
    for (let from = start; from < end; from++) buffer[at++] = source[from];
    buffer[at++] = 13;
    buffer[at++] = 10;
    this.length = at;
  }

  /** A bulk string of `stem` and a number under 2^31. */
  bulkNumber(value: number, stem = ''): void {
    this.header(stem.length + digitsOf(value));
    this.shortText(stem);
    this.numberLine(value);
  }

  /** A bulk string of one byte a character. */
  bulkText(text: string): void {
    this.header(text.length);
    this.shortText(text);
    this.endLine();
  }

  private shortText(text: string): void {
    const buffer = this.reserve(text.length);
    const { length } = this;
    for (let at = 0; at < text.length; at++) buffer[length + at] = text.charCodeAt(at);
    this.length += text.length;
  }

  endLine(): void {
    const buffer = this.reserve(2);
    buffer[this.length++] = 13;
    buffer[this.length++] = 10;
  }

  private numberLine(value: number): void {
    const buffer = this.reserve(12);
    const end = this.length + digitsOf(value);
    for (let at = end, left = value | 0; at > this.length; left = (left / 10) | 0)
      buffer[--at] = 48 + (left % 10);
    buffer[end] = 13;
    buffer[end + 1] = 10;
    this.length = end + 2;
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
    if (end - start === source.length && end > SHORT_WHOLE_BYTES) buffer.set(source, at);
    else if (end - start > SHORT_COPY_BYTES) source.copy(buffer, at, start, end);
    else for (let from = start; from < end; from++) buffer[at++] = source[from];
  }
}

/** Writers to use again, since each new buffer brings V8's next full collection closer. */
export class Spares<W extends Writer> {
  private readonly writers: W[] = [];

  constructor(private readonly make: () => W) {}

  borrow(): W {
    return this.writers.pop() ?? this.make();
  }

  /** Appends a writer's bytes to `output`, and takes the writer back. */
  drain(writer: W, output: Writer): void {
    output.append(writer.buffer, 0, writer.length);
    writer.length = 0;
    if (this.writers.length < MAX_SPARES && writer.buffer.length <= MAX_SPARE_BYTES)
      this.writers.push(writer);
  }
}
