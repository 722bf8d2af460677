import { type Bytes, bufferOf } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import type { CollectionRead } from '../engine/heartbeat.js';
import { matchesId } from '../format/checksums.js';
import { Layout, messagePack, type Reading, type StoreKind } from '../format/layout.js';
import { PHYSICAL_PREFIX } from '../format/names.js';
import { type Codes, Pieces, piecesOfTable } from '../format/values.js';
import type { Frame } from '../resp/frame.js';

const GENERATION_LENGTH = 10;
const MAX_COLLECTIONS = 128;
/** The engine names no collection with a longer key. */
const LONGEST_KEY = 1024;
/** After a plain entry or a value in chunks was seen, each lookup allows for one for this long. */
const MEMORY_MS = 10_000;
/** A failure costs a second round trip. With more than one in this many reads, the engine takes over for a while. */
const READS_A_FAILURE = 100;
const MAX_CREDIT = 4 * READS_A_FAILURE;
const PAUSE_MS = 2000;

/** What the proxy last saw of one store. All of it is a guess, which each lookup checks. */
export class Source {
  /** Undefined while there is no manifest. */
  layout: Layout | undefined = undefined;
  /** The manifest's tables and vocabularies that are at hand, by field. */
  codes: Codes = new Map();
  plainUntil = 0;
  /** The most chunks that a value has had lately. */
  chunks = 1;
  chunksUntil = 0;
  pausedUntil = 0;
  /** A collection's key no longer leads to this store. */
  isGone = false;
  /** The key of a collection's plain entries. */
  readonly remainder: Buffer;
  /** The consumer group of a collection's head. */
  readonly group: Buffer;
  /** Where a manifest of small keys has its copy. */
  readonly manifestCopy: Buffer;
  failures = 0;
  /** The start of the names of its shards. */
  private readonly place: Bytes;
  private credit = MAX_CREDIT;

  constructor(
    readonly kind: StoreKind,
    /** A namespace's pattern, or a collection's key. */
    readonly owner: Buffer,
    /** The manifest's key. */
    readonly manifest: Buffer,
    /** The length of the prefix that a string's key has and its field has not. */
    readonly skipped = 0,
  ) {
    this.remainder = Buffer.concat([manifest, bufferOf('r')]);
    this.manifestCopy = Buffer.concat([bufferOf(`${PHYSICAL_PREFIX}copy:n:`), owner]);
    this.place =
      kind === 'strings' ? PHYSICAL_PREFIX : manifest.toString('latin1').slice(0, -GENERATION_LENGTH);
    this.group = Buffer.concat([bufferOf(PHYSICAL_PREFIX), manifest.subarray(-GENERATION_LENGTH)]);
  }

  /** Whether the engine too would take the manifest for its owner's. */
  get isReadable(): boolean {
    const { layout } = this;
    return !layout || (layout.isReadable && layout.kind === this.kind && layout.owner.equals(this.owner));
  }

  /** The fields of the manifest to ask for, after `state`. */
  get lacking(): Bytes[] {
    const { layout, codes } = this;
    if (!layout || layout.versions.size === codes.size) return [];
    return [...layout.versions.keys()].filter((field) => !codes.has(field));
  }

  /** Takes the manifest's `state` as it is now. */
  learn(state: Buffer | undefined): void {
    const old = this.layout;
    if (!state && !old) return;
    // Outside the pool of buffers, which it would hold on to.
    const layout = state && new Layout(Buffer.alloc(state.length, state), this.place);
    this.layout = layout;
    this.codes = new Map(
      [...this.codes].filter(([field]) => layout?.versions.get(field) === old?.versions.get(field)),
    );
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

  sawPlain(): void {
    this.plainUntil = Date.now() + MEMORY_MS;
  }

  sawChunks(count: number): void {
    const now = Date.now();
    if (count < this.chunks && now < this.chunksUntil) return;
    this.chunks = count;
    this.chunksUntil = now + MEMORY_MS;
  }

  succeed(reads: number): void {
    this.credit = Math.min(this.credit + reads, MAX_CREDIT);
  }

  fail(): void {
    this.failures++;
    this.credit -= READS_A_FAILURE;
    if (this.credit >= 0 && this.isReadable) return;
    this.credit = READS_A_FAILURE;
    this.pausedUntil = Date.now() + (this.isReadable ? PAUSE_MS : MEMORY_MS);
  }
}

/** The stores that lookups may read: every namespace's strings, and the collections that were read lately. */
export class Sources {
  private readonly strings = new WeakMap<Glob, Source[]>();
  /** Oldest first. */
  private readonly collections = new Map<string, Source>();

  /** The source for a read, unless the engine had better serve it. */
  find([kind, form]: Reading, db: number, namespace: Glob, frame: Frame, now: number): Source | undefined {
    const source = kind === 'strings' ? ofStrings(this.strings, db, namespace) : this.ofKey(db, frame);
    const suits = form === 'one' || form === 'many' || source?.layout?.isListable !== false;
    return suits && source?.kind === kind && source.pausedUntil <= now ? source : undefined;
  }

  /** Takes the packed collections that the engine has read for this proxy since the last heartbeat. */
  learn(reads: CollectionRead[]): void {
    for (const { db, kind, owner, manifest } of reads) {
      const name = `${db} ${owner}`;
      const known = this.collections.get(name);
      const isSame = known && !known.isGone && known.manifest.equals(bufferOf(manifest));
      this.collections.delete(name);
      this.collections.set(name, isSame ? known : new Source(kind, bufferOf(owner), bufferOf(manifest)));
    }
    for (const name of this.collections.keys()) {
      if (this.collections.size <= MAX_COLLECTIONS) break;
      this.collections.delete(name);
    }
  }

  private ofKey(db: number, frame: Frame): Source | undefined {
    if (this.collections.size === 0 || frame.endOf(1) - frame.startOf(1) > LONGEST_KEY) return undefined;
    const source = this.collections.get(`${db} ${frame.word(1)}`);
    return source?.isGone ? undefined : source;
  }
}

function ofStrings(known: WeakMap<Glob, Source[]>, db: number, namespace: Glob): Source {
  const { pattern, prefix } = namespace;
  let byDb = known.get(namespace);
  if (!byDb) {
    byDb = [];
    known.set(namespace, byDb);
  }
  byDb[db] ??= new Source(
    'strings',
    bufferOf(pattern),
    bufferOf(`${PHYSICAL_PREFIX}n:${pattern}`),
    prefix.length,
  );
  return byDb[db];
}
