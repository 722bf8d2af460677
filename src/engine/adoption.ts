import type { Logger } from 'pino';
import type { Bytes } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';

/**
 * A namespace packs only once every member says that it knows it. To have heard of it is not enough: a command that
 * was routed before, with no pin, may still be on its way or blocked. So a member first adopts the namespace.
 */
export class Adoption {
  /** The namespaces that the heartbeats confirm. */
  known: Bytes[] = [];
  /** The latest attempt. It never rejects. */
  attempt: Promise<void> = Promise.resolve();
  private isDue = false;

  constructor(
    /** Resolves when no command that was routed on older knowledge can meet a packed key. */
    private readonly settleCommands: () => Promise<void>,
    private readonly log: Logger,
  ) {}

  /** Call after each heartbeat, with the served patterns. */
  update(
    patterns: Bytes[],
    { haveChanged, hasRejoined }: { haveChanged: boolean; hasRejoined: boolean },
  ): void {
    // A member that has rejoined has lost its pins, while commands that counted on them may be under way.
    if (hasRejoined) this.known = [];
    else if (haveChanged) this.known = this.known.filter((pattern) => patterns.includes(pattern));
    if (!(this.isDue || haveChanged || hasRejoined)) return;
    this.isDue = false;
    const attempt = this.settleCommands().then(
      () => {
        if (this.attempt === attempt) this.known = patterns;
      },
      (error) => {
        this.log.debug({ problem: messageOf(error) }, 'packing waits until blocked keys can be pinned');
        this.isDue = true;
      },
    );
    this.attempt = attempt;
  }
}
