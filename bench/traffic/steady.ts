// What an application feels: a steady load of single commands, far below what the servers could take.
import { random, randomUnit, zipf } from '../support/data.js';
import { optionalFigure } from '../support/race.js';
import {
  against,
  atLeast,
  atMost,
  figure,
  megabytes,
  percent,
  progress,
  type Report,
  type Row,
} from '../support/report.js';
import type { Section, Settings } from '../support/section.js';
import { FORECAST_SECONDS, forecastOf } from './forecast.js';
import { type Key, NAMESPACES, realKeys } from './keys.js';
import { type Measurement, measure, reportProfiles, type Trial } from './measure.js';
import type { Request } from './open-loop.js';
import { chosenContenders, type Plan, setUp } from './stand.js';

const DEFAULTS = { rate: 3000, warmUp: 60, duration: 15 };
/** Enough where nothing has to settle, and for Node to compile a new proxy's hot path. */
const SHORT_WARM_UP_SECONDS = 3;
const WRITE_SHARE = 0.2;
/** Against twemproxy, but for the memory. */
const TARGETS = { redisCpu: 1.5, moreP50: 0.1, moreP99: 1, moreP99Compacting: 3, smaller: 3 };

const KINDS = ['steady', 'compacting', 'forecast'];
const TOPOLOGIES = [
  { name: 'server', title: 'One server', isCluster: false },
  { name: 'cluster', title: 'A Cluster of three primaries', isCluster: true },
];

/** Arrivals are a Poisson process. The writes of a key come from one client, so that their outcome is known. */
function steadyRequests(keys: Key[], rate: number, seconds: number): Request[] {
  const rankOf = zipf(keys.length);
  const writes = new Uint32Array(keys.length);
  const requests: Request[] = [];
  for (let at = 0, dueMs = 0; dueMs < seconds * 1000; at++) {
    const rank = rankOf(at);
    const isWrite = randomUnit(at, 1) < WRITE_SHARE;
    const command = isWrite ? keys[rank].write(writes[rank]++) : keys[rank].read(random(at, 2));
    requests.push({ dueMs, command, isWrite, client: isWrite ? rank : at });
    dueMs -= (Math.log(randomUnit(at, 3)) * 1000) / rate;
  }
  return requests;
}

function latencyCell(ms: number, reference?: number, most?: number): string {
  if (reference === undefined || most === undefined) return ms.toFixed(2);
  return against(ms.toFixed(2), ms - reference <= most, `${most} ms more`);
}

/** Only Shardlet's rows have a `reference`. */
function rowOf({ name, stand }: Trial, measured: Measurement, reference?: Measurement): Row {
  const { redisCpu, proxyCpu, p50, p99, bytes, packed, stolen } = measured;
  const isShardlet = stand.plan.through === 'shardlet';
  const isSettled = isShardlet && !stand.plan.staysPlain;
  const most = Math.max(...bytes);
  return {
    Through: name,
    'Median ms': latencyCell(p50, reference?.p50, isSettled ? TARGETS.moreP50 : undefined),
    'p99 ms': latencyCell(p99, reference?.p99, isSettled ? TARGETS.moreP99 : TARGETS.moreP99Compacting),
    'Redis µs': figure(redisCpu),
    'Redis CPU': reference
      ? atMost(redisCpu / reference.redisCpu, isSettled ? TARGETS.redisCpu : undefined)
      : '',
    'Proxy µs': optionalFigure(proxyCpu),
    Memory: isShardlet && !isSettled ? bytes.map(megabytes).join(' to ') : megabytes(most),
    Smaller: isSettled ? atLeast(stand.plainBytes / most, TARGETS.smaller) : '',
    'Keys packed': isShardlet ? percent(packed) : '',
    'Taken by the host': percent(stolen),
  };
}

async function run(settings: Settings, report: Report): Promise<void> {
  const { rate, warmUp, duration } = { ...DEFAULTS, ...settings };
  const keys = realKeys(settings.scale);
  const all = steadyRequests(keys, rate, warmUp + duration);
  const creations = keys.map((key) => key.creation());

  async function trialOf(plan: Plan): Promise<Trial> {
    const isShardlet = plan.through === 'shardlet';
    const isBrief = plan.staysPlain || !(isShardlet || settings.together);
    const warmUpMs = 1000 * (isBrief ? Math.min(warmUp, SHORT_WARM_UP_SECONDS) : warmUp);
    const name = isShardlet ? `Shardlet${plan.staysPlain ? ', while it compacts' : ''}` : plan.through;
    const requests = all.filter(({ dueMs }) => dueMs < warmUpMs + duration * 1000);
    return { name, stand: await setUp(plan), requests, warmUpMs };
  }

  async function prepare({ name, title, isCluster }: (typeof TOPOLOGIES)[number]) {
    const [settled, compacting, wantsForecast] = KINDS.map((kind) => settings.wants(`${name}-${kind}`));
    const data = { isCluster, namespaces: NAMESPACES, creations };
    const plans = (settled || compacting ? chosenContenders(settings) : []).flatMap((through): Plan[] => {
      const plan = { ...data, through };
      if (through !== 'shardlet') return [plan];
      return [...(settled ? [plan] : []), ...(compacting ? [{ ...plan, staysPlain: true }] : [])];
    });
    // A forecast counts commands and keys, so it needs no quiet machine, and can be made while the others load.
    const before = Math.min(warmUp, FORECAST_SECONDS.before);
    const [forecast, trials] = await Promise.all([
      wantsForecast &&
        forecastOf(data, steadyRequests(keys, rate, before + FORECAST_SECONDS.during), before * 1000),
      Promise.all(plans.map(trialOf)),
    ]);
    return { title, forecast, trials };
  }

  const prepared = await Promise.all(TOPOLOGIES.map(prepare));
  progress('loaded');
  for (const { title, forecast, trials } of prepared) {
    const measurements = await measure(trials, settings);
    const plans = trials.map(({ stand }) => stand.plan);
    const reference = measurements[plans.findLastIndex(({ through }) => through !== 'shardlet')];
    report.table(
      `${title}: ${figure(keys.length)} keys, ${figure(rate)} commands a second`,
      trials.map((trial, at) =>
        rowOf(trial, measurements[at], plans[at].through === 'shardlet' ? reference : undefined),
      ),
    );
    const ours =
      measurements[plans.findIndex(({ through, staysPlain }) => through === 'shardlet' && !staysPlain)];
    const outcome = ours && reference ? `, and it added ${figure(ours.redisCpu - reference.redisCpu)}` : '';
    if (forecast)
      report.text(
        `\`analyze\` expected Shardlet to add ${figure(forecast)} µs of Redis's CPU to a command${outcome}.`,
      );
    reportProfiles(report, trials, measurements);
    progress(title);
  }
}

export const steady: Section = {
  cases: TOPOLOGIES.flatMap(({ name }) => KINDS.map((kind) => `${name}-${kind}`)),
  run,
};
