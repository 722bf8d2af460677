// The jobs that keep a primary's data whole, and keep a little room free in a cache. Every proxy does them.
import type { Logger } from 'pino';
import type { Engine } from '../../engine/engine.js';
import type { Evictor } from '../../maintenance/eviction.js';
import { Repairer } from '../../maintenance/repair.js';
import { mend, straysOn } from '../../maintenance/strays.js';
import { type Job, TICK_MS } from './runner.js';
import type { BackgroundThread } from './thread.js';

/** Under an allkeys policy, Redis may evict a key that many others depend on at any moment. */
const REPAIR_EVERY_MS = { underAllKeys: 250, otherwise: 1000 };
const SHARE_USAGE_EVERY_MS = 250;
/** The part of the time that a search for stray shards takes. */
const SEARCH_SHARE = 0.1;

export function repairJobs(engine: Engine, log: Logger): Job[] {
  const repairer = new Repairer(engine, log);
  /** The repairs that may have left strays, and how many of them a whole search has come after. */
  let [repairs, searchedAfter] = [0, 0];
  const repairing: Job = {
    name: 'repair',
    engine,
    get everyMs() {
      return REPAIR_EVERY_MS[engine.view.eviction === 'all' ? 'underAllKeys' : 'otherwise'];
    },
    isDue: () => engine.view.served.length > 0,
    async run() {
      if (await repairer.run()) repairs++;
    },
  };
  const searching: Job = {
    name: 'find strays',
    engine,
    everyMs: TICK_MS,
    ownShare: () => SEARCH_SHARE,
    isDue: () => searchedAfter < repairs,
    async run({ pace, skips }) {
      const repairsAtStart = repairs;
      // Only streams are looked into. To look into every list for a head of format 1 would make all lists seem in use.
      for await (const strays of straysOn(engine, ['stream'])) {
        await skips.attemptBatch(strays, mend);
        await pace();
      }
      searchedAfter = repairsAtStart;
    },
  };
  return [repairing, searching];
}

export function evictionJobs(engine: Engine, evictor: Evictor, thread: BackgroundThread): Job[] {
  return [
    {
      name: 'evict',
      engine,
      everyMs: TICK_MS,
      isPressing: () => true,
      isDue: () => evictor.isRoomShort,
      run: ({ pace }) => evictor.evict(pace),
    },
    {
      name: 'share usage',
      engine,
      everyMs: SHARE_USAGE_EVERY_MS,
      isDue: () => engine.view.others.some(({ id }) => id !== thread.memberId),
      run: () => evictor.shareUsage(),
    },
  ];
}
