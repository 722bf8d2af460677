import { bufferOf } from '../common/bytes.js';
import { shardHash } from '../engine/shard-hash.js';
import type { Frame } from '../resp/frame.js';
import { bulkText, encodeCommand, type Protocol } from '../resp/values.js';
import { Spares, Writer } from '../resp/writer.js';
import { isInteger, LONGEST_PACKED_FIELD, storedField } from '../coding/fields.js';
import { Guard } from './guard.js';
import type { Lane, Layout } from './layout.js';
import type { Source } from './sources.js';

/** A transaction holds Redis for less than a millisecond, unless one command alone is larger. */
const MOST_READS = 256;

function opening(name: string, words: number): Buffer {
  return bufferOf(`*${words}\r\n${bulkText(name)}`);
}

const GET = opening('GET', 2);
const HGET = opening('HGET', 3);
const SISMEMBER = opening('SISMEMBER', 3);
const GETRANGE = opening('GETRANGE', 4);
const MULTI = encodeCommand(['MULTI']);
const TIME = encodeCommand(['TIME']);
const EXEC = encodeCommand(['EXEC']);

const spares = new Spares(() => new Writer(256));

/** The places that a read probes, as bits. They are probed in this order, with the sheets after `plain`. */
export const Place = { plain: 1, integers: 2, lasting: 4, expiring: 8, firstSheet: 16 } as const;

/**
 * Reads of any clients that go to Redis as plain commands on shards and pages, with no Lua. They are planned by
 * what the proxy last saw of each store, and run in one transaction with guards that show whether that still held.
 */
export class Lookups {
  readonly guards: Guard[] = [];
  /** For each command its number of reads, or 0 for one read whose reply is not an array. */
  readonly sizes: number[] = [];
  /** For each read: the index of its guard, its places, and its field's hash. */
  readonly plans: number[] = [];
  needsTime = false;
  protocol: Protocol = 2;
  private probeCount = 0;
  private readonly probes = spares.borrow();
  private guardAt = 0;

  get isFull(): boolean {
    return this.plans.length >= 3 * MOST_READS;
  }

  add(frame: Frame, source: Source, isMany: boolean, now: number): void {
    const guard = this.guardOf(source, now);
    const first = source.kind === 'strings' ? 1 : 2;
    this.sizes.push(isMany ? frame.count - first : 0);
    for (let index = first; index < frame.count; index++)
      this.addRead(guard, frame.buffer, frame.startOf(index), frame.endOf(index));
  }

  /** Appends the transaction, once. Returns the number of replies that come before EXEC's. */
  writeTo(output: Writer): number {
    let count = 1 + this.probeCount + Number(this.needsTime);
    output.append(MULTI);
    for (const guard of this.guards) count += guard.writeTo(output);
    if (this.needsTime) output.append(TIME);
    spares.drain(this.probes, output);
    output.append(EXEC);
    return count;
  }

  private guardOf(source: Source, now: number): Guard {
    const { guards } = this;
    if (guards[this.guardAt]?.source !== source) {
      this.guardAt = guards.findIndex((guard) => guard.source === source);
      if (this.guardAt < 0) this.guardAt = guards.push(new Guard(source, now)) - 1;
    }
    return guards[this.guardAt];
  }

  private addRead(guard: Guard, buffer: Buffer, wordStart: number, end: number): void {
    const { source, planned } = guard;
    const start = wordStart + source.skipped;
    let places = guard.probesPlain ? Place.plain : 0;
    let hash = 0;
    guard.reads++;
    if (guard.probesPlain) this.probePlain(source, buffer, wordStart, end);
    else if (source.kind === 'strings') guard.expectNo(buffer, wordStart, end);
    if (planned) places |= this.probeSheets(planned, buffer, start, end);
    if (source.kind === 'set' && isInteger(buffer, start, end)) {
      hash = shardHash(buffer, start, end);
      if (this.probeLane(SISMEMBER, planned?.integers, hash, buffer, start, end)) places |= Place.integers;
    } else if (planned && (planned.lasting || planned.expiring) && end - start <= LONGEST_PACKED_FIELD) {
      const stored = storedField(buffer, start, end);
      const field = stored ?? buffer;
      const from = stored ? 0 : start;
      const to = stored ? stored.length : end;
      hash = shardHash(field, from, to);
      if (this.probeLane(HGET, planned.lasting, hash, field, from, to)) places |= Place.lasting;
      if (this.probeLane(HGET, planned.expiring, hash, field, from, to)) places |= Place.expiring;
      if (planned.expiring) this.needsTime = true;
    }
    this.plans.push(this.guardAt, places, hash);
  }

  private probePlain({ kind, remainder }: Source, buffer: Buffer, start: number, end: number): void {
    const { probes } = this;
    this.probeCount++;
    probes.append(kind === 'strings' ? GET : kind === 'hash' ? HGET : SISMEMBER);
    if (kind !== 'strings') probes.bulk(remainder);
    probes.bulk(buffer, start, end);
  }

  private probeSheets({ sheets }: Layout, buffer: Buffer, start: number, end: number): number {
    const { probes } = this;
    let places = 0;
    for (let index = 0; index < sheets.length; index++) {
      const sheet = sheets[index];
      const id = sheet.idOf(buffer, start, end);
      if (id < 0) continue;
      const { width } = sheet.state;
      const offset = (id % sheet.cells) * width;
      this.probeCount++;
      probes.append(GETRANGE);
      probes.bulkNumber(Math.floor(id / sheet.cells), sheet.stem);
      probes.bulkNumber(offset);
      probes.bulkNumber(offset + width - 1);
      places |= Place.firstSheet << index;
    }
    return places;
  }

  private probeLane(
    command: Buffer,
    lane: Lane | undefined,
    hash: number,
    field: Buffer,
    start: number,
    end: number,
  ): boolean {
    if (!lane) return false;
    this.probeCount++;
    this.probes.append(command);
    this.probes.bulkNumber(lane.indexOf(hash), lane.stem);
    this.probes.bulk(field, start, end);
    return true;
  }
}
