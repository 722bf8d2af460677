import type { Bytes } from '../common/bytes.js';
import type { Engine } from '../engine/engine.js';
import { countIn } from '../rewrite/key-specs.js';

/** Knows which databases one primary has, so that the proxy can tell in advance where a queued SELECT leads. */
export class Databases {
  /** Every database up to this one exists, for as long as the session lasts. A restart may bring fewer. */
  private known = { highest: 0, session: '' };

  constructor(private readonly engine: Engine) {}

  /**
   * The database that a connection in `db` is in after SELECT with this argument. It throws if Redis cannot be asked:
   * a guess would have keys pinned in one database while their commands run in another.
   */
  async afterSelect(argument: Bytes, db: number): Promise<number> {
    const wanted = countIn(argument);
    return wanted !== undefined && (await this.has(wanted)) ? wanted : db;
  }

  /** This needs no new connection, so it works while Redis is at `maxclients`. */
  async has(db: number): Promise<boolean> {
    const { session } = this.engine.view;
    if (this.known.session !== session) this.known = { highest: 0, session };
    const { known } = this;
    if (db <= known.highest) return true;
    const { exists } = await this.engine.call('entry.requests.hasDatabase', { index: db });
    if (exists) known.highest = Math.max(known.highest, db);
    return exists;
  }
}
