import type { Snapshot } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import type { Status } from '../../maintenance/status.js';
import type { Health } from '../health.js';

/** What the primary can ask of a worker. `start` comes first. */
export interface Calls {
  start(config: Config): Promise<void>;
  reload(config: Config): Promise<void>;
  status(): Promise<Status>;
  drain(): Promise<void>;
}

export interface Request {
  id: number;
  method: keyof Calls;
  config?: Config;
}

/** Sent unasked, so that a busy or stuck worker cannot hold up the metrics. */
export interface Report {
  health: Health;
  snapshot: Snapshot;
}

/** Every message of a worker carries a report, and may also answer a request. */
export interface WorkerMessage {
  report: Report;
  answer?: { id: number; result?: unknown; failure?: string };
}
