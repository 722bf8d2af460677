import { stats } from '../../common/stats.js';
import type { View } from '../../engine/heartbeat.js';
import type { Keys } from '../../links/pins/gate.js';
import type { Lookups } from '../../lookup/lookups.js';
import type { Attempt } from '../../lookup/read.js';
import { type Source, Sources } from '../../lookup/sources.js';
import type { Frame } from '../../resp/frame.js';
import type { Batch } from '../../rewrite/batch.js';
import type { Command } from '../../rewrite/command.js';
import { Tables } from '../../rewrite/tables.js';

/** What heartbeats have told of the stores in use: the tables that code their values, and where their entries lie. */
export class Layouts {
  readonly tables = new Tables();
  readonly sources = new Sources();
  /** The lookups that Redis would count as a use of their key. */
  uses = 0;

  learn({ tables, reads }: View): void {
    this.tables.learn(tables);
    this.sources.learn(reads);
  }

  /** Adds a command to a call of the engine, with its values coded if the store's table is known. */
  addToBatch(batch: Batch, db: number, frame: Frame, command: Command, target: Keys, isBig: boolean): void {
    const { rewrite } = command;
    const { namespace } = target;
    stats.rewrittenCommands++;
    const table =
      namespace && rewrite?.values && this.tables.find(db, namespace, frame, rewrite.finds === 'field');
    batch.add(frame, command, namespace, table, target.slot, isBig);
  }

  addToLookups(
    lookups: Lookups,
    frame: Frame,
    command: Command,
    source: Source,
    slot: number,
    attempt: Attempt,
    now: number,
  ): void {
    stats.rewrittenCommands++;
    if (attempt === 'second') stats.secondLookups++;
    else stats.lookups++;
    if (source.kind === 'strings' && (command.reader || command.rewrite?.looksUp)) this.uses++;
    lookups.add(frame, command, source, slot, attempt, now);
  }
}
