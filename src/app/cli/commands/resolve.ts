import { type Command, InvalidArgumentError } from 'commander';
import { bytesOfArgument } from '../../../maintenance/display.js';
import { withMember } from '../../../maintenance/places.js';
import { CURRENT, conflictOf, describeConflict, keepValue } from '../../../maintenance/resolve.js';
import { Tour } from '../../../maintenance/tour.js';
import { addConfigOptions, configOf, createLogger } from '../context.js';

const MORE_HELP = `
shardlet verify names the keys. Give one that is not text as verify prints it, with its
double quotes: '"id:\\xff"'.

Examples:
  shardlet resolve credit:42
  shardlet resolve credit:42 --keep current
  shardlet resolve credit:42 --keep 3f9c01b2aa`;

function parseDatabase(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('Expected the number of a database.');
  return Number(text);
}

export function register(program: Command): void {
  addConfigOptions(program.command('resolve'))
    .description('show the values of a key that was written past the proxy, and with --keep choose one')
    .argument('<key>', 'a key that shardlet verify has named')
    .option('--db <number>', 'its database', parseDatabase, 0)
    .option('--keep <value>', `${CURRENT}, or the id of a hidden value; the others are deleted`)
    .addHelpText('after', MORE_HELP)
    .action(async (key: string, { db, keep }: { db: number; keep?: string }, command: Command) => {
      const config = configOf(command);
      await withMember(config, createLogger(config.logLevel), {}, async (member) => {
        const tour = new Tour(member, config.migrationTimeoutSeconds * 1000);
        const conflict = await conflictOf(tour, db, bytesOfArgument(key));
        console.log(describeConflict(conflict));
        if (keep === undefined) {
          const choices = [CURRENT, ...conflict.hidden.map(({ id }) => id)].map((name) => `--keep ${name}`);
          return console.log(`Add ${choices.join(' or ')} to keep that value and delete the rest.`);
        }
        await keepValue(tour, conflict, keep);
        console.log(`Kept ${keep}, and deleted the rest.`);
      });
    });
}
