// The strings by which the engine hands over a packed small key: see lua/commands/replies.lua.
import { hasAt } from '../common/bytes.js';
import type { Codings } from '../engine/codings.js';
import type { Engine } from '../engine/engine.js';
import type { Coding } from '../format/codings/coding.js';
import { Items, VALUE_TYPES, type ValueType } from '../format/items.js';
import type { Reply } from '../resp/reply.js';
import { reprinted } from './readers/scores.js';

/** Such a string starts with this byte, and ends with its coding's id and one of the forms. */
export const PACKED = 0xff;
export const Form = { record: 114, items: 105, verbatim: 118 } as const;
const ID_BYTES = 12;
/** This bit is set in a record's second byte if its scores are as Redis 7.0 prints them. */
const OLD_SCORES = 128;

/** Decodes the records of one database. */
export class RecordDecoder {
  private last: { buffer: Buffer; at: number; coding: Coding | undefined } | undefined = undefined;

  constructor(
    private readonly db: number,
    private readonly engine: Engine,
    private readonly codings: Codings,
  ) {}

  typeOf({ buffer, to }: Reply): ValueType {
    return VALUE_TYPES[buffer[to - 1 - ID_BYTES] - 48];
  }

  /** The items last until the next decoding. With `entries`, that may stop after so many. */
  itemsOf(reply: Reply, entries?: number): Items {
    const { buffer, from, to } = reply;
    const end = to - 1 - ID_BYTES;
    const coding = this.codingAt(buffer, end);
    const items =
      buffer[to - 1] === Form.record
        ? (coding as Coding).decode(buffer, from + 2, end, entries)
        : Items.unpack(buffer, from + 2, end);
    const isOld = this.engine.dialect?.hasOldScores === true;
    const differs = this.typeOf(reply) === 'zset' && buffer[from + 1] >= OLD_SCORES !== isOld;
    return differs ? reprinted(items, !isOld) : items;
  }

  /** Neighbouring replies mostly have the same coding, so the last one is remembered. */
  private codingAt(buffer: Buffer, at: number): Coding | undefined {
    if (this.last?.buffer === buffer && hasAt(buffer, at, buffer, this.last.at, this.last.at + ID_BYTES))
      return this.last.coding;
    const id = buffer.toString('latin1', at, at + (buffer[at + 1] === 32 ? 1 : ID_BYTES));
    const coding = this.codings.atHand(id);
    // The engine decodes such records itself until this proxy has their coding and has told it so.
    if (!coding) this.codings.fetch(this.db, id).catch(() => {});
    this.last = { buffer, at, coding };
    return coding;
  }
}
