import {
  BASE_CODE,
  bucketOf,
  damaged,
  ESCAPE,
  extraBitsOf,
  fixedBitsOf,
  MAX_CODE_BITS,
  NUMBER,
  parentOf,
} from './alphabet.js';
import { BitWriter } from './bits.js';
import { IntMap, pairKey } from './int-map.js';
import type { Model } from './model.js';

export const output = new BitWriter();

/** Writes symbols to `output` in a model's codes, and prices them. */
export class SymbolWriter {
  /** While training: how often each code was asked for each symbol. */
  counts: IntMap | undefined;
  /** By code and symbol: the symbol's bit pattern times 32, plus its length in bits. */
  private readonly entries = new IntMap();
  private readonly escapes: Int32Array;
  private readonly basePrices: Uint8Array;

  constructor(model: Model) {
    const { bytes } = model;
    this.escapes = new Int32Array(model.codes);
    for (let code = 0; code < model.codes; code++) {
      const start = model.codeAt(code);
      if (start === 0) continue;
      const symbolsAt = start + 1 + 3 * bytes[start];
      for (let row = start + 1, at = symbolsAt, next = 0; row < symbolsAt; row += 3) {
        const spare = MAX_CODE_BITS - bytes[row];
        for (const end = at + 2 * bytes.readUInt16BE(row + 1); at < end; at += 2) {
          this.entries.set(pairKey(code, bytes.readUInt16BE(at)), 32 * (next >> spare) + bytes[row]);
          next += 1 << spare;
        }
      }
      this.escapes[code] = this.entries.get(pairKey(code, ESCAPE)) || damaged('a coding');
    }
    this.basePrices = new Uint8Array(model.phrasesEnd).map((_, symbol) => this.price(BASE_CODE, symbol));
  }

  /** The bits of a symbol that the code itself has, else zero. */
  ownPrice(code: number, symbol: number): number {
    return this.escapes[code] === 0 ? 0 : this.entries.get(pairKey(code, symbol)) & 31;
  }

  /** The bits of a symbol that a state's code lacks. */
  escapedPrice(code: number, symbol: number): number {
    return (this.escapes[code] & 31) + this.basePrices[symbol];
  }

  price(code: number, symbol: number): number {
    if (code < BASE_CODE) return fixedBitsOf(symbol);
    return this.ownPrice(code, symbol) || (this.escapes[code] & 31) + this.price(parentOf(code), symbol);
  }

  symbol(code: number, symbol: number): void {
    this.counts?.set(pairKey(code, symbol), this.counts.get(pairKey(code, symbol)) + 1);
    for (; code >= BASE_CODE; code = parentOf(code)) {
      if (this.escapes[code] === 0) continue;
      const own = this.entries.get(pairKey(code, symbol));
      const entry = own || this.escapes[code];
      output.write(entry >> 5, entry & 31);
      if (own) return;
    }
    if (symbol < 128) output.write(symbol, 8);
    else if (symbol < NUMBER) output.write((2 << 8) | (symbol - 128), 10);
    else output.write((3 << 16) | symbol, 18);
  }

  /** The symbol is `first` + the number's bucket. */
  number(code: number, value: number, first = 0): void {
    const bucket = bucketOf(value);
    this.symbol(code, first + bucket);
    output.write(value, extraBitsOf(bucket));
  }
}

/** A number with its bucket as eight bits. */
export function writePlainNumber(value: number): void {
  const bucket = bucketOf(value);
  output.write(bucket, 8);
  output.write(value, extraBitsOf(bucket));
}
