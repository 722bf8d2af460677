import { type Bytes, bufferOf } from '../../common/bytes.js';
import { Failure } from '../../common/failure.js';
import { choices, MAX_PARSE_LENGTH, MAX_SYMBOL_LENGTH, NO_SYMBOL, Parser } from './parser.js';

export const MAX_SYMBOLS = 255;
export const ESCAPE_CODE = 255;

/** The symbols of a stored table. */
export function symbolsOf(bytes: Buffer): Bytes[] {
  const symbols: Bytes[] = [];
  for (let at = 0; at < bytes.length; ) {
    const length = bytes[at++];
    if (
      length < 1 ||
      length > MAX_SYMBOL_LENGTH ||
      at + length > bytes.length ||
      symbols.length === MAX_SYMBOLS
    ) {
      throw new Failure(`A symbol table is damaged at byte ${at - 1}.`);
    }
    symbols.push(bytes.toString('latin1', at, at + length));
    at += length;
  }
  return symbols;
}

/** Codes 0 to 254 each stand for a symbol of 1 to 32 bytes. Code 255 is followed by one literal byte. */
export class SymbolTable {
  private readonly parser: Parser;
  /** For each code, where its length byte is in `bytes`. */
  private readonly offsets: Uint16Array;

  private constructor(
    /** For each symbol in code order: one length byte, then its bytes. */
    readonly bytes: Buffer,
    symbols: readonly Bytes[],
  ) {
    this.parser = new Parser(symbols);
    this.offsets = new Uint16Array(symbols.length);
    for (let code = 1; code < symbols.length; code++)
      this.offsets[code] = this.offsets[code - 1] + 1 + bytes[this.offsets[code - 1]];
  }

  static parse(bytes: Buffer): SymbolTable {
    // A copy, because the argument may be a slice of a large or reused network buffer.
    return new SymbolTable(Buffer.from(bytes), symbolsOf(bytes));
  }

  static of(symbols: readonly Bytes[]): SymbolTable {
    return SymbolTable.parse(
      bufferOf(symbols.map((symbol) => String.fromCharCode(symbol.length) + symbol).join('')),
    );
  }

  /** Writes at most 2 * (end - start) bytes to a target that does not overlap them. Returns where they end. */
  encode(source: Buffer, start: number, end: number, target: Buffer, at: number): number {
    const { parser } = this;
    const { lengths } = parser;
    let written = at;
    for (let from = start; from < end; from += MAX_PARSE_LENGTH) {
      let left = Math.min(end - from, MAX_PARSE_LENGTH);
      written += parser.parse(source, from, from + left);
      for (let out = written; left > 0; ) {
        const symbol = choices[left];
        if (symbol === NO_SYMBOL) {
          target[--out] = source[from + --left];
          target[--out] = ESCAPE_CODE;
        } else {
          target[--out] = symbol;
          left -= lengths[symbol];
        }
      }
    }
    return written;
  }

  /** Whether the first `length` codes stand for just these bytes of `source`. It reads the stored table, as Lua does. */
  decodesTo(codes: Buffer, length: number, source: Buffer, start: number, end: number): boolean {
    const { bytes, offsets } = this;
    let position = start;
    for (let at = 0; at < length; at++) {
      const code = codes[at];
      if (code === ESCAPE_CODE) {
        if (++at === length || source[position++] !== codes[at]) return false;
      } else {
        if (code >= offsets.length) return false;
        const first = offsets[code] + 1;
        for (let from = first, to = first + bytes[first - 1]; from < to; from++)
          if (source[position++] !== bytes[from]) return false;
      }
    }
    return position === end;
  }

  /** The length of a value's codes. */
  sizeOf(value: Buffer): number {
    let size = 0;
    for (let from = 0; from < value.length; from += MAX_PARSE_LENGTH)
      size += this.parser.parse(value, from, Math.min(from + MAX_PARSE_LENGTH, value.length));
    return size;
  }
}
