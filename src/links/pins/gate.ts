// The gate of the rule that Redis meets only pinned keys. A client's command that Redis ran on a packed key would find
// nothing there, and what it wrote would hide the value. So a link takes a command only with a permit from here.
import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { slotOf } from '../../format/slots.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { type Purpose, Unstable } from './calls.js';
import { type Conditions, type Cover, Permit } from './permit.js';
import type { Named, Pins } from './pins.js';
import type { Pin } from './table.js';
import { NO_TICKETS, stopUsing } from './ticket.js';

/** The keys of one command. */
export interface Keys {
  /** The indexes of the words that are keys. */
  readonly keys: readonly number[];
  /** The first key's namespace. */
  readonly namespace: Glob | undefined;
  /** At least one key is in a namespace. */
  readonly inNamespace: boolean;
  /** The keys' hash slot, or -1 if there is no key or no Cluster. */
  readonly slot: number;
}

export interface HoldRequest {
  /** They may repeat, and need not be in a namespace. */
  keys: readonly Bytes[];
  dbs: readonly number[];
  /**
   * The types of big collection to unpack. For `watch`, all but the largest collections are unpacked. With `nothing`,
   * even small keys stay packed, and the permit is good only for sending WATCH.
   */
  unpacks: readonly string[] | 'watch' | 'nothing';
  purpose?: Purpose;
}

/** The namespace of a word of a frame. This makes no string. */
export function namespaceAt(served: Glob[], { buffer, bounds }: Frame, index: number): Glob | undefined {
  const first = buffer[bounds[2 * index]];
  for (let at = 0; at < served.length; at++) {
    const glob = served[at];
    if (glob.firstByte >= 0 && glob.firstByte !== first) continue;
    if (glob.matches(buffer, bounds[2 * index], bounds[2 * index + 1])) return glob;
  }
  return undefined;
}

/** Gives out the permits for one primary. */
export class Gate implements Conditions {
  /** One permit for each cover serves all commands, until the generations of pins or the namespaces change. */
  private shared!: Record<Cover, Permit>;
  private sharedTickets = NO_TICKETS;
  private sharedNamespaces: Glob[] | undefined = undefined;
  /** The pin on the first key of the command that was last admitted. */
  private firstPin: Pin | undefined = undefined;

  constructor(
    private readonly member: Pick<Member, 'served' | 'namespaceOf'>,
    private readonly engine: Engine,
    private readonly pins: Pins,
  ) {}

  get served(): Glob[] {
    return this.member.served;
  }

  /** It changes whenever the roster has forgotten this proxy, and with that its pins. */
  get session(): string {
    return this.engine.view.session;
  }

  /** Until this time the roster is sure to remember this proxy. It is 0 while there is no lease. */
  get leaseEnd(): number {
    return this.engine.leaseUntil;
  }

  hasLease(now: number): boolean {
    return now <= this.engine.leaseUntil;
  }

  /** Sends a heartbeat, which renews the lease and brings the namespaces up to date. */
  renewLease(): Promise<void> {
    return this.engine.sync();
  }

  /** Call on any sign that Redis has restarted or lost the engine. No key is then sent before another heartbeat. */
  endLease(): void {
    this.engine.endLease();
  }

  /** Whether another primary has some of a slot's packed data, so that a missing key may not be missing. */
  isSplit(hashSlot: number): boolean {
    return hashSlot >= 0 && this.engine.view.splitSlots?.includes(hashSlot) === true;
  }

  /**
   * The permit for a command, by the pins that its keys have now. Undefined means that the lease must be renewed first.
   * With `warms`, a key that has no pin counts as used, and gets one once it is hot. With `writes`, the
   * keys count as written, which decides how long they stay plain. A write to a big list or sorted set is treated as
   * having no pin while too much waits to be packed, unless it `hasWaited` for room. This allocates nothing.
   */
  admit(
    db: number,
    frame: Frame,
    target: Keys,
    now: number,
    warms = false,
    writes = false,
    hasWaited = false,
  ): Permit | undefined {
    const { pins } = this;
    const { served } = this.member;
    if (!this.hasLease(now)) return undefined;
    if (this.sharedTickets !== pins.live || this.sharedNamespaces !== served) this.reissue();
    this.firstPin = undefined;
    if (!target.inNamespace) return this.shared.outside;
    if (this.isSplit(target.slot)) return this.shared.none;
    const { keys } = target;
    const { plain, big, none } = this.shared;
    let permit = plain;
    for (let at = 0; at < keys.length; at++) {
      const namespace = at === 0 ? target.namespace : namespaceAt(served, frame, keys[at]);
      if (!namespace) continue;
      const pin = pins.find(db, frame, keys[at], warms ? namespace : undefined, 1, writes, hasWaited);
      if (at === 0) this.firstPin = pin;
      if (!pin) permit = none;
      else if (pin.isBig && permit === plain) permit = big;
    }
    return permit;
  }

  /** Set if the command that was last admitted should not add to its first key before the engine has looked at that. */
  get awaitedLook(): Promise<void> | undefined {
    return this.firstPin?.awaitedLook;
  }

  /** Notes that the command which was last admitted is being passed on, and may add data to its first key. */
  noteGrowth(frame: Frame, command: Command): void {
    if (this.firstPin) this.pins.growth.note(this.firstPin, frame, command);
  }

  /**
   * Pins keys under a ticket of their own, for as long as the caller needs, and unpacks them in each database.
   * The caller releases the permit. This throws Unstable if another attempt may succeed.
   */
  async hold({ keys, dbs, unpacks, purpose }: HoldRequest): Promise<Permit> {
    const permit = await this.emptyPermit();
    // The engine looks once at which keys exist, so it would take a key that it has just unpacked for a missing one.
    const named = [...new Set(keys)].flatMap((key): Named[] => {
      const namespace = this.member.namespaceOf(key);
      return namespace ? [[key, namespace]] : [];
    });
    if (!permit.isCurrent) throw new Unstable();
    if (named.length === 0) return permit;
    if (this.engine.clustered && named.some(([key]) => this.isSplit(slotOf(bufferOf(key)))))
      throw new Unstable();
    const tickets = [await this.pins.hold(named, [...new Set(dbs)], unpacks, purpose)];
    permit.include(new Permit('plain', tickets, this));
    stopUsing(tickets);
    return permit;
  }

  /** A kept permit under a lease, to which others are added with include(). The caller releases it. */
  async emptyPermit(): Promise<Permit> {
    if (!this.hasLease(Date.now())) await this.renewLease();
    return new Permit('plain', NO_TICKETS, this).keep();
  }

  private reissue(): void {
    const { live } = this.pins;
    this.sharedTickets = live;
    this.sharedNamespaces = this.served;
    this.shared = {
      outside: new Permit('outside', NO_TICKETS, this),
      plain: new Permit('plain', live, this),
      big: new Permit('big', live, this),
      none: new Permit('none', NO_TICKETS, this),
    };
  }
}
