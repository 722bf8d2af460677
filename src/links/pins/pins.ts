import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Codings } from '../../engine/codings.js';
import type { Engine } from '../../engine/engine.js';
import type { Frame } from '../../resp/frame.js';
import { type Backlog, KEY_BYTES } from '../backlog.js';
import { callPins, type Outcome, type PinRequest, type Purpose, Unstable } from './calls.js';
import { Generation, LEAST_GENERATION_MS, LongGenerations } from './generations.js';
import { Growth } from './growth.js';
import { Returns } from './returns.js';
import { keyHash, Pin, PinTable } from './table.js';
import { startUsing, stopUsing, Ticket, TicketGroup } from './ticket.js';

/** Renewals are gathered for this long, or until there are this many, since a call for each would cost more than a command. */
const [RENEW_EVERY_MS, RENEWALS_A_CALL] = [1000, 256];
/** They also go this long before a generation ends, so that no busy key is without a pin in between. */
const RENEW_AHEAD_MS = 200;
const COOL_EVERY_MS = 2000;
/** A key that has grown big can be cut into shards only once its plain pin is gone. Pins end by whole generations, so that is rationed. */
const EARLY_DROP_EVERY_MS = 250;

/** A key and its namespace. */
export type Named = readonly [key: Bytes, namespace: Glob];

/**
 * Makes keys plain on one primary and keeps them so, while Redis runs clients' own commands on them. A pin lasts for
 * two short generations, and is renewed with no wait if it is used in the second. A key that has earned a stay by
 * coming back is renewed into long generations until that is over. A key whose pin lapses joins the backlog.
 */
export class Pins {
  /** Stands for every generation that has not ended. A command that counts on any pin keeps it until its reply. */
  live: [TicketGroup] = [new TicketGroup([])];
  readonly growth: Growth;
  /** The groups that were live before, and may still have users. */
  private groups: TicketGroup[] = [];
  private readonly generations = new Set<Generation>();
  private earlier: Generation;
  private current: Generation;
  private readonly long = new LongGenerations((termMs) => this.begin(termMs));
  private readonly returns: Returns;
  private readonly table = new PinTable();
  /** The requests of this turn, which go together. */
  private orders: { request: PinRequest; pins: Pin[]; done: Promise<void> }[] = [];
  /** Tickets to give back once they have no user, each with the keys that go idle then. */
  private readonly ending = new Map<Ticket, Pin[]>();
  private releasing: Promise<void> | undefined;
  /** Pins of the earlier generation that have been used, and pins of either short one that have earned a stay. */
  private readonly renewals: Pin[] = [];
  private renewedAt = 0;
  private cooledAt = 0;
  private lastId = 0;
  private droppedAt = 0;
  /** Keys that have become big under a plain pin. */
  private readonly grown = new Set<Pin>();
  private seen: { era: number; slots?: string } = { era: 0 };

  constructor(
    private readonly engine: Engine,
    private readonly codings: Codings,
    private readonly backlog: Backlog,
    /** Milliseconds that never run backwards. */
    private readonly clock: () => number = () => performance.now(),
  ) {
    this.earlier = this.begin();
    this.current = this.begin();
    this.returns = new Returns(backlog, clock());
    this.growth = new Growth(backlog, {
      look: (pin) => this.order(pin, 'small', false),
      charge: (pin, bytes) => this.charge(pin, bytes),
      isStaying: (pin) => this.isStaying(pin),
    });
    engine.pinEra = 0;
  }

  /** About how many keys are kept plain because they tend to come back. */
  get stayingKeys(): number {
    return this.long.size;
  }

  /**
   * The pin on a word of a frame, if it has one. With a `namespace`, a miss counts as `uses`, and a key gets a pin soon
   * if it is hot, or if the command `writes` and the key has come back.
   */
  find(
    db: number,
    frame: Frame,
    index: number,
    namespace?: Glob,
    uses = 1,
    writes = false,
    hasWaited = false,
  ): Pin | undefined {
    const { buffer, bounds } = frame;
    const start = bounds[2 * index];
    const end = bounds[2 * index + 1];
    const hash = keyHash(db, buffer, start, end);
    this.backlog.usage?.note(db, buffer, start, end);
    const pin = this.table.find(hash, db, buffer, start, end);
    if (!pin && namespace) {
      if (writes) this.returns.noteUnpinnedWrite(db, hash, namespace, buffer, start, end);
      if (this.table.warm(hash, uses) && !this.backlog.isUrgent)
        this.take(db, [buffer.toString('latin1', start, end), namespace], 'read', false);
    }
    if (!pin?.ticket || (writes && !this.growth.admitsWrite(pin, frame, hasWaited))) return undefined;
    const hasStay = writes && this.returns.noteWrite(pin, buffer, start, end);
    if ((pin.ticket === this.earlier || (hasStay && pin.ticket === this.current)) && !pin.isUsed) {
      pin.isUsed = true;
      this.renewals.push(pin);
    }
    return pin;
  }

  /** Asks for a pin on a key, unless it has one or one is on its way. Wait for `pending`, then see `failure`. */
  take(db: number, [key, namespace]: Named, mode: 'small' | 'read' | 'big', writes: boolean): Pin {
    const bytes = bufferOf(key);
    const hash = keyHash(db, bytes, 0, bytes.length);
    const pin =
      this.table.find(hash, db, bytes, 0, bytes.length) ?? this.table.add(new Pin(db, key, hash, namespace));
    const isSettled = pin.ticket === this.current || (this.isStaying(pin) && mode !== 'big');
    if (!isSettled && !pin.pending) this.order(pin, mode, writes);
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
    const idle = dbs.flatMap((db) =>
      keys.map(([key, namespace]) => new Pin(db, key, 0, namespace, KEY_BYTES)),
    );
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

  /** Ends all generations, which leaves only holds. Resolves once the engine has back every ticket that is not in use. */
  private async drop(): Promise<void> {
    this.grown.clear();
    this.returns.takeUnpinned();
    for (const generation of this.long.take(() => true)) this.end(generation);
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
    const calls = new Set([...this.generations].flatMap(({ pins }) => pins.map(({ pending }) => pending)));
    this.table.cool();
    await Promise.all([this.drop(), ...calls]);
    await this.releasing;
    await this.release();
  }

  /** Call often. It ends generations, and gives back the tickets that are no longer used. */
  tick(): void {
    const now = this.clock();
    this.returns.tick(now);
    if (this.grown.size > 0 && now - this.droppedAt >= EARLY_DROP_EVERY_MS) this.dropGrown(now);
    if (now - this.cooledAt >= COOL_EVERY_MS) {
      this.cooledAt = now;
      this.table.cool();
    }
    const { earlier, current } = this;
    // A generation does not end while a command waits for a pin in it, or that pin would have lapsed when it came.
    const isQuiet = !earlier.pins.some(({ pending, ticket }) => pending && !ticket);
    const { generationBytes, pinnedBytes, isTight, stayBytes } = this.backlog;
    // A generation that has unpacked much ends early. With room to spare, its keys first get time to show that they are busy.
    const mayEndEarly = isTight || now - current.startedAt >= LEAST_GENERATION_MS;
    const isHeavy = current.bytes > generationBytes || pinnedBytes > 2 * generationBytes;
    const isRenewalDue = now - this.renewedAt >= RENEW_EVERY_MS || this.renewals.length >= RENEWALS_A_CALL;
    if (isRenewalDue || isHeavy || current.isDue(now + RENEW_AHEAD_MS)) this.renewUsed(now);
    if ((current.isDue(now) || (isHeavy && mayEndEarly)) && isQuiet) this.rotate();
    // Stays are cut short only well beyond the point at which no more begin, or each would end the next.
    for (const generation of this.long.takeBeyond(2 * stayBytes)) this.end(generation);
    // One at a tick keeps Redis's share of the work short.
    const due = this.long.takeDue(now);
    if (due) this.endKeepingStays(due, now);
    void this.release();
  }

  /** Call after each heartbeat. Drops the pins if the roster has lost them or asks for them, or a Cluster's slots have moved. */
  noteView(): void {
    const { engine, seen } = this;
    const { session, pinEra: era, clusterEpoch } = engine.view;
    // A slot can leave with no new epoch, and its keys may be packed elsewhere before it comes back.
    const slots = engine.clustered ? `${clusterEpoch} ${engine.primary.slots}` : undefined;
    if (session === this.current.session && era === seen.era && slots === seen.slots) return;
    this.seen = { era, slots };
    void (era === seen.era ? this.drop() : this.dropForPacking()).then(() => {
      engine.pinEra = era;
      if (era !== seen.era) engine.sync().catch(() => {});
    });
  }

  private isStaying({ ticket }: Pin): boolean {
    return ticket !== undefined && ticket !== this.current && ticket !== this.earlier;
  }

  private begin(termMs?: number): Generation {
    const generation = new Generation(++this.lastId, this.engine.view.session, this.clock(), termMs);
    this.generations.add(generation);
    this.live[0].add(generation);
    return generation;
  }

  private end(generation: Generation): void {
    for (const pin of generation.pins) {
      if (pin.ticket !== generation) continue;
      pin.ticket = undefined;
      if (!pin.pending) this.table.delete(pin);
    }
    generation.isOver = true;
    this.generations.delete(generation);
    if (generation.pins.length > 0) this.ending.set(generation, generation.pins);
    this.groups.push(this.live[0]);
    this.live = [new TicketGroup([...this.generations])];
  }

  private endKeepingStays(generation: Generation, now: number): void {
    for (const pin of generation.pins) if (pin.ticket === generation) this.renew(pin, now);
    this.end(generation);
  }

  private rotate(): void {
    this.end(this.earlier);
    this.earlier = this.current;
    this.current = this.begin();
  }

  /** Ends every generation in which a key that has grown big may have a plain pin. */
  private dropGrown(now: number): void {
    this.droppedAt = now;
    const long = this.long.take(({ pins }) => pins.some((pin) => this.grown.has(pin)));
    this.grown.clear();
    for (const generation of long) this.endKeepingStays(generation, now);
    for (const pin of this.renewals) if (!this.isStaying(pin)) this.renew(pin, now);
    this.rotate();
    this.rotate();
  }

  private renewUsed(now: number): void {
    this.renewedAt = now;
    this.growth.beginRound();
    for (const pin of this.renewals.splice(0)) {
      pin.isUsed = false;
      if (!this.isStaying(pin)) this.renew(pin, now, pin.ticket === this.earlier ? this.current : undefined);
    }
    for (const { db, key, namespace, staysUntil } of this.returns.takeUnpinned())
      if (this.long.hasRoom(this.backlog.stayBytes) && !this.backlog.isUrgent) {
        const pin = this.take(db, [key, namespace], 'read', false);
        pin.staysUntil = staysUntil;
        this.renewals.push(pin);
      }
  }

  /** Renews a pin for the rest of its stay, or if it has none into the generation `otherwise`. */
  private renew(pin: Pin, now: number, otherwise?: Generation): void {
    // A renewal does not look at the key, so it is only for a pin that has not lapsed.
    if (!pin.ticket || pin.pending) return;
    const generation = this.long.admit(pin, now, this.backlog.stayBytes) ?? otherwise;
    if (generation) this.order(pin, pin.isBig ? 'small' : 'renew', false, generation);
  }

  /** A hold may have unpacked a big collection. Its shared pin is then asked for again, so that it counts as plain. */
  private recheck(db: number, key: Bytes): void {
    const bytes = bufferOf(key);
    const pin = this.table.find(keyHash(db, bytes, 0, bytes.length), db, bytes, 0, bytes.length);
    if (pin?.isBig && !pin.pending) this.order(pin, 'small', false);
  }

  private order(pin: Pin, mode: PinRequest['mode'], writes: boolean, ticket = this.current): void {
    const { db, namespace } = pin;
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
      const needed = this.live;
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
    if (mode !== 'renew') pin.added = 0;
  }

  private charge(pin: Pin, bytes: number): void {
    pin.bytes += bytes;
    this.backlog.pinnedBytes += bytes;
    pin.size = Math.max(pin.size, pin.bytes, KEY_BYTES);
    if (bytes > 0) this.current.bytes += bytes;
  }

  private settle(pin: Pin, generation: Generation, outcome: Outcome, unpackedBytes: number): void {
    pin.pending = undefined;
    pin.awaitedLook = undefined;
    if (outcome instanceof Error) pin.failure = outcome;
    else this.charge(pin, unpackedBytes);
    if (!(outcome instanceof Error) && !generation.isOver) {
      const isBig = outcome !== 'plain';
      pin.hasSegments = outcome === 'segmented';
      if (pin.hasSegments) this.backlog.noteGrowth(pin.db, pin.key, 0);
      if (isBig && !pin.isBig && (pin.ticket || generation.isLong)) this.grown.add(pin);
      // A key that stays busy cannot be packed, so it stops counting as a part of the backlog.
      const isRenewed = generation.isLong || (pin.ticket !== undefined && pin.ticket !== generation);
      this.charge(pin, isRenewed ? -pin.bytes : pin.ticket ? 0 : KEY_BYTES);
      // A look that finds the key as it was leaves its longer pin in force.
      if (!this.isStaying(pin) || isBig !== pin.isBig) pin.ticket = generation;
      pin.isBig = isBig;
    }
    if (!pin.ticket) this.table.delete(pin);
  }

  private release(): Promise<void> | undefined {
    this.groups = this.groups.filter((group) => !group.dissolve());
    const unused = this.releasing ? [] : [...this.ending].filter(([ticket]) => ticket.users === 0);
    if (unused.length === 0) return this.releasing;
    this.releasing = this.engine
      .release(unused.map(([{ id }]) => id))
      .then(() => {
        const now = Date.now();
        for (const [ticket, pins] of unused) {
          this.ending.delete(ticket);
          for (const pin of pins) {
            // It is pinned under another ticket, or it never was.
            if (pin.ticket || pin.size === 0) continue;
            this.charge(pin, -pin.bytes);
            this.backlog.add(pin.db, pin.key, pin.size, now);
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
