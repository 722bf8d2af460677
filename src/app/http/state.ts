// What the page and the metrics show: the status that is read from Redis, and what only this proxy can know.
import { describeOutage, type Outage } from '../../common/failure.js';
import type { Stats } from '../../common/stats.js';
import { describeStall, type Notice } from '../../maintenance/notices.js';
import type { Status } from '../../maintenance/status.js';
import { type Health, isReady } from '../health.js';
import type { Reading } from './status-cache.js';

export interface State {
  isReady: boolean;
  notices: Notice[];
  /** Unset while it cannot be read. A notice then says why. */
  status: Status | undefined;
}

function outageNotice(outage: Outage): Notice {
  const advice = /^(NOAUTH|WRONGPASS)/.test(outage.reason)
    ? ' Give the proxy the right password, and restart it.'
    : '';
  return { kind: 'outage', text: `Shardlet ${describeOutage(outage).replace(/\.?$/, '.')}${advice}` };
}

/** `read` is not called while a primary is out of reach, as the status needs them all. */
export async function stateOf(health: Health, stats: Stats, read: () => Promise<Reading>): Promise<State> {
  const notices = health.outages.map(outageNotice);
  const { status, problem } = notices.length > 0 ? ({} as Reading) : await read();
  if (health.isStopping)
    notices.push({ kind: 'stopping', text: 'The proxy has been told to stop, and is draining.' });
  if (problem) notices.push({ kind: 'no_status', text: problem });
  // A Redis that stalls clients may be too slow to pass on the proxies' reports of that.
  const stall = describeStall(stats.longestWaitSeconds);
  if (stall && !status?.notices.some(({ kind }) => kind === 'stall'))
    notices.push({ kind: 'stall', text: stall });
  return { isReady: isReady(health), status, notices: [...notices, ...(status?.notices ?? [])] };
}
