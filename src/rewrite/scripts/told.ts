// The argument that the proxy adds to a call of a wrapped script or function. lua/entry/told.lua reads it.
import { type Bytes, bufferOf, NO_BYTES } from '../../common/bytes.js';
import { pack } from '../../resp/message-pack.js';
import { bulk } from '../../resp/values.js';

/** What the proxy has found out for a read at which a script gave up: see lua/scripts/answers.lua. */
export interface Answer {
  /** How to ask lua/commands/values.lua what the read's keys hold. */
  request: Bytes;
  /** The SHA-1 of what they held, and the reply for that. */
  fingerprint?: string;
  reply?: Buffer;
}

/** What the prelude has to know of one run. */
export interface Run {
  db: number;
  /** Its user cannot look into shards. */
  isRestricted: boolean;
  /** Nothing is pipelined behind it, so it can be run again. It then leaves the unpacking of keys to the proxy. */
  mayGiveUp: boolean;
  /** Not all of the keys that it declares are pinned plain. */
  declaredMayBePacked: boolean;
  /** `maxmemory` is near, so the keys that it writes without declaring them cannot wait for a scan to find them. */
  namesWrittenKeys: boolean;
  /** By the SHA-1 of each read. */
  answers?: Record<string, Answer>;
}

/** `context` is the `scriptContext` of the last heartbeat. The prelude reads the last byte without decoding the rest. */
export function toldOf(context: Bytes, { declaredMayBePacked, ...run }: Run): Buffer {
  return Buffer.concat([bufferOf(context), pack(run), pack(declaredMayBePacked)]);
}

let last: { context: Bytes; run?: Run; word: Buffer } = { context: '', word: NO_BYTES };

/** The same as a word of a command. Most calls end with the same one as the call before. */
export function toldWord(context: Bytes, run: Run): Buffer {
  if (run.answers) return bulk(toldOf(context, run));
  const isSame =
    last.context === context &&
    last.run?.db === run.db &&
    last.run.isRestricted === run.isRestricted &&
    last.run.mayGiveUp === run.mayGiveUp &&
    last.run.namesWrittenKeys === run.namesWrittenKeys &&
    last.run.declaredMayBePacked === run.declaredMayBePacked;
  if (!isSame) last = { context, run: { ...run }, word: bulk(toldOf(context, run)) };
  return last.word;
}
