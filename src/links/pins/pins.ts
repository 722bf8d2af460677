import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Codings } from '../../engine/codings.js';
import type { Engine } from '../../engine/engine.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import type { Backlog } from '../backlog.js';
import { callPins, type Outcome, type PinRequest, type Purpose, Unstable } from './calls.js';
import { keyHash, Pin, PinTable } from './table.js';
import { startUsing, stopUsing, Ticket } from './ticket.js';

/** A generation lasts longer for each pin in it, so that heavy traffic does not keep packing and unpacking its keys. */
const [LEAST_GENERATION_MS, MAX_GENERATION_MS, MS_A_PIN] = [2000, 20_000, 0.5];
const MAX_PINS_A_GENERATION = 65_536;
const COOL_EVERY_MS = 2000;
/** The engine looks again at a hash or set after this many words were added, since it may have become big. */
const MAX_ADDED_WORDS = 512;
/** A key that has grown big can be cut into shards only once its plain pin is gone. Pins end by whole generations, so that is rationed. */
const EARLY_DROP_EVERY_MS = 250;
/** About what Redis spends on a key, and on a word of a collection, beside their bytes. */
const KEY_BYTES = 128;
const WORD_BYTES = 32;
/** Beyond this size, a collection's further writes are taken to replace its entries and not to add to them. */
const MAX_REWRITTEN_BYTES = 2048;

/** The pins that were taken or renewed in one stretch of time, and end together. */
class Generation extends Ticket {
  readonly pins: Pin[] = [];
  readonly startedAt = Date.now();
  /** What has been unpacked or written under it. */
  bytes = 0;
  isOver = false;

  isDue(now: number): boolean {
    const { length } = this.pins;
    const lastsMs = Math.min(LEAST_GENERATION_MS + length * MS_A_PIN, MAX_GENERATION_MS);
    return now - this.startedAt >= lastsMs || length >= MAX_PINS_A_GENERATION;
  }
}

/** A key and its namespace. */
export type Named = readonly [key: Bytes, namespace: Glob];

/**
 * Makes keys plain on one primary and keeps them so, while Redis runs clients' own commands on them. A pin lasts for
 * two generations, and is renewed with no wait if it is used in the second. A key whose pin lapses joins the backlog.
 */
export class Pins {
  /** The generation before and the current one. A command that counts on any pin keeps both until its reply. */
  live: Generation[];
  private readonly table = new PinTable();
  /** The requests of this turn, which go together. */
  private orders: { request: PinRequest; pins: Pin[]; done: Promise<void> }[] = [];
  /** Tickets to give back once they have no user, each with the keys that go idle then. */
  private readonly ending = new Map<Ticket, Pin[]>();
  private releasing: Promise<void> | undefined;
  /** Pins of the earlier generation that were used since the last tick. */
  private readonly renewals: Pin[] = [];
  private cooledAt = 0;
  private lastId = 0;
  private droppedAt = 0;
  private wantsDrop = false;
  private seen: { era: number; clusterEpoch?: string } = { era: 0 };

  constructor(
    private readonly engine: Engine,
    private readonly codings: Codings,
    private readonly backlog: Backlog,
  ) {
    this.live = [this.begin(), this.begin()];
    engine.pinEra = 0;
  }

  /** The pin on a word of a frame, if it has one. With a `namespace`, a miss counts as `uses`, and a hot key gets a pin soon. */
  find(db: number, { buffer, bounds }: Frame, index: number, namespace?: Glob, uses = 1): Pin | undefined {
    const start = bounds[2 * index];
    const end = bounds[2 * index + 1];
    const hash = keyHash(db, buffer, start, end);
    this.backlog.usage?.note(db, buffer, start, end);
    const pin = this.table.find(hash, db, buffer, start, end);
    if (!pin && namespace && this.table.warm(hash, uses) && !this.backlog.isUrgent)
      this.take(db, [buffer.toString('latin1', start, end), namespace], 'read', false);
    if (!pin?.ticket) return undefined;
    if (pin.ticket !== this.live[1] && !pin.isUsed) {
      pin.isUsed = true;
      this.renewals.push(pin);
    }
    return pin;
  }

  /** Notes that a command which may add data is passed on under a pin. */
  noteGrowth(pin: Pin, frame: Frame, command: Command): void {
    // A string's new value takes the place of the old, and a collection's many writes mostly replace entries.
    const isString = command.unpacksTypes[0] === 'string' || command.runsScript;
    const bytes = frame.end - frame.start + (isString ? 0 : frame.count * WORD_BYTES);
    const added = !isString && pin.bytes < MAX_REWRITTEN_BYTES ? bytes : Math.max(bytes - pin.bytes, 0);
    this.charge(pin, added);
    if (command.rewrite?.finds !== 'field') return;
    pin.added += frame.count;
    if (pin.added > MAX_ADDED_WORDS && !pin.pending) this.order(pin, 'small', false);
  }

  /** Asks for a pin on a key, unless it has one or one is on its way. Wait for `pending`, then see `failure`. */
  take(db: number, [key, namespace]: Named, mode: 'small' | 'read' | 'big', writes: boolean): Pin {
    const bytes = bufferOf(key);
    const hash = keyHash(db, bytes, 0, bytes.length);
    const pin =
      this.table.find(hash, db, bytes, 0, bytes.length) ?? this.table.add(new Pin(db, key, hash, namespace));
    if (pin.ticket !== this.live[1] && !pin.pending) this.order(pin, mode, writes);
    return pin;
  }

  /** Does the work of Gate.hold(), for keys and databases that do not repeat. The ticket has one user, the caller. */
  async hold(
    keys: Named[],
    dbs: number[],
    types: readonly string[] | 'watch' | 'nothing',
    purpose?: Purpose,
  ): Promise<Ticket> {
    const ticket = new Ticket(++this.lastId, this.engine.view.session);
    const idle = dbs.flatMap((db) => keys.map(([key, namespace]) => new Pin(db, key, 0, namespace)));
    let failure: Error | undefined;
    startUsing([ticket]);
    this.ending.set(ticket, idle);
    const calls = dbs.flatMap((db) =>
      [...new Set(keys.map(([, namespace]) => namespace))].map((namespace) => {
        const how =
          typeof types === 'string'
            ? { mode: 'watch' as const, neverWrites: types === 'nothing' }
            : { mode: 'hold' as const, types, purpose };
        const named = keys.flatMap(([key, its]) => (its === namespace ? [key] : []));
        return callPins(
          this.engine,
          this.codings,
          { ticket, db, namespace, writes: purpose?.mayFail === true && purpose.writes, ...how },
          named,
          (index, outcome) => {
            if (outcome instanceof Error) failure = outcome;
            else this.recheck(db, named[index]);
          },
        );
      }),
    );
    await Promise.all(calls);
    if (this.engine.view.session !== ticket.session) failure = new Unstable();
    if (!failure) return ticket;
    stopUsing([ticket]);
    throw failure;
  }

  /** Ends both generations, which leaves only holds. Resolves once the engine has back every ticket that is not in use. */
  private async drop(): Promise<void> {
    this.droppedAt = Date.now();
    this.wantsDrop = false;
    this.rotate();
    this.rotate();
    await this.releasing;
    await this.release();
  }

  /**
   * As drop(), for someone who is about to pack. It also waits for the pins that are on their way, and forgets which
   * keys were about to become hot, as either would leave a key pinned.
   */
  async dropForPacking(): Promise<void> {
    const calls = new Set(this.live.flatMap(({ pins }) => pins.map(({ pending }) => pending)));
    this.table.cool();
    await Promise.all([this.drop(), ...calls]);
    await this.releasing;
    await this.release();
  }

  /** Call often. It ends generations, and gives back the tickets that are no longer used. */
  tick(): void {
    const [earlier, current] = this.live;
    const now = Date.now();
    if (this.wantsDrop && now - this.droppedAt >= EARLY_DROP_EVERY_MS) void this.drop();
    if (now - this.cooledAt >= COOL_EVERY_MS) {
      this.cooledAt = now;
      this.table.cool();
    }
    // Renewals are gathered until this tick, since a call for each would cost Redis more than the commands do.
    for (const pin of this.renewals.splice(0)) {
      pin.isUsed = false;
      // A Cluster's slot may have been elsewhere for a while, so there the key is looked at again.
      if (pin.ticket === earlier && !pin.pending)
        this.order(pin, pin.isBig || this.engine.clustered ? 'small' : 'renew', false);
    }
    // A generation does not end while a command waits for a pin in it, or that pin would have lapsed when it came.
    const isQuiet = !earlier.pins.some(({ pending, ticket }) => pending && !ticket);
    const { generationBytes, pinnedBytes, isTight } = this.backlog;
    // A generation that has unpacked much ends early. With room to spare, its keys first get time to show that they are busy.
    const mayEndEarly = isTight || now - current.startedAt >= LEAST_GENERATION_MS;
    const isHeavy = current.bytes > generationBytes || pinnedBytes > 2 * generationBytes;
    if ((current.isDue(now) || (isHeavy && mayEndEarly)) && isQuiet) this.rotate();
    void this.release();
  }

  /** Call after each heartbeat. Drops the pins if the roster has lost them or asks for them, or a Cluster's slots have moved. */
  noteView(): void {
    const { engine, seen } = this;
    const { session, pinEra: era, clusterEpoch } = engine.view;
    if (session === this.live[1].session && era === seen.era && clusterEpoch === seen.clusterEpoch) return;
    this.seen = { era, clusterEpoch };
    void (era === seen.era ? this.drop() : this.dropForPacking()).then(() => {
      engine.pinEra = era;
      if (era !== seen.era) engine.sync().catch(() => {});
    });
  }

  private begin(): Generation {
    return new Generation(++this.lastId, this.engine.view.session);
  }

  private rotate(): void {
    const [earlier, current] = this.live;
    const lapsed = earlier.pins.filter((pin) => pin.ticket === earlier);
    for (const pin of lapsed) {
      pin.ticket = undefined;
      if (!pin.pending) this.table.delete(pin);
    }
    earlier.isOver = true;
    if (earlier.pins.length > 0) this.ending.set(earlier, lapsed);
    this.live = [current, this.begin()];
  }

  /** A hold may have unpacked a big collection. Its shared pin is then asked for again, so that it counts as plain. */
  private recheck(db: number, key: Bytes): void {
    const bytes = bufferOf(key);
    const pin = this.table.find(keyHash(db, bytes, 0, bytes.length), db, bytes, 0, bytes.length);
    if (pin?.isBig && !pin.pending) this.order(pin, 'small', false);
  }

  private order(pin: Pin, mode: PinRequest['mode'], writes: boolean): void {
    const { db, namespace } = pin;
    const [earlier, ticket] = this.live;
    let order = this.orders.find(
      ({ request: one }) =>
        one.ticket === ticket &&
        one.db === db &&
        one.namespace === namespace &&
        one.mode === mode &&
        one.writes === writes,
    );
    if (!order) {
      const request = { ticket, db, mode, namespace, writes };
      const pins: Pin[] = [];
      // A renewal counts on the earlier pin until the engine has it.
      const needed = [earlier, ticket];
      startUsing(needed);
      const done = new Promise(setImmediate).then(async () => {
        this.orders = this.orders.filter((other) => other.pins !== pins);
        const keys = pins.map(({ key }) => key);
        await callPins(this.engine, this.codings, request, keys, (index, outcome, unpackedBytes = 0) =>
          this.settle(pins[index], ticket, outcome, unpackedBytes),
        );
        stopUsing(needed);
      });
      order = { request, pins, done };
      this.orders.push(order);
    }
    order.pins.push(pin);
    ticket.pins.push(pin);
    pin.pending = order.done;
    pin.failure = undefined;
    pin.added = 0;
  }

  private charge(pin: Pin, bytes: number): void {
    pin.bytes += bytes;
    this.backlog.pinnedBytes += bytes;
    if (bytes > 0) this.live[1].bytes += bytes;
  }

  private settle(pin: Pin, generation: Generation, outcome: Outcome, unpackedBytes: number): void {
    pin.pending = undefined;
    this.charge(pin, unpackedBytes);
    if (outcome instanceof Error) {
      pin.failure = outcome;
    } else if (!generation.isOver) {
      this.wantsDrop ||= outcome === 'big' && pin.ticket !== undefined && !pin.isBig;
      // A key that stays busy cannot be packed, so it stops counting as a part of the backlog.
      this.charge(pin, !pin.ticket ? KEY_BYTES : pin.ticket === generation ? 0 : -pin.bytes);
      pin.ticket = generation;
      pin.isBig = outcome === 'big';
    } else {
      this.ending.get(generation)?.push(pin);
    }
    if (!pin.ticket) this.table.delete(pin);
  }

  private release(): Promise<void> | undefined {
    const unused = this.releasing ? [] : [...this.ending].filter(([ticket]) => ticket.users === 0);
    if (unused.length === 0) return this.releasing;
    this.releasing = this.engine
      .release(unused.map(([{ id }]) => id))
      .then(() => {
        const now = Date.now();
        for (const [ticket, pins] of unused) {
          this.ending.delete(ticket);
          for (const pin of pins) {
            const { bytes } = pin;
            this.charge(pin, -bytes);
            this.backlog.add(pin.db, pin.key, Math.max(bytes, KEY_BYTES), now);
          }
        }
      })
      // They are tried again at the next tick.
      .catch(() => {})
      .finally(() => {
        this.releasing = undefined;
      });
    return this.releasing;
  }
}
