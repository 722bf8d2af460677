import { evidenceOf } from '../../links/hits.js';
import type { Link, Position } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import { flushOutputs } from '../../links/output.js';
import type { PartialReads } from '../../links/partial-reads.js';
import type { Permit } from '../../links/pins/permit.js';
import { ReplyQueue, type ReplySlot, type SlotShaper } from '../../links/reply-queue.js';
import type { Carrier, Segment } from '../../links/segment.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { type Kind, Order } from './order.js';
import type { Session } from './session.js';
import { Streak } from './streak.js';

/** What a pipeline needs of its client. */
interface Owner {
  readonly session: Session;
  /** It has sent bytes that have not been taken up yet. */
  readonly hasInput: boolean;
  /** Writes a reply to the client. */
  push(bytes: Buffer): void;
  /** Called when nothing is in flight any more. `isAwaited` says that landing() is about to resolve. */
  landed(isAwaited: boolean): void;
}

/** The commands that one client has in flight. It puts them on links, and keeps them and their replies in order. */
export class Pipeline {
  readonly order = new Order();
  readonly streak = new Streak();
  readonly position: Position = { segments: undefined, index: 0 };
  replies: ReplyQueue;
  /** How many more replies CLIENT REPLY has silenced, this command's included. */
  silenced = 0;
  /** A blocking command is among them, so they may never land. */
  mayBlock = false;
  /** A command that came back unrun is being sent again. */
  isRetrying = false;
  /** Those are lookups that guessed wrong, and may go as lookups once more. */
  looksUpAgain = false;
  private onLanded: (() => void) | undefined;

  constructor(
    private readonly owner: Owner,
    private readonly clustered: boolean,
  ) {
    this.replies = new ReplyQueue(
      (bytes) => owner.push(bytes),
      () => this.landed(),
      () => !owner.hasInput,
    );
  }

  /** Redis has yet to answer some command. */
  get isInFlight(): boolean {
    return this.replies.inFlight > 0;
  }

  /** Whether a command may go on this link now, without overtaking one of the client's own. */
  admits(link: Link, hashSlot: number, kind: Kind): boolean {
    if (this.replies.bounced > 0) return false;
    return this.clustered
      ? this.order.admitsInCluster(this.isInFlight, link, hashSlot, kind)
      : this.order.admits(this.isInFlight, link, kind);
  }

  /** Whether a partial read may go now. One that has nothing of its client's before it always may. */
  admitsPartialRead(ofLink: PartialReads, { engine }: Node): boolean {
    return !this.isInFlight || ofLink.hasRoom(engine.view);
  }

  /** The segment of a link's next write that this client's next command joins. */
  segmentOn(link: Link, carrier?: Carrier): Segment {
    const segment = link.segmentFor(carrier, this.position, this.isInFlight);
    const { batch } = segment;
    if (!batch) return segment;
    const { session } = this.owner;
    // CLIENT CACHING covers one command, so each command of a tracking client is a call of its own.
    if (session.isTracking) [segment.isSealed, batch.declared] = [true, []];
    const tags = session.needsOwn ? session.broadcasts?.tags : undefined;
    if (!tags?.length) return segment;
    // The tag marks every write of the call as this client's own, so on a shared link the call takes no other.
    if (!session.owns(link)) {
      segment.isSealed = true;
      if (segment.requests.length > 0) return this.segmentOn(link, carrier);
    }
    batch.lastWords = tags;
    return segment;
  }

  /** Takes the next place in the order of replies. */
  open(buffer: Buffer, start = 0, end = buffer.length): ReplySlot {
    this.streak.end();
    const slot = this.replies.open(buffer, start, end, this.silenced > 0);
    slot.hashSlot = this.order.hashSlot;
    return slot;
  }

  /** Adds a client's command to a segment. With `mayShare`, it joins the slot of the command before if it can. */
  add(segment: Segment, permit: Permit, frame: Frame, command: Command, mayShare: boolean): ReplySlot {
    const evidence = evidenceOf(frame, command);
    const { requests } = segment;
    const last = this.streak.slot;
    const isAlike = last !== undefined && last.evidence === evidence && last.muted === this.silenced > 0;
    if (mayShare && isAlike && last === requests[requests.length - 1] && this.streak.adjoins(frame)) {
      last.extend(frame.end, permit);
      return last;
    }
    const slot = this.open(frame.buffer, frame.start, frame.end);
    slot.evidence = evidence;
    segment.add(slot, permit);
    return slot;
  }

  /** Puts commands on a link that admits() has accepted, with a slot of their own. */
  enqueue(link: Link, permit: Permit, commands: Buffer, count = 1, shaper?: SlotShaper): ReplySlot {
    const slot = this.open(commands);
    slot.expected = count;
    slot.shaper = shaper;
    this.segmentOn(link).add(slot, permit);
    return slot;
  }

  /** Resolves when nothing is in flight. */
  landing(): Promise<void> {
    this.streak.end();
    if (!this.isInFlight) return Promise.resolve();
    flushOutputs();
    return new Promise((resolve) => {
      this.onLanded = resolve;
    });
  }

  /** Runs some commands with a queue of their own, and returns their replies. Nothing else may be in flight. */
  async capture(job: () => Promise<void>): Promise<Buffer[]> {
    const { replies, silenced } = this;
    const captured: Buffer[] = [];
    this.replies = new ReplyQueue((bytes) => captured.push(bytes), replies.onLanded);
    this.silenced = 0;
    this.streak.end();
    try {
      await job();
      return captured;
    } finally {
      Object.assign(this, { replies, silenced });
      this.streak.end();
    }
  }

  private landed(): void {
    const { onLanded } = this;
    this.onLanded = undefined;
    this.mayBlock = false;
    this.owner.landed(onLanded !== undefined);
    onLanded?.();
  }
}
