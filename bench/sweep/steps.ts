import { setTimeout as sleep } from 'node:timers/promises';
import { writesOf } from '../memory/measure.js';
import { expiring, hash, set, strings, type Workload } from '../memory/workload.js';
import { ask, stream } from '../support/connection.js';
import { assertPacked } from '../support/contenders.js';
import { profile, random, randomUuid } from '../support/data.js';
import { cpuMicroseconds, stolenSeconds } from '../support/machine.js';
import { against, figure, megabytes, percent, progress, type Report, type Row } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { compact, dataMemory, flush, type SingleUpstream, throughShardlet } from '../support/upstream.js';
import { LOGGED_FROM_US, startLogging, takeSlowlog } from './slowlog.js';

const ENTRIES = 50_000;
const LONGEST_STEP_MS = 5;
const MAX_BACKGROUND_SHARE = 0.25;
/** The share is that of the busiest stretch of this length. */
const SHARE_WINDOW_MS = 3000;
/** Compaction in the background is throttled, and takes a while to get past its survey. */
const WATCH_MS = { reclaiming: 12_000, compacting: 30_000 };
const EXPIRY_MS = 2000;
/** Redis is taken to have done some work if it freed this share of its memory. */
const VISIBLE_SHRINKING = 0.05;

type Data = Pick<Workload, 'pattern' | 'entries' | 'write'>;

function workloads(entries: number): Data[] {
  return [
    strings('user:', entries, String, profile),
    strings('media:', entries, String, (id) => String(random(id) % 12_000_000)),
    hash('hash', entries, String, profile),
    set('set', entries, randomUuid),
    { pattern: 'list', entries, write: (id) => ['RPUSH', 'list', profile(id)] },
    { pattern: 'zset', entries, write: (id) => ['ZADD', 'zset', String(random(id) % 1e6), `player:${id}`] },
  ];
}

async function writeAll(port: number, data: Data[]): Promise<void> {
  for (const workload of data) await stream(port, writesOf(workload));
}

function patternsOf(data: Data[]): string[] {
  return data.map(({ pattern }) => pattern);
}

/** The longest steps that Redis ran during `work`, its busiest stretch, and the memory that shows what was done. */
async function watch(redis: SingleUpstream, work: () => Promise<unknown>, mostShare?: number): Promise<Row> {
  await takeSlowlog(redis);
  const [before, start, stolen] = [await dataMemory(redis), performance.now(), stolenSeconds()];
  const readings: { at: number; cpu: number }[] = [];
  const read = (): number =>
    readings.push({ at: performance.now(), cpu: cpuMicroseconds([redis.primaries[0].pid]) });
  read();
  const reader = setInterval(read, SHARE_WINDOW_MS);
  await work().finally(() => clearInterval(reader));
  if (readings.length === 1) read();
  const seconds = (performance.now() - start) / 1000;
  const share = Math.max(
    ...readings
      .slice(1)
      .map(({ at, cpu }, last) => (cpu - readings[last].cpu) / (at - readings[last].at) / 1000),
  );
  const stepsMs = (await takeSlowlog(redis))
    .filter(({ command }) => /^fcall/i.test(command[0]))
    .map(({ ms }) => ms);
  const after = await dataMemory(redis);
  const msAt = (place: number): string => (place in stepsMs ? `${figure(stepsMs[place])} ms` : '');
  const overLimit = stepsMs.filter((ms) => ms > LONGEST_STEP_MS).length;
  return {
    Seconds: figure(seconds),
    // SLOWLOG goes by the clock, so a step during which the host ran another machine looks long.
    'Taken by the host': `${figure(stolenSeconds() - stolen)} s`,
    Memory: against(
      `${megabytes(before)} to ${megabytes(after)}`,
      after < before * (1 - VISIBLE_SHRINKING),
      'the work',
    ),
    "Most of Redis's time": against(percent(share), share <= (mostShare ?? Infinity), 'a quarter'),
    [`Steps over ${LOGGED_FROM_US / 1000} ms`]: figure(stepsMs.length),
    'Their 99th percentile': msAt(Math.floor(stepsMs.length / 100)),
    Longest: against(msAt(0), overLimit === 0, `${LONGEST_STEP_MS} ms`),
    [`Over ${LONGEST_STEP_MS} ms`]: String(overLimit),
  };
}

/** `brevity` shortens the waits of a run on little data. */
const STEPS: Record<string, (redis: SingleUpstream, entries: number, brevity: number) => Promise<Row>> = {
  async 'steps-compact'(redis, entries) {
    const data = workloads(entries);
    await writeAll(redis.port, data);
    return watch(redis, () => compact(redis, patternsOf(data)));
  },

  async 'steps-background'(redis, entries, brevity) {
    const data = workloads(entries);
    await writeAll(redis.port, data);
    return watch(
      redis,
      () => throughShardlet(redis, patternsOf(data), () => sleep(WATCH_MS.compacting * brevity)),
      MAX_BACKGROUND_SHARE,
    );
  },

  async 'steps-reclaim'(redis, entries, brevity) {
    const users = strings('user:', entries, String, profile);
    const collections = workloads(entries).filter(({ pattern }) => !pattern.endsWith('*'));
    const namespaces = patternsOf([users, ...collections]);
    const deleteAll = async (port: number): Promise<void> => {
      await ask(port, 'DEL', ...patternsOf(collections));
      await sleep(WATCH_MS.reclaiming * brevity);
    };
    // Redis's own DEL of a large plain key is no step of Shardlet's.
    await writeAll(redis.port, collections);
    await compact(redis, namespaces);
    await assertPacked(redis, patternsOf(collections));
    await throughShardlet(redis, namespaces, (port) =>
      writeAll(port, [expiring(users, () => Date.now() + EXPIRY_MS)]),
    );
    return watch(redis, () => throughShardlet(redis, namespaces, deleteAll), MAX_BACKGROUND_SHARE);
  },
};

export const STEP_CASES = Object.keys(STEPS);

export async function steps(settings: Settings, report: Report): Promise<void> {
  const entries = scaled(ENTRIES, settings);
  const redis = await startLogging();
  const rows: Row[] = [];
  for (const name of STEP_CASES.filter(settings.wants)) {
    await flush(redis);
    rows.push({ Case: name, ...(await STEPS[name](redis, entries, Math.min(1, Math.sqrt(settings.scale)))) });
    progress(name);
  }
  await redis.stop();
  report.table(`Longest step by SLOWLOG, ${figure(entries)} entries in each namespace`, rows);
}
