import type { Glob } from '../../common/glob.js';
import { Unstable } from './calls.js';
import { NO_TICKETS, startUsing, stopUsing, type Ticket } from './ticket.js';

/**
 * What is known of a command's keys.
 * - `outside`: none is in a namespace.
 * - `plain`: each one that is in a namespace is pinned as a plain key.
 * - `big`: each is pinned, and at least one is a big collection, which only the engine can read.
 * - `none`: at least one has no pin. It may be packed, so only the engine may meet it.
 */
export type Cover = 'outside' | 'plain' | 'big' | 'none';

/** What a permit depends on, as it is at this moment. The gate provides it. */
export interface Conditions {
  readonly served: Glob[];
  readonly session: string;
  hasLease(now: number): boolean;
  isSplit(hashSlot: number): boolean;
}

/**
 * The gate's leave to send commands on some keys. A link takes no request without one, and keeps its pins until the
 * reply. The permits of Gate.admit() are shared by all clients and good only until the next wait; keep() makes a copy
 * that lasts. Whoever has such a copy, or a permit from Gate.hold(), calls release().
 */
export class Permit {
  private state: 'shared' | 'kept' | 'released' = 'shared';

  constructor(
    readonly cover: Cover,
    private tickets: readonly Ticket[],
    private readonly conditions: Conditions | undefined,
    private readonly served = conditions?.served,
    private readonly session = conditions?.session,
  ) {}

  /** The namespaces are still those that the keys were matched against, and the roster has not forgotten the pins. */
  get isCurrent(): boolean {
    const { conditions } = this;
    if (this.state === 'released') return false;
    return !conditions || (this.served === conditions.served && this.session === conditions.session);
  }

  /** Whether commands on keys of this hash slot may be sent now. Ask again after every wait. */
  isValid(hashSlot: number): boolean {
    const { conditions } = this;
    if (!conditions) return true;
    return this.isCurrent && conditions.hasLease(Date.now()) && !conditions.isSplit(hashSlot);
  }

  /** A copy whose pins stay until its release(). */
  keep(): Permit {
    const kept = new Permit(this.cover, this.tickets, this.conditions, this.served, this.session);
    kept.state = 'kept';
    startUsing(this.tickets);
    return kept;
  }

  /** Has a kept permit keep the pins of a later one too. The caller still releases that one. */
  include(later: Permit): void {
    if (this.state === 'kept') this.tickets = later.addTo(this.tickets);
  }

  /** It is safe to call this twice, or on a shared permit. */
  release(): void {
    if (this.state !== 'kept') return;
    this.state = 'released';
    stopUsing(this.tickets);
  }

  /**
   * Adds its tickets to those that a request has borrowed. The request calls stopUsing() on the result when it ends.
   * This throws if the permit has gone stale, so that a caller who forgets isValid() still sends nothing.
   */
  lend(borrowed: readonly Ticket[]): readonly Ticket[] {
    // The commands of a streak borrow the same tickets in one turn.
    if (borrowed === this.tickets && borrowed.length > 0) return borrowed;
    if (!this.isCurrent) throw new Unstable();
    return this.addTo(borrowed);
  }

  private addTo(others: readonly Ticket[]): readonly Ticket[] {
    const { tickets } = this;
    if (tickets.length === 0) return others;
    if (others.length > 0) return addLacking(others, tickets);
    startUsing(tickets);
    return tickets;
  }
}

function addLacking(present: readonly Ticket[], wanted: readonly Ticket[]): readonly Ticket[] {
  const lacking = wanted.filter((ticket) => !present.includes(ticket));
  startUsing(lacking);
  return [...present, ...lacking];
}

/** For commands that touch no key. Outside this folder, use Link.tell() or sendAlone(), whose types see to that. */
export const NO_KEYS = new Permit('outside', NO_TICKETS, undefined);
