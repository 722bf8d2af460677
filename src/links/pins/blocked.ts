import type { Bytes } from '../../common/bytes.js';
import type { Link } from '../link.js';
import type { ReplySlot } from '../reply-queue.js';
import type { Gate } from './gate.js';

interface Blocked {
  slot: ReplySlot;
  keys: Bytes[];
  db: number;
}

/**
 * The commands that may be blocked on one primary, one to a link. Such a command can outlast its permit. A BLMOVE that
 * woke up after its destination had been packed would take that for a missing key, and hide its elements.
 */
export class BlockedCommands {
  readonly byLink = new Map<Link, Blocked>();

  constructor(private readonly gate: Gate) {}

  /** Pins their keys anew, after a namespace was added or the roster was lost. */
  async pinAgain(): Promise<void> {
    const pinning = [...this.byLink.values()].map(async ({ slot, keys, db }) => {
      if (slot.hasLanded) return;
      const permit = await this.gate.hold({ keys, dbs: [db], unpacks: [] });
      try {
        if (!slot.hasLanded) slot.borrow(permit);
      } finally {
        permit.release();
      }
    });
    await Promise.all(pinning);
  }
}
