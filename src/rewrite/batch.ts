import CRC32 from 'crc-32';
import type { SymbolTable } from '../coding/symbol-table.js';
import { bufferOf } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import { batchFunction, type Effect } from '../engine/names.js';
import type { Frame } from '../resp/frame.js';
import { bulkText } from '../resp/values.js';
import type { Writer } from '../resp/writer.js';
import { Packed, Packer } from './packer.js';
import type { Rewrite } from './rewrites.js';

/** A batch holds Redis for about a millisecond at most, unless one command alone is larger. */
const MOST_COMMANDS = 256;
const MOST_BYTES = 128 * 1024;
/** The engine keeps a longer value plain, and a table gains nothing on a shorter one. */
const LONGEST_CODED = 2048;
const SHORTEST_CODED = 4;

const CRLF = bufferOf('\r\n');
const scratch = Buffer.allocUnsafe(2 * LONGEST_CODED);
const patternBytes = new WeakMap<Glob, Buffer>();
/** A view of each short length, so that hashing a field makes no slice. */
const fieldViews = Array.from({ length: 65 }, (_, length) => scratch.subarray(0, length));

function hashOf(buffer: Buffer, start: number, end: number): number {
  if (end - start >= fieldViews.length) return CRC32.buf(buffer.subarray(start, end));
  for (let at = start; at < end; at++) scratch[at - start] = buffer[at];
  return CRC32.buf(fieldViews[end - start]);
}

/** A rewritten command: its name for the engine, and its entry in the table. */
export interface Rewritten {
  engineName: Buffer;
  rewrite: Rewrite | undefined;
}

interface Run {
  command: Rewritten;
  namespace: Glob;
  /** The collection's key, for a command on fields. */
  key: Buffer | undefined;
  /** Where its array starts, and the array's length. */
  at: number;
  length: number;
}

/** Commands of any clients that go to the engine in one call. lua/entry/batch.lua describes the format. */
export class Batch {
  private readonly packer = new Packer(1024);
  private codes: Map<SymbolTable, { packer: Packer; count: number }> | undefined;
  private commands = 0;
  private entries = 0;
  private run: Run | undefined;

  constructor(readonly effect: Effect) {}

  get isFull(): boolean {
    return this.commands >= MOST_COMMANDS || this.packer.length >= MOST_BYTES;
  }

  /** `namespace` is that of the first key, and `table` the one that its values are thought to use. */
  add(
    frame: Frame,
    command: Rewritten,
    namespace: Glob | undefined,
    table: SymbolTable | undefined,
    mayRun: boolean,
  ): void {
    const { rewrite } = command;
    this.commands++;
    if (mayRun && namespace && rewrite?.runsWith === frame.count)
      this.addToRun(frame, command, namespace, rewrite.finds === 'field');
    else this.addAlone(frame, command, namespace);
    if (!table || !rewrite?.values) return;
    for (let index = rewrite.values[0]; index < frame.count; index += rewrite.values[1]) {
      this.offer(table, frame.buffer, frame.startOf(index), frame.endOf(index));
    }
  }

  /** Appends the FCALL. */
  writeTo(output: Writer, memberId: string, db: number): void {
    const head = new Packer(32);
    head.wide(Packed.array32, 2 + 3 * this.entries);
    head.wide(Packed.uint32, db);
    head.wide(Packed.map32, this.codes?.size ?? 0);
    for (const [table, { packer, count }] of this.codes ?? []) {
      head.string(bufferOf(table.id));
      head.wide(Packed.map32, count);
      head.append(packer.buffer, 0, packer.length);
    }
    const name = batchFunction(this.effect);
    const size = head.length + this.packer.length;
    output.text(`*5\r\n${bulkText('FCALL')}${bulkText(name)}${bulkText(0)}${bulkText(memberId)}$${size}\r\n`);
    output.append(head.buffer, 0, head.length);
    output.append(this.packer.buffer, 0, this.packer.length);
    output.append(CRLF);
  }

  private addAlone(frame: Frame, { engineName, rewrite }: Rewritten, namespace: Glob | undefined): void {
    const { packer } = this;
    this.run = undefined;
    this.begin(namespace);
    if (namespace && rewrite?.finds) this.addHash(frame, namespace, rewrite.finds === 'field');
    else packer.byte(Packed.false);
    packer.wide(Packed.array32, frame.count);
    packer.string(engineName);
    this.addWords(frame, 1);
  }

  private addToRun(frame: Frame, command: Rewritten, namespace: Glob, isOnField: boolean): void {
    const { packer } = this;
    let { run } = this;
    if (
      !run ||
      run.command !== command ||
      run.namespace !== namespace ||
      (run.key && !frame.hasWord(1, run.key))
    ) {
      this.begin(namespace);
      packer.byte(Packed.true);
      run = this.run = {
        command,
        namespace,
        key: isOnField ? frame.slice(1) : undefined,
        at: packer.length,
        length: 2,
      };
      packer.wide(Packed.array32, 0);
      packer.string(command.engineName);
      if (run.key) packer.string(run.key);
      else packer.byte(Packed.false);
    }
    const first = isOnField ? 2 : 1;
    this.addHash(frame, namespace, isOnField);
    this.addWords(frame, first);
    run.length += 1 + frame.count - first;
    packer.setWide(run.at, run.length);
  }

  private begin(namespace: Glob | undefined): void {
    this.entries++;
    if (!namespace) {
      this.packer.byte(Packed.false);
      return;
    }
    if (!patternBytes.has(namespace)) patternBytes.set(namespace, bufferOf(namespace.pattern));
    this.packer.string(patternBytes.get(namespace) as Buffer);
  }

  /** A string's field is its key less the namespace's prefix. */
  private addHash({ buffer, bounds }: Frame, namespace: Glob, isOnField: boolean): void {
    const hash = isOnField
      ? hashOf(buffer, bounds[4], bounds[5])
      : hashOf(buffer, bounds[2] + namespace.prefix.length, bounds[3]);
    this.packer.wide(Packed.uint32, hash);
  }

  private addWords({ buffer, bounds, count }: Frame, first: number): void {
    for (let index = first; index < count; index++)
      this.packer.string(buffer, bounds[2 * index], bounds[2 * index + 1]);
  }

  /** The value is sent as it is too: only the engine knows whether the table is still the store's. */
  private offer(table: SymbolTable, buffer: Buffer, start: number, end: number): void {
    if (end - start < SHORTEST_CODED || end - start > LONGEST_CODED) return;
    const size = table.encode(buffer, start, end, scratch, 0);
    if (size + 1 >= end - start) return;
    this.codes ??= new Map();
    const codes = this.codes.get(table) ?? { packer: new Packer(1024), count: 0 };
    this.codes.set(table, codes);
    codes.count++;
    codes.packer.string(buffer, start, end);
    codes.packer.string(scratch, 0, size);
  }
}
