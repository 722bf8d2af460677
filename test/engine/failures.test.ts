// Lua has no rollback. So each call of the engine that changes data is tried with one call to Redis after another
// failing, and with each of its commands denied. test/faults/injection/probe.lua does that, and compares what every
// key reads as. Here the calls are brought about, and `verify` judges what the failures and their retries have left.
import { expect, onTestFinished, test } from 'vitest';
import { callFunction } from '../../dist/format/names.js';
import { unpaced } from '../../dist/maintenance/pace.js';
import { sweep } from '../../dist/maintenance/sweep.js';
import { verify } from '../../dist/maintenance/verify.js';
import { lines, ownClient, ownRedis } from '../faults/fixtures.js';
import { ANY_MEMBER, buildProbedProgram } from '../faults/injection/rig.js';
import { asMember, digestOf, FAR_FUTURE, LANDS, manifestOf } from '../support/maintenance.js';
import { launchServer, run } from '../support/processes.js';
import { bigHash, bigSet, numbered, RECORDS } from '../support/samples.js';
import { freePort, HOST, TINY_SHARDS, writeConfig } from '../support/servers.js';
import type { Command, WireClient } from '../support/wire.js';

const REPORTS_DB = 9;
const program = buildProbedProgram();

/** A Redis and a proxy with the probed engine. */
async function startProbed(args: string[], data: Command[]) {
  const redis = await ownRedis(...args, '--busy-reply-threshold', '120000');
  const direct = await ownClient(redis.port);
  await direct.pipeline(data);
  const port = await freePort();
  const settings = { upstream: redis.url, namespaces: ['ns:*'], backgroundCompaction: false };
  const config = writeConfig({ ...settings, listen: `${HOST}:${port}` });
  const proxy = await launchServer(process.execPath, [program, 'serve', '--config', config], /"listening"/);
  onTestFinished(async () => void (await proxy.kill()));
  const client = await ownClient(port);
  await client.call('SHARDLET', 'PACK', 'ns:none');
  await direct.call('SET', 'probing', 1);
  const engine = (name: string, request: object) =>
    direct.call('FCALL', callFunction('write'), 0, ANY_MEMBER, name, JSON.stringify(request));
  return {
    direct,
    client,
    engine,
    /** Has the engine itself run commands, with no pin in its way. */
    async commands(list: Command[]) {
      for (const command of list) await engine('command', command.map(String));
    },
    async tool(...words: string[]) {
      if (words[0] === 'eject') await proxy.stop();
      const { code, stderr } = await run(process.execPath, [program, ...words, '--config', config]);
      expect(code, stderr).toBe(0);
    },
  };
}

/** Expects that these calls were probed, that no failure changed a key, and that each left sound data. */
async function expectNoHarm(direct: WireClient, args: string[], calls: string[]): Promise<void> {
  await direct.call('SELECT', REPORTS_DB);
  expect(await direct.call('LRANGE', 'problems', 0, 19)).toEqual([]);
  const tried = await direct.call<string[]>('HKEYS', 'tries');
  expect(tried.map((name) => name.replace(/^(maintenance|entry)\./, ''))).toEqual(
    expect.arrayContaining(calls),
  );

  const judge = await ownRedis(...args);
  const copy = await ownClient(judge.port);
  const states = await direct.call<string[]>('LRANGE', 'states', 0, -1);
  const problems = await asMember(judge.url, ['ns:*'], async (member) => {
    const found: string[] = [];
    for (const state of states) {
      const { label, keys } = JSON.parse(state) as { label: string; keys: string[][] };
      await copy.callAll([['FLUSHALL'], ...keys.map((key) => ['RESTORE', ...key, 'ABSTTL'])]);
      // A running proxy puts back by itself what has a sound copy.
      const problemsNow = async () =>
        (await verify(member, () => {})).problems.filter(({ code }) => code !== 'mendable');
      // What a failure has left of a deleted key is for the sweeper.
      if ((await problemsNow()).length === 0) continue;
      await sweep(member, unpaced);
      for (const problem of await problemsNow()) found.push(`${label}: ${JSON.stringify(problem)}`);
    }
    return found;
  });
  expect(problems.slice(0, 20)).toEqual([]);
}

const noise = (seed: string, length: number) =>
  digestOf(seed).repeat(4).replaceAll(/[0-4]/g, 'z').slice(0, length);

test('small keys are packed, rewritten, unpacked and ejected', async () => {
  const lists = numbered('ns:list', 9).map((key) => ['RPUSH', key, noise(key, 90), noise(`${key}!`, 90)]);
  const expiring = [...lists.slice(4), ['', 'ns:small-zset'], ['', 'ns:small-string']];
  const { direct, client, engine, commands, tool } = await startProbed(TINY_SHARDS, [
    ...RECORDS.map(({ create }) => create),
    ...lists,
    ...expiring.map(([, key]) => ['PEXPIREAT', key, FAR_FUTURE]),
  ]);
  await client.call('SHARDLET', 'PACK');
  const strings = numbered('ns:s', 8);
  await commands([
    ...strings.map((key) => ['SET', key, 5]),
    ...strings.map((key) => ['SET', key, 6, 'PXAT', FAR_FUTURE]),
    ...lines(`SET ns:s0 7; INCR ns:s0; EXPIRE ns:s0 5000; EXPIRE ns:list0 5000; SET ns:list1 short
      SET ns:s1 ${noise('chunks', 70)}; SET ns:s1 shorter; SET ns:s2 ${noise('plain', 150)}
      RENAME ns:small-zset ns:s3; RENAME ns:list8 ns:renamed; PERSIST ns:list7; PERSIST ns:small-string`),
    ...[...strings.slice(4), 'ns:list2', 'ns:list3', 'ns:list4', 'ns:list5'].map((key) => ['DEL', key]),
  ]);
  await client.call('HINCRBY', 'ns:small-hash', 'b', 1);
  await engine('maintenance.relocate.step', { from: '0' });
  await client.call('SHARDLET', 'PACK');
  await tool('eject', 'ns:*');
  const calls = [
    'packing.swap',
    'SET',
    'EXPIRE',
    'RENAME',
    'DEL',
    'pins.unpacking',
    'relocate.step',
    'eject.drain',
  ];
  await expectNoHarm(direct, TINY_SHARDS, calls);
});

test('big keys get heads, grow, shrink, are renamed and are unpacked', async () => {
  const { direct, client, commands } = await startProbed(TINY_SHARDS, [
    bigHash('ns:hash', 12),
    bigSet('ns:set', 12),
    bigHash('ns:old', 12),
    ['SETBIT', 'ns:bits', 40_000, 1],
    ...['ns:hash', 'ns:bits', 'ns:old'].map((key) => ['PEXPIREAT', key, FAR_FUTURE]),
  ]);
  await commands([
    ...numbered('g', 4).map((field) => ['HSET', 'ns:hash', field, 1]),
    ...lines(`HSET ns:hash f1 ${'x'.repeat(3000)}; HINCRBYFLOAT ns:hash f2 0.5; HSET ns:hash f3 ${noise('chunks', 70)}
      SADD ns:set text; SADD ns:set more; SMOVE ns:set ns:other 1; SMOVE ns:other ns:set 1
      SADD ns:union old; SUNIONSTORE ns:union ns:set ns:other; RENAME ns:hash ns:moved; HSET ns:old g 1
      SETBIT ns:bits 900000 1; SETBIT ns:bits 700000 1; BITFIELD ns:bits SET u8 16 200`),
    ...numbered('', 12).map((member) => ['SREM', 'ns:set', member]),
    ...lines('RENAME ns:moved outside:hash; RENAME ns:bits outside:bits'),
  ]);
  const pointer = await manifestOf(direct, 'ns:old');
  await direct.callAll([
    ['MULTI'],
    ['DEL', 'ns:old'],
    ['RPUSH', 'ns:old', pointer],
    ['PEXPIREAT', 'ns:old', FAR_FUTURE],
    ['EXEC'],
  ]);
  await client.call('WATCH', 'ns:old');
  await expectNoHarm(direct, TINY_SHARDS, ['HSET', 'SADD', 'SREM', 'SMOVE', 'RENAME', 'SETBIT']);
});

test('compaction adopts keys, and fills and dissolves sheets, and recodes', async () => {
  const text = (id: string) => `{"plan": "professional", "active": true, "user": "${id}"}`;
  const { direct, engine, commands, tool } = await startProbed(
    [],
    [
      [
        'HSET',
        'ns:texts',
        ...numbered('', 140).flatMap((id) => [digestOf(id).slice(0, 8), text(id)]),
        'x',
        'x'.repeat(70),
      ],
      ...numbered('ns:', 12).map((key, index) => ['SET', key, LANDS[index % 4]]),
      ['SETBIT', 'ns:bits', 900_000, 1],
    ],
  );
  await tool('compact');
  const store = { pattern: 'ns:*' };
  const layout = { before: '', after: '', digits: 0, kind: 'word', width: 1 };
  for (const sheet of [0, 1]) {
    await engine('maintenance.refine_sheets.add', { ...store, layout });
    await engine('maintenance.refine_sheets.learn', { ...store, sheet, words: LANDS.slice(sheet), most: 9 });
    await engine('maintenance.refine_sheets.addPages', { ...store, sheet, numbers: [0] });
    await engine('maintenance.refine_sheets.fill', { ...store, from: 0 });
  }
  await commands(lines(`SET ns:1 other; SET ns:2 ${noise('plain', 150)}`));
  await engine('maintenance.refine_sheets.dissolve', { ...store, sheet: 0, number: 0, from: 0 });
  await engine('maintenance.refine_sheets.prune', store);
  await tool('eject', 'ns:*');
  await expectNoHarm(
    direct,
    [],
    ['adopt.strings', 'adopt.collection', 'adopt.absorb', 'adopt.bitmap', 'refine.bitmap'],
  );
});
