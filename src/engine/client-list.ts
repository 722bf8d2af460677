// What CLIENT LIST and MONITOR show of the connections to one server.
import { type Bytes, bytesOfText } from '../common/bytes.js';
import type { Credentials } from '../config/address.js';
import { encodeCommand } from '../resp/values.js';
import { OWN_NAME } from '../upstream/server.js';
import type { Primary } from '../upstream/topology.js';
import { isDenied } from './errors.js';
import { isOwnName } from './roll-call.js';

/** The fields of a line of CLIENT LIST. Of a connection that only MONITOR has shown, few are known. */
export type Connection = Record<string, Bytes | undefined>;

/** MONITOR slows Redis down, so it ends after this long or after this much output. */
const MONITOR_MS = 2000;
const MONITOR_BYTES = 4 * 2 ** 20;

/**
 * The commands that are as right past the proxy as through it: those of logins, health checks, exporters, Pub/Sub,
 * replication and resharding. Any other counts as a command on keys, a module's too. NULL stands for none yet.
 */
const HARMLESS = new Set(
  `null auth hello ping echo select reset quit readonly readwrite asking wait waitaof
  acl client cluster command commandlog config debug function latency memory module object script slowlog
  info time role lastsave dbsize lolwut monitor save bgsave bgrewriteaof shutdown flushall flushdb swapdb
  subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe publish spublish pubsub
  sync psync replconf replicaof slaveof failover migrate restore-asking`.split(/\s+/),
);

/** A replica, a primary, and the ends of an atomic slot migration. They copy physical keys. */
const SERVER_FLAGS = /[SMIiEgo]/;
/** A Sentinel reconfigures a server in a transaction. */
const SENTINEL_NAME = /^sentinel-[0-9a-f]{8}-(cmd|pubsub)$/;

/** A line of MONITOR: the database, the address, the command and its arguments. Those of scripts have no address. */
const MONITORED = /^\+[\d.]+ \[(\d+) (\S+:\d+)\] "([^"]*)"(.*)$/gm;

export function isOnKeys(command: Bytes): boolean {
  return !HARMLESS.has(command.split('|')[0].toLowerCase());
}

/** Whether a connection is an application's or a person's, and not Shardlet's or another server's. */
export function isForeign({ name = '', flags = '' }: Connection): boolean {
  return !isOwnName(name) && !SERVER_FLAGS.test(flags) && !SENTINEL_NAME.test(name);
}

function connectionsIn(text: Bytes): Connection[] {
  return (text.match(/^id=.*/gm) ?? []).map((line) =>
    Object.fromEntries(line.split(' ').map((field) => field.split(/=(.*)/, 2))),
  );
}

/** Undefined where CLIENT LIST is denied. */
export async function listConnections({ control }: Primary): Promise<Connection[] | undefined> {
  try {
    return connectionsIn(((await control.callBuffer('CLIENT', 'LIST')) as Buffer).toString('latin1'));
  } catch (error) {
    if (!isDenied(error)) throw error;
    return undefined;
  }
}

/** The list and the start of MONITOR go in one write, so that no connection can come and go between the two. */
function monitor(server: Primary, credentials: Credentials | undefined): Promise<Bytes> {
  const auth = credentials
    ? ['AUTH', credentials.username || 'default', credentials.password].map(bytesOfText)
    : [];
  const commands = [['HELLO', '2', ...auth, 'SETNAME', OWN_NAME], ['CLIENT', 'LIST'], ['MONITOR']];
  const socket = server.dial().setEncoding('latin1').unref();
  const timer = setTimeout(() => socket.destroy(), MONITOR_MS);
  let text = '';
  socket.on('data', (chunk: string) => {
    text += chunk;
    if (text.length > MONITOR_BYTES) socket.destroy();
  });
  // Where Redis has no room for the connection, nothing is seen, as where it denies MONITOR.
  socket.on('error', () => {}).write(Buffer.concat(commands.map((words) => encodeCommand(words))));
  return new Promise((resolve) =>
    socket.once('close', () => {
      clearTimeout(timer);
      resolve(text);
    }),
  );
}

/**
 * Watches a server for a moment, and returns the connections that ran a command on keys. That shows a client which
 * connects for each request, or whose last command is mostly PING. Those that have closed again have no `id`.
 */
export async function watchConnections(server: Primary, credentials?: Credentials): Promise<Connection[]> {
  const text = await monitor(server, credentials);
  const listed = [...connectionsIn(text), ...((await listConnections(server)) ?? [])];
  const byAddress = new Map(listed.map((connection) => [connection.addr, connection]));
  const onKeys = new Set<Connection>();
  for (const [, db, addr, command, rest] of text.matchAll(MONITORED)) {
    const connection = byAddress.get(addr) ?? { addr, db };
    byAddress.set(addr, connection);
    if (isOnKeys(command)) onKeys.add(connection);
    else if (/^(client|hello)$/i.test(command))
      connection.name = /"setname" "(\S*)"/i.exec(rest)?.[1] ?? connection.name;
  }
  return [...onKeys];
}
