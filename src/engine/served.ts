import type { Logger } from 'pino';
import { type Bytes, textOfBytes } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import { Namespace, type Selection, selectionOf, spelledOut } from '../common/namespace.js';
import type { Engine } from './engine.js';
import type { Heartbeat } from './heartbeat.js';
import { namespacesFor, rivalOf, withoutOverlaps } from './overlaps.js';

type Viewer = Pick<Engine, 'view' | 'hasRejoined'>;

function patternsOf(globs: Glob[]): Bytes[] {
  return globs.map(({ pattern }) => pattern);
}

/** The namespaces that a member serves. They come from the rosters, whatever its own config says. */
export class ServedNamespaces {
  /** Every namespace that has packed data or that some member wants, sorted. It is replaced when it changes. */
  list: Namespace[] = [];
  /** Two proxies can add overlapping namespaces at the same moment. Neither has packed, and this member bars both. */
  conflicting: Bytes[] = [];

  private selection: Selection = selectionOf([]);
  /** The namespaces that its config needs: those that it asks for, and the new ones that wait for admit(). */
  private asked: Namespace[] = [];
  private waiting: Namespace[] = [];
  /** Namespaces that were added while this member was off a roster. */
  private newcomers: Namespace[] = [];
  private hasServed = false;

  constructor(private readonly log: Logger) {}

  /**
   * Whether there is a namespace, or has been one. The list of those served is empty for a moment while members
   * rejoin, and after the last eject a client may still have a cursor that only the engine understands.
   */
  get hasAny(): boolean {
    return this.hasServed || this.selection.included.length > 0;
  }

  get wanted(): Bytes[] {
    return patternsOf(this.asked);
  }

  get held(): Bytes[] {
    return patternsOf(this.waiting);
  }

  /** The wanted namespaces that it may ask for. One that overlaps a served namespace could hide that one's data. */
  get askedFor(): Bytes[] {
    return this.wanted.filter((pattern) => this.has(pattern) || !rivalOf(pattern, this.list));
  }

  /** What the roster needs to tell which keys of the wanted namespaces this member wants packed. */
  get filters(): Pick<Heartbeat, 'excluded' | 'wantedInPart' | 'included'> {
    const { included, excluded } = this.selection;
    const inPart = this.asked.filter(({ base }) => !included.some((glob) => glob.contains(base)));
    return {
      excluded: patternsOf(excluded),
      wantedInPart: patternsOf(inPart),
      included: inPart.length > 0 ? patternsOf(included) : [],
    };
  }

  /** Takes the entries of the setting `namespaces`. */
  select(entries: Bytes[]): void {
    this.selection = selectionOf(entries);
    this.plan();
  }

  /** Lets the member ask for the namespaces that are held. */
  admit(): void {
    this.asked.push(...this.waiting.splice(0));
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
      if (!this.hasGivenWay(pattern) && !this.has(pattern)) this.newcomers.push(new Namespace(pattern));
    const patterns = told.filter((pattern) => !this.hasGivenWay(pattern));
    this.hasServed ||= patterns.length > 0;
    const isSame = patterns.length === this.list.length && patterns.every((pattern) => this.has(pattern));
    if (isSame) return false;
    this.list = patterns.map((pattern) => new Namespace(pattern));
    this.conflicting = patterns.filter((pattern) => rivalOf(pattern, this.list));
    if (this.conflicting.length > 0) {
      const overlapping = this.conflicting.map((name) => textOfBytes(spelledOut(name)));
      this.log.error({ patterns: overlapping }, 'namespaces overlap, so neither is packed');
    }
    this.plan();
    return true;
  }

  /**
   * What it has asked for counts as in use, so a restart of Redis changes and holds nothing. No member asks for served
   * namespaces that overlap. So those that are not registered go, and the members then plan around what is left.
   */
  private plan(): void {
    const inUse = withoutOverlaps([...this.list, ...this.asked]);
    const needed = namespacesFor(this.selection, inUse);
    this.asked = needed.filter((one) => inUse.includes(one) && !this.conflicting.includes(one.pattern));
    this.waiting = needed.filter((one) => !inUse.includes(one) && this.conflicting.length === 0);
  }

  private has(pattern: Bytes): boolean {
    return this.list.some((one) => one.pattern === pattern);
  }
}
