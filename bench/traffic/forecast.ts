import { Failure } from '../../src/common/failure.js';
import { analysisOf } from '../support/upstream.js';
import { prepareLoad, type Request } from './open-loop.js';
import { open, type Plan, setUp } from './stand.js';

/** Idle times take a while to show the traffic, which must then go on until `analyze` has measured every key. */
export const FORECAST_SECONDS = { before: 28, during: 20 };

/** The microseconds of Redis's CPU that `analyze` expects Shardlet to add to a command, when it meets this load. */
export async function forecastOf(
  plan: Omit<Plan, 'through'>,
  requests: Request[],
  atMs: number,
): Promise<number> {
  const stand = await setUp({ ...plan, through: 'direct' });
  const load = (await prepareLoad((await open(stand, false)).doors, requests))();
  const [{ cpu }] = await Promise.all([
    load.reaches(atMs).then(() => analysisOf(stand.upstream)),
    load.latencies,
  ]);
  await stand.upstream.stop();
  if (!cpu?.isWatched) throw new Failure('analyze saw no traffic');
  return (1e6 * (cpu.projectedCores - cpu.cores)) / cpu.commandsPerSecond;
}
