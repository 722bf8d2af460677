// The packed keys that a cache's policy could evict, by how long they have gone unused. Redis knows that only of whole
// shards, so it comes from a running proxy.
import { setTimeout as sleep } from 'node:timers/promises';
import { sumOf } from '../common/arrays.js';
import { type Bytes, bufferOf } from '../common/bytes.js';
import type { StoreSummary, WalkPosition } from '../engine/calls/stores.js';
import type { ReplyOf } from '../engine/calls/table.js';
import type { Engine } from '../engine/engine.js';
import { COLDEST, usageHash } from '../links/usage.js';
import { refOf } from './places.js';
import type { Tour } from './tour.js';

const POLL_MS = 20;
/** A proxy looks for the question four times a second. */
const PATIENCE_MS = 5000;

/** A proxy's Usage.coldness(), or undefined if none answers. */
async function askColdness(engine: Engine): Promise<Buffer | undefined> {
  // Tools take no pins.
  if (!engine.view.others.some(({ pinEra }) => pinEra !== undefined)) return undefined;
  let table: Buffer | undefined;
  for (let from = 0, deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(POLL_MS)) {
    const { piece } = await engine.call('maintenance.eviction.askColdness', { from });
    if (!piece) continue;
    table ??= Buffer.alloc(piece.total, COLDEST);
    from += bufferOf(piece.bytes).copy(table, from);
    if (from >= Math.min(table.length, piece.total)) break;
    deadline = Date.now() + PATIENCE_MS;
  }
  await engine.call('maintenance.eviction.askColdness', {});
  return table;
}

/** The evictable keys in some stores of small keys on one primary. */
export class ColdKeys {
  /** How many keys have each coldness. */
  private readonly counts: number[] = new Array(COLDEST + 1).fill(0);

  private constructor(
    private readonly tour: Tour,
    private readonly stores: StoreSummary[],
    private readonly table: Buffer | undefined,
  ) {}

  static async find(tour: Tour, engine: Engine, stores: StoreSummary[]): Promise<ColdKeys> {
    const found = new ColdKeys(tour, stores, await askColdness(engine));
    for await (const { store, keys } of found.blocks())
      for (const key of keys) found.counts[found.coldnessOf(store.db, key)]++;
    return found;
  }

  get count(): number {
    return sumOf(this.counts, (count) => count);
  }

  get isOrdered(): boolean {
    return this.table !== undefined;
  }

  /** Evicts the coldest keys, never more than `count` of them. Returns how many it has evicted. */
  async evict(count: number): Promise<number> {
    const quotas = this.counts.map(() => 0);
    for (let coldness = COLDEST, left = count; coldness >= 0; left -= quotas[coldness--])
      quotas[coldness] = Math.min(left, this.counts[coldness]);
    let evicted = 0;
    for await (const { store, keys: all } of this.blocks()) {
      const { db, slot } = store;
      const keys = all.filter((key) => quotas[this.coldnessOf(db, key)]-- > 0);
      if (keys.length === 0) continue;
      const { dropped } = await this.tour.at(slot, (engine) =>
        engine.call('maintenance.eviction.dropPacked', { db, keys }),
      );
      evicted += dropped;
    }
    return evicted;
  }

  private coldnessOf(db: number, key: Bytes): number {
    const { table } = this;
    return table ? table[usageHash(db, bufferOf(key), 0, key.length) & (table.length - 1)] : COLDEST;
  }

  private async *blocks(): AsyncGenerator<{ store: StoreSummary; keys: Bytes[] }> {
    for (const store of this.stores) {
      for (let next: WalkPosition | undefined = { part: 0, position: 0 }; next; ) {
        const request = { ...refOf(store), ...next };
        const block: ReplyOf<'maintenance.eviction.listPacked'> = await this.tour.at(store.slot, (engine) =>
          engine.call('maintenance.eviction.listPacked', request),
        );
        yield { store, keys: block.keys };
        next = block.next;
      }
    }
  }
}
