import { Failure } from '../../src/common/failure.js';
import { VALUE } from '../speed/data.js';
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
  /** The most that it may take of Redis's CPU, against the plain command. */
  redisCpu?: number;
}

const MAX_READ_CPU = 2.5;

function dataSet(pattern: string, write: Command, value?: (id: number) => string): DataSet {
  return {
    pattern,
    fill: (ids) => generate(ids, (id) => [[...withId(write, id), ...(value ? [value(id)] : [])]]),
    packed: withId(write, 0)[1],
  };
}

const KEY = `key:${ID}`;
// The leading digit makes the id an integer.
const CODED = `coded:1${ID}`;
const PAGED = `paged:1${ID}`;
const EXPIRING = `expiring:${ID}`;

const keys = dataSet('key:*', ['SET', KEY, VALUE]);
const coded = dataSet('coded:*', ['SET', CODED], profile);
const paged = dataSet('paged:*', ['SET', PAGED], (id) => String(random(id) % 12_000_000));
const expiring = dataSet('expiring:*', ['SET', EXPIRING, VALUE, 'EX', '3600']);
const bits: DataSet = { pattern: 'bits', fill: spreadBits, packed: 'bits' };
const bigHash = dataSet('hash', ['HSET', 'hash', ID, VALUE]);
const bigSet = dataSet('set', ['SADD', 'set', `1${ID}`]);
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

function read(sweepCase: SweepCase): SweepCase {
  return { ...sweepCase, redisCpu: MAX_READ_CPU };
}

function once(sent: Command): SweepCase['compared'] {
  return (id) => (id === 0 ? [sent] : []);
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

/** An operation is one field of a complete pass over a hash. */
function scanning(name: string, data: DataSet, sent: Command): SweepCase {
  async function pass(connection: Connection, ids: number): Promise<void> {
    let seen = 0;
    for await (const page of scan(connection, sent)) seen += page.length;
    if (seen < 2 * ids) throw new Failure(`${sent[0]} missed entries`);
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
  read(command('coded-get', coded, ['GET', CODED])),
  read(command('paged-get', paged, ['GET', PAGED])),
  read(command('expiring-get', expiring, ['GET', EXPIRING])),
  read(command('getbit', bits, ['GETBIT', 'bits', '1000500'])),
  read(many('mget', 100, [KEY])),
  command('bitcount', bits, ['BITCOUNT', 'bits'], 1, 1),
  { ...command('hgetall', bigHash, ['HGETALL', 'hash'], 1, 1), compared: once(['HGETALL', 'hash']) },
  { ...command('smembers', bigSet, ['SMEMBERS', 'set'], 1, 1), compared: once(['SMEMBERS', 'set']) },
  scanning('hscan', bigHash, ['HSCAN', 'hash']),
  {
    ...command('reconnect', keys, ['GET', KEY]),
    job: (port, ids) =>
      redisBenchmark(port, { command: ['GET', KEY], ids, connections: 50, depth: 1, reconnect: true }),
  },
  pubSub('pubsub', 16),
  command('paged-set', paged, ['SET', PAGED, '1234567']),
  command('expiring-set', expiring, ['SET', EXPIRING, VALUE, 'EX', '3600']),
  command('setbit', bits, ['SETBIT', 'bits', '1000500', '1']),
  many('mset', 100, [KEY, VALUE]),
  transaction(100),
  piped('in-turn', keys, (id, ids) => [
    withId(['GET', KEY], random(id, 0) % ids),
    withId(['SET', KEY, VALUE], random(id, 1) % ids),
  ]),
  piped('load', loaded, (id) => [['SET', `loaded:${id}`, paddedId(id)]]),
];
