import { PerformanceObserver } from 'node:perf_hooks';
import v8 from 'node:v8';
import vm from 'node:vm';

const COLLECT_EVERY_BYTES = 4 * 2 ** 20;
const YOUNG_BYTES = 16 * 2 ** 20;

v8.setFlagsFromString('--expose-gc');
const collect: (options: { type: 'minor' }) => void = vm.runInNewContext('gc');
let sinceCollection = 0;

/** V8 sizes its heap by the machine's memory, and would keep several times more garbage than a proxy has data. */
export function keepHeapSmall(): void {
  let factor = 1;
  v8.setFlagsFromString(`--heap-growing-percent=30 --semi-space-growth-factor=${factor}`);
  // The young generation's limit is fixed before any program runs, but its growth can be stopped.
  new PerformanceObserver(() => {
    const young = v8.getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');
    const wanted = (young?.space_size ?? 0) < YOUNG_BYTES ? 2 : 1;
    if (wanted !== factor) v8.setFlagsFromString(`--semi-space-growth-factor=${wanted}`);
    factor = wanted;
  }).observe({ type: 'gc' });
}

/** Buffers hardly count towards V8's next quick collection. Left alone, they pile up and set off full ones. */
export function noteBuffered(bytes: number): void {
  sinceCollection += bytes;
  if (sinceCollection < COLLECT_EVERY_BYTES) return;
  sinceCollection = 0;
  collect({ type: 'minor' });
}
