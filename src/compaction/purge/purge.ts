// What a client has deleted or overwritten must not live on in a dictionary: a coding, a symbol table, a sheet with
// its vocabulary, or the name of a family. Each is made of pieces of the data that it was trained on, so the test is
// exact. A dictionary stays if each of its pieces still occurs in the data that it serves. Otherwise it is outdated,
// and the rest of the pass replaces it with one that is trained on the data of today.
import { groupBy } from '../../common/arrays.js';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Sheet } from '../../engine/calls/compaction.js';
import type { Member } from '../../engine/member.js';
import type { Items } from '../../format/items.js';
import { ValueTable } from '../../format/value-table.js';
import type { Pass, Surveyed } from '../pass.js';
import { Families, keyPrefixesOf } from '../records/families.js';
import { describe } from '../sample.js';
import { refineSheets } from '../sheets.js';
import { labelOf, weedStubs } from '../store.js';
import { isPacking } from '../survey.js';
import { type Seeker, seekInNamespace, seekInStore } from './live-data.js';
import { PieceSearch } from './pieces.js';

function searchItems(search: PieceSearch, items: Items): void {
  for (let index = 0; index < items.count; index++)
    search.search(items.buffer, items.startOf(index), items.endOf(index));
}

export class Purge {
  /** The names of the families that were deleted, by database. */
  private readonly deletedFamilies = new Map<number, Bytes[]>();
  private hasLeftSheets = false;
  private readonly byNamespace: Map<string, Surveyed[]>;

  constructor(
    private readonly pass: Pass,
    private readonly member: Member,
    private readonly stores: Surveyed[],
    private readonly dbs: Set<number>,
  ) {
    this.byNamespace = groupBy(stores, ({ stats }) => `${stats.db} ${stats.pattern}`);
  }

  /** Marks the outdated codings and tables, and at once removes what needs no training. */
  async begin(): Promise<void> {
    const { pass, stores } = this;
    pass.isPurging = true;
    const advance = pass.phase('purging', stores.length);
    for (const db of this.dbs) await pass.skips.attempt(() => this.checkCodings(db));
    // Stores that are alike share a table, which may have been trained on any one of them.
    for (const [id, holders] of groupBy(stores, ({ stats }) => stats.tableId))
      if (id !== undefined) await pass.skips.attempt(() => this.checkTable(id, holders));
    for (const store of stores) {
      if (store.stats.hasSheets) await pass.skips.attempt(() => this.checkSheets(store));
      if (store.stats.hasStubs) await pass.skips.attempt(() => weedStubs(pass, store.location));
      advance(1);
    }
  }

  /** Whether nothing outdated is left in the namespaces that pack, given all served stores after the pass. */
  async isComplete(served: Surveyed[]): Promise<boolean> {
    const { outdatedTables } = this.pass;
    const stores = served.filter(isPacking);
    const outOfReach = new Set(served.flatMap((store) => (isPacking(store) ? [] : store.stats.codings)));
    // Until a store is recoded, it also has its previous table.
    const keepsTable = ({ stats }: Surveyed): boolean =>
      stats.previousTableId !== undefined || outdatedTables.has(stats.tableId ?? '');
    let isComplete = !this.hasLeftSheets && !stores.some(keepsTable);
    for (const db of this.dbs) {
      const families = await this.familiesIn(db);
      // On a Cluster, a proxy may have copied a name back while it was being deleted from one copy after another.
      const revived = (this.deletedFamilies.get(db) ?? []).filter((name) => families.names.includes(name));
      await families.delete(revived);
      isComplete &&= [...families.retired].every((id) => outOfReach.has(id));
    }
    return isComplete;
  }

  private familiesIn(db: number): Promise<Families> {
    return new Families(this.member, db, this.pass.options.patienceMs).load();
  }

  private storesOf(db: number, { pattern }: Glob): Surveyed[] {
    return this.byNamespace.get(`${db} ${pattern}`) ?? [];
  }

  private seekIn(db: number, namespace: Glob, families: Families, seeker: Seeker): Promise<void> {
    const scope = { db, namespace, stores: this.storesOf(db, namespace) };
    return seekInNamespace(this.pass, this.member, scope, families, seeker);
  }

  private async checkCodings(db: number): Promise<void> {
    const { member, pass } = this;
    const families = await this.familiesIn(db);
    const ofServed = new Set(member.served.flatMap((one) => families.of(one).map(({ name }) => name)));
    const dead = families.names.filter((name) => !ofServed.has(name));
    const packing = member.engines.flatMap(({ view }) => view.packing);
    for (const namespace of member.served.filter(({ pattern }) => packing.includes(pattern)))
      await pass.skips.attempt(async () =>
        dead.push(...(await this.checkNamespace(db, namespace, families))),
      );
    await families.delete(dead);
    this.deletedFamilies.set(db, dead);
  }

  /** Retires the namespace's outdated codings. Returns the names of its families that no key belongs to. */
  private async checkNamespace(db: number, namespace: Glob, families: Families): Promise<Bytes[]> {
    const own = families.of(namespace);
    const ids = new Set([
      ...own.flatMap(({ name }) => families.choices.get(name)?.id ?? []),
      ...this.storesOf(db, namespace).flatMap(({ stats }) => stats.codings),
    ]);
    const piecesById = new Map<string, Bytes[]>();
    for (const id of ids) {
      const coding = families.retired.has(id) ? undefined : await families.soundCodingOf(id);
      if (coding) piecesById.set(id, coding.pieces);
    }
    const search = new PieceSearch([...piecesById.values()].flat());
    const unseenPrefixes = new Set(own.flatMap(({ keyPrefix }) => keyPrefix || []));
    await this.seekIn(db, namespace, families, {
      isDone: () => search.unseen.size + unseenPrefixes.size === 0,
      noteItems: (items) => searchItems(search, items),
      noteField(field) {
        if (unseenPrefixes.size > 0) for (const prefix of keyPrefixesOf(field)) unseenPrefixes.delete(prefix);
      },
    });
    const outdated = [...piecesById].filter(([, pieces]) => pieces.some((piece) => search.unseen.has(piece)));
    await families.retire(outdated.map(([id]) => id));
    return own.flatMap(({ name, keyPrefix }) => (unseenPrefixes.has(keyPrefix) ? [name] : []));
  }

  private async checkTable(id: Bytes, holders: Surveyed[]): Promise<void> {
    const { pass, member } = this;
    // Until every piece has been found, it counts as outdated, also if this fails.
    pass.outdatedTables.add(id);
    const first = await describe(pass, holders[0].location);
    if (!first?.table || first.tableId !== id) return;
    const search = new PieceSearch(ValueTable.parse(bufferOf(first.table)).pieces);
    const seeker: Seeker = {
      isDone: () => search.unseen.size === 0,
      noteItems: (items) => searchItems(search, items),
    };
    // On a Cluster, a namespace has a store in each slot, and they count as one.
    const owners = groupBy(holders, ({ stats }) => `${stats.db} ${stats.pattern} ${stats.generation}`);
    for (const [holder] of owners.values()) {
      if (seeker.isDone()) break;
      const { db, pattern } = holder.stats;
      const namespace = member.served.find((one) => one.pattern === pattern);
      if (namespace) await this.seekIn(db, namespace, await this.familiesIn(db), seeker);
      else await seekInStore(pass, holder, seeker);
    }
    if (seeker.isDone()) pass.outdatedTables.delete(id);
  }

  /** A sheet's pattern is part of the field of each entry on it, and each word of its vocabulary is a whole value. */
  private async checkSheets(store: Surveyed): Promise<void> {
    const { pass } = this;
    const sheetsNow = async (): Promise<Sheet[]> => (await describe(pass, store.location))?.sheets ?? [];
    const sheets = await sheetsNow();
    const unseen = new Set(sheets.flatMap(({ words }) => words));
    await seekInStore(pass, store, {
      isDone: () => unseen.size === 0,
      noteItems: (items) => unseen.delete(items.word(0)),
    });
    const outdated = sheets.filter(
      ({ count, words }) => count === 0 || words.some((word) => unseen.has(word)),
    );
    // A store has room for one spare sheet, so they are replaced one at a time.
    for (const sheet of outdated) {
      await refineSheets(pass, store.location, labelOf(store.stats.owner), sheet);
      this.hasLeftSheets ||= (await sheetsNow()).some(({ id }) => id === sheet.id);
    }
  }
}
