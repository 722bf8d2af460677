import type { Command } from 'commander';
import { jsonOf } from '../../../maintenance/display.js';
import { withMember } from '../../../maintenance/places.js';
import { readStatus } from '../../../maintenance/status.js';
import { describeStatus } from '../../../maintenance/status-text.js';
import { addConfigOptions, configOf, createLogger } from '../context.js';

export function register(program: Command): void {
  addConfigOptions(program.command('status'))
    .description("show each namespace's keys, bytes and estimated saving")
    .option('--json', 'print JSON')
    .action(async ({ json }: { json?: true }, command: Command) => {
      const config = configOf(command);
      const status = await withMember(config, createLogger(config.logLevel), {}, readStatus);
      console.log(json ? jsonOf(status) : describeStatus(status));
    });
}
