import net from 'node:net';
import tls from 'node:tls';
import { Redis } from 'ioredis';
import type { Logger } from 'pino';
import { Failure, messageOf, type Outage, Unreachable } from '../common/failure.js';
import { type Credentials, type Endpoint, nameOf } from '../config/address.js';

const CONNECT_TIMEOUT_MS = 5000;
const RECONNECT_DELAY_MS = 100;
const KEEP_ALIVE_MS = 15_000;
/** A server that has been asked something, and has said nothing for this long, counts as hung. */
const HUNG_MS = 3000;
const NO_ANSWER = 'it does not answer';

/** The name of Shardlet's connections in CLIENT LIST. Those that the roll call must find have a member's id after it. */
export const OWN_NAME = '~shardlet';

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
  isClusterNode = false;
  private readonly tls: tls.ConnectionOptions | undefined;
  private readonly log: Logger;
  private readonly firstAttempt: Promise<unknown>;
  /** Why the last attempt to connect failed. */
  private failure: unknown;
  /** When the present outage began, and when the server last sent anything. Both are by Date.now(). */
  private lostAt: number | undefined;
  private heardAt = 0;
  /** Redis's own error, while it is loading its data. */
  private loading: string | undefined;
  private loggedReason: string | undefined;
  private readonly awaitingAttempt: (() => void)[] = [];
  private isClosed = false;

  constructor(
    readonly endpoint: Endpoint,
    access: ServerAccess,
  ) {
    this.name = nameOf(endpoint);
    this.log = access.log;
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
    // Unlike CLIENT SETNAME, HELLO cannot be denied.
    this.control.on('ready', () => void this.control.call('HELLO', 2, 'SETNAME', OWN_NAME).catch(() => {}));
    this.firstAttempt = new Promise((resolve) => this.control.once('ready', resolve).once('close', resolve));
    this.limitHandshake();
    this.trackOutages();
    this.explainFailures(this.control);
  }

  get isUp(): boolean {
    return this.control.status === 'ready' || this.loading !== undefined;
  }

  get hasLeftCluster(): boolean {
    return this.isClusterNode && this.isClosed;
  }

  get outage(): Outage | undefined {
    const { name: server, control, heardAt } = this;
    if (control.status !== 'ready')
      return { server, since: this.lostAt ?? Date.now(), reason: this.reason() };
    const isHung = control.commandQueue.length > 0 && Date.now() - heardAt > HUNG_MS;
    return isHung ? { server, since: heardAt, reason: NO_ANSWER } : undefined;
  }

  async tryAgain(): Promise<void> {
    // A client of a Cluster has other primaries to go on with, and must not wait behind this one.
    if (this.control.status === 'ready' || this.isClosed || this.isClusterNode) return;
    const attempt = new Promise<void>((resolve) => this.awaitingAttempt.push(resolve));
    if (this.loading) this.control.info('server', 'persistence').catch(() => {});
    await attempt;
  }

  /** Waits for the first attempt to connect, and throws a Failure if the server is not connected now. */
  async reached(): Promise<void> {
    await this.firstAttempt;
    if (this.control.status !== 'ready') throw new Failure(this.describeFailure());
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
    const outage = this.outage ?? { server: this.name, since: Date.now(), reason: this.reason(cause) };
    // Clients see only that their connection has closed, so the log must have the reason.
    if (cause && !this.outage) this.logReason(outage.reason, 'a connection to Redis failed');
    return new Unreachable(outage, this.isClusterNode);
  }

  close(): void {
    this.isClosed = true;
    this.control.disconnect();
    this.endAttempt();
  }

  /** With no connection, ioredis rejects a command with words about its own queues. This puts the true reason in. */
  private explainFailures(redis: Redis): Redis {
    const [send, duplicate] = [redis.sendCommand.bind(redis), redis.duplicate.bind(redis)];
    redis.sendCommand = (command, stream) => {
      const { reject } = command;
      command.reject = (error) => {
        if (error.name === 'ReplyError') reject(error);
        else
          reject(
            this.loading
              ? Object.assign(new Error(this.loading), { name: 'ReplyError' })
              : this.unreachable(),
          );
      };
      // ioredis polls INFO, and holds other commands back, until Redis has loaded its data.
      if (redis === this.control && redis.status === 'connect' && command.name === 'info')
        command.promise.then((info) => this.noteLoading(String(info))).catch(() => {});
      return send(command, stream);
    };
    redis.duplicate = ((options) => this.explainFailures(duplicate(options))) as Redis['duplicate'];
    return redis;
  }

  private noteLoading(info: string): void {
    if (!/^loading:1/m.test(info) || this.control.status !== 'connect') return;
    const product = /^server_mode:/m.test(info) ? 'Valkey' : 'Redis';
    this.loading = `LOADING ${product} is loading the dataset in memory`;
    this.endAttempt();
  }

  /** Gives up on a peer that accepts and then says nothing. One that is loading its data keeps answering. */
  private limitHandshake(): void {
    this.control.on('connect', () => {
      const { stream } = this.control;
      stream.setTimeout(CONNECT_TIMEOUT_MS, () => stream.destroy(new Error(NO_ANSWER)));
    });
    this.control.on('ready', () => this.control.stream.setTimeout(0));
  }

  /** Keeps the reason for an outage up to date, as a Redis that was down may come back loading, or with a password. */
  private trackOutages(): void {
    const { control } = this;
    let [hasBeenUp, isLost] = [false, false];
    let firstError: unknown;
    control.on('error', (error) => {
      if (!(error instanceof Unreachable)) this.failure = firstError ??= error;
    });
    control.on('connect', () =>
      control.stream.on('data', () => {
        this.heardAt = Date.now();
      }),
    );
    control.on('close', () => {
      [this.failure, firstError, this.loading] = [firstError, undefined, undefined];
      this.lostAt ??= Date.now();
      this.endAttempt();
    });
    // For a server that was never reached, reached() throws instead.
    control.on('reconnecting', () => {
      if (!hasBeenUp) return;
      if (!isLost) this.loggedReason = undefined;
      this.logReason(this.reason(), isLost ? 'Redis is still out of reach' : 'lost the connection to Redis');
      isLost = true;
    });
    control.on('ready', () => {
      if (hasBeenUp) this.log.info({ upstream: this.name }, 'connected to Redis again');
      [hasBeenUp, isLost, this.loggedReason] = [true, false, undefined];
      firstError = this.failure = this.lostAt = this.loading = undefined;
      this.endAttempt();
    });
  }

  private endAttempt(): void {
    for (const resolve of this.awaitingAttempt.splice(0)) resolve();
  }

  private logReason(reason: string, message: string): void {
    if (reason !== this.loggedReason) this.log.warn({ upstream: this.name, reason }, message);
    this.loggedReason = reason;
  }

  private reason(error = this.failure): string {
    if (this.loading) return 'it is loading its data';
    // A name with several addresses fails with one error for each, and no message of its own.
    const cause = error instanceof AggregateError ? error.errors[0] : error;
    // OpenSSL wraps its reason in error codes and source lines.
    return cause?.library ? cause.reason : messageOf(cause ?? 'it closed the connection');
  }

  private describeFailure(): string {
    const reason = this.reason();
    if (reason.startsWith('NOAUTH')) return `Redis at ${this.name} needs a password, and the URL gives none.`;
    if (reason.startsWith('WRONGPASS')) return `Redis at ${this.name} refused the user name or password.`;
    if (/^ERR unknown command .info/i.test(reason))
      return `Shardlet needs INFO, which Redis at ${this.name} lacks.`;
    if (/cert/i.test(reason)) {
      return `TLS with Redis at ${this.name} failed: ${reason}. Check the certificates in upstreamTls.`;
    }
    const hungUp = this.failure === undefined || /ECONNRESET|EPIPE/.test(reason);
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
