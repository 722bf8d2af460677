// Huffman codes from counts. A symbol stays out of a code, and escapes, unless its entry pays for itself.
import { ESCAPE, fixedBitsOf, MAX_CODE_BITS, parentOf, STATE_CODES } from './alphabet.js';
import type { IntMap } from './int-map.js';

/** A symbol's entry in a code takes 16 bits. It must seem to save this many, as a sample overstates what it saves. */
const ENTRY_BITS = 24;
const CODE_OVERHEAD_BITS = 200;
/** Taken off each count, since a sample has its own symbols more often than the data that it stands for has. */
const UNSEEN_DISCOUNT = 0.8;
/** Data drifts, so an escape is never priced as rarer than this. */
const MIN_ESCAPE_SHARE = 1 / 256;

type Counts = Map<number, number>;

const sum = (values: Iterable<number>): number => [...values].reduce((total, value) => total + value, 0);

function addTo(counts: Counts, symbol: number, count: number): void {
  counts.set(symbol, (counts.get(symbol) ?? 0) + count);
}

/** The lengths of a Huffman code for two or more weights in ascending order. */
function lengthsOf(weights: number[]): number[] {
  const leaves = weights.length;
  const nodes = [...weights];
  const parents = new Int32Array(2 * leaves);
  let leaf = 0;
  let inner = leaves;
  const lightest = (): number => {
    const node = leaf < leaves && (inner === nodes.length || nodes[leaf] <= nodes[inner]) ? leaf++ : inner++;
    parents[node] = nodes.length;
    return nodes[node];
  };
  while (nodes.length < 2 * leaves - 1) nodes.push(lightest() + lightest());
  const depths = nodes.fill(0);
  for (let node = nodes.length - 2; node >= 0; node--) depths[node] = depths[parents[node]] + 1;
  if (depths[0] <= MAX_CODE_BITS) return depths.slice(0, leaves);
  return lengthsOf(weights.map((weight) => weight / 2 + 1));
}

function writeCode(counts: Counts): Buffer {
  const entries = [...counts].sort((a, b) => a[1] - b[1] || a[0] - b[0]);
  const rows: number[][] = Array.from({ length: MAX_CODE_BITS + 1 }, () => []);
  lengthsOf(entries.map(([, count]) => count)).forEach((length, index) => {
    rows[length].push(entries[index][0]);
  });
  const pair = (value: number): number[] => [value >> 8, value & 255];
  const heads = rows.flatMap((row, length) => (row.length > 0 ? [length, ...pair(row.length)] : []));
  return Buffer.from([heads.length / 3, ...heads, ...rows.flat().flatMap(pair)]);
}

/**
 * Chooses the symbols that get an entry in one code, and returns their counts with that of ESCAPE for all others.
 * It is unset if the code would not pay for its bytes. `escaped` gives the bits that a symbol takes without an entry.
 */
function choose(counts: Counts, scale: number, escaped: (symbol: number) => number): Counts | undefined {
  const total = sum(counts.values());
  const chosen: Counts = new Map();
  // Symbols that the sample has only once show how often the data will have symbols that the sample lacks.
  const unseen = Math.max(0, 1 - 1 / scale);
  let escapes = 0;
  for (const count of counts.values()) if (count === 1) escapes += unseen;
  const escapeBits = Math.log2(total / (escapes + total / 16));
  let saved = 0;
  for (const [symbol, count] of counts) {
    const gain = escaped(symbol) - Math.max(1, Math.log2(total / count));
    const uses = count - unseen * UNSEEN_DISCOUNT;
    if (uses * scale * (gain + escapeBits) > ENTRY_BITS) {
      chosen.set(symbol, uses);
      saved += uses * gain - ENTRY_BITS / scale;
    } else if (count > 1) escapes += count;
    else escapes += 1 - unseen;
  }
  escapes = Math.max(escapes, total * MIN_ESCAPE_SHARE);
  saved -= escapes * Math.max(1, Math.log2(total / escapes));
  return saved * scale > CODE_OVERHEAD_BITS ? chosen.set(ESCAPE, escapes) : undefined;
}

/** `scale` is how many keys each counted one stands for. */
export function trainCodes(counted: IntMap, scale: number): (Buffer | undefined)[] {
  const all: Counts[] = Array.from({ length: STATE_CODES }, () => new Map());
  const overall: Counts[] = [new Map(), new Map()];
  counted.visitAll((key, count) => {
    const code = key >>> 16;
    all[code] ??= new Map();
    all[code].set(key & 0xffff, count);
    if (code >= STATE_CODES) addTo(overall[parentOf(code)], key & 0xffff, count);
  });
  const totals = overall.map((counts) => sum(counts.values()));
  const codes: (Buffer | undefined)[] = [];
  // The states' codes come first, because what escapes from them is what the base codes must be trained on.
  for (let code = all.length - 1; code >= 0; code--) {
    if (!all[code]) continue;
    const parent = parentOf(code);
    const chosen = choose(all[code], scale, (symbol) =>
      parent < 0 ? fixedBitsOf(symbol) : Math.log2(totals[parent] / (overall[parent].get(symbol) ?? 1)),
    );
    codes[code] = chosen && writeCode(chosen);
    if (parent < 0) continue;
    for (const [symbol, count] of all[code])
      addTo(all[parent], symbol, chosen?.has(symbol) ? count / 64 : count);
  }
  return codes;
}

/** Codes for the first pass over the sample, before anything is counted: one base code, from guessed uses. */
export function firstCodes(uses: Counts): Buffer[] {
  return [writeCode(new Map(uses).set(ESCAPE, 1))];
}
