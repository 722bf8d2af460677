import type { Bytes } from '../common/bytes.js';
import { Writer } from './writer.js';

export const Packed = {
  false: 0xc2,
  true: 0xc3,
  float64: 0xcb,
  uint32: 0xce,
  int32: 0xd2,
  string32: 0xdb,
  array32: 0xdd,
  map32: 0xdf,
} as const;

const SHORT_STRING = 0xa0;
/** A longer string is quicker to check with a regular expression than in a loop. */
const MAX_LOOPED_BYTES = 31;
const MAX_COPIED_SLICE = 12;
const BEYOND_A_BYTE = /[\u0100-\uffff]/;

/** A value that is MessagePack already, and is copied as it is. */
export class AlreadyPacked {
  constructor(readonly bytes: Buffer) {}
}

/** Latin-1 would keep only the low byte of such a character, and so send other bytes than the caller meant. */
function textError(): TypeError {
  return new TypeError('Text was given where bytes are needed. Convert it with bytesOfText().');
}

/** MessagePack, written in place: this is the hot path, and its input is slices of a frame. */
export class Packer extends Writer {
  /** A marker and 32 bits. */
  wide(marker: number, value: number): void {
    this.reserve(5)[this.length] = marker;
    this.length += 5;
    this.setWide(this.length - 5, value);
  }

  /** Changes the number after the marker at `at`. */
  setWide(at: number, value: number): void {
    const { buffer } = this;
    buffer[at + 1] = value >>> 24;
    buffer[at + 2] = value >>> 16;
    buffer[at + 3] = value >>> 8;
    buffer[at + 4] = value;
  }

  string(source: Buffer, start = 0, end = source.length): void {
    if (end - start < 32) this.byte(SHORT_STRING + end - start);
    else this.wide(Packed.string32, end - start);
    this.append(source, start, end);
  }

  /** Writes an object as a map, without its undefined fields. Lua has no nil in a list, so there it writes false. */
  value(value: unknown): void {
    if (typeof value === 'string') this.byteString(value);
    else if (typeof value === 'number') this.number(value);
    else if (typeof value !== 'object' || value === null) this.byte(value ? Packed.true : Packed.false);
    else if (Array.isArray(value)) this.list(value);
    else if (value instanceof Buffer) this.string(value);
    else if (value instanceof AlreadyPacked) this.append(value.bytes);
    else this.map(value as Record<string, unknown>);
  }

  private byteString(bytes: Bytes): void {
    if (bytes.length > MAX_LOOPED_BYTES) {
      if (BEYOND_A_BYTE.test(bytes)) throw textError();
      this.wide(Packed.string32, bytes.length);
      this.text(bytes);
      return;
    }
    const buffer = this.reserve(1 + bytes.length);
    buffer[this.length++] = SHORT_STRING + bytes.length;
    for (let at = 0; at < bytes.length; at++) {
      const code = bytes.charCodeAt(at);
      if (code > 0xff) throw textError();
      buffer[this.length++] = code;
    }
  }

  /** Lua's numbers are doubles too, so a double carries any integer that does not fit 32 bits. */
  private number(value: number): void {
    if ((value | 0) === value) {
      this.wide(Packed.int32, value);
    } else {
      this.byte(Packed.float64);
      this.length = this.reserve(8).writeDoubleBE(value, this.length);
    }
  }

  private list(items: unknown[]): void {
    this.wide(Packed.array32, items.length);
    for (const item of items) this.value(item);
  }

  private map(fields: Record<string, unknown>): void {
    const at = this.length;
    let count = 0;
    this.wide(Packed.map32, 0);
    for (const name in fields) {
      if (fields[name] === undefined) continue;
      this.byteString(name);
      this.value(fields[name]);
      count++;
    }
    this.setWide(at, count);
  }
}

export function pack(value: unknown): Buffer {
  const packer = new Packer(512);
  packer.value(value);
  return packer.bytes;
}

/** Reads the part of MessagePack that Redis's cmsgpack writes. */
class Unpacker {
  private at = 0;
  /** To slice one string is far quicker than to make each of many short ones from the buffer. */
  private readonly text: Bytes;

  constructor(private readonly buffer: Buffer) {
    this.text = buffer.toString('latin1');
  }

  value(): unknown {
    const { buffer } = this;
    const marker = buffer[this.skip(1)];
    if (marker < 0x80) return marker;
    if (marker < 0x90) return this.map(marker - 0x80);
    if (marker < 0xa0) return this.list(marker - 0x90);
    if (marker < 0xc0) return this.string(marker - SHORT_STRING);
    if (marker >= 0xe0) return marker - 0x100;
    if (marker === Packed.false || marker === Packed.true) return marker === Packed.true;
    if (marker >= 0xd9 && marker <= Packed.string32) return this.string(this.unsigned(1 << (marker - 0xd9)));
    if (marker === 0xdc || marker === Packed.array32) return this.list(this.unsigned(2 << (marker - 0xdc)));
    if (marker === 0xde || marker === Packed.map32) return this.map(this.unsigned(2 << (marker - 0xde)));
    if (marker >= 0xcc && marker <= Packed.uint32) return this.unsigned(1 << (marker - 0xcc));
    if (marker >= 0xd0 && marker <= Packed.int32) return this.signed(1 << (marker - 0xd0));
    if (marker === 0xcf) return Number(buffer.readBigUInt64BE(this.skip(8)));
    if (marker === 0xd3) return Number(buffer.readBigInt64BE(this.skip(8)));
    if (marker === 0xca) return buffer.readFloatBE(this.skip(4));
    if (marker === Packed.float64) return buffer.readDoubleBE(this.skip(8));
    throw new RangeError(`MessagePack has the unexpected marker ${marker}.`);
  }

  /** Moves past some bytes, and returns where they start. */
  private skip(count: number): number {
    this.at += count;
    return this.at - count;
  }

  private unsigned(width: number): number {
    return this.buffer.readUIntBE(this.skip(width), width);
  }

  private signed(width: number): number {
    return this.buffer.readIntBE(this.skip(width), width);
  }

  private string(length: number): Bytes {
    const start = this.skip(length);
    // V8 copies a short slice. A longer one would keep the whole reply alive for as long as a key is remembered.
    return length <= MAX_COPIED_SLICE
      ? this.text.slice(start, this.at)
      : this.buffer.toString('latin1', start, this.at);
  }

  private list(count: number): unknown[] {
    const items: unknown[] = [];
    while (items.length < count) items.push(this.value());
    return items;
  }

  private map(count: number): Record<string, unknown> {
    const fields: Record<string, unknown> = {};
    for (let left = count; left > 0; left--) fields[this.value() as string] = this.value();
    return fields;
  }
}

/** Strings come back as `Bytes`, and integers past 2^53 are rounded, as they were in Lua. */
export function unpack(buffer: Buffer): unknown {
  return new Unpacker(buffer).value();
}
