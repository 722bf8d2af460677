import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../../common/bytes.js';
import type { Engine } from '../../engine/engine.js';
import { replyError } from '../../engine/errors.js';
import type { PlainReason } from '../../engine/heartbeat.js';
import type { Member } from '../../engine/member.js';
import { markedName } from '../../engine/roll-call.js';
import { LEASE_MS } from '../../format/names.js';
import type { User } from '../../links/identity.js';
import { PING } from '../../links/keyless.js';
import { type Link, LinkLost, PASSWORD_CHANGED } from '../../links/link.js';
import type { Node, Profile } from '../../links/node.js';
import { elementsOf } from '../../resp/replies.js';
import { array, type Protocol, type Word } from '../../resp/values.js';
import type { Users } from '../access/users.js';
import type { Broadcasts } from './events.js';
import type { NoLoop } from './noloop.js';
import { Pushes } from './pushes.js';
import { Mirrors, type OwnLink } from './subscribing.js';
import type { UsedLinks } from './used-links.js';

const POLL_MS = 50;

/** What Redis would remember of a client's connection, and the links that stand in for it. */
export class Session {
  user: User;
  authenticated: boolean;
  db = 0;
  protocol: Protocol = 2;
  name: Bytes = '';
  /** CLIENT SETINFO's attributes. */
  readonly info = new Map<string, Bytes>();
  /** Its commands go on links of its own from now on. */
  needsOwn = false;
  readonly own = new Map<Node, OwnLink>();
  /** The reasons for which it needs writes to go to plain keys. */
  readonly plainReasons = new Set<PlainReason>();
  /** Redis tracks the keys that it reads. */
  isTracking = false;
  /** Only those that follow CLIENT CACHING YES. */
  optsIn = false;
  /** It has sent CLIENT CACHING NO, which Redis may not yet have applied to a command. */
  hasOptedOut = false;
  noLoop: NoLoop | undefined;

  private mirrors: Mirrors | undefined;
  private isOver = false;
  private traffic: Profile['traffic'] = 'commands';
  private lastNode: Node | undefined;
  private lastLink: Link | undefined;

  constructor(
    private readonly users: Users,
    private readonly member: Member,
    private readonly client: { usedLinks: UsedLinks; close(): void; push(frame: Buffer): void },
  ) {
    this.user = users.default;
    this.authenticated = this.user.isOpen;
    this.user.clients.add(client);
  }

  /** The link on which it is subscribed in RESP2, where Redis takes almost no command. */
  get subscribedOn(): Link | undefined {
    if (this.own.size === 0 || this.protocol !== 2) return undefined;
    for (const { link, pushes } of this.own.values()) if (pushes.isSubscribed) return link;
    return undefined;
  }

  /** It is subscribed or monitoring, and so may stay silent for ever. */
  get isListening(): boolean {
    for (const { pushes } of this.own.values()) if (pushes.isSubscribed || pushes.isMonitoring) return true;
    return false;
  }

  /** Set while it tracks in BCAST mode, and hears of the engine's moves. */
  get broadcasts(): Broadcasts | undefined {
    return this.plainReasons.has('tracking') ? this.own.values().next().value?.pushes.broadcasts : undefined;
  }

  select(db: number): void {
    this.db = db;
    for (const { link } of this.own.values()) link.db = db;
    this.lastLink = undefined;
  }

  speak(protocol: Protocol): void {
    this.protocol = protocol;
    this.lastLink = undefined;
  }

  logIn(user: User): void {
    this.user.clients.delete(this.client);
    user.clients.add(this.client);
    this.user = user;
    this.authenticated = true;
    this.lastLink = undefined;
  }

  profile(): Profile {
    return { identity: this.user, db: this.db, protocol: this.protocol, traffic: 'commands' };
  }

  /** The link for commands that run as the client. */
  link(node: Node, runsScript = false): Link {
    this.noLoop?.prepare(runsScript);
    if (this.needsOwn) return this.ownLink(node).link;
    if (!this.lastLink || this.lastLink.retired || this.lastNode !== node) {
      this.lastNode = node;
      this.lastLink = node.sharedLink({ ...this.profile(), traffic: this.traffic });
      this.client.usedLinks.note(this.lastLink, node);
      // A client that is closed connects again, with the password that it has by now.
      if (!this.lastLink.isOpen)
        void this.lastLink.opened.then((problem) => problem === PASSWORD_CHANGED && this.client.close());
    }
    return this.lastLink;
  }

  /**
   * A script may run for long, and other clients' commands should not queue behind it. The client's own
   * next commands follow it on that link, which keeps their order with no wait, until leaveScriptLink().
   */
  scriptLink(node: Node): Link {
    if (this.traffic !== 'scripts') this.lastLink = undefined;
    this.traffic = 'scripts';
    return this.link(node, true);
  }

  leaveScriptLink(): void {
    if (this.traffic === 'scripts') this.lastLink = undefined;
    this.traffic = 'commands';
  }

  /**
   * The link for calls of the engine. They run as Shardlet for a restricted user, who could not make them, and for one
   * who may not publish the marks by which subscribers tell the engine's moves from a client's writes.
   */
  engineLink(node: Node, mayMoveKeys = false): Link {
    const { user } = this;
    const lacksMarks = mayMoveKeys && !user.hasAllChannels && node.engine.view.plainBecause === 'events';
    if (user.reach !== 'restricted' && !lacksMarks) return this.link(node);
    return this.sharedLinkAs(this.users.own, node);
  }

  /** The link for a call of the engine whose reads Redis must not track for this client. */
  untrackedLink(node: Node): Link {
    if (this.hasOptedOut || this.optsIn) this.spendCaching();
    return this.sharedLinkAs(this.user.reach === 'restricted' ? this.users.own : this.user, node);
  }

  private sharedLinkAs(identity: Profile['identity'], node: Node): Link {
    const link = node.sharedLink({ ...this.profile(), identity });
    this.client.usedLinks.note(link, node);
    return link;
  }

  owns(link: Link): boolean {
    for (const own of this.own.values()) if (own.link === link) return true;
    return false;
  }

  ownLink(node: Node): OwnLink {
    this.needsOwn = true;
    return (
      this.own.get(node) ??
      this.open(node, new Pushes(this, (frame) => this.client.push(frame)), this.own, this.protocol)
    );
  }

  /** The links that bring it the events of the primaries other than `home`. */
  mirrorsOf(home: Node, nodes: () => Node[]): Mirrors {
    this.mirrors ??= new Mirrors(
      this.ownLink(home).pushes,
      () => nodes().filter((node) => node !== home),
      (node, pushes, links) => this.open(node, pushes, links, 3),
      (frame) => this.client.push(this.protocol === 3 ? frame : array(elementsOf(frame))),
    );
    return this.mirrors;
  }

  private open(node: Node, pushes: Pushes, links: Map<Node, OwnLink>, protocol: Protocol): OwnLink {
    // The client left while a command waited, and nobody would close a new link.
    if (this.isOver) throw new LinkLost();
    const setup: Word[][] = [...this.info].map(([attribute, value]) => [
      'CLIENT',
      'SETINFO',
      attribute,
      value,
    ]);
    if (this.name) setup.push(['HELLO', protocol, 'SETNAME', markedName(this.member.id, this.name)]);
    const onClose = (link: Link): void => {
      if (links.get(node)?.link !== link) return;
      links.delete(node);
      // What the client had set up is gone. A link that never opened has failed its commands for the reason.
      void link.opened.then((problem) => (problem && problem !== PASSWORD_CHANGED) || this.client.close());
    };
    const hooks = { takePush: (frame: Buffer) => pushes.take(frame), onClose };
    const own = { link: node.open({ ...this.profile(), protocol }, setup, hooks), pushes };
    links.set(node, own);
    if (links === this.own) this.client.usedLinks.note(own.link, node);
    return own;
  }

  /** Has every write go to a plain key, for as long as the client stays. */
  async needPlainKeys(reason: PlainReason): Promise<void> {
    if (!this.plainReasons.has(reason)) this.member.clientsNeedingPlainKeys[reason]++;
    this.plainReasons.add(reason);
    const isUntold = ({ isReplica, source }: Engine): boolean =>
      isReplica && !source?.engine?.view.plainBecause;
    // A server that has just become a replica needs a moment to reach its primary, and so does its proxy.
    const deadline = Date.now() + LEASE_MS;
    for (await this.member.sync(); this.member.engines.some(isUntold); await this.member.sync()) {
      if (Date.now() > deadline)
        throw replyError('ERR Shardlet: tracking needs the primary of this replica, which is out of reach');
      await sleep(POLL_MS);
    }
  }

  stopNeedingPlainKeys(reason: PlainReason): void {
    if (this.plainReasons.delete(reason)) this.member.clientsNeedingPlainKeys[reason]--;
  }

  /** Call for a command that does not go on the client's link. CLIENT CACHING would otherwise apply to the next. */
  spendCaching(): void {
    this.hasOptedOut = false;
    for (const { link } of this.own.values()) link.tell(PING).catch(() => {});
  }

  /** Has Redis drop a blocked command. If none was blocked, later commands go on new links. */
  hangUp(): void {
    for (const { link } of this.own.values()) link.end();
    this.own.clear();
    this.noLoop = undefined;
  }

  end(): void {
    this.isOver = true;
    const links = [...this.own.values()];
    this.own.clear();
    for (const { link } of links) link.destroy();
    this.mirrors?.end();
    for (const reason of this.plainReasons) this.stopNeedingPlainKeys(reason);
    this.user.clients.delete(this.client);
  }
}
