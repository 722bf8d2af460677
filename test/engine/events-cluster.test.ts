// A Cluster's engine keeps its moves from subscribers by publishing, which a user with no channels may not do.
import { expect, test } from 'vitest';
import { ownClient, ownProxy } from '../faults/fixtures.js';
import { startCluster } from '../support/cluster.js';
import { bigHash, bigSet, manyStrings, numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { job } from '../support/sequences.js';
import { type Command, plain } from '../support/wire.js';

const UNDECLARED = 'return redis.call(unpack(ARGV))';
const AFTER_A_WRITE = `redis.call('SETNX', 'out:{a}', 1) ${UNDECLARED}`;

/** A write to a packed key, and the one event that it raises. */
const WRITES: { fill(key: string): Command; write(key: string): Command; event: string }[] = [
  { fill: bigHash, write: (key) => ['HINCRBY', key, 'n', 1], event: 'hincrby' },
  { fill: bigHash, write: (key) => ['EXPIRE', key, 5000], event: 'expire' },
  { fill: bigSet, write: (key) => ['SADD', key, 'new'], event: 'sadd' },
  { fill: bigSet, write: (key) => ['DEL', key], event: 'del' },
  {
    fill: (key) => ['RPUSH', key, ...numbered('', 12_000).map((id) => job(Number(id)))],
    write: (key) => ['LPOP', key],
    event: 'lpop',
  },
  { fill: (key) => manyStrings([key, ...numbered(key, 30)]), write: (key) => ['DEL', key], event: 'del' },
];

const CALLS: Record<string, (write: Command) => Command[]> = {
  undeclared: (write) => [['EVAL', UNDECLARED, 1, 'out:{a}', ...write]],
  declared: (write) => [['EVAL', AFTER_A_WRITE, 1, write[1], ...write]],
  queued: (write) => [['MULTI'], ['EVAL', AFTER_A_WRITE, 1, write[1], ...write], ['EXEC']],
};

test('a script of a user with no channels raises only the events of its own writes', async () => {
  const cluster = await started(startCluster({ args: ['--notify-keyspace-events', 'EA'] }));
  for (const { admin } of cluster.primaries)
    await admin.call('ACL', 'SETUSER', 'app', 'on', '>app', '~*', '+@all');
  const proxy = await ownProxy(cluster.url, { namespaces: ['ns:*'], backgroundCompaction: false });
  const [owner, client, listener] = await Promise.all([0, 1, 2].map(() => ownClient(proxy.port)));
  const cases = Object.entries(CALLS).flatMap(([name, callsFor]) =>
    WRITES.map((one, at) => ({ ...one, callsFor, key: `ns:{a}${name}${at}:` })),
  );
  await owner.callAll([['SET', 'out:{a}', 1], ...cases.map(({ fill, key }) => fill(key))]);
  await owner.call('SHARDLET', 'PACK');
  for (const { key } of cases)
    expect(await owner.call('SHARDLET', 'EXPLAIN', key)).toMatch(/^form: (packed|a big key)/m);
  await client.call('AUTH', 'app', 'app');
  await listener.call('PSUBSCRIBE', '__keyevent@0__:*');

  for (const { callsFor, write, key } of cases)
    expect(String(await client.callAll(callsFor(write(key)))), key).not.toContain('ERR');
  await owner.call('DEL', 'out:{a}');
  const heard = (await listener.readMany(cases.length + 1)).map((one) =>
    (plain(one) as string[]).slice(2).join(' '),
  );
  expect(heard).toEqual(
    [...cases, { event: 'del', key: 'out:{a}' }].map(({ event, key }) => `__keyevent@0__:${event} ${key}`),
  );
});
