// Data, commands and listeners for the tests of keyspace events and of client tracking.
import { beforeEach } from 'vitest';
import { expectPacked } from './physical.js';
import { bigHash, bigSet, manyStrings, numbered } from './samples.js';
import { type Stack, useStack } from './stack.js';
import { type Command, plain, type Value, type WireClient } from './wire.js';

export const notify = (flags: string): Command => ['CONFIG', 'SET', 'notify-keyspace-events', flags];
export const track = (mode: string): Command => [
  'CLIENT',
  'TRACKING',
  'ON',
  ...mode.split(' ').filter(Boolean),
];

export const SMALL = ['ns:1', 'ns:text', 'ns:h', 'ns:s', 'ns:z', 'ns:l'];
export const BIG = ['ns:hash', 'ns:set', 'ns:bitmap'];
export const DATA: Command[] = [
  manyStrings(numbered('ns:', 20)),
  ['SET', 'ns:text', 'long '.repeat(60), 'EX', 5000],
  ['HSET', 'ns:h', 'a', 1, 'b', 2],
  ['SADD', 'ns:s', 'a', 'b'],
  ['ZADD', 'ns:z', 1, 'a', 2, 'b'],
  ['RPUSH', 'ns:l', 'a', 'b'],
  ['EXPIRE', 'ns:l', 5000],
  bigHash('ns:hash'),
  bigSet('ns:set'),
  ['SETBIT', 'ns:bitmap', 8_000_000, 1],
];

export const READS: Command[] = [
  ['MGET', 'ns:1', 'ns:2', 'ns:3', 'ns:4', 'ns:6', 'ns:new', 'ns:9'],
  ['GET', 'ns:text'],
  ['GET', 'ns:absent'],
  ['EXISTS', 'ns:5', 'ns:absent'],
  ['TTL', 'ns:7'],
  ['HGETALL', 'ns:h'],
  ['HGET', 'ns:absent', 'a'],
  ['SCARD', 'ns:s'],
  ['ZRANGE', 'ns:z', 0, -1],
  ['LRANGE', 'ns:l', 0, -1],
  ['HGET', 'ns:hash', 'f1'],
  ['SISMEMBER', 'ns:set', 1],
  ['GETBIT', 'ns:bitmap', 1],
];

export const WRITES: Command[] = [
  ['SET', 'ns:1', 'changed'],
  ['INCR', 'ns:2'],
  ['EXPIRE', 'ns:3', 1000],
  ['DEL', 'ns:4'],
  ['RENAME', 'ns:5', 'ns:6'],
  ['APPEND', 'ns:text', 'x'],
  ['SET', 'ns:new', 'x'],
  ['HINCRBY', 'ns:h', 'a', 1],
  ['SREM', 'ns:s', 'a', 'b'],
  ['ZADD', 'ns:z', 3, 'c'],
  ['LPOP', 'ns:l'],
  ['EVAL', "return redis.call('INCR', 'ns:9')", 0],
  ['HSET', 'ns:hash', 'f1', 'changed'],
  ['HDEL', 'ns:hash', 'f2'],
  ['HINCRBYFLOAT', 'ns:hash', 'f3', 0.5],
  ['HDEL', 'ns:hash', 'absent'],
  ['SADD', 'ns:set', 1],
  ['SMOVE', 'ns:set', 'ns:moved', 2],
  ['SETBIT', 'ns:bitmap', 9, 1],
  ['BITFIELD', 'ns:bitmap', 'SET', 'u8', 80, 7],
  bigHash('ns:grown'),
];

/** What was pushed to a RESP3 or subscribed client so far. */
export async function received(client: WireClient): Promise<Value[][]> {
  const messages: Value[][] = [];
  // Broadcasts follow the replies of their turn, so they may come behind the first PING.
  for (const _ of [1, 2]) {
    client.write(['PING', 'end']);
    for (
      let message = plain(await client.read());
      [message].flat().at(-1) !== 'end';
      message = plain(await client.read())
    )
      messages.push(message as Value[]);
  }
  return messages;
}

export function useData(): Stack {
  const stack = useStack();
  beforeEach(async () => {
    await (await stack.twin()).check(notify(''), ...DATA);
    await stack.pack();
    await expectPacked(stack.direct, [...SMALL, ...BIG]);
  });
  return stack;
}
