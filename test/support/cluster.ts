import { setTimeout as delay } from 'node:timers/promises';
import { type Node, type NodeOptions, replicating, startNode, waitUntil } from './nodes.js';
import { HOST } from './servers.js';

const SLOT_COUNT = 16_384;
const PRIMARY_COUNT = 3;
export interface MigrationOptions {
  /** By default, the next primary. */
  to?: Node;
  /** MIGRATE sends a relative expiry, which arrives a little late. This puts the exact instant back. */
  exactExpiry?: boolean;
  /** How many keys each step moves. By default, one. */
  keysAtOnce?: number;
}

export interface Migration {
  source: Node;
  target: Node;
  /** Moves one key. Returns false if none was left. */
  moveKey(): Promise<boolean>;
  /** Moves the remaining keys one by one, and hands the slot over. */
  finish(pauseMs?: number): Promise<void>;
}

export class Cluster {
  /** Every node that was started, dead or alive. */
  readonly nodes: Node[] = [];
  /** The nodes that began as primaries, and their replicas in the same order. */
  primaries: Node[] = [];
  replicas: Node[] = [];
  private readonly dead = new Set<Node>();

  constructor(private readonly options: NodeOptions) {}

  get url(): string {
    return this.alive[0].url;
  }

  private get alive(): Node[] {
    return this.nodes.filter((node) => !this.dead.has(node));
  }

  async form(replicaCount: number): Promise<void> {
    const nodes = await Promise.all(
      Array.from({ length: PRIMARY_COUNT + replicaCount }, () => this.launch()),
    );
    this.primaries = nodes.slice(0, PRIMARY_COUNT);
    this.replicas = nodes.slice(PRIMARY_COUNT);
    const boundary = (i: number) => Math.round((i * SLOT_COUNT) / PRIMARY_COUNT);
    for (const [i, { admin }] of nodes.entries()) {
      await admin.call('CLUSTER', 'SET-CONFIG-EPOCH', i + 1);
      if (i < PRIMARY_COUNT) await admin.call('CLUSTER', 'ADDSLOTSRANGE', boundary(i), boundary(i + 1) - 1);
    }
    await this.join(nodes);
    for (const [i, { admin }] of this.replicas.entries()) {
      await admin.call('CLUSTER', 'REPLICATE', await idOf(this.primaries[i % PRIMARY_COUNT]));
    }
    await Promise.all(this.replicas.map(replicating));
    await this.everyNode('knows the replicas', 'NODES', (text) => text.split('slave').length > replicaCount);
  }

  /** Adds a primary without slots. */
  async addNode(): Promise<Node> {
    const node = await this.launch();
    await this.join([node]);
    return node;
  }

  async ownerOf(slot: number): Promise<Node> {
    const ranges = (await this.alive[0].admin.call('CLUSTER', 'SLOTS')) as [
      number,
      number,
      [string, number],
    ][];
    const port = ranges.find(([first, last]) => first <= slot && slot <= last)?.[2][1];
    return this.nodes.find((node) => node.port === port) as Node;
  }

  /** Opens a migration and moves nothing yet. */
  async beginMigration(
    slot: number,
    { to, exactExpiry, keysAtOnce = 1 }: MigrationOptions = {},
  ): Promise<Migration> {
    const source = await this.ownerOf(slot);
    const target = to ?? this.primaries[(this.primaries.indexOf(source) + 1) % PRIMARY_COUNT];
    const targetId = await idOf(target);
    await target.admin.call('CLUSTER', 'SETSLOT', slot, 'IMPORTING', await idOf(source));
    await source.admin.call('CLUSTER', 'SETSLOT', slot, 'MIGRATING', targetId);
    const auth = this.options.password ? ['AUTH', this.options.password] : [];
    const moveKey = async () => {
      const keys = (await source.admin.callBuffer('CLUSTER', 'GETKEYSINSLOT', slot, keysAtOnce)) as Buffer[];
      if (keys.length === 0) return false;
      const [expiries] = await Promise.all([
        Promise.all(exactExpiry ? keys.map((key) => source.admin.pexpiretime(key).catch(() => 0)) : []),
        source.admin.call('MIGRATE', HOST, target.port, '', 0, 10_000, ...auth, 'KEYS', ...keys),
      ]);
      const fixes = target.admin.pipeline();
      for (const [at, expiry] of expiries.entries())
        if (expiry > 0) fixes.asking().pexpireat(keys[at], expiry, 'XX');
      await fixes.exec();
      return true;
    };
    const finish = async (pauseMs = 0) => {
      while (await moveKey()) if (pauseMs > 0) await delay(pauseMs);
      // A target that has not heard of the source's epoch would lose the slot again, and its keys with it.
      const epoch = await currentEpoch(source);
      await waitUntil('the epoch has spread', async () => (await currentEpoch(target)) >= epoch);
      const others = this.alive.filter((node) => !this.replicas.includes(node));
      for (const { admin } of new Set([target, source, ...others])) {
        await admin.call('CLUSTER', 'SETSLOT', slot, 'NODE', targetId);
      }
    };
    return { source, target, moveKey, finish };
  }

  /** Migrates a slot key by key, with a pause after each key. */
  async migrateSlot(slot: number, options: MigrationOptions & { pauseMs?: number } = {}): Promise<void> {
    await (await this.beginMigration(slot, options)).finish(options.pauseMs);
  }

  async kill(node: Node): Promise<void> {
    this.dead.add(node);
    await node.kill();
  }

  async stop(): Promise<void> {
    await Promise.all(this.alive.map((node) => this.kill(node)));
  }

  private async launch(): Promise<Node> {
    const args = [
      ...['--cluster-enabled', 'yes', '--cluster-node-timeout', '2000'],
      ...['--cluster-replica-validity-factor', '0', '--cluster-allow-replica-migration', 'no'],
      ...(this.options.args ?? []),
    ];
    const node = await startNode({ ...this.options, args });
    this.nodes.push(node);
    return node;
  }

  private async join(newcomers: Node[]): Promise<void> {
    const ids = await Promise.all(this.alive.map(idOf));
    for (const newcomer of newcomers) {
      for (const { port } of this.alive.slice(0, this.alive.indexOf(newcomer))) {
        await newcomer.admin.call('CLUSTER', 'MEET', HOST, port);
      }
    }
    await this.everyNode('knows the others', 'NODES', (text) => ids.every((id) => text.includes(id)));
    await this.everyNode('is up', 'INFO', (text) => text.includes('cluster_state:ok'));
  }

  private async everyNode(what: string, subcommand: string, holds: (text: string) => boolean): Promise<void> {
    for (const { admin, name } of this.alive) {
      await waitUntil(`${name} ${what}`, async () => holds(String(await admin.call('CLUSTER', subcommand))));
    }
  }
}

async function idOf({ admin }: Node): Promise<string> {
  return String(await admin.call('CLUSTER', 'MYID'));
}

async function currentEpoch({ admin }: Node): Promise<number> {
  return Number(/cluster_current_epoch:(\d+)/.exec(String(await admin.call('CLUSTER', 'INFO')))?.[1]);
}

/** Three primaries with a third of the slots each, and `replicas` replicas for each of them. */
export async function startCluster(options: NodeOptions & { replicas?: number } = {}): Promise<Cluster> {
  const cluster = new Cluster(options);
  await cluster.form(PRIMARY_COUNT * (options.replicas ?? 0));
  return cluster;
}
