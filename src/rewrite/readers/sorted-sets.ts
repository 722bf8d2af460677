import type { Items } from '../../format/items.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, Marker } from '../../resp/replies.js';
import { array } from '../../resp/values.js';
import { counting, type Finding, findingEach, findingOne, writeValue } from './collections.js';
import {
  entriesThrough,
  hasInteger,
  indexRange,
  integerAt,
  paired,
  type Reader,
  toDouble,
  writeInteger,
  writeItem,
  writeNil,
} from './reader.js';
import { parseDouble, parseScore } from './scores.js';

const DOUBLE = 44;
/** The bounds that every server's parser reads alike, and that neither overflow nor vanish. */
const SCORE_BOUND = /^\(?[+-]?(inf|\d{1,20}(\.\d{1,20})?(e[+-]?\d{1,2})?)$/i;

interface Range {
  by: 'rank' | 'score' | 'name';
  reverse: boolean;
  withScores: boolean;
  offset: number;
  /** Negative for none. */
  limit: number;
  /** Its options are valid on every server. */
  isUsual: boolean;
}

export const writeScore: Finding = (out, items, index, protocol) => {
  if (index < 0 || protocol === 2) return writeValue(out, items, index, protocol);
  out.byte(DOUBLE);
  out.append(items.buffer, items.startOf(index + 1), items.endOf(index + 1));
  out.endLine();
};

function hasScoreBounds(frame: Frame): boolean {
  return SCORE_BOUND.test(frame.word(2)) && SCORE_BOUND.test(frame.word(3));
}

/** The rank of the first entry that is past a lower bound, or of the first that is past an upper one. */
function rankOfBound(items: Items, bound: string, isUpper: boolean): number {
  const isOpen = bound[0] === '(';
  const value = parseDouble(isOpen ? bound.slice(1) : bound);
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

/** Whether a name is on the inner side of a range's lower or upper bound, such as `[a`, `(a`, `-` or `+`. */
function isWithin(name: string, bound: string, isUpper: boolean): boolean {
  if (bound[0] === '+' || bound[0] === '-') return (bound[0] === '+') === isUpper;
  const edge = bound.slice(1);
  return name === edge ? bound[0] === '[' : name < edge === isUpper;
}

/** As `scoreRange`, for names. Where scores differ, names are in no order, and this finds what a listpack would. */
export function nameRange(items: Items, frame: Frame, reverse: boolean): [from: number, to: number] {
  const names = items.words.filter((_, index) => index % 2 === 0);
  if (reverse) names.reverse();
  const isAfterStart = (name: string): boolean => isWithin(name, frame.word(2), reverse);
  const isBeforeEnd = (name: string): boolean => isWithin(name, frame.word(3), !reverse);
  if (!isAfterStart(names[names.length - 1]) || !isBeforeEnd(names[0])) return [0, 0];
  const from = names.findIndex(isAfterStart);
  const to = names.findIndex((name, rank) => rank >= from && !isBeforeEnd(name));
  return [from, to < 0 ? names.length : to];
}

/** ZRANGE, which takes its kind from its options, or an older command whose name says it. */
export function ranging(named?: Pick<Range, 'by' | 'reverse'>, countsBack = false): Reader {
  function rangeOf(frame: Frame): Range {
    const range = {
      by: named?.by ?? 'rank',
      reverse: named?.reverse ?? false,
      withScores: false,
      offset: 0,
      limit: -1,
      isUsual: true,
    };
    let hasLimit = false;
    for (let word = 4; word < frame.count; word++) {
      const option = frame.option(word);
      if (option === 'withscores') range.withScores = true;
      else if (option === 'byscore' && !named && range.by === 'rank') range.by = 'score';
      else if (option === 'bylex' && !named && range.by === 'rank') range.by = 'name';
      else if (option === 'rev' && !named && !range.reverse) range.reverse = true;
      else if (option === 'limit' && hasInteger(frame, word + 1) && hasInteger(frame, word + 2)) {
        hasLimit = true;
        range.offset = integerAt(frame, ++word);
        range.limit = integerAt(frame, ++word);
      } else range.isUsual = false;
    }
    if (range.by === 'rank' && hasLimit) {
      // Redis takes LIMIT for ranks only with a count of -1, and then ignores it.
      range.offset = 0;
      range.isUsual = false;
    }
    return range;
  }

  return {
    type: 'zset',
    accepts(frame) {
      const { by, offset, isUsual } = rangeOf(frame);
      if (!isUsual || offset < 0 || by === 'name') return false;
      return by === 'score' ? hasScoreBounds(frame) : hasInteger(frame, 2) && hasInteger(frame, 3);
    },
    needs(frame) {
      const { by, reverse } = rangeOf(frame);
      return by !== 'rank' || reverse ? undefined : entriesThrough(frame);
    },
    answer(out, items, frame, protocol) {
      const { by, reverse, withScores, offset, limit } = rangeOf(frame);
      const [from, to] =
        by === 'rank'
          ? indexRange(frame, items.count / 2)
          : (by === 'score' ? scoreRange : nameRange)(items, frame, reverse);
      const first = (offset < 0 && countsBack ? to : from) + offset;
      const count = first < from ? 0 : Math.max(Math.min(to - first, limit < 0 ? to : limit), 0);
      out.header(withScores && protocol === 2 ? 2 * count : count, Marker.array);
      for (let step = 0; step < count; step++) {
        const index = reverse ? items.count - 2 * (first + step + 1) : 2 * (first + step);
        if (withScores && protocol === 3) out.header(2, Marker.array);
        writeItem(out, items, index);
        if (withScores) writeScore(out, items, index, protocol);
      }
    },
    toResp3: (reply, frame) => (rangeOf(frame).withScores ? paired(reply, toDouble) : reply),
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
  zrevrange: ranging({ by: 'rank', reverse: true }),
  zrangebyscore: ranging({ by: 'score', reverse: false }),
  zrevrangebyscore: ranging({ by: 'score', reverse: true }),
};
