// Reads the segments of a big list or sorted set, which the engine hands over as they are stored.
import { type Bytes, bufferOf } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import type { ReadSegment, SegmentedKind } from '../engine/calls/segments.js';
import { Coding } from '../format/codings/coding.js';
import { Items } from '../format/items.js';
import { decodeSegment, TableCodings } from '../format/segments.js';

const kept = new TableCodings();

export function isSegmented(kind: string): kind is SegmentedKind {
  return kind === 'list' || kind === 'zset';
}

/** The codings of one store. */
export class SegmentCodings {
  constructor(
    private readonly kind: SegmentedKind,
    private readonly fetch: (id: Bytes) => Promise<{ bytes?: Bytes }>,
  ) {}

  /** Unset if the store no longer has that table. */
  async of(tableId: Bytes | undefined): Promise<Coding | undefined> {
    if (tableId === undefined) return Coding.untrained(this.kind);
    const known = kept.get(tableId);
    if (known) return known;
    const { bytes } = await this.fetch(tableId);
    return bytes === undefined ? undefined : kept.learn(tableId, bufferOf(bytes));
  }

  /** Unset if its table has gone since it was read. Throws a Failure if it is damaged. */
  async itemsOf({ items, stored = '', tableId }: ReadSegment): Promise<Items | undefined> {
    if (items !== undefined) return Items.unpack(bufferOf(items));
    if (tableId === '') throw new Failure('a segment needs a table that its key does not have');
    const coding = await this.of(tableId);
    return coding && decodeSegment(coding, bufferOf(stored)).copy();
  }
}
