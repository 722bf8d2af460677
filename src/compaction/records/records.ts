// The two phases of a pass that concern records: packing the keys that are still plain, and reviewing the codings.
import { sumOf } from '../../common/arrays.js';
import type { Bytes } from '../../common/bytes.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { MIN_TTL_MS } from '../../format/names.js';
import { deleteUnusedCodings, patiently } from '../../maintenance/codings.js';
import { keysByNamespace } from '../keyspace.js';
import { ahead, type Location, type Pass, type Surveyed } from '../pass.js';
import { tighten } from '../store.js';
import { isPacking, surveyAll } from '../survey.js';
import { Families } from './families.js';
import { RecordPacker } from './packer.js';
import { RecordReview } from './review.js';

/** The most that is kept in memory to train codings on, in a tool and beside a proxy's clients. */
export const SAMPLE_BYTES = { tool: 24 * 2 ** 20, background: 6 * 2 ** 20 };
/** In the background, a key that no proxy has pinned is left if Redis has seen it used this lately. */
const IDLE_SECONDS = 2;
/** In the background, a younger coding is kept though no store uses it: a proxy may be about to. */
const FRESH_CODING_MS = 30_000;

function sampleBytesOf({ options }: Pass): number {
  return SAMPLE_BYTES[options.background ? 'background' : 'tool'];
}

/**
 * Makes records of whatever is still plain in a database. The pass has found about `count` such keys, and has since
 * packed `taken` of them as short strings.
 */
export async function packRecords(
  pass: Pass,
  member: Member,
  database: Location,
  count: number,
  taken: number,
): Promise<void> {
  const { skips } = pass;
  const { background, pace, patienceMs } = pass.options;
  const [{ engine }, { db }] = [database, database.ref];
  const name = `${engine.primary.name} ${db} plain`;
  if (count === 0 || !pass.schedule.isDue(name, { plain: count, packed: 0, churn: 0 })) return;
  const sampleBytes = sampleBytesOf(pass);
  const advance = pass.phase('packing', Math.max(count - taken, 0));
  // A namespace at a time has all the room for its sample, and the next one trains while it is packed.
  async function* prepared(): AsyncGenerator<[RecordPacker, Bytes[]]> {
    for await (const { keys, among } of keysByNamespace(member, database, sampleBytes, pace)) {
      const families = await new Families(member, db, patienceMs).load();
      const packer = new RecordPacker(member, { engine, db }, families, pass.planner, {
        mode: 'scan',
        idleSeconds: background ? IDLE_SECONDS : 0,
        leastTtlMs: MIN_TTL_MS,
        population: keys.length * Math.max(count / among, 1) * member.engines.length,
        sampleBytes,
        steps: background ? 'short' : 'long',
        pace,
        skips,
        onRead: advance,
      });
      let rest: Bytes[] | undefined;
      await skips.attempt(async () => {
        rest = await packer.prepare(keys);
      });
      if (rest) yield [packer, rest];
    }
  }
  await pass.attempt(name, async () => {
    for await (const [packer, keys] of ahead(prepared())) {
      await skips.attempt(() => packer.add(keys).then(() => packer.finish()));
      pass.changed += packer.packed;
      pass.busySmallKeys += packer.busy;
    }
    // Some of the keys that were counted have been deleted since, or have become big keys.
    advance(count);
  });
}

/** Brings the records of each namespace to their best codings, and deletes the codings that none has. */
export async function reviewRecords(
  pass: Pass,
  member: Member,
  engines: Engine[],
  dbs: Set<number>,
): Promise<void> {
  const { background, patienceMs = 0 } = pass.options;
  const ofSmallKeys = ({ stats }: Surveyed): boolean => stats.pattern !== undefined;
  const listAll = (): Promise<Surveyed[]> => surveyAll(pass, engines, ofSmallKeys, 'served');
  const all = await listAll();
  const packing = all.filter(isPacking);
  let hasReviewed = false;
  for (const db of dbs) {
    let families: Families | undefined;
    for (const namespace of member.served) {
      const stores = packing.filter(({ stats }) => stats.db === db && stats.pattern === namespace.pattern);
      if (stores.length === 0) continue;
      families ??= await new Families(member, db, patienceMs).load();
      const { retired } = families;
      const name = `${db} records ${namespace.pattern}`;
      const churn = sumOf(stores, ({ stats }) => stats.churn);
      const counts = { plain: sumOf(stores, ({ stats }) => stats.count), packed: 0, churn };
      const usesRetired = stores.some(({ stats }) => stats.codings.some((id) => retired.has(id)));
      if (!pass.schedule.isDue(name, counts) && !usesRetired) continue;
      hasReviewed = true;
      const review = new RecordReview(pass, namespace, stores, await families.load());
      await pass.attempt(name, async () => {
        const changedBefore = pass.changed;
        await review.run(sampleBytesOf(pass));
        const hasRecoded = pass.changed > changedBefore;
        for (const { location, stats } of stores)
          if (hasRecoded || stats.churn > 0 || stats.isSlack)
            await pass.skips.attempt(() => tighten(pass, location));
      });
    }
  }
  const latest = hasReviewed ? await listAll() : all;
  const used = new Set(latest.flatMap(({ stats }) => stats.codings));
  const mayBeUnused = (id: string, chosenAt: number): boolean =>
    !used.has(id) && (!background || Date.now() - chosenAt > FRESH_CODING_MS);
  for (const db of dbs)
    await pass.skips.attempt(() =>
      patiently(member, patienceMs, () => deleteUnusedCodings(member, db, mayBeUnused)),
    );
}
