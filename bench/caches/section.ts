// Get, and set on a miss, with five times more data than fits.
import { type Bytes, bytesOfText } from '../../src/common/bytes.js';
import { Failure } from '../../src/common/failure.js';
import { sessions } from '../applications/workloads.js';
import { type Command, Connection, generate, stream } from '../support/connection.js';
import { random, randomBytes, randomUnit, ZIPF_EXPONENT, zipf } from '../support/data.js';
import { paced } from '../support/load.js';
import {
  against,
  figure,
  megabytes,
  percent,
  progress,
  type Report,
  type Row,
  TOLERATED_LOSS,
} from '../support/report.js';
import { type Section, type Settings, scaled } from '../support/section.js';
import { settledMemory, startSingle, throughShardlet } from '../support/upstream.js';

const KEYS = 80_000;
/** With fewer, an empty Redis would take most of `maxmemory`. */
const MIN_KEYS = 30_000;
const DATA_OVER_MAXMEMORY = 5;
/** Eviction and packing go by the clock, so the traffic has a fixed rate: 5,000 requests a second. */
const BATCH = { requests: 50, everyMs: 10 };
/** The first half is not counted. */
const BATCHES = 3200;
/** Shifting traffic has other busy keys in each. */
const PHASES = 4;

const POLICIES = ['allkeys-lru', 'allkeys-lfu', 'volatile-lru', 'volatile-ttl'];
/**
 * One value in `randomEvery` is random. Packed, the compressible values all fit, while the mixed ones compete for room.
 * `missed` has the target for each policy, in percent of the requests.
 */
const KINDS: Record<string, { randomEvery: number; missed: Record<string, number[]> }> = {
  compressible: {
    randomEvery: Infinity,
    missed: { steady: [0.1, 0.1, 0.1, 0.1], shifting: [0.1, 0.1, 0.1, 0.1] },
  },
  mixed: { randomEvery: 4, missed: { steady: [7.1, 9.5, 8, 7.8], shifting: [16.9, 18.5, 20.4, 19] } },
  random: {
    randomEvery: 1,
    missed: { steady: [21.6, 21.4, 22.3, 25.4], shifting: [28.7, 33.1, 29.1, 29.4] },
  },
};
const GROUPS = Object.keys(KINDS).flatMap((values) =>
  ['steady', 'shifting'].map((traffic) => ({ values, traffic })),
);

interface Cache {
  policy: string;
  maxmemory: number;
  values: Bytes[];
  batches: number;
  shifts: boolean;
}

/** Ids are scattered, so that busy keys are not neighbours. */
function keyOf(index: number): Bytes {
  return `cache:${random(index)}`;
}

function setOf({ policy, values }: Pick<Cache, 'policy' | 'values'>, index: number): Command {
  return ['SET', keyOf(index), values[index], ...(policy.startsWith('volatile') ? ['EX', '3600'] : [])];
}

/** Every key, in the order in which a long run of the traffic would last have asked for them. */
function history(keys: number): number[] {
  const ages = [...generate(keys, (rank) => -Math.log(randomUnit(rank, 9)) * (rank + 1) ** ZIPF_EXPONENT)];
  return [...ages.keys()].sort((a, b) => ages[b] - ages[a]);
}

async function missRatio(port: number, cache: Cache): Promise<number> {
  const { values, batches, shifts } = cache;
  await stream(
    port,
    history(values.length).map((index) => [setOf(cache, index)]),
  );
  const rankOf = zipf(values.length);
  let [requests, misses] = [0, 0];
  await Connection.use(port, (connection) =>
    paced(batches, BATCH.everyMs, async (batch) => {
      const shift = shifts
        ? Math.floor((Math.floor((batch * PHASES) / batches) * values.length) / PHASES)
        : 0;
      const asked = [
        ...generate(BATCH.requests, (at) => (rankOf(batch * BATCH.requests + at) + shift) % values.length),
      ];
      const replies = await connection.pipeline(asked.map((index) => ['GET', keyOf(index)]));
      const wrong = asked.find((index, at) => replies[at] !== null && replies[at] !== values[index]);
      if (wrong !== undefined) throw new Failure(`${cache.policy}: a wrong value for ${keyOf(wrong)}`);
      const missed = asked.filter((_, at) => replies[at] === null);
      if (missed.length > 0) await connection.pipeline(missed.map((index) => setOf(cache, index)));
      if (batch < batches / 2) return;
      requests += asked.length;
      misses += missed.length;
    }),
  );
  return misses / requests;
}

async function compare(cache: Cache): Promise<[plain: number, shardlet: number]> {
  const args = ['--maxmemory', String(cache.maxmemory), '--maxmemory-policy', cache.policy];
  const [plain, packed] = [await startSingle(args), await startSingle(args)];
  return Promise.all([
    missRatio(plain.port, cache).finally(plain.stop),
    throughShardlet(packed, ['cache:*'], (port) => missRatio(port, cache)).finally(packed.stop),
  ]);
}

async function plainSize(values: Bytes[]): Promise<number> {
  const redis = await startSingle();
  await stream(
    redis.port,
    generate(values.length, (index) => [setOf({ policy: POLICIES[0], values }, index)]),
  );
  return settledMemory(redis).finally(redis.stop);
}

async function run(settings: Settings, report: Report): Promise<void> {
  const texts = sessions(Math.max(MIN_KEYS, scaled(KEYS, settings))).map(bytesOfText);
  const maxmemory = Math.round((await plainSize(texts)) / DATA_OVER_MAXMEMORY);
  const rows: Row[] = [];
  for (const { values: kind, traffic } of GROUPS) {
    const policies = POLICIES.filter((policy) => settings.wants(`${kind}-${traffic}-${policy}`));
    if (policies.length === 0) continue;
    const { randomEvery, missed } = KINDS[kind];
    const values = texts.map((text, index) =>
      (index + 1) % randomEvery ? text : randomBytes(index, text.length),
    );
    const cache = { maxmemory, values, batches: scaled(BATCHES, settings), shifts: traffic === 'shifting' };
    const ratios = await Promise.all(policies.map((policy) => compare({ ...cache, policy })));
    const cells = ratios.map(([plain, shardlet], at) => {
      const shown = `${percent(plain)} to ${percent(shardlet)}`;
      const most = (missed[traffic][POLICIES.indexOf(policies[at])] / 100) * (1 + TOLERATED_LOSS);
      return [`\`${policies[at]}\``, against(shown, shardlet <= most, percent(most))];
    });
    rows.push({ Values: kind, Traffic: traffic, ...Object.fromEntries(cells) });
    progress(`${kind}-${traffic}`);
  }
  report.table('Misses, from plain Redis to Shardlet', rows);
  report.text(
    `${figure(texts.length)} keys, and \`maxmemory\` ${megabytes(maxmemory)}. A quarter of the mixed values are random.`,
  );
}

export const caches: Section = {
  cases: GROUPS.flatMap(({ values, traffic }) => POLICIES.map((policy) => `${values}-${traffic}-${policy}`)),
  run,
};
