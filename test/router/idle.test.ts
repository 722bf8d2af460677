import { expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis } from '../faults/fixtures.js';
import type { WireClient } from '../support/wire.js';

const TIMEOUT = ['--timeout', '2'];

/** Keeps a client active until two idle ones have been closed, one after another. */
async function outlast(client: WireClient, port: number): Promise<void> {
  for (let round = 0; round < 2; round++) {
    const idle = await ownClient(port);
    await idle.call('CLIENT', 'ID');
    await expect
      .poll(async () => [await client.call('PING'), idle.socket.destroyed], { interval: 200 })
      .toEqual(['QUEUED', true]);
  }
}

/** What becomes of clients that are silent, and of one that talks inside a transaction. */
async function fates(port: number) {
  const silent = await Promise.all(
    ['PING', 'SUBSCRIBE news', 'MONITOR', 'BLPOP jobs 0'].map(async (text) => {
      const client = await ownClient(port);
      client.write(...lines(text));
      return client;
    }),
  );
  const talker = await ownClient(port);
  await talker.callAll(lines('WATCH key; MULTI'));
  await outlast(talker, port);
  const closed = silent.map(({ socket }) => socket.destroyed);
  return { closed, result: (await talker.call<string[]>('EXEC'))[0] };
}

test('Redis’s timeout closes the clients that it would close without the proxy', async () => {
  const [redis, oracle] = await Promise.all([ownRedis(...TIMEOUT), ownRedis(...TIMEOUT)]);
  const [actual, expected] = await Promise.all([fates((await ownProxy(redis.url)).port), fates(oracle.port)]);
  expect(actual).toEqual(expected);
  expect(actual).toEqual({ closed: [true, false, false, false], result: 'PONG' });
});

test('where the timeout cannot be read, it still spares an active client', async () => {
  const redis = await ownRedis(...TIMEOUT, '--rename-command', 'CONFIG', '');
  expect(await fates((await ownProxy(redis.url)).port)).toMatchObject({ result: 'PONG' });
});
