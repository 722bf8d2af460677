import { hash } from 'node:crypto';
import { isDenied } from '../../engine/errors.js';
import { lacking } from '../../engine/requirements.js';
import type { Dialect } from '../../engine/server-settings.js';
import type { Node } from '../../links/node.js';
import { builtInCommands } from '../../rewrite/built-in-commands.js';
import { Catalog } from '../../rewrite/catalog.js';
import type { CommandInfo, SpecialFor } from '../../rewrite/command.js';
import { type Prelude, preludeOf } from '../../rewrite/scripts/binding.js';
import { knownCommands } from '../../rewrite/scripts/known-commands.js';
import type { Scripts } from '../../rewrite/scripts/scripts.js';
import type { Primary, Topology } from '../../upstream/topology.js';

/** The commands of one kind of server. The primaries of a Cluster usually share one of these. */
interface CommandSet<Special> {
  catalog: Catalog<Special>;
  dialect: Dialect;
  /** Equal for servers of one version with the same commands. */
  digest: string;
  prelude?: Prelude;
}

/** The commands that each primary has. They are read whenever it is a new process, and when a module comes or goes. */
export class ServerCommands<Special> {
  /** What a client's command is looked up in. While a Cluster is half upgraded, it has the commands of all primaries. */
  catalog: Catalog<Special>;
  private readonly byPrimary = new WeakMap<Primary, CommandSet<Special>>();
  /** What `catalog` was made from, the one with the most commands first. */
  private inUse: CommandSet<Special>[] = [];

  constructor(
    private readonly topology: Topology,
    private readonly specialFor: SpecialFor<Special>,
    /** The commands that only the proxy knows. */
    private readonly added: CommandInfo[],
  ) {
    this.catalog = new Catalog(specialFor);
  }

  /** A primary's scripts, ready to be wrapped for the commands that it has. */
  scriptsOf({ scripts, engine }: Node): Scripts {
    scripts.readPrelude ??= this.preludeOn.bind(this, engine.primary);
    return scripts;
  }

  /** Reads a primary's commands. KnownServer calls this before that primary gets any key. */
  async learn(primary: Primary, dialect: Dialect): Promise<void> {
    this.adopt(primary, await this.read(primary, dialect));
  }

  /** Reads again the commands of each primary on which their number has changed. */
  async refresh(): Promise<void> {
    this.combine();
    const refreshOne = async (primary: Primary): Promise<void> => {
      const before = this.byPrimary.get(primary);
      if (!before || before.catalog.isBuiltIn || primary.control.status !== 'ready') return;
      if ((await primary.control.call('COMMAND', 'COUNT')) === before.catalog.size) return;
      const set = await this.read(primary, before.dialect);
      // After a restart, learn() may have got there first, and with the true dialect.
      if (this.byPrimary.get(primary) === before) this.adopt(primary, set);
    };
    await Promise.all(this.topology.primaries.map(refreshOne));
  }

  private preludeOn(primary: Primary): Prelude {
    const set = this.byPrimary.get(primary) ?? this.inUse[0];
    set.prelude ??= preludeOf(knownCommands(set.catalog.commands), this.topology.clustered);
    return set.prelude;
  }

  /** Where COMMAND is denied, a built-in list stands in, if there is one for that version. */
  private async read({ control, name }: Primary, dialect: Dialect): Promise<CommandSet<Special>> {
    const { added, specialFor } = this;
    const catalog = await Catalog.read(control, specialFor, added).catch((error) => {
      if (!isDenied(error)) throw error;
      const builtIn = builtInCommands(dialect);
      if (!builtIn) throw lacking(name, ['COMMAND']);
      return Catalog.of(specialFor, [...builtIn, ...added]);
    });
    const commands = catalog.commands.map(({ name, arity }) => `${name} ${arity}`).sort();
    return { catalog, dialect, digest: hash('sha1', JSON.stringify([dialect, catalog.size, commands])) };
  }

  private adopt(primary: Primary, set: CommandSet<Special>): void {
    const others = this.topology.primaries.flatMap((other) =>
      other === primary ? [] : (this.byPrimary.get(other) ?? []),
    );
    this.byPrimary.set(primary, others.find(({ digest }) => digest === set.digest) ?? set);
    this.combine();
  }

  private combine(): void {
    const sets = [
      ...new Set(this.topology.primaries.flatMap((primary) => this.byPrimary.get(primary) ?? [])),
    ];
    const isSame = sets.length === this.inUse.length && sets.every((set) => this.inUse.includes(set));
    // Just after a failover no primary may be known yet, and the old one's commands serve until the new one's are read.
    if (isSame || sets.length === 0) return;
    this.inUse = sets.sort((a, b) => b.catalog.size - a.catalog.size);
    const catalogs = this.inUse.map(({ catalog }) => catalog);
    this.catalog = catalogs.length === 1 ? catalogs[0] : Catalog.across(catalogs);
  }
}
