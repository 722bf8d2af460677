// A proxy that has stalled is dropped from the roster, but commands that it sent may still reach Redis. They can do so
// only on its links, so the other members find those by name in CLIENT LIST, and close them before its pins go.
import type { Redis } from 'ioredis';
import type { Bytes } from '../common/bytes.js';
import { LEASE_MS } from '../format/names.js';
import { OWN_NAME } from '../upstream/server.js';
import { isDenied } from './errors.js';

/** A link carries clients' commands. The connection for heartbeats has a mark of its own, and is never closed. */
const LINK_MARK = `${OWN_NAME}:`;
const CONTROL_MARK = `${OWN_NAME}.`;
const ANY_MARK = /((?:^| name=)\S*)~shardlet[:.][\w-]{8}(?= |$)/g;
const ANY_OWN_NAME = /^~shardlet$|~shardlet[:.][\w-]{8}$/;
const LINK = /^id=(\d+) .*? name=\S*~shardlet:([\w-]{8}) /gm;

/** The members that have links to Redis, and whose commands could therefore still run. */
export type Roll = 'denied' | string[];

/** A link's name that shows whose it is, even once the member has stalled and the roster has forgotten it. */
export function markedName(memberId: string, name: Bytes = ''): Bytes {
  return name + LINK_MARK + memberId;
}

/** A connection's name, or lines of CLIENT LIST, as clients have set them. */
export function unmarked(text: Bytes): Bytes {
  return text.replace(ANY_MARK, '$1');
}

export function isOwnName(name: Bytes): boolean {
  return ANY_OWN_NAME.test(name);
}

/** Runs a subcommand of CLIENT. Undefined where that is denied. */
function askClient(control: Redis, ...words: string[]): Promise<unknown> {
  return control.call('CLIENT', ...words).catch((error) => {
    if (!isDenied(error)) throw error;
  });
}

/** Names each member, with the host that it connects from where Redis will tell. */
export async function describeMembers(control: Redis, members: string[]): Promise<string[]> {
  const lines = String(await askClient(control, 'LIST')).split('\n');
  return members.map((id) => {
    const address = / addr=(\S+):\d+ /.exec(lines.find((line) => line.includes(`${id} `)) ?? '')?.[1];
    return address ? `member ${id} on ${address}` : `member ${id}`;
  });
}

/** Finds the links of members that are not on one server's roster, and closes them after a lease's time. */
export class RollCall {
  private links: { id: string; member: string }[] = [];
  private absentSince = new Map<string, number>();
  private dueAt = 0;

  constructor(
    private readonly control: Redis,
    memberId: string,
  ) {
    const announce = (): void =>
      void control.call('HELLO', 2, 'SETNAME', CONTROL_MARK + memberId).catch(() => {});
    control.on('ready', announce);
    announce();
  }

  /** Undefined if the last roll is recent, since CLIENT LIST is slow with many clients. */
  async call(): Promise<Roll | undefined> {
    if (Date.now() < this.dueAt) return undefined;
    this.dueAt = Date.now() + LEASE_MS / 3;
    const list = await askClient(this.control, 'LIST');
    this.links = Array.from(String(list).matchAll(LINK), ([, id, member]) => ({ id, member }));
    return list === undefined ? 'denied' : [...new Set(this.links.map(({ member }) => member))];
  }

  /** Takes the members of the last roll that the roster does not have. Returns those whose links it has closed. */
  async fence(absent: string[]): Promise<string[]> {
    const now = Date.now();
    this.absentSince = new Map(absent.map((member) => [member, this.absentSince.get(member) ?? now]));
    const overdue = this.links.filter(
      ({ member }) => now - (this.absentSince.get(member) ?? now) >= LEASE_MS,
    );
    const closed = await Promise.all(overdue.map(({ id }) => askClient(this.control, 'KILL', 'ID', id)));
    return [...new Set(overdue.flatMap(({ member }, index) => (closed[index] ? [member] : [])))];
  }
}
