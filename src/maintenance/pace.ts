import { setTimeout as sleep } from 'node:timers/promises';

/** Awaited after each step of maintenance. It throws once the work has been stopped. */
export type Pace = () => Promise<void>;

/** For the tools, which go as fast as they can. */
export const unpaced: Pace = async () => {};

/** A step that seems longer than this waited for something other than its own work. */
const LONGEST_STEP_MS = 5;
/** Timers are coarse, so shorter rests are saved up. */
const SHORTEST_REST_MS = 10;

/** Rests between steps so that they take about `share()` of the time. */
export function throttle(signal: AbortSignal, share: () => number): Pace {
  let resumedAt = performance.now();
  let owedMs = 0;
  return async () => {
    signal.throwIfAborted();
    owedMs += Math.min(performance.now() - resumedAt, LONGEST_STEP_MS) * (1 / share() - 1);
    if (owedMs >= SHORTEST_REST_MS) {
      await sleep(owedMs, undefined, { signal });
      owedMs = 0;
    }
    resumedAt = performance.now();
  };
}
