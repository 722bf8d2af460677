import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { sumOf } from '../../common/arrays.js';
import { stats } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import type { Node } from '../../links/node.js';
import { Evictor } from '../../maintenance/eviction.js';
import type { FailingJob } from '../../maintenance/facts.js';
import { Compacting } from './compacting.js';
import { Excluding } from './excluding.js';
import { IdlePacking } from './idle-packing.js';
import type { Upstream } from './messages.js';
import { type Job, Runner } from './runner.js';
import { sweepingJobs } from './sweeping.js';
import { BackgroundThread, joiningJob } from './thread.js';
import { evictionJobs, repairJobs } from './upkeep.js';

/** A stop does not wait longer than this for a Redis that is stalled. */
const STOP_PATIENCE_MS = 1000;

function withPatience(ending: Promise<void>): Promise<void> {
  return Promise.race([ending, sleep(STOP_PATIENCE_MS, undefined, { ref: false })]);
}

/** The jobs that go by what this proxy's clients have done on a primary. */
interface NodeJobs {
  evictor: Evictor;
  packing: Job;
  evicting: Job[];
}

/** The background of `serve`: which jobs there are, as primaries come and go and the config changes. */
export class Background {
  private readonly runner: Runner;
  private readonly thread: BackgroundThread;
  private readonly byEngine = new WeakMap<Engine, Job[]>();
  private readonly byNode = new WeakMap<Node, NodeJobs>();
  private readonly excluding: Excluding;
  private compacting: Compacting | undefined;
  private joining: Job | undefined;
  private isDraining = false;

  constructor(
    private readonly member: Member,
    private readonly log: Logger,
    /** A reload changes it in place. */
    private readonly config: Upstream & Pick<Config, 'backgroundCompaction' | 'backgroundPercent'>,
    private readonly nodes: () => Node[] = () => [],
  ) {
    this.excluding = new Excluding(member, log);
    this.thread = new BackgroundThread(config);
    member.on('view', (engine) => this.thread.noteView(engine));
    this.runner = new Runner(
      () => this.jobs(),
      () => member.engines,
      () => config.backgroundPercent,
      log,
    );
  }

  get failing(): FailingJob[] {
    return this.runner.failing;
  }

  start(): void {
    this.runner.start();
  }

  /** Leaves the jobs that have a lease to other proxies. The rest go on, since writers may be waiting for them. */
  handOver(): Promise<void> {
    this.isDraining = true;
    return withPatience(this.runner.end((job) => job.lease !== undefined));
  }

  async stop(): Promise<void> {
    await withPatience(this.runner.stop());
    await withPatience(this.thread.stop());
  }

  /** The runner asks at each tick. */
  private jobs(): Job[] {
    const nodes = this.nodes();
    stats.stayingKeys = sumOf(nodes, ({ pins }) => pins.stayingKeys);
    stats.packingBacklogKeys = sumOf(nodes, ({ backlog }) => backlog.size);
    stats.packingLagSeconds = Math.max(0, ...nodes.map(({ backlog }) => backlog.lagMs / 1000));
    const jobs = [
      ...this.member.engines.flatMap((engine) => this.upkeepOf(engine)),
      ...nodes.flatMap((node) => this.jobsOn(node)),
      ...this.compaction(),
      ...(this.excluding.hasWork ? [this.excluding] : []),
    ];
    return this.isDraining ? jobs.filter((job) => !job.lease) : jobs;
  }

  private upkeepOf(engine: Engine): Job[] {
    const { member, log } = this;
    const jobs = this.byEngine.get(engine) ?? [...sweepingJobs(member, engine), ...repairJobs(engine, log)];
    this.byEngine.set(engine, jobs);
    return jobs;
  }

  private jobsOn(node: Node): Job[] {
    const { evictor, packing, evicting } = this.byNode.get(node) ?? this.add(node);
    evictor.followPolicy();
    const packs = this.config.backgroundCompaction;
    node.backlog.onDue = packs ? () => this.runner.wake(packing) : undefined;
    return packs ? [packing, ...evicting] : evicting;
  }

  private add(node: Node): NodeJobs {
    const evictor = new Evictor(node);
    const packing = new IdlePacking(this.thread, node);
    const jobs = { evictor, packing, evicting: evictionJobs(node.engine, evictor, this.thread) };
    this.byNode.set(node, jobs);
    return jobs;
  }

  /** One proxy compacts all primaries. Every proxy sees them in the same order, so the first one has that lease. */
  private compaction(): Job[] {
    const { member, log } = this;
    const engine =
      this.config.backgroundCompaction && member.wanted.length > 0 ? member.engines[0] : undefined;
    if (engine !== this.compacting?.engine) {
      this.compacting = engine && new Compacting(member, engine, this.thread, log);
      this.joining = engine && joiningJob(this.thread, engine);
    }
    return this.compacting && this.joining ? [this.compacting, this.joining] : [];
  }
}
