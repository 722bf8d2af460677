import type { Keyless } from '../../links/keyless.js';
import type { Link } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import { isError } from '../../resp/replies.js';

/** Lets Redis judge clients' passwords, one at a time, on a link that carries nothing else. */
export class PasswordChecker {
  private link: Link | undefined;
  private node: Node | undefined;
  private last: Promise<unknown> = Promise.resolve();

  constructor(private readonly nodes: { home: Node }) {}

  /** Redis's error for an AUTH command, or undefined if it is accepted. Rejects if Redis is out of reach. */
  check(auth: Keyless): Promise<Buffer | undefined> {
    // The link closes if the last user to pass is deleted, and a check has no effect to repeat.
    const verdict = this.last
      .then(() => this.ask(auth).catch(() => this.ask(auth)))
      .then((reply) => (isError(reply) ? reply : undefined));
    this.last = verdict.catch(() => {});
    return verdict;
  }

  private ask(auth: Keyless): Promise<Buffer> {
    if (!this.link || this.link.retired || this.node !== this.nodes.home) {
      this.link?.retire();
      this.node = this.nodes.home;
      this.link = this.node.open(undefined, [], { onClose: () => {} });
    }
    return this.link.tell(auth);
  }
}
