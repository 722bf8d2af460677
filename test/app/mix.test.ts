// Four common users of Redis share the namespace "*", unchanged, while their keys are packed under them.

import { hash } from 'node:crypto';
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, Worker } from 'bullmq';
import { RedisStore } from 'connect-redis';
import express from 'express';
import session from 'express-session';
import { Redis } from 'ioredis';
import { RateLimiterRedis } from 'rate-limiter-flexible';
import { createClient } from 'redis';
import { expect, test } from 'vitest';
import { fragments, sessions } from '../../bench/applications/workloads.js';
import { infoNumber } from '../../src/common/info.js';
import { times } from '../faults/helpers.js';
import { HOST } from '../support/servers.js';
import { untilPacked, useStack, whileRepeating } from '../support/stack.js';
import type { WireClient } from '../support/wire.js';

const VISITORS = 50;
/** The compiled library and scripts take 8 MB, so much less data could not show the saving. */
const [pages, states] = [fragments(6000), sessions(24_000)];
const sessionId = (index: number) => hash('sha1', String(index), 'base64url');
const orders = states.slice(0, 600).map((state, id) => ({ id, customer: JSON.parse(state).passport.user }));
const addresses = times(5000, (index) => `10.${index % 251}.${(index * 7) % 253}.${index % 241}`);

const stack = useStack({ proxies: 1, config: { namespaces: ['*'], backgroundCompaction: true } });

async function inParts<T>(items: T[], use: (item: T, index: number) => Promise<unknown>): Promise<void> {
  for (let at = 0; at < items.length; at += 200)
    await Promise.all(items.slice(at, at + 200).map((item, index) => use(item, at + index)));
}

/** Fills Redis as the application would, and has `meanwhile` wrap the work that reads and changes it. */
async function runApplication(port: number, meanwhile: (work: () => Promise<void>) => Promise<void>) {
  const connection = { host: HOST, port };
  const [client, redis] = [await createClient({ socket: connection }).connect(), new Redis(connection)];
  const store = new RedisStore({ client });
  const limiter = new RateLimiterRedis({ storeClient: redis, points: 100, duration: 3600 });
  const queue = new Queue('receipts', { connection });
  const server = express()
    .use(session({ store, secret: 'test', resave: false, saveUninitialized: false }))
    .get('/:page', async (request, response) => {
      request.session.visits = (request.session.visits ?? 0) + 1;
      const page = await redis.get(`view:category/${request.params.page}`);
      response.json({ visits: request.session.visits, page });
    })
    .listen(0, HOST);
  await once(server, 'listening');
  const cookies: string[] = [];
  const visitAll = (visits: number) =>
    inParts([...Array(VISITORS).keys()], async (id) => {
      const url = `http://${HOST}:${(server.address() as AddressInfo).port}/${id}`;
      const response = await fetch(url, { headers: { cookie: cookies[id] ?? '' } });
      cookies[id] ??= response.headers.get('set-cookie')?.split(';')[0];
      expect(await response.json()).toEqual({ visits, page: pages[id] });
    });

  async function work() {
    const done = new Map();
    const worker = new Worker(
      'receipts',
      async ({ data }) => ({ sent: done.set(data.id, data).has(data.id) }),
      {
        connection,
        concurrency: 16,
      },
    );
    try {
      await visitAll(2);
      await inParts(addresses.slice(0, 400), async (address) =>
        expect((await limiter.consume(address)).consumedPoints).toBe(2),
      );
      await inParts(states.slice(0, 400), async (text, id) =>
        expect(await store.get(sessionId(id))).toEqual(JSON.parse(text)),
      );
      await expect.poll(() => queue.getCompletedCount(), { timeout: 100_000 }).toBe(orders.length);
      expect(orders.map(({ id }) => done.get(id))).toEqual(orders);
      await visitAll(3);
    } finally {
      await worker.close();
    }
  }

  try {
    await inParts(pages, (page, id) => redis.set(`view:category/${id}`, page, 'EX', 3600));
    // The store takes a session's time to live from its cookie, which has a fixed date here.
    await inParts(states, (text, id) => client.set(`sess:${sessionId(id)}`, text, { EX: 86_400 }));
    await inParts(addresses, (address) => limiter.consume(address));
    await inParts(orders, (order) => queue.add('receipt', order, { attempts: 3 }));
    await visitAll(1);
    await meanwhile(work);
  } finally {
    server.close();
    client.destroy();
    redis.disconnect();
    await queue.close();
  }
}

/** Before 7.4, used_memory leaves out Lua's heaps, which hold the compiled library and scripts. */
async function memoryOf(redis: WireClient): Promise<number> {
  const info = await redis.call<string>('INFO', 'memory', 'server');
  const hasHeaps = !/redis_version:7\.[02]/.test(info) || info.includes('valkey_version');
  return infoNumber(info, 'used_memory') + (hasHeaps ? 0 : infoNumber(info, 'used_memory_vm_total'));
}

test('sessions, a queue, a rate limiter and a page cache take less than a third of the memory', {
  timeout: 400_000,
}, async () => {
  const keys = ['view:category/0', `sess:${sessionId(0)}`, `rlflx:${addresses[0]}`, 'bull:receipts:1'];
  await Promise.all([
    runApplication(stack.oracle.port, (work) => work()),
    runApplication(stack.proxies[0].port, async (work) => {
      await stack.pack();
      await untilPacked(stack, keys);
      await whileRepeating(() => stack.pack().then(() => sleep(100)), work);
    }),
  ]);
  await stack.pack();
  const plain = await memoryOf(stack.reference);
  // Lua's garbage comes and goes, so one low reading is not enough.
  const readings: number[] = [];
  const highestOfLast = async (count: number) =>
    readings.push(await memoryOf(stack.direct)) < count ? Infinity : Math.max(...readings.slice(-count));
  await expect.poll(() => highestOfLast(30), { interval: 100, timeout: 60_000 }).toBeLessThan(plain / 3);
});
