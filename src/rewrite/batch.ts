import { type Bytes, bufferOf, NO_BYTES } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import {
  isInteger,
  isStoredAsIs,
  LONGEST_PACKED_FIELD,
  MAX_VALUE_BYTES,
  storedField,
} from '../format/fields.js';
import { Items } from '../format/items.js';
import { batchFunction, type Effect } from '../format/names.js';
import { shardHash } from '../format/shard-hash.js';
import type { ValueTable } from '../format/value-table.js';
import { Verified } from '../format/verified.js';
import type { Frame } from '../resp/frame.js';
import { Packed, Packer } from '../resp/message-pack.js';
import { Marker } from '../resp/replies.js';
import { bulk } from '../resp/values.js';
import { Spares, type Writer } from '../resp/writer.js';
import type { Rewrite } from './rewrites.js';

/** A batch holds Redis for about a millisecond at most, unless one command alone is larger. */
const MAX_COMMANDS = 256;
const MAX_BYTES = 32 * 1024;
/** A symbol table gains nothing on a shorter value. */
const SHORTEST_CODED = 4;
/** Set in a hash to tell the engine that the field needs no encoding. No shard's index depends on this bit. */
const AS_IS = 1 << 31;

const CALLS = Object.fromEntries(
  (['read', 'write', 'grow'] as const).map((effect) => [
    effect,
    Buffer.concat([bulk('FCALL'), bulk(batchFunction(effect))]),
  ]),
);
/** Redis 7.0 goes through all of a call's declared keys for each read in it. */
export const MAX_DECLARED_KEYS = 64;
const READ = bufferOf('read');
const ON_KEY: Rewrite = {};
const TWICE_FALSE = Buffer.of(Packed.false, Packed.false);
const NO_WORDS: readonly string[] = [];
const head = new Packer(1024);
const spares = new Spares(() => new Packer(256));
/** The value that is being coded. */
const offered = new Items(NO_BYTES, [0, 0], 1);
const patternBytes = new WeakMap<Glob, Buffer>();

/**
 * The hash of a word's field, as lua/entry/batch.lua describes it. A string's field is its key less the
 * namespace's prefix.
 */
function hashOf({ buffer, bounds, count }: Frame, index: number, skipped: number, how: Rewrite): number {
  const start = bounds[2 * index] + skipped;
  const end = bounds[2 * index + 1];
  if (how.ofSet && isInteger(buffer, start, end)) return shardHash(buffer, start, end) | AS_IS;
  const stored = end - start > LONGEST_PACKED_FIELD ? undefined : storedField(buffer, start, end);
  if (stored) return shardHash(stored, 0, stored.length) & ~AS_IS;
  const valueAt = 2 * index + 2;
  const isAsIs = how.values
    ? index + 1 < count && isStoredAsIs(buffer, bounds[valueAt], bounds[valueAt + 1])
    : !how.ofSet;
  return isAsIs ? shardHash(buffer, start, end) | AS_IS : shardHash(buffer, start, end) & ~AS_IS;
}

/** The values that the proxy has coded with one symbol table. Each value is followed by its code. */
interface Codes {
  packer: Packer;
  count: number;
}

/** A rewritten command: its names for the engine, and its entry in the table. */
export interface Rewritten {
  engineName: Buffer;
  runName?: Buffer;
  rewrite: Rewrite | undefined;
  reader?: unknown;
  effect?: Effect;
  keysOf?(frame: Frame): readonly number[];
}

/** Consecutive commands of one name, or consecutive reads of records. The engine takes them as one long command. */
interface Run {
  name: Buffer;
  namespace: Glob | undefined;
  /** The collection's key, for a command on fields. */
  key: Buffer | undefined;
  /** Where its array of words starts, and the array's length. */
  at: number;
  length: number;
  hashes: number[];
  /** On a Cluster, the slot of each key of a run on keys. */
  slots: number[] | undefined;
  /** The words of each read, for lua/entry/reads.lua. A run that has only GETs needs none. */
  more: Packer | undefined;
}

function writeWords(packer: Packer, { buffer, bounds, count }: Frame, first: number): void {
  for (let index = first; index < count; index++)
    packer.string(buffer, bounds[2 * index], bounds[2 * index + 1]);
}

/** Appends a command's words and its hash. */
function writeCommand(
  packer: Packer,
  frame: Frame,
  { engineName, rewrite }: Rewritten,
  namespace: Glob | undefined,
): void {
  packer.wide(Packed.array32, frame.count);
  packer.string(engineName);
  writeWords(packer, frame, 1);
  if (!namespace || !rewrite?.finds) {
    packer.byte(Packed.false);
    return;
  }
  const isOnField = rewrite.finds === 'field';
  const first = isOnField ? 2 : 1;
  const skipped = isOnField ? 0 : namespace.prefix.length;
  if (!rewrite.repeats) {
    packer.wide(Packed.int32, hashOf(frame, first, skipped, rewrite));
    return;
  }
  packer.wide(Packed.array32, Math.ceil((frame.count - first) / rewrite.repeats));
  for (let index = first; index < frame.count; index += rewrite.repeats) {
    if (isOnField || namespace.matches(frame.buffer, frame.startOf(index), frame.endOf(index)))
      packer.wide(Packed.int32, hashOf(frame, index, skipped, rewrite));
    else packer.byte(Packed.false);
  }
}

/** Commands of any clients that go to the engine in one call. lua/entry/batch.lua describes the format. */
export class Batch {
  commands = 0;
  /** Further arguments of the call. */
  lastWords: readonly string[] = NO_WORDS;
  /** The keys that were read, if the client tracks them. Redis 7.0 tracks only the keys that a call declares. */
  declared: string[] | undefined;
  /** A read-only batch that gets a copy of each read, and answers those if Redis refuses this one. */
  standby: Batch | undefined;
  private readonly packer = spares.borrow();
  private codes: Map<ValueTable, Codes> | undefined;
  /** The keys that an escort reads after the call. far-expiries.ts says why. */
  private escortedKeys: Set<Bytes> | undefined;
  private entries = 0;
  private run: Run | undefined;

  constructor(public effect: Effect) {}

  get isFull(): boolean {
    if (this.declared && this.declared.length >= MAX_DECLARED_KEYS) return true;
    return this.commands >= MAX_COMMANDS || this.packer.length + (this.run?.more?.length ?? 0) >= MAX_BYTES;
  }

  /** An escort runs after the whole call, so a write that may change its key must go in the next one. */
  admits(frame: Frame, { effect, rewrite }: Rewritten, keys: readonly number[]): boolean {
    const { escortedKeys } = this;
    if (!escortedKeys || effect === 'read') return true;
    const namesItsKeys = keys.length > 0 && !rewrite?.reachesAll;
    return namesItsKeys && !keys.some((at) => escortedKeys.has(frame.word(at)));
  }

  /**
   * Adds a command. `namespace` is that of its first key, and `table` is the one that is thought to code its values.
   * `slot` is -1 outside a Cluster. With `isBig`, its key is pinned as big, and so is no record.
   */
  add(
    frame: Frame,
    command: Rewritten,
    namespace: Glob | undefined,
    table: ValueTable | undefined,
    slot: number,
    isBig = false,
  ): void {
    const { rewrite } = command;
    this.commands++;
    if (rewrite?.hasEscort) this.escortedKeys = (this.escortedKeys ?? new Set()).add(frame.word(1));
    if (command.effect === 'read') this.standby?.add(frame, command, namespace, table, slot, isBig);
    if (command.effect === 'read' && command.keysOf)
      this.declared?.push(...command.keysOf(frame).map((at) => frame.word(at)));
    if (command.reader && !isBig) {
      this.addRead(frame, command, namespace, slot);
    } else if (namespace && rewrite?.runsWith === frame.count) {
      this.addToRun(frame, command, namespace, rewrite, slot);
    } else {
      this.begin(namespace, slot);
      writeCommand(this.packer, frame, command, namespace);
      this.packer.byte(Packed.false);
    }
    if (!table || !rewrite?.values) return;
    for (let index = rewrite.values[0]; index < frame.count; index += rewrite.values[1]) {
      this.offer(table, frame.buffer, frame.startOf(index), frame.endOf(index));
    }
  }

  /** Appends the FCALL, which ends the batch. */
  writeTo(output: Writer, memberId: string, db: number): void {
    this.endRun();
    head.length = 0;
    head.wide(Packed.array32, 3 + 5 * this.entries);
    head.wide(Packed.uint32, db);
    if (!this.codes) head.byte(Packed.false);
    else head.wide(Packed.map32, this.codes.size);
    for (const [table, { packer, count }] of this.codes ?? []) {
      head.string(bufferOf(table.id));
      head.wide(Packed.map32, count);
      head.append(packer.buffer, 0, packer.length);
    }
    head.byte(this.effect === 'read' ? Packed.true : Packed.false);
    const keys = this.declared ?? NO_WORDS;
    output.header(5 + keys.length + this.lastWords.length, Marker.array);
    output.append(CALLS[this.effect]);
    output.bulkText(String(keys.length));
    for (const key of keys) output.bulkText(key);
    output.bulkText(memberId);
    output.header(head.length + this.packer.length);
    output.append(head.buffer, 0, head.length);
    spares.drain(this.packer, output);
    output.endLine();
    for (const word of this.lastWords) output.bulkText(word);
  }

  private addRead(frame: Frame, command: Rewritten, namespace: Glob | undefined, slot: number): void {
    let { run } = this;
    // A run keeps to one slot, and on a Cluster consecutive keys seldom share one.
    if (run?.name !== READ || run.namespace !== namespace || slot >= 0)
      run = this.beginRun(READ, namespace, slot, undefined);
    const isGet = command.rewrite?.finds === 'key';
    if (!isGet && !run.more) {
      run.more = spares.borrow();
      run.more.wide(Packed.array32, 0);
      for (let count = 2 * run.hashes.length; count > 0; count--) run.more.byte(Packed.false);
    }
    if (run.more && isGet) run.more.append(TWICE_FALSE);
    else if (run.more) writeCommand(run.more, frame, command, namespace);
    run.hashes.push(hashOf(frame, 1, namespace?.prefix.length ?? 0, ON_KEY));
    run.length++;
    this.packer.string(frame.buffer, frame.startOf(1), frame.endOf(1));
  }

  private addToRun(frame: Frame, command: Rewritten, namespace: Glob, how: Rewrite, slot: number): void {
    const isOnField = how.finds === 'field';
    const first = isOnField ? 2 : 1;
    const name = command.runName as Buffer;
    let { run } = this;
    if (run?.name !== name || run.namespace !== namespace || (run.key && !frame.hasWord(1, run.key)))
      run = this.beginRun(name, namespace, isOnField ? slot : -1, isOnField ? frame.slice(1) : undefined);
    if (!isOnField && slot >= 0) {
      run.slots ??= [];
      run.slots.push(slot);
    }
    run.hashes.push(hashOf(frame, first, isOnField ? 0 : namespace.prefix.length, how));
    run.length += frame.count - first;
    writeWords(this.packer, frame, first);
  }

  private beginRun(name: Buffer, namespace: Glob | undefined, slot: number, key: Buffer | undefined): Run {
    const { packer } = this;
    this.begin(namespace, slot);
    this.run = {
      name,
      namespace,
      key,
      at: packer.length,
      length: key ? 2 : 1,
      hashes: [],
      slots: undefined,
      more: undefined,
    };
    packer.wide(Packed.array32, 0);
    packer.string(name);
    if (key) packer.string(key);
    return this.run;
  }

  private endRun(): void {
    const { packer, run } = this;
    if (!run) return;
    const { hashes, slots, more } = run;
    this.run = undefined;
    packer.setWide(run.at, run.length);
    packer.wide(Packed.array32, hashes.length);
    for (const hash of hashes) packer.wide(Packed.int32, hash);
    if (slots) {
      packer.wide(Packed.array32, slots.length);
      for (const slot of slots) packer.wide(Packed.uint32, slot);
    } else if (more) {
      more.setWide(0, 2 * hashes.length);
      packer.wide(Packed.string32, more.length);
      spares.drain(more, packer);
    } else {
      packer.byte(Packed.false);
    }
  }

  private begin(namespace: Glob | undefined, slot: number): void {
    const { packer } = this;
    this.endRun();
    this.entries++;
    if (namespace && !patternBytes.has(namespace)) patternBytes.set(namespace, bufferOf(namespace.pattern));
    if (namespace) packer.string(patternBytes.get(namespace) as Buffer);
    else packer.byte(Packed.false);
    if (slot >= 0) packer.wide(Packed.uint32, slot);
    else packer.byte(Packed.false);
  }

  /** Codes a value, to spare Lua that. The value is still sent, since the store may have another table by now. */
  private offer(table: ValueTable, buffer: Buffer, start: number, end: number): void {
    if (end - start < SHORTEST_CODED || end - start > MAX_VALUE_BYTES) return;
    offered.buffer = buffer;
    offered.bounds[0] = start;
    offered.bounds[1] = end;
    const code = Verified.encode(table.coder, offered);
    // A client's buffer may be large, and must not be kept alive.
    offered.buffer = NO_BYTES;
    if (!code || code.length + 1 >= end - start) return;
    const codes = this.codesFor(table);
    codes.count++;
    codes.packer.string(buffer, start, end);
    codes.packer.string(code.buffer, 0, code.length);
  }

  private codesFor(table: ValueTable): Codes {
    this.codes ??= new Map();
    const codes = this.codes.get(table) ?? { packer: new Packer(256), count: 0 };
    this.codes.set(table, codes);
    return codes;
  }
}
