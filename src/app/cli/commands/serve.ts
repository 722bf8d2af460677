import type { Command } from 'commander';
import { keepHeapSmall } from '../../../common/garbage.js';
import { addServeOptions, configOf } from '../settings.js';

const MORE_HELP = `
Signals:
  SIGHUP   read the config again; a bad one leaves the old in force
  SIGTERM  fail /readyz, serve for drainSeconds more, close clients between commands, and exit
  SIGINT   the same, without the wait

Examples:
  shardlet serve --config config.yaml
  shardlet serve --upstream redis://127.0.0.1:6379 --namespaces 'user:*,session:*'`;

export function register(program: Command): void {
  addServeOptions(program.command('serve'))
    .description('run the proxy')
    .addHelpText('after', MORE_HELP)
    .action(async (_options: unknown, command: Command) => {
      keepHeapSmall();
      // Loaded here, so that the other commands start without the data path and the metrics.
      const { runProxy } = await import('../lifecycle.js');
      await runProxy(() => configOf(command));
      process.exit(0);
    });
}
