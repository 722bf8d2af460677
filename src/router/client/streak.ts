import { hasAt } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Keys } from '../../links/pins/gate.js';
import type { ReplySlot } from '../../links/reply-queue.js';
import type { Segment } from '../../links/segment.js';
import type { Source } from '../../lookup/sources.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';

/** The keys of a command that has one, on a single server. */
class OneKey implements Keys {
  readonly keys = [1];
  readonly slot = -1;
  namespace: Glob | undefined = undefined;
  inNamespace = false;
}

/**
 * Commands of one client that stand side by side in its input and go the same way. They share one reply slot, so a
 * pipeline costs no object for each command. routing/repeat.ts adds those that differ from the last only in their
 * arguments, without looking up their name or their link again.
 */
export class Streak {
  /** Unset when the next command must have a slot of its own. */
  slot: ReplySlot | undefined = undefined;
  /** The last command, if the next may repeat it. The fields below describe it. */
  command: Command | undefined = undefined;
  segment: Segment | undefined = undefined;
  readonly target = new OneKey();
  isBig = false;
  source: Source | undefined = undefined;
  private wordCount = 0;
  private nameStart = 0;
  private nameLength = 0;

  end(): void {
    this.slot = undefined;
  }

  /** Notes how the command that now ends `slot` was sent. Without `command`, the next is routed in full. */
  note(
    slot: ReplySlot,
    frame: Frame,
    command: Command | undefined,
    segment: Segment,
    namespace: Glob | undefined,
    isBig = false,
    source?: Source,
  ): void {
    this.slot = slot;
    this.command = command;
    this.segment = segment;
    this.target.namespace = namespace;
    this.target.inNamespace = namespace !== undefined;
    this.isBig = isBig;
    this.source = source;
    this.wordCount = frame.count;
    this.nameStart = frame.startOf(0);
    this.nameLength = frame.endOf(0) - this.nameStart;
  }

  /** Whether a command directly follows the slot's last one in the input, so that the slot's bytes can take it in. */
  adjoins({ buffer, start }: Frame): boolean {
    const { slot } = this;
    return slot !== undefined && slot.buffer === buffer && slot.end === start;
  }

  /** Whether a command that adjoins has the name and the number of words of the last. */
  isLikeLast({ buffer, bounds, count }: Frame): boolean {
    const hasSameShape = count === this.wordCount && bounds[1] - bounds[0] === this.nameLength;
    return hasSameShape && hasAt(buffer, this.nameStart, buffer, bounds[0], bounds[1]);
  }
}
