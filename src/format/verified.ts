// The gate for all that the proxy encodes. The engine cannot afford to decode what it is handed, and deletes the
// old form on the proxy's word. So nothing is handed over until it has been decoded here and found to be the same.
import { NO_BYTES } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { stats } from '../common/stats.js';
import type { Coding } from './codings/coding.js';
import { MAX_VALUE_BYTES } from './fields.js';
import type { Items } from './items.js';
import { SymbolTable } from './symbols/symbol-table.js';

declare const isVerified: unique symbol;
/** Encoded bytes that are known to decode to what they stand for. The engine's calls take no others. */
export type VerifiedBytes = Buffer & { readonly [isVerified]: true };

/** At worst, every byte of a value is escaped. */
const symbolCodes = Buffer.alloc(2 * MAX_VALUE_BYTES);

function areSameInOrder(a: Items, b: Items): boolean {
  for (let index = 0; index < a.count; index++) {
    const start = a.startOf(index);
    const other = b.startOf(index);
    const length = a.endOf(index) - start;
    if (b.endOf(index) - other !== length) return false;
    // A call of Buffer.compare costs as much as a few dozen rounds of this loop.
    if (length > 64) {
      if (a.buffer.compare(b.buffer, other, other + length, start, start + length) !== 0) return false;
    } else {
      for (let at = 0; at < length; at++) if (a.buffer[start + at] !== b.buffer[other + at]) return false;
    }
  }
  return true;
}

function decodesTo(coding: Coding, body: Buffer, items: Items): boolean {
  let decoded: Items;
  try {
    decoded = coding.decode(body, 0, body.length);
  } catch (error) {
    if (error instanceof Failure) return false;
    throw error;
  }
  if (decoded.count !== items.count) return false;
  if (areSameInOrder(decoded, items)) return true;
  if (coding.type !== 'set') return false;
  // A set of integers comes back in ascending order. Its members are distinct, so each must be struck off once.
  const members = new Set(items.words);
  return decoded.words.every((member) => members.delete(member));
}

/** The first `length` bytes of `buffer`. There is one instance, so that a client's write allocates nothing. */
export class Verified {
  private static readonly latest = new Verified();
  private bytes = NO_BYTES;
  private size = 0;

  private constructor() {}

  /**
   * Encodes the items, decodes the result and compares. It is unset if they differ, and the value must then stay as
   * it is. It is valid until the next call. Symbols take one item of up to MAX_VALUE_BYTES.
   */
  static encode(coder: Coding | SymbolTable, items: Items): Verified | undefined {
    const latest = Verified.latest;
    let isSame: boolean;
    if (coder instanceof SymbolTable) {
      const start = items.startOf(0);
      const end = items.endOf(0);
      latest.bytes = symbolCodes;
      latest.size = coder.encode(items.buffer, start, end, symbolCodes, 0);
      isSame = coder.decodesTo(symbolCodes, latest.size, items.buffer, start, end);
    } else {
      latest.bytes = coder.encode(items);
      latest.size = latest.bytes.length;
      isSame = decodesTo(coder, latest.bytes, items);
    }
    if (isSame) return latest;
    stats.rejectedEncodings++;
    return undefined;
  }

  get buffer(): Buffer {
    return this.bytes;
  }

  get length(): number {
    return this.size;
  }

  /** The bytes, in a buffer that outlasts the next encoding. */
  keep(): VerifiedBytes {
    const { bytes, size } = this;
    return (bytes === symbolCodes ? Buffer.from(bytes.subarray(0, size)) : bytes) as VerifiedBytes;
  }
}
