import { type Bytes, NO_BYTES } from '../../common/bytes.js';
import { Marker } from '../../resp/replies.js';
import { array, bulk, integer, map } from '../../resp/values.js';
import { integerAt, Rejection, retyped, UNKNOWN_OPTION } from './reader.js';
import type { ValueReader } from './value.js';

/** A stretch that two strings share: where it starts in each, and its length. */
type Match = [inFirst: number, inSecond: number, length: number];

/** The stretches of a longest common subsequence, last first. Of several that are as long, it finds Redis's. */
function matchesOf(first: Buffer, second: Buffer): Match[] {
  const width = second.length + 1;
  const lengths = new Uint32Array((first.length + 1) * width);
  for (let i = 1; i <= first.length; i++) {
    for (let j = 1, at = i * width + 1; j < width; j++, at++) {
      lengths[at] =
        first[i - 1] === second[j - 1]
          ? lengths[at - width - 1] + 1
          : Math.max(lengths[at - width], lengths[at - 1]);
    }
  }
  const matches: Match[] = [];
  for (let [i, j] = [first.length, second.length]; i > 0 && j > 0; ) {
    const end = i;
    while (i > 0 && j > 0 && first[i - 1] === second[j - 1]) [i, j] = [i - 1, j - 1];
    if (i < end) matches.push([i, j, end - i]);
    else if (lengths[(i - 1) * width + j] > lengths[i * width + j - 1]) i--;
    else j--;
  }
  return matches;
}

export const lcs: ValueReader = {
  types: ['string'],
  answer(values, { frame, protocol, server }) {
    const [first, second] = values.map((value) => value?.items.slice(0) ?? NO_BYTES);
    const options = new Set<Bytes>();
    let shortest = 0;
    for (let word = 3; word < frame.count; word++) {
      const option = frame.option(word);
      if (option === 'minmatchlen') shortest = integerAt(frame, ++word);
      else if (/^(idx|len|withmatchlen)$/.test(option)) options.add(option);
      else throw new Rejection(UNKNOWN_OPTION);
    }
    if (4 * (first.length + 1) * (second.length + 1) > server.maxBulkBytes)
      throw new Rejection('ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len');
    const matches = matchesOf(first, second);
    const common = Buffer.concat(matches.map(([at, , length]) => first.subarray(at, at + length)).reverse());
    if (!options.has('idx')) return options.has('len') ? integer(common.length) : bulk(common);
    const listed = matches
      .filter(([, , length]) => length >= shortest)
      .map(([inFirst, inSecond, length]) => {
        const ranges = [inFirst, inSecond].map((at) => array([integer(at), integer(at + length - 1)]));
        return array(options.has('withmatchlen') ? [...ranges, integer(length)] : ranges);
      });
    return map({ matches: array(listed), len: integer(common.length) }, protocol);
  },
  fromLua: (reply, { protocol }) =>
    protocol === 3 && reply[0] === Marker.array ? retyped('%', 2)(reply) : reply,
};
