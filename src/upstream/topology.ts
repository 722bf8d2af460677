import type net from 'node:net';
import tls from 'node:tls';
import type { Redis } from 'ioredis';
import type { Logger } from 'pino';
import { Failure, messageOf, type Outage, type Unreachable } from '../common/failure.js';
import { FreshRuns } from '../common/fresh-runs.js';
import { type Credentials, type Endpoint, parseUpstream, type Upstream } from '../config/address.js';
import type { Config } from '../config/schema.js';
import { ClusterWatcher } from './cluster.js';
import { type Layout, type Locator, layoutOfOne, SLOT_COUNT, survey } from './locator.js';
import { Sentinels } from './sentinel.js';
import { Server, type ServerAccess, Servers } from './server.js';

const POLL_INTERVAL_MS = 1000;
const OLDEST_MAJOR_VERSION = 7;

/** One primary. It is the same object for as long as its address stays a primary, even if Redis restarts there. */
export interface Primary {
  /** host:port as in a redirection, or the path of a Unix socket. */
  readonly name: string;
  /**
   * Shardlet's own connection, which never carries a client's command. It speaks RESP2, on database 0. It reconnects
   * for ever, never resends a command, and rejects at once while it is disconnected.
   */
  readonly control: Redis;
  /** Says that a connection failed, since when the server has been away, and why. */
  unreachable(cause?: unknown): Unreachable;
  /** It answers, if only to say that it is loading its data. */
  readonly isUp: boolean;
  /** It was a primary of a Cluster, and others have its slots now. */
  readonly hasLeftCluster: boolean;
  /** Set while it is away, loading or hung. */
  readonly outage: Outage | undefined;
  /** If `control` is not ready, waits for its next attempt, so that nobody is turned away from a Redis that is back. */
  tryAgain(): Promise<void>;
  /** The slots that it owns, as inclusive ranges. A single server has all, and a node that is importing its first has none. */
  readonly slots: readonly [number, number][];
  /** The slots that it is importing. */
  readonly importing: readonly number[];
  /** A new connection. It can be written to at once; nothing has been sent on it. */
  dial(onread?: net.OnReadOpts): net.Socket;
}

/** Which servers are the primaries, and which of them owns a slot: for one server, Sentinel or a Cluster. */
export class Topology {
  private readonly servers: Servers;
  private readonly listeners: (() => void)[] = [];
  private readonly refreshListeners: (() => void)[] = [];
  private readonly owners = new Array<Primary>(SLOT_COUNT);
  private current: readonly Server[] = [];
  private isCluster = false;
  private sentinels: Sentinels | undefined;
  /** Unset when there is nothing to follow: on a single server, and once closed. */
  private locate: Locator | undefined;
  private poller: NodeJS.Timeout | undefined;
  private readonly updates = new FreshRuns(() => this.update());
  private lastProblem = '';

  private constructor(private readonly access: ServerAccess) {
    this.servers = new Servers(access);
  }

  static async discover(config: Pick<Config, 'upstream' | 'upstreamTls'>, log: Logger): Promise<Topology> {
    const upstream = parseUpstream(config.upstream);
    if (!upstream.tls && (config.upstreamTls?.ca || config.upstreamTls?.cert)) {
      throw new Failure('upstreamTls names certificates, but the upstream URL does not start with rediss.');
    }
    const tlsOptions = upstream.tls ? tlsOptionsOf(config.upstreamTls) : undefined;
    const topology = new Topology({ credentials: upstream.credentials, tls: tlsOptions, log });
    try {
      await topology.start(upstream);
      return topology;
    } catch (error) {
      await topology.close();
      throw error instanceof Failure ? error : new Failure(`Cannot use the upstream: ${messageOf(error)}`);
    }
  }

  get clustered(): boolean {
    return this.isCluster;
  }

  get credentials(): Credentials | undefined {
    return this.access.credentials;
  }

  /** Ordered by name, so that every proxy sees them in the same order. */
  get primaries(): readonly Primary[] {
    return this.current;
  }

  ownerOf(slot: number): Primary {
    return this.owners[slot];
  }

  /** A connection to another server, with the upstream's credentials and TLS settings. The caller closes it. */
  connect(endpoint: Endpoint): Server {
    return new Server(endpoint, this.access);
  }

  /** Asks again which servers are the primaries. It resolves after a look that began after this call, and never rejects. */
  refresh(): Promise<void> {
    return this.updates.next();
  }

  /** Called when a primary comes or goes, not when slots move among the same primaries. */
  onChange(listener: () => void): void {
    this.listeners.push(listener);
  }

  /** Called after each look at the slots, whether or not any has moved. */
  onRefresh(listener: () => void): void {
    this.refreshListeners.push(listener);
  }

  async close(): Promise<void> {
    this.locate = undefined;
    clearInterval(this.poller);
    await this.updates.ended;
    this.sentinels?.close();
    this.servers.closeAllBut([]);
  }

  private async start(upstream: Upstream): Promise<void> {
    let locate: Locator | undefined;
    if (upstream.kind === 'sentinel') {
      const sentinels = new Sentinels(upstream, this.access, this.servers, () => this.refresh());
      this.sentinels = sentinels;
      locate = () => sentinels.locate();
    } else {
      const seed = this.servers.at(upstream.endpoint);
      this.isCluster = /^cluster_enabled:1/m.test(await inspect(seed));
      if (!this.isCluster) return this.adopt(layoutOfOne(seed));
      const cluster = new ClusterWatcher(upstream.endpoint, this.servers);
      locate = () => cluster.locate();
    }
    const layout = await locate();
    await Promise.all([...layout.keys()].map(inspect));
    this.adopt(layout);
    this.locate = locate;
    this.poller = setInterval(() => this.refresh(), POLL_INTERVAL_MS).unref();
  }

  private async update(): Promise<void> {
    try {
      const layout = await this.locate?.();
      if (!layout) return;
      const added = [...layout.keys()].filter((server) => !this.current.includes(server));
      const changed = added.length > 0 || layout.size !== this.current.length;
      // Listeners use a new primary at once, so give it a moment to connect. One that is down is a primary all the same.
      if (added.length > 0) await survey(added, async () => {}).catch(() => {});
      // The topology may have been closed during the waits.
      if (!this.locate) return;
      this.adopt(layout);
      this.lastProblem = '';
      if (changed) this.announce();
      for (const listener of this.refreshListeners) listener();
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== this.lastProblem) this.access.log.warn({ problem }, 'cannot refresh the topology');
      this.lastProblem = problem;
    }
  }

  private adopt(layout: Layout): void {
    this.current = [...layout.keys()];
    // A slot that nobody owns goes to any node, which answers with Redis's own CLUSTERDOWN.
    this.owners.fill(this.current[0]);
    for (const [server, slots] of layout) {
      server.slots = slots;
      server.isClusterNode = this.isCluster;
      for (const [first, last] of slots) this.owners.fill(server, first, last + 1);
    }
    this.servers.closeAllBut(this.current);
  }

  private announce(): void {
    this.access.log.info({ primaries: this.current.map(({ name }) => name) }, 'the primaries changed');
    for (const listener of this.listeners) listener();
  }
}

/** Returns the server's INFO, if it is a server that Shardlet can work with. */
async function inspect(server: Server): Promise<string> {
  await server.reached();
  const info = await server.control.info().catch((error) => {
    if (!error.message.startsWith('NOPERM')) throw error;
    throw new Failure(`Shardlet needs INFO, which Redis at ${server.name} denies to its user.`);
  });
  if (/^(redis|server)_mode:sentinel/m.test(info)) {
    throw new Failure(`${server.name} is a Sentinel. Use redis+sentinel://${server.name}/MASTER_NAME.`);
  }
  const version = /^redis_version:(.*)/m.exec(info)?.[1] ?? 'of an unknown version';
  if (!(Number.parseInt(version, 10) >= OLDEST_MAJOR_VERSION)) {
    throw new Failure(
      `${server.name} is Redis ${version}. Shardlet needs ${OLDEST_MAJOR_VERSION}.0 or later.`,
    );
  }
  return info;
}

function tlsOptionsOf(settings: Config['upstreamTls']): tls.ConnectionOptions {
  const { ca, cert, key, servername, verify = true } = settings ?? {};
  try {
    return {
      secureContext: tls.createSecureContext({ ca, cert, key }),
      servername,
      rejectUnauthorized: verify,
    };
  } catch (error) {
    throw new Failure(`The certificate or key in upstreamTls cannot be used: ${messageOf(error)}`);
  }
}
