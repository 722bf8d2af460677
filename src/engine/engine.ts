import { setTimeout as sleep } from 'node:timers/promises';
import type { Redis } from 'ioredis';
import type { Bytes } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import { LEASE_MS, MEMBERS_FUNCTION } from '../format/names.js';
import { keyInSlot } from '../format/slots.js';
import type { Primary } from '../upstream/topology.js';
import { REVISION } from './bundle.js';
import {
  CALLS,
  type CallName,
  decodeReply,
  encodeCall,
  type ReplyOf,
  type RequestOf,
} from './calls/table.js';
import { isDenied, isReplyError, needsSync } from './errors.js';
import { EMPTY_HEARTBEAT, type Heartbeat, type View } from './heartbeat.js';
import { SearchIndexes } from './indexes.js';
import { install, refuseNewerFormat } from './install.js';
import { type PrimaryOfReplica, parseReplication, type Replication } from './replication.js';
import { lacking, requiredCommands } from './requirements.js';
import { RollCall } from './roll-call.js';
import {
  type Configured,
  type Dialect,
  type Limits,
  readConfigured,
  readDialect,
} from './server-settings.js';
import { SpareConnection } from './spare-connection.js';

const POLL_MS = 20;
const DEFAULT_BULK_BYTES = 512 * 2 ** 20;
const CONFIG_RETRY_MS = 60_000;
/** For a server without CONFIG that cannot be probed either: it takes no writes, or has no OBJECT. */
const STOCK_LIMITS: Limits = { entries: 128, value: 64, integers: 512 };

/** The function library on one primary, as one member of its roster sees it. */
export class Engine {
  view: View = {
    session: '',
    served: [],
    packing: [],
    others: [],
    tables: [],
    reads: [],
    eviction: 'none',
    policy: '',
    usedMemory: 0,
    maxMemory: 0,
    pinEra: 0,
    scriptContext: '',
  };
  dialect: Dialect | undefined;
  configured: Configured | undefined;
  /** Until this time, by Date.now(), the view holds. */
  leaseUntil = 0;
  /** The last heartbeat found that the roster had forgotten this member. */
  hasRejoined = false;

  /** The last of the roster's eras for which it has given up its pins. Unset for a member that takes none. */
  pinEra: number | undefined;
  limits: Limits = STOCK_LIMITS;

  /** For Shardlet's own writes and long reads. */
  readonly spare: SpareConnection;

  /** As of the last heartbeat. */
  replication: Replication | undefined;
  /** Set for a proxy outside a Cluster, whose upstream may be a replica or become one. */
  source: PrimaryOfReplica<Engine> | undefined;

  private readonly rollCall: RollCall;
  /** On this server's roster. A replica's view has the session on its primary's too. */
  private session = '';
  private isLeaving = false;
  private readonly indexes = new SearchIndexes();
  private probed: Limits | undefined;
  private configRetryAt = 0;
  private running: Promise<unknown> = Promise.resolve();
  private queued: Promise<void> | undefined;

  constructor(
    readonly primary: Primary,
    readonly memberId: string,
    readonly clustered: boolean,
    private readonly heartbeatOf: (engine: Engine) => Promise<Heartbeat>,
    private readonly onView: (engine: Engine) => void,
  ) {
    this.spare = new SpareConnection(primary.control);
    this.rollCall = new RollCall(primary.control, memberId);
  }

  /** Calls a function of lua/ as this member. If the roster or the library has gone, it joins and calls again. */
  async call<Name extends CallName>(name: Name, request: RequestOf<Name>): Promise<ReplyOf<Name>> {
    try {
      return await this.send(name, request);
    } catch (error) {
      if (!needsSync(messageOf(error))) throw error;
      await this.sync();
      return this.send(name, request);
    }
  }

  /** The older form of call(), for callers that are yet to be moved. */
  read<T>(name: string, request: object): Promise<T> {
    return this.call(name as CallName, request as never) as Promise<T>;
  }

  /**
   * Makes a call that counts on a ticket. It is never repeated, since a ticket ends with its session. A replica's
   * pins are taken on its primary, and the replica must then catch up with what was unpacked.
   */
  pin<Name extends CallName & `entry.pins.${string}`>(
    name: Name,
    request: RequestOf<Name>,
  ): Promise<ReplyOf<Name>> {
    const session = request.session.slice(request.session.lastIndexOf(' ') + 1);
    const send = (engine: Engine): Promise<ReplyOf<Name>> =>
      engine.send(name, { ...(request as object), session } as RequestOf<Name>);
    return this.isReplica && this.source ? this.source.run(send, name !== 'entry.pins.renew') : send(this);
  }

  /** Gives tickets back. Those of a primary that a replica's proxy has left went with its place there. */
  async release(tickets: number[]): Promise<void> {
    const releaseOn = async (engine: Engine | undefined): Promise<void> => {
      while ((await engine?.call('entry.requests.release', { tickets }))?.hasMore);
    };
    await Promise.all([this, this.source?.engine].map(releaseOn));
  }

  get maxBulkBytes(): number {
    return this.configured?.bulk ?? DEFAULT_BULK_BYTES;
  }

  get isReplica(): boolean {
    return this.replication?.follows !== undefined;
  }

  async leave(): Promise<void> {
    this.isLeaving = true;
    try {
      if (this.session) await this.sync();
    } finally {
      await Promise.all([this.spare.close(), this.source?.leave()]);
    }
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

  /** On a Cluster, a primary has the codings in its first slot and its last. A slot that moves leaves one of them in use. */
  get codingsSlots(): number[] {
    const { slots } = this.primary;
    return this.clustered && slots.length > 0 ? [slots[0][0], slots[slots.length - 1][1]] : [];
  }

  /** A heartbeat that starts after this call. */
  sync(): Promise<void> {
    // A link then need not doubt the commands that are routed from now on. They have no key, or wait for this.
    if (Date.now() > this.leaseUntil) this.leaseUntil = 0;
    this.queued ??= this.running.then(() => {
      this.queued = undefined;
      const beat = this.beat();
      this.running = beat.catch(() => {});
      return beat;
    });
    return this.queued;
  }

  /** A key that no client can name, in a slot that this primary owns. */
  get scratchKey(): Bytes {
    return keyInSlot(this.primary.slots[0]?.[0] ?? 0);
  }

  /** A write goes on a connection of its own, so that a pause of writes holds up no heartbeat. */
  private async send<Name extends CallName>(name: Name, request: RequestOf<Name>): Promise<ReplyOf<Name>> {
    const words = encodeCall(this.memberId, name, request);
    const redis: Redis = CALLS[name].effect === 'read' ? this.primary.control : await this.spare.open();
    return decodeReply(name, (await redis.callBuffer('FCALL', words)) as Buffer);
  }

  private async beat(): Promise<void> {
    const { source } = this;
    if (source?.engine) source.engine.pinEra = this.pinEra;
    if (!this.isLeaving) await source?.beat();
    try {
      if (!this.dialect) await this.install();
      await this.report();
    } catch (error) {
      if (!needsSync(messageOf(error))) throw error;
      await this.install();
      await this.report();
    }
  }

  /** What lua/upstream.lua calls the settings. */
  private settingsFor(dialect: Dialect | undefined): object {
    const { limits, clustered } = this;
    const [firstSlot, lastSlot] = this.codingsSlots;
    return {
      ...limits,
      ...dialect,
      bulk: this.maxBulkBytes,
      eventFlags: this.configured?.eventFlags,
      clustered,
      firstSlot,
      lastSlot,
      indexedPrefixes: this.indexes.prefixes,
    };
  }

  private async report(): Promise<void> {
    [this.limits] = await Promise.all([this.readLimits(), this.indexes.refresh(this.primary.control)]);
    const settings = this.settingsFor(this.dialect);
    const { session } = this;
    const roll = this.view.callsRoll && (await this.rollCall.call());
    const heartbeat = await this.heartbeatOf(this);
    const sentAt = Date.now();
    const view = await this.send('entry.roster.sync', {
      ...heartbeat,
      settings,
      roll,
      revision: REVISION,
      leaseMs: LEASE_MS,
      pinEra: this.pinEra,
      isRejoining: session !== '',
      session,
      leaving: this.isLeaving || undefined,
    });
    refuseNewerFormat(view.format);
    const absent = (view.waitsFor ?? []).filter(
      (id) => id !== this.memberId && !view.others.some((other) => other.id === id),
    );
    const fenced = roll || !view.callsRoll ? await this.rollCall.fence(roll === 'denied' ? [] : absent) : [];
    this.session = view.session;
    this.hasRejoined = session !== '' && session !== view.session;
    this.replication = parseReplication(view.replication);
    this.source?.follow(this.replication);
    const source = this.source?.engine;
    this.view = {
      ...view,
      ...(this.isReplica && { session: `${view.session} ${source?.session ?? ''}` }),
      ...(source && { pinEra: source.view.pinEra }),
      fenced,
    };
    this.onView(this);
    this.leaseUntil = Math.min(sentAt + LEASE_MS, source?.leaseUntil ?? Infinity);
  }

  private async readLimits(): Promise<Limits> {
    if (Date.now() >= this.configRetryAt) {
      this.configured = await readConfigured(this.primary.control);
      this.probed = undefined;
      if (!this.configured) this.configRetryAt = Date.now() + CONFIG_RETRY_MS;
    }
    if (this.configured) return this.configured.limits;
    try {
      this.probed ??= {
        ...STOCK_LIMITS,
        ...(await this.send('entry.requests.probe', { key: this.scratchKey })),
      };
      return this.probed;
    } catch (error) {
      if (!isReplyError(error) || needsSync(error.message)) throw error;
      return STOCK_LIMITS;
    }
  }

  private async install(): Promise<void> {
    const { control, name } = this.primary;
    const dialect = await readDialect(control);
    await install(control, name, async () => {
      // A heartbeat sets the library's settings, so these must be the true ones.
      this.configured = await readConfigured(this.primary.control);
      this.limits = this.configured?.limits ?? this.limits;
      const request = { ...EMPTY_HEARTBEAT, settings: this.settingsFor(dialect), leaving: true };
      const reply = await control
        .call('FCALL', MEMBERS_FUNCTION, 0, this.memberId, 'sync', JSON.stringify(request))
        .catch((error) => {
          if (!needsSync(messageOf(error))) throw error;
          return '{}';
        });
      // Lua writes an empty list to JSON as an object.
      const others: { id: string }[] = Object.values(JSON.parse(reply as string).others ?? {});
      return this.rollCall.addressesOf(others.map(({ id }) => id));
    });
    // The library cannot even say what is missing without this one.
    await control.time().catch((error) => {
      throw isDenied(error) ? lacking(name, ['TIME']) : error;
    });
    const commands = requiredCommands(this.clustered);
    const { missing } = await this.send('entry.requests.missing', { commands }).catch((error) => {
      if (!isDenied(error) || !/fcall/i.test(error.message)) throw error;
      return { missing: ['FCALL'] };
    });
    if (missing.length > 0) throw lacking(name, missing);
    this.dialect = dialect;
  }
}
