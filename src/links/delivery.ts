import { observeLatency } from '../common/stats.js';
import { Marker, ReplyReader } from '../resp/replies.js';
import { countHit } from './hits.js';
import type { Request } from './request.js';
import type { Segment } from './segment.js';

/** Hands the replies that one link receives to the requests that wait for them, in the order in which those were sent. */
export class Delivery {
  readonly reader = new ReplyReader();
  /** Takes a frame that is not a reply, and says whether it did. Only a client's own link has one, once it is set up. */
  takePush: ((frame: Buffer) => boolean) | undefined = undefined;
  private readonly sent: Segment[] = [];

  /** `onFarewell` is given a reply that nobody asked for, with which Redis says why it is about to hang up. */
  constructor(private readonly onFarewell: (reply: Buffer) => void) {}

  get isIdle(): boolean {
    return this.sent.length === 0;
  }

  /** Call for each segment that is written. A `sentAt` of 0 leaves it out of the latency figures. */
  expect(segment: Segment, sentAt: number): void {
    segment.sentAt = sentAt;
    this.sent.push(segment);
    if (segment.standby) this.sent.push(segment.standby);
  }

  read(chunk: Buffer): void {
    const { input } = this.reader;
    input.append(chunk);
    for (let goesOn = true; goesOn && input.start < input.end; ) {
      const segment: Segment | undefined = this.sent[0];
      const { start } = input;
      goesOn = this.deliver();
      if (segment?.partialReadCount) this.measure(segment, input.start - start);
    }
    input.trim();
  }

  /** Returns the requests that have no reply yet, and forgets them. */
  abandon(): Request[] {
    return this.sent.splice(0).flatMap(({ requests, answered }) => requests.slice(answered));
  }

  /** Hands over the next replies. Returns false if more bytes are needed. */
  private deliver(): boolean {
    const { reader } = this;
    const { buffer, start } = reader.input;
    const segment: Segment | undefined = this.sent[0];
    if (segment?.answers) return segment.answers.read(reader, this.takePush) && this.conclude(segment);
    // A call of the engine answers with an array, which has a reply for each of its commands.
    const awaitsCall = segment?.batch !== undefined && !segment.entered;
    if (awaitsCall && buffer[start] === Marker.array && segment.requests.length > 0) {
      segment.entered = reader.enter();
      return segment.entered;
    }
    if (!reader.skip()) return false;
    const takePush = segment?.entered ? undefined : this.takePush;
    if (takePush?.(buffer.subarray(start, reader.input.start))) return true;
    // A client can redirect its invalidations to a shared link, since HELLO shows that link's id. Nobody wants them.
    if (buffer[start] === Marker.push && !this.takePush) return true;
    if (!segment) {
      this.onFarewell(buffer.subarray(start, reader.input.start));
      return false;
    }
    if (awaitsCall) {
      this.sent.shift();
      segment.refuse(buffer.subarray(start, reader.input.start));
      return true;
    }
    const request = segment.requests[segment.answered];
    const { evidence } = request;
    // All the replies of a streak that have arrived go to it as one range of bytes, unless a push may lie among them.
    let from = start;
    do {
      if (evidence) countHit(evidence, buffer, from, reader.input.start);
      from = reader.input.start;
    } while (--request.expected > 0 && !takePush && buffer[from] !== Marker.push && reader.skip());
    request.receive(buffer.subarray(start, reader.input.start));
    return request.expected > 0 || ++segment.answered < segment.requests.length || this.conclude(segment);
  }

  private measure(segment: Segment, bytes: number): void {
    segment.receivedBytes += bytes;
    if (segment !== this.sent[0])
      segment.partialReads?.conclude(segment.partialReadCount, segment.receivedBytes);
  }

  private conclude(segment: Segment): true {
    const { requests, sentAt } = segment;
    this.sent.shift();
    if (sentAt > 0) observeLatency((performance.now() - sentAt) / 1000, requests.length);
    segment.clear();
    return true;
  }
}
