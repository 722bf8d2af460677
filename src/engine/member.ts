import { randomBytes } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { Failure, messageOf } from '../common/failure.js';
import { Namespace } from '../common/namespace.js';
import { LIBRARY } from '../format/names.js';
import type { Primary, Topology } from '../upstream/topology.js';
import { Admission } from './admission.js';
import { Adoption } from './adoption.js';
import { unwrapLibraries } from './client-libraries.js';
import { Codings } from './codings.js';
import { DirectClients } from './direct-clients.js';
import { Engine } from './engine.js';
import { EMPTY_HEARTBEAT, type Heartbeat, type PlainReason } from './heartbeat.js';
import { OtherRelease } from './install.js';
import type { ServerListener } from './known-server.js';
import { rivalOf } from './overlaps.js';
import { ClusterRegistry } from './registry.js';
import { PrimaryOfReplica } from './replication.js';
import { ServedNamespaces } from './served.js';
import { SplitSlots } from './split-slots.js';

const HEARTBEAT_MS = 250;
const SLOW_HEARTBEAT_MS = 1000;
/** A heartbeat with one node waits no longer than this for the node that has the registry. */
const REGISTRY_PATIENCE_MS = 500;

/** What a member has to do beyond a tool's part, if it passes on clients' commands. */
export interface ProxyDuties {
  /** Resolves when no command that was routed on older knowledge can meet a packed key. If it fails, it is called again. */
  settleCommands(): Promise<void>;
  learnServer: ServerListener;
  /** The symbol tables that the proxy has. */
  tableIds(): Bytes[];
}

function newMemberId(): string {
  return randomBytes(6).toString('base64url');
}

/** A proxy or a tool, on the roster of every primary. It has an Engine for each, and keeps their heartbeats going. */
export class Member extends EventEmitter<{ view: [Engine]; beat: [] }> {
  readonly id: string = newMemberId();
  /** Patterns that must not pack while this member is here. */
  barred: Bytes[] = [];
  /** How many of its clients need writes to go to plain keys, by reason. */
  readonly clientsNeedingPlainKeys: Record<PlainReason, number> = { events: 0, tracking: 0 };
  /** From this time on, by Date.now(), its heartbeats are slow. That is for a member that someone else tells of changes. */
  slowFrom = Number.POSITIVE_INFINITY;
  readonly codings: Codings;
  readonly directClients: DirectClients;

  private readonly registry: ClusterRegistry;
  private readonly namespaces: ServedNamespaces;
  private readonly admission: Admission;
  private readonly adoption: Adoption;
  private readonly splitSlots = new SplitSlots();
  private readonly byPrimary = new WeakMap<Primary, Engine>();
  private proxy: ProxyDuties | undefined;
  private timer: NodeJS.Timeout | undefined;
  private beatAt = 0;
  private hasLeft = false;
  private lastProblem = '';

  constructor(
    readonly topology: Topology,
    private readonly log: Logger,
  ) {
    super();
    this.namespaces = new ServedNamespaces(log);
    const roster = {
      memberId: this.id,
      others: () => this.engines[0].view.others,
      sync: () => this.registry.sync().then(() => this.sync()),
      size: () => this.engines[0].view.others.length + 1,
    };
    this.directClients = new DirectClients(topology, roster, log);
    this.admission = new Admission(this.namespaces, this.directClients, roster, () => this.proxy && log);
    this.adoption = new Adoption(async () => this.proxy?.settleCommands(), log);
    this.registry = new ClusterRegistry(topology, this.namespaces);
    this.codings = new Codings(topology, (primary) => this.engineOf(primary));
    topology.onRefresh(() => this.codings.noteSlots());
  }

  /** Call before any engine is used. */
  actAsProxy(duties: ProxyDuties): void {
    this.proxy = duties;
  }

  get engines(): Engine[] {
    return this.topology.primaries.map((primary) => this.engineOf(primary));
  }

  /** Every namespace that has packed data or that some member wants. */
  get served(): Namespace[] {
    return this.namespaces.list;
  }

  /** The namespaces that this member's own config needs, less those that are held. Change them with want(). */
  get wanted(): Bytes[] {
    return this.namespaces.wanted;
  }

  /** The new namespaces of its config, which it does not ask for while there is a direct client. */
  get held(): Bytes[] {
    return this.namespaces.held;
  }

  get hasNamespaces(): boolean {
    return this.namespaces.hasAny;
  }

  namespaceOf(key: Bytes): Namespace | undefined {
    const bytes = bufferOf(key);
    return this.served.find((namespace) => namespace.matches(bytes, 0, bytes.length));
  }

  engineOf(primary: Primary): Engine {
    let engine = this.byPrimary.get(primary);
    if (!engine) {
      const { clustered } = this.topology;
      engine = new Engine(primary, {
        memberId: this.id,
        clustered,
        heartbeat: (own) => this.heartbeatOf(own),
        onView: (own) => this.takeView(own),
        learnServer: this.proxy?.learnServer,
        source: this.proxy && !clustered ? this.primaryOf(primary) : undefined,
      });
      this.byPrimary.set(primary, engine);
    }
    return engine;
  }

  /** Joins the rosters, and stays on them until leave(). A `patient` member waits for another release to stop. */
  async join(wanted: Bytes[], patient = false): Promise<void> {
    try {
      await this.registry.sync();
      // At a restart or an upgrade clients are waiting, and the search for direct clients takes seconds.
      const isAwaited = patient && ((await this.outwaitOtherRelease()) || this.served.length > 0);
      await this.want(wanted, isAwaited && !this.directClients.areAllKnown);
      await this.findSplitSlots();
      if (this.topology.clustered) await this.sync();
      await this.spreadCodings();
    } catch (error) {
      await this.leave();
      throw error instanceof Failure ? error : new Failure(`Cannot use the upstream: ${messageOf(error)}`);
    }
    this.timer = setInterval(() => this.beat(), HEARTBEAT_MS);
  }

  /** Asks for the keys to be packed that these entries of the setting `namespaces` select. */
  async want(patterns: Bytes[], admitsLater = false): Promise<void> {
    await this.sync();
    this.namespaces.select(patterns);
    if (!admitsLater) await this.admission.attempt();
    await this.registry.sync();
    // One heartbeat asks for the namespaces, and the next confirms that they are adopted.
    await this.sync();
    await this.adoption.attempt;
    await this.sync();
  }

  /** A heartbeat with every primary, now. */
  async sync(): Promise<void> {
    await Promise.all(this.engines.map((engine) => engine.sync()));
  }

  /** On a Cluster, reads the registry now, and adds the wanted namespaces that it lacks. */
  syncRegistry(): Promise<void> {
    return this.registry.sync();
  }

  async leave(): Promise<void> {
    if (this.hasLeft) return;
    clearInterval(this.timer);
    this.hasLeft = true;
    const joined = this.engines.filter((engine) => engine.view.session);
    const outcomes = await Promise.allSettled(this.engines.map((engine) => engine.leave()));
    const hasLeftAll = outcomes.every(({ status }) => status === 'fulfilled');
    const isUnused = joined.every(({ view }) => view.others.length === 0 && view.served.length === 0);
    // The last to leave a Redis on which Shardlet has no namespace takes the library along, and unwraps the clients' own.
    if (hasLeftAll && isUnused && this.wanted.length === 0)
      await Promise.allSettled(
        joined.flatMap(({ primary: { control } }) => [
          unwrapLibraries(control),
          control.call('FUNCTION', 'DELETE', LIBRARY),
        ]),
      );
  }

  /** Returns whether there was one. */
  private async outwaitOtherRelease(): Promise<boolean> {
    for (const logged = new Set<string>(); ; await sleep(HEARTBEAT_MS)) {
      try {
        await this.sync();
        return logged.size > 0;
      } catch (error) {
        if (!(error instanceof OtherRelease)) throw error;
        if (!logged.has(error.message)) this.log.warn(`waiting: ${error.message}`);
        logged.add(error.message);
      }
    }
  }

  private beat(): void {
    const now = Date.now();
    if (now >= this.slowFrom && Math.abs(now - this.beatAt) < SLOW_HEARTBEAT_MS - HEARTBEAT_MS / 2) return;
    this.beatAt = now;
    this.emit('beat');
    void this.spreadCodings();
    void this.rereadRegistry();
    void this.attempt(this.findSplitSlots(), 'cannot look for split slots');
    if (this.proxy) void this.attempt(this.admission.beat(), 'cannot look for direct clients');
    this.sync().then(
      () => {
        this.lastProblem = '';
      },
      (error) => {
        const problem = messageOf(error);
        if (problem !== this.lastProblem) this.log.warn({ problem }, 'heartbeat failed');
        this.lastProblem = problem;
      },
    );
  }

  /** For a chore that fails in the ordinary course of things, as while a slot migrates, and that the next beat repeats. */
  private attempt(chore: Promise<void>, message: string): Promise<void> {
    return chore.catch((error) => this.log.debug({ problem: messageOf(error) }, message));
  }

  private rereadRegistry(): Promise<void> {
    return this.attempt(this.registry.sync(), 'cannot read the registry');
  }

  private async spreadCodings(): Promise<void> {
    if (this.served.length > 0) await this.attempt(this.codings.spreadIfDue(), 'cannot copy the codings');
  }

  private async findSplitSlots(): Promise<void> {
    if (this.served.length > 0)
      await Promise.all(this.engines.map((engine) => this.splitSlots.refresh(engine)));
  }

  private async heartbeatOf(engine: Engine): Promise<Heartbeat> {
    const { namespaces } = this;
    // This heartbeat tells the engine which slots have its codings, so after a slot has moved they are copied at once.
    if (this.codings.noteSlots()) void this.spreadCodings();
    // After an absence, the last reading of the registry may have a pattern that has given way to an overlapping one.
    if (Date.now() > engine.leaseUntil)
      await Promise.race([this.rereadRegistry(), sleep(REGISTRY_PATIENCE_MS, undefined, { ref: false })]);
    const onPrimary = engine.source?.engine?.view.served ?? [];
    const taken = onPrimary.map((pattern) => new Namespace(pattern));
    return {
      known: this.adoption.known,
      wanted: namespaces.askedFor.filter((pattern) => !rivalOf(pattern, taken)),
      barred: [...this.barred, ...namespaces.conflicting],
      ...namespaces.filters,
      ...this.sightings(),
      registered: [...this.registry.patterns, ...onPrimary],
      tables: this.proxy?.tableIds() ?? [],
      codings: this.codings.announce(),
      splitSlots: this.splitSlots.ownedBy(engine, this.engines),
      ...this.listenersOn(engine),
    };
  }

  /** The roster passes these on to every other member in each heartbeat, so they are left out when there are none. */
  private sightings(): Pick<Heartbeat, 'held' | 'direct'> {
    const { held, directClients } = this;
    const { seen } = directClients;
    return held.length > 0 || seen.count > 0 || seen.isBlind ? { held, direct: seen } : {};
  }

  /** Where CONFIG is disabled, a client that subscribes to keyspace events is the only sign that they are on. */
  private listenersOn({ configured }: Engine): Pick<Heartbeat, 'plainBecause' | 'tracks'> {
    const { events, tracking } = this.clientsNeedingPlainKeys;
    const tracks = tracking > 0;
    if (configured?.events ?? events > 0) return { plainBecause: 'events', tracks };
    return { plainBecause: tracks ? 'tracking' : undefined, tracks };
  }

  private takeView(engine: Engine): void {
    const haveChanged = this.namespaces.update(engine, this.engines);
    this.registry.dropReplaced();
    const patterns = this.served.map(({ pattern }) => pattern);
    this.adoption.update(patterns, { haveChanged, hasRejoined: engine.hasRejoined });
    this.emit('view', engine);
  }

  /** On a replica's primary, a proxy asks for no namespace, and confirms each one once it serves it on the replica. */
  private primaryOf(replica: Primary): PrimaryOfReplica<Engine> {
    const heartbeat = async ({ view }: Engine): Promise<Heartbeat> => ({
      ...EMPTY_HEARTBEAT,
      known: this.adoption.known.filter((pattern) => view.served.includes(pattern)),
      ...this.listenersOn(this.engineOf(replica)),
    });
    return new PrimaryOfReplica(
      replica.control,
      (endpoint) => this.topology.connect(endpoint),
      (server) => new Engine(server, { memberId: newMemberId(), clustered: false, heartbeat }),
      this.log,
    );
  }
}
