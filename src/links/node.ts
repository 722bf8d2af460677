import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { markedName } from '../engine/roll-call.js';
import { textOf } from '../resp/replies.js';
import type { Protocol, Word } from '../resp/values.js';
import { Functions } from '../rewrite/scripts/functions.js';
import { Scripts } from '../rewrite/scripts/scripts.js';
import { Backlog } from './backlog.js';
import { Databases } from './databases.js';
import { type Identity, User } from './identity.js';
import { Link, type LinkOptions } from './link.js';
import { BlockedCommands } from './pins/blocked.js';
import { Gate } from './pins/gate.js';
import { Pins } from './pins/pins.js';
import { Reserve } from './reserve.js';

/** Clients share a link if they have the same profile. Scripts have links of their own, as they can run for long. */
export interface Profile {
  identity: Identity;
  db: number;
  protocol: Protocol;
  traffic: 'commands' | 'scripts';
}

interface Hooks extends Pick<LinkOptions, 'takePush' | 'onClose'> {
  /** No client waits for the link, so it takes nothing from the reserve. */
  isDispensable?: boolean;
}

interface Shared {
  profile: Profile;
  link: Link;
  seenProgress: number;
  quietTicks: number;
  replacing: boolean;
}

/** In ticks of Node.watch(). */
const STALLED_TICKS = 2;
const NUDGE_TICKS = 10;
const PRUNE_TICKS = 200;
const UNUSED_TICKS = 6000;
const MAX_STALLED_LINKS = 16;

/** One primary on the data path: its links, its pins and its scripts. */
export class Node {
  readonly backlog: Backlog;
  readonly pins: Pins;
  readonly gate: Gate;
  readonly blocked: BlockedCommands;
  readonly scripts: Scripts;
  readonly functions: Functions;
  readonly databases: Databases;
  readonly reserve = new Reserve((identity, onClose) =>
    this.open({ identity, db: 0, protocol: 2 }, [], { onClose, isDispensable: true }),
  );
  private readonly shared = new Map<string, Shared>();
  private readonly links = new Set<Link>();
  private readonly stalled = new Set<Link>();
  private ticks = 0;
  private seen: { session?: string; scriptEra?: number } = {};

  constructor(
    readonly engine: Engine,
    member: Pick<Member, 'codings' | 'served' | 'namespaceOf'>,
    private readonly own: Identity,
    private readonly onLinkLost: () => void,
  ) {
    this.backlog = new Backlog(engine);
    this.pins = new Pins(engine, member.codings, this.backlog);
    this.gate = new Gate(member, engine, this.pins);
    this.blocked = new BlockedCommands(this.gate, engine.primary.control);
    this.scripts = new Scripts(engine);
    this.functions = new Functions(engine, this.scripts);
    this.databases = new Databases(engine);
    const { control } = engine.primary;
    const awaitLoss = (): void => void control.once('close', () => this.expectRestart());
    control.on('ready', awaitLoss);
    if (control.status === 'ready') awaitLoss();
  }

  sharedLink(profile: Profile): Link {
    const { identity, db, protocol, traffic } = profile;
    const name = `${identity instanceof User ? 'user' : 'own'} ${db} ${protocol} ${traffic} ${identity.name}`;
    const known = this.shared.get(name);
    if (known && !known.link.retired && known.profile.identity === identity) return known.link;
    const link = this.openShared(profile);
    known?.link.retire();
    this.shared.set(name, { profile, link, seenProgress: 0, quietTicks: 0, replacing: false });
    return link;
  }

  /** `profile` may be left out for a link that starts with no credentials. */
  open(profile: Omit<Profile, 'traffic'> | undefined, more: Word[][], hooks: Hooks): Link {
    const fallback: LinkOptions['fallback'] = () => {
      if (!profile || hooks.isDispensable) return undefined;
      const link = this.reserve.take(profile.identity);
      const select = profile.db === 0 ? [] : [['SELECT', profile.db]];
      return link && { link, setup: [['HELLO', profile.protocol], ...select, ...more] };
    };
    const link: Link = new Link({
      dial: (onread) => this.engine.primary.dial(onread),
      unreachable: (cause) => this.engine.primary.unreachable(cause),
      hasLeftCluster: () => this.engine.primary.hasLeftCluster,
      setup: [...(profile ? this.setupFor(profile) : []), ...more],
      fallback,
      db: profile?.db ?? 0,
      memberId: this.engine.memberId,
      gate: this.gate,
      takePush: hooks.takePush,
      onClose: (_, wasLost) => {
        this.links.delete(link);
        this.stalled.delete(link);
        this.blocked.byLink.delete(link);
        // Redis may have restarted, and then it must hear from this proxy before it gets a key.
        if (wasLost) this.gate.endLease();
        if (wasLost) this.onLinkLost();
        hooks.onClose(link, wasLost);
      },
    });
    this.links.add(link);
    return link;
  }

  /** The links that have commands under way which will end by themselves. */
  get busyLinks(): Link[] {
    return [...this.links].filter((link) => !link.isIdle && !link.mayBlock);
  }

  /** Call after each heartbeat. */
  noteSession(): void {
    const { session, scriptEra } = this.engine.view;
    this.backlog.noteMemory();
    this.pins.noteView();
    if (session !== this.seen.session || scriptEra !== this.seen.scriptEra) this.scripts.forget();
    // The server may have restarted with other commands, for which libraries are wrapped anew.
    if (session !== this.seen.session) this.functions.forget();
    this.seen = { session, scriptEra };
  }

  /** Replaces a shared link that is stuck behind one command, so that other clients go on, and closes unused ones. */
  watch(): void {
    this.pins.tick();
    if (++this.ticks % NUDGE_TICKS === 0) this.reserve.nudge();
    if (this.ticks % PRUNE_TICKS === 0) this.reserve.prune();
    for (const [name, shared] of this.shared) {
      const { link, profile } = shared;
      shared.quietTicks = link.progress === shared.seenProgress ? shared.quietTicks + 1 : 0;
      shared.seenProgress = link.progress;
      if (link.isIdle && (shared.quietTicks + 1) % NUDGE_TICKS === 0) link.nudge();
      const isUnused =
        profile.identity instanceof User &&
        profile.identity.clients.size === 0 &&
        shared.quietTicks > UNUSED_TICKS;
      if (link.retired || (link.isIdle && isUnused)) {
        link.retire();
        this.shared.delete(name);
      } else if (
        !link.isIdle &&
        shared.quietTicks >= STALLED_TICKS &&
        !shared.replacing &&
        this.stalled.size < MAX_STALLED_LINKS
      ) {
        void this.replace(shared);
      }
    }
  }

  close(): void {
    for (const link of this.links) link.destroy();
  }

  /**
   * The control connection has closed, so Redis may have restarted and forgotten every pin. An open link would close by
   * itself. One that is still connecting would reach the new Redis with commands that count on the old pins.
   */
  private expectRestart(): void {
    this.gate.endLease();
    for (const link of this.links) if (!link.isOpen) link.destroy();
  }

  private setupFor({ identity, db, protocol }: Omit<Profile, 'traffic'>): Word[][] {
    const hello = (who: Identity): Word[] => {
      // Without AUTH, a link may be the user that the proxy's TLS certificate names.
      const password = who === this.own ? who.password : (who.password ?? '');
      const auth = password === undefined ? [] : ['AUTH', who.name, password];
      return ['HELLO', protocol, ...auth, 'SETNAME', markedName(this.engine.memberId)];
    };
    if (db === 0) return [hello(identity)];
    if (!(identity instanceof User) || identity.reach !== 'restricted')
      return [hello(identity), ['SELECT', db]];
    // A client may choose its database as one user and go on as another, who could not have.
    return [hello(this.own), ['SELECT', db], hello(identity)];
  }

  private openShared(profile: Profile, isDispensable = false): Link {
    const onClose = (_: Link, wasLost: boolean): void => {
      // The user may have been deleted, for which Redis closes its clients. A new link could log in as a new user of that name.
      if (wasLost && profile.identity instanceof User && profile.identity.name !== 'default')
        profile.identity.disconnect();
    };
    return this.open(profile, [], { onClose, isDispensable });
  }

  private async replace(shared: Shared): Promise<void> {
    const { link, seenProgress } = shared;
    shared.replacing = true;
    const fresh = this.openShared(shared.profile, true);
    const problem = await fresh.opened;
    // The new link may have failed because the password has changed. The old one is then kept, stuck or not.
    if (problem && !(Buffer.isBuffer(problem) && textOf(problem).startsWith('BUSY'))) return;
    shared.replacing = false;
    if (link.retired || link.progress !== seenProgress) {
      fresh.destroy();
      return;
    }
    this.stalled.add(link);
    link.retire();
    shared.link = fresh;
  }
}
