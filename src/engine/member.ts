import { randomBytes } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { type Bytes, bufferOf, textOfBytes } from '../common/bytes.js';
import { Failure, messageOf } from '../common/failure.js';
import { Glob } from '../common/glob.js';
import { LIBRARY, STORAGE_FORMAT } from '../format/names.js';
import type { Primary, Topology } from '../upstream/topology.js';
import { Codings } from './codings.js';
import { Engine } from './engine.js';
import { EMPTY_HEARTBEAT, type Heartbeat, type PlainReason } from './heartbeat.js';
import { OtherRelease } from './install.js';
import { refuseOverlaps, rivalOf } from './overlaps.js';
import { readRegistry, register } from './registry.js';
import { PrimaryOfReplica } from './replication.js';
import { SplitSlots } from './split-slots.js';

const HEARTBEAT_MS = 250;
const SPREAD_EVERY_MS = 1000;
/** The registry's node must not keep a member from the other nodes for longer. */
const REGISTRY_PATIENCE_MS = 500;

function newMemberId(): string {
  return randomBytes(6).toString('base64url');
}

/**
 * A proxy or a tool, on the roster of every primary. The roster tells it which namespaces to serve,
 * whatever its own config says, and lets a namespace pack only when every member knows it.
 */
export class Member extends EventEmitter<{ view: [Engine]; beat: [] }> {
  readonly id: string = newMemberId();
  /** Every namespace that holds packed data or that some member wants. */
  served: Glob[] = [];
  /** The patterns of this member's own config. Change them with want(). */
  wanted: Bytes[] = [];
  /** Patterns that must not pack while this member is here. */
  barred: Bytes[] = [];
  /** How many clients need every key plain, by reason. */
  readonly holds: Record<PlainReason, number> = { events: 0, tracking: 0 };
  /** The symbol tables that this member has. */
  tableIds: () => Bytes[] = () => [];
  /** Resolves when no command that was routed on older knowledge can meet a packed key. If it fails, it is called again. */
  adopt: () => Promise<void> = async () => {};

  /** It passes clients' commands on, so it needs the primary of an upstream that is a replica. */
  isProxy = false;

  readonly codings: Codings;

  private readonly splitSlots = new SplitSlots();
  private known: Bytes[] = [];
  private spreading: Promise<void> | undefined;
  private spreadAt = 0;
  private mustAdopt = false;
  private conflicting: Bytes[] = [];
  private registered: Bytes[] = [];
  /** Namespaces that were added while it was away. */
  private newcomers: Glob[] = [];
  private hasServed = false;
  private adopting: Promise<void> = Promise.resolve();
  private readonly byPrimary = new WeakMap<Primary, Engine>();
  private timer: NodeJS.Timeout | undefined;
  private hasLeft = false;
  private lastProblem = '';

  constructor(
    readonly topology: Topology,
    private readonly log: Logger,
  ) {
    super();
    this.codings = new Codings(topology, (primary) => this.engineOf(primary));
    topology.onChange(() => this.codings.noteSlots());
  }

  get engines(): Engine[] {
    return this.topology.primaries.map((primary) => this.engineOf(primary));
  }

  /** Unlike `served`, this holds while members rejoin, and the roster has yet to hear what they want. */
  get hasNamespaces(): boolean {
    return this.hasServed || this.wanted.length > 0;
  }

  namespaceOf(key: Bytes): Glob | undefined {
    const bytes = bufferOf(key);
    return this.served.find((namespace) => namespace.matches(bytes, 0, bytes.length));
  }

  engineOf(primary: Primary): Engine {
    let engine = this.byPrimary.get(primary);
    if (!engine) {
      engine = new Engine(primary, this.id, this.topology.clustered, this.heartbeatOf, this.takeView);
      if (this.isProxy && !this.topology.clustered) engine.source = this.sourceOf(engine);
      this.byPrimary.set(primary, engine);
    }
    return engine;
  }

  /** Joins the rosters, and stays on them until leave(). A `patient` one waits for another release to stop. */
  async join(wanted: Bytes[], patient = false): Promise<void> {
    try {
      await this.syncRegistry();
      if (patient) await this.outwaitOtherRelease();
      await this.want(wanted);
      await this.findSplitSlots();
      if (this.topology.clustered) await this.sync();
      await this.spreadCodings();
    } catch (error) {
      await this.leave();
      throw error instanceof Failure ? error : new Failure(`Cannot use the upstream: ${messageOf(error)}`);
    }
    this.timer = setInterval(() => this.beat(), HEARTBEAT_MS);
  }

  /** Asks for these namespaces to pack. Refuses one that shares keys with another. */
  async want(patterns: Bytes[]): Promise<void> {
    await this.sync();
    refuseOverlaps(patterns, this.served);
    this.wanted = patterns;
    await this.syncRegistry();
    await this.sync();
    await this.adopting;
    await this.sync();
  }

  /** A heartbeat with every primary, now. */
  async sync(): Promise<void> {
    await Promise.all(this.engines.map((engine) => engine.sync()));
  }

  async leave(): Promise<void> {
    if (this.hasLeft) return;
    clearInterval(this.timer);
    this.hasLeft = true;
    const joined = this.engines.filter((engine) => engine.view.session);
    const outcomes = await Promise.allSettled(this.engines.map((engine) => engine.leave()));
    // The last to leave a Redis on which Shardlet has no namespace takes the library along.
    const isLast = joined.every(({ view }) => view.others.length + view.served.length === 0);
    if (isLast && this.wanted.length === 0 && outcomes.every(({ status }) => status === 'fulfilled'))
      await Promise.allSettled(
        joined.map(({ primary }) => primary.control.call('FUNCTION', 'DELETE', LIBRARY)),
      );
  }

  /** A Cluster has one registry. It is written ahead of any packing, and again after a flush. */
  async syncRegistry(): Promise<void> {
    if (!this.topology.clustered) return;
    const formats = await readRegistry(this.topology);
    this.registered = [...formats.keys()];
    const taken = [...this.served, ...this.registered.map((pattern) => new Glob(pattern))];
    for (const pattern of this.wanted)
      if (formats.get(pattern) !== STORAGE_FORMAT && !rivalOf(pattern, taken))
        await register(this.topology, pattern);
  }

  /** The registry's slot may be migrating. What was read before holds until it can be read again. */
  private resyncRegistry(): Promise<void> {
    return this.syncRegistry().catch((error) =>
      this.log.debug({ problem: messageOf(error) }, 'cannot read the registry'),
    );
  }

  private async findSplitSlots(): Promise<void> {
    if (this.served.length === 0) return;
    await Promise.all(this.engines.map((engine) => this.splitSlots.refresh(engine)));
  }

  private async outwaitOtherRelease(): Promise<void> {
    for (const told = new Set<string>(); ; await sleep(HEARTBEAT_MS)) {
      try {
        return await this.sync();
      } catch (error) {
        if (!(error instanceof OtherRelease)) throw error;
        if (!told.has(error.message)) this.log.warn(`waiting: ${error.message}`);
        told.add(error.message);
      }
    }
  }

  /** A primary's copy is lost when the slot that has it moves, and a new primary has none. */
  private async spreadCodings(): Promise<void> {
    if ((Date.now() < this.spreadAt && !this.codings.mayBeLacking) || this.served.length === 0) return;
    this.spreadAt = Date.now() + SPREAD_EVERY_MS;
    this.spreading ??= this.codings
      .spread()
      .catch((error) => this.log.debug({ problem: messageOf(error) }, 'cannot copy the codings'))
      .finally(() => {
        this.spreading = undefined;
      });
    await this.spreading;
  }

  private beat(): void {
    this.emit('beat');
    void this.spreadCodings();
    void this.resyncRegistry();
    this.findSplitSlots().catch((error) =>
      this.log.debug({ problem: messageOf(error) }, 'cannot look for split slots'),
    );
    this.sync().then(
      () => {
        this.lastProblem = '';
      },
      (error) => {
        if (messageOf(error) !== this.lastProblem)
          this.log.warn({ problem: messageOf(error) }, 'heartbeat failed');
        this.lastProblem = messageOf(error);
      },
    );
  }

  private readonly heartbeatOf = async (engine: Engine): Promise<Heartbeat> => {
    // A heartbeat tells the engine where its codings are now.
    if (this.codings.noteSlots()) void this.spreadCodings();
    // After an absence, its copy may have a pattern that has since given way to an overlapping one.
    if (Date.now() > engine.leaseUntil)
      await Promise.race([this.resyncRegistry(), sleep(REGISTRY_PATIENCE_MS, undefined, { ref: false })]);
    const inherited = engine.source?.engine?.view.served ?? [];
    const taken = inherited.map((pattern) => new Glob(pattern));
    return {
      known: this.known,
      wanted: this.wanted.filter((pattern) => !this.isDisplaced(pattern) && !rivalOf(pattern, taken)),
      barred: [...this.barred, ...this.conflicting],
      registered: [...this.registered, ...inherited],
      tables: this.tableIds(),
      codings: this.codings.announce(),
      holdsPlain: this.holdsPlain(engine),
      tracks: this.holds.tracking > 0,
      splitSlots: this.splitSlots.ownedBy(engine, this.engines),
    };
  };

  private holdsPlain({ configured }: Engine): PlainReason | undefined {
    if (configured?.events ?? this.holds.events > 0) return 'events';
    return this.holds.tracking > 0 ? 'tracking' : undefined;
  }

  /** On a replica's primary it asks for no namespace, and confirms each one once it serves it on the replica. */
  private sourceOf(replica: Engine): PrimaryOfReplica<Engine> {
    const heartbeatOf = async ({ view }: Engine): Promise<Heartbeat> => ({
      ...EMPTY_HEARTBEAT,
      known: this.known.filter((pattern) => view.served.includes(pattern)),
      holdsPlain: this.holdsPlain(replica),
      tracks: this.holds.tracking > 0,
    });
    return new PrimaryOfReplica(
      replica.primary.control,
      (endpoint) => this.topology.connect(endpoint),
      (server) => new Engine(server, newMemberId(), false, heartbeatOf, () => {}),
      this.log,
    );
  }

  /** Whether an overlapping namespace was added while this member was away. Serving both could hide its data. */
  private isDisplaced(pattern: Bytes): boolean {
    return !this.serves(pattern) && rivalOf(pattern, this.served) !== undefined;
  }

  private serves(pattern: Bytes): boolean {
    return this.served.some((one) => one.pattern === pattern);
  }

  private startAdopting(patterns: Bytes[]): void {
    this.mustAdopt = false;
    const adopting = this.adopt().then(
      () => {
        if (this.adopting === adopting) this.known = patterns;
      },
      (error) => {
        this.log.debug({ problem: messageOf(error) }, 'packing waits until blocked keys can be pinned');
        this.mustAdopt = true;
      },
    );
    this.adopting = adopting;
  }

  /** After an absence, a slow node's view or the copy of the registry may have a pattern that has given way. */
  private patternsAfter(engine: Engine): Bytes[] {
    const told = [...new Set(this.engines.flatMap((one) => one.view.served))].sort();
    const stands = (pattern: Bytes): boolean =>
      this.newcomers.length === 0 || !rivalOf(pattern, this.newcomers);
    this.newcomers = this.newcomers.filter(({ pattern }) => told.includes(pattern));
    for (const pattern of engine.hasRejoined ? engine.view.served : [])
      if (stands(pattern) && !this.serves(pattern)) this.newcomers.push(new Glob(pattern));
    this.registered = this.registered.filter(stands);
    return told.filter(stands);
  }

  private readonly takeView = (engine: Engine): void => {
    const patterns = this.patternsAfter(engine);
    this.hasServed = patterns.length > 0 || (this.hasServed && !engine.view.isSettled);
    if (
      patterns.length !== this.served.length ||
      patterns.some((pattern, index) => pattern !== this.served[index].pattern)
    ) {
      this.served = patterns.map((pattern) => new Glob(pattern));
      // Two proxies can add overlapping patterns at the same moment. Neither has packed, and neither will.
      this.conflicting = patterns.filter((pattern) => rivalOf(pattern, this.served));
      if (this.conflicting.length > 0)
        this.log.error(
          { patterns: this.conflicting.map(textOfBytes) },
          'namespaces overlap, so neither is packed',
        );
      const displaced = this.wanted.filter((pattern) => this.isDisplaced(pattern));
      if (displaced.length > 0)
        this.log.error(
          { patterns: displaced.map(textOfBytes) },
          'namespaces overlap one that is in use, and are not served',
        );
      this.known = this.known.filter((pattern) => patterns.includes(pattern));
      this.mustAdopt = true;
    }
    // Its pins are gone, while commands that counted on them may be under way.
    if (engine.hasRejoined) [this.known, this.mustAdopt] = [[], true];
    if (this.mustAdopt) this.startAdopting(patterns);
    this.emit('view', engine);
  };
}
