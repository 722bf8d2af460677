import type { Logger } from 'pino';
import { type Bytes, textOfBytes } from '../common/bytes.js';
import { Glob } from '../common/glob.js';
import type { Engine } from './engine.js';
import { rivalOf } from './overlaps.js';

type Viewer = Pick<Engine, 'view' | 'hasRejoined'>;

/** The namespaces that a member serves. They come from the rosters, whatever its own config says. */
export class ServedNamespaces {
  /** Every namespace that has packed data or that some member wants, sorted. It is replaced when it changes. */
  list: Glob[] = [];
  /** The patterns of this member's own config. */
  wanted: Bytes[] = [];
  /** Two proxies can add overlapping patterns at the same moment. Neither has packed, and this member bars both. */
  conflicting: Bytes[] = [];

  /** Namespaces that were added while this member was off a roster. */
  private newcomers: Glob[] = [];
  private hasServed = false;

  constructor(private readonly log: Logger) {}

  /**
   * Whether there is a namespace, or has been one. The list of those served is empty for a moment while members
   * rejoin, and after the last eject a client may still have a cursor that only the engine understands.
   */
  get hasAny(): boolean {
    return this.hasServed || this.wanted.length > 0;
  }

  /** The wanted patterns that it may ask for. One that overlaps a served namespace could hide that one's data. */
  get askedFor(): Bytes[] {
    return this.wanted.filter((pattern) => this.has(pattern) || !rivalOf(pattern, this.list));
  }

  /**
   * Whether an overlapping namespace has taken a pattern's place while this member was away. A slow node's view, or
   * the member's last reading of the registry, may still have the old pattern.
   */
  hasGivenWay(pattern: Bytes): boolean {
    return this.newcomers.length > 0 && rivalOf(pattern, this.newcomers) !== undefined;
  }

  /** Takes the views of all primaries, of which `latest` has just come. Returns whether the list has changed. */
  update(latest: Viewer, all: Viewer[]): boolean {
    const told = [...new Set(all.flatMap(({ view }) => view.served))].sort();
    this.newcomers = this.newcomers.filter(({ pattern }) => told.includes(pattern));
    for (const pattern of latest.hasRejoined ? latest.view.served : [])
      if (!this.hasGivenWay(pattern) && !this.has(pattern)) this.newcomers.push(new Glob(pattern));
    const patterns = told.filter((pattern) => !this.hasGivenWay(pattern));
    this.hasServed ||= patterns.length > 0;
    const isSame = patterns.length === this.list.length && patterns.every((pattern) => this.has(pattern));
    if (isSame) return false;
    this.list = patterns.map((pattern) => new Glob(pattern));
    this.conflicting = patterns.filter((pattern) => rivalOf(pattern, this.list));
    const { askedFor } = this;
    const displaced = this.wanted.filter((pattern) => !askedFor.includes(pattern));
    this.report(this.conflicting, 'namespaces overlap, so neither is packed');
    this.report(displaced, 'namespaces overlap one that is in use, and are not served');
    return true;
  }

  private has(pattern: Bytes): boolean {
    return this.list.some((one) => one.pattern === pattern);
  }

  private report(patterns: Bytes[], message: string): void {
    if (patterns.length > 0) this.log.error({ patterns: patterns.map(textOfBytes) }, message);
  }
}
