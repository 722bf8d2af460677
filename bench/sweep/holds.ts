// Commands that plain Redis answers at once must not hold it for long because their key is big and packed.
import { batchesOf } from '../../src/common/arrays.js';
import { ask, type Command, type Exchange, generate, stream } from '../support/connection.js';
import { assertPacked } from '../support/contenders.js';
import { profile, random } from '../support/data.js';
import { against, figure, progress, type Report, type Row } from '../support/report.js';
import { type Settings, scaled } from '../support/section.js';
import { compact, throughShardlet } from '../support/upstream.js';
import { LOGGED_FROM_US, startLogging, takeSlowlog } from './slowlog.js';

const ENTRIES = 200_000;
const ENTRIES_A_WRITE = 500;
const LONGEST_HOLD_MS = 20;
/** The target is for commands that are quicker than this on a plain key. */
const QUICK_MS = 1;

interface BigKey {
  write: string;
  entry(id: number): Command;
  /** The last of them may unpack the key. */
  commands: Command[];
}

const script = (call: string, key: string): Command => ['EVAL', `return redis.call(${call})`, '1', key];

/** Each key's name is its type. The commands that any key takes are added. */
const KEYS: Record<string, BigKey> = {
  hash: {
    write: 'HSET',
    entry: (id) => [String(id), profile(id)],
    commands: [
      ['HGET', 'hash', '7'],
      ['HRANDFIELD', 'hash', '10'],
      ['HSCAN', 'hash', '0', 'MATCH', '7*'],
      ['HINCRBYFLOAT', 'hash', 'sum', '1.5'],
      script("'HSET', KEYS[1], 'a', 'b'", 'hash'),
    ],
  },
  set: {
    write: 'SADD',
    entry: (id) => [`user:${id}`],
    commands: [
      ['SPOP', 'set', '10'],
      ['SADD', 'few', 'user:1', 'user:2'],
      ['SINTER', 'few', 'set'],
      ['SDIFFSTORE', 'result', 'few', 'set'],
      ['SMOVE', 'set', 'few', 'user:3'],
      ['ZINTERCARD', '2', 'few', 'set'],
    ],
  },
  list: {
    write: 'RPUSH',
    entry: (id) => [profile(id)],
    commands: [
      ['LRANGE', 'list', '500', '520'],
      ['LSET', 'list', '700', 'x'],
      ['LPOS', 'list', 'x'],
      ['LREM', 'list', '1', 'x'],
      ['LTRIM', 'list', '300', '-1'],
      ['LPOP', 'list', '1000'],
      ['LRANGE', 'list', '2000', '4000'],
      ['BLMOVE', 'list', 'working', 'LEFT', 'RIGHT', '1'],
      script("'RPOPLPUSH', KEYS[1], KEYS[1]", 'list'),
    ],
  },
  zset: {
    write: 'ZADD',
    entry: (id) => [String(random(id) % 1e6), `user:${id}`],
    commands: [
      ['ZREVRANK', 'zset', 'user:7'],
      ['ZCOUNT', 'zset', '1000', '900000'],
      ['ZRANDMEMBER', 'zset', '10'],
      ['ZREMRANGEBYRANK', 'zset', '0', '200'],
      ['ZRANGE', 'zset', '5000', '7000'],
      ['ZMSCORE', 'zset', ...generate(50, (id) => `user:${id}`)],
      ['ZADD', 'zset', ...[...generate(100, (id) => [String(random(id, 1) % 1e6), `user:${id}`])].flat()],
      ['ZREM', 'zset', ...generate(100, (id) => `user:${100 + id}`)],
      ['ZPOPMAX', 'zset', '500'],
      ['BZPOPMIN', 'zset', '1'],
      script("'ZINCRBY', KEYS[1], 5, 'user:7'", 'zset'),
      ['ZRANGESTORE', 'top', 'zset', '0', '9', 'REV'],
      ['GEOPOS', 'zset', 'user:7'],
    ],
  },
};

export const HOLD_CASES = Object.keys(KEYS).map((key) => `hold-${key}`);

function commandsOn(key: string): Command[] {
  const other = `${key}:renamed`;
  return [
    ['EXPIRE', key, '3600'],
    ['PERSIST', key],
    ['RENAME', key, other],
    ['RENAME', other, key],
    ['MEMORY', 'USAGE', key],
    ...KEYS[key].commands,
    ['UNLINK', key],
  ];
}

function* fill(key: string, entries: number): Generator<Exchange> {
  const { write, entry } = KEYS[key];
  for (const some of batchesOf([...generate(entries, entry)], ENTRIES_A_WRITE))
    yield [[write, key, ...some.flat()]];
}

export async function holds(settings: Settings, report: Report): Promise<void> {
  const keys = Object.keys(KEYS).filter((key) => settings.wants(`hold-${key}`));
  if (keys.length === 0) return;
  const entries = scaled(ENTRIES, settings);
  const namespaces = keys.map((key) => `${key}*`);
  const [plain, packed] = [await startLogging(), await startLogging()];
  for (const key of keys) {
    const writes = [...fill(key, entries)];
    await Promise.all([plain, packed].map(({ port }) => stream(port, writes)));
  }
  await compact(packed, namespaces);
  await assertPacked(packed, keys);

  const rows: Row[] = [];
  await throughShardlet(packed, namespaces, async (port) => {
    for (const key of keys) {
      let longest = { ms: 0, name: '' };
      const commands = commandsOn(key);
      for (const command of commands) {
        await Promise.all([plain, packed].map(takeSlowlog));
        await ask(plain.port, ...command);
        await ask(port, ...command);
        const [plainMs, ms] = (await Promise.all([plain, packed].map(takeSlowlog))).map(
          (log) => log[0]?.ms ?? 0,
        );
        if (plainMs < QUICK_MS && ms > longest.ms) longest = { ms, name: command[0] };
      }
      const shown = longest.ms > 0 ? `${figure(longest.ms)} ms` : `under ${LOGGED_FROM_US / 1000} ms`;
      rows.push({
        Case: `hold-${key}`,
        Commands: String(commands.length),
        Longest: against(shown, longest.ms <= LONGEST_HOLD_MS, `${LONGEST_HOLD_MS} ms`),
        During: longest.name,
      });
      progress(`hold-${key}`);
    }
  });
  await Promise.all([plain.stop(), packed.stop()]);
  report.table(`How long a quick command holds Redis, on a packed key of ${figure(entries)} entries`, rows);
}
