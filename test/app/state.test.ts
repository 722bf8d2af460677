// The page, `shardlet status` and the metrics, side by side.
import { expect, test } from 'vitest';
import { stats } from '../../dist/common/stats.js';
import { compact } from '../../dist/compaction/compact.js';
import { Reporter } from '../../dist/maintenance/reports.js';
import { readStatus } from '../../dist/maintenance/status.js';
import { ownClient, ownProxy, ownRedis, untilBlocked } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { metricsOf } from '../support/figures.js';
import { asMember, editState, pack } from '../support/maintenance.js';
import { bigHash, numbered } from '../support/samples.js';
import { expectTool, started } from '../support/scenarios.js';
import { startSentinelGroup } from '../support/sentinel.js';
import { freePort } from '../support/servers.js';

async function watchedProxy(upstream: string, backgroundCompaction = false) {
  const http = await freePort();
  const proxy = await ownProxy(upstream, { http, backgroundCompaction });
  const read = async (path: string) => (await fetch(`http://127.0.0.1:${http}/${path}`)).text();
  const page = async () =>
    (await read('')).replace(/(<[^>]*>)+/g, ' ').replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code));

  /** Waits for a sentence on the page, and expects it from `status` too, and these metrics to be 1. */
  async function expectEverywhere(sentence: RegExp, ...metrics: string[]) {
    await expect.poll(page).toMatch(sentence);
    await expect.poll(() => expectTool('status', '--upstream', upstream)).toMatch(sentence);
    for (const metric of metrics)
      await expect.poll(() => read('metrics')).toContain(`\nshardlet_${metric} 1\n`);
  }
  return { http, page, expectEverywhere, client: await ownClient(proxy.port) };
}

const users = (count: number) => numbered('user:', count).map((key) => ['HSET', key, 'name', key, 'age', 30]);

const upstreams = {
  'one server': async () => (await ownRedis()).url,
  'a Cluster': async () => (await started(startCluster())).url,
  Sentinel: async () => (await started(startSentinelGroup())).url,
};

test.each(Object.keys(upstreams))('on %s, all three say why keys are plain, and what to do', async (name) => {
  const upstream = await upstreams[name]();
  const [{ page, expectEverywhere }, second] = await Promise.all([
    watchedProxy(upstream),
    ownProxy(upstream, { backgroundCompaction: false }),
  ]);
  await (await ownClient(second.port)).callAll(users(300));
  await expectEverywhere(
    /Plain keys: about 300\. No running proxy packs in the background\. Run shardlet compact/,
    'packing_state{state="off"}',
  );
  expect(await page()).toMatch(/ Ready .*Redis CPU [\d.]+% of a core, [\d.]+% of it Shardlet's/s);

  second.signal('SIGSTOP');
  await expectEverywhere(
    /has fallen silent.* stay plain.* let it go on or end it/,
    'packing_state{state="held"}',
    'notice{kind="silent_proxy",level="warning"}',
  );
  expect(await page()).toContain('Ready, but needs attention');
});

test("all three show another process's failing job, its compaction and its backlog", async () => {
  const { url } = await ownRedis();
  const { expectEverywhere } = await watchedProxy(url);
  await asMember(url, [], async (member) => {
    const failingJobs = [{ job: 'sweep', since: Date.UTC(2020, 0, 1) }];
    const proxy = {
      packs: true,
      backlogKeys: 31_808,
      stayingKeys: 0,
      lagSeconds: 0,
      longestWaitSeconds: 0,
      failingJobs,
    };
    const activity = { proxy, compacting: { phase: 'packing user:secret', done: 10, total: 60 } };
    const reporter = new Reporter(member, () => activity);
    await reporter.send();
    await expectEverywhere(/Compaction is running: packing, 10 of 60\./, 'packing_state{state="compacting"}');
    await expectEverywhere(
      new RegExp(
        `job "sweep" of the proxy on \\S+ \\(process ${process.pid}\\) has been failing since 2020-01-01T00:00:00Z`,
      ),
      'notice{kind="job_failing",level="warning"}',
    );

    const packing = () => reporter.send().then(async () => (await readStatus(member)).packing);
    activity.compacting = undefined;
    expect(await packing()).toMatchObject({
      state: 'waiting',
      text: expect.stringMatching(/once they have been idle: 31,808/),
    });
    proxy.lagSeconds = 70;
    expect(await packing()).toMatchObject({ state: 'behind', text: expect.stringContaining('70 s behind') });
    Object.assign(proxy, { lagSeconds: 0, backlogKeys: 0 });
    expect(await packing()).toMatchObject({ state: 'done' });
  });
});

test('damaged data hides no other figure, and is shown with the job that fails on it but not with its key', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  const sets = (prefix: string) => numbered(prefix, 300).map((key) => ['SADD', key, 1]);
  await direct.callAll([bigHash('user:secret'), ...sets('user:old')]);
  await pack(redis.url, ['user:*']);
  for (const owner of ['user:secret', 'user:*'])
    await direct.call('SET', `\xffsl:${await editState(direct, owner)}a0`, 'no hash');
  await direct.callAll(sets('user:secret'));
  const { page, expectEverywhere } = await watchedProxy(redis.url, true);
  await expectEverywhere(
    /data is damaged.*job "\w+" of the proxy .* has been failing/s,
    'notice{kind="job_failing",level="warning"}',
    'notice{kind="damage",level="warning"}',
  );
  expect(await page()).not.toContain('secret');
});

test('a few keys that were used lately are not given as the reason for many plain ones', async () => {
  const redis = await ownRedis();
  await (await ownClient(redis.port)).callAll(users(300));
  await asMember(redis.url, ['user:*'], async (member) => {
    const proxy = {
      packs: true,
      backlogKeys: 3,
      stayingKeys: 4,
      lagSeconds: 0,
      longestWaitSeconds: 0,
      failingJobs: [],
    };
    await new Reporter(member, () => ({ proxy })).send();
    expect((await readStatus(member)).packing.text).toMatch(/about 300\..*idle: 7\..*compact does so now/);
  });
});

test('the keys that an interrupted compaction has not come to are counted as plain', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  await direct.callAll(users(12_000));
  const [, first] = await direct.call<[string, string[]]>('SCAN', 0, 'COUNT', 2000);
  const { client } = await watchedProxy(redis.url);
  expect(await client.call('SHARDLET', 'PACK', ...first)).toBe(first.length);
  const { plainKeys } = (await asMember(redis.url, [], readStatus)).packing;
  expect(Math.abs(plainKeys / (12_000 - first.length) - 1)).toBeLessThan(0.1);
});

test('short strings count as packed keys, and each phase of packing ends at its total', async () => {
  const redis = await ownRedis();
  const strings = numbered('user:n', 1600).map((key, at) => ['SET', key, at]);
  await (await ownClient(redis.port)).callAll([...strings, ...users(2000)]);
  const phases = new Map();
  const before = stats.packedKeys;
  const onProgress = (phase: string, done: number, total: number) => phases.set(phase, [done, total]);
  await asMember(redis.url, ['user:*'], (member) =>
    compact(member, { background: false, pace: async () => {}, onProgress }),
  );
  expect(stats.packedKeys - before).toBe(3600);
  expect([...phases].filter(([phase]) => phase.startsWith('packing')).map(([, counts]) => counts)).toEqual([
    [1600, 1600],
    [2000, 2000],
  ]);
});

test('a stall shows while it lasts, and a blocked client is not one', async () => {
  const redis = await ownRedis();
  const { http, client, expectEverywhere } = await watchedProxy(redis.url);
  const direct = await ownClient(redis.port);
  const longestWait = async () => (await metricsOf(http))('longest_wait_seconds');
  await direct.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
  const reply = client.call('LPUSH', 'user:list', 1);
  await expectEverywhere(
    /A client has been waiting for a reply for \d+ s/,
    'notice{kind="stall",level="warning"}',
  );
  await direct.call('CLIENT', 'UNPAUSE');
  await reply;

  client.write(['BLPOP', 'other', 0]);
  await untilBlocked(direct);
  await expect.poll(longestWait).toBe(0);
  await direct.call('BLPOP', 'other:none', 1.2);
  expect(await longestWait()).toBe(0);
});

test("Shardlet's share of Redis's CPU is the time of functions, and others' functions are owned up to", async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  const spin = 'for i = 1, 2e7 do end return 1';
  const cpu = async () => (await asMember(redis.url, [], readStatus)).cpu;
  await direct.call('EVAL', spin, 0);
  const before = await cpu();
  await direct.call(
    'FUNCTION',
    'LOAD',
    `#!lua name=own\nredis.register_function('spin', function() ${spin} end)`,
  );
  await direct.callAll(Array(2).fill(['FCALL', 'spin', 0]));
  const after = await cpu();
  expect([before.includesOtherFunctions, after.includesOtherFunctions]).toEqual([false, true]);
  expect(before.cores).toBeGreaterThan(0);
  expect(after.shardletShare).toBeGreaterThan(before.shardletShare);
});
