// A ZADD or ZREM of many members could keep Redis decoding a segment for each of them. So those segments are made plain
// first, in steps between which Redis serves other clients. lua/maintenance/thawing.lua takes the steps.
import type { Bytes } from '../../common/bytes.js';
import { isNearlyFull } from '../../links/backlog.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { unpacksInTime } from '../pinning/refusals.js';

/** With more members than `most`, a command holds Redis for long even if every segment is plain. */
const MEMBERS = { least: 12, most: 2000, aStep: 128 };

/** The words that a command has for each member: a score and a name, or a name alone. */
const WIDTHS: Record<string, number | undefined> = { zadd: 2, zrem: 1 };

/** For a command on a big key. Near `maxmemory` the segments would be coded again at once, or Redis would refuse the write. */
export function gainsFromThawing(frame: Frame, { name }: Command, { engine }: Node): boolean {
  const width = frame.count - 2 >= MEMBERS.least && WIDTHS[name];
  const members = width ? (frame.count - 2) / width : 0;
  return members >= MEMBERS.least && members <= MEMBERS.most && !isNearlyFull(engine);
}

/** The command needs none of this, and so goes on if Redis refuses or pauses the steps. */
export function thawFor(db: number, frame: Frame, { name }: Command, node: Node): Promise<boolean> {
  const [key, width] = [frame.word(1), WIDTHS[name] as number];
  const [members, scores]: Bytes[][] = [[], []];
  // Counted from the end, as ZADD's options come first. A few of those may pass for members, which does no harm.
  for (let at = frame.count - 1; at > width; at -= width) {
    members.push(frame.word(at));
    if (width === 2) scores.push(frame.word(at - 1));
  }
  return unpacksInTime(node, async () => {
    for (let first = 0; first < members.length; ) {
      const some = (words: Bytes[]): Bytes[] => words.slice(first, first + MEMBERS.aStep);
      const step = { db, key, members: some(members), scores: some(scores) };
      first += (await node.engine.call('maintenance.thawing.step', step)).done ?? members.length;
    }
  });
}
