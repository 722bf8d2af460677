import type net from 'node:net';
import { bytesOfText } from '../../common/bytes.js';
import { messageOf, Unreachable } from '../../common/failure.js';
import { stats } from '../../common/stats.js';
import { ErrorReply, isReplyError } from '../../engine/errors.js';
import { LinkLost, type Problem, replyTo } from '../../links/link.js';
import type { ReplySlot } from '../../links/reply-queue.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import { Verdicts } from '../access/verdicts.js';
import type { Handling, Wait } from '../commands/special.js';
import type { Hub } from '../hub/hub.js';
import type { Transaction, Watch } from '../transactions/state.js';
import { Connection } from './connection.js';
import { Pipeline } from './pipeline.js';
import { Session } from './session.js';
import { UsedLinks } from './used-links.js';

/** After this many commands with no pause, a client waits for its replies, so that others get their turn. */
const WINDOW = 4096;
const MAX_UNAUTHENTICATED_OUTPUT = 1024 * 1024;

export type Special = Handling<Client>;

/** What a client's commands are handed to. */
export interface Handlers {
  /** Adds a command to the client's streak if it is like the last, and says whether it did. */
  repeat(client: Client, frame: Frame): boolean;
  dispatch(client: Client, frame: Frame): Wait;
  /** Sends a bounced slot's commands again, and resolves it. */
  retry(client: Client, slot: ReplySlot): Promise<void>;
}

/**
 * The reply to a command that could not be sent. Redis's own refusals, such as LOADING, stand as they are.
 * Throws LinkLost if the client must be closed instead.
 */
export function errorReply(cause: unknown): Buffer {
  const message = cause instanceof ErrorReply ? cause.bytes : bytesOfText(messageOf(cause));
  if (isReplyError(cause)) return error(message);
  stats.failedCommands++;
  if (cause instanceof Unreachable) return answerTo(cause);
  if (cause instanceof LinkLost) throw cause;
  return error(`ERR Shardlet cannot use Redis: ${message}`);
}

/** The reply for a link's problem. Throws LinkLost if the client must be closed instead. */
export function answerTo(problem: Problem): Buffer {
  const reply = replyTo(problem);
  if (!reply) throw new LinkLost();
  return reply;
}

/** One client: it takes commands from its connection one by one, and hands each to the handlers. */
export class Client extends Connection {
  readonly pipeline: Pipeline;
  readonly verdicts = new Verdicts();
  /** These outlast RESET, which replaces the session. */
  readonly usedLinks = new UsedLinks();
  session: Session;
  transaction: Transaction<Special> | undefined;
  watch: Watch | undefined;
  /** Date.now() as of the last wait. The commands that follow it share this time, as reading the clock is slow. */
  now = 0;
  /** It is in WAIT or WAITAOF. */
  awaitsReplicas = false;
  /**
   * The command in hand has asked for pins to write, and waited for room before that. It must not wait again: room
   * would be made by packing the very keys that it has had unpacked, and it would never get further.
   */
  hasWaitedForRoom = false;

  private sinceIdle = 0;

  constructor(
    readonly hub: Hub<Special>,
    accepted: net.Socket,
    private readonly handlers: Handlers,
  ) {
    super(accepted, hub.log);
    this.session = new Session(hub.users, hub.member, this);
    this.pipeline = new Pipeline(this, hub.clustered);
  }

  /** It waits for Redis, or has replies left to read. */
  get isBusy(): boolean {
    return this.isWaiting || this.pipeline.isInFlight || this.socket.writableLength > 0;
  }

  /** It waits for a reply that should come at once. */
  get isOwedReply(): boolean {
    const mayWait = this.isBlocked || this.awaitsReplicas || this.pipeline.silenced > 0;
    return !mayWait && (this.isWaiting || this.pipeline.isInFlight);
  }

  /** Its user may run everything, and no verdict is left over from before that was so. */
  get needsNoCheck(): boolean {
    return this.session.user.reach === 'full' && this.verdicts.isEmpty;
  }

  reply(bytes: Buffer): undefined {
    // Inside a transaction, CLIENT CACHING lasts until the end.
    if (this.session.hasOptedOut && !this.transaction) this.session.spendCaching();
    this.pipeline.open(bytes).fail(bytes);
  }

  refuse(message: string): undefined {
    stats.refusedCommands++;
    return this.reply(error(message));
  }

  async settle(): Promise<void> {
    const { pipeline } = this;
    await pipeline.landing();
    while (pipeline.replies.head?.bounce && !pipeline.replies.lost && !this.isClosed)
      await this.handlers.retry(this, pipeline.replies.head);
    if (pipeline.replies.lost || this.isClosed) throw new LinkLost();
    this.now = Date.now();
  }

  /** As Pipeline.capture(). The commands run at once, even if the client has begun a transaction since it sent them. */
  async capture(job: () => Promise<void>): Promise<Buffer[]> {
    const { transaction } = this;
    this.transaction = undefined;
    this.now = Date.now();
    try {
      return await this.pipeline.capture(job);
    } finally {
      this.transaction = transaction;
    }
  }

  forgetWatch(): void {
    this.watch?.permit?.release();
    this.watch = undefined;
  }

  /** The pipeline calls this when nothing is in flight any more. */
  landed(isAwaited: boolean): void {
    const { replies } = this.pipeline;
    this.sinceIdle = 0;
    this.session.leaveScriptLink();
    // A client that cannot know what became of a command is treated as a dying Redis would treat it.
    if (replies.lost) this.close();
    // A command has come back unrun, and no further input may arrive to set off its retry.
    if (!isAwaited && replies.bounced > 0 && !this.isWaiting)
      queueMicrotask(() => this.isWaiting || this.proceed());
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
    this.pipeline.streak.end();
    return wait;
  }

  private dispatchInput(): Wait {
    const { reader, hub, handlers, pipeline } = this;
    if (this.state === 'finishing' || this.isClosed) return undefined;
    pipeline.streak.end();
    this.now = Date.now();
    reader.mostBulkBytes = Math.min(
      hub.config.maxBulkBytes,
      hub.nodes.home.engine.configured?.bulk ?? Number.POSITIVE_INFINITY,
    );
    for (;;) {
      const { replies } = pipeline;
      if (replies.bounced > 0 || replies.lost || this.sinceIdle > WINDOW) return this.pause();
      reader.authenticated = this.session.authenticated;
      if (!reader.next()) break;
      this.sinceIdle++;
      this.hasWaitedForRoom = false;
      if (handlers.repeat(this, reader.frame)) continue;
      if (pipeline.silenced > 0) pipeline.silenced--;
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
    return this.pipeline.mayBlock && this.pipeline.isInFlight;
  }

  protected get isInTransaction(): boolean {
    return this.transaction !== undefined || this.watch !== undefined;
  }

  /** Closes a blocked client, unless Redis has already served it. It then gets its reply as usual. */
  async closeIfBlocked(): Promise<void> {
    if (!this.isBlocked || this.hasEnded) return;
    for (const [node, { link }] of [...this.session.own]) {
      const isAllowed = await node.blocked.cancel(link, () => this.close());
      if (!isAllowed) this.end();
    }
  }

  protected unblock(): void {
    if (!this.hasEnded || !this.isBlocked) return;
    this.session.hangUp();
    // Redis drops the watches with the links. A watch whose permit is released makes EXEC answer nil.
    this.watch?.permit?.release();
  }
}
