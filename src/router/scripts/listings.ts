// FUNCTION LIST, STATS and DUMP show the libraries as clients gave them: no wrapping, no twins and none of Shardlet's.
import { type Bytes, bufferOf } from '../../common/bytes.js';
import { listLibraries, originalOf } from '../../engine/client-libraries.js';
import { LIBRARY } from '../../format/names.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, Marker, textOf } from '../../resp/replies.js';
import { array, bulk, encodeCommand, integer } from '../../resp/values.js';
import { Writer } from '../../resp/writer.js';
import { writeChecksum } from '../../rewrite/readers/dump.js';
import { TWIN_PREFIX } from '../../rewrite/scripts/libraries.js';
import type { Client } from '../client/client.js';
import { verbatimStep } from '../commands/send.js';
import type { Step } from '../commands/special.js';

/** In a payload, each library is this opcode and a string. A string can start with this marker and 32 bits of length. */
const [LIBRARY_OPCODE, LONG_STRING] = [245, 0x80];
/** A payload ends with two bytes of version and eight of checksum. */
const [VERSION_BYTES, CHECKSUM_BYTES] = [2, 8];

type Edits = Record<string, (value: Buffer) => Buffer>;

/** A map, or in RESP2 an array of names and values in turn, with some of its values changed. */
function edited(pairs: Buffer, edits: Edits): Buffer {
  if (pairs[0] !== Marker.array && pairs[0] !== Marker.map) return pairs;
  const elements = elementsOf(pairs).map(
    (value, at, all) => (at % 2 && edits[textOf(all[at - 1])]?.(value)) || value,
  );
  return array(elements, String.fromCharCode(pairs[0]));
}

/** The first value of a library's or a function's entry. */
function nameIn(entry: Buffer): string {
  return textOf(elementsOf(entry)[1]);
}

export function listStep(_: Client, frame: Frame): Step {
  const edits: Edits = {
    functions: (listed) => array(elementsOf(listed).filter((entry) => !TWIN_PREFIX.test(nameIn(entry)))),
    library_code: (code) => bulk(originalOf(textOf(code))),
  };
  return verbatimStep(frame, (reply) =>
    array(elementsOf(reply).flatMap((entry) => (nameIn(entry) === LIBRARY ? [] : [edited(entry, edits)]))),
  );
}

/** While a function keeps Redis busy it answers STATS, but not LIST, so the counts are then the last that were made. */
const lastCounts = new WeakMap<Node, { libraries: number; functions: number }>();

export async function statsStep(_: Client, frame: Frame, node: Node): Promise<Step> {
  const listed = await listLibraries(node.engine.primary.control).catch(() => undefined);
  const functions = listed
    ?.flatMap((library) => library.functions)
    .filter(({ name }) => !TWIN_PREFIX.test(name));
  if (listed && functions) lastCounts.set(node, { libraries: listed.length, functions: functions.length });
  const counts = lastCounts.get(node);
  const withoutPrefix = (name: Buffer): Buffer => bulk(textOf(name).replace(TWIN_PREFIX, ''));
  const command = (words: Buffer): Buffer => {
    const [verb, name, ...rest] = elementsOf(words);
    return TWIN_PREFIX.test(textOf(name)) ? array([verb, withoutPrefix(name), ...rest.slice(0, -1)]) : words;
  };
  const engine: Edits = counts
    ? { libraries_count: () => integer(counts.libraries), functions_count: () => integer(counts.functions) }
    : {};
  return verbatimStep(frame, (reply) =>
    edited(reply, {
      running_script: (running) =>
        running[1] === '-'.charCodeAt(0) ? running : edited(running, { name: withoutPrefix, command }),
      engines: (engines) => edited(engines, { LUA: (figures) => edited(figures, engine) }),
    }),
  );
}

/** A payload of libraries as clients gave them. Redis's own payload gives the version. */
function payloadOf(codes: Bytes[], own: Buffer): Buffer {
  const out = new Writer(256);
  for (const code of codes) {
    const original = bufferOf(originalOf(code));
    const start = Buffer.from([LIBRARY_OPCODE, LONG_STRING, 0, 0, 0, 0]);
    start.writeUInt32BE(original.length, 2);
    out.append(start);
    out.append(original);
  }
  out.append(bufferOf(textOf(own)).subarray(-VERSION_BYTES - CHECKSUM_BYTES, -CHECKSUM_BYTES));
  writeChecksum(out);
  return bulk(out.bytes);
}

/** The client lists the libraries itself if it surely may, so that a transaction dumps what it has just loaded. */
export async function dumpStep({ session }: Client, frame: Frame, node: Node): Promise<Step> {
  if (session.user.reach === 'restricted') {
    const libraries = await listLibraries(node.engine.primary.control, 'WITHCODE');
    return verbatimStep(frame, (own) =>
      payloadOf(
        libraries.map(({ code }) => code),
        own,
      ),
    );
  }
  const codesIn = (listed: Buffer): Bytes[] =>
    elementsOf(listed).flatMap((entry) =>
      nameIn(entry) === LIBRARY ? [] : textOf(elementsOf(entry).at(-1) as Buffer),
    );
  return {
    commands: [frame.bytes, encodeCommand(['FUNCTION', 'LIST', 'WITHCODE'])],
    merge: ([own, listed]) => [own, listed].find(isError) ?? payloadOf(codesIn(listed), own),
  };
}
