import type net from 'node:net';
import { stats } from '../common/stats.js';

/** Up to this size, several replies are copied into one write. */
const MOST_JOINED_BYTES = 64 * 1024;

const waiting: Output[] = [];

/** Writes what has been gathered for clients. Whatever gives them replies calls this when it is done. */
export function flushOutputs(): void {
  for (let output = waiting.pop(); output; output = waiting.pop()) output.flush();
}

/** The bytes on their way to one client. */
export class Output {
  private chunks: Buffer[] = [];
  private size = 0;

  constructor(
    private readonly socket: net.Socket,
    private readonly mostBytes: () => number,
    private readonly onOverflow: () => void,
  ) {}

  write(bytes: Buffer): void {
    if (this.chunks.push(bytes) === 1) waiting.push(this);
    this.size += bytes.length;
  }

  flush(): void {
    const { socket, chunks, size } = this;
    if (chunks.length === 0) return;
    this.chunks = [];
    this.size = 0;
    if (!socket.writable) return;
    stats.bytesOut += size;
    const isBehind = socket.writableLength > 0;
    if (size > MOST_JOINED_BYTES) {
      socket.cork();
      for (const chunk of chunks) socket.write(chunk);
      socket.uncork();
    } else {
      const bytes = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks, size);
      // What has to wait is copied out of the pool, or it would hold on to other clients' bytes.
      socket.write(isBehind ? Buffer.alloc(size, bytes) : bytes);
    }
    if (socket.writableLength > this.mostBytes()) this.onOverflow();
  }
}
