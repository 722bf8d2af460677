import type { Logger } from 'pino';
import type { Bytes } from '../../common/bytes.js';
import { messageOf } from '../../common/failure.js';
import type { Glob } from '../../common/glob.js';
import { stats } from '../../common/stats.js';
import type { Config } from '../../config/schema.js';
import { preludeFor } from '../../engine/bundle.js';
import type { Engine } from '../../engine/engine.js';
import { isDenied } from '../../engine/errors.js';
import type { Member } from '../../engine/member.js';
import { lacking } from '../../engine/requirements.js';
import { readDialect } from '../../engine/server-settings.js';
import type { Reading } from '../../format/layout.js';
import type { Node } from '../../links/node.js';
import { NodeSet } from '../../links/node-set.js';
import type { Lookups } from '../../lookup/lookups.js';
import { type Source, Sources } from '../../lookup/sources.js';
import type { Frame } from '../../resp/frame.js';
import type { Batch } from '../../rewrite/batch.js';
import { builtInCommands } from '../../rewrite/built-in-commands.js';
import { Catalog } from '../../rewrite/catalog.js';
import type { Command, CommandInfo, SpecialFor } from '../../rewrite/command.js';
import { knownCommands } from '../../rewrite/known-commands.js';
import type { Prelude } from '../../rewrite/script-binding.js';
import type { Scripts } from '../../rewrite/scripts.js';
import { Tables } from '../../rewrite/tables.js';
import { PasswordChecker } from '../access/passwords.js';
import { Users } from '../access/users.js';
import { LogicalFigures } from '../commands/figures.js';
import { PackingLog } from './packing-log.js';

/** What the proxy is given from the layers above it. */
export interface Extensions<Special> {
  specialFor: SpecialFor<Special>;
  /** The commands that only the proxy knows. */
  added: CommandInfo[];
  /** The text of SHARDLET STATUS. */
  status(): Promise<string>;
  /** The text of SHARDLET EXPLAIN. */
  explain(db: number, key: Bytes): Promise<string>;
  /** Carries out SHARDLET PACK, and returns how many keys it packed. */
  pack(db: number, keys: Bytes[]): Promise<number>;
}

/** What all clients of one proxy share: the primaries, and what is known of their commands, users and keys. */
export class Hub<Special = unknown> extends NodeSet {
  readonly users: Users;
  readonly tables = new Tables();
  readonly sources = new Sources();
  readonly figures = new LogicalFigures(this.member);
  readonly passwords = new PasswordChecker(this);
  catalog: Catalog<Special>;

  private readonly packingLog: PackingLog;
  private prelude: (Prelude & { catalog: unknown }) | undefined;
  private refreshing = false;

  constructor(
    member: Member,
    /** Replaced in place on a reload. */
    readonly config: Config,
    readonly log: Logger,
    readonly extensions: Extensions<Special>,
  ) {
    super(member);
    const { topology } = member;
    this.packingLog = new PackingLog(log);
    this.catalog = new Catalog(extensions.specialFor);
    this.users = new Users(
      this.own,
      () => topology.primaries.map(({ control }) => control).filter((control) => control.status === 'ready'),
      () => this.catalog,
      this.passwords,
    );
    member.tableIds = () => this.tables.ids;
    member.on('view', (engine) => this.takeView(engine));
    member.on('beat', () => this.beat());
  }

  namespaceOf({ buffer, bounds }: Frame, index: number): Glob | undefined {
    const { served } = this.member;
    const first = buffer[bounds[2 * index]];
    for (let at = 0; at < served.length; at++) {
      const glob = served[at];
      if (glob.firstByte >= 0 && glob.firstByte !== first) continue;
      if (glob.matches(buffer, bounds[2 * index], bounds[2 * index + 1])) return glob;
    }
    return undefined;
  }

  addToBatch(
    batch: Batch,
    db: number,
    frame: Frame,
    command: Command,
    namespace: Glob | undefined,
    slot: number,
    isBig: boolean,
  ): void {
    const { rewrite } = command;
    stats.rewrittenCommands++;
    const table =
      namespace && rewrite?.values && this.tables.find(db, namespace, frame, rewrite.finds === 'field');
    batch.add(frame, command, namespace, table, slot, isBig);
  }

  /** A primary's scripts, ready to wrap for the commands that it has. */
  scriptsOf({ scripts }: Node): Scripts {
    if (this.prelude?.catalog !== this.catalog) {
      const known = knownCommands(this.catalog.commands);
      this.prelude = { catalog: this.catalog, known, source: preludeFor(known) };
    }
    scripts.prelude = this.prelude;
    return scripts;
  }

  addToLookups(lookups: Lookups, frame: Frame, command: Command, source: Source, now: number): void {
    stats.rewrittenCommands++;
    stats.lookups++;
    lookups.add(frame, command.rewrite?.looksUp as Reading, source, now);
  }

  /** Reads again what the server says of its commands and its users. */
  async refresh(): Promise<void> {
    if (!this.catalog.isBuiltIn) await this.readCatalog();
    await this.users.refresh();
  }

  private async readCatalog(): Promise<void> {
    const { control, name } = this.home.engine.primary;
    const { added, specialFor } = this.extensions;
    try {
      if ((await control.call('COMMAND', 'COUNT')) !== this.catalog.size)
        this.catalog = await Catalog.read(control, specialFor, added);
    } catch (error) {
      if (!isDenied(error) || this.catalog.size > 0) throw error;
      const builtIn = builtInCommands(await readDialect(control));
      if (!builtIn) throw lacking(name, ['COMMAND']);
      this.catalog = Catalog.of(specialFor, [...builtIn, ...added]);
    }
  }

  private beat(): void {
    this.figures.beat();
    if (this.refreshing) return;
    this.refreshing = true;
    this.refresh()
      .catch((error) => this.log.debug({ problem: messageOf(error) }, 'cannot read the commands and users'))
      .finally(() => {
        this.refreshing = false;
      });
  }

  private takeView(engine: Engine): void {
    const { tables, reads } = engine.view;
    this.tables.learn(tables);
    this.sources.learn(reads);
    if (engine === this.home.engine && !this.isClosed)
      this.packingLog.report(engine.view, this.member.served);
  }
}
