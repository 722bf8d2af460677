// Keys that a config excludes with "!pattern" are not packed. This unpacks those that are packed from before.
import { bufferOf } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { Glob } from '../common/glob.js';
import type { ExclusionStep } from '../engine/calls/operators.js';
import type { StoreSummary, WalkPosition } from '../engine/calls/stores.js';
import type { Member } from '../engine/member.js';
import type { Pace } from './pace.js';
import { refOf } from './places.js';
import type { Skips } from './skips.js';
import { Tour } from './tour.js';

/** Returns how many keys it has unpacked, or undefined if Redis lacks the room. */
async function unpackIn(tour: Tour, store: StoreSummary, pace: Pace): Promise<number | undefined> {
  let unpacked = 0;
  // Compaction may move entries past the walk, which then starts again.
  for (let versions = new Set<string>(), isWhole = false; !isWhole; versions = new Set()) {
    for (let next: WalkPosition | undefined = { part: 0, position: 0 }; next; await pace()) {
      const request = { ...refOf(store), ...next };
      const step: ExclusionStep = await tour.at(store.slot, (engine) =>
        engine.call('maintenance.exclusions.step', request),
      );
      if (step.full) return undefined;
      if (step.version) versions.add(step.version);
      unpacked += step.unpacked;
      next = step.next;
    }
    isWhole = versions.size <= 1;
  }
  return unpacked;
}

/** Unpacks every key that a member excludes, and returns their number. */
export async function unpackExcluded(
  member: Member,
  { patienceMs, pace, skips }: { patienceMs: number; pace: Pace; skips: Skips },
): Promise<number> {
  const views = member.engines.map(({ view }) => view);
  // A primary that has yet to hear of an exclusion may still pack its keys.
  const patterns = views[0].excluded.filter((one) => views.every(({ excluded }) => excluded.includes(one)));
  const globs = patterns.map((pattern) => new Glob(pattern));
  const touched = member.served.filter((namespace) => globs.some((glob) => namespace.overlaps(glob)));
  const tour = new Tour(member, patienceMs);
  const stores = touched.length > 0 ? await tour.stores(touched.map(({ pattern }) => pattern)) : [];
  const isConcerned = ({ kind, owner }: StoreSummary): boolean =>
    kind === 'strings' || globs.some((glob) => glob.matches(bufferOf(owner), 0, owner.length));
  const skippedBefore = skips.count;
  let [unpacked, isFull] = [0, false];
  for (const store of stores.filter(isConcerned)) {
    await skips.attempt(async () => {
      const count = await unpackIn(tour, store, pace);
      [unpacked, isFull] = [unpacked + (count ?? 0), count === undefined];
    });
    if (isFull)
      throw new Failure(
        'Excluded keys stay packed while Redis uses over 90% of its maxmemory. Raise maxmemory.',
      );
  }
  if (patterns.length > 0 && skips.count === skippedBefore)
    await Promise.all(
      member.engines.map((engine) => engine.call('maintenance.exclusions.settle', { patterns })),
    );
  return unpacked;
}
