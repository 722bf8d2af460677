import { once } from 'node:events';
import { createConnection, createServer, type Server, type Socket } from 'node:net';
import { pipeline, Transform } from 'node:stream';
import { freePort, HOST } from '../support/servers.js';

export type Direction = 'requests' | 'replies';

/** A TCP relay in front of a loopback port, whose links can be stalled and cut. */
export class Relay {
  readonly url: string;
  /** Sees each chunk on its way to the server, and may cut the link under it. */
  onRequest?: (chunk: Buffer) => void;
  /** Per direction, the deliveries that a stall holds back. */
  private readonly held = new Map<Direction, (() => void)[]>();
  private readonly sockets = new Set<Socket>();
  private readonly server: Server;
  private tearNextRequest = false;
  private interruption?: { text: string; action(): Promise<unknown> };

  static async start(target: number): Promise<Relay> {
    const relay = new Relay(await freePort(), target);
    await once(relay.server, 'listening');
    return relay;
  }

  private constructor(
    readonly port: number,
    target: number,
  ) {
    this.url = `redis://${HOST}:${port}`;
    this.server = createServer({ noDelay: true, allowHalfOpen: true }, (near) => {
      const far = createConnection({ host: HOST, port: target, noDelay: true, allowHalfOpen: true });
      this.carry(near, far, 'requests');
      this.carry(far, near, 'replies');
    }).listen(port, HOST);
  }

  /** Holds bytes back until `resume`. None are lost. */
  stall(direction: Direction): void {
    if (!this.held.has(direction)) this.held.set(direction, []);
  }

  resume(): void {
    const deliveries = [...this.held.values()].flat();
    this.held.clear();
    for (const deliver of deliveries) deliver();
  }

  /** Drops every link with whatever it holds. New links are accepted as before. */
  cut(): void {
    for (const socket of this.sockets) socket.destroy();
    this.resume();
  }

  /** Delivers half of the next request chunk, then drops that link. */
  tear(): void {
    this.tearNextRequest = true;
  }

  /** Delivers what comes before the next request with this text, and the rest once `action` has ended. */
  interrupt(text: string, action: () => Promise<unknown>): void {
    this.interruption = { text, action };
  }

  async stop(): Promise<void> {
    this.cut();
    await once(this.server.close(), 'close');
  }

  private carry(from: Socket, to: Socket, direction: Direction): void {
    this.sockets.add(from);
    from.once('close', () => this.sockets.delete(from));
    const gate = new Transform({
      transform: (chunk: Buffer, _encoding, done) => {
        if (direction === 'requests') {
          this.onRequest?.(chunk);
          if (this.tearNextRequest) {
            this.tearNextRequest = false;
            to.write(chunk.subarray(0, chunk.length >> 1), () => done(new Error('torn')));
            return;
          }
          const { interruption } = this;
          if (interruption && chunk.includes(interruption.text)) {
            this.interruption = undefined;
            const at = chunk.lastIndexOf(interruption.text);
            const rest = chunk.subarray(at);
            to.write(chunk.subarray(0, at), () => interruption.action().then(() => done(null, rest), done));
            return;
          }
        }
        const held = this.held.get(direction);
        if (held) held.push(() => done(null, chunk));
        else done(null, chunk);
      },
    });
    pipeline(from, gate, to, (error) => {
      if (!error) return;
      from.destroy();
      to.destroy();
    });
  }
}
