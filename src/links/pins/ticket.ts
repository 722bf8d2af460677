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
