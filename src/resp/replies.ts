import { Input } from './input.js';

export const Marker = {
  status: 43,
  error: 45,
  integer: 58,
  bulk: 36,
  array: 42,
  map: 37,
  set: 126,
  push: 62,
  attribute: 124,
  verbatim: 61,
  bulkError: 33,
  null: 95,
} as const;

/** Finds the ends of replies in a server's stream, RESP2 or RESP3, without decoding them. */
export class ReplyReader {
  readonly input = new Input();
  /** Where an unfinished reply goes on: the elements still to come, and the bytes already passed. */
  private elements = 1;
  private bytesRead = 0;

  /** Passes one reply. Returns false, and leaves `input.start` at the reply, if it is not whole yet. */
  skip(): boolean {
    const { buffer, start, end } = this.input;
    let at = start + this.bytesRead;
    let { elements } = this;
    while (elements > 0 && at < end) {
      const marker = buffer[at];
      let next = at + 1;
      let size = 0;
      for (; next < end && buffer[next] !== 13; next++) size = (size * 10 + buffer[next] - 48) | 0;
      next += 2;
      if (marker === Marker.bulk || marker === Marker.verbatim || marker === Marker.bulkError) {
        if (buffer[at + 1] !== 45) next += (size >>> 0) + 2;
        if (next > end) {
          this.input.awaited = next - end;
          break;
        }
      } else if (next > end) {
        break;
      } else if (marker === Marker.array || marker === Marker.set || marker === Marker.push) {
        if (buffer[at + 1] !== 45) elements += size;
      } else if (marker === Marker.map) {
        elements += 2 * size;
      } else if (marker === Marker.attribute) {
        elements += 2 * size + 1;
      }
      elements--;
      at = next;
    }
    const whole = elements === 0;
    if (whole) this.input.start = at;
    this.elements = whole ? 1 : elements;
    this.bytesRead = whole ? 0 : at - start;
    return whole;
  }

  /** Passes an aggregate's header, so that its elements read as replies. False if it is not whole yet. */
  enter(): boolean {
    const { buffer, end } = this.input;
    let at = this.input.start;
    while (at < end && buffer[at] !== 10) at++;
    if (at < end) this.input.start = at + 1;
    return at < end;
  }
}

/** Each of a run of whole replies. */
export function splitReplies(bytes: Buffer): Buffer[] {
  const reader = new ReplyReader();
  reader.input.adopt(bytes);
  const replies: Buffer[] = [];
  for (let start = 0; reader.skip(); start = reader.input.start) {
    replies.push(bytes.subarray(start, reader.input.start));
  }
  return replies;
}

/** What follows an aggregate's header. */
export function contentOf(reply: Buffer): Buffer {
  return reply.subarray(reply.indexOf(10) + 1);
}

export function elementsOf(reply: Buffer): Buffer[] {
  return splitReplies(contentOf(reply));
}

/** The number on a reply's first line: an integer's value, or an aggregate's or a string's length. */
export function numberOf(reply: Buffer): number {
  return Number(reply.toString('latin1', 1, reply.indexOf(13)));
}

/** The bytes of a string, status or error reply. */
export function textOf(reply: Buffer): string {
  const counted = reply[0] === Marker.bulk || reply[0] === Marker.verbatim;
  return reply.toString('latin1', counted ? reply.indexOf(10) + 1 : 1, reply.length - 2);
}

export function isError(reply: Buffer): boolean {
  return reply[0] === Marker.error;
}
