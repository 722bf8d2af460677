// A direct client runs commands on keys in Redis itself. It would find packed keys missing, and its writes would hide
// them. So a new namespace waits until there is none, and those that come later are reported.
import CRC32 from 'crc-32';
import type { Logger } from 'pino';
import { bufferOf } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import { formatCount } from '../common/format.js';
import { Glob } from '../common/glob.js';
import type { KnownClient } from '../config/values.js';
import type { Server } from '../upstream/server.js';
import type { Primary, Topology } from '../upstream/topology.js';
import { type Connection, isForeign, isOnKeys, listConnections, watchConnections } from './client-list.js';
import type { DirectReport, View } from './heartbeat.js';
import { readReplication } from './replication.js';

/** A connection counts for this long after its last command on keys, so a forgotten redis-cli does not count for ever. */
const CONNECTED_MS = 600_000;
/** One that had closed when it was seen counts for this long. In the second half, the search for it goes on. */
const CLOSED_MS = 20_000;
const MAX_NAMED = 5;
const MAX_FIELD_LENGTH = 100;
const SHOWN_FIELDS = ['addr', 'name', 'user', 'lib-name'];

interface Sighting {
  connection: Connection;
  /** When it last ran a command on keys, as far as is known. */
  at: number;
}

/** The words that the log, `status`, the page and `compact` all use. Undefined if there is no direct client. */
export function describeDirectClients({ count, named }: DirectReport): string | undefined {
  if (count === 0) return undefined;
  const list = [...named, ...(count > named.length ? [`and ${formatCount(count - named.length)} more`] : [])];
  const [subject, object, keeps] =
    count === 1
      ? ['A client runs', 'it', 'it keeps']
      : [`${formatCount(count)} clients run`, 'them', 'they keep'];
  return `${subject} commands on keys past the proxy: ${list.join('; ')}. Move ${object} to the proxy, or list ${object} in knownClients if ${keeps} to keys that are never packed.`;
}

export function describeHold(report: DirectReport): string {
  return `Packing has not begun. ${describeDirectClients(report) ?? 'Shardlet is looking for clients that bypass the proxy.'}`;
}

export const BLINDNESS =
  'Redis denies CLIENT LIST, so Shardlet cannot see clients that bypass the proxy. Make sure that there is none, and then set knownClients to ["*"].';

function matches(known: KnownClient, connection: Connection): boolean {
  return Object.entries(known).every(([field, pattern]) => {
    const value = connection[field];
    return value !== undefined && new Glob(pattern).matches(bufferOf(value), 0, value.length);
  });
}

/** A client chooses its own name, so that is cut short, and cannot act on a terminal. */
function describe(connection: Connection): string {
  return SHOWN_FIELDS.flatMap((field) => {
    const value = connection[field]?.slice(0, MAX_FIELD_LENGTH).replace(/[^!-~]/g, '?');
    return value ? `${field}=${value}` : [];
  }).join(' ');
}

/** The direct clients that one member knows of. */
export class DirectClients {
  /** The setting `knownClients`. */
  known: KnownClient[] = [];
  /** What it has seen itself, as of the last look. Only this goes to the others, or a report could echo for ever. */
  seen: DirectReport = { count: 0, named: [] };
  /** How many connections the last look had to read. */
  connectionsRead = 0;

  /** By the name of a server, and then by connection. */
  private sightings = new Map<string, Map<string, Sighting>>();
  private isBlind = false;

  constructor(
    private readonly topology: Topology,
    private readonly roster: { memberId: string; others(): View['others'] },
    private readonly log: Logger,
  ) {}

  /** What it has seen, or else what another member has. A client that is seldom active shows to one and not to the next. */
  get report(): DirectReport {
    return (this.seen.count === 0 && this.witnesses[0]?.direct) || this.seen;
  }

  get areAllKnown(): boolean {
    return this.known.some((known) => Object.keys(known).length === 0);
  }

  /** Reads the primaries' lists of clients. */
  async look(): Promise<void> {
    await this.lookAt(this.areAllKnown ? [] : this.topology.primaries);
    this.sumUp();
  }

  /**
   * As look(), with the replicas too. If the lists show nobody, it watches every server for a moment. That slows Redis,
   * so once a client has been found only one member goes on with it. Returns false if it has left that to another.
   */
  async search(): Promise<boolean> {
    if (this.areAllKnown) return this.look().then(() => true);
    const isOwnTurn = this.witnesses.every(({ id }) => this.seen.count > 0 && this.roster.memberId < id);
    const replicas = (await Promise.all(this.topology.primaries.map((one) => this.replicasOf(one)))).flat();
    try {
      const servers = [...this.topology.primaries, ...replicas];
      await this.lookAt(servers);
      const isFound = this.unknown().some(
        ({ connection, at }) => connection.id || Date.now() - at < CLOSED_MS / 2,
      );
      if (isOwnTurn && !isFound && !this.isBlind)
        await Promise.all(servers.map((server) => this.watch(server)));
      this.sumUp();
      return isOwnTurn;
    } finally {
      for (const replica of replicas) replica.close();
    }
  }

  forget(): void {
    this.sightings.clear();
    this.isBlind = false;
    this.sumUp();
  }

  private get settings(): number {
    return CRC32.str(JSON.stringify(this.known));
  }

  /** The other members that see a direct client, and that take the same clients for known as this one. */
  private get witnesses(): View['others'] {
    const { settings } = this;
    return this.roster.others().filter(({ direct }) => direct?.count && direct.settings === settings);
  }

  private async lookAt(servers: readonly Primary[]): Promise<void> {
    const lists = await Promise.all(servers.map(listConnections));
    this.isBlind = lists.includes(undefined);
    this.connectionsRead = lists.flat().length;
    this.sightings = new Map(servers.map(({ name }, at) => [name, this.sightingsIn(lists[at] ?? [], name)]));
  }

  private sightingsIn(list: Connection[], server: string): Map<string, Sighting> {
    const [now, earlier] = [Date.now(), this.sightings.get(server) ?? new Map<string, Sighting>()];
    const sightings = new Map(
      [...earlier].filter(([, { connection, at }]) => !connection.id && now - at < CLOSED_MS),
    );
    for (const connection of list.filter(isForeign)) {
      const { id = '', cmd = '', flags = '', idle } = connection;
      const lastCommandAt = flags.includes('b') ? now : now - Number(idle) * 1000;
      // The list has only the last command, and a pool may have sent PING since the last look.
      const at = isOnKeys(cmd) ? lastCommandAt : earlier.get(id)?.at;
      if (at !== undefined && now - at < CONNECTED_MS) sightings.set(id, { connection, at });
    }
    return sightings;
  }

  private async watch(server: Primary): Promise<void> {
    for (const seen of (await watchConnections(server, this.topology.credentials)).filter(isForeign)) {
      // A client that connects for each request has another port each time.
      const connection = seen.id ? seen : { ...seen, addr: seen.addr?.replace(/\d+$/, '*') };
      this.sightings.get(server.name)?.set(seen.id ?? describe(connection), { connection, at: Date.now() });
    }
  }

  /** Those that can be reached at the addresses that the primary has for them. The caller closes them. */
  private async replicasOf(primary: Primary): Promise<Server[]> {
    const { id, replicas } = await readReplication(primary.control);
    const reaching = replicas.map(async (endpoint) => {
      const server = this.topology.connect(endpoint);
      try {
        await server.reached();
        // From where the proxy is, the address may be that of another server.
        if ((await readReplication(server.control)).id === id) return [server];
      } catch (error) {
        this.log.debug({ problem: messageOf(error) }, "cannot look at a replica's clients");
      }
      server.close();
      return [];
    });
    return (await Promise.all(reaching)).flat();
  }

  private unknown(): (Sighting & { server: string })[] {
    return [...this.sightings].flatMap(([server, sightings]) =>
      [...sightings.values()]
        .filter(({ connection }) => !this.known.some((known) => matches(known, connection)))
        .map((sighting) => ({ ...sighting, server })),
    );
  }

  private sumUp(): void {
    const { clustered, primaries } = this.topology;
    const all = this.unknown().map(({ connection, server }) =>
      clustered || server !== primaries[0].name
        ? `${describe(connection)} on ${server}`
        : describe(connection),
    );
    this.seen = {
      count: all.length,
      named: all.sort().slice(0, MAX_NAMED),
      isBlind: this.isBlind || undefined,
      settings: this.settings,
    };
  }
}
