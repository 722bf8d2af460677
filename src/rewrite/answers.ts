import { hasAt } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import type { Codings } from '../engine/codings.js';
import type { Engine } from '../engine/engine.js';
import type { Coding } from '../format/codings/coding.js';
import { Items, VALUE_TYPES } from '../format/items.js';
import type { Frame } from '../resp/frame.js';
import { elementsOf, isError, Marker, ReplyReader } from '../resp/replies.js';
import { Reply } from '../resp/reply.js';
import { RequestReader } from '../resp/requests.js';
import { error, type Protocol } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import type { Command } from './command.js';
import { parseScore, printScore } from './readers/scores.js';
import { type Reader, readers } from './readers/table.js';

/** lua/commands/replies.lua starts a string with this if it stands for a packed key, and ends it with one of the forms. */
const PACKED = 0xff;
const Form = { record: 114, items: 105, verbatim: 118 } as const;
const ID_BYTES = 12;
/** Set in a record's second byte if its scores are as Redis 7.0 prints them. */
const OLD_SCORES = 128;
const WRONG_TYPE = error('WRONGTYPE Operation against a key holding the wrong kind of value');
const GET = readers.get('get') as Reader;

/** A record of this size takes far longer to decode than to pass on. */
const LARGE_RECORD_BYTES = 64 * 1024;

/** What replies show of a command's first key. */
export interface Observer {
  sawPlain(frame: Frame): void;
  sawLarge(frame: Frame): void;
}

const replies = new ReplyReader();
const requests = new RequestReader();
const part = new Reply();
/** All answers are made in one slab. */
const out = new Writer(128 * 1024);

function isPacked(reply: Reply): boolean {
  return reply.isBulk && reply.buffer[reply.from] === PACKED;
}

/** The handlers of GET and MGET give records by themselves, and the other reads do where a key is not big. */
function mayGetRecord({ reader, rewrite }: Command, isBig: boolean): boolean {
  return rewrite?.looksUp?.[0] === 'strings' || (reader !== undefined && !isBig);
}

/** Scores as this server prints them, for a record that another version of Redis wrote. */
function reprinted(items: Items, shortest: boolean): Items {
  const words = items.words.map((word, index) => (index % 2 ? printScore(parseScore(word), shortest) : word));
  return Items.of(words.map((word) => Buffer.from(word, 'latin1')));
}

/** Turns the engine's replies to one command into those that a client expects. */
export class Answerer {
  private last: { buffer: Buffer; at: number; coding: Coding | undefined } | undefined = undefined;

  constructor(
    private readonly command: Command,
    private readonly protocol: Protocol,
    private readonly db: number,
    private readonly engine: Engine,
    private readonly codings: Codings,
    /** The commands' keys are big, and so have no records. */
    private readonly isBig: boolean,
    private readonly observer?: Observer,
  ) {}

  /** Whether any reply of the engine to this command may need changing. */
  static isNeeded(command: Command, isBig: boolean): boolean {
    return command.rewrite?.shape !== undefined || mayGetRecord(command, isBig);
  }

  /** Takes the bytes of some of the commands, and those of their replies. */
  answerAll(sent: Buffer, received: Buffer): Buffer {
    const { command } = this;
    const hasRecords = mayGetRecord(command, this.isBig) && received.includes(PACKED);
    const hasShape = command.rewrite?.shape || (this.protocol === 3 && command.reader?.toResp3);
    const showsPlain = command.rewrite?.showsPlain;
    if (showsPlain ? !received.includes(Marker.bulk) : !hasShape && !hasRecords) return received;
    requests.input.adopt(sent);
    replies.input.adopt(received);
    for (let start = 0; requests.next() && replies.skip(); start = replies.input.start) {
      const reply = part.at(received, start, replies.input.start);
      if (showsPlain && reply.isBulk) this.observer?.sawPlain(requests.frame);
      if (hasRecords && reply.isArray && !command.reader)
        this.answerEach(requests.frame, received.subarray(start, reply.end));
      else if (hasRecords && isPacked(reply)) this.answerPacked(requests.frame, reply, command.reader ?? GET);
      else if (hasShape) out.append(this.reshape(requests.frame, received.subarray(start, reply.end)));
      else out.append(received, start, reply.end);
    }
    requests.trim();
    replies.input.trim();
    return out.take();
  }

  /** For a reply that Redis or a handler made, in RESP2's types. */
  private reshape(frame: Frame, reply: Buffer): Buffer {
    const { command, protocol } = this;
    if (isError(reply)) return reply;
    const shaper = command.rewrite?.shape?.(frame, protocol);
    if (shaper) return shaper(reply);
    return protocol === 3 && command.reader?.toResp3 ? command.reader.toResp3(reply, frame) : reply;
  }

  /** MGET. */
  private answerEach(frame: Frame, reply: Buffer): void {
    const elements = elementsOf(reply);
    out.header(elements.length, Marker.array);
    for (const element of elements) {
      if (isPacked(part.at(element, 0, element.length))) this.answerPacked(frame, part, GET);
      else out.append(element);
    }
  }

  private answerPacked(frame: Frame, { buffer, from, to }: Reply, reader: Reader): void {
    const form = buffer[to - 1];
    const end = to - 1 - ID_BYTES;
    if (form === Form.verbatim || VALUE_TYPES[buffer[end] - 48] !== reader.type) {
      if (form === Form.verbatim) out.bulk(buffer, from, to - 1);
      else out.append(WRONG_TYPE);
      return;
    }
    try {
      const coding = this.codingAt(buffer, end);
      const items =
        form === Form.record
          ? (coding as Coding).decode(buffer, from + 2, end, reader.needs?.(frame))
          : Items.unpack(buffer, from + 2, end);
      if (items.endOf(items.count - 1) > LARGE_RECORD_BYTES) this.observer?.sawLarge(frame);
      const isOld = this.engine.dialect?.hasOldScores === true;
      const differs = reader.type === 'zset' && buffer[from + 1] >= OLD_SCORES !== isOld;
      reader.answer(out, differs ? reprinted(items, !isOld) : items, frame, this.protocol);
    } catch (cause) {
      out.append(error(`ERR Shardlet: ${messageOf(cause)}`));
    }
  }

  /** Neighbouring replies mostly have the same coding. */
  private codingAt(buffer: Buffer, at: number): Coding | undefined {
    if (this.last?.buffer === buffer && hasAt(buffer, at, buffer, this.last.at, this.last.at + ID_BYTES))
      return this.last.coding;
    const id = buffer.toString('latin1', at, at + (buffer[at + 1] === 32 ? 1 : ID_BYTES));
    const coding = this.codings.atHand(id);
    // Until it is here, the engine decodes.
    if (!coding) this.codings.fetch(this.db, id).catch(() => {});
    this.last = { buffer, at, coding };
    return coding;
  }
}
