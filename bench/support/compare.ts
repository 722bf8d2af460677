import type { Bytes } from '../../src/common/bytes.js';
import {
  type Command,
  Connection,
  type Exchange,
  generate,
  type Reply,
  sorted,
  stream,
} from './connection.js';

const ENTRIES_A_READ = 2000;

export function sortedPairs(reply: Reply): Reply {
  return (reply as Bytes[]).flatMap((item, at, all) => (at % 2 ? [] : `${item}=${all[at + 1]}`)).sort();
}

const asItIs = (reply: Reply): Reply => reply;

type Read = [command: Command, normalized: (reply: Reply) => Reply];

/** The commands that read all that a key holds. */
async function readsOf(plain: Connection, key: Bytes): Promise<Read[]> {
  async function inPages(count: string, range: string, ...options: Command): Promise<Read[]> {
    const pages = Math.ceil((await plain.call<number>(count, key)) / ENTRIES_A_READ);
    const bounds = (page: number): Command =>
      [page * ENTRIES_A_READ, (page + 1) * ENTRIES_A_READ - 1].map(String);
    return [
      [[count, key], asItIs],
      ...generate(pages, (page): Read => [[range, key, ...bounds(page), ...options], asItIs]),
    ];
  }
  switch (await plain.call<Bytes>('TYPE', key)) {
    case 'list':
      return inPages('LLEN', 'LRANGE');
    case 'zset':
      return inPages('ZCARD', 'ZRANGE', 'WITHSCORES');
    case 'hash':
      return [[['HGETALL', key], sortedPairs]];
    case 'set':
      return [[['SMEMBERS', key], sorted]];
    case 'stream':
      return [[['XRANGE', key, '-', '+'], asItIs]];
    default:
      return [[['GET', key], asItIs]];
  }
}

/** Fails unless the keys hold the same at `port` as they do in a plain Redis. */
export async function assertSameValues(
  plainPort: number,
  port: number,
  keys: Iterable<Bytes>,
): Promise<void> {
  const exchanges: Exchange[] = [];
  await Connection.use(plainPort, async (plain) => {
    for (const key of keys) {
      for (const [command, normalized] of await readsOf(plain, key))
        exchanges.push([command, normalized(await plain.call(...command)), normalized]);
    }
  });
  await stream(port, exchanges);
}
