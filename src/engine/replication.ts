import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from 'ioredis';
import type { Logger } from 'pino';
import { Failure, messageOf } from '../common/failure.js';
import { infoField, infoNumber } from '../common/info.js';
import type { Endpoint } from '../config/address.js';
import { LEASE_MS } from '../format/names.js';
import type { Server } from '../upstream/server.js';
import { isReplyError, replyError } from './errors.js';
import type { View } from './heartbeat.js';

const MAX_CHAIN = 8;
const MAX_JOIN_MS = 10_000;
const RETRY_MS = 500;
/** A primary that is slow must not use up the lease on the replica. */
const PATIENCE_MS = LEASE_MS / 3;
const MAX_LAG_MS = LEASE_MS;
const MAX_POLL_MS = 20;

/** What INFO replication says. All servers of a chain have one id, and count the same offsets. */
export interface Replication {
  id: string;
  offset: number;
  /** Unset on a primary. */
  follows: { host: string; port: number; isUp: boolean } | undefined;
  /** The servers that follow this one, at the addresses that it has for them. */
  replicas: Endpoint[];
}

export function parseReplication(info: string): Replication {
  const follows = {
    host: infoField(info, 'master_host'),
    port: infoNumber(info, 'master_port'),
    isUp: infoField(info, 'master_link_status') === 'up',
  };
  return {
    id: infoField(info, 'master_replid'),
    offset: Number(infoField(info, 'slave_repl_offset') || infoField(info, 'master_repl_offset')),
    follows: infoField(info, 'role') === 'master' ? undefined : follows,
    replicas: Array.from(info.matchAll(/^slave\d+:ip=([^,]+),port=(\d+)/gm), ([, host, port]) => ({
      host,
      port: Number(port),
    })),
  };
}

export async function readReplication(control: Redis): Promise<Replication> {
  return parseReplication(await control.info('replication'));
}

/** Waits for work on the primary, but not for long, and whether or not it fails. */
function patiently(work: Promise<void>): Promise<void> {
  return Promise.race([work.catch(() => {}), sleep(PATIENCE_MS, undefined, { ref: false })]);
}

/** What is needed of the engine on a replica's primary. */
export interface OnPrimary {
  readonly view: View;
  pinEra: number | undefined;
  readonly leaseUntil: number;
  readonly replication: Replication | undefined;
  sync(): Promise<void>;
  leave(): Promise<void>;
}

/** Redis's own answer to a write. The router words it anew for a read. */
function readOnly(): Error {
  return replyError("READONLY You can't write against a read only replica.");
}

/**
 * The primary at the head of a replica's chain. Only that one packs and unpacks, so a proxy of the replica is on its
 * roster too, and takes its pins there. Each time it joins as a new member, which has no pins.
 */
export class PrimaryOfReplica<Engine extends OnPrimary> {
  /** Unset while the proxy is not on its roster. */
  engine: Engine | undefined;
  /** The id of the replica's data. Unset if the upstream is not a replica. */
  private id: string | undefined;
  /** The address that the replica follows, which may be that of another replica. */
  private next: Endpoint | undefined;
  private server: Server | undefined;
  private joining: Promise<void> | undefined;
  private retryAt = 0;
  private lastProblem = '';

  constructor(
    private readonly replica: Redis,
    private readonly connect: (endpoint: Endpoint) => Server,
    private readonly engineOn: (server: Server) => Engine,
    private readonly log: Logger,
  ) {
    replica.on('close', () => {
      this.id = this.next = undefined;
      void this.leave();
    });
  }

  /** Takes what the upstream has just said of itself, and gives up a primary whose pins no longer count for it. */
  follow({ id, follows }: Replication): void {
    const { engine } = this;
    const hasOtherData = !follows || id !== this.id;
    const isDeposed = engine && (engine.replication?.follows || engine.replication?.id !== id);
    const hasLapsed = engine && Date.now() > engine.leaseUntil;
    if (hasOtherData || isDeposed || hasLapsed) void this.leave();
    this.id = id;
    this.next = follows && { host: follows.host, port: follows.port };
  }

  /** A heartbeat with the primary, or an attempt to join it. Never rejects. */
  async beat(): Promise<void> {
    if (this.engine) return patiently(this.engine.sync());
    if (!this.next || this.joining || Date.now() < this.retryAt) return;
    this.joining = this.join(this.next).finally(() => {
      this.joining = undefined;
    });
    if (this.lastProblem === '') await patiently(this.joining);
  }

  /** Makes a call on the primary. If it `changes` anything there, returns once the replica has that too. */
  async run<T>(call: (engine: Engine) => Promise<T>, changes: boolean): Promise<T> {
    const { engine, server } = this;
    if (!engine || !server) throw readOnly();
    try {
      const reply = await call(engine);
      if (changes) await this.catchUp(await readReplication(server.control));
      return reply;
    } catch (error) {
      throw isReplyError(error) ? error : readOnly();
    }
  }

  async leave(): Promise<void> {
    const { engine, server } = this;
    this.engine = this.server = undefined;
    if (engine) await patiently(engine.leave());
    server?.close();
  }

  private async catchUp(primary: Replication): Promise<void> {
    const deadline = Date.now() + MAX_LAG_MS;
    for (let pause = 1; ; pause = Math.min(2 * pause, MAX_POLL_MS)) {
      const { id, offset, follows } = await readReplication(this.replica);
      if (id === primary.id && offset >= primary.offset) return;
      if (id !== primary.id || !follows?.isUp || Date.now() > deadline) throw readOnly();
      await sleep(pause);
    }
  }

  private async join(first: Endpoint): Promise<void> {
    const timer = setTimeout(() => void this.leave(), MAX_JOIN_MS).unref();
    try {
      const server = await this.find(first, MAX_CHAIN);
      const engine = this.engineOn(server);
      await engine.sync();
      if (server !== this.server) return await engine.leave();
      this.engine = engine;
      this.lastProblem = '';
      this.log.info(
        { primary: server.name },
        'the upstream is a replica, and keys are pinned on its primary',
      );
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== this.lastProblem) this.log.warn({ problem }, "cannot use the replica's primary");
      this.lastProblem = problem;
      this.retryAt = Date.now() + RETRY_MS;
      await this.leave();
    } finally {
      clearTimeout(timer);
    }
  }

  private async find(endpoint: Endpoint, hops: number): Promise<Server> {
    const server = this.connect(endpoint);
    this.server = server;
    await server.reached();
    const { id, follows } = await readReplication(server.control);
    // From where the proxy is, the replica's address for its primary may be that of another server.
    if (id !== this.id || hops === 0) throw new Failure(`${server.name} does not have the replica's data.`);
    if (!follows) return server;
    server.close();
    return this.find({ host: follows.host, port: follows.port }, hops - 1);
  }
}
