import { hasAt } from '../../common/bytes.js';
import { isInteger } from '../../format/fields.js';
import type { Items, ValueType } from '../../format/items.js';
import type { Frame } from '../../resp/frame.js';
import { contentOf, elementsOf, isError, Marker, numberOf, textOf } from '../../resp/replies.js';
import { array, nil, type Protocol } from '../../resp/values.js';
import type { Writer } from '../../resp/writer.js';

/** How the proxy answers one command from a decoded record. */
export interface Reader {
  type: ValueType;
  /**
   * Whether the words, whose number is already checked, are a form that is valid on every supported server. The
   * engine has Redis check any other form first: see src/rewrite/values.ts. Absent means always.
   */
  accepts?(frame: Frame): boolean;
  /** How many leading entries the reply to an accepted command depends on, so that decoding can stop there. */
  needs?(frame: Frame): number | undefined;
  /**
   * Appends the whole reply for a key that exists, has this type and holds these items. The words are accepted, or
   * Redis has found no fault in them on a missing key. A fault that it finds only later is thrown as a `Rejection`.
   */
  answer(out: Writer, items: Items, frame: Frame, protocol: Protocol): void;
  /** Where Lua ran the command on a plain key, its reply has RESP2's types. This gives it those of RESP3. */
  toResp3?(reply: Buffer, frame: Frame): Buffer;
}

/** Its message is the error reply to a command. */
export class Rejection extends Error {}

export const SYNTAX = 'ERR syntax error';
export const WRONG_TYPE = 'WRONGTYPE Operation against a key holding the wrong kind of value';
export const NEEDS_PLAIN_KEY = 'ERR Shardlet: this command needs its key unpacked, and Redis takes no writes';
export const UNKNOWN_OPTION = 'ERR Shardlet: this option is not supported on a packed key';

/** The most names or random picks in an accepted command. Each name costs a pass over the items. */
export const MAX_PICKS = 1024;

const MINUS = 45;
const NILS = { 2: nil(2), 3: nil(3) };

/** A word as Redis reads an integer, or NaN. Beyond 2^53 it is inexact, and far outside any record. */
export function integerAt({ buffer, bounds, count }: Frame, index: number): number {
  const [start, end] = [bounds[2 * index], bounds[2 * index + 1]];
  const first = buffer[start] === MINUS ? start + 1 : start;
  if (index >= count || !isInteger(buffer, start, end)) return Number.NaN;
  let value = 0;
  for (let at = first; at < end; at++) value = value * 10 + (buffer[at] - 48);
  return first > start ? -value : value;
}

/** The same for a word that Redis has not checked. */
export function requireInteger(frame: Frame, index: number): number {
  if (!hasInteger(frame, index)) throw new Rejection('ERR value is not an integer or out of range');
  return integerAt(frame, index);
}

export function hasInteger(frame: Frame, index: number): boolean {
  return !Number.isNaN(integerAt(frame, index));
}

/** Whether words 2 and 3 both count from the end, and are in the wrong order. Redis asks before it clamps them. */
export function isInverted(frame: Frame): boolean {
  return integerAt(frame, 2) < 0 && integerAt(frame, 3) < 0 && BigInt(frame.word(2)) > BigInt(frame.word(3));
}

/** Turns the inclusive indexes in words 2 and 3 into the first entry and the one after the last. */
export function indexRange(frame: Frame, length: number): [from: number, to: number] {
  const start = integerAt(frame, 2);
  const stop = integerAt(frame, 3);
  return [
    start < 0 ? Math.max(length + start, 0) : start,
    Math.min(stop < 0 ? length + stop : stop, length - 1) + 1,
  ];
}

/** How many leading entries such a range reaches. That is unknown if an index counts from the end. */
export function entriesThrough(frame: Frame): number | undefined {
  return integerAt(frame, 2) >= 0 && integerAt(frame, 3) >= 0 ? integerAt(frame, 3) + 1 : undefined;
}

/** The index of the item that equals a word, among the first of each `width` items, or -1. */
export function find(items: Items, width: number, frame: Frame, word: number): number {
  const from = frame.startOf(word);
  const to = frame.endOf(word);
  for (let index = 0; index < items.count; index += width) {
    const start = items.startOf(index);
    if (items.endOf(index) - start === to - from && hasAt(items.buffer, start, frame.buffer, from, to))
      return index;
  }
  return -1;
}

export function writeInteger(out: Writer, value: number): void {
  out.header(value, Marker.integer);
}

export function writeNil(out: Writer, protocol: Protocol): void {
  out.append(NILS[protocol]);
}

export function writeItem(out: Writer, items: Items, index: number): void {
  out.bulk(items.buffer, items.startOf(index), items.endOf(index));
}

/** Gives an array of RESP2 another type, whose header counts entries of `width` elements. */
export function retyped(marker: string, width: number): (reply: Buffer) => Buffer {
  return (reply) =>
    isError(reply)
      ? reply
      : Buffer.concat([Buffer.from(`${marker}${numberOf(reply) / width}\r\n`), contentOf(reply)]);
}

/** Turns a number that Lua has passed on as a string into RESP3's double. Nil stays nil. */
export function toDouble(reply: Buffer): Buffer {
  return reply[0] === Marker.bulk ? Buffer.from(`,${textOf(reply)}\r\n`) : reply;
}

/** Nests the elements of an array two by two. */
export function paired(reply: Buffer, second = (element: Buffer): Buffer => element): Buffer {
  if (isError(reply)) return reply;
  const elements = elementsOf(reply);
  return array(
    elements.flatMap((first, index) => (index % 2 ? [] : [array([first, second(elements[index + 1])])])),
  );
}
