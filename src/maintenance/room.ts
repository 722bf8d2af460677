// Whether namespaces fit in maxmemory as plain keys, and which keys of a cache must go so that they do.
import { sumOf } from '../common/arrays.js';
import type { Bytes } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { formatBytes, formatCount } from '../common/format.js';
import { Namespace, spelledOut } from '../common/namespace.js';
import type { StoreSummary } from '../engine/calls/stores.js';
import type { Engine } from '../engine/engine.js';
import { ColdKeys } from './cold-keys.js';
import { quoted } from './display.js';
import type { Tour } from './tour.js';
import { memoryOf, totalOf, type Weight, weigh } from './weigh.js';

/** The estimate of plain keys is low for some allocators. */
const ROOM_MARGIN = 1.25;

/** A primary that lacks room, and can get it by evicting `count` of the `keys`. */
interface Shortage {
  /** What is short, and how many keys would have to go, as sentences. */
  problem: string;
  remedy: string;
  keys: ColdKeys;
  count: number;
}

async function weighAll({ member }: Tour, engine: Engine, stores: StoreSummary[]): Promise<Weight> {
  const weights: Weight[] = [];
  for (const name of new Set(stores.map(({ namespace }) => namespace))) {
    const scales = { member, engine, prefix: new Namespace(name ?? '').prefix.length, exact: true };
    weights.push(
      await weigh(
        scales,
        stores.filter(({ namespace }) => namespace === name),
      ),
    );
  }
  return totalOf(weights);
}

/** Undefined if the primary has room. Throws if evicting cannot make enough. */
async function shortageOn(
  tour: Tour,
  engine: Engine,
  stores: StoreSummary[],
  names: Bytes[],
): Promise<Shortage | undefined> {
  const { used, most } = await memoryOf(engine);
  const small = stores.filter(({ kind }) => kind === 'strings');
  const ofSmall = await weighAll(tour, engine, small);
  const ofBig = await weighAll(
    tour,
    engine,
    stores.filter(({ kind }) => kind !== 'strings'),
  );
  const { bytes, plainBytes } = totalOf([ofSmall, ofBig]);
  const growth = plainBytes * ROOM_MARGIN - bytes;
  if (growth <= 0 || used + growth <= most) return undefined;

  const problem = `With ${names.map(spelledOut).map(quoted).join(', ')} as plain keys, ${engine.primary.name} would need up to ${formatBytes(used + growth)}, and its maxmemory is ${formatBytes(most)}.`;
  const { eviction, policy } = engine.view;
  const keys = eviction === 'none' ? undefined : await ColdKeys.find(tour, engine, small);
  const bytesAKey = (ofSmall.plainBytes * ROOM_MARGIN) / sumOf(small, ({ count }) => count);
  const needed = Math.ceil((used + growth - most) / bytesAKey);
  // Under an allkeys policy, Redis evicts other keys for any room that is still short.
  const count = keys && eviction === 'all' ? Math.min(needed || 0, keys.count) : needed;
  if (!keys || !(count <= keys.count))
    throw new Failure(
      `${problem} Raise maxmemory first. Its policy, ${policy}, cannot evict enough of these keys.`,
    );
  const order = keys.isOrdered
    ? 'the coldest first'
    : 'in no order, since only a running proxy knows which are cold';
  const remedy = `${formatCount(count)} of the ${formatCount(keys.count)} packed keys that ${policy} may evict, ${order}`;
  return { problem, remedy, keys, count };
}

/**
 * Sees to it that every primary has room for the namespaces as plain keys, and returns how many keys it has evicted.
 * It evicts only if it is given `announce`, which is told first. Otherwise it throws where room is short.
 */
export async function makeRoom(
  tour: Tour,
  names: Bytes[],
  announce?: (text: string) => void,
): Promise<number> {
  const { engines, topology } = tour.member;
  const shortages: Shortage[] = [];
  let stores: StoreSummary[] | undefined;
  for (const engine of engines) {
    if ((await memoryOf(engine)).most === 0) continue;
    stores ??= (await tour.readableStores(names)).filter(
      ({ orphan, namespace }) => !orphan && namespace !== undefined && names.includes(namespace),
    );
    const here = stores.filter(({ slot }) => topology.ownerOf(slot ?? 0) === engine.primary);
    const shortage = await shortageOn(tour, engine, here, names);
    if (shortage) shortages.push(shortage);
  }
  if (shortages.length > 0 && !announce) {
    const advice = ({ problem, remedy }: Shortage): string =>
      `${problem} Raise maxmemory first, or add --evict to drop ${remedy}.`;
    throw new Failure(shortages.map(advice).join('\n'));
  }
  for (const { problem, remedy } of shortages) announce?.(`${problem} Dropping ${remedy}.`);
  let evicted = 0;
  for (const { keys, count } of shortages) evicted += await keys.evict(count);
  return evicted;
}
