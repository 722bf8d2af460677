// The general way to answer a read, which never writes. One read-only call of the engine returns what each of the
// command's keys holds, and a reader works out the reply. lua/commands/values.lua is the other half.
import { bufferOf, bytesOfText } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import type { Engine } from '../engine/engine.js';
import type { Dialect } from '../engine/server-settings.js';
import { Items, type ValueType } from '../format/items.js';
import type { Frame } from '../resp/frame.js';
import { elementsOf, isError, Marker, numberOf, textOf } from '../resp/replies.js';
import { Reply } from '../resp/reply.js';
import { frameOf } from '../resp/requests.js';
import { error, type Protocol } from '../resp/values.js';
import type { Batch, Rewritten } from './batch.js';
import type { Command } from './command.js';
import { Rejection, WRONG_TYPE } from './readers/reader.js';
import { pairsOf, type Value, type ValueReader } from './readers/value.js';
import type { RecordDecoder } from './records.js';

const VALUES = bufferOf('VALUES');
/** The words that come before those of the client's command. */
const LEADING_WORDS = 2;

/** The items in an array of bulk strings, in place. */
function itemsIn(reply: Buffer): Items {
  const bounds: number[] = [];
  for (let at = reply.indexOf(10) + 1; at < reply.length; at = bounds[bounds.length - 1] + 2) {
    const start = reply.indexOf(10, at) + 1;
    bounds.push(start, start + Number(reply.toString('latin1', at + 1, start - 2)));
  }
  return new Items(reply, bounds, bounds.length / 2);
}

/** Puts a paged bitmap together from the offsets and the bytes of its pages. */
function bitmapOf(length: number, pieces: Items): Items {
  const bytes = Buffer.alloc(length);
  for (let at = 0; at < pieces.count; at += 2) pieces.slice(at + 1).copy(bytes, Number(pieces.word(at)));
  return new Items(bytes, [0, length], 1);
}

/** One read that goes this way: what to put in a batch, and how to turn the engine's reply into the client's. */
export class ValuesRead {
  readonly request: Frame;
  private readonly rewritten: Rewritten;
  private readonly frame: Frame;
  private readonly reader: ValueReader;

  constructor(
    frame: Frame,
    private readonly command: Command,
    private readonly protocol: Protocol,
    private readonly engine: Engine,
    private readonly records: RecordDecoder,
  ) {
    this.frame = frame.keep();
    this.reader = command.valueReader as ValueReader;
    const { types, wants, hasOnlyNames, checksTypeFirst } = this.reader;
    const keys = command.keysOf(frame);
    const about = JSON.stringify({
      keys: keys.map((index) => index + 1),
      types: Object.fromEntries(types.map((type) => [type, true])),
      wants,
      hasOnlyNames,
      checksTypeFirst: checksTypeFirst?.(engine.dialect as Dialect),
      checksValueFirst: this.reader.checkValueFirst && true,
      hasHandler: command.rewrite !== undefined,
    });
    this.request = frameOf([VALUES, about, command.engineName, ...frame.slices(1)]);
    const keysOf = (): number[] => keys.map((index) => index + LEADING_WORDS);
    this.rewritten = { engineName: VALUES, rewrite: undefined, effect: 'read', keysOf };
  }

  addTo(batch: Batch, hashSlot: number): void {
    batch.add(this.request, this.rewritten, undefined, undefined, hashSlot);
  }

  readonly answer = (reply: Buffer): Buffer => {
    if (isError(reply)) return reply;
    const { frame, protocol, reader } = this;
    const { dialect, limits, maxBulkBytes } = this.engine;
    const [first, ...held] = elementsOf(reply);
    const rdbVersion = held.length > 0 ? numberOf(first) : 0;
    const question = {
      frame,
      protocol,
      server: { dialect: dialect as Dialect, limits, maxBulkBytes, rdbVersion },
    };
    try {
      if (held.length === 0) {
        const shaper = this.command.rewrite?.shape?.(frame, protocol);
        return shaper?.(first) ?? reader.fromLua?.(first, question) ?? first;
      }
      const values: (Value | undefined)[] = [];
      for (const one of held)
        values.push(one[0] === Marker.integer ? values[numberOf(one) - 1] : this.valueIn(one));
      if (isError(first)) {
        if (values[0] && reader.types.includes(values[0].type)) reader.checkValueFirst?.(values[0], question);
        return first;
      }
      // PFCOUNT has two errors for a key, and gives that of the first bad one.
      const hasWrongType = values.some((value) => value && !reader.types.includes(value.type));
      return hasWrongType && reader.wants !== 'hyperloglog'
        ? error(WRONG_TYPE)
        : reader.answer(values, question);
    } catch (cause) {
      return error(
        cause instanceof Rejection ? cause.message : `ERR Shardlet: ${bytesOfText(messageOf(cause))}`,
      );
    }
  };

  private valueIn(reply: Buffer): Value | undefined {
    const record = new Reply().at(reply, 0, reply.length);
    if (record.isBulk)
      return { type: this.records.typeOf(record), items: this.records.itemsOf(record).copy() };
    if (!record.isArray) return undefined;
    const [name, count, listed, expiring] = elementsOf(reply);
    const [type, size, items] = [textOf(name), numberOf(count), itemsIn(listed)];
    if (type === 'bitmap') return { type: 'string', items: bitmapOf(size, items) };
    const deadlines =
      expiring && new Map(Array.from(pairsOf(itemsIn(expiring)), ([field, at]) => [field, Number(at)]));
    return { type: type as ValueType, items, size, deadlines };
  }
}
