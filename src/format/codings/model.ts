// The stored bytes of a coding, as docs/codings.md lays them out.
import CRC32 from 'crc-32';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import { VALUE_TYPES, type ValueType } from '../items.js';
import { damaged, FIRST_FIELD_COLUMN, firstCodeOf, PHRASE } from './alphabet.js';
import { viewOf } from './bits.js';

const VERSION = 1;
const HEADER_BYTES = 14;
const COLUMN_BYTES = 11;
const CHECKSUM_BYTES = 4;
export const PHRASE_BYTES = 3;
export const MAX_PHRASE_LENGTH = 255;
export const MAX_DICTIONARY_BYTES = 0xffff;
export const MAX_COLUMNS = 255;
export const NO_BASE = Number.POSITIVE_INFINITY;

export interface Phrase {
  text: Bytes;
  /** It ends its item. */
  final: boolean;
}

export interface Column {
  name: Bytes;
  /** What its integers are counted from. NO_BASE where numbers are coded as text. */
  base: number;
}

export interface Plan {
  type: ValueType;
  columns: Column[];
  /** The columns of a hash's fields, in order. */
  templates: number[][];
  /** Anchors first, and final ones last. */
  phrases: Phrase[];
  /** How many phrases are anchors, which lead to a state of their own. */
  anchors: number;
}

export interface Dictionary {
  bytes: Buffer;
  offsets: Map<Bytes, number>;
}

function uint(value: number, length: number): Buffer {
  const bytes = Buffer.alloc(length);
  bytes.writeUIntBE(value, 0, length);
  return bytes;
}

export function writeModel(plan: Plan, dictionary: Dictionary, codes: (Buffer | undefined)[]): Buffer {
  const { columns, templates, phrases, anchors } = plan;
  const open = phrases.filter(({ final }) => !final).length;
  const counts = [columns.length, templates.length, anchors, open, phrases.length, dictionary.bytes.length];
  const place = (text: Bytes): number => (dictionary.offsets.get(text) ?? 0) * 256 + text.length;
  const tables = Buffer.alloc(PHRASE_BYTES * phrases.length + COLUMN_BYTES * columns.length);
  let at = 0;
  for (const { text } of phrases) at = tables.writeUIntBE(place(text), at, 3);
  for (const { name, base } of columns)
    at = tables.writeDoubleBE(base, tables.writeUIntBE(place(name), at, 3));
  const parts = [
    ...Array.from({ length: firstCodeOf(columns.length + anchors) }, (_, code) => codes[code]),
    ...templates.map((template) => bufferOf(String.fromCharCode(template.length, ...template))),
  ];
  let next = HEADER_BYTES + tables.length + dictionary.bytes.length + 3 * parts.length;
  const directory = parts.map((part) => {
    next += part?.length ?? 0;
    return uint(part ? next - part.length : 0, 3);
  });
  const body = Buffer.concat([
    Buffer.of(VERSION, VALUE_TYPES.indexOf(plan.type)),
    ...counts.map((count) => uint(count, 2)),
    tables,
    dictionary.bytes,
    ...directory,
    ...parts.filter((part) => part !== undefined),
  ]);
  return Buffer.concat([body, uint(CRC32.buf(body) >>> 0, CHECKSUM_BYTES)]);
}

/** A coding's bytes, read where they lie. */
export class Model {
  readonly type: ValueType;
  readonly columns: number;
  readonly templates: number;
  /** The first symbol after the anchors, after the phrases that leave an item open, and after all phrases. */
  readonly anchorsEnd: number;
  readonly openEnd: number;
  readonly phrasesEnd: number;
  readonly codes: number;
  readonly dictionary: Buffer;
  /** From the dictionary to the end, so that a read may run a little past it. */
  readonly dictionaryView: DataView;
  /** The width of an offset into the dictionary. */
  readonly offsetBits: number;
  private readonly columnsAt: number;
  private readonly directoryAt: number;

  constructor(readonly bytes: Buffer) {
    const end = bytes.length - CHECKSUM_BYTES;
    const sound = end >= HEADER_BYTES && CRC32.buf(bytes.subarray(0, end)) === bytes.readInt32BE(end);
    if (!sound || bytes[0] !== VERSION || bytes[1] >= VALUE_TYPES.length) damaged('a coding');
    const [columns, templates, anchors, open, phrases, size] = [2, 4, 6, 8, 10, 12].map((at) =>
      bytes.readUInt16BE(at),
    );
    this.type = VALUE_TYPES[bytes[1]];
    this.columns = columns;
    this.templates = templates;
    this.anchorsEnd = PHRASE + anchors;
    this.openEnd = PHRASE + open;
    this.phrasesEnd = PHRASE + phrases;
    this.codes = firstCodeOf(columns + anchors);
    this.columnsAt = HEADER_BYTES + PHRASE_BYTES * phrases;
    this.directoryAt = this.columnsAt + COLUMN_BYTES * columns + size;
    this.dictionary = bytes.subarray(this.directoryAt - size, this.directoryAt);
    this.offsetBits = 32 - Math.clz32(size);
    const fits = this.directoryAt + 3 * (this.codes + templates) <= end;
    if (!fits || columns < FIRST_FIELD_COLUMN || anchors > open || open > phrases) damaged('a coding');
    this.dictionaryView = viewOf(bytes.subarray(this.directoryAt - size));
  }

  /** Its phrases, its columns' field names, and their bases as decimal text. The dictionary is made of these alone. */
  get pieces(): Bytes[] {
    const pieces: Bytes[] = [];
    for (let symbol = PHRASE; symbol < this.phrasesEnd; symbol++)
      pieces.push(this.textAt(this.phrasePlace(symbol)));
    for (let column = 0; column < this.columns; column++) {
      const base = this.baseOf(column);
      pieces.push(this.textAt(this.namePlace(column)));
      // Training takes any other base from among the column's values.
      if (base !== NO_BASE && base !== 0) pieces.push(String(base));
    }
    return pieces;
  }

  textAt(place: number): Bytes {
    return this.dictionary.toString('latin1', place >> 8, (place >> 8) + (place & 255));
  }

  /** A place in the dictionary is its offset * 256 + its length. */
  phrasePlace(symbol: number): number {
    return this.uint24(HEADER_BYTES + PHRASE_BYTES * (symbol - PHRASE));
  }

  namePlace(column: number): number {
    return this.uint24(this.columnsAt + COLUMN_BYTES * column);
  }

  baseOf(column: number): number {
    return this.bytes.readDoubleBE(this.columnsAt + COLUMN_BYTES * column + 3);
  }

  /** Zero for a code that is left out, where every symbol escapes at no cost. */
  codeAt(code: number): number {
    return this.uint24(this.directoryAt + 3 * code);
  }

  /** Templates are numbered from 1. */
  templateAt(template: number): number {
    return this.codeAt(this.codes + template - 1);
  }

  /** The first code of an anchor's state. */
  codeAfter(anchor: number): number {
    return firstCodeOf(this.columns + anchor - PHRASE);
  }

  private uint24(at: number): number {
    const { bytes } = this;
    return (bytes[at] << 16) | (bytes[at + 1] << 8) | bytes[at + 2];
  }
}
