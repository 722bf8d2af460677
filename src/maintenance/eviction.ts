// Evicts the coldest packed keys from a full cache. Left to itself, Redis would evict whole shards, hot keys and all.
import { sumOf } from '../common/arrays.js';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { stats } from '../common/stats.js';
import type { EvictionSample } from '../engine/calls/upkeep.js';
import type { Node } from '../links/node.js';
import { Usage, usageHash } from '../links/usage.js';
import type { Pace } from './pace.js';

/** Where there is nothing for the proxy to evict, samples must not cost Redis much. */
const REST_AFTER_USELESS_SAMPLE_MS = 250;
/** Until the last heartbeat found Redis this full, it is not asked for a sample. */
const NEARLY_FULL = 0.75;
/** The coldest part of a sample is dropped. Redis, too, evicts one key of five that it has looked at. */
const COLD_SHARE = 0.2;
/** It passes through a Redis that is full. */
const COLDNESS_PIECE_BYTES = 65_536;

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

/** Keeps a little room free on one primary, while that has an eviction policy. */
export class Evictor {
  private restUntil = 0;
  private lastNote = 0;

  constructor(private readonly node: Node) {}

  /** Call many times a second. It keeps a record of which keys are in use for as long as Redis may evict. */
  followPolicy(): void {
    const { engine, backlog } = this.node;
    const { eviction, policy, maxMemory, served } = engine.view;
    // A namespace that no longer packs counts too, since `eject --evict` asks which of its keys are cold.
    const isCache = eviction !== 'none' && maxMemory > 0 && served.length > 0;
    const slots = isCache ? Usage.slotsFor(maxMemory) : undefined;
    if (slots !== backlog.usage?.slots) backlog.usage = slots ? new Usage(slots) : undefined;
    if (!backlog.usage) return;
    backlog.usage.tick();
    backlog.usage.countsFrequency = policy.endsWith('lfu');
  }

  get isRoomShort(): boolean {
    const { engine, backlog } = this.node;
    const isNearlyFull = engine.view.usedMemory > engine.view.maxMemory * NEARLY_FULL;
    const mayEvict = backlog.usage !== undefined && engine.view.packing.length > 0;
    return mayEvict && isNearlyFull && Date.now() >= this.restUntil;
  }

  /** Evicts until there is room, or until a sample has nothing to evict. */
  async evict(pace: Pace): Promise<void> {
    const { engine, backlog } = this.node;
    for (const { usage } = backlog; usage; await pace()) {
      const { sample } = await engine.call('maintenance.eviction.sample', {});
      if (!sample) return;
      const keys = victimsOf(sample, usage);
      if (keys.length === 0) {
        this.restUntil = Date.now() + REST_AFTER_USELESS_SAMPLE_MS;
        return;
      }
      const { dropped } = await engine.call('maintenance.eviction.drop', { db: sample.db, keys });
      stats.evictedKeys += dropped;
      if (dropped === 0) return;
    }
  }

  /** Tells the other proxies which keys this one's clients have used, and learns the same of them. */
  async shareUsage(): Promise<void> {
    const { engine, backlog } = this.node;
    const { usage } = backlog;
    if (!usage) return;
    const request = { lastSeen: this.lastNote, note: usage.takeUnshared() };
    const { last, notes, askedFrom: from } = await engine.call('maintenance.eviction.share', request);
    this.lastNote = last;
    for (const note of notes) usage.learn(bufferOf(note));
    if (from === undefined) return;
    const piece = { from, total: usage.slots, bytes: usage.coldness(from, COLDNESS_PIECE_BYTES) };
    await engine.call('maintenance.eviction.tellColdness', piece);
  }
}
