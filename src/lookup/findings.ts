import { hasAt, NO_BYTES } from '../common/bytes.js';
import type { Coding } from '../format/codings/coding.js';
import { MAX_CHUNKS } from '../format/fields.js';
import { Items, VALUE_TYPES, type ValueType } from '../format/items.js';
import { type Lane, LaneAt, type Layout } from '../format/layout.js';
import { shardHash } from '../format/shard-hash.js';
import {
  expiryOf,
  isVacant,
  STAMP_BYTES,
  Tag,
  writeCell,
  writeStampedNumber,
  writeValue,
} from '../format/values.js';
import { isMiss, Reply } from '../resp/reply.js';
import { error, integer, nil, type Protocol } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import { LARGE_RECORD_BYTES } from '../rewrite/answers.js';
import { WRONG_TYPE } from '../rewrite/readers/reader.js';
import type { RecordDecoder } from '../rewrite/records.js';
import type { Attribute } from './attributes.js';
import { EXPIRING_LANES, LANE_SHIFT, Place, type Read } from './read.js';
import { KIND_BITS, MAX_DETAIL, Seen } from './sightings.js';

const [ZERO, ONE] = [integer(0), integer(1)];
const NILS = { 2: nil(2), 3: nil(3) };
const WRONG_TYPE_REPLY = error(WRONG_TYPE);
const WRONG_TYPE_START = Buffer.from('-WRONGTYPE');

const element = new Reply();
/** A short string, on its way to a command other than GET. */
const scratch = new Writer(4096);
const scratchItems = new Items(NO_BYTES, [0, 0], 1);

/**
 * What the probes say of a read. `plain` and `absent` may have the reply to the plain probe as their answer. After
 * `stale` another lookup may do better, and after `unknown` only the engine.
 */
export type Finding = 'found' | 'plain' | 'absent' | 'stale' | 'unknown';

/** Makes the reply to one read after another from the replies to their probes, and notes where each key was. */
export class Findings {
  /** The reply to the plain probe. */
  readonly plain = new Reply();
  private read!: Read;
  private isElement = false;
  private willBeRepeated = false;
  private finding: Finding | undefined = undefined;
  /** The lanes, as bits, that are known not to have the entry. */
  private searched = 0;
  /** The next read will not fail so: the key has been sighted, or it or its store is left to the engine for a while. */
  private willNotRecur = false;
  /** By Redis's clock. */
  private now = Number.NaN;
  private expiresAt: number | undefined = undefined;
  private codingId = '';
  private coding: Coding | undefined = undefined;

  constructor(
    private readonly out: Writer,
    private readonly protocol: Protocol,
    private readonly decoder: RecordDecoder,
  ) {}

  readTime(reply: Reply): void {
    this.now = Number.NaN;
    if (!reply.isArray) return;
    const { buffer } = reply;
    const seconds = buffer.toString('latin1', element.atBulk(buffer, reply.from).from, element.to);
    const microseconds = buffer.toString('latin1', element.atBulk(buffer, element.end).from, element.to);
    this.now = Number(seconds) * 1000 + Math.floor(Number(microseconds) / 1000);
  }

  /**
   * `isElement` is for a read that is one of several in a command, as in MGET. One that `willBeRepeated` only has to
   * find its key.
   */
  begin(read: Read, isElement: boolean, willBeRepeated: boolean): void {
    this.willBeRepeated = willBeRepeated;
    this.read = read;
    this.isElement = isElement;
    this.finding = undefined;
    this.expiresAt = undefined;
    this.searched = 0;
    this.willNotRecur = false;
  }

  /** Takes the reply to a probe. The client's reply is appended as soon as a packed entry is found. */
  take(place: number, reply: Reply): void {
    const { wholeShards, guard } = this.read;
    if (wholeShards & (place >> LANE_SHIFT)) guard.source.wholeShards.receive(reply.end - reply.start);
    if (place === Place.plain) this.plain.at(reply.buffer, reply.start, reply.end);
    if (place <= Place.plain) this.finding = this.takePlain(place, reply);
    else this.finding ??= this.takePacked(place, reply);
  }

  /** Call after the last probe. Unless the read has failed, its reply is appended, or `answersPlain` is true. */
  end(): Finding {
    const { read } = this;
    const { source, earlierFailures, now } = read.guard;
    let finding = this.finding ?? this.concludeAbsent();
    if (finding === 'plain' && read.attempt !== 'pinned') {
      source.sawPlain(now);
      if (read.reader) this.sight(Seen.plain);
    } else if (read.sighting !== 0 && finding !== 'found' && !this.willNotRecur) {
      source.sightings.forget(source.idOf(read.hash));
    }
    if ((finding === 'plain' || finding === 'absent') && !this.answersPlain) {
      if (finding === 'absent' && !read.frame)
        this.out.append(source.kind === 'set' ? ZERO : NILS[this.protocol]);
      else finding = this.askPlainNextTime();
    }
    if (finding === 'stale' && read.attempt === 'second') finding = 'unknown';
    if (finding === 'unknown' && !this.willNotRecur) source.fail(earlierFailures, now);
    else source.succeed();
    return finding;
  }

  get answersPlain(): boolean {
    return (this.read.places & Place.plain) !== 0;
  }

  /** Only Redis knows the reply to any command on a missing key. */
  private askPlainNextTime(): Finding {
    this.read.guard.source.sawPlain(this.read.guard.now);
    return 'stale';
  }

  private takePlain(place: number, reply: Reply): Finding | undefined {
    const { read, finding } = this;
    const { reader, guard } = read;
    if (finding === 'unknown') return finding;
    // The head of a big key is of the wrong type for every one of these commands.
    if (reply.isError)
      return hasAt(reply.buffer, reply.start, WRONG_TYPE_START) ? this.leaveToEngine() : 'unknown';
    if (read.attempt === 'pinned') return 'plain';
    if (!reader) return !reply.isFound ? undefined : guard.holds ? 'plain' : this.guardsFailure();
    if (read.attribute) {
      const text = reply.buffer.toString('latin1', reply.start, reply.end);
      if (read.attribute.ofHeads?.includes(text)) return this.leaveToEngine();
      return text === read.attribute.missing ? undefined : 'plain';
    }
    if (place === Place.plain && !read.showsKey) return finding;
    // In format 1, a head is a list of one element.
    if (reader.type === 'list' && reply.count === 1) return this.leaveToEngine();
    return isMiss(reply.buffer, reply.start) ? undefined : 'plain';
  }

  private takePacked(place: number, reply: Reply): Finding | undefined {
    const { read } = this;
    const { guard, hash } = read;
    if (reply.isError) return 'unknown';
    if (!this.mayBePacked) return this.guardsFailure();
    const layout = guard.actual as Layout;
    if (place < Place.firstLane) return this.takeCell(layout, place, reply);
    const laneAt = 31 - Math.clz32(place) - LANE_SHIFT;
    const planned = (guard.planned as Layout).lanes[laneAt] as Lane;
    // A split or a merge may have moved the entry.
    if (layout.lanes[laneAt]?.indexOf(hash) !== planned.indexOf(hash)) return undefined;
    if (laneAt >= LaneAt.lastingLists) return this.takeList(laneAt, reply);
    this.searched |= 1 << laneAt;
    if (laneAt !== LaneAt.integers && guard.chunks > 1) return this.takeChunks(laneAt, reply.texts());
    if (!reply.isFound) return undefined;
    if (guard.source.kind === 'set') return this.append(ONE);
    const { buffer, from, to } = reply;
    if (from < to && buffer[from] === Tag.chunk) return this.takeChunks(laneAt, [buffer.subarray(from, to)]);
    return this.takeEntry(laneAt, 0, buffer, from, to);
  }

  /** The guard has shown that the probes went to the right store, and nothing says that the entry may be plain. */
  private get mayBePacked(): boolean {
    const { guard, places } = this.read;
    return guard.holds && (!guard.hasPlain || (places & (Place.presence | Place.plain)) !== 0);
  }

  private guardsFailure(): Finding {
    const { needsEngine, store } = this.read.guard;
    this.willNotRecur = store.isPaused;
    return needsEngine ? 'unknown' : 'stale';
  }

  private concludeAbsent(): Finding {
    const { guard, sighting, homes, coversSheets } = this.read;
    const { actual, source, store } = guard;
    if (sighting === Seen.plain) return 'stale';
    if (!this.mayBePacked) return this.guardsFailure();
    if (actual) {
      const isSearched = (actual.laneBits & homes & ~this.searched) === 0;
      return isSearched && (coversSheets || actual.sheets.length === 0) ? 'absent' : 'stale';
    }
    if (guard.hasNoStore) return 'absent';
    // Only the engine can tell whether the manifest was lost.
    source.pause(store, guard.now);
    this.willNotRecur = true;
    return 'unknown';
  }

  private takeCell({ sheets }: Layout, place: number, { buffer, from, to }: Reply): Finding | undefined {
    if (isVacant(buffer, from, to)) return undefined;
    const sheet = sheets[Math.clz32(Place.firstSheet) - Math.clz32(place)];
    if (this.read.usesSightings) this.sight(Seen.inSheet);
    return this.takeString(writeCell(this.stringOutput(), this.read.guard.codes, sheet, buffer, from, to));
  }

  private takeChunks(laneAt: number, [first, ...later]: (Buffer | undefined)[]): Finding | undefined {
    const { source, now, chunks: asked } = this.read.guard;
    if (!first) return undefined;
    if (first[0] !== Tag.chunk) return this.takeEntry(laneAt, 0, first, 0, first.length);
    const count = first[1];
    if (!(count <= MAX_CHUNKS)) return 'unknown';
    source.sawChunks(count, now);
    if (count > asked) return 'stale';
    const chunks = [first.subarray(2), ...later.slice(0, count - 1)].filter((chunk) => chunk !== undefined);
    if (chunks.length !== count) return 'unknown';
    const stored = Buffer.concat(chunks);
    return this.takeEntry(laneAt, 0, stored, 0, stored.length);
  }

  /** Takes some or all of a list shard's fields and values, or the index that LPOS has found. */
  private takeList(laneAt: number, reply: Reply): Finding | undefined {
    const { read } = this;
    const { source, now } = read.guard;
    const isWhole = (read.wholeShards & (1 << laneAt)) !== 0;
    const isSighted = read.sighting !== 0;
    const entry = reply.isArray
      ? this.findInList(laneAt, reply, isWhole && !source.sightings.isCrowded)
      : reply.count / 2;
    if (!isSighted)
      source.wholeShards.sawSearch(
        read.reader?.type ?? 'string',
        laneAt,
        entry >= 0,
        reply.end - reply.start,
      );
    else if (entry !== read.sighting >> KIND_BITS) source.sawShift(now);
    if (entry < 0) {
      if (!isSighted) this.searched |= 1 << laneAt;
      return undefined;
    }
    if (reply.isArray) return this.takeEntry(laneAt, entry, element.buffer, element.from, element.to);
    // LPOS may have found a value that has the bytes of the field.
    this.willNotRecur = Number.isInteger(entry) && entry <= MAX_DETAIL;
    if (this.willNotRecur) this.sight(Seen.firstLane + laneAt, entry);
    return 'stale';
  }

  /** Returns the number of the entry, whose value is then in `element`, or -1. */
  private findInList(laneAt: number, { buffer, from, end }: Reply, sightsAll: boolean): number {
    const { field, from: fieldFrom, to: fieldTo, firstEntry, guard } = this.read;
    const { source } = guard;
    let found = -1;
    let valueAt = 0;
    for (let at = from, entry = firstEntry; at < end; entry++) {
      const { from: start, to, end: next } = element.atBulk(buffer, at);
      if (next >= end) break;
      if (sightsAll) source.sawInShard(shardHash(buffer, start, to), Seen.firstLane + laneAt, entry);
      if (
        found < 0 &&
        to - start === fieldTo - fieldFrom &&
        hasAt(buffer, start, field, fieldFrom, fieldTo)
      ) {
        found = entry;
        valueAt = next;
      }
      at = element.atBulk(buffer, next).end;
    }
    if (found >= 0) element.atBulk(buffer, valueAt);
    return found;
  }

  private takeEntry(laneAt: number, entry: number, buffer: Buffer, start: number, end: number): Finding {
    const { read } = this;
    const { actual, codes } = read.guard;
    if (EXPIRING_LANES & (1 << laneAt)) {
      if (Number.isNaN(this.now) || start + STAMP_BYTES > end) return 'unknown';
      this.expiresAt = (actual as Layout).epoch + expiryOf(buffer, start);
      if (this.expiresAt < this.now) return 'absent';
    }
    const kind = Seen.firstLane + laneAt;
    if (read.usesSightings && read.sighting !== (kind | (entry << KIND_BITS))) this.sight(kind, entry);
    if (EXPIRING_LANES & (1 << laneAt)) {
      if (writeStampedNumber(this.stringOutput(), buffer, start, end)) return this.takeString(true);
      start += STAMP_BYTES;
    }
    if (start < end && buffer[start] === Tag.record) return this.takeRecord(buffer, start, end);
    return this.takeString(writeValue(this.stringOutput(), codes, buffer, start, end));
  }

  /** Where a string goes as a bulk string. For most commands that is the reply already. */
  private stringOutput(): Writer {
    scratch.length = 0;
    return this.read.frame ? scratch : this.out;
  }

  private takeString(isWritten: boolean): Finding {
    const { reader, frame, guard } = this.read;
    // A table that was not at hand is asked for by the next guard.
    if (!isWritten) return guard.store.lacking.length > 0 ? 'stale' : 'unknown';
    if (!frame) return 'found';
    if (this.read.attribute) return this.answerAttribute('string');
    if (reader?.type !== 'string') return this.append(WRONG_TYPE_REPLY);
    element.atBulk(scratch.buffer, 0);
    scratchItems.buffer = scratch.buffer;
    scratchItems.bounds[0] = element.from;
    scratchItems.bounds[1] = element.to;
    reader.answer(this.out, scratchItems, frame, this.protocol);
    return 'found';
  }

  private takeRecord(buffer: Buffer, start: number, end: number): Finding {
    const { reader, frame, guard } = this.read;
    const id = end - start >= 2 && (guard.actual as Layout).codingOf(buffer[start + 1]);
    if (!reader || !id) return 'unknown';
    if (this.read.attribute) {
      if (end - start > LARGE_RECORD_BYTES) this.leaveToEngine();
      return this.answerAttribute(VALUE_TYPES[Number(id[0])]);
    }
    if (id !== this.codingId) [this.codingId, this.coding] = [id, this.decoder.codingOf(id)];
    const { coding } = this;
    if (!coding) return 'unknown';
    if (this.willBeRepeated) return 'found';
    if (coding.type !== reader.type)
      return this.append(this.isElement ? NILS[this.protocol] : WRONG_TYPE_REPLY);
    try {
      const items = this.decoder.decode(coding, buffer, start, end, frame && reader.needs?.(frame));
      // The engine's replies for a large record count towards making it plain.
      if (items.endOf(items.count - 1) > LARGE_RECORD_BYTES) this.leaveToEngine();
      if (frame) reader.answer(this.out, items, frame, this.protocol);
      else this.out.bulk(items.buffer, items.startOf(0), items.endOf(0));
      return 'found';
    } catch {
      // The engine's way has the words for what is wrong.
      return this.leaveToEngine();
    }
  }

  private answerAttribute(type: ValueType): Finding {
    this.out.text((this.read.attribute as Attribute).answer(type, this.expiresAt, this.now));
    return 'found';
  }

  private append(reply: Buffer): Finding {
    this.out.append(reply);
    return 'found';
  }

  private sight(kind: number, entry = 0): void {
    const { guard, hash } = this.read;
    if (kind === Seen.plain) guard.source.sawPlainKey(hash, guard.now);
    else guard.source.sawInShard(hash, kind, entry);
  }

  private leaveToEngine(): Finding {
    const { guard, hash, reader, attempt } = this.read;
    this.willNotRecur = reader !== undefined;
    if (reader && attempt !== 'pinned') guard.source.leaveToEngine(hash, guard.now);
    return 'unknown';
  }
}
