// The read of one entry: which places it could be in, and the plain command that probes each.
import { chunkField, isInteger, LONGEST_PACKED_FIELD, MAX_CHUNKS, storedField } from '../format/fields.js';
import { type Lane, LaneAt, type Layout } from '../format/layout.js';
import { shardHash } from '../format/shard-hash.js';
import type { Frame } from '../resp/frame.js';
import { opening } from '../resp/values.js';
import type { Writer } from '../resp/writer.js';
import { type Reader, readers } from '../rewrite/readers/table.js';
import type { Attribute } from './attributes.js';
import type { Guard } from './guard.js';
import { KIND_BITS, KIND_MASK, Seen } from './sightings.js';

const GET = opening('GET', 2);
const EXISTS = opening('EXISTS', 2);
const LLEN = opening('LLEN', 2);
const HGET = opening('HGET', 3);
/** By the number of chunks. */
const GET_CHUNKS = Array.from({ length: MAX_CHUNKS + 1 }, (_, count) =>
  count > 1 ? opening('HMGET', 2 + count) : HGET,
);
const SISMEMBER = opening('SISMEMBER', 3);
const GETRANGE = opening('GETRANGE', 4);
const LRANGE = opening('LRANGE', 4);
const LPOS = opening('LPOS', 3);
const TO_THE_END = Buffer.from('$1\r\n0\r\n$2\r\n-1\r\n');

export const GET_READER = readers.get('get') as Reader;
const STRLEN_READER = readers.get('strlen');

/** An entry of a list shard moves up when one before it is taken out. A read allows for this many of those. */
const MAX_SHIFT = 3;
const FEW_READS = 4;

/** The places that a read probes, as bits, in order. A store has up to 8 sheets, and the lanes follow `LaneAt`. */
export const Place = {
  /** Whether a small key exists plain, where the reply to its command would not show that. */
  presence: 1,
  /** The client's own command, or the same on a collection's remainder. */
  plain: 2,
  firstSheet: 4,
  firstLane: 1024,
} as const;
export const LANE_SHIFT = 10;

const INTEGER_LANES = 1 << LaneAt.integers;
const TEXT_LANES = 2 * (1 << LaneAt.expiringLists) - 1 - INTEGER_LANES;
export const LIST_LANES = (1 << LaneAt.lastingLists) | (1 << LaneAt.expiringLists);
export const EXPIRING_LANES = (1 << LaneAt.expiring) | (1 << LaneAt.expiringLists);

/** `pinned` is for a key that is known to be plain. A `second` attempt follows a wrong guess, and is the last. */
export type Attempt = 'first' | 'second' | 'pinned';

export class Read {
  places = 0;
  /** As bits of `LaneAt`: the lanes that could hold it, and the list lanes whose whole shard it fetches. */
  homes = 0;
  wholeShards = 0;
  /** It probes every sheet that has a cell for its field. */
  coversSheets = false;
  /** The stored field, and its hash. */
  field: Buffer;
  from = 0;
  to = 0;
  hash = 0;
  /** Whether its store is one where sightings help, and the key's own. */
  usesSightings = false;
  sighting = 0;
  /** With a sighting in a list shard, the number of the first entry that it fetches. */
  firstEntry = 0;

  constructor(
    readonly guard: Guard,
    readonly attempt: Attempt,
    /** How a small key's command is answered. A collection's entry has none. */
    readonly reader: Reader | undefined,
    /** The command of a small key. It is left out for GET and for each key of MGET, which have no other words. */
    readonly frame: Frame | undefined,
    /** The key or the field. */
    private readonly buffer: Buffer,
    private readonly start: number,
    private readonly end: number,
    /** It takes the place of the reader, which then only says that the key is a small one. */
    readonly attribute?: Attribute,
  ) {
    this.field = buffer;
  }

  /** Redis's reply to the command shows whether the key exists. */
  get showsKey(): boolean {
    return !this.frame || (this.frame.count === 2 && this.reader !== STRLEN_READER);
  }

  /** Appends the probes. */
  plan(out: Writer): void {
    const { guard, reader, attempt } = this;
    if (attempt === 'pinned') return void this.probePlain(out);
    this.locate();
    if (reader) this.recall();
    const kind = this.sighting & KIND_MASK;
    if (kind === Seen.plain) {
      if (!this.showsKey) this.probePresence(out);
      return void this.probePlain(out);
    }
    this.planPlain(out, kind !== 0);
    guard.reads++;
    if (!guard.planned) return;
    if (kind === 0 || kind === Seen.inSheet) this.probeSheets(out, guard.planned);
    let lanes = guard.planned.laneBits & this.homes;
    if (kind !== 0) lanes &= kind === Seen.inSheet ? 0 : 1 << (kind - Seen.firstLane);
    for (; lanes !== 0; lanes &= lanes - 1) this.probeLane(out, 31 - Math.clz32(lanes & -lanes));
  }

  private locate(): void {
    const { buffer, end } = this;
    const { kind, skipped } = this.guard.source;
    const start = this.start + skipped;
    const isInSet = kind === 'set' && isInteger(buffer, start, end);
    if (end - start > LONGEST_PACKED_FIELD) return;
    const stored = isInSet ? undefined : storedField(buffer, start, end);
    this.homes = isInSet ? INTEGER_LANES : TEXT_LANES;
    this.field = stored ?? buffer;
    this.from = stored ? 0 : start;
    this.to = stored ? stored.length : end;
    this.hash = shardHash(this.field, this.from, this.to);
  }

  /** A store with one lane of hashes, whose keys are all packed, leaves nothing to guess. */
  private recall(): void {
    const { source, planned, expectsPlain, now } = this.guard;
    const lanes = planned?.laneBits ?? 0;
    this.usesSightings = expectsPlain || (lanes & LIST_LANES) !== 0 || (lanes & (lanes - 1)) !== 0;
    if (!this.usesSightings) return;
    const sighting = source.sightings.find(source.idOf(this.hash), now);
    const kind = sighting & KIND_MASK;
    const isInLane = kind > Seen.firstLane && (lanes & (1 << (kind - Seen.firstLane))) !== 0;
    if (isInLane || (this.attempt === 'first' && kind !== Seen.byEngine && kind <= Seen.inSheet))
      this.sighting = sighting;
  }

  /** A plain key wins over a packed one, so each read must rule that out, or else ask the plain key. */
  private planPlain(out: Writer, isSighted: boolean): void {
    const { guard, reader, showsKey } = this;
    // For one key, its own command costs no more than EXISTS does. Many keys share one EXISTS.
    const isFree = reader !== undefined && showsKey && guard.reads === 0;
    // Only the command itself gives the reply for a key that has gone, and a second attempt is the last.
    const mayHaveGone = this.attempt === 'second' && this.frame !== undefined && !isSighted;
    if (!guard.expectsPlain && !isFree && !mayHaveGone)
      return void guard.expectNoPlain(this.buffer, this.start, this.end);
    if (!showsKey) this.probePresence(out);
    if (showsKey || !isSighted) this.probePlain(out);
  }

  private probePresence(out: Writer): void {
    this.places |= Place.presence;
    // The length also shows a list that may be a head of format 1.
    out.append(this.reader?.type === 'list' ? LLEN : EXISTS);
    out.bulk(this.buffer, this.start, this.end);
  }

  private probePlain(out: Writer): void {
    const { frame } = this;
    const { kind, remainder } = this.guard.source;
    this.places |= Place.plain;
    if (frame) return void out.append(frame.buffer, frame.start, frame.end);
    out.append(kind === 'strings' ? GET : kind === 'hash' ? HGET : SISMEMBER);
    if (kind !== 'strings') out.bulkText(remainder);
    out.bulk(this.buffer, this.start, this.end);
  }

  private probeSheets(out: Writer, { sheets }: Layout): void {
    this.coversSheets = true;
    for (let index = 0; index < sheets.length; index++) {
      const sheet = sheets[index];
      const id = sheet.idOf(this.buffer, this.start + this.guard.source.skipped, this.end);
      if (id < 0) continue;
      const { width } = sheet.state;
      const offset = (id % sheet.cells) * width;
      out.append(GETRANGE);
      out.bulkNumber(Math.floor(id / sheet.cells), sheet.stem);
      out.bulkNumber(offset);
      out.bulkNumber(offset + width - 1);
      this.places |= Place.firstSheet << index;
    }
  }

  private probeLane(out: Writer, laneAt: number): void {
    const { guard, field, from, to } = this;
    const lane = (guard.planned as Layout).lanes[laneAt] as Lane;
    this.places |= Place.firstLane << laneAt;
    if (laneAt >= LaneAt.lastingLists) return void this.probeList(out, lane, laneAt);
    const chunks = laneAt === LaneAt.integers ? 1 : guard.chunks;
    out.append(laneAt === LaneAt.integers ? SISMEMBER : GET_CHUNKS[chunks]);
    out.bulkNumber(lane.indexOf(this.hash), lane.stem);
    out.bulk(field, from, to);
    for (let number = 2; number <= chunks; number++) out.bulk(chunkField(field.subarray(from, to), number));
  }

  /** Fetches the entry where it was sighted, or else the whole shard. Where it is unlikely to be, LPOS only asks. */
  private probeList(out: Writer, lane: Lane, laneAt: number): void {
    const { source, reads, now } = this.guard;
    // Many reads share the cost of a second round trip, so they fetch whole shards only for the sightings.
    const prefersSecondTrip = reads > FEW_READS && source.sightings.isCrowded;
    const wantsWhole =
      this.sighting === 0 &&
      (this.attempt === 'second' ||
        (!prefersSecondTrip && source.wholeShards.pays(this.reader?.type ?? 'string', laneAt)));
    const isWhole = wantsWhole && source.wholeShards.reserve(now);
    out.append(isWhole || this.sighting !== 0 ? LRANGE : LPOS);
    out.bulkNumber(lane.indexOf(this.hash), lane.stem);
    if (isWhole) {
      this.wholeShards |= 1 << laneAt;
      out.append(TO_THE_END);
    } else if (this.sighting !== 0) {
      const entry = this.sighting >> KIND_BITS;
      this.firstEntry = source.shiftsUntil > now ? Math.max(entry - MAX_SHIFT, 0) : entry;
      out.bulkNumber(2 * this.firstEntry);
      out.bulkNumber(2 * entry + 1);
    } else {
      out.bulk(this.field, this.from, this.to);
    }
  }
}
