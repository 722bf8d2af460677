// A server or a Cluster that a test can restart, fail over, demote and keep loading.
import assert from 'node:assert/strict';
import slotOf from 'cluster-key-slot';
import { type Cluster, startCluster } from './cluster.js';
import { infoField } from './modes.js';
import { replicating, waitUntil } from './nodes.js';
import { HOST, type RedisServer, startRedis, tinyShardsOf } from './servers.js';
import { type Command, connect, type Value, type WireClient } from './wire.js';

/** Loading stops for clients after each kilobyte, so that it can be slowed down and sped up again. */
const ARGS = [
  ...['--rdbcompression', 'no', '--loading-process-events-interval-bytes', '1024'],
  ...['--repl-diskless-sync-delay', '0', '--latency-tracking', 'no'],
];
/** Keys in a database that no client uses, which take a minute to load until they are let go. */
const BALLAST = { db: 9, keys: 4000, bytes: 1100, microsecondsEach: 15_000 };

export abstract class Site {
  /** A connection to each server that has clients, or may come to have. */
  admins: WireClient[] = [];
  abstract readonly port: number;

  constructor(
    public program: string,
    private readonly hasTinyShards: boolean,
    private readonly moreArgs: string[] = [],
  ) {}

  protected get args(): string[] {
    return [...ARGS, ...(this.hasTinyShards ? tinyShardsOf(this.program) : []), ...this.moreArgs];
  }

  get primaries(): WireClient[] {
    return this.admins;
  }

  async everywhere(command: Command): Promise<void> {
    for (const admin of this.admins) assert.equal(await admin.call(...command), 'OK', command.join(' '));
  }

  /** The replies of the primary that has each command's key. */
  async ask(db: number, commands: Command[]): Promise<Value[]> {
    const all = await Promise.all(
      this.primaries.map((admin) => admin.callAll([['SELECT', db], ...commands])),
    );
    // A node that is asked for the digest of another's key gives zeros.
    const isAnswer = (reply: Value): boolean => !/^(-MOVED|0{40}$)/.test(String(reply));
    return commands.map((_, at) => all.map((replies) => replies[at + 1]).find(isAnswer) ?? null);
  }

  async keysIn(db: number): Promise<string[]> {
    const all = await Promise.all(
      this.primaries.map((admin) =>
        admin.callAll([
          ['SELECT', db],
          ['KEYS', '*'],
        ]),
      ),
    );
    return all.flatMap(([, keys]) => keys as string[]);
  }

  abstract stop(): Promise<void>;
}

export class SingleServer extends Site {
  port = 0;
  private server!: RedisServer;
  /** Its primary, while it is a replica. */
  private primary?: RedisServer;

  /** With `isCluster`, it is a Cluster of one node, which answers as the proxy does for a whole one. */
  async start(isCluster = false): Promise<this> {
    const args = [...this.args, ...(isCluster ? ['--cluster-enabled', 'yes'] : [])];
    await this.adopt(await startRedis({ program: this.program, args }));
    if (!isCluster) return this;
    await this.everywhere(['CLUSTER', 'ADDSLOTSRANGE', 0, 16_383]);
    await waitUntil('the oracle is up', async () =>
      /state:ok/.test(await this.admin.call('CLUSTER', 'INFO')),
    );
    return this;
  }

  get isReplica(): boolean {
    return this.primary !== undefined;
  }

  private get admin(): WireClient {
    return this.admins[0];
  }

  private async adopt(server: RedisServer): Promise<void> {
    this.server = server;
    this.port = server.port;
    this.admins = [await connect(server.port)];
  }

  /** Kills the server. The new one loads what that has saved. */
  async restart(program: string): Promise<void> {
    await this.server.kill();
    this.program = program;
    await this.adopt(await startRedis({ program, args: this.args, port: this.port, dir: this.server.dir }));
  }

  /** Starts a replica, and promotes it once it has all that has been written. Writes here are paused from then on. */
  private async promotedCopy(prepare: Command[]): Promise<[RedisServer, WireClient]> {
    const copy = await startRedis({ program: this.program, args: this.args });
    const admin = await connect(copy.port);
    await admin.callAll([...prepare, ['REPLICAOF', HOST, this.port]]);
    await untilLinked(admin);
    // Until its first rewrite has ended, a replica's append-only file would not survive a kill.
    await waitUntil(
      'the replica is durable',
      async () => !/aof_rewrite_(in_progress|scheduled):1/.test(await admin.call('INFO', 'persistence')),
    );
    await this.everywhere(['CLIENT', 'PAUSE', 60_000, 'WRITE']);
    const offsetOf = async (server: WireClient) =>
      Number(await infoField(server, 'replication', 'master_repl_offset'));
    const written = await offsetOf(this.admin);
    await waitUntil('the replica has caught up', async () => (await offsetOf(admin)) >= written);
    assert.equal(await admin.call('REPLICAOF', 'NO', 'ONE'), 'OK');
    return [copy, admin];
  }

  /** A replica takes over the address, as in a managed service. */
  async failOver(program: string): Promise<void> {
    this.program = program;
    const [copy, admin] = await this.promotedCopy([]);
    await this.server.kill();
    assert.equal(await admin.call('CONFIG', 'SET', 'port', this.port), 'OK');
    admin.close();
    await this.adopt({ ...copy, port: this.port });
  }

  /** `prepare` gives the new primary what replication does not carry, such as users. */
  async demote(prepare: Command[]): Promise<void> {
    const [copy, admin] = await this.promotedCopy(prepare);
    admin.close();
    this.primary = copy;
    await this.everywhere(['REPLICAOF', HOST, copy.port]);
    await this.everywhere(['CLIENT', 'UNPAUSE']);
    await untilLinked(this.admin);
  }

  async promote(): Promise<void> {
    await this.everywhere(['REPLICAOF', 'NO', 'ONE']);
    await this.primary?.kill();
    this.primary = undefined;
  }

  /** Gives the server a replica that is in sync and then stands still. The function that this returns ends it. */
  async stallReplica(): Promise<() => Promise<unknown>> {
    const replica = await startRedis({
      program: this.program,
      args: [...this.args, '--replicaof', HOST, `${this.port}`],
    });
    await waitUntil('a replica acknowledges writes', async () => {
      const [, count] = await this.admin.callAll([
        ['PUBLISH', 'replicated', ''],
        ['WAIT', 1, 100],
      ]);
      return count === 1;
    });
    replica.signal('SIGSTOP');
    return replica.kill;
  }

  /** Has Redis load its own snapshot, and keeps it loading until the function that this returns is called. */
  async beginLoading(): Promise<() => Promise<void>> {
    const isLoading = async () => (await infoField(this.admin, 'persistence', 'loading')) === '1';
    const loader = await connect(this.port);
    await loader.callAll([
      ['SELECT', BALLAST.db],
      ['DEBUG', 'POPULATE', BALLAST.keys, 'ballast', BALLAST.bytes],
      ['CONFIG', 'SET', 'key-load-delay', BALLAST.microsecondsEach],
    ]);
    const loaded = loader.callAll([['DEBUG', 'RELOAD'], ['FLUSHDB']]).catch(String);
    await waitUntil('Redis is loading', isLoading);
    return async () => {
      await this.everywhere(['CONFIG', 'SET', 'key-load-delay', 0]);
      assert.deepEqual(await loaded, ['OK', 'OK']);
      loader.close();
    };
  }

  async stop(): Promise<void> {
    await Promise.all([this.server?.kill(), this.primary?.kill()]);
  }
}

function untilLinked(replica: WireClient): Promise<void> {
  return waitUntil(
    'a replica is in sync',
    async () => (await infoField(replica, 'replication', 'master_link_status')) === 'up',
  );
}

export class ClusterSite extends Site {
  port = 0;
  private cluster!: Cluster;

  async start(): Promise<this> {
    // A node that is merely slow must not be failed over.
    const args = [...this.args, '--cluster-node-timeout', '60000'];
    this.cluster = await startCluster({ program: this.program, args });
    this.port = this.cluster.nodes[0].port;
    this.admins = await Promise.all(this.cluster.nodes.map(({ port }) => connect(port)));
    return this;
  }

  override get primaries(): WireClient[] {
    const { nodes, primaries } = this.cluster;
    return primaries.map((primary) => this.admins[nodes.indexOf(primary)]);
  }

  migrate(tag: string): Promise<void> {
    return this.cluster.migrateSlot(slotOfKey(tag), { exactExpiry: true, keysAtOnce: 50 });
  }

  /** Gives the primary of a key a replica. The function that this returns has them swap roles, with no write lost. */
  async prepareFailover(key: string): Promise<() => Promise<void>> {
    const { cluster } = this;
    const owner = await cluster.ownerOf(slotOfKey(key));
    const heir = await cluster.addNode();
    this.admins.push(await connect(heir.port));
    const knownBy = (role: RegExp) => async () => {
      const views = await Promise.all(this.admins.map((admin) => admin.call<string>('CLUSTER', 'NODES')));
      return views.every((view) =>
        view.split('\n').some((line) => line.includes(`${heir.name}@`) && role.test(line)),
      );
    };
    await waitUntil('the new node is known', knownBy(/master/));
    await heir.admin.call('CLUSTER', 'REPLICATE', String(await owner.admin.call('CLUSTER', 'MYID')));
    await replicating(heir);
    await waitUntil('the replica is known', knownBy(/slave/));
    return async () => {
      await heir.admin.call('CLUSTER', 'FAILOVER');
      await waitUntil('the replica has taken over', knownBy(/master/));
      cluster.primaries[cluster.primaries.indexOf(owner)] = heir;
      cluster.replicas.push(owner);
    };
  }

  async stop(): Promise<void> {
    await this.cluster?.stop();
  }
}

function slotOfKey(key: string): number {
  return slotOf(Buffer.from(key, 'latin1'));
}
