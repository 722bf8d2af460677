import { Writer } from './writer.js';

export const Packed = {
  false: 0xc2,
  true: 0xc3,
  uint32: 0xce,
  int32: 0xd2,
  string32: 0xdb,
  array32: 0xdd,
  map32: 0xdf,
} as const;

const SHORT_STRING = 0xa0;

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
}
