import { hasAt } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import { stats } from '../../common/stats.js';
import type { ReplySlot } from '../../links/reply-queue.js';
import type { Segment } from '../../links/segment.js';
import type { Source } from '../../lookup/sources.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import type { Hub } from '../hub/hub.js';

/** A longer command is routed on its own, since its size may matter. */
const MAX_BYTES = 16 * 1024;

/**
 * Commands of one client, side by side in its input, that go the same way. They share one slot, so a
 * pipeline costs no object a command. One that repeats the last but for its key is not even routed again.
 */
export class Streak {
  slot: ReplySlot | undefined = undefined;
  /** The last command, if it has one key and the next may skip routing. */
  private command: Command | undefined = undefined;
  private count = 0;
  private nameStart = 0;
  private nameLength = 0;
  private namespace: Glob | undefined = undefined;
  private segment: Segment | undefined = undefined;
  private isBig = false;
  private source: Source | undefined = undefined;

  /** Puts a routed command in the open slot, if that is the last of these requests. */
  extend(frame: Frame, requests: unknown[], muted: boolean): boolean {
    const { slot } = this;
    return (
      slot !== undefined &&
      slot === requests[requests.length - 1] &&
      slot.muted === muted &&
      grow(slot, frame)
    );
  }

  /** Notes how the command that now ends `slot` was routed. Without `command`, the next is routed in full. */
  note(
    slot: ReplySlot,
    frame: Frame,
    command: Command | undefined,
    segment: Segment,
    namespace?: Glob,
    isBig = false,
    source?: Source,
  ): void {
    this.slot = slot;
    this.command = command;
    this.count = frame.count;
    this.nameStart = frame.startOf(0);
    this.nameLength = frame.endOf(0) - this.nameStart;
    this.namespace = namespace;
    this.segment = segment;
    this.isBig = isBig;
    this.source = source;
  }

  /** Sends a command the way of the last, if it has the same name, length and namespace. */
  repeat(hub: Hub, db: number, frame: Frame, now: number): boolean {
    const { slot, command, segment, namespace, source, nameStart, nameLength } = this;
    const { buffer, start, bounds } = frame;
    if (
      !slot ||
      !command ||
      !segment ||
      slot.buffer !== buffer ||
      frame.end - start > MAX_BYTES ||
      segment.isFull
    )
      return false;
    const name = bounds[0];
    if (frame.count !== this.count || bounds[1] - name !== nameLength) return false;
    if (!hasAt(buffer, nameStart, buffer, name, bounds[1])) return false;
    if (source && source.kind !== 'strings' && !frame.hasWord(1, source.owner)) return false;
    if (buffer[bounds[2]] === 0xff || hub.namespaceOf(frame, 1) !== namespace) return false;
    const { pins, backlog } = hub.home;
    const isUnpinned = segment.way !== undefined && !this.isBig;
    const pin = namespace && pins.find(db, frame, 1, isUnpinned ? namespace : undefined);
    if (namespace && !segment.lookups) {
      const isAlike = isUnpinned
        ? !pin && command.runsOnPacked(frame) && !backlog.isFull
        : pin?.isBig === this.isBig;
      if (!isAlike || command.rewrite?.needsHandler) return false;
    }
    if (!grow(slot, frame)) return false;
    if (segment.batch) {
      hub.addToBatch(segment.batch, db, frame, command, namespace, -1, this.isBig);
      if (isUnpinned && command.effect === 'grow') backlog.noteWrite(db, frame, command, now);
    } else if (segment.lookups && source) {
      hub.addToLookups(segment.lookups, frame, command, source, now);
    } else if (pin) {
      stats.unpackedCommands++;
      if (command.effect === 'grow') pins.noteGrowth(pin, frame, command);
    } else {
      stats.passedCommands++;
    }
    return true;
  }
}

function grow(slot: ReplySlot, frame: Frame): boolean {
  if (slot.buffer !== frame.buffer || slot.end !== frame.start) return false;
  slot.end = frame.end;
  slot.expected++;
  return true;
}
