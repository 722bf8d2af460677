import type { Bytes } from '../../common/bytes.js';
import { KEYSPACE_LINE, keyspaceOf } from '../../common/info.js';
import { stats } from '../../common/stats.js';
import type { KeyCounts } from '../../engine/calls/clients.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';

const SLOTS_A_STEP = 128;
/** A count that takes longer is used again, for this many times as long as it took. */
const QUICK_MS = 50;
const REUSE_FACTOR = 20;

/** The figures of INFO that dashboards read, as they would be with every key plain. */
export class LogicalFigures {
  private told = { hits: 0, misses: 0, uses: 0 };
  private counted: { lines: Promise<Bytes>; until: number } | undefined;

  constructor(
    private readonly member: Member,
    private readonly lookups: { uses: number },
  ) {}

  /** Adds this worker's hits and misses to those of all, which the first primary keeps. Returns the totals. */
  tellHits(resets = false): Promise<{ hits: number; misses: number }> {
    const { told } = this;
    this.told = { hits: stats.keyspaceHits, misses: stats.keyspaceMisses, uses: this.lookups.uses };
    const [first, ...others] = this.member.engines;
    const hasLookedUp = this.lookups.uses > told.uses || undefined;
    // Each primary answers OBJECT IDLETIME for its own keys.
    for (const engine of hasLookedUp ? others : [])
      engine.call('entry.usage.add', { hits: 0, misses: 0, hasLookedUp }).catch(() => {});
    return first.call('entry.usage.add', {
      hits: stats.keyspaceHits - told.hits,
      misses: stats.keyspaceMisses - told.misses,
      hasLookedUp,
      resets: resets || undefined,
    });
  }

  /** Call on each heartbeat. Counts that cannot be told are dropped, as a Redis that is away has lost its own. */
  beat(): void {
    const hasNews = stats.keyspaceHits + stats.keyspaceMisses > this.told.hits + this.told.misses;
    if (hasNews && this.member.served.length > 0) this.tellHits().catch(() => {});
  }

  /** Returns a function that puts the figures into a report with these sections. */
  async editorFor(sections: string[]): Promise<(report: Bytes) => Bytes> {
    const has = (name: string): boolean =>
      this.member.served.length > 0 &&
      (sections.length === 0 ||
        sections.some((section) => [name, 'default', 'all', 'everything'].includes(section)));
    // A Redis that is loading or busy still answers INFO.
    const [totals, lines] = await Promise.all([
      has('stats') ? this.tellHits().catch(() => {}) : undefined,
      has('keyspace') ? this.keyspaceLines().catch(() => {}) : undefined,
    ]);
    return (report) => {
      const withHits = totals
        ? report.replace(
            /^keyspace_(hits|misses):\d+/gm,
            (_, name: 'hits' | 'misses') => `keyspace_${name}:${totals[name]}`,
          )
        : report;
      if (lines === undefined) return withHits;
      return withHits.replace(KEYSPACE_LINE, '').replace('# Keyspace\r\n', (title) => title + lines);
    };
  }

  private keyspaceLines(): Promise<Bytes> {
    if (this.counted && Date.now() < this.counted.until) return this.counted.lines;
    const startedAt = Date.now();
    const counted = { lines: this.count(), until: this.member.topology.clustered ? Infinity : 0 };
    this.counted = counted;
    return counted.lines.finally(() => {
      const tookMs = Date.now() - startedAt;
      counted.until = tookMs > QUICK_MS ? Date.now() + tookMs * REUSE_FACTOR : 0;
    });
  }

  /** A Cluster's counts are those of all primaries, since the proxy stands for all. */
  private async count(): Promise<Bytes> {
    const databases = new Map<number, KeyCounts & { rest: Bytes }>();
    for (const engine of this.member.engines) {
      for (const { db, rest, ...physical } of keyspaceOf(await engine.primary.control.info('keyspace'))) {
        const total = databases.get(db) ?? { keys: 0, expires: 0, rest };
        databases.set(db, total);
        for (const part of [physical, ...(await surplusesOf(engine, db))]) {
          total.keys += part.keys;
          total.expires += part.expires;
        }
      }
    }
    return [...databases]
      .filter(([, { keys }]) => keys > 0)
      .map(([db, { keys, expires, rest }]) => {
        const expiring = Math.max(Math.min(Math.round(expires), keys), 0);
        return `db${db}:keys=${keys},expires=${expiring}${rest}\r\n`;
      })
      .join('');
  }
}

async function surplusesOf(engine: Engine, db: number): Promise<KeyCounts[]> {
  if (!engine.clustered) return [await engine.call('entry.usage.count', { db })];
  const parts: KeyCounts[] = [];
  for (const [first, end] of engine.primary.slots)
    for (let slot = first; slot <= end; slot += SLOTS_A_STEP)
      parts.push(
        await engine.call('entry.usage.count', { db, slot, last: Math.min(slot + SLOTS_A_STEP - 1, end) }),
      );
  return parts;
}
