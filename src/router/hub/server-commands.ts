import { preludeFor } from '../../engine/bundle.js';
import { isDenied } from '../../engine/errors.js';
import { lacking } from '../../engine/requirements.js';
import { readDialect } from '../../engine/server-settings.js';
import type { Node } from '../../links/node.js';
import { builtInCommands } from '../../rewrite/built-in-commands.js';
import { Catalog } from '../../rewrite/catalog.js';
import type { CommandInfo, SpecialFor } from '../../rewrite/command.js';
import { knownCommands } from '../../rewrite/known-commands.js';
import type { Prelude } from '../../rewrite/script-binding.js';
import type { Scripts } from '../../rewrite/scripts.js';
import type { Primary } from '../../upstream/topology.js';

/** The commands that the server has, kept up to date as modules come and go. */
export class ServerCommands<Special> {
  catalog: Catalog<Special>;
  private prelude: (Prelude & { catalog: unknown }) | undefined;

  constructor(
    private readonly specialFor: SpecialFor<Special>,
    /** The commands that only the proxy knows. */
    private readonly added: CommandInfo[],
  ) {
    this.catalog = new Catalog(specialFor);
  }

  /** A primary's scripts, ready to be wrapped for these commands. */
  scriptsOf({ scripts }: Node): Scripts {
    if (this.prelude?.catalog !== this.catalog) {
      const known = knownCommands(this.catalog.commands);
      this.prelude = { catalog: this.catalog, known, source: preludeFor(known) };
    }
    scripts.prelude = this.prelude;
    return scripts;
  }

  /** Reads the commands again if their number has changed. Where COMMAND is denied, a built-in list stands in. */
  async refresh({ control, name }: Primary): Promise<void> {
    const { added, specialFor } = this;
    if (this.catalog.isBuiltIn) return;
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
}
