import v8 from 'node:v8';
import vm from 'node:vm';

const COLLECT_EVERY_BYTES = 4 * 2 ** 20;

v8.setFlagsFromString('--expose-gc');
const collect: (options: { type: 'minor' }) => void = vm.runInNewContext('gc');
let sinceCollection = 0;

/** Buffers hardly count towards V8's next quick collection. Left alone, they pile up and set off full ones. */
export function noteBuffered(bytes: number): void {
  sinceCollection += bytes;
  if (sinceCollection < COLLECT_EVERY_BYTES) return;
  sinceCollection = 0;
  collect({ type: 'minor' });
}
