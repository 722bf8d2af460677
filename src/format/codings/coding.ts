import { type Bytes, NO_BYTES } from '../../common/bytes.js';
import { type Items, MAX_RECORD_ITEMS, type ValueType } from '../items.js';
import { decodeBody } from './decoder.js';
import { Encoder } from './encoder.js';
import { Model, NO_BASE, writeModel } from './model.js';

const untrained = new Map<ValueType, Coding>();

/** Turns the items of one type of key into a record's body and back. It never changes. */
export class Coding {
  readonly type: ValueType;
  private readonly model: Model;
  private encoder: Encoder | undefined;

  private constructor(readonly bytes: Buffer) {
    this.model = new Model(bytes);
    this.type = this.model.type;
  }

  /** Copies the bytes. Throws a Failure if they are damaged. */
  static parse(bytes: Buffer): Coding {
    return new Coding(Buffer.from(bytes));
  }

  /** The coding with no phrases and no codes, which both decoders know without stored bytes. */
  static untrained(type: ValueType): Coding {
    let coding = untrained.get(type);
    if (!coding) {
      const column = { name: '', base: NO_BASE };
      const plan = { type, columns: [column, column], templates: [], phrases: [], anchors: 0 };
      coding = new Coding(writeModel(plan, { bytes: NO_BYTES, offsets: new Map() }, []));
      untrained.set(type, coding);
    }
    return coding;
  }

  /** All that it holds of the values that it was trained on. The rest of it says only how often things occur. */
  get pieces(): Bytes[] {
    return this.model.pieces;
  }

  /** The length of the body that the items would have. */
  sizeOf(items: Items): number {
    return this.encode(items).length;
  }

  /**
   * Takes any items of its type within the limits of a record. A set of integers comes back ascending.
   * For a body that is to be stored, call `Verified.encode`.
   */
  encode(items: Items): Buffer {
    this.encoder ??= new Encoder(this.model);
    return this.encoder.encode(items);
  }

  /**
   * The result is valid until the next decode by any coding. It may end after `enoughRows` of a list or a sorted set.
   * Throws a Failure if the body is damaged.
   */
  decode(buffer: Buffer, start: number, end: number, enoughRows: number = MAX_RECORD_ITEMS + 1): Items {
    return decodeBody(this.model, buffer, start, end, enoughRows);
  }
}
