/** The engine's promise not to pack some keys. It is given back when nobody uses it. */
export class Ticket {
  /** Only the two functions below change this. */
  users = 0;

  constructor(
    readonly id: number,
    /** The roster's session in which it was given. */
    readonly session: string,
  ) {}
}

export const NO_TICKETS: readonly Ticket[] = [];

/** Keeps tickets from going back to the engine until stopUsing(). */
export function startUsing(tickets: readonly Ticket[]): void {
  for (let at = 0; at < tickets.length; at++) tickets[at].users++;
}

export function stopUsing(tickets: readonly Ticket[]): void {
  for (let at = 0; at < tickets.length; at++) tickets[at].users--;
}

/** Stands for several tickets, so that a command which may count on any of them has only one to keep. */
export class TicketGroup extends Ticket {
  constructor(private readonly members: Ticket[]) {
    super(0, '');
    startUsing(members);
  }

  add(ticket: Ticket): void {
    this.members.push(ticket);
    startUsing([ticket]);
  }

  /** Lets its tickets go, unless it has a user. Returns whether it did. Nobody may start to use it afterwards. */
  dissolve(): boolean {
    if (this.users === 0) stopUsing(this.members.splice(0));
    return this.users === 0;
  }
}
