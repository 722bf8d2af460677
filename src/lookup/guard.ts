import type { Bytes } from '../common/bytes.js';
import type { Layout } from '../format/layout.js';
import { REGISTRY_COPY } from '../format/names.js';
import type { Codes } from '../format/values.js';
import { Marker } from '../resp/replies.js';
import type { Reply } from '../resp/reply.js';
import { bulk, opening } from '../resp/values.js';
import { Spares, Writer } from '../resp/writer.js';
import type { Source } from './sources.js';

const XPENDING = opening('XPENDING', 3);
const HGET = bulk('HGET');
const HMGET = bulk('HMGET');
const STATE = bulk('state');
const EXISTS = bulk('EXISTS');
const EXISTS_ONE = opening('EXISTS', 2);
const HEXISTS = opening('HEXISTS', 3);

const spares = new Spares(() => new Writer(256));

/** The commands that show whether a guess at one store was right, and their verdict. */
export class Guard {
  /** What the reads were planned by. */
  readonly planned: Layout | undefined;
  /** Each read of an entry asks for a plain one too. */
  readonly probesPlain: boolean;
  /** Each read of a shard asks for this many chunks. */
  readonly chunks: number;
  /** The store as the transaction found it. Another link may tell the source otherwise meanwhile. */
  actual: Layout | undefined = undefined;
  codes: Codes;
  reads = 0;
  /** The guess was right, but for the numbers of shards. */
  holds = false;
  hasFailed = false;
  hasPlain = false;
  mostChunksSeen = 1;
  private readonly earlierFailures: number;
  private readonly lacking: Bytes[];
  /** How many keys one EXISTS must show to be absent, and their names. */
  private absent = 0;
  private keys: Writer | undefined = undefined;

  constructor(
    readonly source: Source,
    now: number,
  ) {
    this.planned = source.layout;
    this.probesPlain = source.plainUntil > now || !source.layout;
    this.chunks = source.chunksUntil > now ? source.chunks : 1;
    this.codes = source.codes;
    this.lacking = source.lacking;
    this.earlierFailures = source.failures;
  }

  /** Has the guard show that an entry is not plain: a string by its key, or a collection by its remainder. */
  expectNoPlain(buffer: Buffer, start: number, end: number): void {
    const { kind, remainder } = this.source;
    if (kind !== 'strings' && this.keys) return;
    this.keys ??= spares.borrow();
    this.absent++;
    if (kind === 'strings') this.keys.bulk(buffer, start, end);
    else this.keys.bulk(remainder);
  }

  /** Appends the commands, and returns their number. */
  writeTo(out: Writer): number {
    const { source, lacking, keys } = this;
    const isCollection = source.kind !== 'strings';
    if (isCollection) {
      // This fails unless the key is a stream with a group of that name, and so the store's head.
      out.append(XPENDING);
      out.bulk(source.owner);
      out.bulk(source.group);
    }
    out.header(3 + lacking.length, Marker.array);
    out.append(lacking.length > 0 ? HMGET : HGET);
    out.bulk(source.manifest);
    out.append(STATE);
    for (const field of lacking) out.bulkText(field);
    if (keys) {
      out.header(1 + this.absent, Marker.array);
      out.append(EXISTS);
      spares.drain(keys, out);
    }
    if (this.expectsNoStore) this.writeSearchForTraces(out);
    return 1 + Number(isCollection) + Number(this.absent > 0) + (this.expectsNoStore ? 2 : 0);
  }

  private get expectsNoStore(): boolean {
    return this.source.kind === 'strings' && !this.planned;
  }

  /** A manifest that was lost leaves its copy, or a note in the registry's. Then its keys are not missing. */
  private writeSearchForTraces(out: Writer): void {
    const { manifest } = this.source;
    out.append(EXISTS_ONE);
    out.bulk(this.source.manifestCopy);
    out.append(HEXISTS);
    out.bulk(REGISTRY_COPY);
    out.bulk(manifest);
  }

  /** Takes the replies to those commands. */
  *check(): Generator<void, void, Reply> {
    const { source } = this;
    const isOwned = source.kind === 'strings' || (yield).isArray;
    const isRead = this.readManifest(yield) && source.isReadable;
    const { layout, codes } = source;
    this.actual = layout;
    this.codes = codes;
    this.hasPlain = this.absent > 0 && !(yield).isZero;
    const hasCopy = this.expectsNoStore && !(yield).isZero;
    const hasNote = this.expectsNoStore && !(yield).isZero;
    source.isGone ||= !isOwned || (source.kind !== 'strings' && !layout);
    this.holds = isRead && !this.hasPlain && !source.isGone && layout?.shape === this.planned?.shape;
    this.holds &&= !hasCopy && !hasNote;
  }

  /** Tells the source how the reads went. */
  conclude(): void {
    if (this.hasPlain) this.source.sawPlain();
    if (this.mostChunksSeen > 1) this.source.sawChunks(this.mostChunksSeen);
    if (this.holds && !this.hasFailed) this.source.succeed(this.reads);
    // Transactions that were under way together count as one wrong guess.
    else if (this.source.failures === this.earlierFailures) this.source.fail();
  }

  private readManifest(reply: Reply): boolean {
    const { source, lacking } = this;
    if (reply.isError) return false;
    if (source.layout && reply.isText(source.layout.bytes)) return true;
    const [state, ...contents] = reply.isArray ? reply.texts() : [reply.text];
    try {
      source.learn(state);
      for (const [index, content] of contents.entries())
        if (content) source.learnCodes(lacking[index], content);
      return true;
    } catch {
      // The engine says what is wrong with the manifest.
      return false;
    }
  }
}
