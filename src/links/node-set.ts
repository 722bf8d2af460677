import { bytesOfText } from '../common/bytes.js';
import type { Member } from '../engine/member.js';
import type { Primary } from '../upstream/topology.js';
import type { Identity, User } from './identity.js';
import { PING } from './keyless.js';
import { Node } from './node.js';

const WATCH_INTERVAL_MS = 50;

function isUp({ engine }: Node): boolean {
  return engine.primary.control.status === 'ready';
}

/** A node for each primary, kept in step with the topology. */
export class NodeSet {
  readonly clustered: boolean;
  /** Shardlet's own credentials. */
  readonly own: Identity;
  isClosed = false;
  private chosenHome: Node;
  private readonly byPrimary = new Map<Primary, Node>();
  private readonly watchdog: NodeJS.Timeout;

  constructor(private readonly member: Member) {
    const { topology } = member;
    const { username = 'default', password } = topology.credentials ?? {};
    this.clustered = topology.clustered;
    this.own = {
      name: bytesOfText(username),
      password: password === undefined ? undefined : bytesOfText(password),
    };
    this.chosenHome = this.nodeOf(topology.primaries[0]);
    member.on('view', (engine) => this.byPrimary.get(engine.primary)?.noteSession());
    topology.onChange(() => this.followTopology());
    this.watchdog = setInterval(() => this.all.map((node) => node.watch()), WATCH_INTERVAL_MS);
  }

  /** Where a command without a key goes: the one server, or a primary that is up. */
  get home(): Node {
    if (this.clustered && !isUp(this.chosenHome)) this.chooseHome();
    return this.chosenHome;
  }

  get all(): Node[] {
    return this.member.topology.primaries.map((primary) => this.nodeOf(primary));
  }

  /** The owner of a slot, or the home node for -1. */
  at(slot: number): Node {
    return slot < 0 ? this.home : this.nodeOf(this.member.topology.ownerOf(slot));
  }

  /** Opens the links that a user's clients will need if its password is withdrawn. Only the home node is waited for. */
  async reserveLinks(user: User): Promise<void> {
    const identities = user.reach === 'full' || this.own.password === undefined ? [user] : [user, this.own];
    for (const node of this.all)
      if (node !== this.home) for (const each of identities) void node.reserve.fill(each);
    await Promise.all(identities.map((each) => this.home.reserve.fill(each)));
  }

  close(): void {
    this.isClosed = true;
    clearInterval(this.watchdog);
    for (const node of this.byPrimary.values()) node.close();
  }

  /** Before a new namespace is packed, commands that were routed without it must have ended or been pinned. */
  async settleCommands(): Promise<void> {
    await Promise.allSettled(this.all.flatMap((node) => node.busyLinks).map((link) => link.tell(PING)));
    await Promise.all(this.all.map((node) => node.blocked.pinAgain()));
  }

  private nodeOf(primary: Primary): Node {
    let node = this.byPrimary.get(primary);
    if (!node) {
      node = new Node(
        this.member.engineOf(primary),
        this.member,
        this.own,
        () => void this.member.topology.refresh(),
      );
      this.byPrimary.set(primary, node);
    }
    return node;
  }

  private followTopology(): void {
    const { primaries } = this.member.topology;
    for (const [primary, node] of this.byPrimary) {
      if (primaries.includes(primary)) continue;
      this.byPrimary.delete(primary);
      // A node that has given up its slots still answers what it was sent, if only with a redirection.
      setTimeout(() => node.close(), this.clustered ? 1000 : 0).unref();
    }
    this.chooseHome();
  }

  private chooseHome(): void {
    const nodes = this.all;
    if (!nodes.includes(this.chosenHome) || !isUp(this.chosenHome))
      this.chosenHome = nodes.find(isUp) ?? nodes[0];
  }
}
