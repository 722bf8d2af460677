// Keys that keep coming back stay plain. The pins are real, and their clock is the test's.

import slotOf from 'cluster-key-slot';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Backlog } from '../../dist/links/backlog.js';
import { callPins } from '../../dist/links/pins/calls.js';
import { MAX_LONG_PINS } from '../../dist/links/pins/generations.js';
import { Pins } from '../../dist/links/pins/pins.js';
import { familyOf, Stays } from '../../dist/links/pins/stays.js';
import { startUsing, stopUsing, Ticket } from '../../dist/links/pins/ticket.js';
import { Frame } from '../../dist/resp/frame.js';
import { ownClient, ownMember, ownRedis } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { pack } from '../support/maintenance.js';
import { bigHash, numbered } from '../support/samples.js';
import { keysOn, started } from '../support/scenarios.js';

async function start() {
  const redis = await ownRedis();
  const [member, direct] = [await ownMember(redis.url), await ownClient(redis.port)];
  await member.join(['user:*']);
  onTestFinished(() => member.leave());
  const [[engine], [namespace]] = [member.engines, member.served];
  const backlog = new Backlog(engine);
  backlog.onDue = () => {};
  let now = 0;
  const pins = new Pins(engine, member.codings, backlog, () => now);
  member.on('view', () => pins.noteView());
  const [pinCalls, releases] = [vi.spyOn(engine, 'pin'), vi.spyOn(engine, 'release')];

  const find = (key: string, writes: boolean, runsPacked = false) =>
    pins.find(
      0,
      new Frame(Buffer.from(key), 0, key.length, 1, [0, key.length]),
      0,
      runsPacked ? namespace : undefined,
      1,
      writes,
    );

  let awaited = 0;
  /** Waits until no call is under way. One may lead to another. */
  async function settle() {
    for (let before = -1; before !== awaited; ) {
      before = awaited;
      await new Promise(setImmediate);
      const calls = [...pinCalls.mock.results, ...releases.mock.results];
      awaited = calls.length;
      await Promise.all(calls.map(({ value }) => value));
    }
  }

  return {
    direct,
    engine,
    backlog,
    pins,
    namespace,
    find,
    renewedKeys: () =>
      pinCalls.mock.calls.flatMap(([name, { keys }]) => (name === 'entry.pins.renew' ? keys : [])).length,
    /** Does what a write such as HSET does. Returns how many of the keys had to wait for a pin. */
    async write(keys: string[]) {
      const lacking = keys.filter((key) => !find(key, true));
      await Promise.all(lacking.map((key) => pins.take(0, [key, namespace], 'small', true).pending));
      for (const key of lacking) expect(find(key, true)).toBeDefined();
      return lacking.length;
    },
    async pass(seconds: number) {
      for (const end = now + 1000 * seconds; now < end; await settle()) {
        now += 250;
        pins.tick();
      }
    },
    /** How many of the keys the engine would not let anyone pack. */
    async pinned(keys: string[]) {
      return (await engine.call('maintenance.packing.read', { keys, idleSeconds: 0, leastTtlMs: 0 })).busy;
    },
  };
}

const KEYS = numbered('user:', 100);

/** Keys that have come back after a minute, and so have the longest stay. */
async function startStaying() {
  const rig = await start();
  await rig.write(KEYS);
  await rig.pass(60);
  await rig.write(KEYS);
  await rig.pass(10);
  expect(await rig.pinned(KEYS)).toBe(KEYS.length);
  return rig;
}

test.for([5, 20, 60])(
  'keys that are written every %i seconds need no pin after their second',
  async (period) => {
    const { write, pass, pinned, renewedKeys, backlog, pins } = await start();
    const waits = [];
    for (let round = 0; round < 10; round++) {
      waits.push(await write(KEYS));
      await pass(period);
    }
    expect(waits).toEqual([100, 100, 0, 0, 0, 0, 0, 0, 0, 0]);
    expect(renewedKeys()).toBeLessThanOrEqual(11 * KEYS.length);
    expect(await pinned(KEYS)).toBe(KEYS.length);
    await pass(190 - period);
    expect([await pinned(KEYS), pins.stayingKeys, backlog.size, backlog.pinnedBytes]).toEqual([0, 0, 100, 0]);
  },
);

test('a new key stays only if its family comes back, and then for under a minute however it is read', async () => {
  const { write, pass, pinned, find } = await start();
  const [jobs, logs] = [numbered('user:job:', 100), numbered('user:log:', 100)];
  await write([...jobs, ...logs]);
  await pass(12);
  await write(jobs);
  const [job, log] = [['user:job:100:new'], ['user:log:100:new']];
  await write([...job, ...log]);
  await pass(5);
  expect([await pinned(job), await pinned(log)]).toEqual([1, 0]);
  for (let round = 0; round < 4; round++) {
    find(job[0], false);
    await pass(10);
  }
  expect(await pinned(job)).toBe(0);
});

test('a key that the engine writes gets a pin once it has come back, unless writes come in bulk', async () => {
  const { pass, pinned, find } = await start();
  const pinnedAfter = async (keys: string[]) => {
    for (const key of keys) find(key, true, true);
    await pass(20);
    return pinned(keys.slice(0, 100));
  };
  expect([await pinnedAfter(KEYS), await pinnedAfter(KEYS)]).toEqual([0, 100]);
  const bulk = numbered('user:bulk:', 5000);
  expect([await pinnedAfter(bulk), await pinnedAfter(bulk)]).toEqual([0, 0]);
});

test('near maxmemory every stay ends, and none begins', async () => {
  const { write, pass, pinned, direct, engine } = await startStaying();
  await direct.call('SETRANGE', 'ballast', 20 * 2 ** 20, 'x');
  await engine.sync();
  await direct.call('CONFIG', 'SET', 'maxmemory', Math.round(engine.view.usedMemory / 0.85));
  await engine.sync();
  await pass(0.5);
  expect(await pinned(KEYS)).toBe(0);
  await write(KEYS);
  await pass(5);
  expect(await pinned(KEYS)).toBe(0);
});

test('every stay ends when a member asks for the pins', async () => {
  const { pinned, engine } = await startStaying();
  await engine.dropPins();
  await expect.poll(() => pinned(KEYS)).toBe(0);
});

test('a command that is under way keeps a pin beyond its stay', async () => {
  const { pass, pinned, pins, find } = await startStaying();
  const { live } = pins;
  startUsing(live);
  await pass(190);
  expect([find(KEYS[0], false), await pinned(KEYS)]).toEqual([undefined, KEYS.length]);
  stopUsing(live);
  await pass(0.25);
  expect(await pinned(KEYS)).toBe(0);
});

test('a key that grows big during its stay loses its plain pin, and the others keep theirs', async () => {
  const { write, pass, pins, direct, engine, namespace } = await startStaying();
  const [key, ...others] = KEYS;
  await direct.call(...bigHash(key));
  await pins.take(0, [key, namespace], 'big', true).pending;
  const isPinnedPlain = async () =>
    (await engine.call('maintenance.adopt.scan', { cursor: '0', mostBytes: 0 })).big[0].pinned === true;
  expect(await isPinnedPlain()).toBe(true);
  await pass(1);
  expect([await isPinnedPlain(), await write(others)]).toEqual([false, 0]);
});

test('only so many keys stay, and they are not pushed out by more', async () => {
  const { write, pass, pins } = await start();
  const keys = numbered('user:', MAX_LONG_PINS + 10_000);
  await write(keys);
  await pass(60);
  await write(keys);
  await pass(45);
  expect([pins.stayingKeys, await write(keys)]).toEqual([MAX_LONG_PINS, 10_000]);
});

test('families are told apart by the words before an id', () => {
  const family = (key: string, prefix = '') => familyOf(Buffer.from(key), 0, key.length, prefix.length);
  expect(family('job:mail:17:log')).toBe(family('job:mail:abc4'));
  expect(family('job:mail:17')).not.toBe(family('job:sms:17'));
  expect(family('v1-17', 'v1-')).not.toBe(family('v2-17', 'v2-'));
});

test('a key that was away for over three minutes starts anew', () => {
  const stays = new Stays();
  expect([1, 2, 12, 112, 293].map((second) => stays.noteWrite(7, 0, second))).toEqual([0, 0, 30, 180, 0]);
});

test('on a Cluster a renewal finds the keys that were packed while their slot was elsewhere', async () => {
  const cluster = await started(startCluster());
  const direct = await ownClient((await cluster.ownerOf(slotOf('a'))).port);
  const keys = ['user:{a}small', 'user:{a}big', 'user:{a}plain'];
  await direct.callAll([['SET', keys[0], 'text '.repeat(1000)], bigHash(keys[1], 1000)]);
  await pack(cluster.url, ['user:*']);
  expect(await keysOn(cluster.primaries)).not.toContain(keys[0]);
  await direct.call('SET', keys[2], 'text');

  const member = await ownMember(cluster.url);
  await member.join(['user:*']);
  onTestFinished(() => member.leave());
  const engine = member.engineOf(member.topology.ownerOf(slotOf('a')));
  const ticket = new Ticket(1, engine.view.session);
  const request = { ticket, db: 0, mode: 'renew', namespace: member.served[0], writes: false };
  const outcomes = [];
  await callPins(engine, member.codings, request, keys, (index, outcome) => {
    outcomes[index] = outcome;
  });
  expect(outcomes).toEqual(['plain', 'big', 'plain']);
  expect(await direct.call('GET', keys[0])).toBe('text '.repeat(1000));
});
