import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import { LEASE_MS } from '../format/names.js';
import type { Primary } from '../upstream/topology.js';
import { Caller } from './caller.js';
import type { CallName, ReplyOf, RequestOf } from './calls/table.js';
import { needsSync } from './errors.js';
import type { Heartbeat, View } from './heartbeat.js';
import { KnownServer, type ServerListener } from './known-server.js';
import { Membership } from './membership.js';
import type { Meter } from './meter.js';
import type { PrimaryOfReplica, Replication } from './replication.js';
import type { Configured, Dialect, Limits } from './server-settings.js';
import type { SpareConnection } from './spare-connection.js';

const POLL_MS = 20;

export interface EngineOptions {
  memberId: string;
  clustered: boolean;
  heartbeat(engine: Engine): Promise<Heartbeat>;
  onView?(engine: Engine): void;
  learnServer?: ServerListener;
  source?: PrimaryOfReplica<Engine>;
}

/**
 * The function library on one primary, as one member sees it. This is the face that other layers use. Behind it,
 * a Caller sends the calls, a KnownServer reads what the server is like, and a Membership sends the heartbeats.
 */
export class Engine {
  readonly memberId: string;
  readonly clustered: boolean;
  /** Set for a proxy outside a Cluster, whose upstream may be a replica or become one. */
  readonly source: PrimaryOfReplica<Engine> | undefined;

  private readonly caller: Caller;
  private readonly server: KnownServer;
  private readonly membership: Membership;

  constructor(
    readonly primary: Primary,
    options: EngineOptions,
  ) {
    this.memberId = options.memberId;
    this.clustered = options.clustered;
    this.source = options.source;
    this.caller = new Caller(primary, options.memberId);
    this.server = new KnownServer(this.caller, options.clustered, options.learnServer);
    const speaker = { heartbeat: () => options.heartbeat(this), onView: () => options.onView?.(this) };
    this.membership = new Membership(this.caller, this.server, speaker, options.source);
  }

  /** Calls a function of lua/ as this member. If the roster or the library has gone, it joins and calls again. */
  async call<Name extends CallName>(name: Name, request: RequestOf<Name>): Promise<ReplyOf<Name>> {
    try {
      return await this.caller.send(name, request);
    } catch (error) {
      if (!needsSync(messageOf(error))) throw error;
      await this.sync();
      return this.caller.send(name, request);
    }
  }

  /**
   * Makes a call that counts on a ticket. It is never repeated, since a ticket ends with its session. A replica's
   * pins are taken on its primary, and the replica must then catch up with what was unpacked.
   */
  pin<Name extends CallName & `entry.pins.${string}`>(
    name: Name,
    request: RequestOf<Name>,
  ): Promise<ReplyOf<Name>> {
    // On a replica, the session on its primary's roster is the last word of the view's.
    const session = request.session.slice(request.session.lastIndexOf(' ') + 1);
    const send = ({ caller }: Engine): Promise<ReplyOf<Name>> =>
      caller.send(name, { ...(request as object), session } as RequestOf<Name>);
    return this.isReplica && this.source ? this.source.run(send, name !== 'entry.pins.renew') : send(this);
  }

  /** Gives tickets back. If a replica's proxy has left a primary, the tickets that it had there are gone already. */
  async release(tickets: number[]): Promise<void> {
    const releaseOn = async (engine: Engine | undefined): Promise<void> => {
      while ((await engine?.call('entry.requests.release', { tickets }))?.hasMore);
    };
    await Promise.all([this, this.source?.engine].map(releaseOn));
  }

  /** Has every member give up the pins that it keeps for busy keys, and waits a little for that. */
  async dropPins(): Promise<void> {
    const { era } = await this.call('entry.requests.dropPins', {});
    const deadline = Date.now() + LEASE_MS;
    for (await this.sync(); Date.now() < deadline; await this.sync()) {
      if (this.view.others.every(({ pinEra = era }) => pinEra >= era)) return;
      await sleep(POLL_MS);
    }
  }

  /** Resolves after a heartbeat that starts after this call. */
  sync(): Promise<void> {
    const { primary, membership } = this;
    if (primary.control.status === 'ready') return membership.sync();
    return primary.tryAgain().then(() => membership.sync());
  }

  /** Call on any sign that Redis has restarted or has lost the library. */
  endLease(): void {
    this.membership.endLease();
  }

  async leave(): Promise<void> {
    try {
      await this.membership.leave();
    } finally {
      await Promise.all([this.spare.close(), this.source?.leave()]);
    }
  }

  /** For Shardlet's own writes and long reads. */
  get spare(): SpareConnection {
    return this.caller.spare;
  }

  /** How much of Redis's time this member's maintenance has taken. */
  get meter(): Meter {
    return this.caller.meter;
  }

  // What the last heartbeat found. Membership describes each.

  get view(): View {
    return this.membership.view;
  }

  get leaseUntil(): number {
    return this.membership.leaseUntil;
  }

  get hasRejoined(): boolean {
    return this.membership.hasRejoined;
  }

  get replication(): Replication | undefined {
    return this.membership.replication;
  }

  get isReplica(): boolean {
    return this.membership.isReplica;
  }

  set pinEra(era: number | undefined) {
    this.membership.pinEra = era;
  }

  // What the server is like. KnownServer describes each.

  get dialect(): Dialect | undefined {
    return this.server.dialect;
  }

  get configured(): Configured | undefined {
    return this.server.configured;
  }

  get limits(): Limits {
    return this.server.limits;
  }

  get maxBulkBytes(): number {
    return this.server.maxBulkBytes;
  }

  get codingsSlots(): number[] {
    return this.server.codingsSlots;
  }

  get scratchKey(): Bytes {
    return this.server.scratchKey;
  }
}
