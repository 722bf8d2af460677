// What a proxy and its background thread tell each other.
import type { Stats } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import type { Progress } from '../../engine/calls/roster.js';
import type { Tasks } from './tasks.js';

export type Upstream = Pick<Config, 'upstream' | 'upstreamTls'>;

export type Order =
  | { kind: 'start'; id: number; task: keyof Tasks; request: unknown; percent: number }
  | { kind: 'share'; id: number; percent: number }
  | { kind: 'abort'; id: number }
  | { kind: 'catch up' }
  | { kind: 'leave' };

export interface Ending {
  result?: unknown;
  failure?: string;
  /** The keys and stores that the task had to leave out. */
  skipped: number;
  problems: string[];
}

export interface TaskReport {
  id: number;
  /** The thread's id on the roster, once it has joined. */
  memberId?: string;
  /** What the thread has counted since its last report. */
  counts: Partial<Stats>;
  progress?: Progress;
  ending?: Ending;
}
