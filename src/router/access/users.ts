import { hash } from 'node:crypto';
import type { Redis } from 'ioredis';
import { type Bytes, bufferOf, bytesOfText } from '../../common/bytes.js';
import { isReplyError } from '../../engine/errors.js';
import { type Identity, type Reach, type Selector, User } from '../../links/identity.js';
import { keyless } from '../../links/keyless.js';
import { OUTAGE_REPLIES } from '../../links/outage.js';
import type { Catalog } from '../../rewrite/catalog.js';
import type { PasswordChecker } from './passwords.js';

const NO_PASSWORD = keyless(['AUTH', 'default', '']);
const MAX_PASSWORDS = 4;
const REACHES: Reach[] = ['restricted', 'broad', 'full'];

/** A user's root selector, and the rest of what ACL GETUSER says. */
interface Rules extends Selector {
  flags: string[];
  /** SHA-256 digests. */
  passwords: string[];
  selectors: Selector[];
}

/** The Redis users that clients are logged in as, and what their ACLs allow. */
export class Users {
  readonly default = new User('default');
  private readonly byName = new Map<Bytes, User>([['default', this.default]]);

  constructor(
    /** Shardlet's own credentials. */
    readonly own: Identity,
    private readonly controls: () => Redis[],
    private readonly catalog: () => Catalog,
    private readonly checker: PasswordChecker,
  ) {}

  /** The user for credentials that Redis has just accepted. */
  async admit(name: Bytes, password: Bytes): Promise<User> {
    const known = this.byName.get(name);
    const user = known ?? new User(name);
    if (!known || user.clients.size === 0) await this.read(user);
    const admitted = this.byName.get(name) ?? user;
    this.byName.set(name, admitted);
    admitted.passwords = [...new Set([password, ...admitted.passwords])].slice(0, MAX_PASSWORDS);
    return admitted;
  }

  async refresh(): Promise<void> {
    const active = [...this.byName.values()].filter((user) => user === this.default || user.clients.size > 0);
    await Promise.all(active.map((user) => this.read(user)));
  }

  /** On a Cluster each node has its own ACLs, and the narrowest counts. */
  private async read(user: User): Promise<void> {
    let replies: (unknown[] | null)[];
    try {
      const asked = this.controls().map((redis) => redis.call('ACL', 'GETUSER', bufferOf(user.name)));
      replies = (await Promise.all(asked)) as (unknown[] | null)[];
    } catch (error) {
      if (!isReplyError(error) || !/^(ERR unknown|NOPERM)/.test(error.message)) throw error;
      // ACLs cannot be read here, so every user counts as restricted but Shardlet's own, which the engine runs as anyway.
      let isOwn = user.name === this.own.name;
      // With no password, Shardlet may be the user of its TLS certificate and not the default one.
      if (isOwn && this.own.password === undefined) {
        const refusal = await this.checker.check(NO_PASSWORD);
        if (OUTAGE_REPLIES.some((reply) => refusal?.equals(reply))) return;
        user.isOpen = !refusal?.includes('WRONGPASS');
        isOwn = user.isOpen || user.reach === 'full';
      }
      user.reach = isOwn ? 'full' : 'restricted';
      user.dependsOnDatabase = !isOwn;
      return;
    }
    if (replies.length === 0) return;
    const all = replies.flatMap((reply) => (reply ? [rulesOf(reply)] : []));
    if (all.length === 0) {
      this.byName.delete(user.name);
      user.disconnect();
    }
    user.reach =
      REACHES[Math.min(...all.map((rules) => REACHES.indexOf(this.reachOf(rules))))] ?? 'restricted';
    const valid = user.passwords.filter((password) =>
      all[0]?.passwords.includes(hash('sha256', bufferOf(password))),
    );
    if (valid.length > 0) user.passwords = valid;
    user.selectorsByNode = all.map((rules) => [rules, ...rules.selectors]);
    user.hasAllChannels = all.every((rules) => rules.channels === '&*');
    user.dependsOnDatabase = user.selectorsByNode.flat().some(({ databases }) => databases !== 'alldbs');
    user.isOpen = all.every((rules) => rules.flags.includes('on') && rules.flags.includes('nopass'));
  }

  private reachOf({ commands, keys, databases }: Rules): Reach {
    const [first, ...rest] = commands.split(' ');
    if (keys !== '~*' || first !== '+@all' || databases !== 'alldbs') return 'restricted';
    const denied = rest.filter((rule) => rule.startsWith('-')).map((rule) => rule.slice(1));
    if (denied.length === 0) return 'full';
    const { commands: known } = this.catalog();
    const isHarmless = (rule: string): boolean =>
      ['@dangerous', '@admin'].includes(rule) ||
      known.some(({ name, isDangerous }) => name === rule && isDangerous);
    return denied.every(isHarmless) ? 'broad' : 'restricted';
  }
}

function partOf<T>(reply: unknown[], name: string): T {
  return reply[reply.indexOf(name) + 1] as T;
}

function selectorOf(reply: unknown[]): Selector {
  return {
    commands: partOf(reply, 'commands'),
    keys: bytesOfText(partOf(reply, 'keys')),
    channels: partOf(reply, 'channels'),
    databases: reply.includes('databases') ? partOf(reply, 'databases') : 'alldbs',
  };
}

function rulesOf(reply: unknown[]): Rules {
  return {
    ...selectorOf(reply),
    flags: partOf(reply, 'flags'),
    passwords: partOf(reply, 'passwords'),
    selectors: partOf<unknown[][]>(reply, 'selectors').map(selectorOf),
  };
}
