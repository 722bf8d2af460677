import { NO_BYTES } from '../common/bytes.js';
import type { Effect } from '../format/names.js';
import type { Answers } from '../lookup/answers.js';
import { Lookups } from '../lookup/lookups.js';
import type { Frame } from '../resp/frame.js';
import type { Writer } from '../resp/writer.js';
import { Batch } from '../rewrite/batch.js';
import type { PartialReads } from './partial-reads.js';
import type { Permit } from './pins/permit.js';
import { Question } from './question.js';
import type { Request } from './request.js';

/** How requests travel: in a call of the engine that has this effect, as lookups, or (undefined) as they are. */
export type Carrier = Effect | 'lookups' | undefined;

let pairs = 0;

/** Requests that are written together, and have one carrier. */
export class Segment {
  private readonly list: Request[] = [];
  readonly batch: Batch | undefined;
  readonly lookups: Lookups | undefined;
  answers: Answers | undefined = undefined;
  /** How many of the requests have all their replies. */
  answered = 0;
  /** The header of the array with the engine's replies has been read. */
  entered = false;
  sentAt = 0;
  /** It takes no more requests, and shares its call with no other segment. */
  isSealed = false;
  /**
   * Redis refuses a call that may write as a whole, as when it is full or a replica. So where reads have joined writes,
   * a call of those reads alone follows, which does nothing unless that has happened.
   */
  standby: Segment | undefined = undefined;
  /** Plain commands that are written right after its call. */
  escorts: Segment | undefined = undefined;

  /** How many of its commands are partial reads, and if any is, the bytes of its replies so far. */
  partialReadCount = 0;
  receivedBytes = 0;

  constructor(
    readonly carrier: Carrier,
    /** Those of its link, if clients' reads may join it. */
    readonly partialReads?: PartialReads,
  ) {
    this.batch = carrier && carrier !== 'lookups' ? new Batch(carrier) : undefined;
    this.lookups = carrier === 'lookups' ? new Lookups() : undefined;
  }

  get requests(): readonly Request[] {
    return this.list;
  }

  get isFull(): boolean {
    return this.isSealed || (this.batch ?? this.lookups)?.isFull === true;
  }

  /** The one way to put a request on a link. */
  add(request: Request, permit: Permit): void {
    request.borrow(permit);
    this.list.push(request);
  }

  notePartialRead(): void {
    this.partialReadCount++;
    this.partialReads?.add();
  }

  /** Call when all are answered. An idle client still points at the segment, and must not keep others' input alive. */
  clear(): void {
    this.list.length = 0;
  }

  /** Lets reads join a batch of writes, if this is one that has room. */
  admitsReads(): boolean {
    const { batch } = this;
    if (!batch || batch.effect === 'read' || batch.lastWords.length > 0 || this.isFull) return false;
    this.standby ??= new Segment('read');
    batch.standby = this.standby.batch;
    return true;
  }

  /** Has Redis run a command right after this segment's call, and returns the reply, which is empty if the link is lost. */
  escort(frame: Frame, permit: Permit): Promise<Buffer> {
    this.escorts ??= new Segment(undefined);
    const { escorts } = this;
    return new Promise((resolve) =>
      escorts.add(new Question(frame.bytes, 1, resolve, () => resolve(NO_BYTES)), permit),
    );
  }

  /** Appends the call of its batch, and that of any standby. */
  writeCalls(output: Writer, memberId: string, db: number): void {
    const batch = this.batch as Batch;
    if (batch.standby) batch.lastWords = batch.standby.lastWords = ['pair', String(++pairs)];
    batch.writeTo(output, memberId, db);
    batch.standby?.writeTo(output, memberId, db);
  }

  /** Takes an error that stands for the replies to all of its requests. */
  refuse(reply: Buffer): void {
    for (const request of this.requests) {
      if (this.standby && request.hasJoinedWrites) this.standby.list.push(request);
      else request.fail(reply);
    }
  }
}
