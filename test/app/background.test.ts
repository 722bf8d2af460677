// Background work keeps to its share of Redis's time, and out of the thread that serves clients.

import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { type Job, Runner } from '../../dist/app/background/runner.js';
import { ownClient, ownMember, ownProxy, ownRedis, quiet } from '../faults/fixtures.js';
import { document } from '../support/documents.js';
import { metricsOf } from '../support/figures.js';
import { asMember } from '../support/maintenance.js';
import { packedAmong } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { freePort } from '../support/servers.js';

const STEP_MS = 5;

/** A member with jobs that never end. Each of their steps says that it took 5 ms, and takes next to none. */
async function startWorking(url: string, percent: () => number, isPressing = false) {
  const member = await ownMember(url);
  await member.join([]);
  const [engine] = member.engines;
  const done = { ms: 0 };
  const jobs = ['one', 'other'].map(
    (name): Job => ({
      name,
      engine,
      everyMs: 50,
      isDue: () => true,
      isPressing: () => isPressing,
      async run({ pace }) {
        for (; ; await sleep(1)) {
          engine.meter.ms += STEP_MS;
          await pace();
          done.ms += STEP_MS;
        }
      },
    }),
  );
  const runner = new Runner(
    () => jobs,
    () => [engine],
    percent,
    quiet,
  );
  onTestFinished(() => runner.stop().then(() => member.leave()));
  return { runner, done };
}

test('the jobs of all proxies keep to one share, which can change while they run', async () => {
  const { url } = await ownRedis();
  let percent = 25;
  const members = await Promise.all([0, 1].map(() => startWorking(url, () => percent)));
  /** A slow machine can only lower the result. Four steps may be under way at the start, and a little time saved up. */
  async function shareOf(workMs: number) {
    const doneMs = () => members[0].done.ms + members[1].done.ms;
    const [startedAt, before] = [performance.now(), doneMs()];
    for (const { runner } of members) runner.start();
    await expect.poll(doneMs).toBeGreaterThan(before + workMs);
    return (doneMs() - before - 5 * STEP_MS) / (performance.now() - startedAt);
  }
  expect(await shareOf(200)).toBeLessThanOrEqual(0.25);
  percent = 10;
  expect(await shareOf(100)).toBeLessThanOrEqual(0.1);
});

test('a job that clients wait for does not rest, however much the others owe', async () => {
  const { url } = await ownRedis();
  const { runner, done } = await startWorking(url, () => 1, true);
  await asMember(url, [], ({ engines }) =>
    engines[0].call('entry.share.spend', { microseconds: 1e6, percent: 1 }),
  );
  runner.start();
  // At one percent, this much would take over three minutes.
  await expect.poll(() => done.ms).toBeGreaterThan(2000);
});

test('a thread of its own packs idle keys, leaves those that come back, and goes with its proxy', async () => {
  const [redis, http] = [await ownRedis('--slowlog-log-slower-than', '0'), await freePort()];
  const proxy = await ownProxy(redis.url, { http });
  const [client, direct] = [await ownClient(proxy.port), await ownClient(redis.port)];
  await direct.call('CONFIG', 'SET', 'slowlog-max-len', 100_000);
  const metric = async (name: string) => (await metricsOf(http))(name);
  const keys = numbered('user:', 200);
  const write = (some: string[]) =>
    client.pipeline(some.map((key, id) => ['HSET', key, 'doc', document(id)]));
  await write(keys);
  await expect.poll(() => packedAmong(direct, keys)).toEqual(keys);
  await expect.poll(() => metric('packed_keys_total')).toBe(keys.length);
  await write(keys.slice(0, 10));
  await expect.poll(() => metric('staying_keys')).toBe(10);
  expect(await metric('background_seconds_total')).toBeGreaterThan(0);

  const log = await direct.call<[id: number, at: number, us: number, words: string[]][]>(
    'SLOWLOG',
    'GET',
    -1,
  );
  const callers = (name: string) => [
    ...new Set(log.flatMap(([, , , words]) => (words[4] === name ? [words[3]] : []))),
  ];
  const [packers, pinners] = [callers('maintenance.packing.swap'), callers('entry.pins.renew')];
  expect([packers.length, pinners.length]).toEqual([1, 1]);
  expect(packers).not.toEqual(pinners);

  await proxy.stop();
  expect(await asMember(redis.url, [], async ({ engines }) => engines[0].view.others)).toEqual([]);
});

test('the thread of a proxy with nothing to pack connects early, while Redis still lets it', async () => {
  const redis = await ownRedis();
  // Only one of them compacts.
  await Promise.all([ownProxy(redis.url), ownProxy(redis.url)]);
  const observer = await ownMember(redis.url);
  await observer.join([]);
  await expect.poll(() => observer.engines[0].view.others.length).toBe(4);
});
