// Every read of a string, hash, set, sorted set or list that the proxy can answer from what its keys hold.
import type { Dialect } from '../../engine/server-settings.js';
import { type Items, widthOf } from '../../format/items.js';
import { elementsOf, Marker } from '../../resp/replies.js';
import { array, bulk, integer, nil } from '../../resp/values.js';
import { algebraReaders } from './algebra.js';
import { bitReaders } from './bits.js';
import { picking, writeScan } from './collections.js';
import { dump } from './dump.js';
import { geoReaders } from './geo.js';
import { pfcount } from './hyperloglog.js';
import { lcs } from './lcs.js';
import {
  find,
  integerAt,
  paired,
  type Reader,
  Rejection,
  requireInteger,
  SYNTAX,
  toDouble,
  UNKNOWN_OPTION,
} from './reader.js';
import { inListpack, reprinted } from './scores.js';
import { nameRange, ranging, writeScore } from './sorted-sets.js';
import { streamReaders } from './streams.js';
import { readers } from './table.js';
import {
  double,
  generalized,
  isCompactSortedSet,
  onOne,
  pairsOf,
  type Value,
  type ValueReader,
  wordsFrom,
  written,
} from './value.js';
import { xxh3 } from './xxh3.js';

const HAS_ONLY_NAMES = /^(hmget|smismember|zmscore)$/;

const lpos = onOne('list', (items, { frame, protocol }) => {
  const options = new Map([['rank', 1]]);
  for (let word = 3; word < frame.count; word += 2) {
    if (!/^(rank|count|maxlen)$/.test(frame.option(word))) throw new Rejection(UNKNOWN_OPTION);
    options.set(frame.option(word), integerAt(frame, word + 1));
  }
  const rank = options.get('rank') as number;
  const indexes = Array.from({ length: items.count }, (_, at) => (rank < 0 ? items.count - 1 - at : at));
  const element = frame.word(2);
  const found = indexes
    .slice(0, options.get('maxlen') || undefined)
    .filter((index) => items.word(index) === element)
    .slice(Math.abs(rank) - 1);
  if (options.has('count')) return array(found.slice(0, options.get('count') || undefined).map(integer));
  return found.length > 0 ? integer(found[0]) : nil(protocol);
});

/** A hash is a record only while none of its fields expires: -1 says so of a field, and -2 that it is missing. */
const fieldExpiries: ValueReader = {
  checksTypeFirst: ({ valkey }) => !valkey,
  ...onOne('hash', (items, { frame }) => {
    const fields = pairsOf(items);
    return array(wordsFrom(frame, 4).map((field) => integer(fields.has(field) ? -1 : -2)));
  }),
};

function ranking(reverse: boolean): ValueReader {
  return {
    ...onOne('zset', (items, { frame, protocol }) => {
      const index = find(items, 2, frame, 2);
      const withScore = frame.count > 3;
      if (index < 0) return nil(protocol, withScore ? '*' : '$');
      const rank = integer((reverse ? items.count - 2 - index : index) / 2);
      return withScore ? array([rank, double(items.word(index + 1), protocol)]) : rank;
    }),
    fromLua(reply, { frame, protocol }) {
      if (frame.count === 3) return reply;
      if (reply[0] !== Marker.array) return nil(protocol, '*');
      return protocol === 3 ? array(elementsOf(reply).map(toDouble)) : reply;
    },
  };
}

/** A negative offset in LIMIT gives nothing, except in a skip list of some servers, where it counts from the end. */
function anyRange(named?: Parameters<typeof ranging>[0]): ValueReader {
  const [usual, countingBack] = [false, true].map((countsBack) => generalized(ranging(named, countsBack)));
  return {
    ...usual,
    answer(values, question) {
      const { valkey, version } = question.server.dialect;
      const countsBack =
        (valkey || (version >= 704 && version < 806)) && !isCompactSortedSet((values[0] as Value).items);
      return (countsBack ? countingBack : usual).answer(values, question);
    },
  };
}

/** The options that leave out the second item of each entry: for which type, and whether a server has them. */
const SHORT_SCANS = new Map([
  ['novalues', { type: 'hash', name: 'HSCAN', isKnown: (dialect: Dialect) => dialect.scansFieldsAlone }],
  ['noscores', { type: 'zset', name: 'ZSCAN', isKnown: (dialect: Dialect) => dialect.valkey }],
]);

/** ZSCAN prints the scores of a skip list with 17 digits, and not as other commands do. */
function scannedScores(items: Items): Items {
  return isCompactSortedSet(items) ? inListpack(items) : reprinted(items, false);
}

/** Redis looks at a scan's options only if the key exists, so they are checked here. */
function scanning(type: 'hash' | 'set' | 'zset'): ValueReader {
  return onOne(type, (items, { frame, server: { dialect } }) => {
    let [pattern, shown] = ['*', widthOf(type)];
    for (let word = 3; word < frame.count; word++) {
      const option = frame.option(word);
      const short = SHORT_SCANS.get(option);
      if (short?.isKnown(dialect)) {
        if (short.type !== type)
          throw new Rejection(`ERR ${option.toUpperCase()} option can only be used in ${short.name}`);
        shown = 1;
      } else if (++word === frame.count) throw new Rejection(SYNTAX);
      else if (option === 'match') pattern = frame.word(word);
      else if (option !== 'count' || requireInteger(frame, word) < 1) throw new Rejection(SYNTAX);
    }
    const scanned = type === 'zset' ? scannedScores(items) : items;
    return written((out) => writeScan(out, scanned, widthOf(type), pattern, shown));
  });
}

/** By the commands' names in lower case. */
export const valueReaders: ReadonlyMap<string, ValueReader> = new Map([
  ...Array.from(readers, ([name, reader]): [string, ValueReader] => [
    name,
    { ...generalized(reader), hasOnlyNames: HAS_ONLY_NAMES.test(name) || undefined },
  ]),
  ...Object.entries<ValueReader>({
    dump,
    substr: generalized(readers.get('getrange') as Reader),
    digest: onOne('string', (items) => bulk(xxh3(items.slice(0)).toString(16).padStart(16, '0'))),
    lcs,
    pfcount,
    ...bitReaders,
    lpos,
    httl: fieldExpiries,
    hpttl: fieldExpiries,
    hexpiretime: fieldExpiries,
    hpexpiretime: fieldExpiries,
    hscan: scanning('hash'),
    sscan: scanning('set'),
    zscan: scanning('zset'),
    ...algebraReaders,
    zrank: ranking(false),
    zrevrank: ranking(true),
    zrange: anyRange(),
    zrangebyscore: anyRange({ by: 'score', reverse: false }),
    zrevrangebyscore: anyRange({ by: 'score', reverse: true }),
    zrangebylex: anyRange({ by: 'name', reverse: false }),
    zrevrangebylex: anyRange({ by: 'name', reverse: true }),
    zlexcount: onOne('zset', (items, { frame }) => {
      const [from, to] = nameRange(items, frame, false);
      return integer(to - from);
    }),
    zrandmember: generalized({
      ...picking('zset', writeScore),
      toResp3: (reply, frame) => (frame.count === 4 ? paired(reply, toDouble) : reply),
    }),
    ...geoReaders,
    ...streamReaders,
  }),
]);
