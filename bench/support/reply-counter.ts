import { connect, type Socket } from 'node:net';
import { Failure } from '../../src/common/failure.js';
import { HOST } from '../../test/support/servers.js';

const [ARRAY, BULK, MINUS, CR, LF, ZERO] = Buffer.from('*$-\r\n0');
const READ_BUFFER = Buffer.allocUnsafe(256 * 1024);

/** Counts RESP2 replies without building them. */
class ReplyCounter {
  replies = 0;
  /** The values that the present reply still lacks, the items of open arrays included. */
  private lacking = 1;
  private marker = 0;
  private size = 0;
  private bulkBytes = 0;

  /** Stops at an error reply, and returns its text. */
  feed(bytes: Buffer, length: number): string | undefined {
    for (let at = 0; at < length; ) {
      if (this.bulkBytes > 0) {
        const skipped = Math.min(this.bulkBytes, length - at);
        at += skipped;
        this.bulkBytes -= skipped;
        if (this.bulkBytes === 0) this.endValue(0);
        continue;
      }
      const byte = bytes[at++];
      if (this.marker === 0) {
        if (byte === MINUS) return bytes.toString('latin1', at, length).split('\r')[0];
        this.marker = byte;
        this.size = 0;
      } else if (byte === LF) this.endLine();
      else if (byte === MINUS) this.size = Number.NEGATIVE_INFINITY;
      else if (byte !== CR) this.size = this.size * 10 + byte - ZERO;
    }
    return undefined;
  }

  private endLine(): void {
    if (this.marker === BULK && this.size >= 0) this.bulkBytes = this.size + 2;
    else this.endValue(this.marker === ARRAY ? Math.max(this.size, 0) : 0);
    this.marker = 0;
  }

  private endValue(items: number): void {
    this.lacking += items - 1;
    if (this.lacking > 0) return;
    this.replies++;
    this.lacking = 1;
  }
}

/** A connection that tells how many replies it has had so far. An error reply or a hang-up is its `error`. */
export function countingConnection(port: number, onReplies: (total: number) => void): Socket {
  const counter = new ReplyCounter();
  const callback = (received: number): boolean => {
    const error = counter.feed(READ_BUFFER, received);
    if (error === undefined) onReplies(counter.replies);
    else socket.destroy(new Failure(`Error reply: ${error}`));
    return true;
  };
  const socket = connect({ host: HOST, port, noDelay: true, onread: { buffer: READ_BUFFER, callback } });
  return socket.on('end', () => socket.destroy(new Failure('The server closed the connection')));
}
