// Chooses a coding's columns and templates, and picks out the items that are left to code as text.
import type { Bytes } from '../../common/bytes.js';
import type { Items, ValueType } from '../items.js';
import { widthOf } from '../items.js';
import { bucketOf, extraBitsOf, FIRST_FIELD_COLUMN } from './alphabet.js';
import { Decimal } from './decimals.js';
import { looksRandom } from './encoder.js';
import { IntegerColumn } from './integers.js';
import { type Column, MAX_COLUMNS, MAX_PHRASE_LENGTH, NO_BASE } from './model.js';
import type { Texts } from './train-phrases.js';

const MAX_TEMPLATES = 64;
const MAX_NAME_BYTES = 8192;
const MAX_COUNTED_NAMES = 50_000;
const MAX_WEIGHED_NUMBERS = 4000;
/** About what a column with its codes takes. */
const COLUMN_BYTES = 80;

const decimal = new Decimal();

function countOf<T>(values: Iterable<T>): [T, number][] {
  const counts = new Map<T, number>();
  for (const value of values) {
    const known = counts.get(value);
    if (known || counts.size < MAX_COUNTED_NAMES) counts.set(value, (known ?? 0) + 1);
  }
  return [...counts].sort((a, b) => b[1] - a[1]);
}

function* fieldsOf(hashes: Items[]): Iterable<Bytes> {
  for (const hash of hashes) for (let index = 0; index < hash.count; index += 2) yield hash.word(index);
}

/** The field names that get a column of their own. Where names are data, such as ids, none is common enough for one. */
function chooseFields(hashes: Items[], scale: number): Bytes[] {
  let room = MAX_NAME_BYTES;
  const fields = countOf(fieldsOf(hashes))
    .filter(([name, count]) => {
      const pays = (count - 1) * scale * 2 > COLUMN_BYTES + name.length && count > hashes.length / 200;
      if (!pays || name.length > Math.min(room, MAX_PHRASE_LENGTH)) return false;
      room -= name.length;
      return true;
    })
    .slice(0, MAX_COLUMNS - FIRST_FIELD_COLUMN);
  const covered = fields.reduce((total, [, count]) => total + count, 0);
  const all = hashes.reduce((total, { count }) => total + count / 2, 0);
  const common = covered > all / 2 ? fields : fields.filter(([, count]) => count > hashes.length / 4);
  return common.map(([name]) => name);
}

/**
 * The base from which a column's numbers are counted, or NO_BASE if they repeat so much that phrases are smaller.
 * It is zero or one of the numbers, which `Model.pieces` relies on.
 */
function chooseBase(numbers: Buffer[], uses: number): number {
  const scale = uses / numbers.length;
  // The bits for some values, if the common ones get an entry in a code and the rest are spelled out.
  const price = <T>(values: T[], entryBits: (value: T) => number, rareBits: (value: T) => number): number =>
    countOf(values).reduce((bits, [value, count]) => {
      const listed = count * Math.log2(values.length / count) + entryBits(value) / scale;
      return bits + (count > 1 ? Math.min(listed, count * rareBits(value)) : rareBits(value));
    }, 0);
  const integers = numbers
    .flatMap((text) => (decimal.read(text, 0, text.length) && decimal.scale === 0 ? [decimal.digits] : []))
    .sort((a, b) => a - b);
  let chosen = NO_BASE;
  let least = price(
    numbers.map((text) => text.toString('latin1')),
    (text) => 8 * (text.length + 6),
    (text) => 4 * text.length + 4,
  );
  for (const base of [0, integers[integers.length >> 6] ?? 0]) {
    let bits = 0;
    const symbols = numbers.map((text) => {
      decimal.read(text, 0, text.length);
      bits += extraBitsOf(bucketOf(Math.abs(decimal.offsetFrom(base))));
      return decimal.symbolFrom(base);
    });
    bits += price(
      symbols,
      () => 16,
      () => 18,
    );
    if (bits < least) [chosen, least] = [base, bits];
  }
  return chosen;
}

export function trainColumns(
  type: ValueType,
  samples: Items[],
  scale: number,
): { columns: Column[]; templates: number[][]; texts: Texts[] } {
  const names = ['', '', ...(type === 'hash' ? chooseFields(samples, scale) : [])];
  const known = new Map(names.map((name, column) => [name, column] as const).slice(FIRST_FIELD_COLUMN));
  const width = widthOf(type);
  const integers = new IntegerColumn();
  const shapes: Bytes[] = [];
  const numbers = names.map((): Buffer[] => []);
  const numberCounts = names.map(() => 0);
  const room = Math.min(MAX_WEIGHED_NUMBERS, (16 * MAX_WEIGHED_NUMBERS) / names.length);

  // The column of each item, or -1 for one that is a known field's name or in a column of integers.
  const placed = samples.map((items) => {
    const columns = new Int16Array(items.count).map((_, index) => index % width);
    let shape = '';
    for (let index = 0; known.size > 0 && index < items.count; index += 2) {
      const column = known.get(items.word(index));
      if (column === undefined) continue;
      columns[index] = -1;
      columns[index + 1] = column;
      shape += String.fromCharCode(column);
    }
    if (shape !== '' && 2 * shape.length === items.count && shape.length < 256) shapes.push(shape);
    for (let column = 0; type !== 'string' && shape === '' && column < width; column++) {
      integers.read(items, column, width);
      for (let index = column; integers.mode > 0 && index < items.count; index += width) columns[index] = -1;
    }
    columns.forEach((column, index) => {
      if (column < 0 || !decimal.read(items.buffer, items.startOf(index), items.endOf(index))) return;
      if (numberCounts[column]++ < room) numbers[column].push(items.slice(index));
    });
    return columns;
  });

  const columns = names.map((name, column) => ({
    name,
    base: chooseBase(numbers[column], numberCounts[column] * scale),
  }));
  const templates = countOf(shapes)
    .filter(([, count]) => (count - 1) * scale > 8)
    .slice(0, MAX_TEMPLATES)
    .map(([shape]) => [...shape].map((column) => column.charCodeAt(0)));
  const texts = samples.map((items, sample) => {
    const { buffer } = items;
    const bounds: number[] = [];
    placed[sample].forEach((column, index) => {
      const [start, end] = [items.startOf(index), items.endOf(index)];
      if (column < 0 || looksRandom(buffer, start, end)) return;
      if (columns[column].base === NO_BASE || !decimal.read(buffer, start, end)) bounds.push(start, end);
    });
    return { buffer, bounds };
  });
  return { columns, templates, texts };
}
