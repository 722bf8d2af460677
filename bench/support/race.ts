import type { Job, Timing } from './load.js';
import { cpuMicroseconds, stolenSeconds } from './machine.js';
import { figure, type Row } from './report.js';
import type { Settings } from './section.js';
import type { Upstream } from './upstream.js';

/** A run is made again if the host took more than this share of its time, unless that goes on for long. */
const MAX_STOLEN = 0.05;
const MAX_ATTEMPTS = 5;
/** A warm-up takes as long as this many timed runs. */
const WARM_UP_RUNS = 6;
/** A key that is only read takes about this long to count as busy, however short the timed runs are. */
const LEAST_WARM_UP_SECONDS = 3;

/** One way of reaching Redis. */
export interface Contender {
  name: string;
  port: number;
  upstream: Upstream;
  /** The proxy's, if there is one. */
  pid?: number;
}

/** Medians of the rounds. CPU is in microseconds an operation. */
export interface Result {
  rate: number;
  /** The fastest round less the slowest, over the median. */
  spread: number;
  p50?: number;
  p99?: number;
  proxyCpu?: number;
  redisCpu: number;
}

export type Results = Map<Contender, Result>;

interface Sample extends Timing {
  rate: number;
  proxyCpu?: number;
  redisCpu: number;
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

async function sample({ pid, upstream }: Contender, job: Job, operations: number): Promise<Sample> {
  const groups = [pid ? [pid] : [], upstream.primaries.map((primary) => primary.pid)];
  const before = groups.map(cpuMicroseconds);
  const timing = await job(operations);
  const [proxyCpu, redisCpu] = groups.map(
    (pids, at) => (cpuMicroseconds(pids) - before[at]) / timing.operations,
  );
  return { ...timing, rate: timing.operations / timing.seconds, proxyCpu: pid && proxyCpu, redisCpu };
}

async function undisturbedSample(contender: Contender, job: Job, operations: number): Promise<Sample> {
  const attempts: { taken: Sample; stolen: number }[] = [];
  while (attempts.length < MAX_ATTEMPTS && attempts.every(({ stolen }) => stolen > MAX_STOLEN)) {
    const before = stolenSeconds();
    const taken = await sample(contender, job, operations);
    attempts.push({ taken, stolen: (stolenSeconds() - before) / taken.seconds });
  }
  return attempts.toSorted((a, b) => a.stolen - b.stolen)[0].taken;
}

/** A new proxy shares its core with Node's compiler, and a key is busy only once it has been in use. */
export async function warmUp(job: Job, { seconds }: Settings): Promise<void> {
  const end = Date.now() + Math.max(WARM_UP_RUNS * seconds, LEAST_WARM_UP_SECONDS) * 1000;
  for (let operations = 100; Date.now() < end; ) {
    const timing = await job(operations);
    operations = (timing.operations / timing.seconds) * seconds;
  }
}

/** Warms up with longer and longer runs, until one is long enough to size the real ones by. */
export async function estimateRate(job: Job, seconds: number): Promise<number> {
  for (let operations = 1, attempt = 0; ; attempt++) {
    const timing = await job(operations);
    const rate = timing.operations / timing.seconds;
    // The first run is cold, however long it took.
    if (attempt > 0 && timing.seconds >= seconds / 8) return rate;
    operations = (rate * seconds) / 3;
  }
}

function summarize(samples: Sample[]): Result {
  const rates = samples.map(({ rate }) => rate);
  const middle = (name: 'p50' | 'p99' | 'proxyCpu'): number | undefined =>
    samples[0][name] === undefined ? undefined : median(samples.map((each) => each[name] as number));
  return {
    rate: median(rates),
    spread: (Math.max(...rates) - Math.min(...rates)) / median(rates),
    p50: middle('p50'),
    p99: middle('p99'),
    proxyCpu: middle('proxyCpu'),
    redisCpu: median(samples.map(({ redisCpu }) => redisCpu)),
  };
}

/** Runs the contenders in turn, round after round, so that a noisy moment cannot favour one. */
export async function race<C extends Contender>(
  contenders: C[],
  jobOf: (contender: C) => Job,
  { rounds, seconds }: Settings,
): Promise<Results> {
  const lanes = [];
  for (const contender of contenders) {
    const job = jobOf(contender);
    // One run does not count: in it a proxy is still compiling its code and learning the data's layout.
    const { rate } = await sample(contender, job, (await estimateRate(job, seconds)) * seconds);
    lanes.push({ contender, job, rate, samples: [] as Sample[] });
  }
  for (let round = 0; round < rounds; round++) {
    for (const lane of lanes) {
      const taken = await undisturbedSample(lane.contender, lane.job, lane.rate * seconds);
      lane.samples.push(taken);
      lane.rate = taken.rate;
    }
  }
  return new Map(lanes.map(({ contender, samples }) => [contender, summarize(samples)]));
}

export function resultOf(results: Results, contender: Contender): Result {
  return results.get(contender) as Result;
}

export function rateCell({ rate, spread }: Result): string {
  return spread > 0 ? `${figure(rate)} ±${Math.round(spread * 50)}%` : figure(rate);
}

export function optionalFigure(value: number | undefined): string {
  return value === undefined ? '' : figure(value);
}

/** A row for each contender, with all that was measured. */
export function detailRows(label: Row, results: Results): Row[] {
  return [...results].map(([{ name }, result]) => ({
    ...label,
    Through: name,
    'Ops/s': rateCell(result),
    'p50 ms': optionalFigure(result.p50),
    'p99 ms': optionalFigure(result.p99),
    'Proxy µs': optionalFigure(result.proxyCpu),
    'Redis µs': figure(result.redisCpu),
  }));
}
