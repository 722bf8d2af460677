import { type Bytes, bufferOf } from '../../common/bytes.js';
import { Failure, messageOf } from '../../common/failure.js';
import type { Glob } from '../../common/glob.js';
import { stats } from '../../common/stats.js';
import type { Codings } from '../../engine/codings.js';
import type { Engine } from '../../engine/engine.js';
import { needsSync, replyError } from '../../engine/errors.js';
import type { Coding } from '../../format/codings/coding.js';
import { Items } from '../../format/items.js';
import { fieldHash } from '../../format/shard-hash.js';
import { slotOf } from '../../format/slots.js';
import { Packed, Packer } from '../../resp/message-pack.js';

const MAX_KEYS_A_CALL = 256;
/** Writing this much holds Redis for a millisecond or two. */
const MAX_DECODED_BYTES = 256 * 1024;
/** To write, a key costs as much as 30 items, and an item as much as 100 bytes. */
const [ITEMS_A_KEY, BYTES_AN_ITEM] = [30, 100];

/** A key's slot is elsewhere or is migrating, or the roster has forgotten the pins. Another attempt may succeed. */
export class Unstable extends Error {}

/** The engine's promise not to pack some keys. It is given back when nobody uses it. */
export class Ticket {
  users = 0;

  constructor(
    readonly id: number,
    /** The roster's session in which it was given. */
    readonly session: string,
  ) {}
}

/** The command for which keys are held. The engine leaves a big key packed if that only replaces it, or can only fail on it. */
export interface Purpose {
  words: Bytes[];
  writes: boolean;
  /** Its error can be given in its place. */
  mayFail: boolean;
}

/** What lua/entry/pins.lua takes. */
export interface PinRequest {
  ticket: Ticket;
  db: number;
  mode: 'small' | 'big' | 'renew' | 'hold' | 'watch';
  namespace: Glob;
  /** Redis would refuse the command behind it wherever it refuses a write, so the first call may be one. */
  writes: boolean;
  types?: readonly string[];
  purpose?: Purpose;
}

/** `plain`, `big`, or the reason for which the key could not be pinned. */
export type Outcome = 'plain' | 'big' | Error;

type Answer = [
  letters: Buffer,
  unpacked: number,
  failure?: Buffer | null,
  records?: Buffer[],
  unpackedBytes?: number,
];

/** A key that has no outcome yet. */
interface Open {
  index: number;
  /** What the engine has handed over to be decoded. */
  record?: Buffer;
}

/** A record that cannot be decoded goes back with no items. Lua then finds the cause, and fails that key alone. */
function writeDecoded(packer: Packer, record: Buffer, coding: Coding | undefined): number {
  let items = new Items();
  try {
    items = coding?.decode(record, record.indexOf(' ') + 3, record.length) ?? items;
  } catch (cause) {
    if (!(cause instanceof Failure)) throw cause;
  }
  packer.wide(Packed.array32, items.count + 1);
  for (let index = 0; index < items.count; index++)
    packer.string(items.buffer, items.startOf(index), items.endOf(index));
  packer.string(record);
  return items.count;
}

/** The last part of a request, for as many of the keys as one call should unpack. */
async function decodeSome(codings: Codings, db: number, left: Open[]): Promise<[Packer, count: number]> {
  const packer = new Packer(5 + left.length);
  let count = 0;
  packer.wide(Packed.array32, 0);
  for (
    let items = 0;
    count < left.length && items * BYTES_AN_ITEM + packer.length < MAX_DECODED_BYTES;
    count++
  ) {
    const { record } = left[count];
    if (!record) {
      packer.byte(Packed.false);
      continue;
    }
    const id = record.toString('latin1', 0, record.indexOf(' '));
    const coding = codings.atHand(id) ?? (await codings.fetch(db, id).catch(() => undefined));
    items += writeDecoded(packer, record, coding) + ITEMS_A_KEY;
  }
  packer.setWide(0, count);
  return [packer, count];
}

function encode(
  { ticket, db, mode, namespace, types = [], purpose }: PinRequest,
  keys: Bytes[],
  clustered: boolean,
  decoded: Buffer,
): Buffer {
  const packer = new Packer(64 + 48 * keys.length + decoded.length);
  const list = (items: Bytes[] | false | undefined, write: (item: Bytes) => void): void => {
    if (items) packer.wide(Packed.array32, items.length);
    else packer.byte(Packed.false);
    for (const item of items || []) write(item);
  };
  const text = (bytes: Bytes): void => {
    packer.wide(Packed.string32, bytes.length);
    packer.text(bytes);
  };
  packer.wide(Packed.array32, 11);
  packer.wide(Packed.uint32, db);
  packer.wide(Packed.uint32, ticket.id);
  text(mode);
  text(namespace.pattern);
  list(keys, text);
  list(mode !== 'renew' && keys, (key) => packer.wide(Packed.int32, fieldHash(key, namespace.prefix.length)));
  list(clustered && keys, (key) => packer.wide(Packed.uint32, slotOf(bufferOf(key))));
  text(types.join());
  list(purpose?.words, text);
  packer.byte(purpose?.mayFail ? Packed.true : Packed.false);
  packer.append(decoded);
  return packer.bytes;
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
      let reply: Answer;
      let sent: Open[];
      try {
        const [decoded, count] = await decodeSome(codings, request.db, left);
        sent = left.slice(0, count);
        const named = sent.map(({ index }) => keys[index]);
        const bytes = encode(request, named, engine.clustered, decoded.bytes);
        const effect = writes ? 'write' : 'read';
        reply = await engine.pin<Answer>(effect, request.ticket.session, bytes, request.mode === 'renew');
      } catch (cause) {
        const isLost = needsSync(messageOf(cause));
        if (isLost) engine.leaseUntil = 0;
        for (const { index } of left) settle(index, isLost ? new Unstable() : (cause as Error));
        return;
      }
      const letters = String(reply[0]);
      const failure = reply[2]?.toString('latin1') ?? '';
      stats.unpackedKeys += reply[1];
      const bytesEach = reply[4] ? Math.ceil(reply[4] / letters.replace(/[^pb]/g, '').length) : 0;
      left = left.filter((open, at) => {
        if (at >= sent.length) return true;
        const { index } = open;
        const letter = letters[at] ?? 'p';
        if (letter === 'p' || letter === 'b') settle(index, letter === 'p' ? 'plain' : 'big', bytesEach);
        else if (letter === 'u' || (letter === 'e' && needsSync(failure))) settle(index, new Unstable());
        else if (letter === 'e') settle(index, replyError(failure));
        else if (letter === 'd') open.record = reply[3]?.shift();
        return 'kdm'.includes(letter);
      });
    }
  };
  const all = keys.map((_, index) => ({ index }));
  const calls: Promise<void>[] = [];
  for (let at = 0; at < keys.length; at += MAX_KEYS_A_CALL)
    calls.push(run(all.slice(at, at + MAX_KEYS_A_CALL)));
  await Promise.all(calls);
}
