import { hash } from 'node:crypto';
import type { Bytes } from '../common/bytes.js';
import { Coding } from './codings/coding.js';
import { Items } from './items.js';
import { SymbolTable, symbolsOf } from './symbols/symbol-table.js';

const ID_LENGTH = 16;
/** No symbol is empty, so a table that starts with this holds a coding. */
const CODING_MARK = 0;

/** What a store codes its values with: symbols, which Lua decodes quickly, or a coding, which suits long values. */
export class ValueTable {
  /** The first 16 hex digits of the SHA-1 of `bytes`. */
  readonly id: Bytes;

  private constructor(
    readonly bytes: Buffer,
    readonly coder: SymbolTable | Coding,
  ) {
    this.id = hash('sha1', bytes).slice(0, ID_LENGTH);
  }

  static of(coder: SymbolTable | Coding): ValueTable {
    const bytes =
      coder instanceof Coding ? Buffer.concat([Buffer.of(CODING_MARK), coder.bytes]) : coder.bytes;
    return new ValueTable(bytes, coder);
  }

  static parse(bytes: Buffer): ValueTable {
    return ValueTable.of(codingIn(bytes) ?? SymbolTable.parse(bytes));
  }

  /** The length of a value's codes. */
  sizeOf(value: Buffer): number {
    const { coder } = this;
    return coder instanceof Coding
      ? coder.sizeOf(new Items(value, [0, value.length], 1))
      : coder.sizeOf(value);
  }

  /** All that it holds of the values that it was trained on. */
  get pieces(): Bytes[] {
    return this.coder instanceof Coding ? this.coder.pieces : symbolsOf(this.bytes);
  }
}

/** The coding of a stored table, unless that has symbols. */
export function codingIn(bytes: Buffer): Coding | undefined {
  return bytes[0] === CODING_MARK ? Coding.parse(bytes.subarray(1)) : undefined;
}
