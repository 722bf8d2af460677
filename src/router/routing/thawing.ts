// A write to many entries of a big list or sorted set could keep Redis decoding a segment for each. So those segments
// are made plain first, in steps between which Redis serves other clients. lua/maintenance/thawing.lua takes the steps.
import type { Bytes } from '../../common/bytes.js';
import type { SegmentedKind } from '../../engine/calls/segments.js';
import type { Engine } from '../../engine/engine.js';
import { isNearlyFull } from '../../links/backlog.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { unpacksInTime } from '../pinning/refusals.js';

const MEMBERS_A_STEP = 128;

interface Thawing {
  /** A command on fewer entries is quick anyway, and one on more holds Redis for long even if every segment is plain. */
  between: [least: number, most: number];
  entriesOf(frame: Frame): number;
  step(engine: Engine, db: number, frame: Frame, skipped: number): Promise<{ done?: number }>;
}

/** For a command that ends with members. Each has `width` words: a score and a name, or a name alone. */
function ofMembers(width: 1 | 2): Thawing {
  return {
    between: [12, 2000],
    entriesOf: ({ count }) => Math.floor((count - 2) / width),
    step(engine, db, frame, skipped) {
      const [members, scores]: Bytes[][] = [[], []];
      // They are counted from the end, as ZADD's options come first. Those may pass for members, which does no harm.
      const last = frame.count - 1 - skipped * width;
      for (let at = last; at > width && members.length < MEMBERS_A_STEP; at -= width) {
        members.push(frame.word(at));
        if (width === 2) scores.push(frame.word(at - 1));
      }
      return engine.call('maintenance.thawing.members', { db, key: frame.word(1), members, scores });
    },
  };
}

/** For a pop, which may have a count. */
function ofEnd(kind: SegmentedKind, isLast: boolean): Thawing {
  const entriesOf = (frame: Frame): number =>
    frame.count === 3 && /^[1-9]\d*$/.test(frame.word(2)) ? Number(frame.word(2)) : 1;
  return {
    between: [256, 20_000],
    entriesOf,
    step(engine, db, frame, skipped) {
      const request = { db, key: frame.word(1), kind, isLast, skipped, count: entriesOf(frame) };
      return engine.call('maintenance.thawing.atEnd', request);
    },
  };
}

const THAWINGS = new Map<string, Thawing>([
  ['zadd', ofMembers(2)],
  ['zrem', ofMembers(1)],
  ['lpop', ofEnd('list', false)],
  ['rpop', ofEnd('list', true)],
  ['zpopmin', ofEnd('zset', false)],
  ['zpopmax', ofEnd('zset', true)],
]);

/** For a command on a big key. Near `maxmemory` the segments would be coded again at once, or Redis would refuse the write. */
export function gainsFromThawing(frame: Frame, { name }: Command, node: Node): boolean {
  const thawing = THAWINGS.get(name);
  if (!thawing) return false;
  const entries = thawing.entriesOf(frame);
  return entries >= thawing.between[0] && entries <= thawing.between[1] && !isNearlyFull(node.engine);
}

/** The command needs none of this, and so goes on if Redis refuses or pauses the steps. */
export function thawFor(db: number, request: Frame, { name }: Command, node: Node): Promise<boolean> {
  const [frame, { entriesOf, step }] = [request.keep(), THAWINGS.get(name) as Thawing];
  const entries = entriesOf(frame);
  return unpacksInTime(node, async () => {
    for (let done = 0; done < entries; ) done += (await step(node.engine, db, frame, done)).done ?? entries;
  });
}
