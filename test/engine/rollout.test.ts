import { expect, test } from 'vitest';
import { library, REVISION } from '../../src/engine/bundle.js';
import { decodeReply, encodeCall } from '../../src/engine/calls/table.js';
import { markedName } from '../../src/engine/roll-call.js';
import { lines, ownClient, ownProxy, ownRedis, ownRelay } from '../faults/fixtures.js';
import { ask, eventually, isErrorText, reload, runTool, times } from '../faults/helpers.js';
import { Sample } from '../faults/sample.js';
import { launch } from '../support/processes.js';
import { started } from '../support/scenarios.js';
import { CLI, freePort, runCli, TINY_SHARDS, writeConfig } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';
import { connect, plain } from '../support/wire.js';

const BOTH = ['user:*', 'item:*'];

/** A proxy for `user:*`, with a packed sample in it. */
async function setUp() {
  const redis = await ownRedis(...TINY_SHARDS);
  const proxy = await ownProxy(redis.url);
  let written = 0;

  /** Writes a new sample through the proxy. */
  async function writeUnder(prefix: string) {
    const sample = new Sample(`${prefix}${written++}:`);
    await sample.write(proxy.port);
    await ask(proxy.port, [['SHARDLET', 'PACK', sample.hash, sample.set]]);
    return sample;
  }
  const packs = async (prefix: string) => (await writeUnder(prefix)).isPacked(redis.port);
  const users = await writeUnder('user:');
  expect(await users.isPacked(redis.port)).toBe(true);
  return { redis, proxy, users, writeUnder, packs };
}

test('SIGHUP adds a namespace and drops no connection, whatever it is doing', async () => {
  const { proxy, users, writeUnder, packs } = await setUp();
  const earlier = await writeUnder('item:');
  const [idle, subscriber, blocked, queuing] = await Promise.all(times(4, () => ownClient(proxy.port)));
  await idle.callAll(lines('SELECT 1; SET item:1 kept'));
  await subscriber.call('SUBSCRIBE', 'news');
  blocked.write(['BLPOP', 'item:queue', 0]);
  await queuing.callAll(lines('MULTI; SET item:queued yes; GET item:late'));

  reload(proxy, { namespaces: BOTH });
  await expect.poll(() => packs('item:')).toBe(true);

  await ask(proxy.port, lines('PUBLISH news hello; RPUSH item:queue job; SET item:late packed'));
  expect(await idle.call('GET', 'item:1')).toBe('kept');
  expect(plain(await subscriber.read())).toEqual(['message', 'news', 'hello']);
  expect(plain(await blocked.read())).toEqual(['item:queue', 'job']);
  expect(await queuing.call('EXEC')).toEqual(['OK', 'packed']);
  await earlier.check(proxy.port);
  await users.check(proxy.port);
});

test.each([
  { mistake: 'a misspelt setting', changes: { namespaces: BOTH, maxClient: 5 }, reason: /maxClient\b/ },
  {
    mistake: 'a pattern that is excluded',
    changes: { namespaces: [...BOTH, '!us*'] },
    reason: /excludes every key/,
  },
])('a reload with $mistake logs why and leaves the old config in force', async ({ changes, reason }) => {
  const { proxy, users, packs } = await setUp();
  const client = await ownClient(proxy.port);
  reload(proxy, changes);
  await expect.poll(() => proxy.logs()).toMatch(reason);
  expect(await client.call('HGET', users.hash, 1)).toBe('field1');
  expect([await packs('user:'), await packs('item:')]).toEqual([true, false]);

  reload(proxy, { namespaces: BOTH, maxClient: undefined });
  await expect.poll(() => packs('item:')).toBe(true);
});

test('a removed namespace is still served, also by a proxy that never listed it', async () => {
  const { redis, proxy, users, packs } = await setUp();
  reload(proxy, { namespaces: ['item:*'] });
  await expect.poll(() => packs('item:')).toBe(true);
  await users.check(proxy.port);
  await proxy.stop();

  const stranger = await ownProxy(redis.url, { namespaces: [] });
  await users.check(stranger.port);
  const [first, second] = [`${users.prefix}1`, `${users.prefix}2`];
  const changes = [
    ['SET', first, 'new'],
    ['DEL', second],
    ['HDEL', users.hash, 1],
  ];
  expect(await ask(stranger.port, changes)).toEqual(['OK', 1, 1]);

  const returned = await ownProxy(redis.url);
  const reads = [
    ['MGET', first, second],
    ['HLEN', users.hash],
  ];
  expect(await ask(returned.port, reads)).toEqual([['new', null], users.size - 1]);
  await runTool('verify', returned.configFile);
});

test('a namespace added on one proxy is never hidden from another', async () => {
  const { redis, proxy } = await setUp();
  const other = await ownProxy(redis.url);
  const clients = [await ownClient(proxy.port), await ownClient(other.port)];

  let turn = 0;
  async function takeTurns() {
    for (const end = turn + 100; turn < end; turn++) {
      const [writer, reader] = turn % 2 === 0 ? clients : clients.toReversed();
      const writes = lines(`INCR item:turns; SET item:${turn} x; HSET item:hash${end} ${turn} x`);
      expect(await writer.callAll(writes)).toEqual([turn + 1, 'OK', 1]);
      expect(await reader.callAll(lines(`GET item:${turn}; HGET item:hash${end} ${turn}`))).toEqual([
        'x',
        'x',
      ]);
    }
    return ask(redis.port, [['EXISTS', `item:${turn - 1}`, `item:${turn - 2}`]]);
  }

  reload(proxy, { namespaces: BOTH });
  for (let round = 0; round < 3; round++) await takeTurns();
  reload(other, { namespaces: BOTH });
  // Not a poll, which would forgive a wrong reply on the way.
  while ((await takeTurns())[0] !== 0) expect(turn).toBeLessThan(20_000);
  await runTool('verify', proxy.configFile);
});

test('a proxy that was cut off while a namespace was added learns of it before it answers', async () => {
  const { redis, proxy, writeUnder, packs } = await setUp();
  const relay = await ownRelay(redis.port);
  const sleeper = await ownProxy(relay.url);
  const client = await ownClient(sleeper.port);
  expect(await client.call('GET', 'item:1')).toBeNull();
  sleeper.signal('SIGSTOP');
  relay.cut();

  reload(proxy, { namespaces: BOTH });
  await expect.poll(() => packs('item:')).toBe(true);
  const items = await writeUnder('item:');
  const read = ['GET', `${items.prefix}1`];
  const firstReply = client.call(...read).catch(() => '-CLOSED');
  sleeper.signal('SIGCONT');

  expect(await firstReply).toMatch(/^value1$|^-/);
  const firstAnswer = await eventually(async () => {
    const [reply] = await ask(sleeper.port, [read]);
    if (isErrorText(reply)) throw new Error(reply);
    return reply;
  });
  expect(firstAnswer).toBe('value1');
  await items.check(sleeper.port);
});

test('a proxy waits for another release to stop, says whom it waits for, and leaves it working', async () => {
  const redis = await ownRedis();
  const direct = await ownClient(redis.port);
  const other = library.replaceAll(String(REVISION), '7');
  await direct.call('FUNCTION', 'LOAD', other);
  await direct.call('CLIENT', 'SETNAME', markedName('previous'));
  const lists = { known: [], wanted: [], barred: [], registered: [], tables: [], codings: [] };
  const settings = { entries: 128, value: 64, integers: 512 };
  const runId = /run_id:(\w+)/.exec(await direct.call('INFO', 'server'))?.[1];
  const beat = async (leaving?: true) => {
    const request = {
      ...lists,
      settings,
      readAt: 0,
      revision: 7,
      runId,
      leaseMs: 3000,
      session: '',
      isRejoining: false,
      leaving,
    };
    const words = encodeCall('previous', 'entry.heartbeat.sync', request);
    const reply = await direct.call(
      'FCALL',
      ...words.map((word) => (word instanceof Buffer ? word.toString('latin1') : word)),
    );
    return decodeReply('entry.heartbeat.sync', Buffer.from(reply, 'latin1'));
  };
  const { session } = await beat();

  const file = writeConfig({ upstream: redis.url, namespaces: ['user:*'], listen: await freePort() });
  const proxy = await started(launch(process.execPath, [CLI, 'serve', '--config', file]));
  const whom = 'Stop it first: member previous on 127.0.0.1.';
  await whileRepeating(
    async () => expect(await beat()).toMatchObject({ session, others: [] }),
    async () => {
      await expect.poll(proxy.logs).toContain(whom);
      const { code, stderr } = await runCli(['compact', '--config', file]);
      expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining(whom) });

      const impatient = await started(launch(process.execPath, [CLI, 'serve', '--config', file]));
      await expect.poll(impatient.logs).toContain(whom);
      expect(await impatient.stop()).toMatchObject({ code: 0 });
      expect(impatient.logs()).toContain('stopped before it had started');
    },
  );
  expect(proxy.logs()).not.toContain('listening');
  expect(String(await direct.call('FUNCTION', 'LIST', 'WITHCODE'))).toContain('revision 7\n');

  await beat(true);
  await expect.poll(proxy.logs).toContain('listening');
});

test('release 2.0.0 is told who uses the library, and so waits, and cannot join', async () => {
  const redis = await ownRedis();
  const [direct] = await Promise.all([ownClient(redis.port), ownProxy(redis.url)]);
  const heartbeat = (request: object) =>
    direct.call<string>('FCALL', 'shardlet_request_read', 0, 'previous', 'sync', JSON.stringify(request));
  expect(await heartbeat({ revision: 7 })).toMatch(/^-SHARDLET-SYNC/);
  const { others } = JSON.parse(await heartbeat({ leaving: true }));
  expect(others).toHaveLength(1);
  expect(await direct.call('CLIENT', 'LIST')).toContain(`~shardlet.${others[0].id} `);
});

test('SIGTERM stops listening, answers the commands in flight and exits with 0', async () => {
  const redis = await ownRedis();
  const relay = await ownRelay(redis.port);
  const proxy = await ownProxy(relay.url);
  const [busy, idle] = await Promise.all(times(2, () => ownClient(proxy.port)));
  const increments = lines('INCR outside; INCR user:count; HINCRBY user:hash count 1');
  await busy.callAll(increments);

  relay.stall('replies');
  const replies = busy.callAll(times(50, () => increments).flat());
  await expect.poll(async () => Number(await ask(redis.port, [['GET', 'outside']]))).toBeGreaterThan(1);
  proxy.signal('SIGTERM');
  const knock = () => connect(proxy.port).then((client) => client.close(), String);
  await expect.poll(knock).toMatch('ECONNREFUSED');
  relay.resume();

  expect(await replies).toEqual(times(50, (round) => increments.map(() => round + 2)).flat());
  await Promise.all([busy.closed, idle.closed]);
  expect((await proxy.exited).code).toBe(0);
});
