// Python's pickle, protocol 4, as Django's cache and sessions write it.
import { type Bytes, bytesOfText } from '../../src/common/bytes.js';

export type Picklable = string | number | boolean | null | Picklable[] | { [name: string]: Picklable };

const MEMOIZE = '\x94';

function unsigned(value: number, width: number): Bytes {
  const buffer = Buffer.alloc(8);
  buffer.writeBigUInt64LE(BigInt(value));
  return buffer.toString('latin1', 0, width);
}

function numberOf(value: number): Bytes {
  if (Number.isInteger(value) && value >= 0 && value < 2 ** 31)
    return value < 256
      ? `K${unsigned(value, 1)}`
      : value < 65_536
        ? `M${unsigned(value, 2)}`
        : `J${unsigned(value, 4)}`;
  const buffer = Buffer.alloc(8);
  buffer.writeDoubleBE(value);
  return `G${buffer.toString('latin1')}`;
}

export function pickle(root: Picklable): Bytes {
  /** A dict's key is one object wherever it occurs, so Python writes it once and then refers to it. */
  const placesOfKeys = new Map<string, number>();
  let memoized = 0;
  function remembered(opening: Bytes): Bytes {
    memoized++;
    return opening + MEMOIZE;
  }
  function keyOf(name: string): Bytes {
    const place = placesOfKeys.get(name);
    if (place !== undefined) return place < 256 ? `h${unsigned(place, 1)}` : `j${unsigned(place, 4)}`;
    placesOfKeys.set(name, memoized);
    return bodyOf(name);
  }
  function bodyOf(value: Picklable): Bytes {
    if (value === null) return 'N';
    if (typeof value === 'boolean') return value ? '\x88' : '\x89';
    if (typeof value === 'number') return numberOf(value);
    if (typeof value === 'string') {
      const text = bytesOfText(value);
      return remembered(
        (text.length < 256 ? `\x8c${unsigned(text.length, 1)}` : `X${unsigned(text.length, 4)}`) + text,
      );
    }
    if (Array.isArray(value)) return `${remembered(']')}(${value.map(bodyOf).join('')}e`;
    const opening = remembered('}');
    return `${opening}(${Object.entries(value)
      .map(([name, item]) => keyOf(name) + bodyOf(item))
      .join('')}u`;
  }
  const frame = `${bodyOf(root)}.`;
  return `\x80\x04\x95${unsigned(frame.length, 8)}${frame}`;
}
