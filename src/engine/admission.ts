import type { Logger } from 'pino';
import { textOfBytes } from '../common/bytes.js';
import { FreshRuns } from '../common/fresh-runs.js';
import { spelledOut } from '../common/namespace.js';
import { BLINDNESS, type DirectClients, describeDirectClients, describeHold } from './direct-clients.js';
import type { ServedNamespaces } from './served.js';

const REST_MS = { whileHeld: 1000, otherwise: 5000 };
/** CLIENT LIST takes Redis a few microseconds for each connection. All members together spend under 1% on it. */
const REST_A_CONNECTION_MS = 0.5;

/**
 * The gate of the rule that a namespace does not begin to pack beside a direct client. A member asks the roster only for
 * the namespaces that are in use already, and for those that this has admitted. Nothing takes an admission back, since
 * to stop packing could fill Redis.
 */
export class Admission {
  private readonly runs = new FreshRuns(() => this.run());
  private dueAt = 0;
  private logged = '';

  constructor(
    private readonly namespaces: ServedNamespaces,
    private readonly directClients: DirectClients,
    private readonly roster: { sync(): Promise<void>; size(): number },
    /** Unset for a tool, which gives its own error. */
    private readonly log: () => Logger | undefined,
  ) {}

  /** Admits the held namespaces if there is no direct client. */
  async attempt(): Promise<void> {
    if (this.namespaces.held.length > 0) await this.runs.next();
  }

  /** Call with each heartbeat of a proxy. It also makes the attempts that nobody waits for. */
  async beat(): Promise<void> {
    if (Date.now() >= this.dueAt) await this.runs.next();
  }

  private async run(): Promise<void> {
    const { namespaces, directClients } = this;
    this.dueAt = Number.POSITIVE_INFINITY;
    try {
      if (namespaces.held.length > 0) await this.search();
      else if (namespaces.list.length > 0) await directClients.look();
      else directClients.forget();
      this.report();
    } finally {
      const leastMs = REST_MS[namespaces.held.length > 0 ? 'whileHeld' : 'otherwise'];
      const shareMs = directClients.connectionsRead * this.roster.size() * REST_A_CONNECTION_MS;
      this.dueAt = Date.now() + Math.max(leastMs, shareMs);
    }
  }

  private async search(): Promise<void> {
    const isThorough = await this.directClients.search();
    // Another member may have added a namespace meanwhile, which the new ones must not overlap.
    await this.roster.sync();
    if (this.directClients.report.count > 0) return;
    // The member that it had left the watching to has stopped, or sees nobody any more.
    if (!isThorough) return this.search();
    this.namespaces.admit();
    await this.roster.sync();
  }

  private report(): void {
    const { report } = this.directClients;
    const { held } = this.namespaces;
    const found = held.length > 0 && report.count > 0 ? describeHold(report) : describeDirectClients(report);
    const text = found ?? (report.isBlind ? BLINDNESS : '');
    // A client that has only connected anew is no news.
    const gist = text.replace(/(addr=\S+:)\d+/g, '$1');
    if (gist === this.logged) return;
    this.logged = gist;
    const waiting = held.length > 0 ? held.map((name) => textOfBytes(spelledOut(name))) : undefined;
    if (text) this.log()?.warn({ namespaces: waiting }, text);
    else this.log()?.info('no client is seen to bypass the proxy any more');
  }
}
