import { type Bytes, NO_BYTES } from '../common/bytes.js';

/** The types of key that can become a record, as TYPE names them. Their order is stored. */
export const VALUE_TYPES = ['string', 'hash', 'set', 'zset', 'list'] as const;
export type ValueType = (typeof VALUE_TYPES)[number];

/** No record holds more. Both decoders refuse one that claims to, which bounds what damage can cost. */
export const MAX_RECORD_ITEMS = 4096;
export const MAX_RECORD_BYTES = 2 * 2 ** 20;

/**
 * A key's value as a row of strings, in one buffer: a string's bytes, a hash's fields and values in turn,
 * a set's members, a sorted set's members and scores in turn by rank, or a list's elements.
 */
export class Items {
  constructor(
    public buffer: Buffer = NO_BYTES,
    /** The start and the end of each item, in turn. */
    public bounds: number[] = [],
    public count = 0,
  ) {}

  static of(items: readonly Uint8Array[]): Items {
    let at = 0;
    const bounds = items.flatMap(({ length }) => {
      at += length;
      return [at - length, at];
    });
    return new Items(Buffer.concat(items), bounds, items.length);
  }

  /** From a MessagePack array of strings, as Lua writes it, in place. */
  static unpack(buffer: Buffer, start = 0, end = buffer.length): Items {
    const bounds: number[] = [];
    for (let at = start + (buffer[start] < 0xdc ? 1 : buffer[start] === 0xdc ? 3 : 5); at < end; ) {
      const marker = buffer[at++];
      const width = marker < 0xc0 ? 0 : 1 << (marker - 0xd9);
      const length = width === 0 ? marker & 31 : buffer.readUIntBE(at, width);
      at += width + length;
      bounds.push(at - length, at);
    }
    return new Items(buffer, bounds, bounds.length / 2);
  }

  /** The bytes of all items together. */
  get size(): number {
    let size = 0;
    for (let index = 0; index < this.count; index++) size += this.endOf(index) - this.startOf(index);
    return size;
  }

  /** A decoder reuses its items. This copy outlasts the next decoding. */
  copy(): Items {
    const bounds = this.bounds.slice(0, 2 * this.count);
    const end = bounds.reduce((last, bound) => Math.max(last, bound), 0);
    const start = bounds.reduce((first, bound) => Math.min(first, bound), end);
    return new Items(
      Buffer.from(this.buffer.subarray(start, end)),
      bounds.map((bound) => bound - start),
      this.count,
    );
  }

  startOf(index: number): number {
    return this.bounds[2 * index];
  }

  endOf(index: number): number {
    return this.bounds[2 * index + 1];
  }

  slice(index: number): Buffer {
    return this.buffer.subarray(this.startOf(index), this.endOf(index));
  }

  word(index: number): Bytes {
    return this.buffer.toString('latin1', this.startOf(index), this.endOf(index));
  }

  get words(): Bytes[] {
    return Array.from({ length: this.count }, (_, index) => this.word(index));
  }
}

/** The items that one entry has. */
export const widthOf = (type: ValueType): number => (type === 'hash' || type === 'zset' ? 2 : 1);
