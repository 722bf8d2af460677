import { Failure, messageOf, Unreachable } from '../common/failure.js';
import { isReplyError } from '../engine/errors.js';

/** With more bad keys than this in one batch, the fault is their store's, and the batch fails as a whole. */
const MAX_BAD_KEYS_IN_A_BATCH = 16;
const MAX_PROBLEMS_KEPT = 8;

/** Errors by which Redis refuses every call for now, whatever key it is for. */
const SERVER_REFUSAL =
  /\b(OOM|READONLY|NOREPLICAS|MISCONF|LOADING|BUSY|MASTERDOWN|CLUSTERDOWN|NOAUTH|NOPERM|TRYAGAIN|ASK|MOVED|SHARDLET-SYNC) /;

/** Whether an error is about the data that a step met, so that steps on other data may well succeed. */
function concernsData(error: unknown): boolean {
  if (error instanceof Unreachable) return false;
  return error instanceof Failure || (isReplyError(error) && !SERVER_REFUSAL.test(error.message));
}

/** Lets a pass go on past a key or a store that it cannot deal with, and notes what it has left out. */
export class Skips {
  count = 0;
  /** The first few distinct errors. */
  readonly problems: string[] = [];

  /** Does the work on one key or store. Returns false if that had to be left out. */
  async attempt(work: () => Promise<unknown>): Promise<boolean> {
    try {
      await work();
      return true;
    } catch (error) {
      if (!concernsData(error)) throw error;
      this.note(messageOf(error));
      return false;
    }
  }

  /**
   * Does the work on a batch of keys. If that fails, it halves the batch until it has found the keys to leave out.
   * So the work must be safe to repeat.
   */
  async attemptBatch<Key>(keys: Key[], work: (keys: Key[]) => Promise<unknown>): Promise<void> {
    let bad = 0;
    const attemptPart = async (part: Key[]): Promise<void> => {
      try {
        await work(part);
      } catch (error) {
        if (!concernsData(error) || bad === MAX_BAD_KEYS_IN_A_BATCH) throw error;
        if (part.length === 1) {
          bad++;
          return this.note(messageOf(error));
        }
        await attemptPart(part.slice(0, part.length >> 1));
        await attemptPart(part.slice(part.length >> 1));
      }
    };
    if (keys.length > 0) await attemptPart(keys);
  }

  note(problem: string): void {
    this.count++;
    if (this.problems.length < MAX_PROBLEMS_KEPT && !this.problems.includes(problem))
      this.problems.push(problem);
  }
}
