import { type Bytes, bufferOf } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import type { TableUse } from '../engine/heartbeat.js';
import { ValueTable } from '../format/value-table.js';
import type { Frame } from '../resp/frame.js';

const MAX_OWNERS = 256;
/** A table that no write has needed for this long is dropped, and comes back with the next heartbeat if one does. */
const IDLE_MS = 10 * 60_000;

/** The symbol tables that recent writes could use. A stale one wastes a little work and harms nothing. */
export class Tables {
  /** The entry that was used longest ago comes first. */
  private readonly byOwner = new Map<string, { table: ValueTable; usedAt: number }>();

  get ids(): Bytes[] {
    return [...new Set([...this.byOwner.values()].map(({ table }) => table.id))];
  }

  /** The table for the values of a write. With `ofKey` it is that of a big hash, and otherwise the namespace's. */
  find(db: number, namespace: Glob, frame: Frame, ofKey: boolean): ValueTable | undefined {
    if (this.byOwner.size === 0) return undefined;
    return this.byOwner.get(nameOf(db, ofKey, ofKey ? frame.word(1) : namespace.pattern))?.table;
  }

  learn(uses: TableUse[]): void {
    const now = Date.now();
    for (const { db, owner, ofKey, id, bytes } of uses) {
      const table = bytes
        ? ValueTable.parse(bufferOf(bytes))
        : [...this.byOwner.values()].find((known) => known.table.id === id)?.table;
      const name = nameOf(db, ofKey, owner);
      this.byOwner.delete(name);
      if (table) this.byOwner.set(name, { table, usedAt: now });
    }
    for (const [name, { usedAt }] of this.byOwner) {
      if (this.byOwner.size <= MAX_OWNERS && now - usedAt < IDLE_MS) break;
      this.byOwner.delete(name);
    }
  }
}

function nameOf(db: number, ofKey: boolean, owner: Bytes): string {
  return `${db}${ofKey ? 'k' : 'n'}${owner}`;
}
