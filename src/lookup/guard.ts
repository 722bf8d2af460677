import type { Bytes } from '../common/bytes.js';
import type { Layout } from '../format/layout.js';
import { PHYSICAL_PREFIX, REGISTRY_COPY } from '../format/names.js';
import type { Codes } from '../format/values.js';
import { Marker } from '../resp/replies.js';
import type { Reply } from '../resp/reply.js';
import { bulk, opening } from '../resp/values.js';
import { Spares, Writer } from '../resp/writer.js';
import type { SeenStore, Source } from './sources.js';

const XPENDING = opening('XPENDING', 3);
const HGET = opening('HGET', 3);
const HMGET = bulk('HMGET');
const STATE = bulk('state');
const EXISTS = bulk('EXISTS');
const EXISTS_ONE = opening('EXISTS', 2);
const HEXISTS = opening('HEXISTS', 3);

const spares = new Spares(() => new Writer(256));

/** The commands that show whether one transaction's guess at a store was right, and their verdict. */
export class Guard {
  /** What the reads were planned by. */
  readonly planned: Layout | undefined;
  /** Plain entries are likely, so each read allows for one. */
  readonly expectsPlain: boolean;
  /** Each read of a hash shard asks for this many chunks. */
  readonly chunks: number;
  readonly earlierFailures: number;
  /** The reads that need it. With none, it sends no command. */
  reads = 0;
  /** The store as the transaction found it. Another link may tell the source otherwise meanwhile. */
  actual: Layout | undefined = undefined;
  codes: Codes;
  /** The names and the cells that the reads have asked for are the store's. Its lanes may have changed. */
  holds = false;
  /** Another lookup would do no better. */
  needsEngine = false;
  /** An entry that was expected not to be plain is. */
  hasPlain = false;
  /** There is no manifest, and none was lost. */
  hasNoStore = false;
  private readonly lacking: readonly Bytes[];
  /** How many keys one EXISTS must show to be absent, and their names. */
  private absent = 0;
  private keys: Writer | undefined = undefined;

  constructor(
    readonly source: Source,
    readonly store: SeenStore,
    readonly now: number,
  ) {
    this.planned = store.layout;
    this.expectsPlain = source.plainUntil > now || !store.layout;
    this.chunks = source.chunksUntil > now ? source.chunks : 1;
    this.codes = store.codes;
    this.lacking = store.lacking;
    this.earlierFailures = source.failures;
  }

  /** Has the guard show that an entry is not plain: a small key by its name, or a collection's by its remainder. */
  expectNoPlain(buffer: Buffer, start: number, end: number): void {
    const { kind, remainder } = this.source;
    if (kind !== 'strings' && this.keys) return;
    this.keys ??= spares.borrow();
    this.absent++;
    if (kind === 'strings') this.keys.bulk(buffer, start, end);
    else this.keys.bulkText(remainder);
  }

  /** The number of its commands. */
  get size(): number {
    if (this.reads === 0) return 0;
    return 1 + Number(this.source.kind !== 'strings') + Number(this.absent > 0) + (this.seeksTraces ? 2 : 0);
  }

  writeTo(out: Writer): void {
    const { source, store, lacking, keys } = this;
    if (this.reads === 0) return;
    if (source.kind !== 'strings') {
      // This fails unless the key is a stream with a group of that name, and so the store's head.
      out.append(XPENDING);
      out.bulk(source.owner);
      out.bulkText(source.group);
    }
    if (lacking.length > 0) out.header(3 + lacking.length, Marker.array);
    out.append(lacking.length > 0 ? HMGET : HGET);
    out.bulkText(store.manifest);
    out.append(STATE);
    for (const field of lacking) out.bulkText(field);
    if (keys) {
      out.header(1 + this.absent, Marker.array);
      out.append(EXISTS);
      spares.drain(keys, out);
    }
    if (this.seeksTraces) this.writeSearchForTraces(out);
  }

  /** Takes the replies to those commands. */
  *check(): Generator<void, void, Reply> {
    const { source, store, planned } = this;
    const isOwned = source.kind === 'strings' || (yield).isArray;
    const isRead = this.readManifest(yield);
    const { layout, codes } = store;
    this.actual = layout;
    this.codes = codes;
    this.hasPlain = this.absent > 0 && !(yield).isZero;
    const hasCopy = this.seeksTraces && !(yield).isZero;
    const hasNote = this.seeksTraces && !(yield).isZero;
    source.isGone ||= isRead && (!isOwned || (source.kind !== 'strings' && !layout));
    this.needsEngine = !isRead || source.isGone || layout?.isReadable === false;
    this.hasNoStore = isRead && !layout && this.seeksTraces && !hasCopy && !hasNote;
    this.holds =
      !this.needsEngine && layout?.base === planned?.base && layout?.sheetShapes === planned?.sheetShapes;
    if (this.hasPlain && isRead) source.sawPlain(this.now);
    if (isRead && layout?.isReadable === false) source.pause(store, this.now);
  }

  /** A Cluster's slot keeps no trace of a lost manifest, so there only the engine can tell. */
  private get seeksTraces(): boolean {
    return this.source.kind === 'strings' && !this.planned && this.store.place === PHYSICAL_PREFIX;
  }

  /** A manifest that was lost leaves its copy, or a note in the registry's. Then its keys are not missing. */
  private writeSearchForTraces(out: Writer): void {
    const { manifest } = this.store;
    out.append(EXISTS_ONE);
    out.bulkText(`${PHYSICAL_PREFIX}copy:${manifest.slice(PHYSICAL_PREFIX.length)}`);
    out.append(HEXISTS);
    out.bulk(REGISTRY_COPY);
    out.bulkText(manifest);
  }

  private readManifest(reply: Reply): boolean {
    const { source, store, lacking } = this;
    if (reply.isError) return false;
    if (store.layout && reply.isText(store.layout.bytes)) return true;
    const [state, ...contents] = reply.isArray ? reply.texts() : [reply.text];
    try {
      store.learn(state, source);
      for (const [index, content] of contents.entries())
        if (content) store.learnCodes(lacking[index], content);
      return true;
    } catch {
      // The engine says what is wrong with the manifest.
      return false;
    }
  }
}
