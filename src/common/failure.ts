import { formatTime } from './format.js';

/** An error that the user can act on. It is shown as its message alone, with no stack. */
export class Failure extends Error {}

/** A server that cannot be used at present. None of this holds a key, so the status page can show it. */
export interface Outage {
  server: string;
  /** By Date.now(). */
  since: number;
  reason: string;
}

export function describeOutage({ server, since, reason }: Outage): string {
  return `cannot reach Redis at ${server} since ${formatTime(since)}: ${reason}`;
}

/** There is no connection to a server. */
export class Unreachable extends Failure {
  constructor(
    outage: Outage,
    /** The server is one primary of a Cluster, so the others may still be serving. */
    readonly isClusterNode: boolean,
  ) {
    super(describeOutage(outage));
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
