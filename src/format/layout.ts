import { Decoder } from '@msgpack/msgpack';
import { type Bytes, hasAt } from '../common/bytes.js';
import { unseal } from './checksums.js';
import { VALUE_TYPES } from './items.js';
import { PAGE_SIZE, STORAGE_FORMAT } from './names.js';

const MAX_PAGES = 2 ** 24;
/** In a list shard, an entry counts as one more field for each 512 bytes. */
const FIELDS_OF_A_LONG_ENTRY = 3;
/** This bit is set in a record's second byte if its scores are as Redis 7.0 prints them. */
export const OLD_SCORES = 128;

export const messagePack: Decoder = new Decoder({ rawStrings: true });

export type StoreKind = 'strings' | 'hash' | 'set';

export type Listed = 'fields' | 'values' | 'pairs';

/** How a command reads a store: one entry, an array of them, or all of them. */
export type Reading = readonly [kind: StoreKind, form: 'one' | 'many' | Listed];

/** The part of a manifest's `state` that a read needs. docs/storage-format.md describes it. */
interface State {
  format: number;
  generation: Buffer;
  /** A Cluster's row has neither of these: it is of small keys, and its manifest's name has the owner. */
  kind?: Buffer;
  owner?: Buffer;
  epoch: number;
  discarded?: true;
  lacksParts?: true;
  chunked?: true;
  lanes: Partial<Record<string, { shards: number; count: number; fields: number }>>;
  sheets: SheetState[];
  tables: Numbered;
  codings?: Numbered | false;
}

/** A table of Lua's with keys from 1. It is an array unless it has gaps. */
type Numbered = Buffer[] | Record<number, Buffer>;

type RowOfLane = [id: Buffer, count: number, fields: number, shards: number];
type Row = [number, Buffer, number, number, number, boolean, Numbered | false, ...RowOfLane[]];

interface SheetState {
  id: number;
  before: Buffer;
  after: Buffer;
  digits: number;
  kind: Buffer;
  width: number;
  base?: number;
  stamp?: Buffer;
}

/** The lanes that hold entries, by their index in `Layout.lanes`. */
export const LaneAt = { integers: 0, lasting: 1, expiring: 2, lastingLists: 3, expiringLists: 4 } as const;
const LANE_IDS = [...'iaxle'];
const BUILT_IN_CODINGS = VALUE_TYPES.map((_, number) => String(number));
const NO_SHEETS: readonly Sheet[] = [];
const NO_VERSIONS: ReadonlyMap<Bytes, Bytes> = new Map();

function text(bytes: Buffer | undefined): Bytes {
  return bytes?.toString('latin1') ?? '';
}

/** The texts of such a table, from index 0. */
function textsOf(numbered: Numbered | false | undefined): (Bytes | undefined)[] {
  if (Array.isArray(numbered)) return numbered.map(text);
  const texts: Bytes[] = [];
  for (const [number, bytes] of Object.entries(numbered || {})) texts[Number(number) - 1] = text(bytes);
  return texts;
}

function stateOf(bytes: Buffer): State {
  // A checksum that does not fit stays on, and the decoder throws at it.
  const decoded = messagePack.decode(unseal(bytes) ?? bytes) as State | Row;
  if (!Array.isArray(decoded)) return decoded;
  const [format, generation, epoch, , , , codings, ...rows] = decoded;
  const lanes = Object.fromEntries(
    rows.map(([id, count, fields, shards]) => [text(id), { count, fields, shards }]),
  );
  return { format, generation, epoch, codings, lanes, sheets: [], tables: [] };
}

export class Lane {
  /** The least power of two above the number of shards. */
  private readonly span: number;

  constructor(
    /** The name of a shard, less its index. */
    readonly stem: Bytes,
    readonly shards: number,
  ) {
    this.span = 1 << (32 - Math.clz32(shards));
  }

  indexOf(hash: number): number {
    const index = hash & (this.span - 1);
    return index < this.shards ? index : index - this.span / 2;
  }
}

export class Sheet {
  /** The name of a page, less its number. */
  readonly stem: Bytes;
  readonly kind: Bytes;
  readonly cells: number;
  /** The manifest's field for its words, if it has any. */
  readonly vocabulary: Bytes;

  constructor(
    base: Bytes,
    readonly state: SheetState,
  ) {
    this.stem = `${base}p${state.id}:`;
    this.kind = text(state.kind);
    this.vocabulary = `words${state.id}`;
    this.cells = Math.floor(PAGE_SIZE / state.width);
  }

  /** The id in a field of this sheet's shape, or -1. */
  idOf(buffer: Buffer, start: number, end: number): number {
    const { before, after, digits } = this.state;
    const from = start + before.length;
    const to = end - after.length;
    if (digits > 0 ? to - from !== digits : to <= from || (to - from > 1 && buffer[from] === 48)) return -1;
    if (!hasAt(buffer, start, before) || !hasAt(buffer, to, after)) return -1;
    let id = 0;
    for (let at = from; at < to; at++) {
      if (buffer[at] < 48 || buffer[at] > 57) return -1;
      id = id * 10 + buffer[at] - 48;
    }
    return id < MAX_PAGES * this.cells ? id : -1;
  }
}

/** Where a store kept its entries at one moment. A Cluster has one for each slot, so it holds little. */
export class Layout {
  /** The manifest's `state` that it was made from. */
  readonly bytes: Bytes;
  /** What the names of the store's shards and pages start with. */
  readonly base: Bytes;
  readonly epoch: number;
  /** The engine too would take it for the state of this kind and owner, with all of its parts. */
  readonly isReadable: boolean;
  /** All of its packed entries are whole, and in lasting shards. */
  readonly isListable: boolean;
  /** The entries of one of its list lanes have more than a kilobyte, on average. */
  readonly hasLongEntries: boolean;
  /** The lanes that have entries, as `LaneAt` numbers them, and a bit for each of those. */
  readonly lanes: (Lane | undefined)[];
  readonly laneBits: number;
  readonly sheets: readonly Sheet[];
  /** Layouts with the same text here have the same cell for each field. */
  readonly sheetShapes: Bytes;
  /** The manifest's fields that values refer to, each with a name that changes whenever its content does. */
  readonly versions: ReadonlyMap<Bytes, Bytes>;
  private readonly codings: (Bytes | undefined)[];

  /** Throws if the bytes are damaged. */
  constructor(bytes: Buffer, place: Bytes, kind: StoreKind, owner: Buffer) {
    // Sheets keep slices of these bytes, so they are copied outside the pool of buffers, which they would hold on to.
    const state = stateOf(Buffer.alloc(bytes.length, bytes));
    const base = place + text(state.generation);
    const isOwn = state.owner ? text(state.kind) === kind && state.owner.equals(owner) : kind === 'strings';
    this.bytes = text(bytes);
    this.base = base;
    this.epoch = state.epoch;
    this.isReadable = isOwn && state.format <= STORAGE_FORMAT && !state.discarded && !state.lacksParts;
    this.lanes = LANE_IDS.map((id) => {
      const found = state.lanes[id];
      return found && found.count > 0 ? new Lane(base + id, found.shards) : undefined;
    });
    this.laneBits = this.lanes.reduce((bits, lane, at) => (lane ? bits | (1 << at) : bits), 0);
    this.hasLongEntries = [state.lanes.l, state.lanes.e].some(
      (lane) => lane !== undefined && lane.fields > FIELDS_OF_A_LONG_ENTRY * lane.count,
    );
    this.sheets = state.sheets.length > 0 ? state.sheets.map((sheet) => new Sheet(base, sheet)) : NO_SHEETS;
    this.sheetShapes = state.sheets
      .map(({ id, before, after, digits, width }) =>
        JSON.stringify([id, text(before), text(after), digits, width]),
      )
      .join();
    this.isListable = !state.chunked && this.laneBits < 1 << LaneAt.expiring && this.sheets.length === 0;
    const versions = new Map<Bytes, Bytes>();
    for (const [at, id] of textsOf(state.tables).entries()) if (id) versions.set(`table${at + 1}`, id);
    for (const sheet of this.sheets)
      if (sheet.kind === 'word') versions.set(sheet.vocabulary, text(sheet.state.stamp));
    this.versions = versions.size > 0 ? versions : NO_VERSIONS;
    this.codings = textsOf(state.codings);
  }

  /** The id of a record's coding, given the record's second byte. */
  codingOf(numberByte: number): Bytes | undefined {
    const number = numberByte % OLD_SCORES;
    return number < BUILT_IN_CODINGS.length
      ? BUILT_IN_CODINGS[number]
      : this.codings[number - BUILT_IN_CODINGS.length];
  }
}
