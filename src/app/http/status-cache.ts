import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../common/failure.js';
import { formatTime } from '../../common/format.js';
import type { Status } from '../../maintenance/status.js';

const FRESH_MS = 3000;
const PATIENCE_MS = 2000;
/** While a new status is being read, the last one is shown if it is younger than this. */
const USABLE_MS = 90_000;

/** What Redis holds, or why that is not known. A slow Redis gives both: the last status, and its age. */
export interface Reading {
  status?: Status;
  problem?: string;
}

/** An error from Redis can quote a key or a value, so only what is known to hold neither is shown. */
function problemOf(message: string): string {
  if (message.startsWith('cannot reach Redis at ')) return `Shardlet ${message}.`;
  const [code] = /^(BUSY|CLUSTERDOWN|LOADING|MASTERDOWN|MISCONF|NOAUTH|NOPERM|OOM)\b/.exec(message) ?? [];
  return `The figures of Redis cannot be read${code ? ` (${code})` : ''}. Run shardlet status to see why.`;
}

/** Asks Redis once in a few seconds, however many ask, and keeps nobody waiting on a stalled Redis. */
export function cacheStatus(readStatus: () => Promise<Status>): () => Promise<Reading> {
  let latest: Promise<Reading>;
  let staleAt = 0;
  let last: { status: Status; at: number } | undefined;

  async function read(): Promise<Reading> {
    staleAt = Infinity;
    try {
      last = { status: await readStatus(), at: Date.now() };
      return { status: last.status };
    } catch (error) {
      last = undefined;
      return { problem: problemOf(messageOf(error)) };
    } finally {
      staleAt = performance.now() + FRESH_MS;
    }
  }

  function meanwhile(): Reading {
    if (!last || Date.now() - last.at > USABLE_MS) return { problem: 'Redis is slow to answer.' };
    return {
      status: last.status,
      problem: `Redis is slow to answer, so its figures are from ${formatTime(last.at)}.`,
    };
  }

  return () => {
    if (performance.now() >= staleAt) latest = read();
    return Promise.race([latest, sleep(PATIENCE_MS, undefined, { ref: false }).then(meanwhile)]);
  };
}
