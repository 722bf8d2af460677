import { NO_BYTES } from '../common/bytes.js';
import { elementsOf, Marker } from './replies.js';

/** One reply, in place. */
export class Reply {
  buffer: Buffer = NO_BYTES;
  start = 0;
  end = 0;
  /** Where its content starts, after the first line, and where that of a bulk string ends. */
  from = 0;
  to = 0;

  /** Points at another reply, which the hot path does in place of making one. */
  at(buffer: Buffer, start: number, end: number): this {
    let from = start + 3;
    while (from < end && buffer[from - 1] !== 10) from++;
    this.buffer = buffer;
    this.start = start;
    this.end = end;
    this.from = from;
    this.to = end - 2;
    return this;
  }

  get isError(): boolean {
    return this.buffer[this.start] === Marker.error;
  }

  get isArray(): boolean {
    return this.buffer[this.start] === Marker.array;
  }

  get isBulk(): boolean {
    return this.buffer[this.start] === Marker.bulk && this.from < this.end;
  }

  get isZero(): boolean {
    return this.buffer[this.start] === Marker.integer && this.buffer[this.start + 1] === 48;
  }

  /** A bulk string, or an integer other than 0. */
  get isFound(): boolean {
    return this.isBulk || (this.buffer[this.start] === Marker.integer && !this.isZero);
  }

  get text(): Buffer | undefined {
    return this.isBulk ? this.buffer.subarray(this.from, this.to) : undefined;
  }

  isText(text: Buffer): boolean {
    return this.isBulk && text.compare(this.buffer, this.from, this.to) === 0;
  }

  /** The contents of an array's bulk strings. */
  texts(): (Buffer | undefined)[] {
    return elementsOf(this.buffer.subarray(this.start, this.end)).map(
      (element) => new Reply().at(element, 0, element.length).text,
    );
  }
}
