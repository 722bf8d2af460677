// What a run may have in it. Each run has only some traits, so that those it has come together often.
import type { Random } from '../support/differential/random.js';

export const TRAITS = [
  'cluster',
  'databases',
  'transactions',
  'scripts',
  'functions',
  'undeclared keys',
  'newer commands',
  'eviction',
  'expiry',
  'events',
  'tracking',
  'users',
  'full',
  'refusals',
  'maxclients',
  'pauses',
  'loading',
  'failover',
  'restart',
  'replica',
  'compaction',
  'loss',
] as const;

export type Trait = (typeof TRAITS)[number];

/** Traits whose code has much in common. Each run has one of these mixes, and other traits by chance. */
const MIXES: Trait[][] = [
  ['eviction', 'tracking', 'databases'],
  ['eviction', 'events', 'expiry', 'compaction'],
  ['maxclients', 'databases', 'transactions'],
  ['users', 'transactions', 'full'],
  ['users', 'scripts', 'undeclared keys', 'events', 'tracking'],
  ['functions', 'undeclared keys', 'databases'],
  ['restart', 'newer commands', 'scripts'],
  ['refusals', 'pauses', 'loading', 'transactions'],
  ['cluster', 'failover', 'scripts', 'undeclared keys'],
  ['replica', 'failover', 'tracking'],
];

/** A Cluster has one database and refuses tracking. Its nodes are replaced by failing over, and a slot's manifest has no copy. */
const NOT_ON_CLUSTER: Trait[] = ['databases', 'tracking', 'loading', 'restart', 'replica', 'loss'];

export function drawTraits(random: Random, without: readonly Trait[]): Trait[] {
  const mix = random.pick(MIXES);
  const byChance = (trait: Trait): boolean => random.chance(trait === 'cluster' ? 0.08 : 0.25);
  const traits = TRAITS.filter(
    (trait) => (byChance(trait) || mix.includes(trait)) && !without.includes(trait),
  );
  return traits.includes('cluster') ? traits.filter((trait) => !NOT_ON_CLUSTER.includes(trait)) : traits;
}
