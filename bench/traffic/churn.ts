// Keys that are idle for long enough to be packed, and are then written again.
import { randomUnit } from '../support/data.js';
import { optionalFigure } from '../support/race.js';
import { atMost, figure, megabytes, percent, progress, type Report } from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { type Key, NAMESPACES, realKeys } from './keys.js';
import { measure, reportProfiles, type Trial } from './measure.js';
import type { Request } from './open-loop.js';
import { type ContenderName, chosenContenders, setUp } from './stand.js';

/** In the warm-up, the slowest key is written twice. All cases run at once, so each has a modest rate. */
const DEFAULTS = { rate: 1000, warmUp: 120, duration: 60 };
/** A write comes up to this share of its key's period late. */
const JITTER = 0.2;
const MAX_REDIS_CPU = 2;

interface ChurnCase {
  name: string;
  /** Seconds between the writes of a key. Each period has an equal share of the writes. */
  periods: number[];
  isCluster: boolean;
}

const PERIODS = [5, 20, 60];
const CASES: ChurnCase[] = [
  ...PERIODS.map((period) => ({ name: `every-${period}s`, periods: [period], isCluster: false })),
  { name: 'every-cluster', periods: PERIODS, isCluster: true },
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
  return requests.sort((a, b) => a.dueMs - b.dueMs);
}

async function run(settings: Settings, report: Report): Promise<void> {
  const { rate, warmUp, duration } = { ...DEFAULTS, rate: scaled(DEFAULTS.rate, settings), ...settings };
  const keys = realKeys(settings.scale);
  const cases = CASES.filter(({ name }) => settings.wants(name));

  async function trialOf({ name, periods, isCluster }: ChurnCase, through: ContenderName): Promise<Trial> {
    const requests = churnRequests(keys, periods, rate, warmUp + duration);
    // A Cluster packs only slots that have several keys, so it gets those that are never written too.
    const held = isCluster ? keys : keys.slice(0, Math.ceil(rate * periods[0]));
    const creations = held.map((key) => key.creation());
    const stand = await setUp({ through, isCluster, namespaces: NAMESPACES, creations });
    return { name, stand, requests, warmUpMs: warmUp * 1000 };
  }

  // A plain write costs the same whatever the period, so one reference serves each topology.
  const contenders = chosenContenders(settings);
  const plain = contenders.findLast((name) => name !== 'shardlet');
  const referenceCases = [...new Map(cases.map((each) => [each.isCluster, each])).values()];
  const trials = await Promise.all([
    ...(plain ? referenceCases.map((each) => trialOf(each, plain)) : []),
    ...(contenders.includes('shardlet') ? cases.map((each) => trialOf(each, 'shardlet')) : []),
  ]);
  progress('loaded');
  const measurements = await measure(trials, { ...settings, together: true });

  const rows = trials.map(({ name, stand: { plan, plainBytes } }, at) => {
    const { redisCpu, proxyCpu, bytes, packed } = measurements[at];
    const isShardlet = plan.through === 'shardlet';
    const reference = measurements[trials.findIndex(({ stand }) => stand.plan.isCluster === plan.isCluster)];
    return {
      Case: name,
      Through: isShardlet ? 'Shardlet' : plan.through,
      Keys: figure(plan.creations.length),
      'Redis µs': figure(redisCpu),
      'Redis CPU': isShardlet && plain ? atMost(redisCpu / reference.redisCpu, MAX_REDIS_CPU) : '',
      'Proxy µs': optionalFigure(proxyCpu),
      'Memory, and when plain': `${megabytes(bytes[1])}, ${megabytes(plainBytes)}`,
      'Keys packed': isShardlet ? percent(packed) : '',
    };
  });
  report.table(`${figure(rate)} writes a second`, rows);
  reportProfiles(report, trials, measurements);
}

export const churn: Section = { cases: CASES.map(({ name }) => name), run };
