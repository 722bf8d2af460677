import { type Bytes, bufferOf } from '../../common/bytes.js';
import { Items, MAX_RECORD_ITEMS, type ValueType, widthOf } from '../items.js';
import { COPY, DICTIONARY_COPY, END, PHRASE } from './alphabet.js';
import { Coding } from './coding.js';
import { Encoder } from './encoder.js';
import { IntMap } from './int-map.js';
import { type Dictionary, Model, type Plan, writeModel } from './model.js';
import { firstCodes, trainCodes } from './train-codes.js';
import { trainColumns } from './train-columns.js';
import { trainPhrases, type UsedPhrase } from './train-phrases.js';

/** With Redis's header it fits an allocation of 128 KB. A coding with no codes is always smaller. */
const MAX_CODING_BYTES = 2 ** 17 - 64;
const MAX_SAMPLE_BYTES = 4 * 2 ** 20;
const MAX_SAMPLES = 20_000;
/** Of a longer value only the start is read, so that many keys have a say. */
const MAX_BYTES_PER_SAMPLE = 2 ** 15;
const MAX_ANCHORS = 1000;
const MIN_ANCHOR_USES = 40;
const MIN_ANCHOR_LENGTH = 3;
/** The share of the sample that each pass encodes to count its symbols. A pass encodes with the codes of the one before. */
const PASSES = [0.2, 0.3, 1];
/** A pass over the whole sample stops after this many encoded bytes, which bounds its time and memory. */
const MAX_PASS_BYTES = 700_000;
const CHECKED_SAMPLES = 100;
const MIN_SAVING = 0.03;

function shortened(items: Items, width: number): Items {
  const bounds: number[] = [];
  const count = Math.min(items.count, MAX_RECORD_ITEMS);
  let room = MAX_BYTES_PER_SAMPLE;
  for (let index = 0; index < count && (room > 0 || index % width > 0); index++) {
    const length = Math.min(room, items.endOf(index) - items.startOf(index));
    bounds.push(items.startOf(index), items.startOf(index) + length);
    room -= length;
  }
  return room > 0 && count === items.count ? items : new Items(items.buffer, bounds, bounds.length / 2);
}

/** As many samples as training reads. They are shuffled, always alike, so that any stretch of them is a fair sample. */
function spread(samples: Items[], width: number): Items[] {
  const rank = (index: number): number => Math.imul(index, 0x9e3779b1) >>> 0;
  const chosen: Items[] = [];
  let bytes = 0;
  for (const index of [...samples.keys()].sort((a, b) => rank(a) - rank(b))) {
    if (bytes > MAX_SAMPLE_BYTES || chosen.length === MAX_SAMPLES) break;
    const items = shortened(samples[index], width);
    for (let item = 0; item < items.count; item++) bytes += items.endOf(item) - items.startOf(item);
    bytes += 2 * items.count;
    chosen.push(items);
  }
  return chosen;
}

/** A text that is part of a longer one takes no room. */
function dictionaryOf(texts: Bytes[]): Dictionary {
  const offsets = new Map<Bytes, number>();
  let joined = '';
  let searched = '';
  for (const text of [...new Set(texts)].sort((a, b) => b.length - a.length)) {
    if (joined.length - searched.length > 256) searched = joined;
    const offset = searched.indexOf(text);
    offsets.set(text, offset < 0 ? joined.length : offset);
    if (offset < 0) joined += text;
  }
  return { bytes: bufferOf(joined), offsets };
}

/**
 * Whether what follows a phrase should get Huffman codes of its own. Markup such as `"price":` predicts what comes
 * next, while a word, or a part of one, predicts little.
 */
function isAnchor({ text, final, uses }: UsedPhrase): boolean {
  return !final && uses >= MIN_ANCHOR_USES && text.length >= MIN_ANCHOR_LENGTH && /[^a-z\d ]/i.test(text);
}

/** Prices to start from: phrases by their uses, and a modest share for every byte and short copy. */
function guessedUses(phrases: UsedPhrase[]): Map<number, number> {
  const uses = new Map(phrases.map(({ uses }, index) => [PHRASE + index, uses]));
  const share = phrases.reduce((total, phrase) => total + phrase.uses, 1000) / 500;
  for (let symbol = 0; symbol <= END; symbol++) uses.set(symbol, share);
  for (let bucket = 0; bucket < 32; bucket++) {
    uses.set(COPY + bucket, 4 * share).set(DICTIONARY_COPY + bucket, share);
  }
  return uses;
}

function countSymbols(bytes: Buffer, samples: Items[], share: number): { counts: IntMap; read: number } {
  const encoder = new Encoder(new Model(bytes));
  const counts = new IntMap();
  encoder.writer.counts = counts;
  let read = 0;
  for (let written = 0; read < share * samples.length && written < share * MAX_PASS_BYTES; ) {
    written += encoder.encode(samples[samples.length - ++read]).length;
  }
  return { counts, read };
}

function bytesPerKey(coding: Coding, samples: Items[]): number {
  const some = samples.slice(0, CHECKED_SAMPLES);
  return some.reduce((total, items) => total + coding.sizeOf(items), 0) / some.length;
}

/**
 * A coding for `population` keys like the samples, as large as pays: Coding.untrained(type) if none does.
 * The same input gives the same bytes.
 */
export function trainCoding(type: ValueType, samples: Items[], population: number): Coding {
  const chosen = spread(samples, widthOf(type));
  const untrained = Coding.untrained(type);
  if (chosen.length === 0) return untrained;
  const keys = Math.max(1, population);
  const { columns, templates, texts } = trainColumns(type, chosen, keys / chosen.length);
  const names = columns.map(({ name }) => name);
  const found = trainPhrases(texts, keys, names.join('').length).sort((a, b) => b.uses - a.uses);
  const anchors = new Set(found.filter(isAnchor).slice(0, MAX_ANCHORS));
  const phrases = [
    ...anchors,
    ...found.filter((phrase) => !phrase.final && !anchors.has(phrase)),
    ...found.filter(({ final }) => final),
  ];
  const plan: Plan = { type, columns, templates, phrases, anchors: anchors.size };
  const dictionary = dictionaryOf([...names, ...phrases.map(({ text }) => text)]);
  let bytes = writeModel(plan, dictionary, firstCodes(guessedUses(phrases)));
  for (const share of PASSES) {
    const { counts, read } = countSymbols(bytes, chosen, share);
    // If the coding is too large, train its codes as if for fewer keys: fewer of their entries then pay.
    let scale = keys / read;
    do {
      bytes = writeModel(plan, dictionary, trainCodes(counts, scale));
      scale /= 1.5;
    } while (share === 1 && bytes.length > MAX_CODING_BYTES);
  }
  const trained = Coding.parse(bytes);
  const cost = bytesPerKey(trained, chosen) + bytes.length / keys;
  return cost < (1 - MIN_SAVING) * bytesPerKey(untrained, chosen) ? trained : untrained;
}
