import { bufferOf } from '../common/bytes.js';
import { fieldOf, isTaggedField } from '../format/fields.js';
import { type Lane, LaneAt, type Listed } from '../format/layout.js';
import { writeValue } from '../format/values.js';
import { Marker, numberOf, ReplyReader } from '../resp/replies.js';
import { Reply } from '../resp/reply.js';
import { opening, type Protocol } from '../resp/values.js';
import type { Writer } from '../resp/writer.js';
import type { Guard } from './guard.js';

const HGETALL = opening('HGETALL', 2);
const OF_HASH = { fields: opening('HKEYS', 2), values: opening('HVALS', 2), pairs: HGETALL };
const SMEMBERS = opening('SMEMBERS', 2);

/** A lane grows at its end, and a shard that does not exist is empty, so asking for too many allows for splits. */
function shardsToAsk(lane: Lane | undefined): number {
  return lane ? lane.shards + Math.ceil(lane.shards / 8) : 0;
}

function writeField(out: Writer, { buffer, start, from, to, end }: Reply): void {
  if (isTaggedField(buffer, from, to)) out.bulkText(fieldOf(buffer.subarray(from, to)));
  else out.append(buffer, start, end);
}

/**
 * A read of a whole hash or set that has no pages and no chunks: each shard, then the remainder. That is the engine's order
 * too, so HKEYS and HVALS line up whichever way each goes.
 */
export class Listing {
  private readonly integerShards: number;
  private readonly textShards: number;
  private readonly reader = new ReplyReader();
  private readonly item = new Reply();
  private items = 0;
  private isKnown = true;

  constructor(
    readonly guard: Guard,
    private readonly listed: Listed,
  ) {
    this.integerShards = shardsToAsk(guard.planned?.lanes[LaneAt.integers]);
    this.textShards = shardsToAsk(guard.planned?.lanes[LaneAt.lasting]);
  }

  /** Appends the commands, and returns their number. */
  writeTo(out: Writer): number {
    const { source, planned } = this.guard;
    const ask = (command: Buffer, lane: Lane | undefined, shards: number): void => {
      for (let index = 0; lane && index < shards; index++) {
        out.append(command);
        out.bulkNumber(index, lane.stem);
      }
    };
    ask(SMEMBERS, planned?.lanes[LaneAt.integers], this.integerShards);
    ask(HGETALL, planned?.lanes[LaneAt.lasting], this.textShards);
    out.append(source.kind === 'set' ? SMEMBERS : OF_HASH[this.listed]);
    out.bulkText(source.remainder);
    return 1 + this.integerShards + this.textShards;
  }

  /** Takes the replies, and appends the entries. Returns the line that goes before them, unless the engine must answer. */
  *answer(out: Writer, protocol: Protocol): Generator<void, Buffer | undefined, Reply> {
    const { holds, actual, source } = this.guard;
    this.isKnown =
      holds &&
      actual?.isListable === true &&
      (actual.lanes[LaneAt.integers]?.shards ?? 0) <= this.integerShards &&
      (actual.lanes[LaneAt.lasting]?.shards ?? 0) <= this.textShards;
    for (let shard = 0; shard < this.integerShards; shard++) this.takePlain(yield, out);
    for (let shard = 0; shard < this.textShards; shard++) this.takeStored(yield, out);
    this.takePlain(yield, out);
    if (!this.isKnown) return undefined;
    if (protocol === 3 && this.listed === 'pairs') return bufferOf(`%${this.items / 2}\r\n`);
    return bufferOf(`${protocol === 3 && source.kind === 'set' ? '~' : '*'}${this.items}\r\n`);
  }

  private sizeOf({ buffer, start, from, isError }: Reply): number {
    this.isKnown &&= !isError;
    return this.isKnown ? numberOf(buffer.subarray(start, from)) * (buffer[start] === Marker.map ? 2 : 1) : 0;
  }

  private takePlain(reply: Reply, out: Writer): void {
    this.items += this.sizeOf(reply);
    if (this.isKnown) out.append(reply.buffer, reply.from, reply.end);
  }

  private takeStored(reply: Reply, out: Writer): void {
    const { listed } = this;
    const entries = this.sizeOf(reply) / 2;
    this.items += listed === 'pairs' ? 2 * entries : entries;
    this.reader.input.adopt(reply.buffer.subarray(reply.from, reply.end));
    for (let entry = 0; entry < entries; entry++) {
      const field = this.nextItem();
      if (listed !== 'values') writeField(out, field);
      const { buffer, from, to } = this.nextItem();
      if (listed !== 'fields') this.isKnown &&= writeValue(out, this.guard.codes, buffer, from, to);
    }
  }

  private nextItem(): Reply {
    const { input } = this.reader;
    const { start } = input;
    this.reader.skip();
    return this.item.at(input.buffer, start, input.start);
  }
}
