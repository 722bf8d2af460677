import type { Logger } from 'pino';
import { type Snapshot, takeSnapshot } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import { type Server, startServer } from '../serve.js';
import { Pool } from './pool.js';

/** The proxy as a whole: this process alone, or its workers. */
export interface Service extends Server {
  snapshot(): Snapshot;
}

export async function startService(config: Config, log: Logger): Promise<Service> {
  if (config.workers > 1) {
    const pool = new Pool(config, log);
    await pool.start();
    return pool;
  }
  const server = await startServer(config, log);
  return {
    health: () => server.health(),
    status: () => server.status(),
    reload: (next) => server.reload(next),
    drain: () => server.drain(),
    snapshot: takeSnapshot,
  };
}
