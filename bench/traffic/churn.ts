// Keys that are idle for long enough to be packed, and are then written again.
import { bytesOfText } from '../../src/common/bytes.js';
import { sessions } from '../applications/workloads.js';
import type { Command } from '../support/connection.js';
import { randomUnit, randomUuid } from '../support/data.js';
import { optionalFigure } from '../support/race.js';
import { atMost, figure, megabytes, percent, progress, type Report } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { type Key, NAMESPACES, realKeys } from './keys.js';
import { measure, reportProfiles, type Trial } from './measure.js';
import type { Request } from './open-loop.js';
import { chosenContenders, setUp } from './stand.js';

/** In the warm-up, the slowest key is written twice. All cases run at once, so each has a modest rate. */
const DEFAULTS = { rate: 1000, warmUp: 120, duration: 60 };
/** A write comes up to this share of its key's period late. */
const JITTER = 0.2;
/** The length of the sessions' own warm-up. Each is visited once, so there is nothing to learn. */
const SESSION_WARM_UP_SECONDS = 30;
/** An application renews a session when it has answered the request. */
const RENEWAL_DELAY_MS = 20;
const SESSION_TTL = '86400';

interface Timing {
  rate: number;
  warmUp: number;
  duration: number;
}

interface ChurnCase {
  name: string;
  /** Cases with the same reference send the same commands to the same kind of upstream, only at other intervals. */
  reference: string;
  isCluster: boolean;
  maxRedisCpu: number;
  load(keys: Key[], timing: Timing): { creations: Command[]; requests: Request[] };
}

/** `periods` are the seconds between the writes of a key. Each has an equal share of the writes. */
function writtenEvery(name: string, periods: number[], isCluster = false): ChurnCase {
  return {
    name,
    reference: isCluster ? 'Writes on a Cluster' : 'Writes',
    isCluster,
    maxRedisCpu: 2,
    load(keys, { rate, warmUp, duration }) {
      // A Cluster packs only slots that have several keys, so it gets those that are never written too.
      const held = isCluster ? keys : keys.slice(0, Math.ceil(rate * periods[0]));
      const requests = churnRequests(keys, periods, rate, warmUp + duration);
      return { creations: held.map((key) => key.creation()), requests };
    },
  };
}

const idleSessions: ChurnCase = {
  name: 'idle-sessions',
  reference: 'Sessions',
  isCluster: false,
  maxRedisCpu: 3,
  load(_keys, { rate, warmUp, duration }) {
    const first = Math.max(0, warmUp - SESSION_WARM_UP_SECONDS);
    const seconds = warmUp + duration - first;
    const creations = sessions(Math.ceil((rate * seconds) / 2)).map(
      (value, id): Command => ['SET', `app:sess:${randomUuid(id)}`, bytesOfText(value), 'EX', SESSION_TTL],
    );
    const requests = creations.flatMap(([, key], client): Request[] => {
      const dueMs = (first + seconds * randomUnit(client, 5)) * 1000;
      return [
        { dueMs, command: ['GET', key], client, isWrite: false },
        { dueMs: dueMs + RENEWAL_DELAY_MS, command: ['EXPIRE', key, SESSION_TTL], client, isWrite: true },
      ];
    });
    return { creations, requests };
  },
};

const PERIODS = [5, 20, 60];
const CASES: ChurnCase[] = [
  ...PERIODS.map((period) => writtenEvery(`every-${period}s`, [period])),
  writtenEvery('every-cluster', PERIODS, true),
  idleSessions,
];

function churnRequests(keys: Key[], periods: number[], rate: number, seconds: number): Request[] {
  const requests: Request[] = [];
  let client = 0;
  for (const period of periods) {
    const end = Math.min(keys.length, client + Math.ceil((rate * period) / periods.length));
    for (; client < end; client++) {
      for (let number = 0; ; number++) {
        const due = (number + randomUnit(client) + JITTER * randomUnit(client, number + 1)) * period;
        if (due >= seconds) break;
        requests.push({ dueMs: due * 1000, command: keys[client].write(number), client, isWrite: true });
      }
    }
  }
  return requests;
}

async function run(settings: Settings, report: Report): Promise<void> {
  const timing = { ...DEFAULTS, rate: scaled(DEFAULTS.rate, settings), ...settings };
  const keys = realKeys(settings.scale);
  const cases = CASES.filter(({ name }) => settings.wants(name)).map((each) => {
    const { creations, requests } = each.load(keys, timing);
    return { ...each, creations, requests: requests.sort((a, b) => a.dueMs - b.dueMs) };
  });
  const contenders = chosenContenders(settings);
  const plain = contenders.findLast((name) => name !== 'shardlet');
  const references = [...new Map(cases.map((each) => [each.reference, each])).values()];
  const entries = [
    ...(plain ? references.map((each) => ({ ...each, name: each.reference, through: plain })) : []),
    ...(contenders.includes('shardlet')
      ? cases.map((each) => ({ ...each, through: 'shardlet' as const }))
      : []),
  ];
  const trials = await Promise.all(
    entries.map(async ({ name, through, isCluster, creations, requests }): Promise<Trial> => {
      const stand = await setUp({ through, isCluster, namespaces: NAMESPACES, creations });
      return { name, stand, requests, warmUpMs: timing.warmUp * 1000 };
    }),
  );
  progress('loaded');
  const measurements = await measure(trials, { ...settings, together: true });

  const rows = entries.map(({ name, through, reference, maxRedisCpu, creations }, at) => {
    const { redisCpu, proxyCpu, bytes, packed } = measurements[at];
    const isShardlet = through === 'shardlet';
    const base = measurements[entries.findIndex((entry) => entry.name === reference)];
    return {
      Case: name,
      Through: isShardlet ? 'Shardlet' : through,
      Keys: figure(creations.length),
      'Redis µs': figure(redisCpu),
      'Redis CPU': isShardlet && base ? atMost(redisCpu / base.redisCpu, maxRedisCpu) : '',
      'Proxy µs': optionalFigure(proxyCpu),
      Memory: megabytes(bytes[1]),
      'When plain': megabytes(trials[at].stand.plainBytes),
      'Keys packed': isShardlet ? percent(packed) : '',
    };
  });
  report.table(`${figure(timing.rate)} commands a second`, rows);
  reportProfiles(report, trials, measurements);
}

export const churn: Section = { cases: CASES.map(({ name }) => name), run };
