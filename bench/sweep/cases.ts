import { Failure } from '../../src/common/failure.js';
import { filling } from '../speed/cases.js';
import { type Command, Connection, type Exchange, generate, scan, stream } from '../support/connection.js';
import { profile, random } from '../support/data.js';
import { ID, type Job, paddedId, redisBenchmark, repeated, withId } from '../support/load.js';

/** Keys that share a prefix, which is also their namespace. */
export interface DataSet {
  pattern: string;
  fill(ids: number): Iterable<Exchange>;
  /** A key that must be packed before the race. None for data that is meant to stay plain. */
  packed?: string;
}

export interface SweepCase {
  name: string;
  data: DataSet;
  job(port: number, ids: number): Job;
  /** Commands that must get the same replies from Shardlet as from Redis. */
  compared(id: number): Command[];
  /** A whole-collection read, which has a target. Its reply is in no fixed order. */
  whole?: boolean;
}

const SMALL_COLLECTION = 20;
const VALUE = `val:${ID}`;
const GET_SCRIPT = "return redis.call('GET', KEYS[1])";
const HGET_SCRIPT = "return redis.call('HGET', KEYS[1], ARGV[1])";

function dataSet(pattern: string, write: Command, value?: (id: number) => string): DataSet {
  return {
    pattern,
    fill: (ids) => generate(ids, (id) => [[...withId(write, id), ...(value ? [value(id)] : [])]]),
    packed: withId(write, 0)[1],
  };
}

function smallCollection(write: Command): DataSet {
  return { pattern: write[1], fill: () => filling([write], SMALL_COLLECTION) };
}

const KEY = `key:${ID}`;
// The leading digit makes the id an integer.
const CODED = `coded:1${ID}`;
const PAGED = `paged:1${ID}`;
const EXPIRING = `expiring:${ID}`;
const SCRIPTED = `scripted:${ID}`;
const COUNTER = `counter:${ID}`;
const LIMIT = `limit:${ID}`;
const RECORD = `record:${ID}`;

const keys = dataSet('key:*', ['SET', KEY, VALUE]);
const coded = dataSet('coded:*', ['SET', CODED], profile);
const paged = dataSet('paged:*', ['SET', PAGED], (id) => String(random(id) % 12_000_000));
const expiring = dataSet('expiring:*', ['SET', EXPIRING, VALUE, 'EX', '3600']);
const counters = dataSet('counter:*', ['SET', COUNTER, '1']);
const limits = dataSet('limit:*', ['SET', LIMIT, '1', 'EX', '3600']);
const records: DataSet = { ...dataSet('record:*', ['HSET', RECORD, 'name', VALUE]), packed: undefined };
const bits: DataSet = { pattern: 'bits', fill: spreadBits, packed: 'bits' };
const bigHash = dataSet('hash', ['HSET', 'hash', ID, VALUE]);
const bigSet = dataSet('set', ['SADD', 'set', `1${ID}`]);
const smallHash = smallCollection(['HSET', 'small-hash', ID, VALUE]);
const smallSet = smallCollection(['SADD', 'small-set', `1${ID}`]);
// A script may unpack the keys that it names, so scripts have data of their own.
const scriptKeys = dataSet('scripted:*', ['SET', SCRIPTED, VALUE]);
const scriptHash = dataSet('script-hash', ['HSET', 'script-hash', ID, VALUE]);
const loaded: DataSet = { pattern: 'loaded:*', fill: () => [] };

/** Runs of a thousand bits, a million apart. */
function spreadBits(ids: number): Iterable<Exchange> {
  return generate(ids, (id) => [['SETBIT', 'bits', String(Math.floor(id / 1000) * 1e6 + (id % 1000)), '1']]);
}

function command(name: string, data: DataSet, sent: Command, connections = 50, depth = 16): SweepCase {
  return {
    name,
    data,
    job: (port, ids) => redisBenchmark(port, { command: sent, ids, connections, depth }),
    compared: (id) => [withId(sent, id)],
  };
}

function whole(name: string, data: DataSet, sent: Command): SweepCase {
  const isSmall = data.packed === undefined;
  return { ...(isSmall ? command(name, data, sent) : command(name, data, sent, 1, 1)), whole: true };
}

function many(name: string, count: number, perKey: Command): SweepCase {
  const sent = [name.toUpperCase(), ...Array(count).fill(perKey).flat()];
  return command(`${name}-${count}`, keys, sent, 50, 1);
}

/** Sends commands from this process, down one connection, without waiting for replies. */
function piped(name: string, data: DataSet, commands: (id: number, ids: number) => Command[]): SweepCase {
  return {
    name,
    data,
    job(port, ids) {
      let next = 0;
      function* exchanges(times: number): Generator<Exchange> {
        for (let time = 0; time < times; time++) for (const each of commands(next++, ids)) yield [each];
      }
      return repeated(1, (times) => stream(port, exchanges(times)));
    },
    compared: (id) => commands(id, id + 1),
  };
}

function transaction(size: number): SweepCase {
  return piped(`transaction-${size}`, keys, (id, ids) => [
    ['MULTI'],
    ...generate(size, (place) =>
      withId(place % 2 ? ['GET', KEY] : ['SET', KEY, VALUE], random(id, place) % ids),
    ),
    ['EXEC'],
  ]);
}

/** A pipeline that takes turns between commands, as an application's one connection does. */
function mixed(name: string, data: DataSet, ...turns: Command[]): SweepCase {
  return piped(`mixed-${name}`, data, (id, ids) => turns.map((each) => withId(each, random(id) % ids)));
}

/** An operation is one entry of a complete pass. */
function scanning(name: string, data: DataSet, sent: Command, options: Command = []): SweepCase {
  async function pass(connection: Connection, ids: number): Promise<void> {
    let seen = 0;
    for await (const page of scan(connection, sent, options)) seen += page.length;
    if (seen < ids * (name === 'hscan' ? 2 : 1)) throw new Failure(`${sent[0]} missed entries`);
  }
  const job = (port: number, ids: number): Job =>
    repeated(ids, (times) =>
      Connection.use(port, async (connection) => {
        for (let time = 0; time < times; time++) await pass(connection, ids);
      }),
    );
  return { name, data, job, compared: () => [] };
}

/** An operation is one message, published and received. */
function pubSub(name: string, bytes: number): SweepCase {
  const message = 'x'.repeat(bytes);
  const job = (port: number): Job =>
    repeated(1, (times) =>
      Connection.use(port, async (subscriber) => {
        const channel = `channel:${performance.now()}`;
        await subscriber.call('SUBSCRIBE', channel);
        const publications = generate<Exchange>(times, () => [['PUBLISH', channel, message], 1]);
        await Promise.all([subscriber.expect(times), stream(port, publications)]);
      }),
    );
  return { name, data: loaded, job, compared: () => [] };
}

/** Reads come first, while the data is as compaction left it. */
export const CASES: SweepCase[] = [
  command('coded-get', coded, ['GET', CODED]),
  command('paged-get', paged, ['GET', PAGED]),
  command('expiring-get', expiring, ['GET', EXPIRING]),
  command('bitcount', bits, ['BITCOUNT', 'bits'], 1, 1),
  command('getbit', bits, ['GETBIT', 'bits', '1000500']),
  many('mget', 10, [KEY]),
  many('mget', 500, [KEY]),
  whole('hgetall-small', smallHash, ['HGETALL', 'small-hash']),
  whole('hgetall-large', bigHash, ['HGETALL', 'hash']),
  whole('smembers-small', smallSet, ['SMEMBERS', 'small-set']),
  whole('smembers-large', bigSet, ['SMEMBERS', 'set']),
  scanning('scan', keys, ['SCAN'], ['MATCH', 'key:*']),
  scanning('hscan', bigHash, ['HSCAN', 'hash']),
  scanning('sscan', bigSet, ['SSCAN', 'set']),
  {
    ...command('churn', keys, ['GET', KEY]),
    job: (port, ids) =>
      redisBenchmark(port, { command: ['GET', KEY], ids, connections: 50, depth: 1, reconnect: true }),
  },
  pubSub('pubsub-16B', 16),
  pubSub('pubsub-16KB', 16_384),
  command('coded-set', coded, ['SET', CODED, profile(0)]),
  command('paged-set', paged, ['SET', PAGED, '1234567']),
  command('expiring-set', expiring, ['SET', EXPIRING, VALUE, 'EX', '3600']),
  command('expiring-expire', expiring, ['EXPIRE', EXPIRING, '3600']),
  command('setbit', bits, ['SETBIT', 'bits', '1000500', '1']),
  command('incr', counters, ['INCR', COUNTER]),
  many('mset', 10, [KEY, VALUE]),
  many('mset', 500, [KEY, VALUE]),
  mixed('get-set', keys, ['GET', KEY], ['SET', KEY, VALUE]),
  mixed('incr-expire', limits, ['INCR', LIMIT], ['EXPIRE', LIMIT, '3600']),
  mixed('hset-expire', records, ['HSET', RECORD, 'seen', '1'], ['EXPIRE', RECORD, '3600']),
  mixed('outside', keys, ['GET', KEY], ['GET', `outside:${ID}`]),
  transaction(2),
  transaction(100),
  piped('load-strings', loaded, (id) => [['SET', `loaded:${id}`, paddedId(id)]]),
  piped('load-hash', loaded, (id) => [['HSET', 'loaded:hash', String(id), paddedId(id)]]),
  piped('load-set', loaded, (id) => [['SADD', 'loaded:set', String(random(id))]]),
  command('script-string', scriptKeys, ['EVAL', GET_SCRIPT, '1', SCRIPTED]),
  command('script-hash', scriptHash, ['EVAL', HGET_SCRIPT, '1', 'script-hash', ID]),
];
