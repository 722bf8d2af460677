import type { Random } from '../support/differential/random.js';
import { times } from './helpers.js';
import { History, type State } from './history.js';
import {
  absent,
  adds,
  appends,
  ok,
  present,
  previous,
  type Request,
  reads,
  request,
  transaction,
  writes,
} from './operations.js';

/** Something that holds one value, and has a history of its own. */
export interface Register {
  history: History;
  read: Request;
  write(random: Random): Request;
  remove: Request;
}

const ENTRIES = 96;
const COUNTERS = 4;
const ADD_SCRIPT = "return redis.call('INCRBY', KEYS[1], ARGV[1])";
const SWAP_SCRIPT = "return redis.call('SET', KEYS[1], ARGV[1], 'GET')";

/** Distinct values, so that a stale one stands out: integers, short text, and text too long for a shard. */
function newValue(random: Random): string {
  const id = random.below(2 ** 32);
  return random.pick([`${id}`, `v${id}`, `{"id":${id},"plan":"free"}`, `${id}.`.repeat(12)]);
}

/** Varied amounts, so that an increment in doubt cannot pass for a doubled one. */
function newAmount(random: Random): number {
  return 1 + random.below(100_000);
}

/** Long enough to become a record. Its words change every few seconds, so that codings grow stale. */
function newDocument(random: Random): string {
  const era = Math.floor(Date.now() / 5000).toString(36);
  return JSON.stringify(
    random.several(16, () => ({ [`${era}-item`]: random.below(2 ** 32), plan: era.repeat(4) })),
  );
}

function text(key: string, makeValue = newValue): Register {
  return {
    history: new History(key),
    read: request(reads(previous), ['GET', key]),
    remove: request(writes(null, present), ['DEL', key]),
    write(random) {
      const value = makeValue(random);
      if (random.chance(0.05)) return request(appends(value), ['APPEND', key, value]);
      if (random.chance(0.05)) return request(writes(value, previous), ['EVAL', SWAP_SCRIPT, 1, key, value]);
      return random.pick([
        request(writes(value, ok), ['SET', key, value]),
        request(writes(value, ok), ['SET', key, value, 'EX', 86_400]),
        request(writes(value, previous), ['GETSET', key, value]),
      ]);
    },
  };
}

function counter(key: string): Register {
  return {
    ...text(key),
    write(random) {
      const amount = newAmount(random);
      return request(adds(amount), ['INCRBY', key, amount]);
    },
  };
}

function field(key: string, name: string): Register {
  return {
    history: new History(`${key} ${name}`),
    read: request(reads(previous), ['HGET', key, name]),
    remove: request(writes(null, present), ['HDEL', key, name]),
    write(random) {
      const value = newValue(random);
      return request(writes(value, absent), ['HSET', key, name, value]);
    },
  };
}

function fieldCounter(key: string, name: string): Register {
  return {
    ...field(key, name),
    write(random) {
      const amount = newAmount(random);
      return request(adds(amount), ['HINCRBY', key, name, amount]);
    },
  };
}

function member(key: string, name: string): Register {
  return {
    history: new History(`${key} ${name}`),
    read: request(reads(present), ['SISMEMBER', key, name]),
    remove: request(writes(null, present), ['SREM', key, name]),
    write: () => request(writes(name, absent), ['SADD', key, name]),
  };
}

function score(key: string, name: string): Register {
  return {
    history: new History(`${key} ${name}`),
    read: request(reads(previous), ['ZSCORE', key, name]),
    remove: request(writes(null, present), ['ZREM', key, name]),
    write(random) {
      const amount = newAmount(random);
      return request(adds(amount, String), ['ZINCRBY', key, amount, name]);
    },
  };
}

/** The state is the elements, each followed by a space. */
function list(key: string): Register {
  const elementsOf = (state: State) => state?.split(' ').slice(0, -1) ?? [];
  return {
    history: new History(key),
    read: request(reads(elementsOf), ['LRANGE', key, 0, -1]),
    remove: request(writes(null, present), ['DEL', key]),
    write(random) {
      const value = newValue(random);
      const push = (state: State) => ({
        state: `${state ?? ''}${value} `,
        reply: elementsOf(state).length + 1,
      });
      const pop = (state: State) => ({
        state: state?.slice(state.indexOf(' ') + 1) || null,
        reply: elementsOf(state)[0] ?? null,
      });
      return random.chance(0.2) ? request(pop, ['LPOP', key]) : request(push, ['RPUSH', key, value]);
    },
  };
}

/** One number kept in a string, a field of a big hash and a key of no namespace. They never disagree. */
function triplet(key: string, hash: string): Register {
  const outside = `outside:${key}`;
  const thrice = (value: unknown) => [value, value, value];
  return {
    history: new History(`transactions on ${key}`),
    read: transaction(reads(thrice), [
      ['GET', key],
      ['GET', outside],
      ['HGET', hash, key],
    ]),
    remove: transaction(
      writes(null, (state) => thrice(present(state))),
      [
        ['DEL', key],
        ['DEL', outside],
        ['HDEL', hash, key],
      ],
    ),
    write(random) {
      const amount = newAmount(random);
      return transaction(adds(amount, thrice), [
        ['INCRBY', key, amount],
        // The engine cannot carry a script, as it does the other writes.
        random.chance(0.7) ? ['INCRBY', outside, amount] : ['EVAL', ADD_SCRIPT, 1, outside, amount],
        ['HINCRBY', hash, key, amount],
      ]);
    },
  };
}

/** Two strings that single commands write together. */
function pair(first: string, second: string): Register {
  return {
    history: new History(`${first} with ${second}`),
    read: request(
      reads((state) => [state, state]),
      ['MGET', first, second],
    ),
    remove: request(
      writes(null, (state) => 2 * present(state)),
      ['DEL', first, second],
    ),
    write(random) {
      const value = newValue(random);
      return request(writes(value, ok), ['MSET', first, value, second, value]);
    },
  };
}

/** The registers under a key prefix, one list for each kind. */
export function registersUnder(prefix: string): Register[][] {
  const hash = `${prefix}hash`;
  return [
    times(ENTRIES, (id) => text(`${prefix}${id}`)),
    times(ENTRIES, (id) => field(hash, `${id}`)),
    times(ENTRIES, (id) => member(`${prefix}set`, id % 8 === 7 ? `member${id}` : `${id * 7919}`)),
    times(ENTRIES, (id) => text(`${prefix}document${id}`, newDocument)),
    times(ENTRIES, (id) => (id % 2 ? field : fieldCounter)(`${prefix}small-hash${id >> 2}`, `${id}`)),
    times(ENTRIES, (id) => member(`${prefix}small-set${id >> 2}`, `member${id}`)),
    times(ENTRIES, (id) => score(`${prefix}zset${id >> 2}`, `member${id}`)),
    times(ENTRIES, (id) => score(`${prefix}leaderboard`, `member${id}`)),
    times(ENTRIES / 2, (id) => list(`${prefix}list${id}`)),
    times(COUNTERS, (id) => counter(`${prefix}counter${id}`)),
    times(COUNTERS, (id) => fieldCounter(hash, `counter${id}`)),
    times(COUNTERS, (id) => triplet(`${prefix}triplet${id}`, hash)),
    times(COUNTERS, (id) => pair(`${prefix}left${id}`, `${prefix}right${id}`)),
  ];
}
