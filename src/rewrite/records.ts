// The strings by which the engine hands over a packed small key: see lua/commands/replies.lua.
import { hasAt } from '../common/bytes.js';
import type { Codings } from '../engine/codings.js';
import type { Engine } from '../engine/engine.js';
import type { Coding } from '../format/codings/coding.js';
import { Items, VALUE_TYPES, type ValueType } from '../format/items.js';
import { OLD_SCORES } from '../format/layout.js';
import type { Reply } from '../resp/reply.js';
import { reprinted } from './readers/scores.js';

/** Such a string starts with this byte, and ends with its coding's id and one of the forms. */
export const PACKED = 0xff;
export const Form = { record: 114, items: 105, verbatim: 118 } as const;
const ID_BYTES = 12;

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
    return this.typeOf(reply) === 'zset' ? this.withOwnScores(items, buffer[from + 1]) : items;
  }

  /** The same for a record as it is stored, with its coding. Throws if it is damaged. */
  decode(coding: Coding, buffer: Buffer, start: number, end: number, entries?: number): Items {
    const items = coding.decode(buffer, start + 2, end, entries);
    return coding.type === 'zset' ? this.withOwnScores(items, buffer[start + 1]) : items;
  }

  /** The engine decodes the records of a coding that is not at hand, until this proxy has it and has told it so. */
  codingOf(id: string): Coding | undefined {
    const coding = this.codings.atHand(id);
    if (!coding) this.codings.fetch(this.db, id).catch(() => {});
    return coding;
  }

  /** Prints the scores as this server does. */
  private withOwnScores(items: Items, numberByte: number): Items {
    const isOld = this.engine.dialect?.hasOldScores === true;
    return numberByte >= OLD_SCORES === isOld ? items : reprinted(items, !isOld);
  }

  /** Neighbouring replies mostly have the same coding, so the last one is remembered. */
  private codingAt(buffer: Buffer, at: number): Coding | undefined {
    if (this.last?.buffer === buffer && hasAt(buffer, at, buffer, this.last.at, this.last.at + ID_BYTES))
      return this.last.coding;
    const coding = this.codingOf(buffer.toString('latin1', at, at + (buffer[at + 1] === 32 ? 1 : ID_BYTES)));
    this.last = { buffer, at, coding };
    return coding;
  }
}
