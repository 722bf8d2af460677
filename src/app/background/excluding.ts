import type { Logger } from 'pino';
import { textOfBytes } from '../../common/bytes.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { unpackExcluded } from '../../maintenance/exclusions.js';
import { type Job, LEASE_EVERY_MS, type Turn } from './runner.js';

const SHARE = 0.1;
const MIGRATION_PATIENCE_MS = 30_000;
/** A store that gives an error keeps the work from ending, and each attempt reads all the others again. */
const REST_AFTER_SKIPS_MS = 60_000;

/** Unpacks, on all primaries, the keys that were packed before a config excluded them. */
export class Excluding implements Job {
  readonly name = 'unpack excluded keys';
  readonly everyMs = LEASE_EVERY_MS;
  readonly ownShare = (): number => SHARE;
  readonly lease = { onRenewal(): void {} };
  private restUntil = 0;

  constructor(
    private readonly member: Member,
    private readonly log: Logger,
  ) {}

  get engine(): Engine {
    return this.member.engines[0];
  }

  isDue(): boolean {
    return this.hasWork && Date.now() >= this.restUntil;
  }

  get hasWork(): boolean {
    return this.member.engines.some(({ view, isReplica }) => view.unsettled.length > 0 && !isReplica);
  }

  async run(turn: Turn): Promise<void> {
    const excluded = this.engine.view.excluded.map(textOfBytes);
    const unpacked = await unpackExcluded(this.member, { ...turn, patienceMs: MIGRATION_PATIENCE_MS });
    if (turn.skips.count > 0) this.restUntil = Date.now() + REST_AFTER_SKIPS_MS;
    else this.log.info({ excluded, unpacked }, 'the excluded keys are plain');
    await this.member.sync();
  }
}
