import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import RedisParser from 'redis-parser';
import { expect, onTestFinished, test } from 'vitest';
import { encodeCommand } from '../../src/resp/values.js';
import { ownClient } from '../faults/fixtures.js';
import { compactNow } from '../support/compaction.js';
import { packedAmong } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { HOST, startProxy, startRedis } from '../support/servers.js';

const INFO = `local words = redis.call('LRANGE', 'index:' .. ARGV[1], 0, -1)
  local prefixes = words[3] == 'PREFIX' and { unpack(words, 5, 4 + words[4]) } or {}
  return { 'index_name', ARGV[1], 'index_definition', { 'key_type', words[2], 'prefixes', prefixes } }`;
const CREATE = `if redis.call('SADD', 'indexes', ARGV[1]) == 0 then return { err = 'Index already exists' } end
  redis.call('RPUSH', 'index:' .. ARGV[1], unpack(ARGV, 2))
  return { ok = 'OK' }`;

/** Commands of Redis that answer as a search module's do. */
function translated([name, ...args]: string[]): string[] {
  const known: Record<string, string[]> = {
    'ft._list': ['SMEMBERS', 'indexes'],
    'ft.info': ['EVAL', INFO, '0'],
    'ft.create': ['EVAL', CREATE, '0'],
  };
  if (name.toLowerCase() === 'command')
    return [
      name,
      ...args.map((arg) => ({ 'ft._list': 'get', 'ft.create': 'lolwut' })[arg.toLowerCase()] ?? arg),
    ];
  return [...(known[name.toLowerCase()] ?? [name]), ...args];
}

/** A proxy on a Redis with a mock of the module, which COMMAND lists in the place of LOLWUT. */
async function startWithSearch() {
  const redis = await started(startRedis());
  const mock = createServer((client) => {
    const server = connect(redis.port, HOST);
    const parser = new RedisParser({
      returnBuffers: true,
      returnError: () => client.destroy(),
      returnReply: (words: Buffer[]) =>
        server.write(encodeCommand(translated(words.map((word) => word.toString('latin1'))))),
    });
    client.on('data', (chunk) => parser.execute(chunk));
    server.on('data', (chunk) =>
      client.write(chunk.toString('latin1').replace('$6\r\nlolwut', '$9\r\nFT.CREATE'), 'latin1'),
    );
    for (const socket of [client, server])
      socket.on('error', () => {}).on('close', () => void [client.destroy(), server.destroy()]);
  }).listen(0, HOST);
  await once(mock, 'listening');
  onTestFinished(() => void mock.close());
  const url = `redis://${HOST}:${(mock.address() as AddressInfo).port}`;
  const proxy = await started(
    startProxy({ upstream: url, namespaces: ['ns:*'], backgroundCompaction: false }),
  );
  const [client, direct] = await Promise.all([ownClient(proxy.port), ownClient(redis.port)]);
  const create = (definition: string) =>
    client.call('FT.CREATE', ...definition.split(' '), 'SCHEMA', 'f', 'TAG');
  return { client, direct, create, compact: () => compactNow({ redis: { url } }) };
}

const BIG = numbered('f', 2000);

test.for([
  {
    definition: ['ON', 'HASH', 'PREFIX', 2, 'other:', 'ns:doc:'],
    packed: ['ns:doc:set', 'ns:small', 'ns:big'],
  },
  { definition: ['ON', 'HASH'], packed: ['ns:doc:set'] },
  { definition: ['ON', 'JSON'], packed: ['ns:doc:small', 'ns:doc:big', 'ns:doc:set', 'ns:small', 'ns:big'] },
])('an index $definition keeps its hashes plain', async ({ definition, packed }) => {
  const { client, direct, compact } = await startWithSearch();
  await direct.callAll([
    ['SADD', 'indexes', 'one'],
    ['RPUSH', 'index:one', ...definition],
  ]);
  // This makes the proxy send a heartbeat.
  await client.call('CONFIG', 'SET', 'timeout', 0);
  const writes = [
    ['HSET', 'ns:doc:small', 'f', 'v'],
    ['HSET', 'ns:doc:big', ...BIG],
    ['SADD', 'ns:doc:set', 'm'],
    ['HSET', 'ns:small', 'f', 'v'],
    ['HSET', 'ns:big', ...BIG],
  ];
  await client.callAll(writes);
  await client.call('SHARDLET', 'PACK');
  await compact();
  expect(
    await packedAmong(
      direct,
      writes.map(([, key]) => key),
    ),
  ).toEqual(packed);
});

test('FT.CREATE is refused where it would miss packed hashes, and holds from the moment that it is not', async () => {
  const { client, direct, create } = await startWithSearch();
  expect(await create('early ON HASH PREFIX 1 ns:doc:')).toBe('OK');
  await client.callAll([
    ['HSET', 'ns:doc:1', 'f', 'v'],
    ['HSET', 'ns:big', ...BIG],
  ]);
  await client.call('SHARDLET', 'PACK');
  expect(await packedAmong(direct, ['ns:doc:1', 'ns:big'])).toEqual(['ns:big']);
  await client.call('RENAME', 'ns:big', 'ns:doc:2');
  expect(await direct.call('HLEN', 'ns:doc:2')).toBe(1000);

  await client.call('SET', 'ns:short', 'x');
  const answerTo = async (definition: string) => JSON.stringify(await create(definition));
  for (const definition of [
    'late ON HASH PREFIX 2 other: n',
    'late ON HASH',
    'late STOPWORDS 3 prefix 1 other:',
  ])
    expect(await answerTo(definition)).toContain('would miss packed hashes');
  expect(await answerTo('early ON HASH PREFIX 1 ns:doc:')).toContain('Index already exists');
  expect(await create('apart ON HASH PREFIX 1 other:')).toBe('OK');
  expect(await create('json ON JSON PREFIX 1 ns:')).toBe('OK');
  expect((await direct.call<string[]>('SMEMBERS', 'indexes')).sort()).toEqual(['apart', 'early', 'json']);
});
