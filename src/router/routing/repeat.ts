// The short cut for pipelines. A command that is like the one before, and goes the same way, joins its streak.
import { stats } from '../../common/stats.js';
import type { Segment } from '../../links/segment.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { attemptOf, isPartialRead, permitFor, sourceOf, type Way, wayOf } from './ways.js';

/** A longer command is routed in full, since it may need a link of its own or an early write. */
const MAX_BYTES = 16 * 1024;
/** Reserved key names start with this byte, and route() refuses them. */
const RESERVED_BYTE = 0xff;

/** The command, if the next one like it may skip dispatch(): it has one key, and needs no check of its user. */
export function repeatable({ needsNoCheck, pipeline }: Client, command: Command): Command | undefined {
  const isOrdinary = command.hasOneKey && !command.isBlocking && !command.special;
  return isOrdinary && needsNoCheck && pipeline.silenced === 0 ? command : undefined;
}

/** Adds a command to its client's streak, if it has the name, the length, the namespace and the way of the last. */
export function repeat(client: Client, frame: Frame): boolean {
  const { streak } = client.pipeline;
  const { slot, command, segment, target, source, isBig } = streak;
  if (!slot || !command || !segment || segment.isFull || frame.end - frame.start > MAX_BYTES) return false;
  if (!streak.adjoins(frame) || !streak.isLikeLast(frame)) return false;
  if (segment.batch && !segment.batch.admits(frame, command, target.keys)) return false;
  const { hub, now } = client;
  if (frame.buffer[frame.startOf(1)] === RESERVED_BYTE || hub.namespaceOf(frame, 1) !== target.namespace)
    return false;
  const { db } = client.session;
  const node = hub.nodes.home;
  const permit = permitFor(client, db, frame, command, target, node);
  if (!permit) return false;
  const way = wayOf(client, db, frame, command, permit.cover, node);
  const grows = command.effect === 'grow';
  if (!carries(segment, isBig, way) || (way === 'packed' && grows && node.backlog.isFull)) return false;
  if (grows && node.gate.awaitedLook) return false;
  // The lookups of a big key are for that key alone, while those of small keys suit most of the namespace.
  if (source && source.kind !== 'strings' && !frame.hasWord(1, source.owner)) return false;
  if (source?.kind === 'strings' && sourceOf(client, frame, command, target, way, node) !== source)
    return false;
  if (segment.partialReads && (!source || source.kind === 'strings') && isPartialRead(command, target, way)) {
    if (!client.pipeline.admitsPartialRead(segment.partialReads, node)) return false;
    segment.notePartialRead();
  }

  slot.extend(frame.end, permit);
  if (command.reader) client.pipeline.order.noteRepeatedRead();
  if (segment.batch) {
    hub.layouts.addToBatch(segment.batch, db, frame, command, target, isBig);
    if (grows && !isBig) node.backlog.noteWrite(db, frame, command, now);
  } else if (segment.lookups && source) {
    hub.layouts.addToLookups(
      segment.lookups,
      frame,
      command,
      source,
      -1,
      attemptOf(client, source, way),
      now,
    );
  } else if (target.inNamespace) {
    stats.unpackedCommands++;
    if (grows) node.gate.noteGrowth(frame, command);
  } else {
    stats.passedCommands++;
  }
  return true;
}

/** Whether a streak's segment suits a command of this way. Lookups find a key in any form. */
function carries(segment: Segment, isBig: boolean, way: Way): boolean {
  if (segment.lookups) return way === 'pass' || way === 'packed' || way === 'big';
  return way === (segment.batch ? (isBig ? 'big' : 'packed') : 'pass');
}
