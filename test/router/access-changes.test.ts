import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import { GuardedServers } from '../faults/guarded.js';
import { ask } from '../faults/helpers.js';

/** A change that is made past the proxy applies within this time. */
const PROMISED_MS = 1000;
const READ = ['GET', 'user:1'];

const servers = new GuardedServers();
beforeEach(() => servers.fill('user:'));

/** A user whose connection has already been allowed to read, so any cached verdict is in place. */
async function activeUser() {
  const name = await servers.addUser('~*', '+@all');
  const twins = await servers.logIn(name);
  expect(await twins.same(['GET', 'outside'], READ)).toBe('value1');
  return { name, ...twins };
}

async function logInAndRead(name: string, password: string) {
  return ask(servers.proxy.port, [['AUTH', name, password], READ]);
}

const TURNED_AWAY = [expect.stringMatching(/^-WRONGPASS/), expect.stringMatching(/^-NOAUTH/)];

test.each([
  { taken: ['-get'], given: ['+get'] },
  { taken: ['resetkeys', '~other:*'], given: ['~user:*'] },
  { taken: ['resetkeys', '%W~*'], given: ['(~user:1 +get)'] },
])(
  '$taken takes a right from an open connection within a second, and $given returns it',
  async ({ taken, given }) => {
    const { name, client, same } = await activeUser();
    await servers.administer('ACL', 'SETUSER', name, ...taken);
    await sleep(PROMISED_MS);
    expect(await client.call(...READ)).toMatch(/^-NOPERM/);
    await same(READ, ['HGET', 'user:hash', 1], ['SET', 'user:2', 'new']);
    await servers.administer('ACL', 'SETUSER', name, ...given);
    await sleep(PROMISED_MS);
    expect(await client.call(...READ)).toBe('value1');
  },
);

test.each([
  { taken: ['-@read', '-@write'], reason: 'execute the command or subcommand' },
  { taken: ['resetkeys'], reason: 'touch the specified keys' },
])('$taken between queueing and EXEC stops the transaction', async ({ taken, reason }) => {
  const { name, client, oracle, same } = await activeUser();
  const watcher = await servers.logIn(name);
  await same(...lines('MULTI; HSET user:hash 1 new; SET user:2 new'));
  await servers.administer('ACL', 'SETUSER', name, ...taken);
  // Until the proxy has read the new rules, Redis refuses this inside the engine, in other words.
  await expect
    .poll(() => watcher.client.call('HSET', 'user:hash', 1, 'new'))
    .toMatch(/^-NOPERM (?!Shardlet)/);

  const [actual, expected] = [await client.call('EXEC'), await oracle.call<unknown[]>('EXEC')];
  expect(actual).toEqual(Array(2).fill(expect.stringMatching(new RegExp(`^-NOPERM .*${reason}$`))));
  // Redis 8.6 checks no key at EXEC, and runs the commands: https://github.com/redis/redis/pull/15673
  const hasRun = taken.includes('resetkeys') && expected[1] === 'OK';
  if (!hasRun) expect(actual).toEqual(expected);
  const admin = await servers.logIn();
  expect(await admin.client.callAll(lines('HGET user:hash 1; GET user:2'))).toEqual(['field1', 'value2']);
});

test('DELUSER closes the connections of the user, and no others', async () => {
  const [doomed, other] = [await activeUser(), await activeUser()];
  await servers.administer('ACL', 'DELUSER', doomed.name);
  await expect.poll(() => doomed.client.call(...READ).catch(() => 'closed')).toBe('closed');
  expect(await logInAndRead(doomed.name, 'secret')).toEqual(TURNED_AWAY);
  expect(await other.same(READ)).toBe('value1');
});

test('a rotated password stops new logins and leaves open connections alone', async () => {
  const { name, same } = await activeUser();
  await servers.administer('ACL', 'SETUSER', name, 'resetpass', '>rotated');
  await expect.poll(() => logInAndRead(name, 'secret')).toEqual(TURNED_AWAY);
  expect(await logInAndRead(name, 'rotated')).toEqual(['OK', 'value1']);
  expect(await same(['GET', 'outside'], READ)).toBe('value1');
});

test('a user that is switched off cannot log in', async () => {
  const { name } = await activeUser();
  await servers.administer('ACL', 'SETUSER', name, 'off');
  await expect.poll(() => logInAndRead(name, 'secret')).toEqual(TURNED_AWAY);
});

test.each([
  { title: 'a user of its own', credentials: 'proxy:own@' },
  { title: 'no credentials', credentials: '' },
])('requirepass set later shuts new clients out of a proxy with $title', async ({ credentials }) => {
  const redis = await ownRedis('--user', 'proxy', 'on', '>own', '~*', '&*', '+@all');
  const proxy = await ownProxy(redis.url.replace('//', `//${credentials}`));
  const earlier = await ownClient(proxy.port);
  const reads = [READ, ['GET', 'outside']];
  await earlier.callAll([['MSET', 'user:1', 'a', 'outside', 'b'], ...reads]);

  expect(await ask(redis.port, [['CONFIG', 'SET', 'requirepass', 'later']])).toEqual(['OK']);
  await expect.poll(() => ask(proxy.port, reads)).toEqual(await ask(redis.port, reads));
  expect(await earlier.callAll(reads)).toEqual(['a', 'b']);
});
