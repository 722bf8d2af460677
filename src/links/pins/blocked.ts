import type { Redis } from 'ioredis';
import { type Bytes, NO_BYTES } from '../../common/bytes.js';
import { isDenied } from '../../engine/errors.js';
import { isError, textOf } from '../../resp/replies.js';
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

  constructor(
    private readonly gate: Gate,
    private readonly control: Redis,
  ) {}

  /**
   * Has Redis end the command if it is still blocked, and calls `onCancelled` in place of its reply. Closing the link
   * would not do: Redis drops an element that it has popped and not yet written. Returns false if Redis denies this.
   */
  async cancel(link: Link, onCancelled: () => void): Promise<boolean> {
    const { slot } = this.byLink.get(link) ?? {};
    if (!slot || slot.hasLanded || !link.clientId) return true;
    slot.shaper = (reply) => {
      if (!isError(reply) || !textOf(reply).startsWith('UNBLOCKED')) return reply;
      onCancelled();
      return NO_BYTES;
    };
    return this.control.call('CLIENT', 'UNBLOCK', link.clientId, 'ERROR').then(
      () => true,
      (cause) => !isDenied(cause),
    );
  }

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
