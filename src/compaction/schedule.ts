/** Overwrites change no count, so this often every store is sampled whatever its churn. */
const THOROUGH_EVERY_MS = 600_000;
/** After a pass that found nothing to do, the next waits this many times as long as it took. */
const REST_FACTOR = 4;
const LEAST_CHANGE = 8;
const LEAST_CHANGED_SHARE = 0.1;
const MOST_REMEMBERED = 4096;

/** What is worth another look, given the passes before. The first pass looks at everything. */
export class Schedule {
  private thorough = true;
  private startedAt = 0;
  private thoroughAt = 0;
  private restUntil = 0;
  private writtenAt = 0;
  private mark = '';
  private settled = false;
  /** How many plain entries each namespace or collection had when it was last looked at. */
  private readonly plainCounts = new Map<string, number>();

  /** Whether to run a pass. `mark` is a text that changes with every write to Redis. */
  begin(mark: string, now: number = Date.now()): boolean {
    if (now < this.restUntil) return false;
    const written = mark !== this.mark;
    if (written) [this.mark, this.writtenAt] = [mark, now];
    // Two thorough passes follow the last write: the first may still have to leave an unpacked key alone.
    this.thorough =
      now - this.thoroughAt >= THOROUGH_EVERY_MS && this.thoroughAt < this.writtenAt + THOROUGH_EVERY_MS;
    if (this.settled && !written && !this.thorough) return false;
    if (this.thorough) this.plainCounts.clear();
    [this.startedAt, this.settled] = [now, false];
    return true;
  }

  end({ changed, postponed }: { changed: number; postponed: boolean }, now: number = Date.now()): void {
    if (this.thorough && !postponed) this.thoroughAt = now;
    this.settled = changed === 0 && !postponed;
    if (changed === 0) this.restUntil = now + (now - this.startedAt) * REST_FACTOR;
  }

  /** Whether a tenth of the entries have come or gone since the last look. */
  isDue(name: string, { plain, packed, churn }: { plain: number; packed: number; churn: number }): boolean {
    const hasRoom = this.plainCounts.size < MOST_REMEMBERED;
    const before = this.plainCounts.get(name) ?? (hasRoom ? 0 : plain);
    const change = churn + Math.abs(plain - before);
    const due = this.thorough || change >= Math.max(LEAST_CHANGE, (plain + packed) * LEAST_CHANGED_SHARE);
    if (due && plain !== before) this.plainCounts.set(name, plain);
    return due;
  }
}
