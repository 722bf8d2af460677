// Redis collects the garbage of scripts only as more of them run. A prelude makes its Lua heap large, and Lua lets a heap
// double before it collects. So megabytes would stay after the last script of a burst.
import type { Engine } from '../../engine/engine.js';

/** A collection visits every prelude, so it has to be earned by this many wrapped calls. */
const LEAST_CALLS = 200;
const QUIET_MS = 1000;

/** Has one primary collect its scripts' garbage once wrapped calls have stopped. */
export class ScriptGarbage {
  private calls = 0;

  constructor(private readonly engine: Engine) {}

  noteCall(): void {
    if (++this.calls === LEAST_CALLS) this.collectWhenQuiet();
  }

  private collectWhenQuiet(): void {
    const before = this.calls;
    setTimeout(() => {
      if (this.calls !== before) return this.collectWhenQuiet();
      this.calls = 0;
      // A read-only script runs on a Redis that is full or has paused writes. If it fails, the garbage only stays.
      this.engine.primary.control.call('EVAL_RO', 'collectgarbage()', 0).catch(() => {});
    }, QUIET_MS).unref();
  }
}
