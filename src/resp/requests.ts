import type { Bytes } from '../common/bytes.js';
import { Frame } from './frame.js';
import { splitInline } from './inline.js';
import { Input } from './input.js';
import { encodeCommand, type Word } from './values.js';

const CR = 13;
const LF = 10;
const STAR = 42;
const DOLLAR = 36;

/** Redis's own limits, besides the bulk length that the config sets. */
const MAX_LINE_BYTES = 64 * 1024;
const MAX_WORDS = 2 ** 31 - 1;
const MAX_REQUEST_BYTES = 2 ** 30;
const MAX_UNAUTHENTICATED_WORDS = 10;
const MAX_UNAUTHENTICATED_BULK_BYTES = 16 * 1024;

/** Its message is the text of Redis's error. The connection must close after it. */
export class ProtocolError extends Error {
  constructor(problem: Bytes) {
    super(`ERR Protocol error: ${problem}`);
  }
}

/** Finds requests in a client's stream, as strictly as Redis does, so that none can derail a shared link. */
export class RequestReader {
  readonly input = new Input();
  /** The request that next() found. */
  readonly frame = new Frame();
  mostBulkBytes = Number.POSITIVE_INFINITY;
  authenticated = true;

  /** Where an unfinished request goes on: its words, how many are read, and the bytes that those take. */
  private words = 0;
  private wordsRead = 0;
  private bytesRead = 0;
  /** The number on the line that readLine() passed. */
  private number = 0;

  /** Moves to the next whole request. Returns false if there is none yet. */
  next(): boolean {
    const { input } = this;
    while (input.start < input.end) {
      const found = input.buffer[input.start] === STAR ? this.readArray() : this.readInline();
      if (!found) return false;
      if (this.frame.count > 0) return true;
    }
    return false;
  }

  /** Lets go of bytes that have been read. */
  trim(): void {
    this.input.trim();
    if (this.bytesRead === 0) this.frame.buffer = this.input.buffer;
  }

  /** The whole requests that are waiting, without consuming them. Each is valid until the next. */
  *ahead(most: number = Number.POSITIVE_INFINITY): Generator<Frame> {
    const reader = readerOf(this.input.buffer.subarray(this.input.start, this.input.end));
    try {
      while (most-- > 0 && reader.next()) yield reader.frame;
    } catch (error) {
      // This reader meets the error itself when it gets there.
      if (!(error instanceof ProtocolError)) throw error;
    }
  }

  private readArray(): boolean {
    const { buffer, start, end } = this.input;
    const { frame } = this;
    let at = start + this.bytesRead;
    if (this.bytesRead === 0) {
      at = this.readLine(buffer, start, end, 'mbulk');
      if (at < 0) return false;
      if (!(this.number <= MAX_WORDS)) throw new ProtocolError('invalid multibulk length');
      if (!this.authenticated && this.number > MAX_UNAUTHENTICATED_WORDS) {
        throw new ProtocolError('unauthenticated multibulk length');
      }
      this.words = Math.max(this.number, 0);
      this.wordsRead = 0;
      if (frame.bounds.length > 4096) frame.bounds = [];
    } else if (buffer !== frame.buffer) {
      for (let index = 0; index < 2 * this.wordsRead; index++) frame.bounds[index] += start - frame.start;
    }
    frame.buffer = buffer;
    frame.start = start;
    const { bounds } = frame;
    for (let word = this.wordsRead; word < this.words; word++) {
      const from = at < end ? this.readLine(buffer, at, end, 'bulk') : -1;
      const size = this.number;
      if (
        from >= 0 &&
        (buffer[at] !== DOLLAR || !(size >= 0 && size <= this.mostBulkBytes) || !this.authenticated)
      ) {
        this.checkBulk(buffer[at], size);
      }
      if (from < 0 || from + size + 2 > end) {
        if (end - start > Math.max(MAX_REQUEST_BYTES, 2 * this.mostBulkBytes))
          throw new ProtocolError('too big request');
        this.input.awaited = from < 0 ? 0 : from + size + 2 - end;
        this.wordsRead = word;
        this.bytesRead = at - start;
        return false;
      }
      bounds[2 * word] = from;
      bounds[2 * word + 1] = from + size;
      // Redis skips these two bytes unread, and some of its successors do not.
      buffer[from + size] = CR;
      buffer[from + size + 1] = LF;
      at = from + size + 2;
    }
    frame.count = this.words;
    frame.end = this.input.start = at;
    this.bytesRead = 0;
    return true;
  }

  private checkBulk(marker: number, size: number): void {
    if (marker !== DOLLAR) throw new ProtocolError(`expected '$', got '${String.fromCharCode(marker)}'`);
    if (!(size >= 0 && size <= this.mostBulkBytes)) throw new ProtocolError('invalid bulk length');
    if (size > MAX_UNAUTHENTICATED_BULK_BYTES) throw new ProtocolError('unauthenticated bulk length');
  }

  /** Passes a marker, a number and CRLF. Returns what follows, or -1. A malformed number is NaN. */
  private readLine(buffer: Buffer, start: number, end: number, kind: string): number {
    let at = start + 1;
    let number = 0;
    for (; at < end && buffer[at] >= 48 && buffer[at] <= 57; at++) number = number * 10 + buffer[at] - 48;
    const digits = at - start - 1;
    if (at + 1 >= end || buffer[at] !== CR || digits === 0 || (digits > 1 && buffer[start + 1] === 48)) {
      at = buffer.subarray(0, end).indexOf(CR, start);
      if (at < 0 && end - start > MAX_LINE_BYTES) throw new ProtocolError(`too big ${kind} count string`);
      if (at < 0 || at + 1 >= end) return -1;
      const text = buffer.toString('latin1', start + 1, at);
      number = /^-[1-9]\d{0,18}$/.test(text) && BigInt(text) >= -(2n ** 63n) ? -1 : Number.NaN;
    }
    this.number = number;
    buffer[at + 1] = LF;
    return at + 2;
  }

  private readInline(): boolean {
    const { buffer, start, end } = this.input;
    const line = buffer.subarray(start, end);
    const newline = line.indexOf(LF);
    // Redis looks for the end of a line only as far as the first zero byte.
    if (newline < 0 || line.subarray(0, newline).includes(0)) {
      if (line.length > MAX_LINE_BYTES) throw new ProtocolError('too big inline request');
      return false;
    }
    if (newline > 2 * MAX_LINE_BYTES) throw new ProtocolError('too big inline request');
    const words = splitInline(line.toString('latin1', 0, line[newline - 1] === CR ? newline - 1 : newline));
    if (!words) throw new ProtocolError('unbalanced quotes in request');
    this.input.start += newline + 1;
    Object.assign(this.frame, frameOf(words));
    return true;
  }
}

export function readerOf(bytes: Buffer): RequestReader {
  const reader = new RequestReader();
  reader.input.adopt(bytes);
  return reader;
}

export function frameOf(words: readonly Word[]): Frame {
  const reader = readerOf(encodeCommand(words));
  reader.next();
  return reader.frame;
}
