import net from 'node:net';
import tls from 'node:tls';
import { Redis } from 'ioredis';
import type { Logger } from 'pino';
import { Failure, messageOf, Unreachable } from '../common/failure.js';
import { type Credentials, type Endpoint, nameOf } from '../config/address.js';

const CONNECT_TIMEOUT_MS = 5000;
const RECONNECT_DELAY_MS = 100;
const KEEP_ALIVE_MS = 15_000;

export type SlotRange = [first: number, last: number];

export interface ServerAccess {
  readonly credentials: Credentials | undefined;
  readonly tls: tls.ConnectionOptions | undefined;
  readonly log: Logger;
}

/** One Redis or Sentinel process: Shardlet's own connection to it, and the way to open more. */
export class Server {
  readonly name: string;
  readonly control: Redis;
  slots: readonly SlotRange[] = [];
  importing: number[] = [];
  private readonly tls: tls.ConnectionOptions | undefined;
  private readonly firstAttempt: Promise<unknown>;
  /** The error that began the present outage, and when that was. */
  private outage: unknown;
  private lostAt: Date | undefined;

  constructor(
    readonly endpoint: Endpoint,
    access: ServerAccess,
  ) {
    this.name = nameOf(endpoint);
    // Node sends no server name unless told to, and an IP address is not a valid one.
    const servername = 'host' in endpoint && !net.isIP(endpoint.host) ? endpoint.host : undefined;
    this.tls = access.tls && { ...access.tls, servername: access.tls.servername ?? servername };
    this.control = new Redis({
      ...endpoint,
      ...access.credentials,
      tls: this.tls,
      protocol: 2,
      disableClientInfo: true,
      keepAlive: KEEP_ALIVE_MS,
      connectTimeout: CONNECT_TIMEOUT_MS,
      disconnectTimeout: RECONNECT_DELAY_MS,
      maxLoadingRetryTime: RECONNECT_DELAY_MS,
      retryStrategy: () => RECONNECT_DELAY_MS,
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      // Without this, unanswered commands are dropped on a disconnection and never rejected.
      maxRetriesPerRequest: 0,
    });
    this.firstAttempt = new Promise((resolve) => this.control.once('ready', resolve).once('close', resolve));
    this.limitHandshake();
    this.trackOutages(access.log);
    this.explainFailures();
  }

  /** Waits for the first attempt to connect, and throws a Failure if the server is not connected now. */
  async reached(): Promise<void> {
    await this.firstAttempt;
    if (this.control.status !== 'ready') throw new Failure(this.describeOutage());
  }

  /** A new connection. It can be written to at once; nothing has been sent on it. */
  dial(onread?: net.OnReadOpts): net.Socket {
    const options = { ...this.endpoint, onread };
    const socket = this.tls ? tls.connect({ ...options, ...this.tls }) : net.connect(options);
    const timer = setTimeout(() => socket.destroy(new Error('connect ETIMEDOUT')), CONNECT_TIMEOUT_MS);
    socket.once('close', () => clearTimeout(timer));
    socket.once(this.tls ? 'secureConnect' : 'connect', () => {
      clearTimeout(timer);
      socket.setKeepAlive(true, KEEP_ALIVE_MS);
    });
    return socket.setNoDelay(true);
  }

  /** An error that says why a connection failed. Give the `cause` for any connection but `control`. */
  unreachable(cause?: unknown): Unreachable {
    if (this.control.status !== 'ready') this.lostAt ??= new Date();
    return new Unreachable(this.name, this.lostAt, this.reason(cause));
  }

  close(): void {
    this.control.disconnect();
  }

  /** With no connection, ioredis rejects a command with words about its own queues. This puts the true reason in. */
  private explainFailures(): void {
    const send = this.control.sendCommand.bind(this.control);
    this.control.sendCommand = (command, stream) => {
      const { reject } = command;
      command.reject = (error) => reject(error.name === 'ReplyError' ? error : this.unreachable());
      return send(command, stream);
    };
  }

  /** Gives up on a peer that accepts and then says nothing. One that is loading its data keeps answering. */
  private limitHandshake(): void {
    this.control.on('connect', () => {
      const { stream } = this.control;
      stream.setTimeout(CONNECT_TIMEOUT_MS, () => stream.destroy(new Error('it does not answer')));
    });
    this.control.on('ready', () => this.control.stream.setTimeout(0));
  }

  /** Logs when the server is lost and when it is back. For one that was never reached, reached() throws instead. */
  private trackOutages(log: Logger): void {
    let state: 'new' | 'up' | 'down' = 'new';
    this.control.on('error', (error) => {
      if (!(error instanceof Unreachable)) this.outage ??= error;
    });
    this.control.on('reconnecting', () => {
      if (state !== 'up') return;
      state = 'down';
      this.lostAt ??= new Date();
      log.warn({ upstream: this.name, reason: this.reason() }, 'lost the connection to Redis');
    });
    this.control.on('ready', () => {
      if (state === 'down') log.info({ upstream: this.name }, 'connected to Redis again');
      state = 'up';
      this.outage = this.lostAt = undefined;
    });
  }

  private reason(error = this.outage): string {
    // A name with several addresses fails with one error for each, and no message of its own.
    const cause = error instanceof AggregateError ? error.errors[0] : error;
    // OpenSSL wraps its reason in error codes and source lines.
    return cause?.library ? cause.reason : messageOf(cause ?? 'it closed the connection');
  }

  private describeOutage(): string {
    const reason = this.reason();
    if (reason.startsWith('NOAUTH')) return `Redis at ${this.name} needs a password, and the URL gives none.`;
    if (reason.startsWith('WRONGPASS')) return `Redis at ${this.name} refused the user name or password.`;
    if (/^ERR unknown command .info/i.test(reason))
      return `Shardlet needs INFO, which Redis at ${this.name} lacks.`;
    if (/cert/i.test(reason)) {
      return `TLS with Redis at ${this.name} failed: ${reason}. Check the certificates in upstreamTls.`;
    }
    const hungUp = this.outage === undefined || /ECONNRESET|EPIPE/.test(reason);
    const hint = this.tls ? 'a client certificate, name one in upstreamTls' : 'TLS, use rediss://';
    return `Cannot reach Redis at ${this.name}: ${reason}.${hungUp ? ` If it expects ${hint}.` : ''}`;
  }
}

/** The servers that are connected, one for each address. */
export class Servers {
  private readonly byName = new Map<string, Server>();

  constructor(private readonly access: ServerAccess) {}

  at(endpoint: Endpoint): Server {
    const server = this.byName.get(nameOf(endpoint)) ?? new Server(endpoint, this.access);
    this.byName.set(server.name, server);
    return server;
  }

  closeAllBut(kept: readonly Server[]): void {
    for (const server of this.byName.values()) {
      if (kept.includes(server)) continue;
      server.close();
      this.byName.delete(server.name);
    }
  }
}
