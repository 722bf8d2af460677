// The steps of compaction on short strings and big collections. A reply is empty if the store has gone.
import type { Bytes } from '../../common/bytes.js';
import type { VerifiedBytes } from '../../format/verified.js';
import { type Call, reads, writes } from './declare.js';
import type {
  ListingRequest,
  ListingStep,
  StoredRecord,
  StoreRef,
  StoreSummary,
  WalkPosition,
} from './stores.js';

/** Fields that are `before`, an id, and `after`. `digits` is the id's zero-padded length, or 0. */
export interface Shape {
  before: Bytes;
  after: Bytes;
  digits: number;
}

export interface Cell {
  kind: 'integer' | 'bytes' | 'word';
  width: number;
  base: number;
}

export type Layout = Shape & Cell;

export interface Sheet extends Layout {
  id: number;
  count: number;
  pages: number;
  retired?: boolean;
  words: Bytes[];
}

export interface StoreStats extends StoreSummary {
  /** About how many entries were added since it was tightened. A listing gives 0 for a slot's store unless it is slack. */
  churn: number;
  /** It is a store of small keys, and tightening it is likely to give memory back. */
  isSlack?: true;
  inShards: number;
  remainder: number;
  tableId?: Bytes;
  /** The table that it is being recoded away from. */
  previousTableId?: Bytes;
  hasSheets: boolean;
  hasStubs: boolean;
  recodeAt?: number;
  /** A pass stopped in the middle of this store. */
  unfinished?: boolean;
}

export interface StoreDetails extends StoreStats {
  sheets: Sheet[];
  table?: Bytes;
}

/** Entries, as a list of their fields and a list of their values. */
export interface Columns {
  fields: Bytes[];
  values: Bytes[];
}

/** A plain key that may be worth a head. The size of a string is its memory. */
export interface BigKey {
  key: Bytes;
  kind: 'hash' | 'set' | 'string' | 'list' | 'zset';
  size: number;
  pinned?: true;
}

export interface PlainKeys {
  /** `fieldAt` is the length of the pattern's literal prefix. */
  strings: { pattern: Bytes; fieldAt: number; keys: Bytes[] }[];
  big: BigKey[];
  /** Keys of any kind that the step has passed. */
  seen: number;
  /** Those of them that might be packed, now or once their pins have gone. */
  packable: number;
}

/** A symbol table for the engine to store. */
export interface OfferedTable {
  table?: { id: Bytes; bytes: Buffer };
}

/** By a symbol table's id, values and their codes, so that Lua need not code them. */
export interface OfferedCodes {
  codes?: Record<Bytes, Record<Bytes, VerifiedBytes | undefined>>;
}

/** A packed entry. `value` is a record as it is stored, or without `coding` a string that is no record. */
export interface PackedEntry {
  field: Bytes;
  coding?: string;
  value: Bytes;
  storedBytes: number;
}

/** An entry to write with another coding, if it is still as it was read. */
export interface Recoding extends Omit<PackedEntry, 'storedBytes'> {
  newCoding: string;
  body: VerifiedBytes;
}

/** What a writing step answers. It is empty if the store may not be packed now, and says `wait` while a client scans. */
export interface StepOutcome<Next> {
  changed?: number;
  next?: Next;
  wait?: true;
  /** The step was refused, because a client needs the key plain. */
  pinned?: true;
}

/** In the background, a key that a command has just needed plain stays so. */
type StepRequest<Request> = StoreRef & { background?: boolean } & Request;

function looks<Request, Reply extends object>(): Call<StepRequest<Request>, Reply> {
  return reads();
}

function changes<Request, Next = number>(): Call<StepRequest<Request>, StepOutcome<Next>> {
  return writes();
}

export const compactionCalls = {
  'maintenance.survey.list': reads<ListingRequest, ListingStep<StoreStats>>(),
  'maintenance.survey.describe': looks<unknown, StoreDetails | { kind?: undefined }>(),
  'maintenance.survey.walk': looks<
    WalkPosition & { withRecords: boolean },
    Columns & { records: (StoredRecord & { field: Bytes })[]; seen: number; next?: WalkPosition }
  >(),
  'maintenance.survey.slice': looks<{ sheet: number; slice: number }, Columns>(),
  'maintenance.survey.sparsePages': looks<
    { sheet: number; from: number; least: number },
    { found?: number[]; next?: number }
  >(),

  'maintenance.adopt.scan': looks<{ cursor: string; mostBytes: number }, PlainKeys & { cursor: string }>(),
  'maintenance.adopt.values': looks<{ keys: Bytes[] }, Columns>(),
  'maintenance.adopt.members': looks<
    { kind: string; key?: Bytes; cursor: string },
    Partial<Columns & { skipped: number; next: string }>
  >(),
  'maintenance.adopt.strings': changes<
    { groups: { slot?: number; keys: Bytes[]; coded: boolean }[] } & OfferedTable & OfferedCodes
  >(),
  'maintenance.adopt.collection': changes<
    { key: Bytes; kind: string; fields: Bytes[] } & OfferedTable & OfferedCodes,
    string
  >(),
  'maintenance.adopt.absorb': changes<{ fields: Bytes[] } & OfferedCodes>(),
  'maintenance.adopt.bitmap': changes<{ key: Bytes; kind: string }, string>(),

  'maintenance.refine.setTable': changes<{ replaces?: Bytes } & OfferedTable>(),
  'maintenance.refine.weedStubs': changes<{ from: number }>(),
  'maintenance.refine.tighten': changes<{ from: number }>(),
  'maintenance.refine.bitmap': changes<{ from: number }>(),

  'maintenance.recode.read': looks<
    { position: number; withRecords: boolean },
    { uncoded: Bytes[]; entries: PackedEntry[]; seen: number; next?: number }
  >(),
  'maintenance.recode.step': changes<
    { from: number; to?: number; begins: boolean; records?: Recoding[] } & OfferedCodes
  >(),

  'maintenance.refine_sheets.add': changes<{ layout: Layout }>(),
  'maintenance.refine_sheets.learn': changes<{ sheet: number; words: Bytes[]; most: number }>(),
  'maintenance.refine_sheets.addPages': changes<{ sheet: number; numbers: number[] }>(),
  'maintenance.refine_sheets.fill': changes<{ from: number }>(),
  'maintenance.refine_sheets.dissolve': changes<{ sheet: number; number: number; from: number }>(),
  'maintenance.refine_sheets.prune': changes<unknown>(),

  'maintenance.relocate.step': changes<{ from: number | string }, string>(),
};
