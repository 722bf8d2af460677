import { once } from 'node:events';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import tls from 'node:tls';
import { Failure, messageOf } from '../../common/failure.js';
import { removeStaleSocket } from '../../common/stale-socket.js';
import { stats } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import { error } from '../../resp/values.js';
import type { Hub } from '../hub/hub.js';
import { retry } from '../retrying/retry.js';
import { dispatch } from '../routing/dispatch.js';
import { repeat } from '../routing/repeat.js';
import { Client, type Special } from './client.js';
import { isLoopback } from './connection.js';
import { IDLE_CHECK_MS, IdleTimeout } from './idle.js';
import { Waits } from './waits.js';

const BACKLOG = 4096;
const KEEP_ALIVE_MS = 300_000;
const HANDSHAKE_TIMEOUT_MS = 10_000;
/**
 * The times of a drain, from when the port closes. A client that has sent nothing by `idle` is closed without waiting
 * for a command. At `transaction`, an open transaction is given up, and at `abort`, so are the replies that are due.
 */
const DRAIN_MS = { poll: 20, idle: 100, transaction: 9000, abort: 10_000 };

const TOO_MANY_CLIENTS = error('ERR max number of clients reached');
const PROTECTED =
  'Redis takes connections without a password, and would take every client of the proxy for a local one. ' +
  'Set a password on Redis, listen on loopback, or set protectedMode: false.';

/** The port that clients connect to. */
export class Listener {
  private readonly server: net.Server;
  private readonly clients = new Set<Client>();

  constructor(private readonly hub: Hub<Special>) {
    const options = {
      allowHalfOpen: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEP_ALIVE_MS,
    };
    const accept = (socket: net.Socket): void => void this.acceptIfRedisIsUp(socket);
    const { tls: certificates } = hub.config;
    this.server = certificates
      ? tls.createServer(
          {
            ...options,
            ...certificates,
            requestCert: !!certificates.ca,
            handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
          },
          accept,
        )
      : net.createServer({ ...options, pauseOnConnect: true }, accept);
    this.server.on('tlsClientError', (_, socket: net.Socket) => socket.destroy());
    const [idle, waits] = [new IdleTimeout(), new Waits()];
    setInterval(() => {
      idle.check(this.clients, hub.nodes.home.engine.configured?.timeout);
      stats.longestWaitSeconds = waits.longest(this.clients);
    }, IDLE_CHECK_MS).unref();
  }

  async listen(): Promise<net.AddressInfo | string | null> {
    const { listen, protectedMode } = this.hub.config;
    const name = 'path' in listen ? listen.path : `${listen.host}:${listen.port}`;
    const isPrivate = 'path' in listen || listen.host === 'localhost' || isLoopback(listen.host);
    if (protectedMode && !isPrivate && this.hub.users.default.isOpen)
      throw new Failure(`Refusing to listen on ${name}. ${PROTECTED}`);
    try {
      if ('path' in listen) await removeStaleSocket(listen.path);
      await once(this.server.listen({ ...listen, backlog: BACKLOG }), 'listening');
    } catch (cause) {
      throw new Failure(`Cannot listen on ${name}: ${messageOf(cause)}`);
    }
    this.server.on('error', (cause) =>
      this.hub.log.warn({ problem: messageOf(cause) }, 'cannot accept a connection'),
    );
    return this.server.address();
  }

  renewCertificates(certificates: Config['tls']): void {
    if (certificates && this.server instanceof tls.Server) this.server.setSecureContext(certificates);
  }

  /** Takes no new client, and closes each present one between its commands. */
  async drain(): Promise<void> {
    this.server.close();
    for (const startedAt = Date.now(); this.clients.size > 0; await sleep(DRAIN_MS.poll)) {
      const passedMs = Date.now() - startedAt;
      for (const client of this.clients) {
        if (passedMs >= DRAIN_MS.abort) client.abort();
        else if (passedMs >= DRAIN_MS.transaction) client.end();
        else if (passedMs >= DRAIN_MS.idle) client.drainNow();
        else client.drain();
        void client.closeIfBlocked();
      }
    }
  }

  /** A client that found the port open would take Redis for running, and give up the commands that it has kept back. */
  private async acceptIfRedisIsUp(socket: net.Socket): Promise<void> {
    const { topology } = this.hub.member;
    const isUp = (): boolean => topology.primaries.some((primary) => primary.isUp);
    if (!isUp()) {
      socket.on('error', () => {});
      await Promise.all(topology.primaries.map((primary) => primary.tryAgain()));
    }
    if (isUp() && !socket.destroyed) return this.accept(socket);
    stats.rejectedConnections++;
    socket.destroy();
  }

  private accept(socket: net.Socket): void {
    const { config, users } = this.hub;
    const isDenied = config.protectedMode && users.default.isOpen && !isLoopback(socket.remoteAddress);
    if (isDenied || this.clients.size >= config.maxClients) {
      stats.rejectedConnections++;
      socket.on('error', () => {}).resume();
      socket.end(isDenied ? error(`DENIED ${PROTECTED}`) : TOO_MANY_CLIENTS, () => socket.destroy());
      return;
    }
    const client = new Client(this.hub, socket, { repeat, dispatch, retry });
    this.clients.add(client);
    stats.connections++;
    stats.clients++;
    client.socket.once('close', () => {
      this.clients.delete(client);
      stats.clients--;
    });
  }
}
