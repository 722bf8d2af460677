// Taking pins and giving them back. lua/entry/pins.lua says what each mode does.
import type { Bytes } from '../../common/bytes.js';
import type { AlreadyPacked } from '../../resp/message-pack.js';
import { type Nothing, reads, writes } from './declare.js';

/** A packed key's record, as the engine hands it to the proxy to decode. */
export interface HandedRecord {
  coding: string;
  stored: Bytes;
}

interface Renewal {
  /** The session in which the ticket was given. The engine refuses one that has ended, as its pins are gone. */
  session: string;
  ticket: number;
  keys: Bytes[];
}

export interface PinCall extends Renewal {
  /** It takes the place of `db`, since a client's command may name a database that does not exist. */
  database: number;
  mode: 'small' | 'big' | 'hold' | 'watch';
  /** A record is unpacked only if that leaves Redis room for other clients' writes. */
  isForRead?: true;
  /** The keys have pins, and so were searched for a hidden value when they got those. */
  isRenewal?: true;
  pattern: Bytes;
  /** For each key, the hash of its field, and on a Cluster its slot. */
  hashes: number[];
  slots?: number[];
  /** For a hold: the types of big collection to unpack, and the command that needs them. */
  types?: readonly string[];
  words?: Bytes[];
  /** An error that the command is bound to give fails the pin, and is given in the command's place. */
  mayFail?: boolean;
  /** The command writes, and so may replace a head that the hold leaves in place. */
  isForWrite?: boolean;
  /** For each key, false, or the record that an earlier call handed over, with its items if it could be decoded. */
  decoded?: (false | (HandedRecord & { items?: AlreadyPacked }))[];
}

/** A key is pinned as plain, as a big list or sorted set, or as a big key of another type. */
export type Pinned = 'plain' | 'segmented' | 'big';

/**
 * What became of one key.
 * - It is pinned.
 * - `pending`: it needs another call, which may write.
 * - `unstable`: its slot is elsewhere or is migrating.
 * - A record: the proxy is to decode it, and call again.
 */
export type PinOutcome = Pinned | 'pending' | 'unstable' | HandedRecord | { error: Bytes };

export interface PinReply {
  outcomes: PinOutcome[];
  unpackedKeys: number;
  unpackedBytes: number;
}

export const pinCalls = {
  'entry.pins.withoutWriting': reads<PinCall, PinReply>(),
  'entry.pins.unpacking': writes<PinCall, PinReply>(),
  'entry.pins.renew': reads<Renewal>(),
  'entry.refusals.probe': writes<Nothing>(),
  'entry.refusals.fingerprints': reads<{ keys: Bytes[] }, { fingerprints: string[] }>(),
  'entry.requests.release': reads<{ tickets: number[] }, { hasMore: boolean }>(),
};
