import type { Command } from 'commander';
import { type Discards, discard } from '../../../maintenance/discard.js';
import { withMember } from '../../../maintenance/places.js';
import { addConfigOptions, configOf, createLogger, formatCount } from '../context.js';

const MORE_HELP = `
Run shardlet verify first, which names the keys. On a Cluster, finish any migration that
was left half done: a part of a key may still be on another node.`;

const LABELS: Record<keyof Discards, string> = {
  values: 'Values that a plain key had hidden',
  bigKeys: 'Big keys whose head is absent',
  lostStores: 'Stores whose manifest is lost',
  partialStores: 'Stores with lost entries (their other entries stay)',
  strays: 'Physical keys that belong to no store',
};

function describeDiscards(found: Discards, wereDeleted: boolean): string {
  const lines = Object.entries(LABELS).flatMap(([kind, label]) => {
    const count = found[kind as keyof Discards];
    return count > 0 ? `${label}: ${formatCount(count)}.` : [];
  });
  if (lines.length === 0) return 'Nothing is set aside.';
  return [...lines, wereDeleted ? 'These were deleted.' : 'Add --yes to delete these for good.'].join('\n');
}

export function register(program: Command): void {
  addConfigOptions(program.command('discard'))
    .description('count the data that was set aside or cannot be read, and with --yes delete it')
    .option('--yes', 'delete it for good')
    .addHelpText('after', MORE_HELP)
    .action(async ({ yes = false }: { yes?: boolean }, command: Command) => {
      const config = configOf(command);
      const found = await withMember(config, createLogger(config.logLevel), {}, (member) =>
        discard(member, config.migrationTimeoutSeconds * 1000, yes),
      );
      console.log(describeDiscards(found, yes));
    });
}
