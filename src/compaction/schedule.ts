/** Overwrites change no count, so this often every store is sampled whatever its churn. */
const THOROUGH_EVERY_MS = 600_000;
const MIN_CHANGE = 8;
const MIN_CHANGED_SHARE = 0.1;
const MAX_REMEMBERED = 4096;

/**
 * Says what is worth another look, given the passes before. A thorough pass looks at everything: that is a tool's
 * first pass, one after a pass that was cut short, and one every ten minutes while there are writes.
 */
export class Schedule {
  private isThorough = true;
  private hasCompleted = false;
  private thoroughAt = 0;
  private writtenAt = 0;
  private mark = '';
  /** The last pass changed nothing and left nothing, so only a write can make work. */
  private isSettled = false;
  private hasLeftSome = false;
  /** How many plain entries each namespace or collection had when it was last looked at. */
  private readonly plainCounts = new Map<string, number>();
  /** What an earlier look had to leave unfinished. */
  private readonly owed = new Set<string>();

  /** A proxy that has just started looks only at what has changed at all, and leaves overwrites to a later pass. */
  constructor(private isStarting = false) {}

  /** Whether to run a pass. `mark` is a text that changes with every write to Redis. */
  begin(mark: string, now: number = Date.now()): boolean {
    const wasWritten = mark !== this.mark;
    if (wasWritten) [this.mark, this.writtenAt] = [mark, now];
    // Two thorough passes follow the last write: the first may still have to leave an unpacked key alone.
    const isOverdue =
      now - this.thoroughAt >= THOROUGH_EVERY_MS && this.thoroughAt < this.writtenAt + THOROUGH_EVERY_MS;
    this.isThorough = isOverdue || !this.hasCompleted;
    if (this.isSettled && !wasWritten && !this.isThorough) return false;
    if (this.isThorough) {
      this.plainCounts.clear();
      this.owed.clear();
    }
    this.hasCompleted = this.hasLeftSome = false;
    return true;
  }

  end({ changed, postponed }: { changed: number; postponed: boolean }, now: number = Date.now()): void {
    if (this.isThorough) this.thoroughAt = now;
    this.isStarting = false;
    [this.hasCompleted, this.isSettled] = [!postponed, changed === 0 && !this.hasLeftSome];
  }

  /** Has the next pass run, whether or not anything is written. */
  unsettle(): void {
    this.isSettled = false;
  }

  /** Makes the next pass a thorough one, whether or not anything is written. */
  lookAtEverything(): void {
    this.hasCompleted = false;
  }

  /** Makes something due in the next pass, whether or not it changes. */
  owe(name: string): void {
    if (this.owed.size < MAX_REMEMBERED) this.owed.add(name);
    this.hasLeftSome = true;
  }

  /** Whether a tenth of the entries have come or gone since the last look, or that look left some. */
  isDue(name: string, { plain, packed, churn }: { plain: number; packed: number; churn: number }): boolean {
    const hasRoom = this.plainCounts.size < MAX_REMEMBERED;
    const before = this.plainCounts.get(name) ?? (hasRoom ? 0 : plain);
    const change = churn + Math.abs(plain - before);
    const hasChanged = this.isThorough
      ? change > 0 || !this.isStarting
      : change >= Math.max(MIN_CHANGE, (plain + packed) * MIN_CHANGED_SHARE);
    const isDue = this.owed.delete(name) || hasChanged;
    if (isDue && plain !== before) this.plainCounts.set(name, plain);
    return isDue;
  }
}
