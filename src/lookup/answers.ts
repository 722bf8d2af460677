import { stats } from '../common/stats.js';
import { Marker, type ReplyReader } from '../resp/replies.js';
import { isMiss, Reply } from '../resp/reply.js';
import { error } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import type { RecordDecoder } from '../rewrite/records.js';
import { type Finding, Findings } from './findings.js';
import { Listing } from './listing.js';
import type { Lookups } from './lookups.js';
import type { Read } from './read.js';

/** A longer plain value is passed on as a slice. */
const MAX_COPIED_BYTES = 4096;
const MAX_PART_BYTES = 16 * 1024;
const MINUS = 45;
const REFUSED = error('EXECABORT');
/** It stands for the reply to each command of a transaction that has not run. */
const REFUSAL = new Reply().at(REFUSED, 0, REFUSED.length);
const element = new Reply();
/** All replies are made in one slab. */
const out = new Writer(128 * 1024);

/** Why lookups have no answer: a guess was `stale`, so that another lookup may do, or only the engine can tell. */
export type Failure = 'stale' | 'unknown';

/** Neighbouring commands of one client. */
export interface Asker {
  expected: number;
  /** Takes all of its replies, or the reason for which its commands have to be sent again. Returns whether it is answered. */
  answer(replies: Buffer[] | Failure): boolean;
}

/** Those who asked, in order, and how many of them have been answered. */
export interface Askers {
  requests: Asker[];
  answered: number;
}

/** Makes clients' replies of the replies to the probes, as each arrives. */
export class Answers {
  /** The next asker's replies so far, how many commands they are for, and what they count as. */
  private parts: Buffer[] = [];
  private commands = 0;
  private hits = 0;
  private misses = 0;
  private failure: Failure | undefined = undefined;
  private readonly findings: Findings;
  private readonly elements: Generator<void, void, Reply>;
  /** The transaction whose replies are arriving, how many of them come before EXEC's, and how many are in that. */
  private transactionAt = -1;
  private queued = 0;
  private awaited = 0;
  private isEntered = false;

  constructor(
    private readonly lookups: Lookups,
    private readonly askers: Askers,
  ) {
    this.findings = new Findings(out, lookups.protocol, lookups.decoder as RecordDecoder);
    this.elements = this.takeElements();
  }

  /** Reads as far as the bytes go. Returns whether all transactions are over. Only a client's own link takes pushes. */
  read(reader: ReplyReader, takePush?: (frame: Buffer) => boolean): boolean {
    const { input } = reader;
    // This may append to the slab, which holds nothing of ours between two calls.
    if (this.transactionAt < 0 && this.nextTransaction()) this.elements.next();
    while (input.start < input.end) {
      const { buffer, start } = input;
      const isExec = !this.isEntered && this.queued === 0;
      if (isExec && buffer[start] === Marker.array && start + 1 < input.end && buffer[start + 1] !== MINUS) {
        this.isEntered = reader.enter();
        if (!this.isEntered) break;
        continue;
      }
      if (!reader.skip()) break;
      if (buffer[start] === Marker.push) {
        takePush?.(buffer.subarray(start, input.start));
      } else if (this.isEntered) {
        this.elements.next(element.at(buffer, start, input.start));
        this.awaited--;
      } else if (isExec) {
        // Redis has refused the transaction, as one that is full or busy does.
        for (; this.awaited > 0; this.awaited--) this.elements.next(REFUSAL);
      } else {
        this.queued--;
      }
      if (out.length > MAX_PART_BYTES) this.parts.push(out.take());
      if (this.awaited === 0 && !this.nextTransaction()) return true;
    }
    if (out.length > 0) this.parts.push(out.take());
    return false;
  }

  private nextTransaction(): boolean {
    const transaction = this.lookups.transactions[++this.transactionAt];
    if (!transaction) return false;
    this.awaited = transaction.size;
    this.isEntered = transaction.size === 1;
    this.queued = 1 + transaction.size;
    return true;
  }

  private *takeElements(): Generator<void, void, Reply> {
    const { findings } = this;
    for (const { guards, needsTime, lookups } of this.lookups.transactions) {
      for (const guard of guards) if (guard.reads > 0) yield* guard.check();
      if (needsTime) findings.readTime(yield);
      for (const lookup of lookups) {
        const reads = Array.isArray(lookup) ? lookup : undefined;
        if (lookup instanceof Listing) {
          yield* this.takeListing(lookup);
        } else {
          if (reads) out.header(reads.length, Marker.array);
          for (let at = 0; at < (reads?.length ?? 1); at++) {
            const read = reads?.[at] ?? (lookup as Read);
            findings.begin(read, reads !== undefined, this.failure !== undefined);
            for (let { places } = read; places !== 0; places &= places - 1)
              findings.take(places & -places, yield);
            this.take(read, findings.end());
          }
        }
        this.endCommand();
      }
    }
  }

  private take({ reader, frame, attempt }: Read, finding: Finding): void {
    if (finding === 'stale' || finding === 'unknown') return void this.fail(finding);
    const { plain, answersPlain } = this.findings;
    const { buffer, start, end } = plain;
    const isAbsent = finding === 'absent' || (attempt === 'pinned' && isMiss(buffer, start));
    // As on the other ways, a command that names a part of a key always counts as a hit.
    if (isAbsent && reader && (!frame || frame.count === 2)) this.misses++;
    else this.hits++;
    if (finding === 'found' || !answersPlain) return;
    if (end - start <= MAX_COPIED_BYTES) out.append(buffer, start, end);
    else this.parts.push(out.take(), buffer.subarray(start, end));
  }

  private *takeListing(listing: Listing): Generator<void, void, Reply> {
    const { parts } = this;
    const { source, earlierFailures, now } = listing.guard;
    const headerAt = parts.push(out.take());
    const header = yield* listing.answer(out, this.lookups.protocol);
    if (header) {
      parts.splice(headerAt, 0, header);
      source.succeed();
      this.hits++;
    } else {
      source.fail(earlierFailures, now);
      this.fail('unknown');
    }
  }

  private fail(failure: Failure): void {
    if (this.failure !== 'unknown') this.failure = failure;
  }

  private endCommand(): void {
    const { askers, parts, failure } = this;
    const asker = askers.requests[askers.answered];
    if (++this.commands < asker.expected) return;
    parts.push(out.take());
    askers.answered++;
    if (asker.answer(failure ?? parts)) {
      stats.keyspaceHits += this.hits;
      stats.keyspaceMisses += this.misses;
    }
    this.parts = [];
    this.failure = undefined;
    this.commands = this.hits = this.misses = 0;
  }
}
