// Findings of the net, shrunk. To keep one, put its steps here.
import type { Command } from '../support/wire.js';
import { PAYS_FOR_STORE } from './keys.js';
import type { Plan, Send } from './plan.js';

function send(client: number, db: number, text: string): Send {
  return { do: 'send', client, db, commands: text.split('; ').map((line): Command => line.split(' ')) };
}

function numbers(count: number, first = 0): string {
  return Array.from({ length: count }, (_, index) => first + index).join(' ');
}

export const REGRESSIONS: Record<string, Plan> = {
  'COPY to the same name in another database, after an eviction and with a tracking client': {
    setup: {},
    steps: [
      send(0, 0, 'SET id:1 value'),
      { do: 'connect', client: 1, protocol: 3, tracking: [] },
      { do: 'evict', policy: 'volatile-lru', bytes: 1 },
      { do: 'pack' },
      send(2, 0, 'COPY id:1 id:1 DB 2'),
    ],
  },
  'a write that is queued just after its slot has moved, while Redis refuses writes': {
    setup: { cluster: true },
    steps: [
      send(0, 0, `SET ns:{a}1 ${PAYS_FOR_STORE}`),
      { do: 'pack' },
      send(1, 0, 'GET ns:{a}1'),
      { do: 'migrate', tag: 'a' },
      { do: 'set', refusal: 'NOREPLICAS' },
      ...['MULTI', 'SET ns:{a}1 other', 'EXEC'].map((command) => send(1, 0, command)),
    ],
  },
  "a restricted user's read-only function, while its slot fails over": {
    setup: { cluster: true },
    steps: [
      send(0, 0, `HSET ns:{a}hash field ${PAYS_FOR_STORE}`),
      { do: 'user', name: 'reader', rules: ['~ns:*', '+@all'] },
      { do: 'connect', client: 1, user: 'reader' },
      { do: 'pack' },
      { ...send(1, 0, 'FCALL_RO read 1 ns:{a}hash HGET ns:{a}hash field'), amid: { kind: 'failover' } },
    ],
  },
  'RENAME over a big key, by a user who has just lost the right to DEL': {
    setup: { tinySegments: true },
    steps: [
      send(0, 0, `RPUSH ns:list ${numbers(40)}; SET out:1 value`),
      { do: 'user', name: 'mover', rules: ['~*', '&*', '+@all'] },
      { do: 'connect', client: 1, user: 'mover' },
      { do: 'pack' },
      {
        ...send(1, 0, 'RENAME out:1 ns:list'),
        amid: { kind: 'rules', rules: ['~*', '&*', '+@all', '-del'] },
      },
    ],
  },
  'SCAN by a tracking client, which has no key tracked': {
    setup: {},
    steps: [
      send(0, 0, 'SET id:1 value; SET out:1 value'),
      { do: 'pack' },
      { do: 'connect', client: 1, protocol: 3, tracking: [] },
      send(1, 0, 'SCAN 0 COUNT 100000 TYPE hash; GET id:1'),
      send(2, 0, 'SET out:1 other'),
    ],
  },
  'PFCOUNT of a packed key that a client tracks, while Redis refuses writes': {
    setup: {},
    steps: [
      { do: 'connect', client: 1, protocol: 3, tracking: ['BCAST'] },
      send(1, 0, 'PFADD ns:counter a b'),
      { do: 'pack' },
      { do: 'set', refusal: 'NOREPLICAS' },
      send(2, 0, 'PFCOUNT ns:counter'),
    ],
  },
  'a transaction that selects a database for which the proxy can open no link': {
    setup: { proxies: 2 },
    steps: [
      send(0, 1, 'SET id:1 1000'),
      { do: 'pack' },
      { do: 'connect', client: 1, proxy: 1, ownsLink: true },
      { do: 'set', crowded: true },
      send(1, 0, 'MULTI; SELECT 1; INCR id:1; EXEC'),
    ],
  },
  'KEYS, just after Redis has evicted a part of a big key': {
    setup: { tinyShards: true },
    steps: [
      send(0, 0, `SADD ns:big ${Array.from({ length: 3000 }, (_, index) => `member${index}`).join(' ')}`),
      { do: 'pack' },
      send(1, 0, 'SCARD ns:big'),
      { do: 'evict', policy: 'allkeys-random', bytes: 2000 },
    ],
  },
  'SORT of a sorted set whose long members are equal up to a zero byte': {
    setup: {},
    steps: [
      send(
        0,
        0,
        `ZADD ns:tied ${Array.from({ length: 8 }, (_, n) => `${n} \0${'x'.repeat(70)}${n}`).join(' ')}`,
      ),
      { do: 'pack' },
      send(1, 0, 'SORT_RO ns:tied ALPHA'),
    ],
  },
  'WATCH of a packed key while Redis is loading': {
    setup: {},
    steps: [
      send(0, 0, 'SET id:1 value'),
      { do: 'pack' },
      { ...send(1, 0, 'WATCH id:1; MULTI; GET id:1; EXEC'), amid: { kind: 'loading' } },
    ],
  },
  'RENAME by a user who has just lost the command that unpacks the key': {
    setup: {},
    steps: [
      send(0, 0, 'ZADD ns:scores 1 first 2 second 3 third'),
      { do: 'connect', client: 1, user: 'renamer' },
      { do: 'pack' },
      {
        ...send(1, 0, 'RENAME ns:scores ns:renamed'),
        amid: { kind: 'rules', rules: ['~*', '&*', '+@all', '-zadd'] },
      },
    ],
  },
  ...Object.fromEntries(
    [false, true].map((cluster): [string, Plan] => [
      `a SORT that has another fault than its user's keys, ${cluster ? 'on a Cluster' : 'on one server'}`,
      {
        setup: { cluster },
        steps: [
          { do: 'user', name: 'sorter', rules: ['~ns:*', '&*', '+@all'] },
          { do: 'connect', client: 1, user: 'sorter' },
          send(0, 0, `SADD ns:{a}set ${numbers(3000)}`),
          { do: 'pack' },
          send(1, 0, 'SORT ns:{a}set GET ns:{a}*; SORT ns:{a}set GET ns:*'),
          send(1, 0, 'SORT ns:{a}set LIMIT x 1 GET ns:{a}*; SORT ns:{a}set STORE ns:{a}to wrong BY ns:{a}*'),
          send(
            1,
            0,
            'SORT ns:{a}set STORE ns:{a}to BY ns:{a}* wrong; SORT_RO ns:{a}set STORE ns:{a}to BY ns:{a}*',
          ),
          send(1, 0, 'MULTI; SCARD ns:{a}set; SORT ns:{a}set wrong GET ns:*; SORT ns:{a}set BY ns:*; EXEC'),
        ],
      },
    ]),
  ),
  'a script that calls what no script may on a packed key, while Redis refuses writes': {
    setup: {},
    steps: [
      send(0, 0, 'ZADD ns:scores 1 first 2 second 3 third'),
      { do: 'pack' },
      { do: 'set', refusal: 'MISCONF' },
      {
        do: 'send',
        client: 1,
        db: 0,
        commands: [
          ['WATCH', 'ns:scores'],
          ['EVAL_RO', 'return 1', 1, 'ns:scores'],
        ].map((words) => ['EVAL', 'return {redis.pcall(unpack(ARGV))}', 1, 'ns:scores', ...words]),
      },
    ],
  },
  'pushes to one big key that follow each other in a pipeline': {
    setup: { tinySegments: true },
    steps: [
      send(0, 0, 'RPUSH ns:queue a b c d e f g h; ZADD ns:scores 1 a 2 b 3 c 4 d 5 e'),
      { do: 'pack' },
      send(
        1,
        0,
        'RPUSH ns:queue i; RPUSH ns:queue j k; LPUSH ns:queue l; ZADD ns:scores 6 f; ZINCRBY ns:scores 9 a',
      ),
    ],
  },
  'writes of thousands of words to a key that was big a moment ago, with events on': {
    setup: { tinySegments: true },
    steps: [
      send(0, 0, `RPUSH ns:list ${numbers(9)}; ZADD ns:zset ${numbers(18)}; SADD ns:set m ${numbers(5000)}`),
      { do: 'set', events: 'KEAn' },
      { do: 'pack' },
      send(1, 0, 'RPUSH ns:list 1; ZADD ns:zset 1 1; SADD ns:set n; DEL ns:list ns:zset ns:set'),
      send(
        1,
        0,
        `RPUSH ns:list ${numbers(5000)}; SADD ns:set ${numbers(5000)}; SREM ns:set ${numbers(7000)}`,
      ),
      send(
        1,
        0,
        `ZADD ns:zset ${numbers(6000)}; ZADD ns:zset 9 1 ${numbers(7000, 2)}; ZREM ns:zset ${numbers(8000)}`,
      ),
    ],
  },
  'LSET of a big list with an index of more than 32 bits': {
    setup: { tinySegments: true },
    steps: [
      send(0, 0, `RPUSH ns:list ${numbers(9)}`),
      { do: 'pack' },
      send(1, 0, 'LSET ns:list 72057594037927937 a; LSET ns:list 4294967295 b; LSET ns:list -4294967298 c'),
      send(1, 0, 'LSET ns:list -9223372036854775808 d; LSET ns:list 2147483648 e'),
    ],
  },
  'SORT by a pattern that its user may not read, while Redis is full or refuses writes': {
    setup: {},
    steps: [
      send(0, 0, `RPUSH ns:list ${numbers(40)}`),
      { do: 'pack' },
      { do: 'user', name: 'sorter', rules: ['~ns:*', '+@all'] },
      { do: 'connect', client: 1, user: 'sorter' },
      ...[{}, { full: true }, { full: false, refusal: 'NOREPLICAS' as const }].flatMap((mode) => [
        { do: 'set' as const, ...mode },
        send(1, 0, 'SORT ns:list GET id:*; SORT_RO ns:list BY id:*; LLEN ns:list'),
      ]),
    ],
  },
};
