// Unions, intersections and differences of sets and of sorted sets.
import type { Bytes } from '../../common/bytes.js';
import type { Frame } from '../../resp/frame.js';
import { Marker } from '../../resp/replies.js';
import { integer } from '../../resp/values.js';
import { integerAt, paired, Rejection, toDouble, UNKNOWN_OPTION } from './reader.js';
import { parseDouble, parseScore, printScore } from './scores.js';
import { double, pairsOf, type Value, type ValueReader, written } from './value.js';

type Operation = 'union' | 'intersection' | 'difference';
/** Scores by member. A set's members have the score 1. */
type Scores = Map<Bytes, number>;

/** Infinity times zero, and the sum of the two infinities, count as zero. */
const orZero = (score: number): number => (Number.isNaN(score) ? 0 : score);

const AGGREGATES = new Map<string, (total: number, score: number) => number>([
  ['sum', (total, score) => orZero(total + score)],
  // Unlike Math.min and Math.max, these keep the earlier of 0 and -0, and pass over a NaN.
  ['min', (total, score) => (score - total < 0 ? score : total)],
  ['max', (total, score) => (score - total > 0 ? score : total)],
]);

interface Options {
  weights: number[];
  aggregate: string;
  withScores: boolean;
  /** 0 for none. */
  limit: number;
}

const NO_OPTIONS: Options = { weights: [], aggregate: 'sum', withScores: false, limit: 0 };

/** For a command whose first argument is its number of keys. */
function optionsOf(frame: Frame): Options {
  const options = { ...NO_OPTIONS };
  const keys = integerAt(frame, 1);
  for (let word = 2 + keys; word < frame.count; word++) {
    const option = frame.option(word);
    if (option === 'weights')
      options.weights = Array.from({ length: keys }, () => parseDouble(frame.word(++word)));
    else if (option === 'aggregate') options.aggregate = frame.option(++word);
    else if (option === 'limit') options.limit = integerAt(frame, ++word);
    else if (option === 'withscores') options.withScores = true;
    else throw new Rejection(UNKNOWN_OPTION);
  }
  return options;
}

function scoresOf(value: Value | undefined): Scores {
  if (value?.type !== 'zset') return new Map(value?.items.words.map((member) => [member, 1]));
  return new Map(Array.from(pairsOf(value.items), ([member, score]) => [member, parseScore(score)]));
}

function combine(operation: Operation, values: (Value | undefined)[], options: Options): Scores {
  const aggregate = AGGREGATES.get(options.aggregate);
  if (!aggregate) throw new Rejection(UNKNOWN_OPTION);
  const operands = values.map((value, index) => {
    const scores = scoresOf(value);
    return { scores, size: value?.size ?? scores.size, weight: options.weights[index] ?? 1 };
  });
  // Redis starts with the smallest, and a sum of doubles depends on its order.
  if (operation !== 'difference') operands.sort((a, b) => a.size - b.size);
  const [first, ...others] = operands;
  const result = first.scores;
  for (const [member, score] of result) result.set(member, orZero(score * first.weight));
  for (const { scores, weight } of others) {
    for (const [member, score] of scores) {
      const total = result.get(member);
      const weighted = operation === 'union' ? orZero(score * weight) : score * weight;
      if (operation === 'difference') result.delete(member);
      else if (total !== undefined) result.set(member, aggregate(total, weighted));
      else if (operation === 'union') result.set(member, weighted);
    }
    if (operation === 'intersection')
      for (const member of result.keys()) if (!scores.has(member)) result.delete(member);
  }
  return result;
}

function onSets(operation: Operation): ValueReader {
  return {
    types: ['set'],
    wants: operation === 'union' ? undefined : operation,
    hasOnlyNames: true,
    answer: (values, { protocol }) =>
      written((out) => {
        const members = combine(operation, values, NO_OPTIONS);
        out.header(members.size, protocol === 3 ? Marker.set : Marker.array);
        for (const member of members.keys()) out.bulkText(member);
      }),
  };
}

function onSortedSets(operation: Operation): ValueReader {
  return {
    types: ['set', 'zset'],
    wants: operation === 'union' ? undefined : operation,
    answer(values, { frame, protocol, server }) {
      const options = optionsOf(frame);
      const entries = [...combine(operation, values, options)];
      entries.sort(([a, aScore], [b, bScore]) => aScore - bScore || (a < b ? -1 : 1));
      const { withScores } = options;
      return written((out) => {
        out.header(entries.length * (withScores && protocol === 2 ? 2 : 1), Marker.array);
        for (const [member, score] of entries) {
          if (withScores && protocol === 3) out.header(2, Marker.array);
          out.bulkText(member);
          if (withScores) out.append(double(printScore(score, !server.dialect.hasOldScores), protocol));
        }
      });
    },
    fromLua: (reply, { frame, protocol }) =>
      protocol === 3 && optionsOf(frame).withScores ? paired(reply, toDouble) : reply,
  };
}

function counting(types: ValueReader['types']): ValueReader {
  return {
    types,
    wants: 'intersection',
    answer(values, { frame }) {
      const options = optionsOf(frame);
      return integer(Math.min(combine('intersection', values, options).size, options.limit || Infinity));
    },
  };
}

export const algebraReaders: Record<string, ValueReader> = {
  sunion: onSets('union'),
  sinter: onSets('intersection'),
  sdiff: onSets('difference'),
  sintercard: counting(['set']),
  zunion: onSortedSets('union'),
  zinter: onSortedSets('intersection'),
  zdiff: onSortedSets('difference'),
  zintercard: counting(['set', 'zset']),
};
