import type { Link } from '../../links/link.js';
import type { Node } from '../../links/node.js';

/** The links that may have carried a client's writes. Redis counts replicas for WAIT by the last write of each. */
export class UsedLinks {
  private readonly nodeByLink = new Map<Link, Node>();
  /** Primaries on which one of the links has closed, and taken its count with it. */
  private lostOn: WeakSet<Node> | undefined;

  note(link: Link, node: Node): void {
    if (this.nodeByLink.has(link)) return;
    this.dropClosed();
    this.nodeByLink.set(link, node);
  }

  /** Undefined if they no longer cover all of the client's writes to this primary. */
  on(node: Node): Link[] | undefined {
    this.dropClosed();
    if (this.lostOn?.has(node)) return undefined;
    return [...this.nodeByLink].flatMap(([link, its]) => (its === node ? [link] : []));
  }

  /** Call when this link has made a write that is later than all of the client's. */
  replaceWith(link: Link, node: Node): void {
    for (const [used, its] of this.nodeByLink) if (its === node) this.nodeByLink.delete(used);
    this.lostOn?.delete(node);
    this.nodeByLink.set(link, node);
  }

  private dropClosed(): void {
    for (const [link, node] of this.nodeByLink) {
      if (!link.retired) continue;
      this.nodeByLink.delete(link);
      // A link that never opened has carried nothing.
      if (link.isOpen) this.lostOn = (this.lostOn ?? new WeakSet()).add(node);
    }
  }
}
