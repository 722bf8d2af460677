import { type Bytes, bufferOf } from '../../common/bytes.js';
import { Failure, messageOf } from '../../common/failure.js';
import type { Glob } from '../../common/glob.js';
import { stats } from '../../common/stats.js';
import type { HandedRecord, PinCall, Pinned, PinReply } from '../../engine/calls/pins.js';
import type { Codings } from '../../engine/codings.js';
import type { Engine } from '../../engine/engine.js';
import { needsSync, replyError } from '../../engine/errors.js';
import type { Coding } from '../../format/codings/coding.js';
import type { Items } from '../../format/items.js';
import { fieldHash } from '../../format/shard-hash.js';
import { RECORD_HEADER_BYTES } from '../../format/sizes.js';
import { slotOf } from '../../format/slots.js';
import { AlreadyPacked, Packed, Packer } from '../../resp/message-pack.js';
import type { Ticket } from './ticket.js';

const MAX_KEYS_A_CALL = 256;
/** Writing this much keeps Redis busy for a millisecond or two. */
const MAX_DECODED_BYTES = 256 * 1024;
/** To write, a key costs as much as 30 items, and an item as much as 100 bytes. */
const [ITEMS_A_KEY, BYTES_AN_ITEM] = [30, 100];

/** A key's slot is elsewhere or is migrating, or the roster has forgotten the pins. Another attempt may succeed. */
export class Unstable extends Error {}

/** The command for which keys are held. The engine leaves a big key packed if that only replaces it, or can only fail on it. */
export interface Purpose {
  /** Absent if Lua cannot run the command. */
  words?: Bytes[];
  writes: boolean;
  /** Its error can be given in its place. */
  mayFail: boolean;
}

/** What lua/entry/pins.lua takes. */
export interface PinRequest {
  ticket: Ticket;
  db: number;
  /** `read` is as `small`, but fails rather than fill Redis. */
  mode: 'small' | 'read' | 'big' | 'renew' | 'hold' | 'watch';
  namespace: Glob;
  /** Redis would refuse the command behind it wherever it refuses a write, so the first call may be one. */
  writes: boolean;
  /** It makes one call, which pins the keys in whatever form they have. */
  neverWrites?: boolean;
  types?: readonly string[];
  purpose?: Purpose;
}

/** The key's form, or the reason for which it could not be pinned. */
export type Outcome = Pinned | Error;

function isPinned(outcome: unknown): outcome is Pinned {
  return outcome === 'plain' || outcome === 'big' || outcome === 'segmented';
}

/** A key that has no outcome yet. */
interface Open {
  index: number;
  /** What the engine has handed over to be decoded. */
  record?: HandedRecord;
}

/** Undefined for a record that cannot be decoded. Lua then finds the cause, and fails that key alone. */
function decode(coding: Coding | undefined, stored: Bytes): Items | undefined {
  try {
    return coding?.decode(bufferOf(stored), RECORD_HEADER_BYTES, stored.length);
  } catch (cause) {
    if (!(cause instanceof Failure)) throw cause;
    return undefined;
  }
}

/** A decoder reuses its items, so they are packed before the next record is decoded. */
function packItems(items: Items): AlreadyPacked {
  const packer = new Packer(5 + 5 * items.count + items.size);
  packer.wide(Packed.array32, items.count);
  for (let index = 0; index < items.count; index++)
    packer.string(items.buffer, items.startOf(index), items.endOf(index));
  return new AlreadyPacked(packer.bytes);
}

type Decoded = NonNullable<PinCall['decoded']>;

/** Decodes the records of as many of the first keys as one call should unpack. */
async function decodeSome(codings: Codings, db: number, left: Open[]): Promise<Decoded> {
  const decoded: Decoded = [];
  for (let work = 0; decoded.length < left.length && work < MAX_DECODED_BYTES; ) {
    const { record } = left[decoded.length];
    if (!record) {
      decoded.push(false);
      continue;
    }
    const { coding: id, stored } = record;
    const items = decode(codings.atHand(id) ?? (await codings.fetch(db, id).catch(() => undefined)), stored);
    decoded.push({ coding: id, stored, items: items && packItems(items) });
    work += stored.length + (items?.size ?? 0) + ((items?.count ?? 0) + ITEMS_A_KEY) * BYTES_AN_ITEM;
  }
  return decoded;
}

async function send(
  engine: Engine,
  { ticket: { id: ticket, session }, db, mode, namespace, types, purpose }: PinRequest,
  keys: Bytes[],
  decoded: Decoded,
  writes: boolean,
): Promise<PinReply> {
  // A Cluster's slot may have been elsewhere for a while, so there a renewal checks that the key is still plain.
  if (mode === 'renew' && !engine.clustered) {
    await engine.pin('entry.pins.renew', { session, ticket, keys });
    return { outcomes: keys.map(() => 'plain'), unpackedKeys: 0, unpackedBytes: 0 };
  }
  return engine.pin(writes ? 'entry.pins.unpacking' : 'entry.pins.withoutWriting', {
    session,
    ticket,
    database: db,
    mode: mode === 'read' || mode === 'renew' ? 'small' : mode,
    isRenewal: mode === 'renew' || undefined,
    isForRead: mode === 'read' || undefined,
    pattern: namespace.pattern,
    keys,
    hashes: keys.map((key) => fieldHash(key, namespace.prefix.length)),
    slots: engine.clustered ? keys.map((key) => slotOf(bufferOf(key))) : undefined,
    types,
    words: purpose?.words,
    mayFail: purpose?.mayFail,
    isForWrite: purpose?.writes,
    decoded: decoded.some(Boolean) ? decoded : undefined,
  });
}

/** Pins and unpacks keys, in as many calls as that takes, and tells what became of each by its index. */
export async function callPins(
  engine: Engine,
  codings: Codings,
  request: PinRequest,
  keys: Bytes[],
  settle: (index: number, outcome: Outcome, unpackedBytes?: number) => void,
): Promise<void> {
  const run = async (left: Open[]): Promise<void> => {
    for (let writes = request.writes; left.length > 0; writes = true) {
      let reply: PinReply;
      try {
        const decoded = await decodeSome(codings, request.db, left);
        const named = decoded.map((_, at) => keys[left[at].index]);
        reply = await send(engine, request, named, decoded, writes);
      } catch (cause) {
        const isLost = needsSync(messageOf(cause));
        if (isLost) engine.endLease();
        for (const { index } of left) settle(index, isLost ? new Unstable() : (cause as Error));
        return;
      }
      const { outcomes, unpackedKeys, unpackedBytes } = reply;
      const pinned = outcomes.filter(isPinned);
      const bytesEach = Math.ceil(unpackedBytes / pinned.length);
      stats.unpackedKeys += unpackedKeys;
      left = left.filter((open, at) => {
        // The keys that did not fit into this call have no outcome.
        const given = outcomes[at] ?? 'pending';
        const needsWrite = given === 'pending' || (typeof given === 'object' && 'stored' in given);
        const outcome = request.neverWrites && needsWrite ? 'plain' : given;
        if (outcome === 'pending') return true;
        if (typeof outcome === 'object' && 'stored' in outcome) {
          open.record = outcome;
          return true;
        }
        if (isPinned(outcome)) settle(open.index, outcome, bytesEach);
        else if (outcome === 'unstable' || needsSync(outcome.error)) settle(open.index, new Unstable());
        else settle(open.index, replyError(outcome.error));
        return false;
      });
    }
  };
  const all = keys.map((_, index) => ({ index }));
  const calls: Promise<void>[] = [];
  for (let at = 0; at < keys.length; at += MAX_KEYS_A_CALL)
    calls.push(run(all.slice(at, at + MAX_KEYS_A_CALL)));
  await Promise.all(calls);
}
