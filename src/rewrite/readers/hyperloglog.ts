// PFCOUNT, by the estimator of Ertl's "New cardinality estimation algorithms for HyperLogLog sketches".
import { integer } from '../../resp/values.js';
import { Rejection, WRONG_TYPE } from './reader.js';
import type { Value, ValueReader } from './value.js';

const REGISTERS = 16_384;
/** A register holds 0, or a run of up to this many zero bits plus one. */
const HASH_BITS = 50;
const HEADER_BYTES = 16;
const [DENSE, SPARSE] = [0, 1];
const DENSE_BYTES = HEADER_BYTES + (6 * REGISTERS) / 8;
const ALPHA = 0.7213475204444817;

function sketchOf({ type, items }: Value): Buffer {
  if (type !== 'string') throw new Rejection(WRONG_TYPE);
  const bytes = items.slice(0);
  const hasHeader = bytes.length >= HEADER_BYTES && bytes.toString('latin1', 0, 4) === 'HYLL';
  if (hasHeader && (bytes[4] === SPARSE || (bytes[4] === DENSE && bytes.length === DENSE_BYTES)))
    return bytes;
  throw new Rejection('WRONGTYPE Key is not a valid HyperLogLog string value.');
}

/** Raises each register to the sketch's. */
function merge(registers: Uint8Array, sketch: Buffer): void {
  let next = 0;
  const raise = (value: number, count: number): void => {
    for (const end = next + count; next < end; next++) if (value > registers[next]) registers[next] = value;
  };
  if (sketch[4] === DENSE) {
    for (let at = HEADER_BYTES; at < sketch.length; at += 3)
      for (let shift = 0; shift < 24; shift += 6) raise((sketch.readUIntLE(at, 3) >> shift) & 63, 1);
    return;
  }
  for (let at = HEADER_BYTES; at < sketch.length; at++) {
    const code = sketch[at];
    if (code >= 128) raise(((code >> 2) & 31) + 1, (code & 3) + 1);
    else next += 1 + (code >= 64 ? ((code & 63) << 8) | sketch[++at] : code);
  }
  if (next !== REGISTERS) throw new Rejection('INVALIDOBJ Corrupted HLL object detected');
}

/** The correction for the share of registers that are still 0. */
function sigma(share: number): number {
  if (share === 1) return Infinity;
  for (let [x, y, sum] = [share, 1, share]; ; y *= 2) {
    x *= x;
    if (sum + x * y === sum) return sum;
    sum += x * y;
  }
}

/** The correction for the share of registers that are not yet at their largest. */
function tau(share: number): number {
  if (share === 0 || share === 1) return 0;
  for (let [x, y, sum] = [share, 0.5, 1 - share]; ; y /= 2) {
    x = Math.sqrt(x);
    if (sum - (1 - x) ** 2 * y === sum) return sum / 3;
    sum -= (1 - x) ** 2 * y;
  }
}

function estimate(registers: Uint8Array): bigint {
  const counts = new Uint32Array(64);
  for (const value of registers) counts[value]++;
  let sum = REGISTERS * tau((REGISTERS - counts[HASH_BITS + 1]) / REGISTERS);
  for (let value = HASH_BITS; value >= 1; value--) sum = (sum + counts[value]) / 2;
  sum += REGISTERS * sigma(counts[0] / REGISTERS);
  return BigInt(Math.round(Math.min((ALPHA * REGISTERS * REGISTERS) / sum, 2 ** 63)));
}

export const pfcount: ValueReader = {
  types: ['string'],
  wants: 'hyperloglog',
  hasOnlyNames: true,
  // Redis stores the count of one key in its header, where GET shows it.
  prefersPlain: (frame) => frame.count === 2,
  answer(values) {
    const registers = new Uint8Array(REGISTERS);
    for (const value of values) {
      if (!value) continue;
      const sketch = sketchOf(value);
      // The header has the last count, and its top bit says that it is out of date.
      if (values.length === 1 && sketch[15] < 128) return integer(String(sketch.readBigInt64LE(8)));
      merge(registers, sketch);
    }
    return integer(String(BigInt.asIntN(64, estimate(registers))));
  },
};
