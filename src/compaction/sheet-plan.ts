// Which sheets suit a sample. Nothing here talks to Redis.

import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import type { Cell, Layout, Shape, Sheet } from '../engine/calls/compaction.js';
import { PAGE_SIZE } from '../format/names.js';
import { type Entry, isInteger, PAGE_BYTES } from '../format/sizes.js';

export interface Sample {
  /** From shards and from what is plain, each entry as likely as any other. */
  loose: Entry[];
  paged: Entry[];
  /** The share of all entries that the sample holds. */
  share: number;
}

export interface Plan {
  layout: Layout;
  /** The sheet that already has this layout. */
  sheet?: Sheet;
  /** The sampled entries that it would hold. */
  covered: Entry[];
}

type CostOf = (entry: Entry) => number;

/** A store can have eight sheets. One is kept free, for a sheet that replaces another. */
const MAX_SHEETS = 7;
const MAX_SHAPES_TRIED = 16;
/** The leading digits of a longer number belong to the shape. */
const MAX_DIGITS = 9;
const MAX_CELL_BYTES = 64;
const INTEGER_WIDTHS = [1, 2, 3, 4, 5];
/** Larger integers stay in shards, so that a cell's number and its base are always exact as doubles. */
const MAX_CELL_INTEGER = 9e13;
export const MAX_WORD_BYTES = 64;
/** Every command on a store tries each sheet, so one must hold this share of the entries. */
const MIN_SHARE = 0.02;
/** Ids that lie further apart than this are sparse. */
const MAX_ID_GAP = 32;
/** A sheet is replaced by one that makes its shape's entries this much smaller. */
const CLEARLY_BETTER = 0.8;

export function cellsOf({ width }: Cell): number {
  return Math.floor(PAGE_SIZE / width);
}

export function maxWordsOf({ width }: Cell): number {
  return width === 1 ? 255 : 4096;
}

export function idOf({ before, after, digits }: Shape, field: Bytes): number | undefined {
  if (!field.startsWith(before) || !field.endsWith(after)) return undefined;
  const id = field.slice(before.length, field.length - after.length);
  const isId = digits > 0 ? id.length === digits && /^\d+$/.test(id) : /^(0|[1-9]\d{0,8})$/.test(id);
  return isId ? Number(id) : undefined;
}

function numberOf(value: Bytes): number {
  return isInteger(value) && Math.abs(Number(value)) < MAX_CELL_INTEGER ? Number(value) : Number.NaN;
}

/** Whether a cell can hold the value. A cell of all ones is a vacant one. */
export function fitsCell({ kind, width, base }: Cell, words: ReadonlySet<Bytes>, value: Bytes): boolean {
  if (kind === 'word') return words.has(value);
  if (kind === 'bytes') return value.length === width && /[^\xff]/.test(value);
  const offset = numberOf(value) - base;
  return offset >= 0 && offset < 256 ** width - 1;
}

/** Distinct items with their counts, the commonest first. */
function ranked<T>(items: T[]): [T, number][] {
  const counts = new Map<T, number>();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return [...counts].sort(([, a], [, b]) => b - a);
}

function shapesOf(field: Bytes): Shape[] {
  return [...field.matchAll(/\d+/g)].slice(-4).map(({ 0: run, index }) => {
    const [end, length] = [index + run.length, Math.min(run.length, MAX_DIGITS)];
    const isPadded = run.length > MAX_DIGITS || (length > 1 && run[0] === '0');
    return { before: field.slice(0, end - length), after: field.slice(end), digits: isPadded ? length : 0 };
  });
}

function membersOf(shape: Shape, entries: Entry[]): Entry[] {
  return entries.filter(({ field }) => idOf(shape, field) !== undefined);
}

/** The shapes that most fields have, the widest first. */
function commonShapes(entries: Entry[]): Shape[] {
  return ranked(entries.flatMap(({ field }) => shapesOf(field).map((shape) => JSON.stringify(shape))))
    .slice(0, MAX_SHAPES_TRIED)
    .map(([text]): Shape => JSON.parse(text))
    .map((shape) => ({ shape, count: membersOf(shape, entries).length }))
    .sort((a, b) => b.count - a.count)
    .map(({ shape }) => shape);
}

/** The members whose ids lie close to others, and the cells that each of them would need. */
function denseAmong(shape: Shape, members: Entry[], share: number): { dense: Entry[]; spread: number } {
  const sorted = members
    .map((entry) => ({ entry, id: idOf(shape, entry.field) ?? 0 }))
    .sort((a, b) => a.id - b.id);
  const close = sorted
    .slice(1)
    .map(({ entry, id }, index) => ({ entry, gap: (id - sorted[index].id) * share }))
    .filter(({ gap }) => gap <= MAX_ID_GAP);
  return { dense: close.map(({ entry }) => entry), spread: sumOf(close, ({ gap }) => gap) / close.length };
}

/** The range of this width that holds most numbers. Numbers tend to grow, so most of the room is above them. */
function integerCell(sorted: number[], width: number): Cell {
  const room = 256 ** width - 2;
  let [first, last] = [0, 0];
  for (let low = 0, high = 0; high < sorted.length; high++) {
    while (sorted[high] - sorted[low] > room) low++;
    if (high - low > last - first) [first, last] = [low, high];
  }
  const roomBelow = Math.floor((room - (sorted[last] - sorted[first])) / 4);
  // The base outlives the values that it was chosen for, so it is rounded until it gives none of them away.
  const grain = 2 ** Math.floor(Math.log2(roomBelow + 1));
  const base = Math.floor((sorted[first] - roomBelow) / grain) * grain;
  return { kind: 'integer', width, base: sorted[first] >= 0 ? Math.max(base, 0) : base };
}

function cellsFor(members: Entry[]): Cell[] {
  const numbers = members.map(({ value }) => numberOf(value)).filter(Number.isFinite);
  numbers.sort((a, b) => a - b);
  const [[width]] = ranked(members.map(({ value }) => value.length));
  return [
    ...(numbers.length > 0 ? INTEGER_WIDTHS.map((each) => integerCell(numbers, each)) : []),
    ...(width > 0 && width <= MAX_CELL_BYTES ? [{ kind: 'bytes', width, base: 0 } as const] : []),
    ...[1, 2].map((each): Cell => ({ kind: 'word', width: each, base: 0 })),
  ];
}

/** The best layout for the entries of one shape, if any beats shards. */
function planShape(shape: Shape, sample: Sample, costOf: CostOf, sheet?: Sheet): Plan | undefined {
  const { share } = sample;
  const paged = membersOf(shape, sample.paged);
  const loose = denseAmong(shape, membersOf(shape, sample.loose), share);
  const members = [...paged, ...loose.dense];
  if (members.length === 0) return sheet && { layout: sheet, sheet, covered: [] };
  // Entries that miss an existing sheet lie between those that are on it.
  const spread = Math.max(
    1,
    sheet ? Math.min(2, (sheet.pages * cellsOf(sheet) * share) / members.length) : loose.spread,
  );
  const costs = new Map(members.map((entry) => [entry, costOf(entry)]));
  const repeated = ranked(members.map(({ value }) => value))
    .filter(([value, count]) => count > 1 && value.length <= MAX_WORD_BYTES)
    .map(([value]) => value);

  function price(cell: Cell, known: Bytes[] = []): { cell: Cell; covered: Entry[]; cost: number } {
    const words =
      cell.kind === 'word' ? [...new Set([...known, ...repeated])].slice(0, maxWordsOf(cell)) : [];
    const vocabulary = new Set(words);
    const covered = members.filter(({ value }) => fitsCell(cell, vocabulary, value));
    const pages = (members.length * spread) / cellsOf(cell) + share / 2;
    const left =
      sumOf(members, (entry) => costs.get(entry) ?? 0) - sumOf(covered, (entry) => costs.get(entry) ?? 0);
    return {
      cell,
      covered,
      cost: left + pages * PAGE_BYTES + sumOf(words, (word) => word.length + 1) * share,
    };
  }

  const [best] = cellsFor(members)
    .map((cell) => price(cell))
    .sort((a, b) => a.cost - b.cost);
  const present = sheet && price(sheet, sheet.words);
  const toBeat = Math.min(present?.cost ?? Number.POSITIVE_INFINITY, sumOf([...costs.values()], Number));
  const isWorthIt =
    best.cost < toBeat * CLEARLY_BETTER - PAGE_BYTES * share &&
    best.covered.length >= (sample.loose.length + sample.paged.length) * MIN_SHARE;
  const { before, after, digits } = shape;
  if (isWorthIt) return { layout: { before, after, digits, ...best.cell }, covered: best.covered };
  return present && { layout: sheet, sheet, covered: present.covered };
}

/** The sheets that a store should have: those that it has, their replacements, and new ones. */
export function planSheets(sample: Sample, sheets: Sheet[], costOf: CostOf): Plan[] {
  const plans: Plan[] = [];
  let { loose } = sample;
  function consider(shape: Shape, sheet?: Sheet): void {
    const plan = planShape(shape, { ...sample, loose, paged: sheet ? sample.paged : [] }, costOf, sheet);
    if (!plan) return;
    plans.push(plan);
    loose = loose.filter(({ field }) => idOf(shape, field) === undefined);
  }
  for (const sheet of sheets) if (!sheet.retired) consider(sheet, sheet);
  for (const shape of commonShapes(loose)) if (plans.length < MAX_SHEETS) consider(shape);
  return plans;
}
