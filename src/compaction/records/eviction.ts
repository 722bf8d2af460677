import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { sumOf } from '../../common/arrays.js';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import { messageOf } from '../../common/failure.js';
import { stats } from '../../common/stats.js';
import type { EvictionSample } from '../../engine/calls/upkeep.js';
import type { Engine } from '../../engine/engine.js';
import type { Node } from '../../links/node.js';
import { Usage, usageHash } from '../../links/usage.js';
import { throttle } from '../../maintenance/pace.js';
import { Repairer } from '../../maintenance/repair.js';
import { mend, straysOn } from '../../maintenance/strays.js';

const TICK_MS = 50;
/** In ticks: how often to repair, to tell other proxies what is in use, and to try again after a sample of no use. */
const CHORE_TICKS = 5;
/** How often to repair where Redis evicts none of the keys that others depend on. */
const REPAIR_TICKS = 20;
/** Until the last heartbeat found Redis this full, it is not asked for a sample. */
const NEARLY_FULL = 0.75;
/** The coldest part of a sample is dropped. Redis, too, evicts one key of five that it has looked at. */
const COLD_SHARE = 0.2;
/** The part of the time that a search for stray shards takes. */
const SEARCH_SHARE = 0.1;

/** The keys of a sample to evict, the coldest first. None where Redis has better ones to evict by itself. */
function victimsOf({ db, count, bytes, keys, outsiders }: EvictionSample, usage: Usage): Bytes[] {
  const coldest = keys
    .map((key) => ({ key, idle: usage.idleSeconds(usageHash(db, bufferOf(key), 0, key.length)) }))
    .sort((a, b) => b.idle - a.idle)
    .slice(0, Math.ceil(keys.length * COLD_SHARE));
  // Keys outside the namespaces are Redis's to evict, and it does so only once there is no room.
  const colder = outsiders.filter(({ idleSeconds }) => idleSeconds > Math.max(coldest.at(-1)?.idle ?? 0, 0));
  const leavesToRedis =
    colder.length > count * COLD_SHARE || sumOf(colder, (one) => one.bytes) > bytes * COLD_SHARE;
  return leavesToRedis ? [] : coldest.map(({ key }) => key);
}

/** What one primary needs under an eviction policy. Each job runs once at a time. */
class Keeper {
  private readonly running = new Set<string>();
  private ticks = 0;
  private evictsFrom = 0;
  private lastNote = 0;
  private owesSearch = false;
  private repairer: Repairer | undefined;

  constructor(
    private readonly node: Node,
    private readonly log: Logger,
    private readonly signal: AbortSignal,
  ) {}

  tick(): void {
    const { engine, backlog } = this.node;
    const { eviction, policy, usedMemory, maxMemory, packing, others } = engine.view;
    const slots = eviction !== 'none' && maxMemory > 0 && packing.length > 0 && Usage.slotsFor(maxMemory);
    if (slots !== backlog.usage?.slots) backlog.usage = slots ? new Usage(slots) : undefined;
    const { usage } = backlog;
    const hasChores = ++this.ticks % CHORE_TICKS === 0;
    const repairs = eviction === 'all' ? hasChores : this.ticks % REPAIR_TICKS === 0;
    if (repairs && engine.view.served.length > 0) this.start('repair', () => this.repair(engine));
    if (!usage) return;
    usage.tick();
    usage.countsFrequency = policy.endsWith('lfu');
    if (hasChores && others.length > 0) this.start('share', () => this.share(engine, usage));
    if (usedMemory > maxMemory * NEARLY_FULL && this.ticks >= this.evictsFrom)
      this.start('evict', () => this.evict(engine, usage));
  }

  private start(job: string, run: () => Promise<void>): void {
    if (this.running.has(job)) return;
    this.running.add(job);
    run()
      .catch((error) => {
        this.log.debug({ job, problem: messageOf(error) }, 'cannot look after the cache');
        // A replica refuses every write.
        return sleep(1000, undefined, { ref: false });
      })
      .finally(() => this.running.delete(job));
  }

  private async evict(engine: Engine, usage: Usage): Promise<void> {
    while (!this.signal.aborted) {
      const { sample } = await engine.call('maintenance.eviction.sample', {});
      if (!sample) return;
      const victims = victimsOf(sample, usage);
      const dropped =
        victims.length &&
        (await engine.call('maintenance.eviction.drop', { db: sample.db, keys: victims })).dropped;
      stats.evictedKeys += dropped;
      if (dropped > 0) continue;
      // Where there is nothing for the proxy to evict, samples must not cost Redis much.
      if (victims.length === 0) this.evictsFrom = this.ticks + CHORE_TICKS;
      return;
    }
  }

  private async share(engine: Engine, usage: Usage): Promise<void> {
    const request = { lastSeen: this.lastNote, note: usage.takeUnshared() };
    const { last, notes } = await engine.call('maintenance.eviction.share', request);
    this.lastNote = last;
    for (const note of notes) usage.learn(bufferOf(note));
  }

  private async repair(engine: Engine): Promise<void> {
    this.repairer ??= new Repairer(engine, this.log);
    if (await this.repairer.run()) this.owesSearch = true;
    if (this.owesSearch) this.start('search', () => this.deleteStrays(engine));
  }

  private async deleteStrays(engine: Engine): Promise<void> {
    const pace = throttle(this.signal, () => SEARCH_SHARE);
    this.owesSearch = false;
    // A look into every list for a head of format 1 would make all lists seem to be in use.
    for await (const strays of straysOn(engine, ['stream'])) {
      await mend(strays);
      await pace();
    }
  }
}

/** Keeps each primary that has an eviction policy whole, and a little room free in it. */
export function startEviction(nodes: () => Node[], log: Logger, signal: AbortSignal): void {
  const keepers = new WeakMap<Node, Keeper>();
  const timer = setInterval(() => {
    for (const node of nodes()) {
      const keeper = keepers.get(node) ?? new Keeper(node, log, signal);
      keepers.set(node, keeper);
      keeper.tick();
    }
  }, TICK_MS);
  signal.addEventListener('abort', () => clearInterval(timer));
}
