// The general form of a reader: from what each of a command's keys holds to the command's reply.
import type { Bytes } from '../../common/bytes.js';
import type { Dialect, Limits } from '../../engine/server-settings.js';
import type { Items, ValueType } from '../../format/items.js';
import type { Frame } from '../../resp/frame.js';
import { bulk, type Protocol } from '../../resp/values.js';
import { Writer } from '../../resp/writer.js';
import { type Reader, toDouble } from './reader.js';

/** What one key holds. */
export interface Value {
  type: ValueType;
  items: Items;
  /** How many entries the key has, if `items` has only those that can affect the reply. */
  size?: number;
  /** When each hash field that has an expiry is due, in Unix milliseconds. */
  deadlines?: Map<Bytes, number>;
}

/** A command, and what its reply depends on besides its keys. */
export interface Question {
  frame: Frame;
  protocol: Protocol;
  server: {
    dialect: Dialect;
    limits: Limits;
    maxBulkBytes: number;
    /** The version that the server's own DUMP payloads carry. */
    rdbVersion: number;
  };
}

export interface ValueReader {
  /** The types that its keys may have. */
  types: readonly ValueType[];
  /** Tells lua/commands/values.lua to send less than all of each value, or more. */
  wants?: 'intersection' | 'difference' | 'hyperloglog' | 'dump';
  /** Every word is a key or a name, so none can be malformed, and Redis need not check them. */
  hasOnlyNames?: true;
  /** With these words Redis should run the command itself, on unpacked keys, if it takes writes and has room. */
  prefersPlain?(frame: Frame): boolean;
  /** Whether Redis looks at the type of a hash command's key before it checks the other words. */
  checksTypeFirst?(dialect: Dialect): boolean;
  /** Throws for a fault that Redis finds in the key's value before it has checked all the words. */
  checkValueFirst?(value: Value, question: Question): void;
  /**
   * The reply, given a value for each of the command's keys in turn, or undefined for a missing one. At least one key
   * exists, and Redis has found no fault in the words when it ran them on missing keys. May throw a `Rejection`.
   */
  answer(values: (Value | undefined)[], question: Question): Buffer;
  /** Where no key is packed, Lua runs the command. This restores the reply's types, which Lua blurs. */
  fromLua?(reply: Buffer, question: Question): Buffer;
}

/** A reader of one key. */
export function onOne(type: ValueType, answer: (items: Items, question: Question) => Buffer): ValueReader {
  return { types: [type], answer: ([value], question) => answer((value as Value).items, question) };
}

/** The bytes that a function appends. */
export function written(write: (out: Writer) => void): Buffer {
  const out = new Writer(256);
  write(out);
  return out.bytes;
}

export function generalized({ type, answer, toResp3 }: Reader): ValueReader {
  return {
    ...onOne(type, (items, { frame, protocol }) => written((out) => answer(out, items, frame, protocol))),
    fromLua: toResp3 && ((reply, { frame, protocol }) => (protocol === 3 ? toResp3(reply, frame) : reply)),
  };
}

/** A number that has been printed already, as a string in RESP2 and as a double in RESP3. */
export function double(text: string, protocol: Protocol): Buffer {
  return protocol === 3 ? toDouble(bulk(text)) : bulk(text);
}

/** A hash's values by field, or a sorted set's scores by member, in the order of the items. */
export function pairsOf(items: Items): Map<Bytes, Bytes> {
  const pairs = new Map<Bytes, Bytes>();
  for (let index = 0; index < items.count; index += 2) pairs.set(items.word(index), items.word(index + 1));
  return pairs;
}

/** The words of a command from this one on. */
export function wordsFrom(frame: Frame, first: number): Bytes[] {
  return Array.from({ length: frame.count - first }, (_, index) => frame.word(first + index));
}

/** Whether Redis keeps a sorted set as a listpack, under its stock limits. */
export function isCompactSortedSet(items: Items): boolean {
  return items.count <= 2 * 128 && items.words.every((word, index) => index % 2 === 1 || word.length <= 64);
}
