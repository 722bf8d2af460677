// Stored values and cells as replies. lua/storage/coding.lua and pages.lua write them.
import { ESCAPE_CODE } from '../coding/symbol-table.js';
import type { Writer } from '../resp/writer.js';
import type { Sheet } from './layout.js';

export const Tag = {
  chunk: 0xf7,
  raw: 0xf8,
  uuid: 0xf9,
  upperUuid: 0xfb,
  table1: 0xfd,
  table2: 0xfe,
} as const;
const STAMP_BYTES = 5;

/** A symbol table or a vocabulary. */
export class Pieces {
  private readonly bytes: Buffer;
  private readonly starts: Uint32Array;

  constructor(pieces: Uint8Array[]) {
    this.bytes = Buffer.alloc(pieces.reduce((size, piece) => size + piece.length, 0));
    this.starts = new Uint32Array(pieces.length + 1);
    for (const [index, piece] of pieces.entries()) {
      this.bytes.set(piece, this.starts[index]);
      this.starts[index + 1] = this.starts[index] + piece.length;
    }
  }

  /** NaN if there is no such piece. */
  sizeOf(index: number): number {
    return this.starts[index + 1] - this.starts[index];
  }

  write(out: Writer, index: number): void {
    out.append(this.bytes, this.starts[index], this.starts[index + 1]);
  }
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
    return tag <= Tag.table2 && table !== undefined && writeSymbols(out, table, buffer, start + 1, end);
  }
  const hex = buffer.toString('hex', start + 1, end);
  const isUuid = tag === Tag.uuid || tag === Tag.upperUuid;
  const text = isUuid ? hex.replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-') : hex;
  out.bulkText(tag >= Tag.upperUuid ? text.toUpperCase() : text);
  return true;
}

function writeSymbols(out: Writer, table: Pieces, buffer: Buffer, start: number, end: number): boolean {
  let size = 0;
  let at = start;
  for (; at < end; at += buffer[at] === ESCAPE_CODE ? 2 : 1)
    size += buffer[at] === ESCAPE_CODE ? 1 : table.sizeOf(buffer[at]);
  if (at > end || Number.isNaN(size)) return false;
  out.header(size);
  for (at = start; at < end; at++) {
    if (buffer[at] === ESCAPE_CODE) out.byte(buffer[++at]);
    else table.write(out, buffer[at]);
  }
  out.endLine();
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

export function writeExpiring(
  out: Writer,
  codes: Codes,
  buffer: Buffer,
  start: number,
  end: number,
): boolean {
  const from = start + STAMP_BYTES;
  if (from > end) return false;
  if (buffer[from - 1] % 2 === 0) return writeValue(out, codes, buffer, from, end);
  out.bulkText(String(numberAt(buffer, from, end)));
  return true;
}

/** An empty cell is of a page that does not exist. */
export function isVacant(buffer: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++) if (buffer[at] !== 0xff) return false;
  return true;
}

export function writeCell(
  out: Writer,
  codes: Codes,
  { kind, state }: Sheet,
  buffer: Buffer,
  start: number,
  end: number,
): boolean {
  if (kind === 'bytes') out.bulk(buffer, start, end);
  else if (kind === 'integer') out.bulkText(String(numberAt(buffer, start, end) + (state.base ?? 0)));
  else return writeWord(out, codes.get(`words${state.id}`), numberAt(buffer, start, end));
  return true;
}

function writeWord(out: Writer, words: Pieces | undefined, index: number): boolean {
  if (!words || Number.isNaN(words.sizeOf(index))) return false;
  out.header(words.sizeOf(index));
  words.write(out, index);
  out.endLine();
  return true;
}
