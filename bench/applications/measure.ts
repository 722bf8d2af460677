import { sumOf } from '../../src/common/arrays.js';
import { HOST } from '../../test/support/servers.js';
import { ask, encode, generate, stream } from '../support/connection.js';
import { secondsOf } from '../support/load.js';
import { outputOf, residentBytes } from '../support/machine.js';
import {
  analysisOf,
  compact,
  emptied,
  FAST_CRON,
  loadLibrary,
  loadPacked,
  type SingleUpstream,
  settledMemory,
  startSingle,
  throughShardlet,
  type Upstream,
} from '../support/upstream.js';
import { compressedByHand } from './by-hand.js';
import { type KeyFamily, keyCount, patternsOf, readsOf, writeOf, writesOf } from './family.js';

/** In bytes. */
export interface Footprint {
  used: number;
  resident: number;
}

export interface ExistingData {
  plain: Footprint;
  compacted: Footprint;
  /** What `shardlet analyze` expected the data to take. */
  forecast: number;
  pipeSeconds: number;
  compactSeconds: number;
}

/** A purge gives back at once what the allocator would give back within seconds. */
async function purgedResident({ primaries }: Upstream): Promise<number> {
  for (const { port } of primaries) await ask(port, 'MEMORY', 'PURGE');
  return primaries.reduce((sum, { pid }) => sum + residentBytes(pid), 0);
}

/** All of the server's memory, and not just its growth. */
export async function footprintOf(upstream: Upstream): Promise<Footprint> {
  return { used: await settledMemory(upstream), resident: await purgedResident(upstream) };
}

/** Lends a new upstream that has the function library, with a gauge of its growth. */
export async function onNew<U extends Upstream, T>(
  starting: Promise<U>,
  work: (upstream: U, growth: () => Promise<Footprint>) => Promise<T>,
): Promise<T> {
  const upstream = await starting;
  await loadLibrary(upstream);
  const [used, empty] = [await emptied(upstream), await purgedResident(upstream)];
  const growth = async (): Promise<Footprint> => ({
    used: await used(),
    resident: (await purgedResident(upstream)) - empty,
  });
  return work(upstream, growth).finally(upstream.stop);
}

/** Every value and expiry must be right, and there must be no other key. */
export async function readBack(port: number, families: KeyFamily[]): Promise<void> {
  await stream(port, readsOf(families));
  await stream(port, [[['DBSIZE'], keyCount(families)]]);
}

/** Returns the seconds that `redis-cli --pipe` took. */
export function pipe({ port }: SingleUpstream, families: KeyFamily[]): Promise<number> {
  const input = Buffer.concat(
    families.map((family) => encode([...writesOf([family])].map(([command]) => command))),
  );
  return secondsOf(() => outputOf('redis-cli', ['-h', HOST, '-p', String(port), '--pipe'], { input }));
}

/** What `shardlet analyze` expects the keys to take. */
export async function forecastOf(upstream: Upstream): Promise<number> {
  return sumOf((await analysisOf(upstream)).patterns, (one) => one.projectedBytes);
}

/** Loads the data with no proxy, and compacts it. */
export function measureExisting(families: KeyFamily[]): Promise<ExistingData> {
  const namespaces = patternsOf(families);
  return onNew(startSingle(FAST_CRON), async (redis, growth) => {
    const pipeSeconds = await pipe(redis, families);
    const plain = await growth();
    const forecast = await forecastOf(redis);
    const compactSeconds = await secondsOf(() => compact(redis, namespaces));
    const compacted = await growth();
    await throughShardlet(redis, namespaces, (port) => readBack(port, families));
    return { plain, compacted, forecast, pipeSeconds, compactSeconds };
  });
}

/** Loads the data through a proxy, and compacts it. */
export function measureLoaded(
  families: KeyFamily[],
  namespaces = patternsOf(families),
  starting: Promise<Upstream> = startSingle(FAST_CRON),
): Promise<Footprint> {
  return onNew(starting, async (upstream, growth) => {
    await loadPacked(upstream, namespaces, writesOf(families));
    const footprint = await growth();
    await throughShardlet(upstream, namespaces, (port) => readBack(port, families));
    return footprint;
  });
}

export async function measureByHand(family: KeyFamily): Promise<number> {
  const { dictionary, values } = await compressedByHand(family);
  const redis = await startSingle(FAST_CRON);
  const growth = await emptied(redis);
  await stream(
    redis.port,
    generate(values.length, (index) => [writeOf(family, index, values[index])]),
  );
  await ask(redis.port, 'SET', 'dictionary', dictionary);
  return growth().finally(redis.stop);
}
