import type net from 'node:net';
import type { Logger } from 'pino';
import { readAccepted } from '../../common/reading.js';
import { stats } from '../../common/stats.js';
import { LinkLost } from '../../links/link.js';
import { flushOutputs, Output } from '../../links/output.js';
import { ProtocolError, RequestReader } from '../../resp/requests.js';
import { error } from '../../resp/values.js';
import type { Wait } from '../commands/special.js';

/** While a client waits, this much of its input is read ahead. */
const MAX_WAITING_BYTES = 1024 * 1024;
/** A paused socket would not show that its client has left. So after this long a blocked client is read again, up to Redis's limit. */
const BLOCKED_MS = 50;
const MAX_BLOCKED_BYTES = 2 ** 30;
const CLOSE_GRACE_MS = 5000;
/** How long a proxy that is stopping waits for a client to close its end. */
const LINGER_MS = 500;

/** A client's socket: it reads while commands can run, pauses while one waits, and closes in good order. */
export abstract class Connection {
  readonly socket: net.Socket;
  readonly reader = new RequestReader();

  protected readonly output: Output;
  protected isWaiting = false;
  /** It has half-closed, or its time to finish has run out. */
  protected hasEnded = false;
  protected state: 'open' | 'ending' | 'finishing' | 'closed' = 'open';
  private pauseTimer: NodeJS.Timeout | undefined;
  private readsOn = false;
  /** The proxy is stopping. */
  private isDraining = false;

  constructor(
    accepted: net.Socket,
    private readonly log: Logger,
  ) {
    const socket = readAccepted(accepted, {
      take: (chunk) => this.read(chunk),
      room: () => this.reader.input.room(),
    });
    this.socket = socket;
    this.output = new Output(
      socket,
      () => this.maxOutputBytes(),
      () => {
        log.warn(
          { client: socket.remoteAddress },
          'closing a client that has more than maxOutputBytes unread',
        );
        this.abort();
      },
    );
    socket.on('end', () => this.end());
    // The 'close' event follows each error, and deals with it.
    socket.on('error', () => {});
    // Redis would have run the commands that came before a reset, so those that wait here still run.
    socket.on('close', () => (this.isWaiting ? this.end() : this.close()));
  }

  /** Gives a reply in its turn. */
  abstract reply(bytes: Buffer): undefined;
  /** Resolves when every earlier command is answered. */
  abstract settle(): Promise<void>;
  /** Runs the commands that have arrived, up to one that has to wait. */
  protected abstract runCommands(): Wait;
  /** A command of its may wait for ever. */
  protected abstract get isBlocked(): boolean;
  /** It has sent MULTI or WATCH, and not yet the command that ends them. */
  protected abstract get isInTransaction(): boolean;
  /** Drops a blocked command if the client has ended. */
  protected abstract unblock(): void;
  /** Gives up the client's watches and links, once it has closed. */
  protected abstract release(): void;
  protected abstract maxOutputBytes(): number;

  get isLocal(): boolean {
    return isLoopback(this.socket.remoteAddress);
  }

  get isClosed(): boolean {
    return this.state === 'closed';
  }

  get hasInput(): boolean {
    return this.reader.input.length > 0;
  }

  /** Closes right behind the replies to its next commands, unless those leave a transaction open. */
  drain(): void {
    this.isDraining = true;
  }

  /** As drain(), but waits for no further command. */
  drainNow(): void {
    this.drain();
    if (!this.isWaiting) this.proceed();
  }

  push(frame: Buffer): void {
    this.output.write(frame);
  }

  /** Runs the commands that have arrived, then closes. Redis drops a blocked command when its client ends. */
  end(): void {
    if (this.hasEnded || this.isClosed) return;
    this.hasEnded = true;
    if (this.state === 'open') this.state = 'ending';
    if (!this.isWaiting) this.proceed();
    else this.unblock();
  }

  /** Runs no more commands, and closes after the replies that are due. */
  finish(): undefined {
    if (!this.isClosed) this.state = 'finishing';
  }

  /** Runs no more commands, and drops the replies that are due. */
  abort(): void {
    this.finish();
    this.socket.destroy();
  }

  close(): void {
    if (this.isClosed) return;
    this.state = 'closed';
    this.output.flush();
    // A command that met a closed socket would reset the connection, and the last replies could be lost on their way.
    this.socket.end(() => {
      if (this.isDraining) setTimeout(() => this.socket.destroy(), LINGER_MS);
      else this.socket.destroy();
    });
    if (!this.socket.destroyed) this.socket.setTimeout(CLOSE_GRACE_MS, () => this.socket.destroy());
    this.release();
  }

  private read(chunk: Buffer): void {
    if (this.state !== 'open') return;
    stats.bytesIn += chunk.length;
    this.reader.input.append(chunk);
    if (!this.isWaiting) this.proceed();
    else if (this.reader.input.length > MAX_WAITING_BYTES && !this.readsOn) this.pauseInput();
    else if (this.reader.input.length > MAX_BLOCKED_BYTES) this.abort();
  }

  private pauseInput(): void {
    this.socket.pause();
    this.pauseTimer ??= setTimeout(() => {
      this.readsOn = this.isBlocked;
      if (this.readsOn) this.socket.resume();
      else this.pauseTimer?.refresh();
    }, BLOCKED_MS);
  }

  protected proceed(): void {
    let wait: Wait;
    try {
      wait = this.runCommands();
    } catch (cause) {
      if (!(cause instanceof ProtocolError)) wait = Promise.reject(cause);
      else this.rejectInput(cause);
    }
    if (!wait && this.isDraining && !this.hasInput && !this.isInTransaction) this.finish();
    if (!wait && this.state !== 'open' && !this.isClosed) wait = this.settle().then(() => this.close());
    if (wait) void this.waitFor(wait);
    flushOutputs();
  }

  private rejectInput(cause: ProtocolError): void {
    stats.protocolErrors++;
    this.reply(error(cause.message));
    this.finish();
  }

  private async waitFor(wait: Promise<void>): Promise<void> {
    this.isWaiting = true;
    this.unblock();
    try {
      await wait;
    } catch (cause) {
      if (!(cause instanceof LinkLost))
        this.log.error({ err: cause }, 'closing a client after an internal error');
      this.close();
    }
    clearTimeout(this.pauseTimer);
    this.pauseTimer = undefined;
    this.isWaiting = this.readsOn = false;
    if (this.socket.isPaused()) this.socket.resume();
    this.proceed();
  }
}

/** An address that is unset is that of a Unix socket. */
export function isLoopback(address: string | undefined): boolean {
  return address === undefined || address === '::1' || /^(::ffff:)?127\./.test(address);
}
