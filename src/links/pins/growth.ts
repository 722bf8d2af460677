import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { type Backlog, KEY_BYTES } from '../backlog.js';
import type { Pin } from './table.js';

/** The engine looks again at a collection after this many words were added, since it may have become big. */
const MAX_ADDED_WORDS = 512;
/** It also does after this many writes of any kind, but at most once between two rounds of renewals. */
const WRITES_A_LOOK = 128;
/** Near `maxmemory` it also does after writes of this many bytes, however soon. */
const BYTES_A_LOOK = 256 * 1024;
/** About what Redis spends on a word of a collection beside its bytes. */
const WORD_BYTES = 32;
/** Beyond this size, a collection's further writes are taken to replace its entries and not to add to them. */
const MAX_REWRITTEN_BYTES = 2048;

/** What Growth needs of the pins whose keys it watches. */
interface Keeper {
  /** Has the engine look at the key again. */
  look(pin: Pin): void;
  /** Counts more bytes as waiting to be packed. */
  charge(pin: Pin, bytes: number): void;
  isStaying(pin: Pin): boolean;
}

/** Estimates what clients add to pinned keys, and has the engine look again at a key that may have become big. */
export class Growth {
  /** How many rounds of renewals have begun. */
  private round = 0;

  constructor(
    private readonly backlog: Backlog,
    private readonly keeper: Keeper,
  ) {}

  beginRound(): void {
    this.round++;
  }

  /**
   * A list or a sorted set can grow without end under one pin, by commands, transactions and scripts alike. So the engine
   * looks again at a key that is often written, and what goes into segments counts as waiting to be packed. While too
   * much does, the writer is treated as if it had no pin, and so waits for room, unless it `hasWaited`.
   */
  admitsWrite(pin: Pin, frame: Frame, hasWaited: boolean): boolean {
    if (pin.hasSegments) {
      if (this.backlog.isFull && !hasWaited) return false;
      this.backlog.noteGrowth(pin.db, pin.key, frame.end - frame.start);
    } else if (!pin.isBig) {
      this.lookIfDue(pin, frame);
    }
    return true;
  }

  /** Notes that a command which may add data is passed on under a pin. */
  note(pin: Pin, frame: Frame, command: Command): void {
    // A string's new value takes the place of the old, and a collection's many writes mostly replace entries.
    const isString = command.unpacksTypes[0] === 'string' || command.runsScript;
    const bytes = frame.end - frame.start + (isString ? 0 : frame.count * WORD_BYTES);
    const added = !isString && pin.bytes < MAX_REWRITTEN_BYTES ? bytes : Math.max(bytes - pin.bytes, 0);
    if (this.keeper.isStaying(pin)) pin.size = Math.max(pin.size, KEY_BYTES + bytes);
    else this.keeper.charge(pin, added);
    if (command.rewrite?.finds !== 'field' && !command.rewrite?.segmented) return;
    pin.added += frame.count;
    if (pin.added > MAX_ADDED_WORDS && !pin.pending) this.keeper.look(pin);
  }

  /** Counts a write to a plain key. Near `maxmemory` a pipeline could fill Redis before a look is over, so it waits. */
  private lookIfDue(pin: Pin, frame: Frame): void {
    const hasGrown = pin.writtenBytes > BYTES_A_LOOK;
    const isOftenWritten = ++pin.writes > WRITES_A_LOOK && pin.lookedInRound !== this.round;
    if ((hasGrown || isOftenWritten) && !pin.pending) {
      [pin.writes, pin.lookedInRound] = [0, this.round];
      this.keeper.look(pin);
    }
    if (hasGrown) [pin.writtenBytes, pin.awaitedLook] = [0, pin.pending];
    else if (this.backlog.isTight) pin.writtenBytes += frame.end - frame.start;
  }
}
