// A coded segment of a big list or sorted set: a byte that names its table, and then the body of a record.
import type { Bytes } from '../common/bytes.js';
import type { Coding } from './codings/coding.js';
import type { Items } from './items.js';
import { codingIn } from './value-table.js';

const HEADER_BYTES = 1;
/** This is added to the byte where scores are as Redis 7.0 prints them. */
const OLD_SCORES = 128;
const MAX_KEPT_CODINGS = 8;

/** The slot of the table that a segment needs, or 0 for the built-in coding. */
export function slotOfSegment(stored: Buffer): number {
  return stored[0] % OLD_SCORES;
}

/** The result is valid until the next decode by any coding. Throws a Failure if the segment is damaged. */
export function decodeSegment(coding: Coding, stored: Buffer): Items {
  return coding.decode(stored, HEADER_BYTES, stored.length);
}

/** The codings of the tables that were last used. A table's id is a digest of its bytes, so none can be stale. */
export class TableCodings {
  private readonly byId = new Map<Bytes, Coding>();

  get(id: Bytes): Coding | undefined {
    return this.byId.get(id);
  }

  learn(id: Bytes, table: Buffer): Coding | undefined {
    const coding = codingIn(table);
    if (this.byId.size === MAX_KEPT_CODINGS) this.byId.clear();
    if (coding) this.byId.set(id, coding);
    return coding;
  }
}
