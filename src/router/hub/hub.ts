import type { Logger } from 'pino';
import type { Bytes } from '../../common/bytes.js';
import { messageOf } from '../../common/failure.js';
import type { Glob } from '../../common/glob.js';
import type { Config } from '../../config/schema.js';
import type { Engine } from '../../engine/engine.js';
import type { Member } from '../../engine/member.js';
import { NodeSet } from '../../links/node-set.js';
import { namespaceAt } from '../../links/pins/gate.js';
import type { Frame } from '../../resp/frame.js';
import type { Catalog } from '../../rewrite/catalog.js';
import type { CommandInfo, SpecialFor } from '../../rewrite/command.js';
import { PasswordChecker } from '../access/passwords.js';
import { Users } from '../access/users.js';
import { LogicalFigures } from '../commands/figures.js';
import { Layouts } from './layouts.js';
import { PackingLog } from './packing-log.js';
import { ServerCommands } from './server-commands.js';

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

/** Builds the parts that all clients of one proxy share, and passes each heartbeat on to them. */
export class Hub<Special = unknown> {
  readonly clustered: boolean;
  readonly nodes: NodeSet;
  readonly commands: ServerCommands<Special>;
  readonly users: Users;
  readonly passwords: PasswordChecker;
  readonly layouts = new Layouts();
  readonly figures: LogicalFigures;

  private readonly packingLog: PackingLog;
  private isRefreshing = false;

  constructor(
    readonly member: Member,
    /** Replaced in place on a reload. */
    readonly config: Config,
    readonly log: Logger,
    readonly extensions: Extensions<Special>,
  ) {
    const { topology } = member;
    this.clustered = topology.clustered;
    member.actAsProxy({
      settleCommands: () => this.nodes.settleCommands(),
      learnServer: (primary, dialect) => this.commands.learn(primary, dialect),
      tableIds: () => this.layouts.tables.ids,
    });
    this.nodes = new NodeSet(member);
    this.commands = new ServerCommands(topology, extensions.specialFor, extensions.added);
    this.passwords = new PasswordChecker(this.nodes);
    this.users = new Users(
      this.nodes.own,
      () => topology.primaries.map(({ control }) => control).filter((control) => control.status === 'ready'),
      () => this.catalog,
      this.passwords,
    );
    this.figures = new LogicalFigures(member, this.layouts);
    this.packingLog = new PackingLog(log);
    member.on('view', (engine) => this.takeView(engine));
    member.on('beat', () => this.beat());
  }

  get catalog(): Catalog<Special> {
    return this.commands.catalog;
  }

  namespaceOf(frame: Frame, index: number): Glob | undefined {
    return namespaceAt(this.member.served, frame, index);
  }

  /** Reads again what the server says of its commands and its users. */
  async refresh(): Promise<void> {
    await Promise.all([this.commands.refresh(), this.users.refresh()]);
  }

  private beat(): void {
    this.figures.beat();
    if (this.isRefreshing) return;
    this.isRefreshing = true;
    this.refresh()
      .catch((error) => this.log.debug({ problem: messageOf(error) }, 'cannot read the commands and users'))
      .finally(() => {
        this.isRefreshing = false;
      });
  }

  private takeView(engine: Engine): void {
    const { home, isClosed } = this.nodes;
    this.layouts.learn(engine.view);
    if (engine === home.engine && !isClosed) this.packingLog.report(engine.view, this.member.served);
  }
}
