import type { Bytes } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import type { Link } from '../link.js';
import type { ReplySlot } from '../reply-queue.js';
import type { Named, Pins } from './pins.js';

interface Blocked {
  slot: ReplySlot;
  keys: Bytes[];
  db: number;
}

/**
 * The commands that may be blocked on one primary, one to a link. They can outlast what was known when they
 * were routed, and a blocked move would take a destination that was packed meanwhile for a missing key.
 */
export class BlockedCommands {
  readonly byLink = new Map<Link, Blocked>();

  constructor(private readonly pins: Pins) {}

  /** Pins their keys anew, after a namespace was added or the roster was lost. */
  async pinAgain(namespaceOf: (key: Bytes) => Glob | undefined): Promise<void> {
    const pinning = [...this.byLink.values()].map(async ({ slot, keys, db }) => {
      const wanted = keys.flatMap((key): Named[] => {
        const namespace = namespaceOf(key);
        return namespace ? [[key, namespace]] : [];
      });
      if (slot.hasLanded || wanted.length === 0) return;
      const ticket = await this.pins.hold(wanted, [db], []);
      if (slot.hasLanded) ticket.users--;
      else slot.tickets = [...(slot.tickets ?? []), ticket];
    });
    await Promise.all(pinning);
  }
}
