// Has the engine put back, from its copy, what many keys depend on. lua/maintenance/repair.lua does the work.
import type { Logger } from 'pino';
import type { RepairFinding } from '../engine/calls/upkeep.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { printableNamespace } from './display.js';

/** How often the log says that something is still lost. */
const REPEAT_MS = 600_000;

const LOG_LINES = {
  restored: ['warn', 'was missing or damaged, and has been put back from its copy'],
  copied: ['debug', 'has been copied'],
  evicted: ['warn', 'was evicted together with its copy, so the keys that needed it count as evicted'],
  lost: ['error', 'is missing or damaged, and so is its copy; run shardlet verify'],
} as const;

export const REPAIRED_THINGS = {
  manifest: 'a manifest',
  codings: 'a coding',
  registry: 'the registry',
} satisfies Record<RepairFinding['what'], string>;

/** Looks after the copies on one primary. */
export class Repairer {
  /** By what could not be mended. */
  private readonly loggedAt = new Map<string, number>();

  constructor(
    private readonly engine: Engine,
    private readonly log: Logger | undefined,
  ) {}

  /** Writes only if something is amiss. Returns whether eviction may have left shards without a store. */
  async run(isThorough = false): Promise<boolean> {
    const check = await this.engine.call('maintenance.repair.check', { isThorough });
    // Damage seldom comes alone.
    const isDamaged = check.findings.some(({ outcome }) => outcome === 'restored');
    const mended = check.isDue
      ? await this.engine.call('maintenance.repair.run', { isThorough: isThorough || isDamaged })
      : undefined;
    for (const finding of (mended ?? check).findings) this.report(finding);
    return mended?.hasStrays === true;
  }

  private report({ db, what, outcome, pattern }: RepairFinding): void {
    if (outcome === 'lost') {
      const name = `${db} ${what} ${pattern}`;
      if (Date.now() < (this.loggedAt.get(name) ?? 0) + REPEAT_MS) return;
      this.loggedAt.set(name, Date.now());
    }
    const [level, text] = LOG_LINES[outcome];
    this.log?.[level](
      { db, namespace: pattern && printableNamespace(pattern) },
      `${REPAIRED_THINGS[what]} ${text}`,
    );
  }
}

/** For a tool, which may run while no proxy does. */
export async function repairAll(member: Member, log?: Logger): Promise<void> {
  for (const engine of member.engines) await new Repairer(engine, log).run(true);
}
