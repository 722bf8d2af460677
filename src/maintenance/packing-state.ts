// The answer to "is everything packed, and if not, why not?", in one word and in a sentence or two.
import { sumOf } from '../common/arrays.js';
import { formatCount } from '../common/format.js';
import type { Facts, Report } from './facts.js';

export const PACKING_STATES = ['held', 'compacting', 'off', 'behind', 'waiting', 'done'] as const;

export interface Packing {
  state: (typeof PACKING_STATES)[number];
  /** In all namespaces, estimated from a sample. */
  plainKeys: number;
  text: string;
}

/** Packing is always a little late, as it goes by batches. */
const BEHIND_SECONDS = 5;

const WHY_PLAIN =
  'A key stays plain while it is in use, if it is excluded, or if packing would not pay. The next compaction takes the others, and shardlet compact does so now.';

function plainKeysOf({ namespaces }: Facts): number {
  return sumOf(namespaces, ({ keys }) => sumOf(keys, ({ plain }) => plain));
}

/** The reports of the proxies that are running now. */
export function runningProxies({ reports }: Facts): Required<Report>['proxy'][] {
  return reports.flatMap(({ proxy, silentSince }) => (proxy && !silentSince ? proxy : []));
}

/** Whether a proxy may hold keys plain without running. */
export function hasSilentProxy({ reports, awaitsLostProxy }: Facts): boolean {
  return awaitsLostProxy || reports.some(({ proxy, silentSince }) => proxy && silentSince);
}

function explain(facts: Facts, plainKeys: number): [Packing['state'], string] {
  const { background, namespaces } = facts;
  const proxies = runningProxies(facts);
  const backlog = sumOf(proxies, ({ backlogKeys }) => backlogKeys);
  const lagSeconds = Math.max(0, ...proxies.map((proxy) => proxy.lagSeconds));
  if (hasSilentProxy(facts))
    return ['held', 'The keys that a silent proxy was using cannot be packed for now.'];
  if (background) {
    const { phase, done, total } = background;
    return ['compacting', `Compaction is running: ${phase}, ${formatCount(done)} of ${formatCount(total)}.`];
  }
  // The keys of a namespace that has yet to start are not counted.
  if (
    namespaces.some(
      ({ state, keys }) =>
        state === 'waiting' || (state === 'retired' && keys.some(({ plain }) => plain > 0)),
    )
  )
    return ['held', 'A namespace does not pack now, and its notice says why.'];
  if (plainKeys > 0 && !proxies.some(({ packs }) => packs))
    return [
      'off',
      'No running proxy packs in the background. Run shardlet compact, or set backgroundCompaction: true.',
    ];
  if (lagSeconds >= BEHIND_SECONDS)
    return [
      'behind',
      `Packing is ${formatCount(lagSeconds)} s behind, with ${formatCount(backlog)} keys to go.`,
    ];
  const recentKeys = backlog + sumOf(proxies, ({ stayingKeys }) => stayingKeys);
  if (recentKeys === 0)
    return plainKeys === 0
      ? ['done', 'A sample of the namespaces has no plain key.']
      : ['waiting', WHY_PLAIN];
  const recent = `Keys that were used lately, and will be packed once they have been idle: ${formatCount(recentKeys)}.`;
  // A few recent keys must not seem to account for many that are plain.
  return ['waiting', plainKeys > 2 * recentKeys ? `${recent} ${WHY_PLAIN}` : recent];
}

export function packingOf(facts: Facts): Packing {
  const plainKeys = plainKeysOf(facts);
  const [state, reason] = explain(facts, plainKeys);
  return {
    state,
    plainKeys,
    text: plainKeys > 0 ? `Plain keys: about ${formatCount(plainKeys)}. ${reason}` : reason,
  };
}
