import type { Command } from 'commander';
import { bytesOfText } from '../../../common/bytes.js';
import { Failure } from '../../../common/failure.js';
import { spelledOut } from '../../../common/namespace.js';
import type { Member } from '../../../engine/member.js';
import { printableNamespace, quoted } from '../../../maintenance/display.js';
import { type Ejection, eject } from '../../../maintenance/eject.js';
import { withMember } from '../../../maintenance/places.js';
import { addConfigOptions, configOf, createLogger, createProgressBar, formatCount } from '../context.js';

const MORE_HELP = `
Take the patterns out of every proxy's config and reload them first. Clients can go on
working, and an eject that was stopped can be run again.

Examples:
  shardlet eject --config config.yaml 'user:*' 'cart:*'
  shardlet eject --config config.yaml --all`;

function describeEjection({ pattern, entries, wasPacked }: Ejection): string {
  const name = quoted(spelledOut(pattern));
  return wasPacked
    ? `Ejected ${name}. Entries unpacked: ${formatCount(entries)}.`
    : `Nothing is packed under ${name}.`;
}

function describeRest({ served, engines }: Member): string {
  if (served.length > 0)
    return `Still in use: ${served.map(({ pattern }) => printableNamespace(pattern)).join(', ')}`;
  return engines.some(({ view }) => view.others.length > 0)
    ? "No namespace is left. The last proxy to stop will remove Shardlet's function library."
    : 'No namespace is left.';
}

export function register(program: Command): void {
  addConfigOptions(program.command('eject'))
    .description('turn namespaces back into plain keys')
    .argument('[patterns...]', 'the namespaces, as they were written in the config')
    .option('--all', 'eject every namespace')
    .option('--evict', 'where a cache lacks room, drop its coldest packed keys, after saying how many')
    .addHelpText('after', MORE_HELP)
    .action(
      async (
        named: string[],
        { all = false, evict }: { all?: boolean; evict?: boolean },
        command: Command,
      ) => {
        if (all === named.length > 0) throw new Failure('Name the namespaces to eject, or else give --all.');
        const config = configOf(command);
        const bar = createProgressBar();
        const lines = await withMember(config, createLogger(config.logLevel), {}, async (member) => {
          const patterns = all ? member.served.map(({ pattern }) => pattern) : named.map(bytesOfText);
          let evicted = 0;
          const onEvicted = (count: number): void => {
            evicted += count;
          };
          const ejections = await eject(member, [...new Set(patterns)], {
            configured: config.namespaces,
            patienceMs: config.migrationTimeoutSeconds * 1000,
            onProgress: (done, total) => bar.update('unpacking', done, total),
            evicting: evict ? { announce: console.log, onEvicted } : undefined,
          });
          const dropped = evict ? [`Keys dropped: ${formatCount(evicted)}.`] : [];
          return [...dropped, ...ejections.map(describeEjection), describeRest(member)];
        }).finally(bar.stop);
        console.log(lines.join('\n'));
      },
    );
}
