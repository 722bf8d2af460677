import { infoNumber } from '../common/info.js';
import type { Engine } from '../engine/engine.js';
import type { Location, Pass } from './pass.js';

/** Shards are made anew when the allocator's pages have this much more unused room than after the last time. */
const LEAST_SLACK = { bytes: 32 * 2 ** 20, share: 0.5 };

const slackLeft = new WeakMap<Engine, number>();

async function slackOf({ primary }: Engine): Promise<{ slack: number; used: number }> {
  const info = await primary.control.info('memory');
  return {
    slack: info.includes('mem_allocator:jemalloc')
      ? infoNumber(info, 'allocator_active') - infoNumber(info, 'allocator_allocated')
      : 0,
    used: infoNumber(info, 'used_memory'),
  };
}

/** Frees the pages that packing has left nearly empty on one primary, as lua/maintenance/relocate.lua describes. */
export async function relocateShards(
  pass: Pass,
  databases: Location[],
  leastBytes = LEAST_SLACK.bytes,
): Promise<void> {
  const { engine } = databases[0];
  // A cache fills those pages again, and a new key would lose its place in the order of eviction.
  if (engine.view.eviction !== 'none' && engine.view.maxMemory > 0) return;
  const { slack, used } = await slackOf(engine);
  const left = Math.min(slackLeft.get(engine) ?? 0, slack);
  slackLeft.set(engine, left);
  if (slack - left < Math.max(leastBytes, used * LEAST_SLACK.share)) return;
  const advance = pass.phase('freeing pages', databases.length);
  for (const database of databases) {
    await pass.repeat(database, 'maintenance.relocate.step', {});
    advance(1);
  }
  slackLeft.set(engine, (await slackOf(engine)).slack);
}
