import type net from 'node:net';
import type { Unreachable } from '../common/failure.js';
import { readingInto } from '../common/reading.js';
import { stats } from '../common/stats.js';
import { isReplyError } from '../engine/errors.js';
import { isError, textOf } from '../resp/replies.js';
import { encodeCommand, error, type Word } from '../resp/values.js';
import { Delivery } from './delivery.js';
import type { Keyless } from './keyless.js';
import { NODE_GONE, outageReply } from './outage.js';
import { flushOutputs } from './output.js';
import { PartialReads } from './partial-reads.js';
import type { Gate } from './pins/gate.js';
import { NO_KEYS, type Permit } from './pins/permit.js';
import { Question } from './question.js';
import type { Request } from './request.js';
import { type Carrier, Segment } from './segment.js';
import { writeSegments } from './writing.js';

/** A call of the engine with this many commands does not wait for more. */
const ENOUGH_BATCHED = 16;
/** Reads join a batch of writes only on a link with this few clients. More fill a batch of each kind, which runs faster. */
const MAX_JOINING_SENDERS = 8;

export const PASSWORD_CHANGED = error(
  'NOAUTH Shardlet: Redis no longer accepts the password of this connection; log in again',
);

const STALLED = error('ERR Shardlet: the command was not run, because the proxy had stalled; send it again');

/** Where a client's last command went in this turn's write. Its next may not go before that. */
export interface Position {
  segments: Segment[] | undefined;
  index: number;
}

export interface LinkOptions {
  dial(onread: net.OnReadOpts): net.Socket;
  unreachable(cause?: Error): Unreachable;
  /** As Primary.hasLeftCluster. */
  hasLeftCluster(): boolean;
  /** Commands that set the connection up. Each is sent with nothing else in flight. */
  setup: Word[][];
  /** If Redis refuses the password: a link that is logged in already, and what is left to set up on it. */
  fallback?: () => { link: Link; setup: Word[][] } | undefined;
  db: number;
  memberId: string;
  gate: Pick<Gate, 'leaseEnd' | 'session' | 'renewLease'>;
  /** Takes a frame that is not a reply, and says whether it did. Only a client's own link has any. */
  takePush?: (frame: Buffer) => boolean;
  onClose: (link: Link, wasOpen: boolean) => void;
}

/** Why a link cannot be used: Redis's error reply, or that Redis is out of reach. */
export type Problem = Buffer | Unreachable;

/** The link closed with a command under way, or Redis is out of reach. Either closes the client. */
export class LinkLost extends Error {}

/** A connection to Redis. It gathers requests, writes about once a turn, and hands out the replies in order. */
export class Link {
  /** Resolves once the link is set up, or with what stopped it. */
  readonly opened: Promise<Problem | undefined>;
  isOpen = false;
  /** The id by which Redis knows the connection, once it is set up. */
  clientId: string | undefined = undefined;
  /** It takes no new clients: it has closed, or will once it is idle. */
  retired = false;
  /** A command on it may wait for ever. */
  mayBlock = false;
  /** It rises with each read, and with each write to an idle link. A link that is stuck shows no change. */
  progress = 0;
  /** The engine is told which database the connection is in, and returns there after visiting another. */
  db: number;
  readonly partialReads = new PartialReads();

  private socket: net.Socket;
  /** The link that reads this one's socket: itself, until another takes the connection over. */
  private successor: Link = this;
  private readonly delivery = new Delivery((farewell) => {
    this.problem = error(textOf(farewell));
    this.destroy();
  });
  private gathered: Segment[] = [];
  /** How many of the gathered commands were for the engine, as of the last turn of the event loop. */
  private batched = 0;
  /** How many clients have added to what is gathered, and to the last write. */
  private senders = 0;
  private lastSenders = 0;
  /** The lease and the session under which the first gathered command was routed. The lease is 0 if there was none. */
  private leaseEnd = 0;
  private session = '';
  private isClosed = false;
  private ending = false;
  private problem: Problem | undefined;

  constructor(private readonly options: LinkOptions) {
    stats.links++;
    this.db = options.db;
    this.socket = options.dial(
      readingInto({
        take: (chunk) => this.successor.read(chunk),
        room: () => this.successor.delivery.reader.input.room(),
      }),
    );
    this.listen();
    this.opened = this.setUp();
  }

  get isIdle(): boolean {
    return this.delivery.isIdle && this.gathered.length === 0;
  }

  /** The first segment of this turn that has this carrier and keeps the client's order. */
  segmentFor(carrier: Carrier, position: Position, hasEarlier: boolean): Segment {
    const { gathered } = this;
    if (gathered.length === 0) setImmediate(this.flushWhenQuiet);
    if (this.leaseEnd === 0) {
      this.leaseEnd = this.options.gate.leaseEnd;
      this.session = this.options.gate.session;
    }
    if (position.segments !== gathered) this.senders++;
    let index =
      position.segments === gathered ? position.index : hasEarlier ? Math.max(gathered.length - 1, 0) : 0;
    while (index < gathered.length && (gathered[index].carrier !== carrier || gathered[index].isFull))
      index++;
    if (index === gathered.length) gathered.push(new Segment(carrier, this.partialReads));
    position.segments = gathered;
    position.index = index;
    return gathered[index];
  }

  /** The segment in which a client's last command went, unless that has been written. */
  unwrittenAt({ segments, index }: Position): Segment | undefined {
    return segments === this.gathered ? segments[index] : undefined;
  }

  /** The batch of writes in which a client's last command went, if its next read may go there too. */
  writesToJoin({ segments, index }: Position): Segment | undefined {
    const mayJoin = segments === this.gathered && this.lastSenders <= MAX_JOINING_SENDERS;
    return mayJoin && segments[index].admitsReads() ? segments[index] : undefined;
  }

  /** Sends a request after all that is gathered. */
  send(permit: Permit, request: Request): void {
    this.segmentFor(undefined, { segments: undefined, index: 0 }, true).add(request, permit);
  }

  /** The replies to some commands. If they could not be sent, each reply is the error that says why. */
  ask(permit: Permit, commands: Buffer, count = 1): Promise<Buffer> {
    return new Promise((resolve, reject) =>
      this.send(permit, new Question(commands, count, resolve, () => reject(new LinkLost()))),
    );
  }

  /** As ask(), for commands that need no permit. */
  tell(commands: Keyless, count = 1): Promise<Buffer> {
    return this.ask(NO_KEYS, commands, count);
  }

  /** Writes before other clients are read. A large request that waited would reach V8's old space, which is slow to free. */
  hurry(): void {
    process.nextTick(this.flush);
  }

  /** Half-closes, so that Redis answers what it can and drops a blocked command. */
  end(): void {
    this.ending = true;
    if (this.gathered.length === 0) setImmediate(this.flush);
  }

  /** Keeps Redis's `timeout` from closing the link. Redis does not answer an empty line. */
  nudge(): void {
    if (this.isOpen && this.isIdle && !this.retired && !this.ending) this.socket.write('\r\n');
  }

  retire(): void {
    this.retired = true;
    if (this.isIdle) this.destroy();
  }

  destroy(): void {
    this.retired = true;
    this.socket.destroy();
  }

  private listen(): void {
    const { socket } = this;
    socket.on('error', (cause) => {
      if (socket === this.socket) this.problem ??= this.options.unreachable(cause);
    });
    socket.on('close', () => socket === this.socket && this.close());
  }

  private async setUp(): Promise<Problem | undefined> {
    let problem = await this.runSetup(this.options.setup);
    if (Buffer.isBuffer(problem) && textOf(problem).startsWith('WRONGPASS')) {
      const fallback = this.isClosed ? undefined : this.options.fallback?.();
      if (fallback) this.takeOver(fallback.link);
      problem = fallback ? await this.runSetup(fallback.setup) : PASSWORD_CHANGED;
    }
    this.isOpen = !problem;
    this.delivery.takePush = this.options.takePush;
    if (problem) {
      this.problem = problem;
      this.destroy();
      this.close();
    }
    this.flush();
    return problem;
  }

  /** Returns the first error. */
  private async runSetup(commands: Word[][]): Promise<Problem | undefined> {
    for (const words of commands) {
      const reply = await new Promise<Buffer | undefined>((resolve) => {
        const segment = new Segment(undefined);
        segment.add(new Question(encodeCommand(words), 1, resolve, () => resolve(undefined)), NO_KEYS);
        this.write([segment]);
      });
      if (!reply || isError(reply)) return reply ?? this.problem ?? this.options.unreachable();
      if (words[0] === 'HELLO') this.clientId = /\nid\r\n:(\d+)/.exec(reply.toString('latin1'))?.[1];
    }
    return undefined;
  }

  /** Goes on with the connection of an idle link, which ends. */
  private takeOver(other: Link): void {
    const refused = this.socket;
    this.socket = other.socket;
    this.listen();
    refused.destroy();
    other.successor = this;
    other.retired = true;
    other.close();
  }

  /** A call of the engine costs Redis as much as several commands, so a small one waits for as long as each turn adds to it. */
  private readonly flushWhenQuiet = (): void => {
    let batched = 0;
    for (const { batch } of this.gathered) batched += batch?.commands ?? 0;
    const isGrowing = batched > this.batched && batched < ENOUGH_BATCHED;
    this.batched = batched;
    if (isGrowing) setImmediate(this.flushWhenQuiet);
    else this.flush();
  };

  private readonly flush = (): void => {
    if (!this.isOpen && !(this.isClosed && this.problem)) return;
    if (this.leaseEnd > 0 && !this.isClosed && Date.now() > this.leaseEnd) return void this.flushLate();
    this.leaseEnd = 0;
    const segments = withEscorts(this.gathered);
    this.gathered = [];
    this.lastSenders = this.senders || this.lastSenders;
    this.batched = this.senders = 0;
    if (this.isClosed) {
      const { options } = this;
      const reply = options.hasLeftCluster() ? NODE_GONE : replyTo(this.problem ?? options.unreachable());
      for (const { requests } of segments) failAll(requests, reply);
      flushOutputs();
      return;
    }
    if (segments.length > 0) this.write(segments);
    if (this.ending) this.socket.end();
  };

  /**
   * The lease has run out since the commands got their permits, as when this process was suspended. The roster may have
   * dropped the proxy and its pins meanwhile, so they are sent only if a heartbeat finds the same session.
   */
  private async flushLate(): Promise<void> {
    const { gate } = this.options;
    const { session } = this;
    // While a script keeps Redis busy, the roster stands still and SCRIPT KILL must get through.
    const problem = await gate.renewLease().then(
      () => undefined,
      (cause): Problem | undefined => {
        if (cause.message.startsWith('BUSY')) return undefined;
        return isReplyError(cause) ? error(cause.message) : this.options.unreachable(cause);
      },
    );
    if (!problem && gate.session === session) {
      this.leaseEnd = gate.leaseEnd;
    } else {
      this.problem ??= problem ?? STALLED;
      this.destroy();
      this.close();
    }
    this.flush();
  }

  private write(segments: Segment[]): void {
    if (this.delivery.isIdle) this.progress++;
    // Every round trip is timed: a sample of those that find the link idle would miss the slow ones.
    const sentAt = this.isOpen && !this.mayBlock ? performance.now() : 0;
    for (const segment of segments) this.delivery.expect(segment, sentAt);
    writeSegments(this.socket, segments, this.options.memberId, this.db);
  }

  private read(chunk: Buffer): void {
    this.progress++;
    this.delivery.read(chunk);
    this.mayBlock &&= !this.isIdle;
    flushOutputs();
    if (this.retired && this.isIdle) this.destroy();
  }

  private close(): void {
    if (this.isClosed) return;
    const wasLost = !this.retired && !this.ending;
    this.isClosed = this.retired = true;
    stats.links--;
    if (wasLost) stats.upstreamFailures++;
    failAll(this.delivery.abandon(), undefined, wasLost && this.isOpen);
    this.options.onClose(this, wasLost && this.isOpen);
    if (this.isOpen) this.flush();
    flushOutputs();
  }
}

/** Undefined if the client must be closed instead. */
export function replyTo(problem: Problem): Buffer | undefined {
  return Buffer.isBuffer(problem) ? problem : outageReply(problem);
}

function withEscorts(segments: Segment[]): Segment[] {
  if (!segments.some(({ escorts }) => escorts)) return segments;
  return segments.flatMap((segment) => (segment.escorts ? [segment, segment.escorts] : segment));
}

function failAll(requests: readonly Request[], reply: Buffer | undefined, isCounted = true): void {
  for (const request of requests) {
    if (isCounted) stats.failedCommands += request.expected;
    request.fail(reply);
  }
}
