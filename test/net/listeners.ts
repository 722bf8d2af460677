// Compares what clients are told without asking: keyspace events and invalidations.
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { type Exchange, nameOf } from '../support/differential/replies.js';
import { isError, type Value } from '../support/wire.js';
import { type Both, Connection, onBoth } from './connection.js';
import { Finding } from './finding.js';
import { keysIn, PROBE } from './keys.js';

/** Stands for the invalidation of all keys. */
const FLUSH = '(all keys)';

/** A finding shows this many of the events before the first that differs. */
const EVENTS_BEFORE = 4;

/** Reads until `isEnough`. A message that Redis has sent may still be on its way, on a Cluster or from the sweeper. */
async function listen(
  read: () => Promise<string[]>,
  isEnough: (heard: string[]) => boolean,
  patienceMs: number,
): Promise<string[]> {
  const heard = await read();
  for (let waited = 0; !isEnough(heard) && waited < patienceMs; waited += 25) {
    await sleep(25);
    heard.push(...(await read()));
  }
  return heard;
}

/** A subscriber to all keyspace events, on each side. */
export class Subscribers {
  private constructor(private readonly both: Both<Connection>) {}

  static async open(ports: Both<number>, protocol: 2 | 3): Promise<Subscribers> {
    const both = await onBoth(ports, (port) => Connection.open(port, protocol));
    await onBoth(both, (connection) => connection.subscribe('PSUBSCRIBE', '__key*@*__:*'));
    return new Subscribers(both);
  }

  /** Returns how many events were compared. `isOverdue` takes the events that the proxy may still owe from earlier. */
  async check(patienceMs: number, isOverdue: (event: string) => boolean): Promise<number> {
    const read = async (connection: Connection): Promise<string[]> =>
      (await connection.drain())
        .map(([, , channel, text]) => `${channel} ${text}`)
        .filter((event) => !event.includes(PROBE));
    const expected = await read(this.both.oracle);
    const isEnough = (heard: string[]): boolean => heard.length >= expected.length;
    const isCurrent = (event: string): boolean => expected.includes(event) || !isOverdue(event);
    const readCurrent = async (): Promise<string[]> => (await read(this.both.subject)).filter(isCurrent);
    const actual = await listen(readCurrent, isEnough, patienceMs);
    if (isDeepStrictEqual(inFixedOrder(actual), inFixedOrder(expected))) return expected.length;
    const keys = keysIn([...actual, ...expected].map((event) => event.replace(/^.*?__:/, '').split(' ')));
    const differsAt = actual.findIndex((event, at) => event !== expected[at]);
    const from = Math.max((differsAt < 0 ? actual.length : differsAt) - EVENTS_BEFORE, 0);
    const show = (events: string[]): string => JSON.stringify(events.slice(from));
    throw new Finding('events', `from event ${from}\nproxy: ${show(actual)}\nRedis: ${show(expected)}`, keys);
  }

  close(): void {
    this.both.subject.close();
    this.both.oracle.close();
  }
}

/** Redis finds an expired key at a moment of its own choosing, so those events have no place among the others. */
function inFixedOrder(events: string[]): string[] {
  const isExpiry = (event: string): boolean => /__:expired | expired$/.test(event);
  return [...events.filter((event) => !isExpiry(event)), ...events.filter(isExpiry).sort()];
}

/** The invalidations of one tracking client, on each side. */
export class Invalidations {
  /** Keys that the proxy has invalidated since the client last read them. It has no copy, and need not be told again. */
  private readonly uncached = new Set<string>();

  constructor(
    private readonly both: Both<Connection>,
    private readonly options: string[],
  ) {}

  private async read(connection: Connection): Promise<string[]> {
    const keysOf = (message: Value[]) => (message.at(-1) as string[] | null) ?? [FLUSH];
    return (await connection.drain()).flatMap(keysOf).filter((key) => !key.includes(PROBE));
  }

  /** The keys that these commands have surely put in the client's cache. */
  private cachedBy(exchanges: Exchange[], reads: Set<string>): string[] {
    const isOptional = this.options.some((word) => word.startsWith('OPT'));
    const isMarked = exchanges.some(({ command }) => nameOf(command) === 'CLIENT');
    // CLIENT CACHING holds for the next command.
    const optedIn = isMarked ? exchanges.slice(1, 2) : [];
    const optedOut = isMarked ? [] : exchanges;
    const tracked = !isOptional ? exchanges : this.options.includes('OPTIN') ? optedIn : optedOut;
    const hasRead = ({ command, expected }: Exchange): boolean =>
      reads.has(nameOf(command)) &&
      !/^(SORT|KEYS)/.test(nameOf(command)) &&
      !isError(expected) &&
      expected.value !== 'QUEUED';
    return keysIn(tracked.filter(hasRead).map(({ command }) => command.slice(0, 2)));
  }

  /** Call with the client's own commands before check(). Returns whether it was denied a SORT_RO, whose key goes untracked. */
  excuseDeniedSorts(own: Exchange[]): boolean {
    const sorts = own.filter(({ command }) => nameOf(command) === 'SORT_RO');
    // In a transaction the denial is in the reply to EXEC.
    const isDenied = ({ expected }: Exchange): boolean =>
      JSON.stringify(expected).includes('option of SORT denied');
    if (sorts.length === 0 || !own.some(isDenied)) return false;
    for (const { command } of sorts) this.uncached.add(String(command[1]));
    return true;
  }

  /**
   * Throws if the proxy has missed an invalidation. Returns how many were due, and the keys of those that were not.
   * `own` are the client's own commands in this step, and `reads` the names of all commands that only read.
   * `unchanged` are keys that Redis may have changed in this step where the proxy may not.
   */
  async check(
    own: Exchange[],
    reads: Set<string>,
    unchanged: string[],
    patienceMs: number,
  ): Promise<{ due: number; extra: string[] }> {
    const { uncached } = this;
    const due = await this.read(this.both.oracle);
    const mayGoUntold = (key: string): boolean =>
      unchanged.includes(key) || (uncached.has(key) && !this.options.includes('BCAST'));
    const missing = (heard: string[]) => due.filter((key) => !heard.includes(key) && !mayGoUntold(key));
    const isEnough = (heard: string[]): boolean => missing(heard).length === 0;
    const heard = await listen(() => this.read(this.both.subject), isEnough, patienceMs);
    if (!isEnough(heard)) {
      const detail = `tracking [${this.options}] was not told of ${JSON.stringify(missing(heard))}`;
      throw new Finding('missed invalidation', detail, missing(heard));
    }
    for (const key of this.cachedBy(own, reads)) uncached.delete(key);
    for (const key of heard) if (key !== FLUSH) uncached.add(key);
    return { due: due.length, extra: heard.filter((key) => !due.includes(key)) };
  }
}
