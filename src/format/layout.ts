import { Decoder } from '@msgpack/msgpack';
import { type Bytes, bufferOf, hasAt } from '../common/bytes.js';
import { unseal } from './checksums.js';
import { PAGE_SIZE, STORAGE_FORMAT } from './names.js';

const MAX_PAGES = 2 ** 24;

export const messagePack: Decoder = new Decoder({ rawStrings: true });

export type StoreKind = 'strings' | 'hash' | 'set';

export type Listed = 'fields' | 'values' | 'pairs';

/** How a command reads a store: one entry, an array of them, or all of them. */
export type Reading = readonly [kind: StoreKind, form: 'one' | 'many' | Listed];

/** The part of a manifest's `state` that a read needs. docs/storage-format.md describes it. */
interface State {
  format: number;
  generation: Buffer;
  kind: Buffer;
  owner: Buffer;
  epoch: number;
  discarded?: true;
  lacksParts?: true;
  chunked?: true;
  hasRecords?: true;
  lanes: Partial<Record<LaneId, { shards: number; span: number; count: number }>>;
  sheets: SheetState[];
  /** An array, or a map from slot 2. */
  tables: Record<number, Buffer | undefined>;
}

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

type LaneId = 'a' | 'x' | 'i';

function text(bytes: Buffer | undefined): Bytes {
  return bytes?.toString('latin1') ?? '';
}

export class Lane {
  constructor(
    /** The name of a shard, less its index. */
    readonly stem: Buffer,
    readonly shards: number,
    private readonly span: number,
  ) {}

  indexOf(hash: number): number {
    const index = hash & (this.span - 1);
    return index < this.shards ? index : index - this.span / 2;
  }
}

export class Sheet {
  /** The name of a page, less its number. */
  readonly stem: Buffer;
  readonly kind: Bytes;
  readonly cells: number;
  /** The manifest's field for its words, if it has any. */
  readonly vocabulary: Bytes;

  constructor(
    base: Bytes,
    readonly state: SheetState,
  ) {
    this.stem = bufferOf(`${base}p${state.id}:`);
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

/** Where a store kept its entries at one moment. */
export class Layout {
  readonly kind: Bytes;
  readonly owner: Buffer;
  readonly epoch: number;
  /** A store with records is left to the engine, which finds them in any lane. */
  readonly isReadable: boolean;
  /** All of its packed entries are whole, and in lasting shards. */
  readonly isListable: boolean;
  /** The lanes that have entries. */
  readonly lasting: Lane | undefined;
  readonly expiring: Lane | undefined;
  readonly integers: Lane | undefined;
  readonly sheets: Sheet[];
  /** The manifest's fields that values refer to, each with a name that changes whenever its content does. */
  readonly versions = new Map<Bytes, Bytes>();
  /** Two layouts of one shape differ only in their numbers of shards. */
  readonly shape: Bytes;

  constructor(
    readonly bytes: Buffer,
    place: Bytes,
  ) {
    // A checksum that does not fit stays on, and the decoder throws at it.
    const state = messagePack.decode(unseal(bytes) ?? bytes) as State;
    const base = place + text(state.generation);
    const lane = (id: LaneId): Lane | undefined => {
      const found = state.lanes[id];
      return found && found.count > 0 ? new Lane(bufferOf(base + id), found.shards, found.span) : undefined;
    };
    this.kind = text(state.kind);
    this.owner = state.owner;
    this.epoch = state.epoch;
    this.isReadable =
      state.format <= STORAGE_FORMAT && !state.discarded && !state.lacksParts && !state.hasRecords;
    this.lasting = lane('a');
    this.expiring = lane('x');
    this.integers = lane('i');
    this.sheets = state.sheets.map((sheet) => new Sheet(base, sheet));
    this.isListable = !state.chunked && !this.expiring && state.sheets.length === 0;
    for (const slot of [1, 2]) {
      const id = state.tables[Array.isArray(state.tables) ? slot - 1 : slot];
      if (id) this.versions.set(`table${slot}`, text(id));
    }
    for (const { kind, vocabulary, state: sheet } of this.sheets) {
      if (kind === 'word') this.versions.set(vocabulary, text(sheet.stamp));
    }
    this.shape = JSON.stringify([
      base,
      [this.lasting, this.expiring, this.integers].map(Boolean),
      state.sheets.map(({ id, before, after, digits, width }) => [
        id,
        text(before),
        text(after),
        digits,
        width,
      ]),
    ]);
  }
}
