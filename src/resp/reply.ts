import { type Bytes, NO_BYTES } from '../common/bytes.js';
import { elementsOf, Marker } from './replies.js';

const [MINUS, ZERO, TWO, LETTER_N] = Buffer.from('-02n');

/** Whether a reply is nil, an empty aggregate, a size of 0, the TTL -2 or the type `none`. */
export function isMiss(buffer: Buffer, start: number): boolean {
  const marker = buffer[start];
  const first = buffer[start + 1];
  if (marker === Marker.bulk) return first === MINUS;
  if (marker === Marker.status) return first === LETTER_N;
  return marker === Marker.null || first === ZERO || (first === MINUS && buffer[start + 2] === TWO);
}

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
    return this.buffer[this.start] === Marker.integer && this.buffer[this.start + 1] === ZERO;
  }

  /** A bulk string, or an integer other than 0. */
  get isFound(): boolean {
    return this.isBulk || (this.buffer[this.start] === Marker.integer && !this.isZero);
  }

  get text(): Buffer | undefined {
    return this.isBulk ? this.buffer.subarray(this.from, this.to) : undefined;
  }

  /** An integer that is not negative, or else -1. */
  get count(): number {
    const { buffer, start, from } = this;
    if (buffer[start] !== Marker.integer || buffer[start + 1] === MINUS) return -1;
    let count = 0;
    for (let at = start + 1; at < from - 2; at++) count = count * 10 + buffer[at] - ZERO;
    return count;
  }

  isText(text: Bytes): boolean {
    return this.isBulk && this.buffer.toString('latin1', this.from, this.to) === text;
  }

  /** Points at the bulk string that starts here, within an array that is whole. */
  atBulk(buffer: Buffer, start: number): this {
    let size = 0;
    let at = start + 1;
    for (; buffer[at] >= ZERO; at++) size = size * 10 + buffer[at] - ZERO;
    this.buffer = buffer;
    this.start = start;
    this.from = at + 2;
    this.to = this.from + size;
    this.end = this.to + 2;
    return this;
  }

  /** The contents of an array's bulk strings. */
  texts(): (Buffer | undefined)[] {
    return elementsOf(this.buffer.subarray(this.start, this.end)).map(
      (element) => new Reply().at(element, 0, element.length).text,
    );
  }
}
