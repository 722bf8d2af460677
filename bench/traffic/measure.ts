import { sumOf, thinned } from '../../src/common/arrays.js';
import type { Bytes } from '../../src/common/bytes.js';
import { assertSameValues } from '../support/compare.js';
import { type Command, Connection, stream } from '../support/connection.js';
import { cpuMicroseconds, stolenSeconds } from '../support/machine.js';
import type { Report } from '../support/report.js';
import { startSingle } from '../support/upstream.js';
import { prepareLoad, type Request } from './open-loop.js';
import { type Profile, startProfile } from './profile.js';
import { open, type Stand } from './stand.js';

const CHECKED_KEYS = 500;
const SAMPLED_KEYS = 1000;

export interface Trial {
  name: string;
  stand: Stand;
  /** The warm-up and then the measured load. */
  requests: Request[];
  warmUpMs: number;
}

/** CPU is in microseconds a command, and latency in milliseconds. */
export interface Measurement {
  redisCpu: number;
  proxyCpu?: number;
  p50: number;
  p99: number;
  /** At the start of the measured load, and at its end. */
  bytes: [number, number];
  /** The share of the keys that are packed at the end. */
  packed: number;
  /** The share of the time for which the host ran another machine. */
  stolen: number;
  profile?: Profile;
}

/** Gives the writes of some keys to a plain Redis too, and fails unless both then hold the same. */
async function assertWritesKept(port: number, { stand, requests }: Trial): Promise<void> {
  const writes = requests.filter(({ isWrite }) => isWrite).map(({ command }) => command);
  const keys = new Set<Bytes>(thinned(writes, CHECKED_KEYS).map(([, key]) => key));
  const ofKeys = (commands: Command[]): Command[] => commands.filter(([, key]) => keys.has(key));
  const creations = ofKeys(stand.plan.creations);
  const oracle = await startSingle();
  await stream(
    oracle.port,
    [...creations, ...ofKeys(writes)].map((command) => [command]),
  );
  await assertSameValues(oracle.port, port, keys).finally(oracle.stop);
}

async function packedShare({ upstream, plan }: Stand): Promise<number> {
  const keys = thinned(plan.creations, SAMPLED_KEYS).map(([, key]) => key);
  const plain = await Promise.all(
    upstream.primaries.map(({ port, owns }) =>
      Connection.use(port, (connection) =>
        connection.pipeline([['PING'], ...keys.filter(owns).map((key) => ['EXISTS', key])]),
      ),
    ),
  );
  return 1 - sumOf(plain.flat(), (reply) => Number(reply === 1)) / keys.length;
}

/** Gets ready, and returns the function that runs the trial and stops its servers. */
async function prepare(trial: Trial, options: Options): Promise<() => Promise<Measurement>> {
  const { stand, requests, warmUpMs } = trial;
  const { doors, proxy } = await open(stand, !options.together);
  const start = await prepareLoad(doors, requests);
  const first = requests.findIndex(({ dueMs }) => dueMs >= warmUpMs);
  const served = requests.length - first;
  const isShardlet = stand.plan.through === 'shardlet';
  const groups = [stand.upstream.primaries.map(({ pid }) => pid), proxy ? [proxy.pid] : []];

  return async () => {
    const load = start();
    const begin = async () => {
      await load.reaches(warmUpMs);
      const [cpu, stolen, at] = [groups.map(cpuMicroseconds), stolenSeconds(), performance.now()];
      const bytes = await stand.bytes();
      const endProfile = options.profile && isShardlet ? await startProfile(stand.upstream) : undefined;
      return { cpu, stolen, at, bytes, endProfile };
    };
    const [before, all] = await Promise.all([begin(), load.latencies]);
    const [redisCpu, proxyCpu] = groups.map((pids, at) => (cpuMicroseconds(pids) - before.cpu[at]) / served);
    const stolen = (stolenSeconds() - before.stolen) / ((performance.now() - before.at) / 1000);
    const latencies = all.slice(first).sort();
    const [p50, p99] = [0.5, 0.99].map((share) => latencies[Math.floor(served * share)]);
    const profile = await before.endProfile?.(served);
    const bytes: [number, number] = [before.bytes, await stand.bytes()];
    const packed = isShardlet ? await packedShare(stand) : 0;
    if (isShardlet) await assertWritesKept(doors[0].port, trial);
    await proxy?.stop();
    await stand.upstream.stop();
    return { redisCpu, proxyCpu: proxy && proxyCpu, p50, p99, bytes, packed, stolen, profile };
  };
}

interface Options {
  together?: boolean;
  profile?: boolean;
}

/** Runs the trials one after another, or all at once. */
export async function measure(trials: Trial[], options: Options): Promise<Measurement[]> {
  if (options.together) {
    const runs = await Promise.all(trials.map((trial) => prepare(trial, options)));
    return Promise.all(runs.map((run) => run()));
  }
  const measurements: Measurement[] = [];
  for (const trial of trials) measurements.push(await (await prepare(trial, options))());
  return measurements;
}

export function reportProfiles(report: Report, trials: Trial[], measurements: Measurement[]): void {
  for (const [at, { profile }] of measurements.entries()) {
    if (!profile) continue;
    const { name } = trials[at];
    report.table(
      `${name}: by command, with those that a function or EXEC runs also in its time`,
      profile.commands,
    );
    report.table(`${name}: by call of the engine`, profile.engineCalls);
  }
}
