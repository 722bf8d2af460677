// The numbers that docs/codings.md fixes. lua/codings/codec.lua has the same.
import { Failure } from '../../common/failure.js';

/** A body that starts with this byte holds its items as they are. */
export const STORED = 0xff;
/** Put before a bit stream that would start with this byte or with STORED. */
export const SHIFTED = 0xfe;

// The symbols of an item. Those below END are single bytes.
export const END = 256;
export const RAW = 257;
export const COPY = 258;
export const DICTIONARY_COPY = 322;
export const NUMBER = 384;
export const PHRASE = 7040;
/** In every code: the symbol follows in a more general code. */
export const ESCAPE = 0xffff;

export const MIN_COPY = 4;
export const BUCKETS = 208;
export const MAX_CODE_BITS = 20;
/** A Rice quotient this large is written as a number. */
export const MAX_QUOTIENT = 12;

// The codes of a coding. Columns 0 and 1 each have a MODE_CODE and a START_CODE.
export const BASE_CODE = 0;
const BASE_DISTANCE_CODE = 1;
export const COUNT_CODE = 2;
export const TEMPLATE_CODE = 3;
export const FIELD_CODE = 4;
export const MODE_CODE = 5;
export const START_CODE = 7;
/** From here, each state has three: for its first symbol, for later ones, and for distances. */
export const STATE_CODES = 9;

/** How a column of integers steps. A mode is 1 + 3 * Rice parameter + one of these, and 0 for other columns. */
export const RISING = 0;
export const FALLING = 1;
export const SIGNED = 2;

/** Columns 0 and 1 take the items in turn. Later ones take the values of a hash's known fields. */
export const FIRST_FIELD_COLUMN = 2;

export const firstCodeOf = (state: number): number => STATE_CODES + 3 * state;
export const laterCodeOf = (code: number): number => code - (code % 3) + 1;
export const distanceCodeOf = (code: number): number => code - (code % 3) + 2;

/** The code that takes over after an ESCAPE, or -1 for the fixed code. */
export function parentOf(code: number): number {
  if (code < STATE_CODES) return -1;
  return code % 3 === 2 ? BASE_DISTANCE_CODE : BASE_CODE;
}

export function fixedBitsOf(symbol: number): number {
  if (symbol < 128) return 8;
  return symbol < NUMBER ? 10 : 18;
}

export const POWERS: Float64Array = Float64Array.from({ length: 64 }, (_, power) => 2 ** power);

export function bitLength(value: number): number {
  return value < 2 ** 32 ? 32 - Math.clz32(value) : 64 - Math.clz32(value / 2 ** 32);
}

/** A number below 2^53 is a bucket, which gives its top three bits, and then its other bits. */
export function bucketOf(value: number): number {
  if (value < 8) return value;
  const shift = bitLength(value) - 3;
  return 4 * shift + ((value / POWERS[shift]) | 0);
}

export function extraBitsOf(bucket: number): number {
  return bucket < 8 ? 0 : (bucket >> 2) - 1;
}

export function damaged(what = 'a packed record'): never {
  throw new Failure(`${what} is damaged`);
}
