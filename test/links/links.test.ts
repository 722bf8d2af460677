// What one client does, or leaves undone, must not reach the links that others depend on.

import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { untilBlocked } from '../faults/fixtures.js';
import { times } from '../faults/helpers.js';
import { startProxy } from '../support/servers.js';
import { useStack, withStack } from '../support/stack.js';
import { connect, plain, type WireClient } from '../support/wire.js';

const stack = useStack({ proxies: 1 });

function say(client: WireClient, ...lines: string[]) {
  return client.callAll(lines.map((line) => line.split(' ')));
}

test('a link of the client’s own follows SELECT', async () => {
  await stack.compare(async (open) => {
    const [client, other] = [await open(), await open()];
    await say(other, 'SET ns:key precious');
    await say(client, 'CLIENT ID', 'SELECT 1');
    return [await say(client, 'SWAPDB 2 3', 'DEL ns:key'), await say(other, 'GET ns:key')];
  });
});

test('a name with a zero byte cannot change a shared link', async () => {
  const [client, other] = [await stack.client(), await stack.client()];
  await say(other, 'SET outside here');
  // Redis takes such a name for the command if both fall in one bucket of its table.
  await client.callAll(Array.from({ length: 4000 }, (_, index) => [`select\0${index}`, 1]));
  expect(await other.call('GET', 'outside')).toBe('here');
});

test('a name that Redis reads as POST closes only its sender', async () => {
  const [client, other] = [await stack.client(), await stack.client()];
  await say(other, 'PING');
  const links = async () => (await stack.direct.call<string>('CLIENT', 'LIST')).match(/^id=\d+/gm);
  const before = await links();
  await expect(client.call('post\0')).rejects.toThrow();
  expect(await links()).toEqual(expect.arrayContaining(before ?? []));
});

test('a push on a shared link is nobody’s reply', async () => {
  const [listener, tracker, other] = [await stack.client(), await stack.client(), await stack.client(0, 3)];
  const hello = await listener.call<(string | number)[]>('HELLO', 3);
  await tracker.call('CLIENT', 'TRACKING', 'on', 'REDIRECT', hello[hello.indexOf('id') + 1]);
  await tracker.call('GET', 'outside');
  expect(await say(other, 'SET outside new', 'ECHO one', 'ECHO two')).toEqual(['OK', 'one', 'two']);
});

test('a read of a stream leaves the shared link only if it may block', async () => {
  const client = await stack.client();
  await say(client, 'CLIENT SETNAME reader', 'XADD log 1-1 field value', 'XREAD STREAMS log 0');
  expect(await stack.direct.call('CLIENT', 'LIST')).not.toContain('name=reader');
  await say(client, 'XREAD COUNT 1 block 1 STREAMS log $');
  expect(await stack.direct.call('CLIENT', 'LIST')).toContain('name=reader');
});

test('QUIT waits for a blocked command', async () => {
  const [client, other] = [await stack.client(), await stack.client()];
  client.write(['BLPOP', 'jobs', 0]);
  await untilBlocked(stack.direct);
  client.write(['QUIT']);
  const replies = client.readMany(2).catch(() => []);
  await say(other, 'PING', 'INFO');
  await say(other, 'RPUSH jobs one');
  expect((await replies).map(plain)).toEqual([['jobs', 'one'], 'OK']);
});

test('a client that leaves after QUIT takes its blocked command with it', async () => {
  const client = await stack.client();
  client.write(['BLPOP', 'jobs', 0], ['QUIT']);
  await untilBlocked(stack.direct);
  client.close();
  await expect.poll(() => stack.direct.call('INFO', 'clients')).toContain('blocked_clients:0');
});

test('a client that is reset while WATCH waits leaves no link', async () => {
  const client = await stack.client();
  // After an earlier test, keys may stay plain for a moment. One key that is tried again and again would stay so.
  let probes = 0;
  const isPlainOnceSet = (key: string) =>
    say(client, `SET ${key} 1`).then(() => stack.direct.call('EXISTS', key));
  await expect.poll(() => isPlainOnceSet(`ns:probe${probes++}`)).toBe(0);
  expect(await isPlainOnceSet('ns:left')).toBe(0);
  await say(client, 'CLIENT SETNAME leaver');
  await stack.direct.call('CLIENT', 'PAUSE', 60_000, 'WRITE');
  client.write(['WATCH', 'ns:left']);
  await untilBlocked(stack.direct);
  client.socket.resetAndDestroy();
  await say(await stack.client(), 'PING');
  await stack.direct.call('CLIENT', 'UNPAUSE');
  await expect.poll(() => stack.direct.call('EXISTS', 'ns:left')).toBe(1);
  await say(await stack.client(), 'WATCH ns:left');
  // A command that has arrived still runs, so the link opens, and closes after its reply.
  await expect.poll(() => stack.direct.call('CLIENT', 'LIST')).not.toContain('name=leaver');
});

test('a command that has waited is checked again', async () => {
  await say(stack.direct, 'ACL SETUSER waiter on >secret ~jobs ~ns:* +@all');
  const [client, other] = [await stack.client(), await stack.client()];
  for (const one of [client, other]) await say(one, 'AUTH waiter secret');
  const replies = say(client, 'BLPOP jobs 0', 'SET ns:key late');
  await untilBlocked(stack.direct);
  await say(stack.direct, 'ACL SETUSER waiter resetkeys ~jobs');
  await expect.poll(async () => (await say(other, 'SET ns:key early'))[0]).toMatch(/^-NOPERM/);
  await say(stack.direct, 'RPUSH jobs one');
  expect((await replies)[1]).toMatch(/^-NOPERM/);
});

test('SORT reads packed keys for a user who lacks SORT_RO', async () => {
  for (const redis of [stack.direct, stack.reference])
    await say(redis, 'ACL SETUSER sorter on >secret ~* +@all -@dangerous +sort');
  await stack.compare(async (open) =>
    say(await open(), 'AUTH sorter secret', 'SET ns:1 one', 'RPUSH ids 1', 'SORT ids GET ns:*'),
  );
});

test('Redis’s idle timeout on a shared link does not close a user’s subscriber', () =>
  withStack({ proxies: 1 }, async ({ client, direct }) => {
    await say(direct, 'ACL SETUSER app on >secret ~* &* +@all', 'CONFIG SET timeout 1');
    const subscriber = await client();
    await say(subscriber, 'AUTH app secret', 'PING', 'SUBSCRIBE news');
    await sleep(3500);
    expect(await (await client()).call('PUBLISH', 'news', 'hello')).toBe(1);
  }));

test('a blocked client that leaves with much behind its command takes no element', async () => {
  const client = await stack.client();
  client.write(['BLPOP', 'ns:jobs', 0], ...times(4000, () => ['SET', 'behind', 'x'.repeat(1000)]));
  await untilBlocked(stack.direct);
  client.socket.end();
  await expect.poll(() => stack.direct.call('INFO', 'clients')).toContain('blocked_clients:0');
  expect(await say(await stack.client(), 'RPUSH ns:jobs one', 'LLEN ns:jobs', 'GET behind')).toEqual([
    1,
    1,
    null,
  ]);
});

test('commands after one that could have blocked still run when the client half-closes', async () => {
  await stack.compare(async (open) => {
    const client = await open();
    await say(client, 'XADD stream 1-1 field value');
    client.write(['XREAD', 'BLOCK', 0, 'STREAMS', 'stream', 0], ['SELECT', 0], ['SET', 'after', 1]);
    client.socket.end();
    await client.closed;
    return say(await open(), 'GET after');
  });
});

test('a queued command that passes the query limit closes no other client', () =>
  withStack({ proxies: 1, args: ['--client-query-buffer-limit', '1mb'] }, async ({ client, direct }) => {
    await say(direct, 'ACL SETUSER app on >secret ~* +@all');
    const [sender, other] = [await client(), await client()];
    await say(other, 'AUTH app secret', 'PING');
    await say(sender, 'AUTH app secret', 'MULTI');
    await expect(
      sender.callAll([['SET', 'key', 'x'.repeat(3e6)]]).then(() => sender.call('EXEC')),
    ).rejects.toThrow();
    expect(await other.call('PING')).toBe('PONG');
  }));

test('a command behind a blocked one sees a namespace that was added meanwhile', async () => {
  await withStack({ proxies: 1 }, async ({ client, direct, redis }) => {
    const waiter = await client();
    const replies = say(waiter, 'BLPOP queue 0', 'INCR new:count');
    await untilBlocked(direct);
    const other = await startProxy({ upstream: redis.url, namespaces: ['new:*'] });
    const writer = await connect(other.port);
    await expect.poll(() => other.logs()).toMatch(/"new:\*"[^\n]*"packing"/);
    await say(writer, 'SET new:count 41', 'RPUSH queue job');
    expect(await replies).toEqual([['queue', 'job'], 42]);
    writer.close();
    await other.kill();
  });
});

test('a client keeps working when another password of its user is removed', async () => {
  await stack.direct.call('ACL', 'SETUSER', 'rotating', 'on', '>old', '>new', '~*', '+@all');
  const [fresh, stale] = [await stack.client(), await stack.client()];
  await say(fresh, 'AUTH rotating new');
  await say(stale, 'AUTH rotating old', 'ACL SETUSER rotating <old');
  expect(await say(fresh, 'WATCH ns:key', 'SET ns:key 1')).toEqual(['OK', 'OK']);
});

test('WAIT ends when its client does', async () => {
  const client = await stack.client();
  client.write(['WAIT', 1, 0]);
  await untilBlocked(stack.direct);
  client.close();
  await expect.poll(() => stack.direct.call('INFO', 'clients')).toContain('blocked_clients:0');
});
