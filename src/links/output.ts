import type net from 'node:net';
import { stats } from '../common/stats.js';

/** Up to this size, several replies are copied into one write. */
const MAX_JOINED_BYTES = 64 * 1024;

const waiting: Output[] = [];

/** Writes what has been gathered for clients. Whatever gives them replies calls this when it is done. */
export function flushOutputs(): void {
  for (let output = waiting.pop(); output; output = waiting.pop()) output.flush();
}

/** The bytes on their way to one client. */
export class Output {
  private readonly chunks: Buffer[] = [];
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
    if (this.chunks.length === 0) return;
    if (this.socket.writable) this.send();
    // Emptied and not replaced: a dead array in V8's old space keeps its buffers until a full collection.
    this.chunks.length = 0;
    this.size = 0;
  }

  private send(): void {
    const { socket, chunks, size } = this;
    stats.bytesOut += size;
    const isBehind = socket.writableLength > 0;
    if (size > MAX_JOINED_BYTES) {
      socket.cork();
      for (const chunk of chunks) socket.write(chunk);
      socket.uncork();
    } else {
      const bytes = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks, size);
      // Bytes that must wait are copied. A slice of Node's pool would keep the whole pool, with other clients' bytes, alive.
      socket.write(isBehind ? Buffer.alloc(size, bytes) : bytes);
    }
    if (socket.writableLength > this.mostBytes()) this.onOverflow();
  }
}
