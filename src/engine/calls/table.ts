// Every call of the engine that is not a batch of clients' commands. Its name is a module of lua/ and a function in it.
// That function takes one table and returns one, and both travel as MessagePack maps, in which a string is `Bytes`.
// To add a call, write the function and declare it in the file beside this one that fits.

import { callFunction } from '../../format/names.js';
import { pack, unpack } from '../../resp/message-pack.js';
import type { Word } from '../../resp/values.js';
import { clientCalls } from './clients.js';
import { compactionCalls } from './compaction.js';
import { inspectionCalls } from './inspection.js';
import { operatorCalls } from './operators.js';
import { pinCalls } from './pins.js';
import { recordCalls } from './records.js';
import { reportCalls } from './reports.js';
import { rosterCalls } from './roster.js';
import { segmentCalls } from './segments.js';
import { serverCalls } from './server.js';
import { upkeepCalls } from './upkeep.js';

export const CALLS = {
  ...serverCalls,
  ...rosterCalls,
  ...reportCalls,
  ...pinCalls,
  ...clientCalls,
  ...recordCalls,
  ...compactionCalls,
  ...segmentCalls,
  ...upkeepCalls,
  ...inspectionCalls,
  ...operatorCalls,
};

type Calls = typeof CALLS;
export type CallName = keyof Calls;

/** Any request may name the database that it is about. The default is 0. */
export type RequestOf<Name extends CallName> = NonNullable<Calls[Name]['request']> & { db?: number };
export type ReplyOf<Name extends CallName> = NonNullable<Calls[Name]['reply']>;

/** The arguments of FCALL for a call by a member of the roster. Only a tracking client's call declares `keys`. */
export function encodeCall<Name extends CallName>(
  memberId: string,
  name: Name,
  request: RequestOf<Name>,
  keys: Buffer[] = [],
): Word[] {
  return [callFunction(CALLS[name].effect), keys.length, ...keys, memberId, name, pack(request)];
}

export function decodeReply<Name extends CallName>(_name: Name, bytes: Buffer): ReplyOf<Name> {
  const reply = unpack(bytes);
  // Lua has one empty table, which it packs as a list. That is right for every field, but a whole reply is a map.
  return (Array.isArray(reply) ? {} : reply) as ReplyOf<Name>;
}
