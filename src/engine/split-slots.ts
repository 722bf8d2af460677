// A migration that was cancelled, or whose source failed over, leaves some of a slot's keys on another node, and
// the owner with no mark of it. Its engine would take those keys for deleted, and delete or overwrite the rest.
import { batchesOf } from '../common/arrays.js';
import { SLOT_COUNT } from '../upstream/locator.js';
import type { Primary } from '../upstream/topology.js';
import { databasesOf } from './databases.js';
import { type Engine, listOf } from './engine.js';

/** To count the keys of so many slots holds Redis for a millisecond or two. */
const SLOTS_A_STEP = 1024;

function owns({ slots }: Primary, slot: number): boolean {
  return slots.some(([first, last]) => first <= slot && slot <= last);
}

/** Of these slots, those in which a primary has physical keys, or with `heads` any key of a namespace. */
async function heldAmong(engine: Engine, slots: number[], heads: boolean): Promise<number[]> {
  const foreign = slots.filter((slot) => !owns(engine.primary, slot));
  const held: number[] = [];
  for (const db of foreign.length > 0 ? await databasesOf(engine) : [])
    for (const some of batchesOf(foreign, SLOTS_A_STEP))
      held.push(
        ...listOf(await engine.read<number[]>('maintenance.strays.heldSlots', { db, slots: some, heads })),
      );
  return held;
}

/** The slots of a Cluster in which a primary other than the owner holds packed data. */
export class SplitSlots {
  private readonly heldBy = new WeakMap<Engine, number[]>();
  private readonly looking = new WeakSet<Engine>();

  /** Those that belong to one of the primaries. */
  ownedBy(owner: Engine, all: Engine[]): number[] {
    const held = all.flatMap((engine) => (engine === owner ? [] : (this.heldBy.get(engine) ?? [])));
    return held.filter((slot) => owns(owner.primary, slot));
  }

  /** Looks through all slots the first time, and later at those that are split or being imported. */
  async refresh(engine: Engine): Promise<void> {
    if (!engine.clustered || this.looking.has(engine)) return;
    this.looking.add(engine);
    try {
      // With no mark of a migration, a plain key that is out of place may have been so for years.
      const known =
        this.heldBy.get(engine) ?? (await heldAmong(engine, [...Array(SLOT_COUNT).keys()], false));
      this.heldBy.set(
        engine,
        await heldAmong(engine, [...new Set([...known, ...engine.primary.importing])], true),
      );
    } finally {
      this.looking.delete(engine);
    }
  }
}
