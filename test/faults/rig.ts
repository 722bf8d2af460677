import assert from 'node:assert/strict';
import { enterMode, type Mode, USUAL_MODE } from '../support/modes.js';
import { PHYSICAL_PREFIX } from '../support/physical.js';
import { HOST, type ProxyServer, startProxy } from '../support/servers.js';
import { SingleServer } from '../support/sites.js';
import { ask, eventually, isErrorText } from './helpers.js';
import { Relay } from './relay.js';

/** The first namespace is always listed. The second is ejected and added again. */
export const PREFIXES = ['live:', 'moving:'];
export const NAMESPACES = PREFIXES.map((prefix) => `${prefix}*`);

/** A user of the load, as each new server starts with it. */
export const USER = ['app', 'on', '>secret', '~live:*', '~moving:*', '~outside:*', '+@all'];

const REDIS_ARGS = [
  ...['--appendonly', 'yes', '--appendfsync', 'always', '--auto-aof-rewrite-min-size', '4mb'],
  ...['--user', ...USER],
];

export interface RelayedProxy {
  relay: Relay;
  proxy: ProxyServer;
}

/** A durable Redis and two proxies, each behind a relay of its own. */
export class Rig {
  /** The ids of the trained codings that have been seen. */
  readonly codings = new Set<string>();
  private mode = USUAL_MODE;

  private constructor(
    readonly redis: SingleServer,
    /** Never killed, so that its memory can be followed. */
    readonly survivor: RelayedProxy,
    readonly victim: RelayedProxy,
    /** The way to Redis for `compact` and `eject`. */
    readonly toolRelay: Relay,
  ) {}

  /** `workers` are the survivor's. */
  static async start(program: string, workers: number): Promise<Rig> {
    const redis = await new SingleServer(program, true, REDIS_ARGS).start();
    const relayed = async (workers: number) => {
      const relay = await Relay.start(redis.port);
      return { relay, proxy: await startProxy({ upstream: relay.url, namespaces: NAMESPACES, workers }) };
    };
    const [survivor, victim] = await Promise.all([relayed(workers), relayed(1)]);
    return new Rig(redis, survivor, victim, await Relay.start(redis.port));
  }

  get url(): string {
    return `redis://${HOST}:${this.redis.port}`;
  }

  get sides(): RelayedProxy[] {
    return [this.survivor, this.victim];
  }

  readonly countPlain = async (keys: string[]) => (await ask(this.redis.port, [['EXISTS', ...keys]]))[0];

  async noteCodings(): Promise<void> {
    const [fields] = await ask(this.redis.port, [['HKEYS', `${PHYSICAL_PREFIX}codings`]]);
    for (const field of fields as string[]) if (!field.includes(':')) this.codings.add(field);
  }

  /** Changes the mode on Redis itself, and tells no proxy. With no changes, it gives a new server the old one's. */
  async setMode(changes: Partial<Mode> = {}): Promise<void> {
    this.mode = { ...this.mode, ...changes };
    await enterMode(this.redis.admins[0], this.mode);
  }

  async restartVictim(): Promise<void> {
    const { relay, proxy } = this.victim;
    await proxy.kill();
    this.victim.proxy = await startProxy({ upstream: relay.url, namespaces: NAMESPACES, listen: proxy.port });
  }

  /** Waits until both proxies take writes again. */
  async recovered(): Promise<void> {
    for (const { proxy } of this.sides) {
      await eventually(async () => {
        const [reply] = await ask(proxy.port, [['INCR', 'live:probe']]);
        assert.ok(!isErrorText(reply), `a proxy still answers ${reply}`);
      });
    }
  }

  async stop(): Promise<void> {
    await Promise.all(this.sides.map(({ proxy }) => proxy.kill()));
    await Promise.all([...this.sides.map(({ relay }) => relay.stop()), this.toolRelay.stop()]);
    await this.redis.stop();
  }
}
