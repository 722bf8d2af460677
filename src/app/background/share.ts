// The one place that holds background work to its share of Redis's time. lua/entry/share.lua keeps the account.
import { setTimeout as sleep } from 'node:timers/promises';
import { stats } from '../../common/stats.js';
import type { Engine } from '../../engine/engine.js';
import type { Pace } from '../../maintenance/pace.js';

/** A job with this share never rests, and what it takes does not make others rest. */
export const FULL_PERCENT = 100;
/** Less work than this is not worth a call of its own, and is reported with the next. */
const LEAST_REPORTED_MS = 2;

async function payFor(engine: Engine, percent: number, signal: AbortSignal): Promise<void> {
  const { meter } = engine;
  if (meter.ms >= LEAST_REPORTED_MS) {
    const ms = meter.take();
    stats.backgroundSeconds += ms / 1000;
    if (percent === FULL_PERCENT) return;
    const { restMs } = await engine.call('entry.share.spend', {
      microseconds: Math.ceil(1000 * ms),
      percent,
    });
    meter.restsUntil = performance.now() + restMs;
  }
  // The rest may be one that another job has been asked for, since jobs report each other's calls too.
  const restMs = meter.restsUntil - performance.now();
  if (restMs > 0 && percent < FULL_PERCENT) await sleep(restMs, undefined, { signal });
}

/** Rests after each step for as long as it takes to keep all background work on these primaries within `percent()`. */
export function paceWithinShare(engines: () => Engine[], percent: () => number, signal: AbortSignal): Pace {
  return async () => {
    signal.throwIfAborted();
    for (const engine of engines()) await payFor(engine, percent(), signal);
  };
}
