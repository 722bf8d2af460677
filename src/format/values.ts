// Stored values and cells as replies. lua/storage/coding.lua and pages.lua write them.

import { bufferOf } from '../common/bytes.js';
import type { Writer } from '../resp/writer.js';
import type { Coding } from './codings/coding.js';
import { uuidOf } from './fields.js';
import type { Sheet } from './layout.js';
import { ESCAPE_CODE, symbolsOf } from './symbols/symbol-table.js';
import { codingIn } from './value-table.js';

export const Tag = {
  chunk: 0xf7,
  raw: 0xf8,
  uuid: 0xf9,
  upperUuid: 0xfb,
  table1: 0xfd,
  table2: 0xfe,
  record: 0xff,
} as const;
export const STAMP_BYTES = 5;

/** A symbol table or a vocabulary. */
export class Pieces {
  private readonly bytes: Buffer;
  private readonly starts: Int32Array;

  constructor(pieces: Uint8Array[]) {
    this.bytes = Buffer.alloc(pieces.reduce((size, piece) => size + piece.length, 0));
    this.starts = new Int32Array(pieces.length + 1);
    for (const [index, piece] of pieces.entries()) {
      this.bytes.set(piece, this.starts[index]);
      this.starts[index + 1] = this.starts[index] + piece.length;
    }
  }

  /** Appends a word as a bulk string, if there is such a one. */
  writeWord(out: Writer, index: number): boolean {
    const { bytes, starts } = this;
    if (index + 1 < starts.length) out.bulk(bytes, starts[index], starts[index + 1]);
    return index + 1 < starts.length;
  }

  /** Appends what some codes stand for as a bulk string, if they are this table's. */
  writeDecoded(out: Writer, codes: Buffer, start: number, end: number): boolean {
    const { bytes, starts } = this;
    let size = 0;
    for (let at = start; at < end; at++) {
      const code = codes[at];
      if (code === ESCAPE_CODE ? ++at === end : code + 1 >= starts.length) return false;
      size += code === ESCAPE_CODE ? 1 : starts[code + 1] - starts[code];
    }
    out.header(size);
    const target = out.reserve(size);
    let written = out.length;
    for (let at = start; at < end; at++) {
      const code = codes[at];
      if (code === ESCAPE_CODE) target[written++] = codes[++at];
      else
        for (let from = starts[code], to = starts[code + 1]; from < to; from++)
          target[written++] = bytes[from];
    }
    out.length = written;
    out.endLine();
    return true;
  }
}

/** A table that holds a coding, and so has no pieces. */
class CodedValues extends Pieces {
  constructor(private readonly coding: Coding) {
    super([]);
  }

  override writeDecoded(out: Writer, codes: Buffer, start: number, end: number): boolean {
    try {
      const items = this.coding.decode(codes, start, end);
      out.bulk(items.buffer, items.startOf(0), items.endOf(0));
      return true;
    } catch {
      // The engine says what is wrong with it.
      return false;
    }
  }
}

export function piecesOfTable(bytes: Buffer): Pieces {
  const coding = codingIn(bytes);
  return coding ? new CodedValues(coding) : new Pieces(symbolsOf(bytes).map(bufferOf));
}

/** The record's tables and vocabularies, by the name of their field. */
export type Codes = ReadonlyMap<string, Pieces>;

/** Each of these appends a bulk string, or returns false for what only the engine can read. */
export function writeValue(out: Writer, codes: Codes, buffer: Buffer, start: number, end: number): boolean {
  const tag = start < end ? buffer[start] : 0;
  if (tag === Tag.chunk) return false;
  if (tag <= Tag.raw) {
    out.bulk(buffer, tag === Tag.raw ? start + 1 : start, end);
    return true;
  }
  if (tag >= Tag.table1) {
    const table = codes.get(tag === Tag.table1 ? 'table1' : 'table2');
    return tag <= Tag.table2 && table?.writeDecoded(out, buffer, start + 1, end) === true;
  }
  const hex = buffer.toString('hex', start + 1, end);
  const isUuid = tag === Tag.uuid || tag === Tag.upperUuid;
  const text = isUuid ? uuidOf(hex) : hex;
  out.bulkText(tag >= Tag.upperUuid ? text.toUpperCase() : text);
  return true;
}

function numberAt(buffer: Buffer, start: number, end: number): number {
  let number = 0;
  for (let at = start; at < end; at++) number = number * 256 + buffer[at];
  return number;
}

/** Milliseconds from the store's epoch. */
export function expiryOf(buffer: Buffer, start: number): number {
  return Math.floor(numberAt(buffer, start, start + STAMP_BYTES) / 2);
}

/** Appends what follows a stamp as a bulk string, if the stamp says that it is a number and no stored value. */
export function writeStampedNumber(out: Writer, buffer: Buffer, start: number, end: number): boolean {
  const from = start + STAMP_BYTES;
  const isNumber = buffer[from - 1] % 2 === 1;
  if (isNumber) out.bulkText(String(numberAt(buffer, from, end)));
  return isNumber;
}

/** An empty cell is of a page that does not exist. */
export function isVacant(buffer: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++) if (buffer[at] !== 0xff) return false;
  return true;
}

export function writeCell(
  out: Writer,
  codes: Codes,
  { kind, state, vocabulary }: Sheet,
  buffer: Buffer,
  start: number,
  end: number,
): boolean {
  if (kind === 'bytes') out.bulk(buffer, start, end);
  else if (kind === 'integer') out.bulkText(String(numberAt(buffer, start, end) + (state.base ?? 0)));
  else return codes.get(vocabulary)?.writeWord(out, numberAt(buffer, start, end)) === true;
  return true;
}
