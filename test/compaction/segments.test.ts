// The life of a big list or sorted set under the default settings: how it gets segments, and how it loses them.
import { describe, expect, test } from 'vitest';
import { compact } from '../../dist/compaction/compact.js';
import { unpaced } from '../../dist/maintenance/pace.js';
import { lines, ownClient } from '../faults/fixtures.js';
import { ask, runTool, times } from '../faults/helpers.js';
import { callsOf, metricsOf } from '../support/figures.js';
import { asMember, expectSound, FAR_FUTURE } from '../support/maintenance.js';
import { physicalKeys, storedBytes } from '../support/physical.js';
import { expectTool } from '../support/scenarios.js';
import { expectSegments, job, SEQUENCES } from '../support/sequences.js';
import { freePort, HOST } from '../support/servers.js';
import { untilPacked, useStack, withStack } from '../support/stack.js';
import type { Command, WireClient } from '../support/wire.js';

const SIZE = 6000;
const TIED = process.env.SHARDLET_FULL_SIZE ? 1_000_000 : 20_000;

/** Of each type, a key that lasts and one that expires. */
const KEYS = SEQUENCES.flatMap(({ type }) => [`ns:${type}`, `ns:brief-${type}`]);
const DATA: Command[] = SEQUENCES.flatMap(({ type, add }) => [
  add(`ns:${type}`, 0, SIZE),
  add(`ns:brief-${type}`, 0, SIZE),
  ['PEXPIREAT', `ns:brief-${type}`, FAR_FUTURE],
]);
const prepare = (redis: WireClient) => redis.pipeline(DATA);

async function isAllCut(client: WireClient, key: string): Promise<boolean> {
  return / in segments, 0 plain/.test(await client.call<string>('SHARDLET', 'EXPLAIN', key));
}

test('compact cuts them, every tool knows them, and eject gives them back', async () => {
  const http = await freePort();
  await withStack({ prepare, proxies: 1, config: { http: `${HOST}:${http}` } }, async (stack) => {
    const { direct, reference, proxies } = stack;
    const twin = await stack.twin();
    await stack.compact();
    await expectSegments(direct, ...KEYS);
    const [bytes, plainBytes] = [await storedBytes(direct), await storedBytes(reference)];
    expect(bytes).toBeLessThan(plainBytes / 4);

    for (const { type } of SEQUENCES)
      expect(await twin.subject.call('SHARDLET', 'EXPLAIN', `ns:${type}`)).toContain(
        `type: ${type}\nform: a big key, in segments\ncoding: trained\nentries: 6,000 in segments, 0 plain`,
      );
    const [status] = JSON.parse(
      await expectTool('status', '--upstream', stack.redis.url, '--json'),
    ).namespaces;
    expect(status).toMatchObject({ entries: 4 * SIZE, collections: 4 });
    for (const { type } of SEQUENCES) expect(status.keys).toContainEqual({ type, packed: 2, plain: 0 });
    expect(Math.abs(status.bytes / bytes - 1)).toBeLessThan(0.2);
    expect(Math.abs(status.plainBytes / plainBytes - 1)).toBeLessThan(0.2);
    const metric = async (name: string) => (await metricsOf(http))(name);
    await expect.poll(() => metric('namespace_entries{namespace="ns:\\*"}')).toBe(4 * SIZE);
    for (const { type } of SEQUENCES)
      expect(await metric(`namespace_keys{namespace="ns:\\*",type="${type}",form="packed"}`)).toBe(2);
    expect(await (await fetch(`http://${HOST}:${http}/`)).text()).toContain('24,000');
    await runTool('verify', proxies[0].configFile);
    await twin.checkDatabase();

    await proxies[0].stop();
    await runTool('eject', proxies[0].configFile, 'ns:*');
    expect(await physicalKeys(direct)).toEqual([]);
    const contents = [['DEBUG', 'DIGEST'], ...KEYS.map((key) => ['PEXPIRETIME', key])];
    expect(await direct.callAll(contents)).toEqual(await reference.callAll(contents));
  });
});

test('serve cuts those that it finds, and those that grow while clients use them', async () => {
  await withStack({ prepare, config: { backgroundCompaction: true } }, async (stack) => {
    const [producer, consumer] = [await stack.twin(0), await stack.twin(1)];
    const growing = SEQUENCES.map(({ type }) => `ns:growing-${type}`);
    let added = 0;
    await expect
      .poll(async () => {
        const count = added < SIZE ? 1000 : 2;
        for (const [at, { add, wait }] of SEQUENCES.entries()) {
          await producer.check(add(growing[at], added, count));
          await consumer.check(wait(growing[at]));
        }
        added += count;
        const areCut = await Promise.all([...KEYS, ...growing].map((key) => isAllCut(producer.subject, key)));
        return [...KEYS, ...growing].filter((_, at) => !areCut[at]);
      })
      .toEqual([]);
    await consumer.checkDatabase();
    await expectSound(stack.redis.url);
  });
});

describe('with segments', () => {
  const stack = useStack({ proxies: 1 });
  const KEY = 'ns:big';

  async function packed(...writes: Command[]) {
    const twin = await stack.twin();
    await twin.check(...writes);
    await untilPacked(stack, [KEY]);
    return twin;
  }

  test.for(SEQUENCES)('a $type that has become small is plain again', async ({ type, add, take }) => {
    const twin = await packed(add(KEY, 0, SIZE), ['PEXPIREAT', KEY, FAR_FUTURE]);
    await twin.check(take(KEY, SIZE - 500));
    await expectSegments(stack.direct, KEY);
    await twin.check(take(KEY, 490));
    expect(await stack.direct.call('TYPE', KEY)).toBe(type);
    await twin.checkDatabase();
    await expect.poll(() => stack.direct.call('KEYS', '\xffsl:*[gm][0-9]*')).toEqual([]);
  });

  test.for(SEQUENCES)(
    'a $type that a command needs whole is unpacked in slices, and stays plain',
    async ({ type, add, readWhole }) => {
      const twin = await packed(add(KEY, 0, SIZE));
      const callsBefore = await callsOf(stack.direct, 'fcall');
      await twin.check(readWhole(KEY));
      expect((await callsOf(stack.direct, 'fcall')) - callsBefore).toBeGreaterThan(20);
      expect(await stack.direct.call('TYPE', KEY)).toBe(type);

      await twin.check(add('ns:other', 0, SIZE));
      await stack.dropPins();
      await asMember(stack.redis.url, ['ns:*'], (member) =>
        compact(member, { background: true, pace: unpaced, onProgress() {} }),
      );
      await expectSegments(stack.direct, 'ns:other');
      expect(await stack.direct.call('TYPE', KEY)).toBe(type);
      await twin.checkKeys([KEY]);
    },
  );

  test('a geo search has its key unpacked', async () => {
    const places = times(3000, (at) => [at / 100, (at % 50) / 10, `place${at}`]);
    const twin = await packed(['GEOADD', KEY, ...places.flat()]);
    await twin.check(...lines(`GEOSEARCH ${KEY} FROMMEMBER place700 BYRADIUS 60 km ASC WITHDIST`));
    expect(await stack.direct.call('TYPE', KEY)).toBe('zset');
  });

  test('a capped log and a reliable queue stay packed', async () => {
    const twin = await packed(SEQUENCES[0].add(KEY, 0, SIZE));
    const logging = (id: number): Command[] => [
      ['LPUSH', KEY, job(SIZE + id)],
      ['LTRIM', KEY, 0, SIZE - 1],
    ];
    await twin.check(...times(300, logging).flat());
    for (let round = 0; round < 150; round++) {
      const [taken] = await twin.check(['BLMOVE', KEY, 'ns:working', 'RIGHT', 'LEFT', 0]);
      await twin.check(['LREM', 'ns:working', 1, String(taken)]);
    }
    await expectSegments(stack.direct, KEY);
    await twin.checkDatabase();
  });

  test(`${TIED} members with one score take as few calls as any`, { timeout: 900_000 }, async () => {
    const member = (at: number) => `player:${(at * 7919) % TIED}`;
    const load = (key: string, scoreOf: (at: number) => number) =>
      times(TIED / 1000, (block): Command => {
        const numbers = times(1000, (at) => 1000 * block + at);
        return ['ZADD', key, ...numbers.flatMap((at) => [scoreOf(at), member(at)])];
      });
    for (const { port } of [stack.redis, stack.oracle])
      await ask(port, [...load('ns:tied', () => 7), ...load('ns:spread', (at) => at)]);
    await stack.compact();
    const [twin, direct] = [await stack.twin(), await ownClient(stack.redis.port)];

    async function callsFor(key: string, score: number): Promise<number> {
      const before = await callsOf(direct, 'z\\w+|get|getrange|hget');
      for (const at of times(20, (step) => (step * TIED) / 20 + 13))
        await twin.check(
          ...lines(`ZRANK ${key} ${member(at)}; ZRANGE ${key} ${at} ${at + 9}; ZREM ${key} ${member(at)}
            ZADD ${key} ${score} ${member(at)}!; ZCOUNT ${key} ${score} ${score}; ZPOPMAX ${key}
            ZRANGEBYSCORE ${key} ${score} +inf LIMIT ${at} 3`),
        );
      await expectSegments(direct, key);
      return (await callsOf(direct, 'z\\w+|get|getrange|hget')) - before;
    }
    expect(await callsFor('ns:tied', 7)).toBeLessThan(2 * (await callsFor('ns:spread', 7)));
    await twin.check(
      ...lines('ZLEXCOUNT ns:tied [player:2 (player:7; ZRANGEBYLEX ns:tied (player:5 + LIMIT 9 9'),
    );
  });
});
