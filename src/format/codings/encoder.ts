import { type Bytes, hasAt } from '../../common/bytes.js';
import { Failure } from '../../common/failure.js';
import { Items, MAX_RECORD_BYTES, MAX_RECORD_ITEMS, widthOf } from '../items.js';
import {
  bucketOf,
  COUNT_CODE,
  extraBitsOf,
  FIELD_CODE,
  FIRST_FIELD_COLUMN,
  firstCodeOf,
  MODE_CODE,
  RAW,
  SHIFTED,
  START_CODE,
  STORED,
  TEMPLATE_CODE,
} from './alphabet.js';
import { Scratch } from './bits.js';
import { Decimal } from './decimals.js';
import { ascending, IntegerColumn } from './integers.js';
import { type Model, NO_BASE } from './model.js';
import { output, SymbolWriter, writePlainNumber } from './symbol-writer.js';
import { earlier, TextWriter } from './text-writer.js';

/** Lua takes its time over every coded byte, so a long record that barely shrinks is stored as it is. */
const LONG_RECORD_BYTES = 1024;
const MAX_LONG_RATIO = 7 / 8;
const MIN_RANDOM_BYTES = 128;
const MAX_PROBED_BYTES = 1024;

/** The record, with its items end to end as the decoders see them. */
const record = new Items();
const joined = new Scratch();
const integers = [new IntegerColumn(), new IntegerColumn()];
const decimal = new Decimal();
const seen = new Uint16Array(256);

/** Whether two of its bytes are equal about as rarely as in random or compressed data. */
export function looksRandom(text: Buffer, start: number, end: number): boolean {
  if (end - start < MIN_RANDOM_BYTES) return false;
  const probes = Math.min(end - start, MAX_PROBED_BYTES);
  const stride = (end - start) / probes;
  const most = (1.5 * probes * probes) / 2 / 256;
  seen.fill(0);
  let equal = 0;
  for (let probe = 0; probe < probes && equal < most; probe++) {
    equal += seen[text[start + Math.floor(probe * stride)]]++;
  }
  return equal < most;
}

function join(items: Items): void {
  joined.reset();
  for (let index = 0; index < items.count; index++) {
    record.bounds[2 * index] = joined.length;
    joined.append(items.buffer, items.startOf(index), items.endOf(index) - items.startOf(index));
    record.bounds[2 * index + 1] = joined.length;
  }
  record.buffer = joined.bytes;
  record.count = items.count;
}

function writeStored(withLengths: boolean): void {
  output.reset();
  output.push(STORED);
  for (let index = 0; index < record.count; index++) {
    const length = record.endOf(index) - record.startOf(index);
    if (withLengths) {
      for (let shift = 21; shift > 0; shift -= 7) if (length >> shift) output.push(128 | (length >> shift));
      output.push(length & 127);
    }
    output.append(record.buffer, record.startOf(index), length);
  }
}

export class Encoder {
  readonly writer: SymbolWriter;
  private readonly text: TextWriter;
  private readonly bases: Float64Array;
  private readonly columns = new Map<Bytes, number>();
  private readonly templates: Buffer[] = [];

  constructor(private readonly model: Model) {
    this.writer = new SymbolWriter(model);
    this.text = new TextWriter(model, this.writer);
    this.bases = new Float64Array(model.columns).map((_, column) => model.baseOf(column));
    for (let column = FIRST_FIELD_COLUMN; column < model.columns; column++) {
      const place = model.namePlace(column);
      this.columns.set(model.dictionary.toString('latin1', place >> 8, (place >> 8) + (place & 255)), column);
    }
    for (let template = 1; template <= model.templates; template++) {
      const at = model.templateAt(template);
      this.templates.push(model.bytes.subarray(at + 1, at + 1 + model.bytes[at]));
    }
  }

  encode(items: Items): Buffer {
    const { type } = this.model;
    const whole = type === 'string' ? items.count === 1 : items.count % widthOf(type) === 0;
    if (!whole || items.count > MAX_RECORD_ITEMS) {
      throw new Failure(`a record cannot hold a ${type} of ${items.count} items`);
    }
    join(type === 'set' ? ascending(items) : items);
    if (joined.length > MAX_RECORD_BYTES) throw new Failure(`a record cannot hold ${joined.length} bytes`);
    earlier.open(joined.bytes, joined.length);
    output.reset();
    output.push(SHIFTED);
    if (type === 'string') this.writeItem(0, 0);
    else if (type === 'hash') this.writeHash();
    else this.writeRows();
    output.align();
    let start = output.bytes[1] >= SHIFTED ? 0 : 1;
    const stored = joined.length + (type === 'string' ? 0 : record.count);
    if (output.length - start > (stored > LONG_RECORD_BYTES ? stored * MAX_LONG_RATIO : stored)) {
      writeStored(type !== 'string');
      start = 0;
    }
    return output.copyFrom(start);
  }

  private writeItem(column: number, index: number): void {
    const { buffer } = record;
    const start = record.startOf(index);
    const end = record.endOf(index);
    const base = this.bases[column];
    if (base !== NO_BASE && decimal.read(buffer, start, end)) {
      const size = Math.abs(decimal.offsetFrom(base));
      this.writer.symbol(firstCodeOf(column), decimal.symbolFrom(base));
      output.write(size, extraBitsOf(bucketOf(size)));
    } else if (looksRandom(buffer, start, end)) {
      this.writer.symbol(firstCodeOf(column), RAW);
      writePlainNumber(end - start);
      output.align();
      output.append(buffer, start, end - start);
    } else this.text.write(column, buffer, start, end);
  }

  private writeRows(): void {
    const width = widthOf(this.model.type);
    const rows = record.count / width;
    this.writer.number(COUNT_CODE, rows);
    for (let column = 0; column < width; column++) {
      integers[column].read(record, column, width);
      this.writer.symbol(MODE_CODE + column, integers[column].mode);
    }
    for (let index = 0; index < record.count; index++) {
      const column = index % width;
      const { mode, values } = integers[column];
      if (mode === 0) this.writeItem(column, index);
      else if (index >= width) integers[column].writeStep((index - column) / width);
      else this.writer.number(START_CODE + column, values[0] < 0 ? -2 * values[0] - 1 : 2 * values[0]);
    }
  }

  private writeHash(): void {
    const template = this.templates.findIndex((columns) => this.fits(columns));
    if (template >= 0) {
      const columns = this.templates[template];
      this.writer.symbol(TEMPLATE_CODE, template + 1);
      for (let field = 0; field < columns.length; field++) this.writeItem(columns[field], 2 * field + 1);
      return;
    }
    const columns = Array.from(
      { length: this.columns.size > 0 ? record.count / 2 : 0 },
      (_, field) => this.columns.get(record.word(2 * field)) ?? 0,
    );
    if (!columns.some((column) => column > 0)) {
      this.writer.symbol(TEMPLATE_CODE, 0);
      this.writeRows();
      return;
    }
    this.writer.symbol(TEMPLATE_CODE, this.templates.length + 1);
    this.writer.number(COUNT_CODE, columns.length);
    columns.forEach((column, field) => {
      this.writer.symbol(FIELD_CODE, column);
      if (column === 0) this.writeItem(0, 2 * field);
      this.writeItem(column || 1, 2 * field + 1);
    });
  }

  private fits(columns: Buffer): boolean {
    if (2 * columns.length !== record.count) return false;
    for (let field = 0; field < columns.length; field++) {
      const place = this.model.namePlace(columns[field]);
      const start = record.startOf(2 * field);
      if (record.endOf(2 * field) - start !== (place & 255)) return false;
      if (!hasAt(record.buffer, start, this.model.dictionary, place >> 8, (place >> 8) + (place & 255))) {
        return false;
      }
    }
    return true;
  }
}
