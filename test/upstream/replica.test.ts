import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { lines, ownClient, ownProxy, ownRedis, ownTwins } from '../faults/fixtures.js';
import { ask, reload, runTool, times } from '../faults/helpers.js';
import { Sample } from '../faults/sample.js';
import { HOST, TINY_SHARDS } from '../support/servers.js';
import { whileRepeating } from '../support/stack.js';
import { plain } from '../support/wire.js';

const sample = new Sample('user:');
const CALM = { backgroundCompaction: false };
const SMALL = lines(`
  ZADD user:z 0 a 0 b 0 c; SADD user:s1 a b; SADD user:s2 b c; GEOADD user:geo 13.4 52.5 berlin
  SET user:bits foobar; RPUSH user:list a b c; HSET user:small f v`);
const LEX = ['ZRANGEBYLEX', 'user:z', '-', '+'];
/** A script's declared keys are unpacked, which only the primary can do. */
const PINNED_LEX = ['EVAL', "return redis.call('ZRANGEBYLEX', KEYS[1], '-', '+')", 1, 'user:z'];

const server = (...args: string[]) => ownRedis(...TINY_SHARDS, '--repl-diskless-sync-delay', '0', ...args);
const replicaOf = ({ port }: { port: number }, ...args: string[]) =>
  server('--replicaof', HOST, String(port), ...args);
let marks = 0;

async function caughtUp(primary: { port: number }, replica: { port: number }) {
  const mark = ++marks;
  await ask(primary.port, [['HSET', 'marks', mark, '']]);
  await expect.poll(() => ask(replica.port, [['HEXISTS', 'marks', mark]])).toEqual([1]);
}

/** Packs a key through a proxy of the primary, and says whether it has gone from the primary. */
async function packs(writer: { port: number }, primary: { port: number }, key: string) {
  await ask(writer.port, [['SHARDLET', 'PACK']]);
  return (await ask(primary.port, [['EXISTS', key]]))[0] === 0;
}

/** A primary with small keys of each type, packed, and a proxy for it. */
async function packedPrimary() {
  const primary = await server();
  const writer = await ownProxy(primary.url, CALM);
  await ask(writer.port, SMALL);
  expect(await packs(writer, primary, 'user:z')).toBe(true);
  return { primary, writer };
}

/** The sample on a primary with a replica, a proxy on each, and an oracle that is a replica too. */
async function setUp() {
  const [{ primary, writer }, oracle] = await Promise.all([packedPrimary(), server()]);
  const [replica, oracleReplica] = await Promise.all([replicaOf(primary), replicaOf(oracle)]);
  await ask(oracle.port, SMALL);
  const fields = ['HSET', sample.hash, ...times(sample.size, (id) => [id, `field${id}`]).flat()];
  const members = ['SADD', sample.set, ...times(sample.size, (id) => id)];
  for (const { port } of [writer, oracle]) await ask(port, [fields, members, ...sample.writes]);
  const bothCaughtUp = () => Promise.all([caughtUp(primary, replica), caughtUp(oracle, oracleReplica)]);
  await bothCaughtUp();
  expect(await ask(replica.port, lines('TYPE user:hash; EXISTS user:1 user:z'))).toEqual(['stream', 0]);
  const reader = await ownProxy(replica.url);
  const primaries = await ownTwins(writer.port, oracle.port);
  const replicas = await ownTwins(reader.port, oracleReplica.port);
  return { primary, replica, writer, reader, primaries, replicas, bothCaughtUp };
}

const READS = lines(`
  GET user:1; GET user:none; MGET user:1 user:2 outside; STRLEN user:1; GETRANGE user:1 1 3; TTL user:1
  HGET user:hash 1; HMGET user:hash 1 none; HLEN user:hash; HEXISTS user:hash 2; HSTRLEN user:hash 2
  SISMEMBER user:set 1; SMISMEMBER user:set 1 none; SCARD user:set; GET user:hash
  EXISTS user:1 user:hash; TYPE user:hash; TYPE user:set; DBSIZE; KEYS user:h*
  MULTI; GET user:1; HGET user:hash 1; EXEC`);

test('rewritten reads work on a replica, and follow the primary through writes and compaction', async () => {
  const { writer, reader, primaries, replicas, bothCaughtUp } = await setUp();
  await replicas.same(...READS);
  await sample.check(reader.port);
  expect(await replicas.client.call('HGETALL', sample.hash)).toHaveLength(2 * sample.size);
  expect(await replicas.client.call('SMEMBERS', sample.set)).toHaveLength(sample.size);

  const later = new Sample('user:later:', 2000);
  await later.write(writer.port);
  await runTool('compact', writer.configFile);
  await bothCaughtUp();
  await later.check(reader.port);
  await sample.check(reader.port);

  await primaries.same(...lines('SET user:1 new; HDEL user:hash 1; SET user:2 brief PX 50'));
  await bothCaughtUp();
  expect(await replicas.same(['HGET', sample.hash, 1], ['GET', 'user:1'])).toBe('new');
  await expect.poll(() => replicas.client.call('GET', 'user:2')).toBeNull();
});

test('a replica answers every read, and refuses writes as Redis does until it is promoted', async () => {
  const { primary, replica, writer, reader, replicas } = await setUp();
  const { same } = replicas;
  await same(
    LEX,
    ['SORT_RO', 'user:list', 'BY', 'user:weight:*', 'GET', '#', 'GET', 'user:*'],
    ...lines(`
      SINTER user:s1 user:s2; GEOSEARCH user:geo FROMLONLAT 13 52 BYRADIUS 100 km; BITCOUNT user:bits
      SINTERCARD 2 user:set user:set; DUMP user:none; WATCH user:3; MULTI; LPOS user:list b; GET user:3; EXEC`),
    ['EVAL', "return redis.call('HGET', KEYS[1], 'f')", 1, 'user:small'],
    ['EVAL', "return redis.call('BITCOUNT', 'user:4')", 0],
    ['EVAL_RO', "return redis.call('BITCOUNT', 'user:5')", 0],
  );
  for (const write of lines(`
    SET user:1 x; SET user:1 x NX; INCR user:count; DEL user:1; DEL user:none; EXPIRE user:hash 10; GETDEL user:1
    HSET user:hash 1 x; HDEL user:hash 1; SADD user:set 1; SREM user:set 1; APPEND user:1 x; SET outside x`)) {
    expect(await same(write)).toMatch(/^-READONLY/);
  }
  expect(await same(...lines('MULTI; GET user:1; SET user:1 x; EXEC'))).toMatch(/^-EXECABORT/);
  await sample.check(reader.port);
  expect(await packs(writer, primary, 'user:z')).toBe(true);

  await runTool('verify', writer.configFile);
  await ask(replica.port, [['REPLICAOF', 'NO', 'ONE']]);
  await expect.poll(() => ask(reader.port, [['RPUSH', 'user:promoted', 1]])).toEqual([1]);
  await same(LEX);
  await new Sample('user:after:').write(reader.port);
  await runTool('verify', reader.configFile);
});

test('no read misses on a replica of a replica while the primary packs again and again', async () => {
  const { primary, writer } = await packedPrimary();
  const last = await replicaOf(await replicaOf(primary));
  await caughtUp(primary, last);
  const client = await ownClient((await ownProxy(last.url, { namespaces: [] })).port);
  // Reads unpack a key only once it is hot, and each PACK starts that count again. So the keys must be few.
  const keys = times(5, (id) => `user:z${id}`);
  await ask(
    writer.port,
    keys.map((key) => ['ZADD', key, 0, key]),
  );
  await caughtUp(primary, last);
  let [packed, turn] = [0, 0];
  await whileRepeating(
    async () => {
      const key = keys[turn++ % keys.length];
      expect(await client.call('ZRANGEBYLEX', key, '-', '+')).toEqual([key]);
    },
    async () => {
      while (packed < 12 * keys.length)
        packed += (await ask(writer.port, [['SHARDLET', 'PACK']]))[0] as number;
    },
  );
});

test('a namespace that the primary starts to pack is known on the replica by then', async () => {
  const { primary, writer } = await packedPrimary();
  const replica = await replicaOf(primary);
  await ask(primary.port, lines('SET item:1 kept'));
  await caughtUp(primary, replica);
  const client = await ownClient((await ownProxy(replica.url)).port);
  reload(writer, { namespaces: ['user:*', 'item:*'] });
  await whileRepeating(
    async () => expect(await client.call('GET', 'item:1')).toBe('kept'),
    () => expect.poll(() => packs(writer, primary, 'item:1')).toBe(true),
  );
});

test('a script waits for a replica that lags, and reads go on while the primary is out of reach', async () => {
  const { primary } = await packedPrimary();
  const middle = await replicaOf(primary);
  const replica = await replicaOf(middle);
  await caughtUp(primary, replica);
  const reader = await ownProxy(replica.url);
  const client = await ownClient(reader.port);
  middle.signal('SIGSTOP');
  client.write(PINNED_LEX);
  await expect.poll(() => ask(primary.port, [['EXISTS', 'user:z']])).toEqual([1]);
  middle.signal('SIGCONT');
  expect(plain(await client.read())).toEqual(['a', 'b', 'c']);

  await primary.kill();
  await expect.poll(() => reader.logs()).toContain("cannot use the replica's primary");
  expect(
    await client.callAll(
      lines('GET user:bits; BITCOUNT user:bits; XREAD STREAMS user:none 0; INCR user:count'),
    ),
  ).toEqual(['foobar', 26, null, expect.stringMatching(/^-READONLY/)]);
});

test("a primary that refuses the replica's credentials leaves all reads but tracked ones", async () => {
  const { primary } = await packedPrimary();
  const replica = await replicaOf(primary, '--user', 'reader', 'on', '>secret', '~*', '&*', '+@all');
  await caughtUp(primary, replica);
  const reader = await ownProxy(`redis://reader:secret@${HOST}:${replica.port}`);
  const replies = await ask(reader.port, [
    ...lines('LRANGE user:list 0 -1; HGET user:small f; CLIENT TRACKING on BCAST; WATCH user:z'),
    LEX,
  ]);
  expect(replies).toEqual([
    ['a', 'b', 'c'],
    'v',
    expect.stringContaining('tracking needs the primary'),
    'OK',
    ['a', 'b', 'c'],
  ]);
  expect(reader.logs()).toContain('refused the user name or password');
});

test('a watch on a replica that cannot pin notices a change that was undone', async () => {
  const { primary, writer } = await packedPrimary();
  await ask(primary.port, lines('CONFIG SET repl-ping-replica-period 3600'));
  const replica = await replicaOf(primary, '--user', 'reader', 'on', '>secret', '~*', '&*', '+@all');
  await caughtUp(primary, replica);
  const client = await ownClient((await ownProxy(`redis://reader:secret@${HOST}:${replica.port}`)).port);
  const transaction = lines('MULTI; GET user:bits; EXEC');

  await client.call('WATCH', 'user:bits');
  await ask(writer.port, lines('SET user:bits other; SET user:bits foobar'));
  expect(await packs(writer, primary, 'user:bits')).toBe(true);
  await caughtUp(primary, replica);
  expect(await client.callAll(transaction)).toEqual(['OK', 'QUEUED', null]);

  await primary.kill();
  await client.call('WATCH', 'user:bits');
  expect(await client.callAll(transaction)).toEqual(['OK', 'QUEUED', ['foobar']]);
});

test('a client can turn tracking on as soon as its server has been made a replica', async () => {
  const [{ primary }, follower] = await Promise.all([packedPrimary(), server()]);
  const { port } = await ownProxy(follower.url);
  // The server cannot follow a primary that is stopped, and its proxy cannot join that either.
  primary.signal('SIGSTOP');
  await ask(follower.port, [['REPLICAOF', HOST, primary.port]]);
  const tracking = ask(port, lines('CLIENT TRACKING on BCAST'));
  await sleep(1200);
  primary.signal('SIGCONT');
  expect(await tracking).toEqual(['OK']);
});

test('pins follow a replica to its next primary, which waits before it packs a busy key', async () => {
  const { primary } = await packedPrimary();
  const [heir, replica] = await Promise.all([replicaOf(primary), replicaOf(primary)]);
  await Promise.all([caughtUp(primary, heir), caughtUp(primary, replica)]);
  const client = await ownClient((await ownProxy(replica.url)).port);
  await client.call(...PINNED_LEX);
  await ask(heir.port, [['REPLICAOF', 'NO', 'ONE']]);
  const writer = await ownProxy(heir.url, CALM);
  expect(await packs(writer, heir, 'user:z')).toBe(false);
  await ask(replica.port, [['REPLICAOF', HOST, heir.port]]);
  await primary.kill();
  await expect.poll(() => client.call('BITCOUNT', 'user:bits')).toBe(26);
  await expect.poll(() => packs(writer, heir, 'user:z')).toBe(true);
  expect(await client.call(...PINNED_LEX)).toEqual(['a', 'b', 'c']);
});

test("a replica's clients hear of writes to packed keys, by tracking and by events", async () => {
  const { primary, writer } = await packedPrimary();
  const replica = await replicaOf(primary);
  await caughtUp(primary, replica);
  const reader = await ownProxy(replica.url);
  const [tracker, listener] = await Promise.all([ownClient(reader.port), ownClient(reader.port)]);
  await tracker.callAll(lines('HELLO 3; CLIENT TRACKING on BCAST PREFIX user:'));
  await ask(writer.port, lines('SET user:new 1'));
  expect(plain(await tracker.read())).toEqual(['invalidate', ['user:new']]);
  tracker.close();

  await ask(reader.port, lines('CONFIG SET notify-keyspace-events K$'));
  await listener.call('SUBSCRIBE', '__keyspace@0__:user:other');
  await ask(writer.port, lines('SET user:other 1'));
  expect(plain(await listener.read())).toEqual(['message', '__keyspace@0__:user:other', 'set']);
});

test('a replica that would sync through the proxy is told why it cannot', async () => {
  const redis = await ownRedis();
  const proxy = await ownProxy(redis.url);
  const replica = await ownRedis('--replicaof', HOST, String(proxy.port));
  await expect.poll(() => replica.logs()).toContain('a replica must connect to Redis itself');
  expect(await ask(proxy.port, lines('REPLCONF ACK 0; SYNC; PSYNC ? -1'))).toEqual(
    Array(3).fill(expect.stringMatching(/^-ERR Shardlet refuses this command: a replica must/)),
  );
  expect(String(await ask(redis.port, [['INFO', 'replication']]))).toContain('connected_slaves:0');
});

test('INFO counts the replicas, and gives the address of no server', async () => {
  const primary = await server();
  const replica = await replicaOf(primary);
  await caughtUp(primary, replica);
  const proxy = await ownProxy(primary.url);
  const [info, direct] = await Promise.all(
    [proxy, primary].map(({ port }) => ask(port, [['INFO']]).then(String)),
  );
  for (const text of [info, direct]) expect(text).toContain('connected_slaves:1');
  expect(info).not.toMatch(new RegExp(`port[:=](${primary.port}|${replica.port})`));
});
