import type { Outage } from '../common/failure.js';

/** What a proxy knows of itself without asking Redis. It is plain data, so that it can cross from a worker. */
export interface Health {
  /** It has a lease on some primary. With one node of a Cluster down, every proxy still serves the others. */
  canServe: boolean;
  outages: Outage[];
  /** It has been told to stop, and only waits for load balancers to notice. */
  isStopping?: boolean;
}

export const STARTING: Health = { canServe: false, outages: [] };

export function isReady({ canServe, isStopping }: Health): boolean {
  return canServe && !isStopping;
}
