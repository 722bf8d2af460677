// The other half of lua/storage/events.lua: it drops the events and invalidations that no client caused.
import { randomBytes } from 'node:crypto';
import type { Bytes } from '../../common/bytes.js';
import { Glob } from '../../common/glob.js';
import { PHYSICAL_PREFIX } from '../../format/names.js';

/** The engine brackets its own moves with messages on these channels, and its probes with misses of these keys. */
export const MARKS: Bytes[] = ['mute', 'unmute'].map((word) => `__keyspace@0__:${PHYSICAL_PREFIX}${word}`);
/** The engine names each key that it moves on this channel. */
export const MOVES: Bytes = `${PHYSICAL_PREFIX}moves`;
export const HIDDEN_CHANNELS: ReadonlySet<Bytes> = new Set([...MARKS, MOVES]);

export const EVENT_CHANNEL = /^__key(space|event)@\d+__:(.*)$/s;
const MARK_KEY = new RegExp(`^${PHYSICAL_PREFIX}(?:\\{..\\})?(un)?mute$`, 's');
const ORIGIN = new RegExp(`^${PHYSICAL_PREFIX}([0-9a-f]{40})`);
/** Packing and unpacking never cause these events, so they are real even between the marks. */
const ALWAYS_REAL = /^(h?expired|evicted)$/;

const TAG_LENGTH = 12;
const MAX_NOTED_KEYS = 16_384;
/** A client's write follows the unpacking of its key within this time. */
const OWN_WRITE_MS = 1000;

/** Whether a channel or pattern can bring keyspace events. */
export function mayBringEvents(name: Bytes, isPattern: boolean): boolean {
  const start = isPattern ? new Glob(name).prefix : name;
  return start.startsWith('__key') || (isPattern && '__key'.startsWith(start));
}

/** Whether a subscription that can bring events can bring false ones. */
export function needsMarks(name: Bytes): boolean {
  return !ALWAYS_REAL.test(name.replace(/^__keyevent@[\d*]+__:/, ''));
}

/** Follows the marks on one link. */
export class EventFilter {
  /** On a Cluster, the id of the link's node. */
  nodeId: string | undefined;
  private isMoving = false;
  private isProbing = false;

  get isMuted(): boolean {
    return this.isMoving || this.isProbing;
  }

  /** The payload of a message as the client should get it, or undefined if it should not. */
  payloadOf(channel: Bytes, published: Bytes): Bytes | undefined {
    const [, space, subject] = EVENT_CHANNEL.exec(channel) ?? [];
    if (!space) return published;
    const [tag = '', origin = this.nodeId] = ORIGIN.exec(published) ?? [];
    if (origin !== this.nodeId) return undefined;
    const payload = published.slice(tag.length);
    const [key, event] = space === 'space' ? [subject, payload] : [payload, subject];
    const mark = MARK_KEY.exec(key);
    if (mark) this[event === 'keymiss' ? 'isProbing' : 'isMoving'] = !mark[1];
    const isFalse = (this.isMoving && !ALWAYS_REAL.test(event)) || (this.isProbing && event === 'keymiss');
    return isFalse || key.startsWith(PHYSICAL_PREFIX) ? undefined : payload;
  }
}

/**
 * A link's tracking in BCAST mode. Redis sends one invalidation for all that happened to a key in a turn of its event
 * loop, after the turn. It is dropped only if the key was just packed, or, under NOLOOP, if nothing happened to it but
 * the client's own write and the unpacking for that.
 */
export class Broadcasts {
  /** Under NOLOOP, the word that the client's batches end with, by which the engine marks their writes. */
  tags: string[] = [];
  private readonly prefixes: Bytes[] = [];
  /** Whether the next invalidation of a key is for a move alone. */
  private readonly moved = new Map<Bytes, boolean>();
  /** When the client last asked for a key to be unpacked for a write. */
  private readonly writing = new Map<Bytes, number>();

  /** Follows CLIENT TRACKING ON BCAST, which adds to the prefixes. */
  track(prefixes: Bytes[], isNoLoop: boolean): void {
    this.prefixes.push(...(prefixes.length > 0 ? prefixes : ['']));
    this.tags = isNoLoop ? [randomBytes(TAG_LENGTH / 2).toString('hex')] : [];
  }

  noteWrite(key: Bytes): void {
    if (this.tags.length > 0) remember(this.writing, key, Date.now());
  }

  /** Takes a message on MOVES, as events.noteMove in lua/storage/events.lua describes it. */
  noteMove(message: Bytes): void {
    const letter = message[0];
    const tag = 'ov'.includes(letter) ? message.slice(1, 1 + TAG_LENGTH) : '';
    const key = message.slice(1 + tag.length);
    const isTagged = tag === this.tags[0];
    if (!this.prefixes.some((prefix) => key.startsWith(prefix)) || (isTagged && letter === 'v')) return;
    const isOwn = isTagged || (letter === 'u' && Date.now() - (this.writing.get(key) ?? 0) < OWN_WRITE_MS);
    this.writing.delete(key);
    remember(this.moved, key, (isOwn || letter === 'p') && this.moved.get(key) !== false);
  }

  /** Call for each key that is invalidated. */
  isFalse(key: Bytes): boolean {
    const isMove = this.moved.get(key) === true;
    this.moved.delete(key);
    return isMove;
  }
}

function remember<T>(map: Map<Bytes, T>, key: Bytes, value: T): void {
  map.delete(key);
  map.set(key, value);
  if (map.size > MAX_NOTED_KEYS) map.delete(map.keys().next().value as Bytes);
}
