// A migration that was cancelled, or whose source failed over, leaves some of a slot's keys on another node, and
// the owner with no mark of it. Its engine would take those keys for deleted, and delete or overwrite the rest.
import { batchesOf } from '../common/arrays.js';
import { SLOT_COUNT } from '../upstream/locator.js';
import type { Primary } from '../upstream/topology.js';
import { databasesOf } from './databases.js';
import type { Engine } from './engine.js';

/** To count the keys of so many slots keeps Redis busy for a millisecond or two. */
const SLOTS_A_STEP = 1024;
/** Keys are moved a slot or a few at a time. More slots than this are copies, as in an atomic migration. */
const MAX_UNMARKED_SLOTS = 16;

/** What the last look at a primary found in slots that it does not own. */
interface Findings {
  /** It has data of a namespace in these. */
  withData: number[];
  /** It is importing these, and has nothing of a namespace in them yet. */
  empty: number[];
}

function owns({ slots }: Primary, slot: number): boolean {
  return slots.some(([first, last]) => first <= slot && slot <= last);
}

/** The slots among these, but for its own, that a function of lua/maintenance.slots.lua finds on a primary. */
async function find(engine: Engine, name: 'withKeys' | 'withPackedData', among: number[]): Promise<number[]> {
  const foreign = among.filter((slot) => !owns(engine.primary, slot));
  const found = new Set<number>();
  for (const db of foreign.length > 0 ? await databasesOf(engine) : [])
    for (const slots of batchesOf(foreign, SLOTS_A_STEP))
      for (const slot of (await engine.call(`maintenance.slots.${name}`, { db, slots })).slots)
        found.add(slot);
  return [...found];
}

/** Other nodes' slots in which a primary has keys, though Redis shows no migration of them. */
async function unmarkedOn(engine: Engine): Promise<number[]> {
  const occupied = await find(engine, 'withKeys', [...Array(SLOT_COUNT).keys()]);
  return occupied.length > MAX_UNMARKED_SLOTS ? [] : occupied;
}

/** The slots of a Cluster in which a primary other than the owner has data of a namespace. */
export class SplitSlots {
  private readonly findings = new WeakMap<Engine, Findings>();
  private readonly looking = new WeakSet<Engine>();

  /** Those that belong to one of the primaries. A slot that is being imported counts until it has been looked at. */
  ownedBy(owner: Engine, all: Engine[]): number[] {
    // A migration's target stays among the primaries after it has failed over.
    const others = all.filter((engine) => engine !== owner && !engine.isReplica);
    const split = others.flatMap((engine) => {
      const { withData = [], empty = [] } = this.findings.get(engine) ?? {};
      return [...withData, ...engine.primary.importing.filter((slot) => !empty.includes(slot))];
    });
    return [...new Set(split)].filter((slot) => owns(owner.primary, slot));
  }

  /** Looks through all slots the first time, and later at those that are split or being imported. */
  async refresh(engine: Engine): Promise<void> {
    if (!engine.clustered || engine.isReplica || this.looking.has(engine)) return;
    this.looking.add(engine);
    try {
      const { importing } = engine.primary;
      const known = this.findings.get(engine)?.withData ?? (await unmarkedOn(engine));
      const withData = await find(engine, 'withPackedData', [...new Set([...known, ...importing])]);
      this.findings.set(engine, { withData, empty: importing.filter((slot) => !withData.includes(slot)) });
    } finally {
      this.looking.delete(engine);
    }
  }
}
