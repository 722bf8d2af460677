// Turns the segments that a link has gathered into bytes on its socket.
import type net from 'node:net';
import { Answers } from '../lookup/answers.js';
import { Writer } from '../resp/writer.js';
import type { ReplySlot } from './reply-queue.js';
import type { Request } from './request.js';
import type { Segment } from './segment.js';

/** Larger requests are written from where they are, and not copied. */
export const LARGE_BYTES = 32 * 1024;
/** All links write through one slab. */
const output = new Writer(256 * 1024);

/** `db` is the database that the connection is in. */
export function writeSegments(socket: net.Socket, segments: Segment[], memberId: string, db: number): void {
  for (const segment of segments) {
    if (segment.batch) {
      segment.writeCalls(output, memberId, db);
    } else if (segment.lookups) {
      const askers = segment as Segment & { requests: ReplySlot[] };
      segment.lookups.writeTo(output);
      segment.answers = new Answers(segment.lookups, askers);
    } else {
      for (const request of segment.requests) writeAsItIs(socket, request);
    }
  }
  if (output.length > 0) socket.write(output.bytes);
  socket.uncork();
  // The slab is used again if the kernel has taken all of its bytes. Otherwise the socket still needs them.
  if (socket.writableLength > 0) output.take();
  else output.length = 0;
}

function writeAsItIs(socket: net.Socket, request: Request): void {
  const { buffer, start, end } = request;
  if (end - start < LARGE_BYTES) {
    output.append(buffer, start, end);
    return;
  }
  if (!socket.writableCorked) socket.cork();
  if (output.length > 0) socket.write(output.take());
  socket.write(buffer.subarray(start, end));
  request.onWritten?.();
}
