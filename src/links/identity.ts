import type { Bytes } from '../common/bytes.js';

/**
 * How much of Shardlet's work a user could do itself. A `full` user may do anything, and a `broad` one
 * all but some dangerous commands: the engine runs as them. For a `restricted` user, each command is
 * checked first and the engine runs as Shardlet.
 */
export type Reach = 'restricted' | 'broad' | 'full';

/** Credentials for upstream links, and the links that depend on them. */
export interface Identity {
  readonly name: Bytes;
  /** Unset for a default user that needs none. */
  readonly password: Bytes | undefined;
}

/** One set of an ACL user's permissions, in the words of ACL GETUSER. A command must be allowed by a single one. */
export interface Selector {
  commands: string;
  keys: Bytes;
  channels: string;
  /** Valkey 9.1 can confine a user to some databases. */
  databases: string;
}

/** A Redis user that clients are logged in as. */
export class User implements Identity {
  /** The last few that Redis accepted, newest first. During a rotation, any of them may be the one that stays. */
  passwords: Bytes[] = [];
  reach: Reach = 'restricted';
  /** Its selectors on each primary, the root selector first. Empty where ACLs cannot be read. */
  selectorsByNode: Selector[][] = [];
  /** What it may do can differ from one database to another. */
  dependsOnDatabase = false;
  /** It may publish on every channel, as the engine does for keyspace events. */
  hasAllChannels = true;
  /** It needs no password, so that a new connection to Redis is logged in as it if it is the default user. */
  isOpen = false;
  readonly clients = new Set<{ close(): void }>();

  constructor(readonly name: Bytes) {}

  get password(): Bytes | undefined {
    return this.passwords[0];
  }

  disconnect(): void {
    for (const client of this.clients) client.close();
  }
}
