// Lists and sorted sets in segments of two or three entries, so that nearly every command crosses from one to the next.
// DIFFERENTIAL_SEED and DIFFERENTIAL_COMMANDS are as in differential.test.ts.
import { describe, expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis, untilBlocked } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import type { Family } from '../support/differential/generator.js';
import { NAMESPACES, runDifferential } from '../support/differential/run.js';
import { TINY_SEGMENTS } from '../support/differential/segmented.js';
import { expectSound } from '../support/maintenance.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { untilPacked, useStack, whileRepeating } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

Object.assign(process.env, TINY_SEGMENTS);

const SEED = Number(process.env.DIFFERENTIAL_SEED ?? 1) * 10;
const COMMANDS = Number(process.env.DIFFERENTIAL_COMMANDS ?? 8000);
const OTHER_TYPES: Family[] = ['string', 'hash', 'set'];
const timeout = 180_000 + COMMANDS * 30;

const stack = useStack({ config: { namespaces: NAMESPACES } });

async function countHeads(direct: WireClient, keys: string[]): Promise<number> {
  return (await direct.callAll(keys.map((key) => ['TYPE', key]))).filter((type) => type === 'stream').length;
}

describe('answers as Redis does', { timeout }, () => {
  const common = () => ({
    proxyPorts: stack.proxies.map(({ port }) => port),
    oraclePort: stack.oracle.port,
    hasTinySegments: true,
    without: OTHER_TYPES,
  });

  test.for([2, 3] as const)('in RESP%i, packed between any two commands', async (protocol) => {
    let met = 0;
    const commands = COMMANDS / 12;
    await runDifferential({
      ...common(),
      seed: SEED + protocol,
      commands,
      protocol,
      async beforeEach(next) {
        const words = next.flat().map(String);
        const keys = words.filter((word) => /^ns:(small-(zset|list)|tied)#/.test(word));
        if (keys.length === 0) return;
        await stack.pack(...keys);
        met += await countHeads(stack.direct, keys);
      },
    });
    expect(met, 'keys met in segments').toBeGreaterThan(commands / 5);
    await expectSound(stack.redis.url);
  });

  test('in pipelines, while keys are cut and coded', async () => {
    let met = 0;
    const pack = async () => {
      await stack.pack();
      met += await countHeads(stack.direct, await stack.direct.call<string[]>('KEYS', 'ns:small-*'));
    };
    await whileRepeating(pack, () =>
      runDifferential({
        ...common(),
        seed: SEED,
        commands: COMMANDS / 2,
        protocol: 3,
        afterPhase: (phase) => (phase === 'grow' ? stack.compact() : pack()),
      }),
    );
    expect(met, 'keys met in segments').toBeGreaterThan(20);
    await expectSound(stack.redis.url);
  });

  test('on a Cluster', async () => {
    const [cluster, oracle] = await Promise.all([started(startCluster()), ownRedis()]);
    const { port } = await ownProxy(cluster.url, { namespaces: NAMESPACES, backgroundCompaction: false });
    const admin = await ownClient(port);
    const pack = async () => expect(await admin.call('SHARDLET', 'PACK')).toEqual(expect.any(Number));
    await whileRepeating(pack, () =>
      runDifferential({
        proxyPorts: [port, port],
        oraclePort: oracle.port,
        seed: SEED + 1,
        commands: COMMANDS / 3,
        hasTinySegments: true,
        makeKey: (prefix, name, group) => `${prefix}{${group}}${name}`,
        without: [...OTHER_TYPES, 'database', 'sortPatterns', 'undeclared', 'malformed'],
      }),
    );
    const segments = await Promise.all(cluster.primaries.map(({ admin }) => admin.keys('*sl:{*}*g[0-9]*')));
    expect(segments.flat().length).toBeGreaterThan(10);
  });
});

describe.for([
  {
    type: 'list',
    add: (names: string[]): Command => ['RPUSH', 'ns:queue', ...names],
    pops: lines('BLPOP ns:none ns:queue 0; BLMOVE ns:queue ns:taken RIGHT LEFT 0; BLMPOP 0 1 ns:queue LEFT'),
  },
  {
    type: 'sorted set',
    add: (names: string[]): Command => ['ZADD', 'ns:queue', ...names.flatMap((name, at) => [at, name])],
    pops: lines('BZPOPMIN ns:none ns:queue 0; BZPOPMAX ns:queue 0; BZMPOP 0 1 ns:queue MIN'),
  },
])('blocking pops of a $type', ({ add, pops }) => {
  test('leave it in segments, and once it is empty are served in the order in which they came', async () => {
    const [producer, consumer] = [await stack.twin(0), await stack.twin(1)];
    await producer.check(add(numbered('job', 30)));
    await untilPacked(stack, ['ns:queue']);
    for (let round = 0; round < 5; round++) await consumer.check(...pops);
    expect(await stack.direct.call('TYPE', 'ns:queue')).toBe('stream');
    for (let round = 0; round < 5; round++) await consumer.check(...pops);

    const waiting = [];
    for (const [at, pop] of pops.entries()) {
      const { subject, oracle } = await stack.twin(at % 2);
      waiting.push(Promise.all([subject.call(...pop), oracle.call(...pop)]));
      await Promise.all([untilBlocked(stack.direct, at + 1), untilBlocked(stack.reference, at + 1)]);
    }
    await producer.check(add(numbered('later', 12)));
    for (const [actual, expected] of await Promise.all(waiting)) expect(actual).toEqual(expected);
    await producer.checkLiveKeys();
  });
});

test('a pipeline of pushes serves a blocked client at once, although the key was big a moment ago', async () => {
  const [producer, { subject, oracle }] = [await stack.twin(0), await stack.twin(1)];
  await producer.check(['RPUSH', 'ns:queue', ...numbered('job', 30)]);
  await untilPacked(stack, ['ns:queue']);
  await producer.check(['LPOP', 'ns:queue', 30]);
  const waiting = Promise.all([subject, oracle].map((client) => client.call('BLPOP', 'ns:queue', 0)));
  await Promise.all([untilBlocked(stack.direct, 1), untilBlocked(stack.reference, 1)]);
  await producer.check(...numbered('late', 4).map((job) => ['LPUSH', 'ns:queue', job]), ['LLEN', 'ns:queue']);
  const [actual, expected] = await waiting;
  expect(actual).toEqual(expected);
  await producer.checkLiveKeys();
});
