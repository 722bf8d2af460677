import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../../src/common/bytes.js';
import { infoNumber } from '../../src/common/info.js';
import { writesOf } from '../memory/measure.js';
import { expiring, hash, set, strings, type Workload } from '../memory/workload.js';
import { ask, stream } from '../support/connection.js';
import { assertPacked } from '../support/contenders.js';
import { profile, random, randomUuid } from '../support/data.js';
import { pin, stolenSeconds } from '../support/machine.js';
import { figure, megabytes, progress, type Report, type Row, verdict } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { compact, flush, type SingleUpstream, startSingle, throughShardlet } from '../support/upstream.js';

const ENTRIES = 100_000;
const LONGEST_STEP_MS = 5;
const LOGGED_FROM_US = 500;
/** Compaction in the background is throttled, and takes a while to get past its survey. */
const WATCH_MS = { reclaiming: 15_000, compacting: 60_000 };
const EXPIRY_MS = 2000;
/** Redis is taken to have done some work if it freed this share of its memory. */
const VISIBLE_SHRINKING = 0.05;

type SlowlogEntry = [id: number, time: number, microseconds: number, command: Bytes[]];

function workloads(entries: number): Workload[] {
  return [
    strings('user:', entries, String, profile),
    strings('media:', entries, String, (id) => String(random(id) % 12_000_000)),
    hash('hash', entries, String, profile),
    set('set', entries, randomUuid),
  ];
}

async function writeAll(port: number, data: Workload[]): Promise<void> {
  for (const workload of data) await stream(port, writesOf(workload));
}

function patternsOf(data: Workload[]): string[] {
  return data.map(({ pattern }) => pattern);
}

/** The longest steps that Redis ran during `work`, and proof that the work did something. */
async function watch({ port }: SingleUpstream, work: () => Promise<unknown>): Promise<Row> {
  const usedMemory = async (): Promise<number> =>
    infoNumber(await ask(port, 'INFO', 'memory'), 'used_memory');
  await ask(port, 'SLOWLOG', 'RESET');
  const [before, start, stolen] = [await usedMemory(), performance.now(), stolenSeconds()];
  await work();
  const seconds = (performance.now() - start) / 1000;
  const log = await ask<SlowlogEntry[]>(port, 'SLOWLOG', 'GET', '-1');
  await ask(port, 'SLOWLOG', 'RESET');
  const after = await usedMemory();
  const stepsMs = log
    .filter(([, , , [name]]) => name.toUpperCase() === 'FCALL')
    .map(([, , microseconds]) => microseconds / 1000)
    .sort((a, b) => b - a);
  const overLimit = stepsMs.filter((ms) => ms > LONGEST_STEP_MS).length;
  const msAt = (place: number): string => (place in stepsMs ? `${figure(stepsMs[place])} ms` : '');
  const worked = after < before * (1 - VISIBLE_SHRINKING);
  return {
    Seconds: figure(seconds),
    // SLOWLOG goes by the clock, so a step during which the host ran another machine looks long.
    'Taken by the host': `${figure(stolenSeconds() - stolen)} s`,
    Memory: `${megabytes(before)} to ${megabytes(after)}`,
    [`Steps over ${LOGGED_FROM_US / 1000} ms`]: figure(stepsMs.length),
    'Their 99th percentile': msAt(Math.floor(stepsMs.length / 100)),
    Longest: msAt(0),
    'Over the limit': String(overLimit),
    Target: `${LONGEST_STEP_MS} ms: ${worked ? verdict(overLimit === 0) : '**no work seen**'}`,
  };
}

const STEPS: Record<string, (redis: SingleUpstream, entries: number) => Promise<Row>> = {
  async 'steps-compact'(redis, entries) {
    const data = workloads(entries);
    await writeAll(redis.port, data);
    return watch(redis, () => compact(redis, patternsOf(data)));
  },

  async 'steps-background'(redis, entries) {
    const data = workloads(entries);
    await writeAll(redis.port, data);
    return watch(redis, () => throughShardlet(redis, patternsOf(data), () => sleep(WATCH_MS.compacting)));
  },

  async 'steps-reclaim'(redis, entries) {
    const [users, , ...collections] = workloads(entries);
    const namespaces = patternsOf([users, ...collections]);
    const deleteAll = async (port: number): Promise<void> => {
      await ask(port, 'DEL', ...patternsOf(collections));
      await sleep(WATCH_MS.reclaiming);
    };
    // Redis's own DEL of a large plain key is no step of Shardlet's.
    await writeAll(redis.port, collections);
    await compact(redis, namespaces);
    await assertPacked(redis, patternsOf(collections));
    await throughShardlet(redis, namespaces, (port) =>
      writeAll(port, [expiring(users, () => Date.now() + EXPIRY_MS)]),
    );
    return watch(redis, () => throughShardlet(redis, namespaces, deleteAll));
  },
};

export const STEP_CASES = Object.keys(STEPS);

export async function steps(settings: Settings, report: Report): Promise<void> {
  const entries = scaled(ENTRIES, settings);
  const redis = await startSingle([
    ...['--slowlog-log-slower-than', String(LOGGED_FROM_US)],
    ...['--slowlog-max-len', '100000'],
  ]);
  // SLOWLOG measures by the clock, so Redis must not share its core with Shardlet.
  await pin(process.pid, 'proxy');
  const rows: Row[] = [];
  for (const name of STEP_CASES.filter(settings.wants)) {
    await flush(redis);
    rows.push({ Case: name, ...(await STEPS[name](redis, entries)) });
    progress(name);
  }
  await redis.stop();
  report.table(`Longest step by SLOWLOG, ${figure(entries)} entries in each namespace`, rows);
}
