// A store is saved only if its snapshot shows a change, so a change that the snapshot missed would be lost.
import { Redis } from 'ioredis';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { functionFor } from '../../src/engine/bundle.js';
import { type RedisServer, startRedis } from '../support/servers.js';

let server: RedisServer;
let redis: Redis;

beforeAll(async () => {
  server = await startRedis();
  redis = new Redis(server.url);
});

afterAll(async () => {
  redis.disconnect();
  await server.stop();
});

test.each([
  ['state.churn, state.absent = 1, nil', 'nothing'],
  ['state.churn = 2', 'counts'],
  ['state.lanes.a.count = 6', 'counts'],
  ['state.lanes.a.count = nil', 'more'],
  ['state.lanes.a.shards = 2', 'more'],
  ['state.lanes.a.due = 7', 'more'],
  ['state.lanes.x = {}', 'more'],
  ['state.lanes.a = { count = 5, shards = 1 }', 'more'],
  ['state.chunked = false', 'more'],
  ["state.sheets[1].kind = 'bytes'", 'more'],
  ['table.insert(state.sheets, {})', 'more'],
  ["table.insert(state.tables, 'id')", 'more'],
  ['table.remove(state.sheets)', 'more'],
])('after %s a snapshot shows %s', async (change, expected) => {
  const script = `local snapshots = (${functionFor('storage.snapshots')})()
    local state = { churn = 1, lanes = { a = { count = 5, shards = 1 } }, sheets = { { kind = 'word' } }, tables = {} }
    local snapshot = snapshots.take(state)
    ${change}
    return { snapshots.whatChanged(snapshot) or 'more', snapshots.whatChanged(snapshot) or 'more' }`;
  expect(await redis.eval(script, 0)).toEqual([expected, expected === 'counts' ? 'nothing' : expected]);
});
