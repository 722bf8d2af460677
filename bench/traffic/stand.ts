// The servers that an open-loop load runs against.
import { startPrimaries } from '../cluster/upstream.js';
import { type Command, type Exchange, stream } from '../support/connection.js';
import { type RunningProxy, shardlet, twemproxy } from '../support/contenders.js';
import { pin } from '../support/machine.js';
import type { Settings } from '../support/section.js';
import {
  compact,
  dataMemory,
  loadLibrary,
  startSingle,
  streamDirectly,
  type Upstream,
} from '../support/upstream.js';
import type { Door } from './open-loop.js';

export const CONTENDERS = ['direct', 'twemproxy', 'shardlet'] as const;
export type ContenderName = (typeof CONTENDERS)[number];

export interface Plan {
  through: ContenderName;
  isCluster: boolean;
  namespaces: string[];
  /** The commands that make the data. */
  creations: Command[];
  /** Shardlet is to find the data plain. */
  staysPlain?: boolean;
}

/** Redis with its data. The proxy starts apart from it, since Shardlet sets to work at once. */
export interface Stand {
  plan: Plan;
  upstream: Upstream;
  /** Growth of `used_memory` since Redis was empty, without the function library. */
  bytes(): Promise<number>;
  plainBytes: number;
}

export interface Entrance {
  doors: Door[];
  proxy?: RunningProxy;
}

export function chosenContenders({ through }: Settings): ContenderName[] {
  return CONTENDERS.filter((name) => through?.includes(name) ?? true);
}

/** twemproxy cannot speak to a Cluster, so it gets as many ordinary servers. */
async function startShards(): Promise<Upstream> {
  const shards = await Promise.all([startSingle(), startSingle(), startSingle()]);
  return {
    url: shards[0].url,
    primaries: shards.flatMap(({ primaries }) => primaries),
    stop: () => Promise.all(shards.map(({ stop }) => stop())),
  };
}

export async function setUp(plan: Plan): Promise<Stand> {
  const { through, isCluster, namespaces, creations, staysPlain } = plan;
  const startSeveral = through === 'twemproxy' ? startShards : startPrimaries;
  const upstream = await (isCluster ? startSeveral() : startSingle());
  if (through === 'shardlet') await loadLibrary(upstream);
  const empty = await dataMemory(upstream);
  const bytes = async (): Promise<number> => (await dataMemory(upstream)) - empty;
  const exchanges = creations.map((command): Exchange => [command]);
  if (through === 'twemproxy') {
    const loader = await twemproxy(upstream);
    await stream(loader.port, exchanges).finally(loader.stop);
  } else await streamDirectly(upstream, () => exchanges);
  const plainBytes = await bytes();
  if (through === 'shardlet' && !staysPlain) await compact(upstream, namespaces);
  return { plan, upstream, bytes, plainBytes };
}

/** Starts the contender's proxy, if it has one. */
export async function open({ plan, upstream }: Stand, isPinned: boolean): Promise<Entrance> {
  for (const { pid } of [process, ...upstream.primaries]) await pin(pid, isPinned ? 'redis' : 'all');
  if (plan.through === 'direct') return { doors: upstream.primaries };
  const proxy = await (plan.through === 'shardlet'
    ? shardlet('Shardlet', upstream, plan.namespaces)
    : twemproxy(upstream));
  if (!isPinned) await pin(proxy.pid, 'all');
  return { doors: [{ port: proxy.port, owns: () => true }], proxy };
}
