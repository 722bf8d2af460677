import { fieldOf, isTaggedField } from '../coding/fields.js';
import { bufferOf } from '../common/bytes.js';
import { Marker, numberOf, ReplyReader } from '../resp/replies.js';
import { Reply } from '../resp/reply.js';
import { opening, type Protocol } from '../resp/values.js';
import type { Writer } from '../resp/writer.js';
import type { Guard } from './guard.js';
import type { Lane, Listed } from './layout.js';
import { writeValue } from './values.js';

const HGETALL = opening('HGETALL', 2);
const SMEMBERS = opening('SMEMBERS', 2);

/** A lane grows at its end, and a shard that does not exist is empty, so asking for too many allows for splits. */
function shardsToAsk(lane: Lane | undefined): number {
  return lane ? lane.shards + Math.ceil(lane.shards / 8) : 0;
}

/** A read of a whole hash or set that has no pages and no chunks: its remainder, then each of its shards. */
export class Listing {
  private readonly integerShards: number;
  private readonly textShards: number;
  private readonly reader = new ReplyReader();
  private readonly item = new Reply();
  private entries = 0;
  private isKnown = true;

  constructor(
    readonly guard: Guard,
    private readonly listed: Listed,
  ) {
    this.integerShards = shardsToAsk(guard.planned?.integers);
    this.textShards = shardsToAsk(guard.planned?.lasting);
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
    out.append(source.kind === 'set' ? SMEMBERS : HGETALL);
    out.bulk(source.remainder);
    ask(SMEMBERS, planned?.integers, this.integerShards);
    ask(HGETALL, planned?.lasting, this.textShards);
    return 1 + this.integerShards + this.textShards;
  }

  /** Takes the replies, and appends the entries. Returns the line that goes before them, unless the engine must answer. */
  *answer(out: Writer, protocol: Protocol): Generator<void, Buffer | undefined, Reply> {
    const { holds, actual, source } = this.guard;
    const isSet = source.kind === 'set';
    this.isKnown =
      holds &&
      actual?.isListable === true &&
      (actual.integers?.shards ?? 0) <= this.integerShards &&
      (actual.lasting?.shards ?? 0) <= this.textShards;
    this.take(yield, out, isSet ? 'members' : 'plain');
    for (let shard = 0; shard < this.integerShards; shard++) this.take(yield, out, 'members');
    for (let shard = 0; shard < this.textShards; shard++) this.take(yield, out, 'stored');
    if (!this.isKnown) return undefined;
    if (this.listed !== 'pairs') return bufferOf(`${isSet && protocol === 3 ? '~' : '*'}${this.entries}\r\n`);
    return bufferOf(protocol === 3 ? `%${this.entries}\r\n` : `*${2 * this.entries}\r\n`);
  }

  private take(
    { buffer, start, from, end, isError }: Reply,
    out: Writer,
    form: 'members' | 'plain' | 'stored',
  ): void {
    this.isKnown &&= !isError;
    if (!this.isKnown) return;
    const size = numberOf(buffer.subarray(start, from));
    const entries = form === 'members' || buffer[start] === Marker.map ? size : size / 2;
    this.entries += entries;
    if (form === 'members') {
      out.append(buffer, from, end);
      return;
    }
    this.reader.input.adopt(buffer.subarray(from, end));
    for (let entry = 0; entry < entries; entry++) {
      const field = this.nextItem();
      if (this.listed !== 'values') this.writeField(out, field, form === 'stored');
      const value = this.nextItem();
      if (this.listed === 'fields') continue;
      if (form === 'plain') out.append(value.buffer, value.start, value.end);
      else this.isKnown &&= writeValue(out, this.guard.codes, value.buffer, value.from, value.to);
    }
  }

  private writeField(out: Writer, { buffer, start, from, to, end }: Reply, isStored: boolean): void {
    if (isStored && isTaggedField(buffer, from, to)) out.bulkText(fieldOf(buffer.subarray(from, to)));
    else out.append(buffer, start, end);
  }

  private nextItem(): Reply {
    const { input } = this.reader;
    const { start } = input;
    this.reader.skip();
    return this.item.at(input.buffer, start, input.start);
  }
}
