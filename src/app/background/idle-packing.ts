import type { Bytes } from '../../common/bytes.js';
import { packKeys } from '../../compaction/records/pack-keys.js';
import type { RecordPacker } from '../../compaction/records/packer.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { MIN_TTL_MS } from '../../format/names.js';
import type { Backlog } from '../../links/backlog.js';
import type { Node } from '../../links/node.js';
import type { Job, Turn } from './runner.js';

const KEYS_A_BATCH = 4096;
/** The part of the time that packing takes while it is not urgent. */
const SHARE = 0.25;
/** Keys that are still arriving are likely to be followed by many more, so a coding is sized for those too. */
const EXPECTED_GROWTH = 2;

/** Packs the keys that this proxy has left plain on one primary, once they are idle. */
export class IdlePacking implements Job {
  readonly name = 'pack';
  readonly everyMs = 250;
  readonly engine: Engine;
  private readonly backlog: Backlog;

  constructor(
    private readonly member: Member,
    node: Node,
  ) {
    this.engine = node.engine;
    this.backlog = node.backlog;
  }

  readonly share = (): number => (this.backlog.isUrgent ? 1 : SHARE);

  isDue(): boolean {
    return this.backlog.isUrgent || this.backlog.lagMs > 0;
  }

  /** Keys that a failure leaves plain are out of the backlog. The next pass of compaction finds them. */
  async run(turn: Turn): Promise<void> {
    const { member, engine, backlog } = this;
    const pack = (db: number, keys: Bytes[]): Promise<RecordPacker> => {
      const population = keys.length + backlog.size * EXPECTED_GROWTH;
      return packKeys(member, { engine, db }, [keys], {
        ...turn,
        leastTtlMs: MIN_TTL_MS,
        population,
        haste: backlog.isTight && backlog.isUrgent ? 'urgent' : 'idle',
      });
    };
    // A command that has just been routed must reach Redis before its key is looked for.
    await new Promise(setImmediate);
    while (await backlog.take(KEYS_A_BATCH, pack));
  }
}
