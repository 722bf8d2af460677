import type net from 'node:net';
import { bytesOfText } from '../../common/bytes.js';
import { messageOf, Unreachable } from '../../common/failure.js';
import { stats } from '../../common/stats.js';
import { isReplyError } from '../../engine/errors.js';
import { type Link, LinkLost, type Position } from '../../links/link.js';
import { flushOutputs } from '../../links/output.js';
import { ReplyQueue, type ReplySlot } from '../../links/reply-queue.js';
import type { Segment, Way } from '../../links/segment.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import type { Handling, Wait } from '../commands/special.js';
import type { Hub } from '../hub/hub.js';
import type { Transaction, Watch } from '../transactions/state.js';
import { Connection } from './connection.js';
import { Order } from './order.js';
import { Session } from './session.js';
import { Streak } from './streak.js';

/** After this many commands with no pause, a client waits for its replies, so that others get their turn. */
const WINDOW = 4096;
const MAX_UNAUTHENTICATED_OUTPUT = 1024 * 1024;

export type Special = Handling<Client>;

/** What a client's commands are handed to. */
export interface Handlers {
  dispatch(client: Client, frame: Frame): Wait;
  /** Sends a bounced slot's commands again, and resolves it. */
  retry(client: Client, slot: ReplySlot): Promise<void>;
}

/** The reply to a command that could not be sent. Redis's own refusals, such as LOADING, stand as they are. */
export function errorReply(cause: unknown): Buffer {
  const message = bytesOfText(messageOf(cause));
  if (isReplyError(cause)) return error(message);
  stats.failedCommands++;
  return error(
    cause instanceof Unreachable ? `ERR Shardlet ${message}` : `ERR Shardlet cannot reach Redis: ${message}`,
  );
}

/** One client: it hands out commands, and keeps them and their replies in order. */
export class Client extends Connection {
  readonly order = new Order();
  session: Session;
  replies: ReplyQueue;
  transaction: Transaction<Special> | undefined;
  watch: Watch | undefined;
  readonly streak = new Streak();
  /** ACL verdicts on the commands that wait, last first, and when they were given. */
  verdicts: (Buffer | undefined)[] = [];
  verdictsAt = 0;
  /** How many more replies CLIENT REPLY has silenced, this command's included. */
  silenced = 0;
  /** Date.now() when this stretch of commands began. */
  now = 0;
  /** A blocking command or a subscription may keep it from ever being idle. */
  mayBlock = false;
  isRetrying = false;

  readonly position: Position = { segments: undefined, index: 0 };
  private sinceIdle = 0;
  private onLanded: (() => void) | undefined;

  constructor(
    readonly hub: Hub<Special>,
    accepted: net.Socket,
    private readonly handlers: Handlers,
  ) {
    super(accepted, hub.log);
    this.session = new Session(hub.users, hub.member, this);
    this.replies = new ReplyQueue(
      (bytes) => this.output.write(bytes),
      () => this.landed(),
    );
  }

  /** It waits for Redis, or has replies left to read. */
  get isBusy(): boolean {
    return this.isWaiting || this.replies.inFlight > 0 || this.socket.writableLength > 0;
  }

  /** The segment of a link's next write that this client's next command joins. */
  segmentOn(link: Link, way?: Way): Segment {
    const segment = link.segmentFor(way, this.position, this.replies.inFlight > 0);
    // CLIENT CACHING covers one command, so each command of a tracking client is a call of its own.
    if (this.session.isTracking && segment.batch) [segment.isSealed, segment.batch.declared] = [true, []];
    if (this.session.needsOwn && segment.batch) segment.batch.lastWords = this.session.broadcasts?.tags ?? [];
    return segment;
  }

  /** Takes the next place in the order of replies. */
  open(buffer: Buffer, start = 0, end = buffer.length): ReplySlot {
    this.streak.slot = undefined;
    const slot = this.replies.open(buffer, start, end, this.silenced > 0);
    slot.hashSlot = this.order.hashSlot;
    return slot;
  }

  reply(bytes: Buffer): undefined {
    this.open(bytes).fail(bytes);
  }

  refuse(message: string): undefined {
    stats.refusedCommands++;
    return this.reply(error(message));
  }

  /** Resolves when nothing is in flight. */
  landing(): Promise<void> {
    this.streak.slot = undefined;
    if (this.replies.inFlight === 0) return Promise.resolve();
    flushOutputs();
    return new Promise((resolve) => {
      this.onLanded = resolve;
    });
  }

  async settle(): Promise<void> {
    await this.landing();
    while (this.replies.head?.bounce && !this.replies.lost && !this.isClosed)
      await this.handlers.retry(this, this.replies.head);
    if (this.replies.lost || this.isClosed) throw new LinkLost();
    this.now = Date.now();
  }

  /** Runs some commands with a queue of their own, and returns their replies. Nothing else may be in flight. */
  async capture(job: () => Promise<void>): Promise<Buffer[]> {
    const { replies, silenced, transaction } = this;
    const captured: Buffer[] = [];
    this.replies = new ReplyQueue((bytes) => captured.push(bytes), replies.onLanded);
    this.silenced = 0;
    this.transaction = undefined;
    this.streak.slot = undefined;
    this.now = Date.now();
    try {
      await job();
      return captured;
    } finally {
      Object.assign(this, { replies, silenced, transaction });
      this.streak.slot = undefined;
    }
  }

  forgetWatch(): void {
    for (const ticket of this.watch?.tickets ?? []) ticket.users--;
    this.watch = undefined;
  }

  protected release(): void {
    this.forgetWatch();
    this.session.end();
  }

  protected maxOutputBytes(): number {
    return this.session.authenticated ? this.hub.config.maxOutputBytes : MAX_UNAUTHENTICATED_OUTPUT;
  }

  protected runCommands(): Wait {
    const wait = this.dispatchInput();
    // A streak does not outlast a wait: other clients may have joined its batch since.
    this.streak.slot = undefined;
    return wait;
  }

  private dispatchInput(): Wait {
    const { reader, hub, handlers } = this;
    if (this.state === 'finishing' || this.isClosed) return undefined;
    this.streak.slot = undefined;
    this.now = Date.now();
    reader.mostBulkBytes = Math.min(
      hub.config.maxBulkBytes,
      hub.home.engine.configured?.bulk ?? Number.POSITIVE_INFINITY,
    );
    for (;;) {
      if (this.replies.bounced > 0 || this.replies.lost || this.sinceIdle > WINDOW) return this.pause();
      reader.authenticated = this.session.authenticated;
      if (!reader.next()) break;
      this.sinceIdle++;
      if (this.streak.repeat(hub, this.session.db, reader.frame, this.now)) continue;
      if (this.silenced > 0) this.silenced--;
      const wait = handlers.dispatch(this, reader.frame);
      if (wait || (this.state !== 'open' && this.state !== 'ending')) return wait;
    }
    reader.trim();
    return undefined;
  }

  private pause(): Promise<void> {
    this.sinceIdle = 0;
    return this.settle();
  }

  protected get isBlocked(): boolean {
    return this.mayBlock && this.replies.inFlight > 0;
  }

  protected unblock(): void {
    if (!this.hasEnded || !this.isBlocked) return;
    this.session.hangUp();
    // Its watches go with its links.
    if (this.watch) this.watch.session = '';
  }

  private landed(): void {
    const { onLanded } = this;
    this.onLanded = undefined;
    this.sinceIdle = 0;
    this.mayBlock = false;
    this.session.leaveScriptLink();
    // A client that cannot know what became of a command is treated as a dying Redis would treat it.
    if (this.replies.lost) this.close();
    if (onLanded) onLanded();
    else if (this.replies.bounced > 0 && !this.isWaiting)
      queueMicrotask(() => this.isWaiting || this.proceed());
  }
}
