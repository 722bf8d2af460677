import { bytesOfText } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import type { Codings } from '../engine/codings.js';
import type { Engine } from '../engine/engine.js';
import type { Frame } from '../resp/frame.js';
import { elementsOf, isError, Marker, ReplyReader } from '../resp/replies.js';
import { Reply } from '../resp/reply.js';
import { RequestReader } from '../resp/requests.js';
import { error, type Protocol } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import type { Command } from './command.js';
import { WRONG_TYPE } from './readers/reader.js';
import { type Reader, readers } from './readers/table.js';
import { Form, PACKED, RecordDecoder } from './records.js';

const WRONG_TYPE_REPLY = error(WRONG_TYPE);
const GET = readers.get('get') as Reader;

/** A record of this size takes far longer to decode than to pass on. */
export const LARGE_RECORD_BYTES = 64 * 1024;

/** Is told when a reply shows that a command's first key is plain, or is a large record. Either is better off pinned. */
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

/** Whether the engine may answer with a record. GET and MGET always may, and other reads if their key is not big. */
function mayGetRecord({ reader, rewrite }: Command, isBig: boolean): boolean {
  return rewrite?.looksUp?.[0] === 'strings' || (reader !== undefined && !isBig);
}

/** Turns the engine's replies to one command into those that a client expects. */
export class Answerer extends RecordDecoder {
  constructor(
    private readonly command: Command,
    private readonly protocol: Protocol,
    db: number,
    engine: Engine,
    codings: Codings,
    /** The commands' keys are big, and so have no records. */
    private readonly isBig: boolean,
    private readonly observer?: Observer,
  ) {
    super(db, engine, codings);
  }

  /** Whether any reply of the engine to this command may need changing. */
  static isNeeded(command: Command, isBig: boolean): boolean {
    return command.rewrite?.shape !== undefined || mayGetRecord(command, isBig);
  }

  /** Returns the client's replies, given the bytes of some commands and those of the engine's replies to them. */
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

  /** Restores the types of a reply that came through Lua, which knows only those of RESP2. */
  private reshape(frame: Frame, reply: Buffer): Buffer {
    const { command, protocol } = this;
    if (isError(reply)) return reply;
    const shaper = command.rewrite?.shape?.(frame, protocol);
    if (shaper) return shaper(reply);
    return protocol === 3 && command.reader?.toResp3 ? command.reader.toResp3(reply, frame) : reply;
  }

  /** Answers MGET, each of whose elements may be a record. */
  private answerEach(frame: Frame, reply: Buffer): void {
    const elements = elementsOf(reply);
    out.header(elements.length, Marker.array);
    for (const element of elements) {
      if (isPacked(part.at(element, 0, element.length))) this.answerPacked(frame, part, GET);
      else out.append(element);
    }
  }

  private answerPacked(frame: Frame, reply: Reply, reader: Reader): void {
    const { buffer, from, to } = reply;
    if (buffer[to - 1] === Form.verbatim) return void out.bulk(buffer, from, to - 1);
    if (this.typeOf(reply) !== reader.type) return void out.append(WRONG_TYPE_REPLY);
    try {
      const items = this.itemsOf(reply, reader.needs?.(frame));
      if (items.endOf(items.count - 1) > LARGE_RECORD_BYTES) this.observer?.sawLarge(frame);
      reader.answer(out, items, frame, this.protocol);
    } catch (cause) {
      out.append(error(`ERR Shardlet: ${bytesOfText(messageOf(cause))}`));
    }
  }
}
