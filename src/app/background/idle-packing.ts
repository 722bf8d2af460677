import type { Bytes } from '../../common/bytes.js';
import type { Engine } from '../../engine/engine.js';
import type { Backlog, Outcome } from '../../links/backlog.js';
import type { Node } from '../../links/node.js';
import type { Job, Turn } from './runner.js';
import type { BackgroundThread } from './thread.js';

const KEYS_A_BATCH = 4096;
/** A batch takes several calls however few its keys are, so keys that come due are gathered for this long. */
const GATHER_MS = 750;
/** Keys that are still arriving are likely to be followed by many more, so a coding is sized for those too. */
const EXPECTED_GROWTH = 2;

/** Packs the keys that this proxy has left plain on one primary, once they are idle. */
export class IdlePacking implements Job {
  readonly name = 'pack';
  readonly everyMs = 250;
  readonly engine: Engine;
  private readonly backlog: Backlog;

  constructor(
    private readonly thread: BackgroundThread,
    node: Node,
  ) {
    this.engine = node.engine;
    this.backlog = node.backlog;
  }

  isDue(): boolean {
    return this.backlog.isUrgent || this.backlog.lagMs > GATHER_MS;
  }

  /** Writers would soon have to wait for room. */
  isPressing(): boolean {
    return this.backlog.isUrgent && this.backlog.isTight;
  }

  /** Keys that a failure leaves plain are out of the backlog. The next pass of compaction finds them. */
  async run(turn: Turn): Promise<void> {
    const { thread, engine, backlog } = this;
    const pack = async (db: number, keys: Bytes[]): Promise<Outcome> => {
      // A replica takes no write, and its primary's proxies find these keys.
      if (engine.isReplica) return { packed: 0, incompressible: 0 };
      const population = keys.length + backlog.size * EXPECTED_GROWTH;
      const isPressing = this.isPressing();
      return thread.run('pack', { primary: engine.primary.name, db, keys, population, isPressing }, turn);
    };
    // A command that has just been routed must reach Redis before its key is looked for.
    await new Promise(setImmediate);
    while ((await backlog.take(KEYS_A_BATCH, pack)) && this.isDue());
  }
}
