// How lately keys were used. In steady traffic, the keys that have been idle for about t seconds tell how many commands
// a second find their key idle for longer than t: each such command adds one key to those used in the last t seconds.

/** Ranges of idle time, in seconds. Redis counts whole seconds, and the first one is not a full one. */
const RANGES = {
  /** A key that is read more often than this is kept plain. */
  read: { from: 1, to: 4 },
  /** A key that is written more often than this stays plain. */
  written: { from: 12, to: 28 },
};

export type Use = keyof typeof RANGES;

const USES = Object.keys(RANGES) as Use[];

/** A key that has been idle for less than this many seconds is in constant use. */
export const BUSY_SECONDS = RANGES.read.to;

export class Recency {
  /** The keys whose idle time is known. Under an LFU policy Redis keeps none. */
  known = 0;
  /** The keys that were used too lately to have been packed. */
  recent = 0;
  /** For each use, how many commands a second find their key idle for so long that it would be packed. */
  readonly coldPerSecond: Record<Use, number> = { read: 0, written: 0 };

  add(idleSeconds: number, weight: number): void {
    this.known += weight;
    if (idleSeconds < RANGES.written.to) this.recent += weight;
    for (const use of USES) {
      const { from, to } = RANGES[use];
      if (idleSeconds >= from && idleSeconds < to) this.coldPerSecond[use] += weight / (to - from);
    }
  }

  absorb(other: Recency): void {
    this.known += other.known;
    this.recent += other.recent;
    for (const use of USES) this.coldPerSecond[use] += other.coldPerSecond[use];
  }
}

/** The seconds for which a written key is taken to stay plain. */
export const STAY_SECONDS = RANGES.written.to;
