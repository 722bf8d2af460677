import type { Command } from 'commander';
import { type Discards, discard } from '../../../maintenance/discard.js';
import { withMember } from '../../../maintenance/places.js';
import { addConfigOptions, configOf, createLogger, formatCount } from '../context.js';

const MORE_HELP = `
Run shardlet verify first, which names the keys. On a Cluster, finish any migration that
was left half done: a part of a key may still be on another node.`;

const LABELS: Record<keyof Discards, string> = {
  values: 'Values that a plain key had hidden',
  bigKeys: 'Big keys that were deleted or moved past the proxy',
  lostStores: 'Namespaces or big keys whose manifest is lost',
  partialStores: 'Namespaces or big keys with lost entries (their other entries stay)',
  strays: 'Internal keys that belong to nothing',
};

const VALUES_STAY =
  'Hidden values stay until you choose for each with shardlet resolve, or give --yes --hidden-values.';

function describeDiscards(found: Discards, deletes: boolean, deletesValues: boolean): string {
  const kinds = (Object.keys(LABELS) as (keyof Discards)[]).filter((kind) => found[kind] > 0);
  if (kinds.length === 0) return 'Nothing is set aside.';
  const lineOf = (kind: keyof Discards): string => `${LABELS[kind]}: ${formatCount(found[kind])}.`;
  const going = kinds.filter((kind) => kind !== 'values' || deletesValues);
  const outcome = deletes ? 'These were deleted.' : 'Add --yes to delete these for good.';
  return [
    ...(going.length > 0 ? [...going.map(lineOf), outcome] : []),
    ...(going.length < kinds.length ? [lineOf('values'), VALUES_STAY] : []),
  ].join('\n');
}

export function register(program: Command): void {
  addConfigOptions(program.command('discard'))
    .description('count the data that was set aside or cannot be read, and with --yes delete it')
    .option('--yes', 'delete it for good')
    .option('--hidden-values', 'with --yes, also delete all hidden values unseen, and keep what clients see')
    .addHelpText('after', MORE_HELP)
    .action(
      async (
        { yes = false, hiddenValues = false }: { yes?: boolean; hiddenValues?: boolean },
        command: Command,
      ) => {
        const config = configOf(command);
        const found = await withMember(config, createLogger(config.logLevel), {}, (member) =>
          discard(member, config.migrationTimeoutSeconds * 1000, yes, hiddenValues),
        );
        console.log(describeDiscards(found, yes, hiddenValues));
      },
    );
}
