// The twin of lua/codings/codec.lua.
import { Items, MAX_RECORD_BYTES, MAX_RECORD_ITEMS, widthOf } from '../items.js';
import {
  BASE_CODE,
  BUCKETS,
  COPY,
  COUNT_CODE,
  DICTIONARY_COPY,
  damaged,
  distanceCodeOf,
  END,
  ESCAPE,
  extraBitsOf,
  FALLING,
  FIELD_CODE,
  firstCodeOf,
  laterCodeOf,
  MAX_CODE_BITS,
  MAX_QUOTIENT,
  MIN_COPY,
  MODE_CODE,
  NUMBER,
  PHRASE,
  POWERS,
  parentOf,
  RAW,
  SHIFTED,
  SIGNED,
  START_CODE,
  STORED,
  TEMPLATE_CODE,
} from './alphabet.js';
import { BitReader, Scratch } from './bits.js';
import { MAX_DECIMAL_BYTES, MAX_DIGITS, printDecimal } from './decimals.js';
import type { Model } from './model.js';

const input = new BitReader();
const output = new Scratch();
const items = new Items();
/** The mode and the latest integer of columns 0 and 1. */
const modes = new Int32Array(2);
const latest = new Float64Array(2);

/** A code is its number of rows, each row's length and count, and then the symbols. */
function readInCode(bytes: Buffer, at: number): number {
  const window = input.peek(MAX_CODE_BITS);
  const symbolsAt = at + 1 + 3 * bytes[at];
  let passed = 0;
  let low = 0;
  for (let row = at + 1; row < symbolsAt; row += 3) {
    const spare = MAX_CODE_BITS - bytes[row];
    const count = (bytes[row + 1] << 8) | bytes[row + 2];
    const high = low + (count << spare);
    if (window < high) {
      const symbolAt = symbolsAt + 2 * (passed + ((window - low) >> spare));
      input.skip(bytes[row] || damaged());
      return (bytes[symbolAt] << 8) | bytes[symbolAt + 1];
    }
    low = high;
    passed += count;
  }
  return damaged();
}

function readSymbol(model: Model, code: number): number {
  for (; code >= BASE_CODE; code = parentOf(code)) {
    const at = model.codeAt(code);
    const symbol = at === 0 ? ESCAPE : readInCode(model.bytes, at);
    if (symbol !== ESCAPE) return symbol;
  }
  if (input.read(1) === 0) return input.read(7);
  return input.read(1) === 0 ? 128 + input.read(8) : input.read(16);
}

function readInBucket(bucket: number): number {
  if (bucket < 8) return bucket;
  if (bucket >= BUCKETS) damaged();
  const extra = extraBitsOf(bucket);
  return (4 + (bucket & 3)) * POWERS[extra] + input.read(extra);
}

function appendDictionary(model: Model, offset: number, length: number): void {
  if (offset + length > model.dictionary.length || output.length > MAX_RECORD_BYTES) damaged();
  output.appendWords(model.dictionaryView, offset, length);
}

function appendDecimal(digits: number, scale: number): void {
  if (!(Math.abs(digits) < MAX_DIGITS)) damaged();
  output.length = printDecimal(output.reserve(MAX_DECIMAL_BYTES), output.length, digits, scale);
}

function appendRaw(length: number): void {
  if (output.length + length > MAX_RECORD_BYTES) damaged();
  output.append(input.bytes, input.take(length), length);
}

function endItem(): void {
  const { bounds, count } = items;
  if (count === MAX_RECORD_ITEMS || output.length > MAX_RECORD_BYTES) damaged();
  bounds[2 * count] = count === 0 ? 0 : bounds[2 * count - 1];
  bounds[2 * count + 1] = output.length;
  items.count++;
}

function readItem(model: Model, column: number): void {
  let code = firstCodeOf(column);
  for (let open = true; open; ) {
    const symbol = readSymbol(model, code);
    code = laterCodeOf(code);
    if (symbol >= PHRASE) {
      if (symbol >= model.phrasesEnd) damaged();
      const place = model.phrasePlace(symbol);
      appendDictionary(model, place >> 8, place & 255);
      if (symbol < model.anchorsEnd) code = model.codeAfter(symbol);
      open = symbol < model.openEnd;
    } else if (symbol < END) {
      output.push(symbol);
    } else if (symbol >= NUMBER) {
      const form = ((symbol - NUMBER) / BUCKETS) | 0;
      const offset = readInBucket((symbol - NUMBER) % BUCKETS) * (form & 1 ? -1 : 1);
      appendDecimal(form < 2 ? model.baseOf(column) + offset : offset, form >> 1);
      open = false;
    } else if (symbol >= DICTIONARY_COPY) {
      const length = MIN_COPY + readInBucket(symbol - DICTIONARY_COPY);
      appendDictionary(model, input.read(model.offsetBits), length);
    } else if (symbol >= COPY) {
      const length = MIN_COPY + readInBucket(symbol - COPY);
      const distance = 1 + readInBucket(readSymbol(model, distanceCodeOf(code)));
      if (distance > output.length || output.length + length > MAX_RECORD_BYTES) damaged();
      output.repeat(distance, length);
    } else {
      if (symbol === RAW) appendRaw(readInBucket(input.read(8)));
      open = false;
    }
  }
  endItem();
}

function readStep(mode: number): number {
  const shift = ((mode - 1) / 3) | 0;
  const direction = (mode - 1) % 3;
  if (shift > 52) damaged();
  const quotient = Math.clz32(~(input.peek(MAX_QUOTIENT) << (32 - MAX_QUOTIENT)));
  input.skip(Math.min(quotient + 1, MAX_QUOTIENT));
  const size =
    quotient < MAX_QUOTIENT ? quotient * POWERS[shift] + input.read(shift) : readInBucket(input.read(8));
  return direction === FALLING || (direction === SIGNED && input.read(1) === 1) ? -size : size;
}

/** Returns whether it has left some. */
function readRows(model: Model, enough: number): boolean {
  const width = widthOf(model.type);
  const rows = readInBucket(readSymbol(model, COUNT_CODE));
  for (let column = 0; column < width; column++) modes[column] = readSymbol(model, MODE_CODE + column);
  for (let row = 0; row < rows && row < enough; row++) {
    for (let column = 0; column < width; column++) {
      if (modes[column] === 0) {
        readItem(model, column);
        continue;
      }
      if (row > 0) latest[column] += readStep(modes[column]);
      else {
        const start = readInBucket(readSymbol(model, START_CODE + column));
        latest[column] = start % 2 === 1 ? -(start + 1) / 2 : start / 2;
      }
      appendDecimal(latest[column], 0);
      endItem();
    }
  }
  return rows > enough;
}

function readField(model: Model, column: number): void {
  if (!(column < model.columns)) damaged();
  if (column === 0) readItem(model, 0);
  else {
    const place = model.namePlace(column);
    appendDictionary(model, place >> 8, place & 255);
    endItem();
  }
  readItem(model, column || 1);
}

/** Template 0 is rows, and the one after the last is fields that each name their column. */
function readHash(model: Model): void {
  const template = readSymbol(model, TEMPLATE_CODE);
  if (template === 0) readRows(model, MAX_RECORD_ITEMS);
  else if (template > model.templates) {
    const fields = readInBucket(readSymbol(model, COUNT_CODE));
    for (let field = 0; field < fields; field++) readField(model, readSymbol(model, FIELD_CODE));
  } else {
    const at = model.templateAt(template);
    for (let field = 1; field <= model.bytes[at]; field++) readField(model, model.bytes[at + field]);
  }
}

function readStored(): void {
  while (!input.done) {
    let length = 0;
    for (let byte = 128; byte >= 128; ) {
      byte = input.read(8);
      length = length * 128 + (byte & 127);
    }
    appendRaw(length);
    endItem();
  }
}

export function decodeBody(
  model: Model,
  buffer: Buffer,
  start: number,
  end: number,
  enoughRows: number,
): Items {
  if (start >= end || end > buffer.length) damaged();
  const { type } = model;
  input.open(buffer, buffer[start] >= SHIFTED ? start + 1 : start, end);
  output.reset();
  items.count = 0;
  let isPart = false;
  if (buffer[start] !== STORED) {
    if (type === 'string') readItem(model, 0);
    else if (type === 'hash') readHash(model);
    else isPart = readRows(model, enoughRows);
  } else if (type === 'string') {
    appendRaw(end - start - 1);
    endItem();
  } else readStored();
  if (!(isPart || input.done) || items.count % widthOf(type) !== 0) damaged();
  items.buffer = output.bytes;
  return items;
}
