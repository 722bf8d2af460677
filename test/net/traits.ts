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
  'exclusions',
  'idling',
  'tiny segments',
  'long sequences',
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

/** The chance of a trait that is not in the run's mix, where that is not a quarter. */
const CHANCES: Partial<Record<Trait, number>> = { cluster: 0.08, idling: 0.15, 'tiny segments': 0.4 };

export function drawTraits(random: Random, without: readonly Trait[]): Trait[] {
  const mix = random.pick(MIXES);
  const byChance = (trait: Trait): boolean => random.chance(CHANCES[trait] ?? 0.25);
  const traits = TRAITS.filter(
    (trait) => (byChance(trait) || mix.includes(trait)) && !without.includes(trait),
  );
  const conflicts = (trait: Trait): boolean =>
    (traits.includes('cluster') && NOT_ON_CLUSTER.includes(trait)) ||
    (traits.includes('tiny segments') && trait === 'long sequences');
  return traits.filter((trait) => !conflicts(trait));
}
