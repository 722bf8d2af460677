import CRC32 from 'crc-32';
import type { SymbolTable } from '../coding/symbol-table.js';
import { bufferOf } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import { batchFunction, type Effect } from '../engine/names.js';
import type { Frame } from '../resp/frame.js';
import { Writer } from '../resp/writer.js';
import type { Rewrite } from './rewrites.js';

/** A batch holds Redis for about a millisecond at most, unless one command alone is larger. */
const MOST_COMMANDS = 256;
const MOST_BYTES = 128 * 1024;
/** The engine keeps a longer value plain, and a table gains nothing on a shorter one. */
const LONGEST_CODED = 2048;
const SHORTEST_CODED = 4;

const FALSE = 0xc2;
const UINT32 = 0xce;
const ARRAY32 = 0xdd;
const MAP32 = 0xdf;
const STRING32 = 0xdb;

const scratch = Buffer.allocUnsafe(2 * LONGEST_CODED);

/** MessagePack, written in place: this is the hot path, and its input is slices of a frame. */
class Packer extends Writer {
  count = 0;

  byte(value: number): void {
    this.reserve(1)[this.length++] = value;
  }

  wide(marker: number, value: number): void {
    const buffer = this.reserve(5);
    buffer[this.length] = marker;
    this.length = buffer.writeUInt32BE(value, this.length + 1);
  }

  string(source: Buffer, start = 0, end = source.length): void {
    if (end - start < 32) this.byte(0xa0 + end - start);
    else this.wide(STRING32, end - start);
    this.append(source, start, end);
  }
}

const patternBytes = new WeakMap<Glob, Buffer>();

/** Commands of any clients that go to the engine in one call. lua/entry/batch.lua describes the format. */
export class Batch {
  private readonly commands = new Packer(2048);
  private readonly codes = new Map<SymbolTable, Packer>();
  private lastNamespace: Glob | undefined;
  private lastPattern: Buffer = scratch;

  constructor(readonly effect: Effect) {}

  get isFull(): boolean {
    return this.commands.count >= MOST_COMMANDS || this.commands.length >= MOST_BYTES;
  }

  /** `namespace` is that of the first key, and `table` the one that its values are thought to use. */
  add(
    frame: Frame,
    name: Buffer,
    rewrite: Rewrite,
    namespace: Glob | undefined,
    table: SymbolTable | undefined,
  ): void {
    const { commands } = this;
    const { buffer, bounds, count } = frame;
    commands.count++;
    if (namespace) commands.string(this.patternOf(namespace));
    else commands.byte(FALSE);
    if (namespace && rewrite.finds) {
      const field =
        rewrite.finds === 'key'
          ? buffer.subarray(bounds[2] + namespace.prefix.length, bounds[3])
          : frame.slice(2);
      commands.wide(UINT32, CRC32.buf(field) >>> 0);
    } else {
      commands.byte(FALSE);
    }
    commands.wide(ARRAY32, count);
    commands.string(name);
    for (let index = 1; index < count; index++)
      commands.string(buffer, bounds[2 * index], bounds[2 * index + 1]);
    if (!table || !rewrite.values) return;
    for (let index = rewrite.values[0]; index < count; index += rewrite.values[1]) {
      this.offer(table, buffer, bounds[2 * index], bounds[2 * index + 1]);
    }
  }

  /** Appends the FCALL. */
  writeTo(output: Writer, memberId: string, db: number): void {
    const head = new Packer(64);
    head.wide(ARRAY32, 2 + 3 * this.commands.count);
    head.wide(UINT32, db);
    head.wide(MAP32, this.codes.size);
    for (const [table, codes] of this.codes) {
      head.string(bufferOf(table.id));
      head.wide(MAP32, codes.count);
      head.append(codes.buffer, 0, codes.length);
    }
    const words = ['FCALL', batchFunction(this.effect), '0', memberId];
    const start = `*${words.length + 1}\r\n${words.map((word) => `$${word.length}\r\n${word}\r\n`).join('')}`;
    output.append(bufferOf(`${start}$${head.length + this.commands.length}\r\n`));
    output.append(head.buffer, 0, head.length);
    output.append(this.commands.buffer, 0, this.commands.length);
    output.append(CRLF);
  }

  private patternOf(namespace: Glob): Buffer {
    if (namespace !== this.lastNamespace) {
      this.lastNamespace = namespace;
      this.lastPattern = patternBytes.get(namespace) ?? bufferOf(namespace.pattern);
      patternBytes.set(namespace, this.lastPattern);
    }
    return this.lastPattern;
  }

  /** The value is sent as it is too: only the engine knows whether the table is still the store's. */
  private offer(table: SymbolTable, buffer: Buffer, start: number, end: number): void {
    if (end - start < SHORTEST_CODED || end - start > LONGEST_CODED) return;
    const size = table.encode(buffer, start, end, scratch, 0);
    if (size + 1 >= end - start) return;
    const codes = this.codes.get(table) ?? new Packer(2048);
    this.codes.set(table, codes);
    codes.count++;
    codes.string(buffer, start, end);
    codes.string(scratch, 0, size);
  }
}

const CRLF = bufferOf('\r\n');
