import { randomInt } from 'node:crypto';
import { type Bytes, bufferOf } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import type { CollectionRead } from '../engine/heartbeat.js';
import { matchesId } from '../format/checksums.js';
import { LONGEST_PACKED_FIELD, storedField } from '../format/fields.js';
import { Layout, messagePack, type StoreKind } from '../format/layout.js';
import { PHYSICAL_PREFIX } from '../format/names.js';
import { shardHash } from '../format/shard-hash.js';
import { placeOf } from '../format/slots.js';
import { type Codes, Pieces, piecesOfTable } from '../format/values.js';
import type { Frame } from '../resp/frame.js';
import { BY_ENGINE_MS, Seen, Sightings } from './sightings.js';
import { WholeShards } from './whole-shards.js';

const GENERATION_LENGTH = 10;
const MAX_COLLECTIONS = 128;
/** The engine names no collection with a longer key. */
const LONGEST_KEY = 1024;
/** After a plain entry, a value in chunks or an entry that had shifted was seen, lookups allow for one for this long. */
const MEMORY_MS = 10_000;
/** A failure costs a second round trip. With more than one in this many reads, the engine takes over for a while. */
const READS_A_FAILURE = 100;
const MAX_CREDIT = 4 * READS_A_FAILURE;
const PAUSE_MS = 2000;

const NO_CODES: Codes = new Map();
const NO_FIELDS: readonly Bytes[] = [];

/** What the proxy last saw of one store. It is a guess, which each lookup checks. */
export class SeenStore {
  /** Undefined while there is no manifest. */
  layout: Layout | undefined = undefined;
  /** The manifest's tables and vocabularies that are at hand, by field. */
  codes: Codes = NO_CODES;
  /** Only the engine can read it for now. */
  isPaused = false;

  constructor(
    /** The manifest's key. */
    readonly manifest: Bytes,
    readonly place: Bytes,
  ) {}

  /** The fields of the manifest to ask for, after `state`. */
  get lacking(): readonly Bytes[] {
    const { layout, codes } = this;
    if (!layout || layout.versions.size === codes.size) return NO_FIELDS;
    return [...layout.versions.keys()].filter((field) => !codes.has(field));
  }

  /** Takes the manifest's `state` as it is now. */
  learn(state: Buffer | undefined, { kind, owner }: Source): void {
    const old = this.layout;
    const layout = state && new Layout(state, this.place, kind, owner);
    this.layout = layout;
    const kept = [...this.codes].filter(
      ([field]) => layout?.versions.get(field) === old?.versions.get(field),
    );
    if (kept.length < this.codes.size) this.codes = new Map(kept);
  }

  /** Takes another field of the manifest, which was read together with `state`. A damaged one is left to the engine. */
  learnCodes(field: Bytes, content: Buffer): void {
    const id = this.layout?.versions.get(field);
    if (id === undefined || !matchesId(content, id)) return;
    const pieces = field.startsWith('table')
      ? piecesOfTable(content)
      : new Pieces(messagePack.decode(content) as Buffer[]);
    this.codes = new Map(this.codes).set(field, pieces);
  }
}

/** What lookups read: one big hash or set, or a namespace's small keys. It keeps what recent reads of it have met. */
export class Source {
  plainUntil = 0;
  shiftsUntil = 0;
  /** The most chunks that a value has had lately. */
  chunks = 1;
  chunksUntil = 0;
  pausedUntil = 0;
  /** A collection's key no longer leads to this store. */
  isGone = false;
  /** The key of a collection's plain entries. */
  readonly remainder: Bytes;
  /** The consumer group of a collection's head. */
  readonly group: Bytes;
  failures = 0;
  readonly wholeShards = new WholeShards();
  /** By hash slot. A collection and a single server have one, at 0. */
  private readonly stores: (SeenStore | undefined)[] = [];
  private readonly pausedStores: SeenStore[] = [];
  private storesResumeAt = 0;
  private hasSightings = false;
  private engineKeysUntil = 0;
  private readonly salt = randomInt(2 ** 30);
  private credit = MAX_CREDIT;

  constructor(
    readonly kind: StoreKind,
    /** A namespace's pattern, or a collection's key. */
    readonly owner: Buffer,
    readonly sightings: Sightings,
    /** The length of the prefix that a small key has and its field has not. */
    readonly skipped: number,
    /** The key of a collection's manifest. */
    readonly manifest: Bytes = '',
  ) {
    this.remainder = `${manifest}r`;
    this.group = PHYSICAL_PREFIX + manifest.slice(-GENERATION_LENGTH);
    if (manifest) this.stores[0] = new SeenStore(manifest, manifest.slice(0, -GENERATION_LENGTH));
  }

  /** `slot` is -1 on a single server. */
  storeIn(slot: number): SeenStore {
    const at = this.kind === 'strings' ? Math.max(slot, 0) : 0;
    this.stores[at] ??= new SeenStore(`${placeOf(slot)}n:${this.owner.toString('latin1')}`, placeOf(slot));
    return this.stores[at];
  }

  /** The id of a field's sighting, given the field's hash. */
  idOf(hash: number): number {
    return Math.imul(hash ^ this.salt, 0x9e3779b1);
  }

  /** Whether lookups are likely to answer for the first key of a command. */
  suits(frame: Frame, slot: number, now: number): boolean {
    if (now < this.pausedUntil) return false;
    if (this.pausedStores.length > 0 && now >= this.storesResumeAt)
      for (const store of this.pausedStores.splice(0)) store.isPaused = false;
    if (this.pausedStores.length > 0 && this.storeIn(slot).isPaused) return false;
    return now >= this.engineKeysUntil || this.sightings.find(this.idOfKey(frame, 1), now) !== Seen.byEngine;
  }

  /** Call when a word of a command is a key that is about to leave its shard. */
  forget(frame: Frame, index: number, now: number): void {
    const id = this.hasSightings ? this.idOfKey(frame, index) : undefined;
    if (id !== undefined && this.sightings.find(id, now) > Seen.byEngine) this.sightings.forget(id);
  }

  /** Notes where a field with this hash is packed. `kind` is from `Seen`. */
  sawInShard(hash: number, kind: number, entry: number): void {
    this.hasSightings = true;
    this.sightings.note(this.idOf(hash), kind, entry);
  }

  sawPlainKey(hash: number, now: number): void {
    this.sightings.noteAt(this.idOf(hash), Seen.plain, now);
  }

  /** Has the engine take the next reads of a key, such as a big one. */
  leaveToEngine(hash: number, now: number): void {
    this.sightings.noteAt(this.idOf(hash), Seen.byEngine, now);
    this.engineKeysUntil = now + BY_ENGINE_MS;
  }

  /** Has the engine take the next reads of one store. */
  pause(store: SeenStore, now: number): void {
    if (store.isPaused) return;
    store.isPaused = true;
    if (this.pausedStores.push(store) === 1) this.storesResumeAt = now + MEMORY_MS;
  }

  sawPlain(now: number): void {
    this.plainUntil = now + MEMORY_MS;
  }

  sawShift(now: number): void {
    this.shiftsUntil = now + MEMORY_MS;
  }

  sawChunks(count: number, now: number): void {
    if (count < this.chunks && now < this.chunksUntil) return;
    this.chunks = count;
    this.chunksUntil = now + MEMORY_MS;
  }

  succeed(): void {
    if (this.credit < MAX_CREDIT) this.credit++;
  }

  /** `failures` is what that count was when the read was planned. Reads that were under way together fail as one. */
  fail(failures: number, now: number): void {
    if (failures !== this.failures) return;
    this.failures++;
    this.credit -= READS_A_FAILURE;
    if (this.credit >= 0) return;
    this.credit = READS_A_FAILURE;
    this.pausedUntil = now + PAUSE_MS;
  }

  private idOfKey(frame: Frame, index: number): number {
    const start = frame.startOf(index) + this.skipped;
    const end = frame.endOf(index);
    if (end - start > LONGEST_PACKED_FIELD) return this.idOf(0);
    const stored = storedField(frame.buffer, start, end);
    return this.idOf(stored ? shardHash(stored, 0, stored.length) : shardHash(frame.buffer, start, end));
  }
}

/** The sources that lookups may read: every namespace's small keys, and the collections that were read lately. */
export class Sources {
  private readonly sightings = new Sightings();
  private readonly smallKeys = new WeakMap<Glob, Source[]>();
  /** Oldest first. */
  private readonly collections = new Map<string, Source>();

  ofNamespace(db: number, namespace: Glob): Source {
    let byDb = this.smallKeys.get(namespace);
    if (!byDb) {
      byDb = [];
      this.smallKeys.set(namespace, byDb);
    }
    byDb[db] ??= new Source('strings', bufferOf(namespace.pattern), this.sightings, namespace.prefix.length);
    return byDb[db];
  }

  /** The big hash or set that a command's first key is thought to be. */
  ofCollection(db: number, frame: Frame): Source | undefined {
    if (this.collections.size === 0 || frame.endOf(1) - frame.startOf(1) > LONGEST_KEY) return undefined;
    const source = this.collections.get(`${db} ${frame.word(1)}`);
    return source?.isGone ? undefined : source;
  }

  /** Takes the packed collections that the engine has read for this proxy since the last heartbeat. */
  learn(reads: CollectionRead[]): void {
    for (const { db, kind, owner, manifest } of reads) {
      const name = `${db} ${owner}`;
      const known = this.collections.get(name);
      const isSame = known && !known.isGone && known.manifest === manifest;
      this.collections.delete(name);
      this.collections.set(
        name,
        isSame ? known : new Source(kind, bufferOf(owner), this.sightings, 0, manifest),
      );
    }
    for (const name of this.collections.keys()) {
      if (this.collections.size <= MAX_COLLECTIONS) break;
      this.collections.delete(name);
    }
  }
}
