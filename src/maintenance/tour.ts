import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import type { BrokenStore, StoreSummary } from '../engine/calls/stores.js';
import type { Engine } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { printable } from './display.js';
import { unpaced } from './pace.js';
import { isUnstable, nameOf, stepsOver, unstableSlot } from './places.js';

const RETRY_MS = 50;

/** A slot stayed in migration for longer than a tool waits. */
export class StalledSlot extends Failure {
  constructor(readonly slot: number) {
    super(`Slot ${slot} is migrating. Finish the migration, then run this again.`);
  }
}

/** A tool's way over all stores, which follows slots as they move and misses none. */
export class Tour {
  /** Stores that could not be read in the last listing. */
  broken: BrokenStore[] = [];

  constructor(
    readonly member: Member,
    private readonly patienceMs: number,
  ) {}

  /** Runs a step on the primary that has the slot, and again for as long as the slot is migrating. */
  async at<T>(slot: number | undefined, step: (engine: Engine) => Promise<T>): Promise<T> {
    const { topology } = this.member;
    const deadline = Date.now() + this.patienceMs;
    for (;;) {
      try {
        return await step(this.member.engineOf(topology.ownerOf(slot ?? 0)));
      } catch (error) {
        if (slot === undefined || !isUnstable(error)) throw error;
        if (Date.now() >= deadline) throw new StalledSlot(slot);
      }
      await sleep(RETRY_MS);
      await topology.refresh();
    }
  }

  /** Lists every collection and the strings of `patterns`, each once. By default a stalled slot is a failure. */
  async stores(patterns: Bytes[], onStall?: (stall: StalledSlot) => void): Promise<StoreSummary[]> {
    const stores = new Map<string, StoreSummary>();
    this.broken = [];
    const list = async (engine: Engine, slots: Engine['primary']['slots']): Promise<number[]> => {
      const skipped: number[] = [];
      const request = { patterns, thorough: true };
      for await (const step of stepsOver(engine, 'maintenance.places.list', request, unpaced, slots)) {
        for (const store of step.found) stores.set(nameOf(store), store);
        this.broken.push(...step.broken);
        skipped.push(...step.skipped);
      }
      return skipped;
    };

    const skipped = await Promise.all(
      this.member.engines.map((engine) => list(engine, engine.primary.slots)),
    );
    for (const slot of skipped.flat()) {
      try {
        await this.at(slot, async (engine) => {
          if ((await list(engine, [[slot, slot]])).length > 0) throw unstableSlot();
        });
      } catch (error) {
        if (!(error instanceof StalledSlot && onStall)) throw error;
        onStall(error);
      }
    }
    return [...stores.values()];
  }

  /** As stores(), for a tool that cannot do without one that is damaged. */
  async readableStores(patterns: Bytes[]): Promise<StoreSummary[]> {
    const stores = await this.stores(patterns);
    const damaged = this.broken.find(({ missing }) => !missing);
    if (damaged)
      throw new Failure(
        `Some packed data cannot be read (${printable(damaged.problem)}). Run shardlet verify.`,
      );
    return stores;
  }
}
