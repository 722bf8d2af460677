import type { Listed } from '../format/layout.js';
import type { Frame } from '../resp/frame.js';
import { encodeCommand, type Protocol } from '../resp/values.js';
import { Spares, Writer } from '../resp/writer.js';
import type { Command } from '../rewrite/command.js';
import type { RecordDecoder } from '../rewrite/records.js';
import { attributeOf } from './attributes.js';
import { Guard } from './guard.js';
import { Listing } from './listing.js';
import { type Attempt, EXPIRING_LANES, GET_READER, LANE_SHIFT, Read } from './read.js';
import type { Source } from './sources.js';

/** So many hold Redis for less than a millisecond, unless one command alone is larger. */
const MAX_PROBES = 384;
const PROBES_A_WHOLE_SHARD = 8;

const MULTI = encodeCommand(['MULTI']);
const TIME = encodeCommand(['TIME']);
const EXEC = encodeCommand(['EXEC']);

const spares = new Spares(() => new Writer(256));

/** A client's command: one read, a read for each element of its reply, or a listing. */
export type Lookup = Read | Read[] | Listing;

function countBits(bits: number): number {
  let count = 0;
  for (; bits !== 0; bits &= bits - 1) count++;
  return count;
}

/** Lookups that Redis runs at one instant. On a Cluster they are of one hash slot. */
export class Transaction {
  readonly guards: Guard[] = [];
  readonly lookups: Lookup[] = [];
  needsTime = false;
  probes = 0;
  /** The number of its commands, once it is written. One alone goes without MULTI. */
  size = 0;

  constructor(
    readonly slot: number,
    /** Where its probes start among those of all transactions. */
    readonly start: number,
  ) {}

  guardOf(source: Source, now: number): Guard {
    const { guards } = this;
    for (let at = guards.length - 1; at >= 0; at--) if (guards[at].source === source) return guards[at];
    const guard = new Guard(source, source.storeIn(this.slot), now);
    guards.push(guard);
    return guard;
  }
}

/**
 * Reads of any clients that go to Redis as plain commands on keys, shards and pages, with no Lua. They are planned by
 * what the proxy last saw of each store, and run in a transaction with guards that show whether that still held.
 */
export class Lookups {
  readonly transactions: Transaction[] = [];
  /** These two are the same for all clients of a link. */
  protocol: Protocol = 2;
  decoder: RecordDecoder | undefined = undefined;
  private weight = 0;
  private readonly probes = spares.borrow();

  get isFull(): boolean {
    return this.weight >= MAX_PROBES;
  }

  /** `slot` is -1 on a single server. */
  add(frame: Frame, command: Command, source: Source, slot: number, attempt: Attempt, now: number): void {
    const transaction = this.transactionFor(slot);
    const guard = transaction.guardOf(source, now);
    const isSmall = source.kind === 'strings';
    const attribute = attributeOf(frame, command);
    const form = isSmall && (command.reader || attribute) ? 'one' : command.rewrite?.looksUp?.[1];
    const reader = isSmall ? (command.reader ?? GET_READER) : undefined;
    const first = isSmall ? 1 : 2;
    const { buffer } = frame;
    if (form === 'one') {
      const kept = attribute || (reader && reader !== GET_READER) ? frame.keep() : undefined;
      const read = new Read(
        guard,
        attempt,
        reader,
        kept,
        buffer,
        frame.startOf(first),
        frame.endOf(first),
        attribute,
      );
      transaction.lookups.push(this.plan(read, transaction));
    } else if (form === 'many') {
      const reads: Read[] = [];
      for (let at = first; at < frame.count; at++) {
        const read = new Read(guard, attempt, reader, undefined, buffer, frame.startOf(at), frame.endOf(at));
        reads.push(this.plan(read, transaction));
      }
      transaction.lookups.push(reads);
    } else {
      const listing = new Listing(guard, form as Listed);
      const probes = listing.writeTo(this.probes);
      transaction.lookups.push(listing);
      transaction.probes += probes;
      this.weight += probes;
      guard.reads++;
    }
  }

  /** Appends the transactions, once. */
  writeTo(output: Writer): void {
    const { transactions, probes } = this;
    for (let at = 0; at < transactions.length; at++) {
      const transaction = transactions[at];
      const { guards, needsTime, start } = transaction;
      transaction.size = transaction.probes + Number(needsTime);
      for (const guard of guards) transaction.size += guard.size;
      if (transaction.size > 1) output.append(MULTI);
      for (const guard of guards) guard.writeTo(output);
      if (needsTime) output.append(TIME);
      output.append(probes.buffer, start, transactions[at + 1]?.start ?? probes.length);
      if (transaction.size > 1) output.append(EXEC);
    }
    probes.length = 0;
    spares.drain(probes, output);
  }

  private transactionFor(slot: number): Transaction {
    const { transactions } = this;
    if (transactions.length === 0 || transactions[transactions.length - 1].slot !== slot)
      transactions.push(new Transaction(slot, this.probes.length));
    return transactions[transactions.length - 1];
  }

  private plan(read: Read, transaction: Transaction): Read {
    read.plan(this.probes);
    const probes = countBits(read.places);
    transaction.probes += probes;
    transaction.needsTime ||= ((read.places >> LANE_SHIFT) & EXPIRING_LANES) !== 0;
    this.weight += Math.max(probes, 1) + PROBES_A_WHOLE_SHARD * countBits(read.wholeShards);
    return read;
  }
}
