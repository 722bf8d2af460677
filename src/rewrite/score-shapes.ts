// The shapes of sorted-set replies. Lua gives a score as text, and RESP3 has a type for it.
import { elementsOf, Marker } from '../resp/replies.js';
import { array, nil } from '../resp/values.js';
import { paired, type Reader, toDouble } from './readers/reader.js';
import { sortedSetReaders } from './readers/sorted-sets.js';
import { toElements } from './segment-runs.js';
import type { Shape, Shaper } from './shapes.js';

const withDoubles: Shaper = (reply) => paired(reply, toDouble);

/** Changes the last element of an array. */
function atEnd(change: Shaper): Shaper {
  return (reply) => {
    const elements = elementsOf(reply);
    return array(elements.map((element, at) => (at === elements.length - 1 ? change(element) : element)));
  };
}

const endingInScore = atEnd(toDouble);
const endingInPairs = atEnd((pairs) => array(elementsOf(pairs).map(endingInScore)));

/** For a reply that is an array or else the null array, which Lua cannot tell from the null string. */
function arrayOrNull(inResp3: Shaper): Shape {
  return (_, protocol) => (reply) => {
    if (reply[0] === Marker.error) return reply;
    if (reply[0] !== Marker.array) return nil(protocol, '*');
    return protocol === 3 ? inResp3(reply) : reply;
  };
}

/** For a read whose reader knows where its scores are. */
function asReadBy({ toResp3 }: Reader): Shape {
  return (frame, protocol) => (protocol === 3 && toResp3 ? (reply) => toResp3(reply, frame) : undefined);
}

export const asScores: Shape = asReadBy(sortedSetReaders.zmscore);
export const asScore: Shape = (_, protocol) => (protocol === 3 ? toDouble : undefined);

const asPairsOfRange = asReadBy(sortedSetReaders.zrange);

export const asScoreRange: Shape = (frame, protocol) => {
  const toPairs = asPairsOfRange(frame, protocol);
  return toPairs ? (reply) => toPairs(toElements(reply)) : toElements;
};

/** BZPOPMIN's key, member and score. */
export const asKeyedPop: Shape = arrayOrNull(endingInScore);
/** ZMPOP's key and pairs. */
export const asKeyedPops: Shape = arrayOrNull(endingInPairs);

export const asRank: Shape = (frame, protocol) => (frame.count > 3 ? asKeyedPop(frame, protocol) : undefined);

export const asPops: Shape = (frame, protocol) => {
  if (protocol === 2) return undefined;
  return frame.count > 2 ? withDoubles : asKeyedPop(frame, protocol);
};

export const asPicks: Shape = (frame, protocol) =>
  protocol === 3 && frame.count === 4 ? withDoubles : undefined;
