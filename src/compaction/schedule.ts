/** Overwrites change no count, so this often every store is sampled whatever its churn. */
const THOROUGH_EVERY_MS = 600_000;
const MIN_CHANGE = 8;
const MIN_CHANGED_SHARE = 0.1;
const MAX_REMEMBERED = 4096;

/** What is worth another look, given the passes before. A tool's pass, and one after a pass that was cut short, look at everything. */
export class Schedule {
  private thorough = true;
  private completed = false;
  private thoroughAt = 0;
  private writtenAt = 0;
  private mark = '';
  private settled = false;
  private hasLeftSome = false;
  /** How many plain entries each namespace or collection had when it was last looked at. */
  private readonly plainCounts = new Map<string, number>();

  /** A proxy that has just started looks only at what has changed at all, and leaves overwrites to a later pass. */
  constructor(private isStarting = false) {}

  /** Whether to run a pass. `mark` is a text that changes with every write to Redis. */
  begin(mark: string, now: number = Date.now()): boolean {
    const written = mark !== this.mark;
    if (written) [this.mark, this.writtenAt] = [mark, now];
    // Two thorough passes follow the last write: the first may still have to leave an unpacked key alone.
    const isOverdue =
      now - this.thoroughAt >= THOROUGH_EVERY_MS && this.thoroughAt < this.writtenAt + THOROUGH_EVERY_MS;
    this.thorough = isOverdue || !this.completed;
    if (this.settled && !written && !this.thorough) return false;
    if (this.thorough) this.plainCounts.clear();
    this.completed = this.hasLeftSome = false;
    return true;
  }

  end({ changed, postponed }: { changed: number; postponed: boolean }, now: number = Date.now()): void {
    if (this.thorough) this.thoroughAt = now;
    this.isStarting = false;
    [this.completed, this.settled] = [!postponed, changed === 0 && !this.hasLeftSome];
  }

  /** Makes something due again, since the last look had to leave some of it. */
  forget(name: string): void {
    this.plainCounts.delete(name);
    this.hasLeftSome = true;
  }

  /** Whether a tenth of the entries have come or gone since the last look. */
  isDue(name: string, { plain, packed, churn }: { plain: number; packed: number; churn: number }): boolean {
    const hasRoom = this.plainCounts.size < MAX_REMEMBERED;
    const before = this.plainCounts.get(name) ?? (hasRoom ? 0 : plain);
    const change = churn + Math.abs(plain - before);
    const due = this.thorough
      ? change > 0 || !this.isStarting
      : change >= Math.max(MIN_CHANGE, (plain + packed) * MIN_CHANGED_SHARE);
    if (due && plain !== before) this.plainCounts.set(name, plain);
    return due;
  }
}
