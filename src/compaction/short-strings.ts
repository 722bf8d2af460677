import { batchesOf, groupBy, sumOf, thinned } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { stats as counters } from '../common/stats.js';
import type { StoreStats } from '../engine/calls/compaction.js';
import { type Entry, paysForStore } from '../format/sizes.js';
import type { ValueTable } from '../format/value-table.js';
import { maxShortBytes, plainKeys, readStrings, slotAt } from './keyspace.js';
import type { Location, Pass, Surveyed } from './pass.js';
import { codesField, finishRecoding } from './recode.js';
import { describe, SAMPLE_SIZE, SHARDS_PART, sampleStore, shareFor, take, walk } from './sample.js';
import { finish, labelOf, resume, tighten } from './store.js';
import { bytesOf, chooseTable, setTable, type TableChoice, tableField, tableFor } from './tables.js';

/** A slot gets a store once it has this many plain keys, and they save what its manifest costs. */
const MIN_KEYS_IN_A_SLOT = 8;
const KEYS_A_STEP = 64;
/** On a Cluster keys are sorted by slot in runs of this many, so that a step opens few stores. */
const KEYS_SORTED = 65_536;
/** Strings this much longer than the longest in the sample that fits are not even read. */
const LENGTH_MARGIN = 2;

type Slot = number | undefined;

/** The short strings of one namespace in one database, on every primary: what a pass finds, and what it does. */
export class ShortStrings {
  /** How many keys it has packed on each primary. */
  readonly packed = new Map<Location, number>();
  private readonly stores = new Map<Slot, Surveyed>();
  private readonly plainCounts = new Map<Slot, number>();
  /** SCAN's order is that of a hash, so its first keys are a fair sample. */
  private readonly firstKeys = new Map<Location, Bytes[]>();
  private fieldAt = 0;
  private choice: TableChoice | undefined;

  constructor(
    private readonly pass: Pass,
    private readonly pattern: Bytes,
    /** The database, on any primary. */
    private readonly home: Location,
  ) {}

  noteStore(location: Location, stats: StoreStats): void {
    this.stores.set(stats.slot, { location, stats });
  }

  notePlain(database: Location, keys: Bytes[], fieldAt: number): void {
    this.fieldAt = fieldAt;
    for (const key of keys) {
      const slot = slotAt(database, key);
      this.plainCounts.set(slot, (this.plainCounts.get(slot) ?? 0) + 1);
    }
    const first = this.firstKeys.get(database) ?? [];
    if (first.length < SAMPLE_SIZE) first.push(...keys);
    this.firstKeys.set(database, first);
  }

  async compact(): Promise<void> {
    const { pass, pattern } = this;
    const { engine, ref } = this.home;
    const allStats = [...this.stores.values()].map(({ stats }) => stats);
    const plain = sumOf([...this.plainCounts.values()], Number);
    const [packed, churn] = [sumOf(allStats, (one) => one.count), sumOf(allStats, (one) => one.churn)];
    const name = `${ref.db} strings ${pattern}`;
    const isDue = pass.schedule.isDue(name, { plain, packed, churn });
    if (!isDue && !allStats.some((one) => pass.owesWork(one))) return;
    await pass.attempt(name, async () => {
      await this.onEachStore(async (store) => {
        if (store.stats.unfinished) store.stats = (await resume(pass, store.location)) ?? store.stats;
      });
      const share = shareFor(plain + packed);
      const plainSample = await this.samplePlain(share, plain);
      await (engine.clustered ? this.compactSlots(plainSample, share) : this.compactOne(plainSample, share));
    });
  }

  private async onEachStore(work: (store: Surveyed) => Promise<void>): Promise<void> {
    for (const store of this.stores.values()) await this.pass.skips.attempt(() => work(store));
  }

  private async compactOne(plainSample: Entry[], share: number): Promise<void> {
    const { pass, pattern } = this;
    const { engine, ref } = this.home;
    const location = { engine, ref: { ...ref, pattern } };
    const store = await describe(pass, location);
    const sample = store ? await sampleStore(pass, location, store, share) : { loose: [], paged: [], share };
    const loose = [...sample.loose, ...plainSample];
    this.choice = await chooseTable(pass, { ...sample, loose }, store, store?.sheets ?? []);
    if (store) await setTable(pass, location, store, this.tableIn(undefined));
    await this.adopt(plainSample);
    await finish(pass, location, labelOf(pattern));
  }

  /** The stores of a Cluster's slots have no sheets. They share one table, since a proxy keeps one for each namespace. */
  private async compactSlots(plainSample: Entry[], share: number): Promise<void> {
    const { pass } = this;
    const stores = [...this.stores.values()];
    const sample = [...plainSample];
    // A small store's share is under one step's worth, so it is carried over until a store is worth a call.
    let owed = 0;
    await this.onEachStore(async ({ location, stats }) => {
      owed += stats.count * share;
      if (owed < Math.min(stats.count, KEYS_A_STEP)) return;
      const taken = await take(walk(pass, location, SHARDS_PART), owed);
      sample.push(...taken.entries);
      owed -= taken.seen;
    });
    const coded = stores.filter(({ stats }) => stats.tableId).sort((a, b) => b.stats.count - a.stats.count);
    const largest = coded[0] && (await describe(pass, coded[0].location));
    this.choice = await chooseTable(pass, { loose: sample, paged: [], share }, largest);
    const advance = pass.phase(`refining ${labelOf(this.pattern)}`, stores.length);
    await this.onEachStore(async ({ location, stats }) => {
      const recodes = await setTable(pass, location, stats, this.tableIn(stats.slot));
      if (recodes) await finishRecoding(pass, location, await describe(pass, location));
      if (recodes || stats.isSlack || stats.unfinished || !pass.options.background)
        await tighten(pass, location);
      advance(1);
    });
    await this.adopt(plainSample);
  }

  private tableIn(slot: Slot): ValueTable | undefined {
    const stats = this.stores.get(slot)?.stats;
    return tableFor(this.choice, (stats?.count ?? 0) + (this.plainCounts.get(slot) ?? 0), stats?.tableId);
  }

  private async samplePlain(share: number, plain: number): Promise<Entry[]> {
    const sample: Entry[] = [];
    const kept = sumOf([...this.firstKeys.values()], (keys) => keys.length);
    for (const [database, keys] of this.firstKeys) {
      const count = Math.ceil((keys.length / kept) * plain * share);
      for (const batch of batchesOf(thinned(keys, count), KEYS_A_STEP)) {
        const entries = await readStrings(this.pass, database, batch);
        sample.push(...entries.map(({ field, value }) => ({ field: field.slice(this.fieldAt), value })));
      }
    }
    return sample;
  }

  /** Packs the plain strings, in the places where the sample says that it pays. */
  private async adopt(sample: Entry[]): Promise<void> {
    const { pass } = this;
    if (sample.length === 0) return;
    const savings = await pass.planner.call('savings', sample, bytesOf(this.choice?.table));
    const coded = sumOf(savings, Number) / sample.length;
    const bare = sumOf(await pass.planner.call('savings', sample), Number) / sample.length;
    const paying = new Set<Slot>();
    for (const [slot, count] of this.plainCounts) {
      const saving = this.tableIn(slot) ? coded : bare;
      const needsNoNewStore =
        slot === undefined || (this.stores.get(slot)?.stats.count ?? 0) >= MIN_KEYS_IN_A_SLOT / 2;
      const pays = needsNoNewStore ? saving > 0 : count >= MIN_KEYS_IN_A_SLOT && paysForStore(count, saving);
      if (pays) paying.add(slot);
    }
    if (paying.size === 0) return;
    const fitting = sample.filter((_, index) => savings[index] > 0);
    const longest = Math.min(
      maxShortBytes(this.home),
      LENGTH_MARGIN * Math.max(...fitting.map(({ value }) => value.length)),
    );
    const advance = pass.phase(
      `packing ${labelOf(this.pattern)}`,
      sumOf([...paying], (slot) => this.plainCounts.get(slot) ?? 0),
    );
    for (const database of this.firstKeys.keys()) {
      let run: { key: Bytes; slot: Slot }[] = [];
      for await (const { strings } of pass.ahead(plainKeys(pass, database, longest))) {
        const keys = strings.find(({ pattern }) => pattern === this.pattern)?.keys ?? [];
        run.push(
          ...keys.map((key) => ({ key, slot: slotAt(database, key) })).filter(({ slot }) => paying.has(slot)),
        );
        if (run.length < (database.engine.clustered ? KEYS_SORTED : KEYS_A_STEP * 4)) continue;
        await this.pack(database, run, advance);
        run = [];
      }
      await this.pack(database, run, advance);
    }
  }

  private async pack(
    database: Location,
    run: { key: Bytes; slot: Slot }[],
    advance: (count: number) => void,
  ): Promise<void> {
    run.sort((a, b) => (a.slot ?? 0) - (b.slot ?? 0));
    for (const batch of batchesOf(run, KEYS_A_STEP)) {
      await this.pass.skips.attemptBatch(batch, (some) => this.packBatch(database, some));
      advance(batch.length);
    }
  }

  private async packBatch(database: Location, batch: { key: Bytes; slot: Slot }[]): Promise<void> {
    const groups = [...groupBy(batch, ({ slot }) => slot)].map(([slot, own]) => ({
      slot,
      keys: own.map(({ key }) => key),
      coded: this.tableIn(slot) !== undefined,
    }));
    const toCode = groups.flatMap(({ keys, coded }) => (coded ? keys : []));
    const table = toCode.length > 0 ? this.choice?.table : undefined;
    const values = table ? (await readStrings(this.pass, database, toCode)).map(({ value }) => value) : [];
    const request = { pattern: this.pattern, groups, ...tableField(table), ...codesField(table, values) };
    const changedBefore = this.pass.changed;
    await this.pass.write(database, 'maintenance.adopt.strings', request);
    const packed = this.pass.changed - changedBefore;
    this.packed.set(database, (this.packed.get(database) ?? 0) + packed);
    counters.packedKeys += packed;
  }
}
