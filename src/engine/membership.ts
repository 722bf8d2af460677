import { messageOf } from '../common/failure.js';
import { FreshRuns } from '../common/fresh-runs.js';
import { LEASE_MS } from '../format/names.js';
import { REVISION } from './bundle.js';
import type { Caller } from './caller.js';
import { needsSync } from './errors.js';
import { EMPTY_VIEW, type Heartbeat, type HeartbeatReply, type View } from './heartbeat.js';
import { refuseNewerFormat } from './install.js';
import type { KnownServer } from './known-server.js';
import { type OnPrimary, type PrimaryOfReplica, parseReplication, type Replication } from './replication.js';
import { type Roll, RollCall } from './roll-call.js';

/** The member's side of a heartbeat: what it has to say, and what it does with the answer. */
export interface Speaker {
  heartbeat(): Promise<Heartbeat>;
  /** Called before the lease is renewed, so that nothing is sent on the strength of the view before. */
  onView(): void;
}

/** One member's place on one server's roster: its heartbeats, and the session, the view and the lease that they give. */
export class Membership {
  view: View = EMPTY_VIEW;
  /** The last heartbeat found that the roster had forgotten this member. */
  hasRejoined = false;
  /** The last of the roster's eras for which this member has given up its pins. Unset for one that takes none. */
  pinEra: number | undefined;
  /** As of the last heartbeat. */
  replication: Replication | undefined;

  private leaseEnd = 0;
  /** The session on this server's roster. On a replica, the view's session has that of the primary's roster too. */
  private session = '';
  private isLeaving = false;
  private hasLeft = false;
  private readonly rollCall: RollCall;
  private readonly beats = new FreshRuns(() => this.beat());

  constructor(
    private readonly caller: Caller,
    private readonly server: KnownServer,
    private readonly speaker: Speaker,
    /** Set for a proxy outside a Cluster, whose upstream may be a replica or become one. */
    private readonly source: PrimaryOfReplica<OnPrimary> | undefined,
  ) {
    this.rollCall = new RollCall(caller.primary.control, caller.memberId);
  }

  /** Until this time, by Date.now(), the roster remembers this member, and the view can be acted on. 0 for no lease. */
  get leaseUntil(): number {
    return this.leaseEnd;
  }

  get isReplica(): boolean {
    return this.replication?.follows !== undefined;
  }

  endLease(): void {
    this.leaseEnd = 0;
  }

  /** Resolves after a heartbeat that starts after this call. Calls that wait together share one. */
  sync(): Promise<void> {
    // A link checks again the commands that were routed under a lease which has since run out. Those that are routed
    // from now on have no key or wait for this heartbeat, and with no lease at all the link can tell.
    if (Date.now() > this.leaseEnd) this.endLease();
    return this.beats.next();
  }

  async leave(): Promise<void> {
    this.isLeaving = true;
    if (this.session) await this.sync();
  }

  private async beat(): Promise<void> {
    // A heartbeat that was under way may have said goodbye already. The roster would take another for that of a member
    // which it has lost along with its pins, and stop all packing.
    if (this.hasLeft) return;
    const { source, server } = this;
    if (source?.engine) source.engine.pinEra = this.pinEra;
    if (!this.isLeaving) await source?.beat();
    try {
      await this.report();
    } catch (error) {
      if (!needsSync(messageOf(error))) throw error;
      // The library has gone or Redis has restarted, and either has taken this member's pins with it.
      this.endLease();
      await server.learn();
      await this.report();
    }
  }

  private async report(): Promise<void> {
    const { server, session } = this;
    if (server.runId === undefined) await server.learn();
    const { settings, readAt } = await server.readSettings();
    const roll = this.view.callsRoll && (await this.rollCall.call());
    const heartbeat = await this.speaker.heartbeat();
    const sentAt = Date.now();
    const leaving = this.isLeaving;
    const reply = await this.caller.send('entry.heartbeat.sync', {
      ...heartbeat,
      revision: REVISION,
      runId: server.runId,
      settings,
      readAt,
      session,
      isRejoining: session !== '',
      leaseMs: LEASE_MS,
      roll,
      pinEra: this.pinEra,
      leaving,
    });
    this.hasLeft = leaving;
    refuseNewerFormat(reply.format);
    this.takeReply(reply, await this.fenceAbsent(reply, roll));
    this.speaker.onView();
    this.leaseEnd = Math.min(sentAt + LEASE_MS, this.source?.engine?.leaseUntil ?? Infinity);
  }

  /** Closes the links of proxies that have been off the roster for too long, and returns their ids. */
  private async fenceAbsent(reply: HeartbeatReply, roll: Roll | undefined): Promise<string[]> {
    // Between two rolls the reply says nothing of who is absent, and the time that they have been so goes on counting.
    if (reply.callsRoll && !roll) return [];
    const isOnRoster = (id: string): boolean =>
      id === this.caller.memberId || reply.others.some((other) => other.id === id);
    const waitsFor = roll === 'denied' ? [] : (reply.waitsFor ?? []);
    return this.rollCall.fence(waitsFor.filter((id) => !isOnRoster(id)));
  }

  private takeReply(reply: HeartbeatReply, fenced: string[]): void {
    this.hasRejoined = this.session !== '' && this.session !== reply.session;
    this.session = reply.session;
    this.replication = parseReplication(reply.replication);
    this.source?.follow(this.replication);
    // A replica's proxy has its pins on the primary, so they are lost when either roster forgets it.
    const onPrimary = this.source?.engine?.view;
    const session = this.isReplica ? `${reply.session} ${onPrimary?.session ?? ''}` : reply.session;
    this.view = { ...reply, session, pinEra: (onPrimary ?? reply).pinEra, fenced };
  }
}
