// Lua has no rollback. So each call of the engine that changes data is tried with one call to Redis after another
// failing, and with each of its commands denied. test/faults/injection/probe.lua does that, and compares what every
// key reads as. Here the calls are brought about, and `verify` judges what the failures and their retries have left.
import slotOf from 'cluster-key-slot';
import { expect, onTestFinished, test } from 'vitest';
import { callFunction } from '../../dist/format/names.js';
import { unpaced } from '../../dist/maintenance/pace.js';
import { sweep } from '../../dist/maintenance/sweep.js';
import { verify } from '../../dist/maintenance/verify.js';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { ANY_MEMBER, buildProbedProgram } from '../faults/injection/rig.js';
import { TINY_SEGMENTS } from '../support/differential/segmented.js';
import { serverAnswers } from '../support/features.js';
import { asMember, digestOf, FAR_FUTURE, LANDS, manifestOf } from '../support/maintenance.js';
import { waitUntil } from '../support/nodes.js';
import { launchServer, run } from '../support/processes.js';
import { bigHash, bigSet, numbered, RECORDS } from '../support/samples.js';
import { freePort, HOST, TINY_SHARDS, writeConfig } from '../support/servers.js';
import type { Command } from '../support/wire.js';

/** With a hash tag, so that a Cluster has all of it in one slot. */
const PATTERN = '{n}*';
const CLUSTER = ['--cluster-enabled', 'yes'];
const program = buildProbedProgram();
const [hasFieldExpiry] = await serverAnswers(['COMMAND', 'INFO', 'HEXPIRE']);

interface Report {
  tried: Record<string, number>;
  problems: string[];
  states: { label: string; keys: string[][] }[];
}

async function startServer(args: string[]) {
  const { url, port } = await ownRedis(...args, '--busy-reply-threshold', '120000');
  const direct = await ownClient(port);
  if (args.includes(CLUSTER[0])) {
    await direct.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16383);
    await waitUntil('the Cluster is up', async () => /state:ok/.test(await direct.call('CLUSTER', 'INFO')));
  }
  return { url, direct };
}

/** Expects that `verify` finds each state sound, once the sweeper has had what is left of deleted keys. */
async function expectSound(
  { url, direct }: Awaited<ReturnType<typeof startServer>>,
  states: Report['states'],
) {
  const found: string[] = [];
  await asMember(url, [PATTERN], async (member) => {
    // A running proxy puts back by itself what has a sound copy.
    const problems = async () =>
      (await verify(member, () => {})).problems.filter(({ code }) => code !== 'mendable');
    for (const { label, keys } of states) {
      await direct.callAll([['FLUSHALL'], ...keys.map((key) => ['RESTORE', ...key, 'ABSTTL'])]);
      if ((await problems()).length === 0) continue;
      await sweep(member, unpaced);
      for (const problem of await problems()) found.push(`${label}: ${JSON.stringify(problem)}`);
    }
  });
  expect(found.slice(0, 20)).toEqual([]);
}

/** A Redis and a proxy with the probed engine. */
async function startProbed(args: string[], data: Command[], env = {}) {
  const [{ url, direct }, judge] = await Promise.all([startServer(args), startServer(args)]);
  await direct.pipeline(data);
  const port = await freePort();
  const config = writeConfig({
    upstream: url,
    namespaces: [PATTERN],
    backgroundCompaction: false,
    listen: `${HOST}:${port}`,
  });
  const proxy = await launchServer(process.execPath, [program, 'serve', '--config', config], /"listening"/, {
    env,
  });
  onTestFinished(async () => void (await proxy.kill()));
  await direct.call('SET', 'probing', 1);
  const engine = (name: string, request: object = {}) =>
    direct.call<string>('FCALL', callFunction('write'), 0, ANY_MEMBER, name, JSON.stringify(request));
  return {
    direct,
    client: await ownClient(port),
    engine,
    /** Has the engine itself run commands, with no pin in its way. */
    async commands(list: Command[]) {
      for (const command of list)
        expect(String(await engine('command', command.map(String))), command.join(' ')).not.toMatch(
          /^-[A-Z]/,
        );
    },
    async compact() {
      const { code, stderr } = await run(process.execPath, [program, 'compact', '--config', config], { env });
      expect(code, stderr).toBe(0);
    },
    async eject(store: object) {
      await engine('maintenance.eject.drain', { ...store, namespace: PATTERN });
    },
    /** Expects that these calls were tried, that no failure changed a key, and that each left sound data. */
    async expectNoHarm(calls: string) {
      const { tried, problems, states }: Report = JSON.parse(await engine('report'));
      await proxy.kill();
      expect(Object.values(problems).slice(0, 20)).toEqual([]);
      const names = Object.keys(tried).map((name) => name.replace(/^(maintenance|entry)\./, ''));
      expect(names).toEqual(expect.arrayContaining(calls.split(/\s+/)));
      await expectSound(judge, Object.values(states));
    },
  };
}

/** Text that no coding shortens much. */
function noise(seed: string, length: number): string {
  return numbered(seed, 4).map(digestOf).join('z').slice(0, length);
}

test.for([
  { upstream: 'one server', args: [], slot: undefined },
  { upstream: 'a Cluster', args: CLUSTER, slot: slotOf(PATTERN) },
])('on $upstream, small keys are packed, rewritten, unpacked and ejected', async ({ args, slot }) => {
  const lists = numbered('{n}list', 9);
  const probed = await startProbed(
    [...args, ...TINY_SHARDS],
    [
      ...RECORDS.map(({ type, create: [name, , ...words] }) => [name, `{n}${type}`, ...words]),
      ...lists.map((key) => ['RPUSH', key, noise(key, 90), noise(`${key}!`, 90)]),
      ...[...lists.slice(4), '{n}zset', '{n}string'].map((key) => ['PEXPIREAT', key, FAR_FUTURE]),
    ],
  );
  await probed.client.call('SHARDLET', 'PACK');
  const strings = numbered('{n}s', 8);
  await probed.commands([
    ...strings.map((key) => ['SET', key, 5]),
    ...strings.map((key) => ['SET', key, 6, 'PXAT', FAR_FUTURE]),
    ...lines(`SET {n}s0 7; INCR {n}s0; EXPIRE {n}s0 5000; EXPIRE {n}list0 5000; SET {n}list1 short
      SET {n}s1 ${noise('chunks', 70)}; SET {n}s1 shorter; SET {n}s2 ${noise('plain', 150)}
      RENAME {n}zset {n}s3; RENAME {n}list8 {n}renamed; PERSIST {n}list7; PERSIST {n}string`),
    ...[...strings.slice(4), ...lists.slice(2, 6)].map((key) => ['DEL', key]),
  ]);
  await probed.client.call('HINCRBY', '{n}hash', 'b', 1);
  await probed.engine('maintenance.relocate.step', { from: '0' });
  await probed.eject({ pattern: PATTERN, slot });
  await probed.expectNoHarm('packing.swap SET EXPIRE RENAME DEL pins.unpacking relocate.step eject.drain');
});

// Only a command that comes through a proxy has the hash with which it can go by its slot's row.
test.for([
  { keys: 'lasting', expiry: [], calls: 'set del' },
  { keys: 'expiring', expiry: ['PXAT', FAR_FUTURE], calls: 'SET EXPIRE del' },
])('on a Cluster, $keys short strings are written by the row of their slot', async ({ expiry, calls }) => {
  const set = (key: string, value: number): Command => ['SET', key, value, ...expiry];
  const { client, expectNoHarm } = await startProbed(
    CLUSTER,
    numbered('{n}s', 8).map((key) => set(key, 1)),
  );
  await client.call('SHARDLET', 'PACK');
  for (const command of [set('{n}s0', 2), set('{n}new', 3), ['EXPIRE', '{n}s1', 5000], ['DEL', '{n}s2']])
    await client.call(...command);
  await expectNoHarm(calls);
});

test('big keys get heads, grow, shrink, are renamed and are unpacked', async () => {
  const { direct, client, commands, expectNoHarm } = await startProbed(TINY_SHARDS, [
    bigHash('{n}hash', 12),
    bigSet('{n}set', 12),
    bigHash('{n}old', 12),
    ['SETBIT', '{n}bits', 40_000, 1],
    ...['{n}hash', '{n}bits', '{n}old'].map((key) => ['PEXPIREAT', key, FAR_FUTURE]),
  ]);
  await commands([
    ...numbered('g', 4).map((field) => ['HSET', '{n}hash', field, 1]),
    ...(hasFieldExpiry ? [['HPEXPIREAT', '{n}hash', FAR_FUTURE, 'FIELDS', 1, 'f5']] : []),
    ...lines(`HSET {n}hash f1 ${'x'.repeat(3000)}; HINCRBYFLOAT {n}hash f2 0.5; HSET {n}hash f3 ${noise('chunks', 70)}
      SADD {n}set text; SADD {n}set more; SMOVE {n}set {n}other 1; SMOVE {n}other {n}set 1
      SADD {n}union old; SUNIONSTORE {n}union {n}set {n}other; RENAME {n}hash {n}moved; HSET {n}old g 1
      SETBIT {n}bits 900000 1; SETBIT {n}bits 700000 1; BITFIELD {n}bits SET u8 16 200; SETBIT {n}new 900000 1`),
    ...numbered('', 12).map((member) => ['SREM', '{n}set', member]),
    ...lines('RENAME {n}moved outside:hash; RENAME {n}bits outside:bits; DEL {n}new'),
  ]);
  const headOfFormat1 = ['RPUSH', '{n}old', await manifestOf(direct, '{n}old')];
  await direct.callAll([
    ['MULTI'],
    ['DEL', '{n}old'],
    headOfFormat1,
    ['PEXPIREAT', '{n}old', FAR_FUTURE],
    ['EXEC'],
  ]);
  await client.call('WATCH', '{n}old');
  await expectNoHarm('HSET SADD SREM SMOVE SUNIONSTORE RENAME SETBIT DEL pins.unpacking');
});

test('a list is cut, coded, changed and unpacked', async () => {
  const { client, commands, expectNoHarm } = await startProbed(
    [],
    [
      ['RPUSH', '{n}list', ...numbered('element', 23)],
      ['RPUSH', '{n}other', ...numbered('other', 7)],
      ['PEXPIREAT', '{n}list', FAR_FUTURE],
    ],
    TINY_SEGMENTS,
  );
  await client.call('SHARDLET', 'PACK');
  await commands(
    lines(`LPUSH {n}list a; RPUSH {n}list b; RPUSH {n}list c; LSET {n}list 5 set; LINSERT {n}list BEFORE element7 in
      LREM {n}list 1 element3; LREM {n}list 1 element5; LPOP {n}list; RPOP {n}list; LTRIM {n}list 1 -2
      RPOP {n}list 5; LTRIM {n}list 0 -5
      LMOVE {n}list {n}other LEFT RIGHT; LMOVE {n}other {n}plain LEFT LEFT; LMOVE {n}list {n}list RIGHT LEFT
      RENAME {n}other outside:list; DEL {n}list`),
  );
  await expectNoHarm('LPUSH RPUSH LSET LINSERT LREM LPOP RPOP LTRIM LMOVE RENAME DEL');
});

test('a sorted set is cut, coded, changed and unpacked', async () => {
  const adding = (key: string, size: number) => [
    'ZADD',
    key,
    ...numbered('m', size).flatMap((member, at) => [at, member]),
  ];
  const { client, commands, expectNoHarm } = await startProbed(
    [],
    [adding('{n}zset', 22), adding('{n}other', 7), ['PEXPIREAT', '{n}other', FAR_FUTURE]],
    TINY_SEGMENTS,
  );
  await client.call('SHARDLET', 'PACK');
  await commands(
    lines(`ZADD {n}zset 4 new; ZADD {n}zset 4.5 m4; ZINCRBY {n}zset 6 m3; ZINCRBY {n}zset -9 m13; ZADD {n}zset -0 m9; ZREM {n}zset m9
      ZREM {n}zset m6; ZREM {n}zset m7; ZREM {n}zset m8; ZPOPMIN {n}zset; ZPOPMAX {n}zset; ZREMRANGEBYRANK {n}zset 3 3
      ZPOPMAX {n}zset 7; RENAME {n}other outside:zset; DEL {n}zset`),
  );
  await expectNoHarm('ZADD ZINCRBY ZREM ZPOPMIN ZPOPMAX ZREMRANGEBYRANK RENAME DEL');
});

test('compaction adopts keys, recodes them, and fills and dissolves sheets', async () => {
  const text = (id: string) => `{"plan": "professional", "active": true, "user": "${id}"}`;
  const texts = numbered('', 140).flatMap((id) => [digestOf(id).slice(0, 8), text(id)]);
  const probed = await startProbed(
    [],
    [
      ['HSET', '{n}texts', ...texts, 'x', 'x'.repeat(70)],
      ...numbered('{n}', 12).map((key, index) => ['SET', key, LANDS[index % 4]]),
      ['SETBIT', '{n}bits', 900_000, 1],
    ],
  );
  await probed.compact();
  const store = { pattern: PATTERN };
  const bytes = `\x06${LANDS[0]}`;
  const table = { id: digestOf(bytes).slice(0, 16), bytes };
  for (const change of [{ table }, { replaces: table.id }]) {
    await probed.engine('maintenance.refine.setTable', { ...store, ...change });
    await probed.engine('maintenance.recode.step', {
      ...store,
      from: 0,
      codes: { [table.id]: { [LANDS[0]]: '\0' } },
    });
  }
  const onSheets = (step: string, request: object = {}) =>
    probed.engine(`maintenance.refine_sheets.${step}`, { ...store, ...request });
  for (const sheet of [0, 1]) {
    await onSheets('add', { layout: { before: '', after: '', digits: 0, kind: 'word', width: 1 } });
    await onSheets('learn', { sheet, words: LANDS.slice(sheet), most: 9 });
    await onSheets('addPages', { sheet, numbers: [0] });
    await onSheets('fill', { from: 0 });
  }
  await probed.commands(lines(`SET {n}1 other; SET {n}2 ${noise('plain', 150)}`));
  await onSheets('dissolve', { sheet: 0, number: 0, from: 0 });
  await onSheets('prune');
  await probed.eject(store);
  await probed.expectNoHarm(`adopt.strings adopt.collection adopt.absorb adopt.bitmap refine.bitmap refine.setTable
    recode.step    refine_sheets.fill refine_sheets.dissolve refine_sheets.prune eject.drain`);
});

test('a user who has just lost +zadd cannot lose a packed sorted set by renaming it', async () => {
  const { url, direct } = await startServer([]);
  await direct.call('ACL', 'SETUSER', 'app', 'on', 'nopass', '~*', '&*', '+@all');
  const { port } = await ownProxy(url);
  const [admin, user] = [await ownClient(port), await ownClient(port)];
  await direct.call('ZADD', 'user:scores', 1, 'a');
  expect(await admin.call('SHARDLET', 'PACK')).toBe(1);
  await user.callAll(lines('AUTH app any; GET user:none'));
  await direct.call('ACL', 'SETUSER', 'app', '-zadd');
  const name =
    (await user.call('RENAME', 'user:scores', 'user:renamed')) === 'OK' ? 'user:renamed' : 'user:scores';
  expect(await admin.call('ZRANGE', name, 0, -1)).toEqual(['a']);
});
