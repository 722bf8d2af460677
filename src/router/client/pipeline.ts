// A command's place among those that its client has in flight.
import { evidenceOf } from '../../links/hits.js';
import type { Link } from '../../links/link.js';
import type { Ticket } from '../../links/pins/calls.js';
import type { ReplySlot } from '../../links/reply-queue.js';
import type { Request } from '../../links/segment.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from './client.js';
import type { Kind } from './order.js';

/** The slot of the command before, if this one may share it, or else a new one. */
export function slotFor(
  client: Client,
  frame: Frame,
  command: Command,
  requests: Request[],
  mayShare: boolean,
): ReplySlot {
  const { streak } = client;
  const evidence = evidenceOf(frame, command);
  if (
    mayShare &&
    streak.slot &&
    streak.slot.evidence === evidence &&
    streak.extend(frame, requests, client.silenced > 0)
  )
    return streak.slot;
  const slot = client.open(frame.buffer, frame.start, frame.end);
  slot.evidence = evidence;
  requests.push(slot);
  return slot;
}

/** The command, if its way depends on nothing but its name, its length and its one key's namespace. */
export function repeatable(client: Client, command: Command): Command | undefined {
  const isSimple =
    command.hasOneKey &&
    !command.isBlocking &&
    !command.special &&
    command.name !== 'move' &&
    client.silenced === 0 &&
    client.session.user.reach === 'full' &&
    client.verdicts.length === 0;
  return isSimple ? command : undefined;
}

/** Whether a command may go on this link now, without overtaking one of the client's own. */
export function admits(client: Client, link: Link, slot: number, kind: Kind): boolean {
  const { replies, order } = client;
  if (replies.bounced > 0) return false;
  return client.hub.clustered
    ? order.admitsInCluster(replies.inFlight > 0, link, slot, kind)
    : order.admits(replies.inFlight > 0, link, kind);
}

/** Keeps tickets until the slot's reply. */
export function hold(slot: ReplySlot, tickets: readonly Ticket[] | undefined): void {
  if (!tickets) return;
  slot.tickets = slot.tickets ? [...slot.tickets, ...tickets] : tickets;
  for (const ticket of tickets) ticket.users++;
}
