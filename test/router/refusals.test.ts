// Answers stay Redis's own while it refuses something: a connection, a write, or a user's command.
import { hash } from 'node:crypto';
import { mkdirSync, rmSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { serverAnswers } from '../support/features.js';
import { figureOf } from '../support/figures.js';
import { expectPacked } from '../support/physical.js';
import { bigHash } from '../support/samples.js';
import { untilPacked, useStack } from '../support/stack.js';
import { type Command, plain, type WireClient } from '../support/wire.js';

const stack = useStack({ proxies: 1, args: ['--repl-diskless-sync-delay', '0'] });
const [hasWaitAof] = await serverAnswers(['WAITAOF', 0, 0, 0]);

/** Changes a setting past the proxy, until the test ends. */
async function configure(servers: WireClient[], name: string, value: string | number): Promise<void> {
  for (const redis of servers) {
    const [, before] = await redis.call<string[]>('CONFIG', 'GET', name);
    expect(await redis.call('CONFIG', 'SET', name, value)).toBe('OK');
    onTestFinished(async () => void (await redis.call('CONFIG', 'SET', name, before)));
  }
}

async function oneByOne(client: WireClient, commands: Command[]): Promise<unknown[]> {
  const replies = [];
  for (const command of commands) replies.push(await client.call(...command));
  return replies;
}

describe('at maxclients', () => {
  async function fillUp(): Promise<void> {
    await configure([stack.direct], 'maxclients', await figureOf(stack.direct, 'connected_clients'));
  }

  test('a queued SELECT leads to its database', async () => {
    const client = await stack.client();
    await client.callAll(lines('CLIENT ID; SELECT 1; SET ns:n 1000; SHARDLET PACK ns:n; SELECT 0'));
    await stack.direct.call('SELECT', 1);
    await expectPacked(stack.direct, ['ns:n']).finally(() => stack.direct.call('SELECT', 0));
    await fillUp();
    const replies = await client.callAll(
      lines('MULTI; SELECT 1; SELECT 16; SELECT 9999999999; INCR ns:n; EXEC'),
    );
    expect(replies.at(-1)).toEqual(['OK', ...Array(2).fill(expect.stringContaining('out of range')), 1001]);
  });

  test('a proxy that has never unpacked a key or shared a link still runs a transaction', async () => {
    await (await stack.client()).callAll(lines('SELECT 1; SET ns:n 1000; SHARDLET PACK ns:n'));
    const proxy = await ownProxy(stack.redis.url, { namespaces: ['ns:*'], backgroundCompaction: false });
    const client = await ownClient(proxy.port);
    await client.call('CLIENT', 'ID');
    await fillUp();
    const replies = await oneByOne(client, lines('MULTI; SELECT 1; INCR ns:n; EXEC'));
    expect(replies).toEqual(['OK', 'QUEUED', 'QUEUED', ['OK', 1001]]);
  });

  test('a write behind a SELECT never lands in the database before', async () => {
    const client = await stack.client();
    await client.call('SET', 'other', 'kept');
    await fillUp();
    expect((await client.callAll(lines('SELECT 2; SET other replaced')))[0]).toBe('OK');
    expect(await stack.direct.call('GET', 'other')).toBe('kept');
  });
});

describe('at maxmemory, a transaction is refused as it is queued', () => {
  const SETUPS = {
    restricted: 'ACL SETUSER app reset on >secret ~ns:* +@all; AUTH app secret',
    'restricted, with no DISCARD': 'ACL SETUSER app reset on >secret ~ns:* +@all -discard; AUTH app secret',
    tracking: 'CLIENT TRACKING ON',
    watching: 'WATCH ns:other',
  };
  const FLAGGED = '#!lua\nreturn 1';
  const LIBRARY = "#!lua name=app\nredis.register_function('grows', function() return 1 end)";
  const TRANSACTIONS = [
    ...[
      'SET ns:new 1',
      'APPEND ns:s x',
      'GET ns:s; HSET ns:big a b',
      'DEL ns:none',
      'SELECT 0; APPEND ns:s x',
      'COPY ns:s ns:copy DB 1',
    ].map(lines),
    [['EVAL', FLAGGED, 0]],
    [['EVALSHA', hash('sha1', FLAGGED), 0]],
    [['FCALL', 'grows', 0]],
    [['SET', 'ns:large', 'x'.repeat(2 ** 20)]],
  ];

  test.for(Object.entries(SETUPS))('for a client that is %s', async ([, setup]) => {
    await (await stack.twin()).check(['SET', 'ns:s', 'packed'], bigHash('ns:big'));
    await untilPacked(stack, ['ns:s', 'ns:big']);
    await stack.compare(async (open) => {
      const [client, admin] = [await open(0, 3), await open()];
      await admin.callAll([
        ['EVAL', FLAGGED, 0],
        ['FUNCTION', 'LOAD', 'REPLACE', LIBRARY],
      ]);
      await client.callAll(lines(setup));
      const results = [];
      for (const queued of TRANSACTIONS) {
        const commands = [['MULTI'], ...queued, ['EXEC']];
        for (const send of [() => client.callAll(commands), () => oneByOne(client, commands)]) {
          if (setup.startsWith('WATCH')) await client.callAll(lines(setup));
          await admin.call('CONFIG', 'SET', 'maxmemory', 1);
          results.push([
            queued[0][0],
            await send().finally(() => admin.call('CONFIG', 'SET', 'maxmemory', 0)),
          ]);
        }
      }
      return results;
    });
  });
});

test.for([
  ['~ns:* +@all', '(~* +sort)'],
  ['~ns:* +@all', '(%R~* +@read)'],
  ['~ns:* +@all', '(%R~* %W~ns:d* +@all)'],
  ['~ns:* +@all', '(~* +@all -@dangerous)'],
  ['~ns:* +@all', '(%W~* %R~?* +@all)'],
  ['~* +@all', '(~ns:* +get)'],
  ['~* +@all -sort -sort_ro', '(~ns:* +@list)'],
])('SORT by pattern needs one selector that allows it and every key: %s %s', async ([root, selector]) => {
  const admin = await stack.twin();
  await admin.check(...lines('RPUSH ns:ids 1 2; MSET ns:w1 9 ns:w2 8'));
  await admin.check(['ACL', 'SETUSER', 'sorter', 'reset', 'on', '>secret', ...root.split(' '), selector]);
  await untilPacked(stack, ['ns:w1', 'ns:w2']);
  const sorts = lines(`SORT ns:ids GET ns:w*; SORT_RO ns:ids BY ns:w*; SORT ns:ids BY nosort GET ns:w*
    SORT ns:ids BY ns:w* STORE ns:dest; SORT ns:ids BY ns:w* STORE ns:other; MULTI; SORT ns:ids GET ns:w*; EXEC`);
  await stack.compare(async (open) => oneByOne(await open(), [['AUTH', 'sorter', 'secret'], ...sorts]));
});

describe('for a user who has just lost a right, past the proxy', () => {
  async function logIn(): Promise<WireClient> {
    const client = await stack.client();
    await client.callAll(
      lines('ZADD ns:z 1 a 2 b; SET ns:n 1000; ACL SETUSER app reset on >secret ~* &* +@all'),
    );
    await untilPacked(stack, ['ns:z', 'ns:n']);
    await client.callAll(lines('AUTH app secret; TYPE ns:z'));
    return client;
  }

  /** The proxy is stopped meanwhile, so that it has the command before it can have read the new rules. */
  async function sendAfter(rule: string, client: WireClient, command: string): Promise<unknown> {
    stack.proxies[0].signal('SIGSTOP');
    await stack.direct.call('ACL', 'SETUSER', 'app', ...rule.split(' '));
    const reply = client.call(...command.split(' '));
    stack.proxies[0].signal('SIGCONT');
    return reply;
  }

  test('a rename succeeds though the engine needed that right', async () => {
    const client = await logIn();
    expect(await sendAfter('-zadd', client, 'RENAME ns:z ns:y')).toBe('OK');
    expect(await client.call('ZRANGE', 'ns:y', 0, -1)).toEqual(['a', 'b']);
  });

  test('a command that the user may no longer run is not repeated as Shardlet', async () => {
    expect(await sendAfter('-@write', await logIn(), 'RENAME ns:z ns:y')).toMatch(/^-NOPERM/);
    expect(await (await stack.client()).call('EXISTS', 'ns:z')).toBe(1);
  });

  test('a write to several keys runs whole though the user is now confined to those', async () => {
    const client = await logIn();
    await stack.direct.call('SET', 'ns:plain', 1);
    expect(await sendAfter('resetkeys ~ns:*', client, 'DEL ns:plain ns:n')).toBe(2);
  });

  test('a transaction with a script and a write to a big hash runs whole or not at all', async () => {
    const client = await logIn();
    const script = ['EVAL', "return redis.call('INCR', KEYS[1])", 1, 'ns:n'];
    const transaction = [['MULTI'], script, ['HINCRBY', 'ns:hash', 'f0', 1], ['EXEC']];
    await client.callAll([bigHash('ns:hash'), ...transaction]);
    stack.proxies[0].signal('SIGSTOP');
    await stack.direct.call('ACL', 'SETUSER', 'app', 'resetkeys', '~ns:*');
    const replies = client.callAll(transaction);
    stack.proxies[0].signal('SIGCONT');
    const result = (await replies)[3];
    expect(String(result)).toMatch(/^(1002,2$|-EXECABORT .*rights have just changed)/);
    expect(await (await stack.client()).callAll(lines('GET ns:n; HGET ns:hash f0'))).toEqual(
      Array.isArray(result) ? ['1002', '2'] : ['1001', '1'],
    );
  });

  test('a write runs once though the user may no longer call functions', async () => {
    expect(await sendAfter('-@scripting', await logIn(), 'INCR ns:n')).toBe(1001);
  });

  test.for(['-hset', '-hget', '-get', '-@list', '-@hash'])(
    'after %s a write runs, or is refused whole',
    async (rule) => {
      const reply = await sendAfter(rule, await logIn(), 'INCR ns:n');
      expect(String(reply)).toMatch(/^(1001$|-NOPERM Shardlet: this user has no)/);
      expect(await (await stack.client()).call('GET', 'ns:n')).toBe(reply === 1001 ? '1001' : '1000');
    },
  );

  test('a queued command does not run when Redis denies MULTI', async () => {
    const client = await logIn();
    await client.call('MULTI');
    await sendAfter('-@transaction', client, 'INCR ns:n');
    expect(await (await stack.client()).call('GET', 'ns:n')).toBe('1000');
  });
});

test.for([
  'SWAPDB 0 1',
  'MULTI; PUBSUB NUMPAT; SWAPDB 0 1; EXEC',
  'WATCH other; MULTI; SWAPDB 0 1; EXEC',
  'CLIENT TRACKING ON; MULTI; SWAPDB 0 1; EXEC',
])('a user who may not publish raises no event for the keys that it unpacks: %s', async (swap) => {
  const [client, subscriber] = [await stack.client(), await stack.client()];
  await client.callAll(lines('SELECT 1; SET ns:n 1; SHARDLET PACK; SELECT 0; APPEND ns:n x'));
  await client.callAll(
    lines('CONFIG SET notify-keyspace-events EA; ACL SETUSER app reset on >secret ~* +@all'),
  );
  onTestFinished(async () => void (await stack.direct.call('CONFIG', 'SET', 'notify-keyspace-events', '')));
  await subscriber.call('PSUBSCRIBE', '__keyevent@*');
  const replies = await client.callAll(lines(`AUTH app secret; ${swap}; SET last 1; GET ns:n`));
  expect(replies.at(-1)).toBe('1');
  expect(String(plain(await subscriber.read()))).toMatch(/:set,last$/);
});

test('a restricted NOLOOP client hears of a write that shares a turn with its own', async () => {
  const [tracker, writer] = [await stack.client(0, 3), await stack.client(0, 3)];
  await writer.callAll([bigHash('ns:mine'), bigHash('ns:theirs')]);
  await untilPacked(stack, ['ns:mine', 'ns:theirs']);
  await writer.callAll(lines('ACL SETUSER app reset on >secret ~ns:* &* +@all; AUTH app secret'));
  await writer.callAll(lines('HSET ns:mine a 0; HSET ns:theirs a 0'));
  await tracker.callAll(lines('AUTH app secret; CLIENT TRACKING ON BCAST NOLOOP'));
  stack.proxies[0].signal('SIGSTOP');
  tracker.write(['HSET', 'ns:mine', 'a', 1]);
  const written = writer.call('HSET', 'ns:theirs', 'a', 1);
  stack.proxies[0].signal('SIGCONT');
  await written;
  await writer.call('SET', 'ns:last', 1);
  let heard = '';
  while (!heard.includes('ns:last')) heard += plain(await tracker.read());
  expect(heard).toContain('ns:theirs');
});

test('CLIENT CACHING NO is spent on a command that the proxy answers itself', async () => {
  const [client, writer] = [await stack.client(0, 3), await stack.client()];
  await oneByOne(client, lines('CLIENT TRACKING ON OPTOUT; CLIENT CACHING NO; DISCARD; GET other'));
  await writer.call('SET', 'other', 1);
  expect((await client.send('PING')).type).toBe('>');
});

test('WAIT answers after a connection that had earlier writes has closed', async () => {
  const replies = await oneByOne(await stack.client(), lines('CLIENT ID; SET other 1; RESET; WAIT 0 0'));
  expect(replies.at(-1)).toBe(0);
});

const WRITE_REFUSALS = {
  NOREPLICAS: () => configure([stack.direct], 'min-replicas-to-write', 2),
  async MISCONF() {
    // A snapshot cannot take the place of a folder.
    const snapshot = `${stack.redis.dir}/dump.rdb`;
    rmSync(snapshot, { force: true });
    mkdirSync(snapshot);
    await configure([stack.direct], 'save', '3600 1');
    onTestFinished(() => rmSync(snapshot, { recursive: true }));
    await stack.direct.call('BGSAVE');
  },
};

test.for(Object.entries(WRITE_REFUSALS))(
  'WAIT counts no replica that lacks a write, under %s',
  async ([refusal, refuse]) => {
    const replica = await ownRedis(
      '--replicaof',
      '127.0.0.1',
      String(stack.redis.port),
      '--appendonly',
      'yes',
    );
    await (await ownClient(replica.port)).call('CONFIG', 'SET', 'appendfsync', 'always');
    const [client, queuing, restricted] = [await stack.client(), await stack.client(), await stack.client()];
    await restricted.callAll(lines('ACL SETUSER app reset on >secret ~ns:* +@all; AUTH app secret'));
    await expect.poll(() => stack.direct.call('INFO', 'replication')).toContain('state=online');
    expect(await (await stack.client()).callAll(lines('SET ns:a 0; WAIT 1 0'))).toEqual(['OK', 1]);

    replica.signal('SIGSTOP');
    for (const writer of [client, queuing, restricted])
      expect(await writer.call('SET', 'ns:a', 1)).toBe('OK');
    await refuse();
    await expect.poll(async () => String(await stack.direct.call('DEL', 'none'))).toMatch(refusal);
    await queuing.call('CLIENT', 'ID');
    expect((await queuing.callAll(lines('MULTI; WAIT 1 50; EXEC'))).at(-1)).toEqual([0]);
    for (const waiter of [client, restricted]) {
      expect(await waiter.call('WAIT', 1, 50)).toBe(0);
      if (hasWaitAof) expect(await waiter.call('WAITAOF', 0, 1, 50)).toEqual([0, 0]);
    }

    const waiting = [client, restricted].map((waiter) => waiter.call('WAIT', 1, 0));
    replica.signal('SIGCONT');
    expect(await Promise.all(waiting)).toEqual([1, 1]);
    if (hasWaitAof) expect(await client.call('WAITAOF', 0, 1, 0)).toEqual([0, 1]);
  },
);
