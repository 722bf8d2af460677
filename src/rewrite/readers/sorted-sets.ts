import type { Items } from '../../format/items.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, Marker, textOf } from '../../resp/replies.js';
import { array } from '../../resp/values.js';
import { counting, type Finding, findingEach, findingOne, writeValue } from './collections.js';
import {
  entriesThrough,
  hasInteger,
  indexRange,
  integerAt,
  paired,
  type Reader,
  writeInteger,
  writeItem,
  writeNil,
} from './reader.js';
import { parseScore } from './scores.js';

const DOUBLE = 44;
/** The bounds that every server's parser reads alike, and that neither overflow nor vanish. */
const SCORE_BOUND = /^\(?[+-]?(inf|\d{1,20}(\.\d{1,20})?(e[+-]?\d{1,2})?)$/i;

interface Range {
  byScore: boolean;
  reverse: boolean;
  withScores: boolean;
  offset: number;
  /** Negative for none. */
  limit: number;
}

const writeScore: Finding = (out, items, index, protocol) => {
  if (index < 0 || protocol === 2) return writeValue(out, items, index, protocol);
  out.byte(DOUBLE);
  out.append(items.buffer, items.startOf(index + 1), items.endOf(index + 1));
  out.endLine();
};

function toDouble(reply: Buffer): Buffer {
  return reply[0] === Marker.bulk ? Buffer.from(`,${textOf(reply)}\r\n`) : reply;
}

function hasScoreBounds(frame: Frame): boolean {
  return SCORE_BOUND.test(frame.word(2)) && SCORE_BOUND.test(frame.word(3));
}

/** The number of entries that come before a range's lower bound, or that do not come after its upper one. */
function rankOfBound(items: Items, bound: string, isUpper: boolean): number {
  const isOpen = bound[0] === '(';
  const value = parseScore(isOpen ? bound.slice(1) : bound);
  let low = 0;
  for (let high = items.count / 2; low < high; ) {
    const middle = (low + high) >> 1;
    const score = parseScore(items.word(2 * middle + 1));
    if (score < value || (score === value && isOpen !== isUpper)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The first entry in range and the one after the last, counted in the range's direction. */
function scoreRange(items: Items, frame: Frame, reverse: boolean): [from: number, to: number] {
  const from = rankOfBound(items, frame.word(reverse ? 3 : 2), false);
  const to = rankOfBound(items, frame.word(reverse ? 2 : 3), true);
  return reverse ? [items.count / 2 - to, items.count / 2 - from] : [from, to];
}

/** ZRANGE, which takes its kind from its options, or an older command whose name says it. */
function ranging(named?: Pick<Range, 'byScore' | 'reverse'>): Reader {
  function rangeOf(frame: Frame): Range | undefined {
    const range = {
      byScore: named?.byScore ?? false,
      reverse: named?.reverse ?? false,
      withScores: false,
      offset: 0,
      limit: -1,
    };
    let hasLimit = false;
    for (let word = 4; word < frame.count; word++) {
      const option = frame.option(word);
      if (option === 'withscores') range.withScores = true;
      else if (option === 'byscore' && !named && !range.byScore) range.byScore = true;
      else if (option === 'rev' && !named && !range.reverse) range.reverse = true;
      else if (option === 'limit' && integerAt(frame, word + 1) >= 0 && hasInteger(frame, word + 2)) {
        hasLimit = true;
        range.offset = integerAt(frame, ++word);
        range.limit = integerAt(frame, ++word);
      } else return undefined;
    }
    const isSound = range.byScore
      ? hasScoreBounds(frame)
      : !hasLimit && hasInteger(frame, 2) && hasInteger(frame, 3);
    return isSound ? range : undefined;
  }

  return {
    type: 'zset',
    accepts: (frame) => rangeOf(frame) !== undefined,
    needs(frame) {
      const { byScore, reverse } = rangeOf(frame) as Range;
      return byScore || reverse ? undefined : entriesThrough(frame);
    },
    answer(out, items, frame, protocol) {
      const { byScore, reverse, withScores, offset, limit } = rangeOf(frame) as Range;
      const [from, to] = byScore ? scoreRange(items, frame, reverse) : indexRange(frame, items.count / 2);
      const first = from + offset;
      const count = Math.max(Math.min(to - first, limit < 0 ? to : limit), 0);
      out.header(withScores && protocol === 2 ? 2 * count : count, Marker.array);
      for (let step = 0; step < count; step++) {
        const index = reverse ? items.count - 2 * (first + step + 1) : 2 * (first + step);
        if (withScores && protocol === 3) out.header(2, Marker.array);
        writeItem(out, items, index);
        if (withScores) writeScore(out, items, index, protocol);
      }
    },
    toResp3: (reply, frame) => (rangeOf(frame)?.withScores ? paired(reply, toDouble) : reply),
  };
}

function ranking(reverse: boolean): Reader {
  return {
    ...findingOne('zset', (out, items, index, protocol) =>
      index < 0
        ? writeNil(out, protocol)
        : writeInteger(out, (reverse ? items.count - 2 - index : index) / 2),
    ),
    // Redis 7.0 has no WITHSCORE.
    accepts: (frame) => frame.count === 3,
  };
}

/** ZSCAN is left to Redis, which prints its scores in a way that depends on the key's encoding. */
export const sortedSetReaders: Record<string, Reader> = {
  zcard: counting('zset'),
  zscore: { ...findingOne('zset', writeScore), toResp3: toDouble },
  zmscore: {
    ...findingEach('zset', writeScore),
    toResp3: (reply) => (isError(reply) ? reply : array(elementsOf(reply).map(toDouble))),
  },
  zrank: ranking(false),
  zrevrank: ranking(true),
  zcount: {
    type: 'zset',
    accepts: hasScoreBounds,
    answer(out, items, frame) {
      const [from, to] = scoreRange(items, frame, false);
      writeInteger(out, Math.max(to - from, 0));
    },
  },
  zrange: ranging(),
  zrevrange: ranging({ byScore: false, reverse: true }),
  zrangebyscore: ranging({ byScore: true, reverse: false }),
  zrevrangebyscore: ranging({ byScore: true, reverse: true }),
};
