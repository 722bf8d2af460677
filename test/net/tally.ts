import type { Site } from '../support/sites.js';
import { type Both, onBoth } from './connection.js';

/** Counts what runs have done, which shows whether they have proved anything. */
export class Tally {
  readonly counts: Record<string, number> = {};

  add(name: string, count = 1): void {
    this.counts[name] = (this.counts[name] ?? 0) + count;
  }

  merge(counts: Record<string, number>): void {
    for (const [name, count] of Object.entries(counts)) this.add(name, count);
  }

  /** Looks in Redis itself for the form of the keys that a step is about to meet. */
  async meet(sites: Both<Site>, db: number, keys: string[]): Promise<void> {
    const types = await onBoth(sites, (site) =>
      site.ask(
        db,
        keys.map((key) => ['TYPE', key]),
      ),
    );
    for (const [at, type] of types.oracle.entries()) {
      const stored = types.subject[at];
      if (type === 'none') continue;
      this.add(stored === type ? 'met: plain' : `met: ${stored === 'none' ? 'small' : 'big'} ${type}`);
    }
  }

  private met(form: string): number {
    const counts = Object.entries(this.counts).filter(([name]) => name.startsWith(`met: ${form}`));
    return counts.reduce((sum, [, count]) => sum + count, 0);
  }

  /** Whether enough of the keys that commands met were packed. Some never are, such as those in no namespace. */
  get hasMetPackedKeys(): boolean {
    return this.met('small') + this.met('big') > this.met('plain') / 5;
  }
}
