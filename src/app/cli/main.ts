#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { Failure } from '../../common/failure.js';

const { description, version } = createRequire(import.meta.url)('../../../package.json');

const COMMANDS = new Map([
  ['serve', () => import('./commands/serve.js')],
  ['analyze', () => import('./commands/analyze.js')],
  ['compact', () => import('./commands/compact.js')],
  ['status', () => import('./commands/status.js')],
  ['verify', () => import('./commands/verify.js')],
  ['resolve', () => import('./commands/resolve.js')],
  ['discard', () => import('./commands/discard.js')],
  ['tally', () => import('./commands/tally.js')],
  ['eject', () => import('./commands/eject.js')],
]);

/** Commander quotes an argument that it does not know, which may hold a URL or a password. */
function withoutSecrets(message: string): string {
  return message.replace(/^(error: unknown \w+ '[\w-]*[=:]).*'/s, "$1...'");
}

const program = new Command('shardlet')
  .description(description)
  .version(version)
  .showHelpAfterError('Add --help for usage.')
  .configureOutput({ outputError: (message, write) => write(withoutSecrets(message)) });

// A command starts sooner without the modules of the others. Help and suggestions need them all.
const named = COMMANDS.get(process.argv[2]);
for (const load of named ? [named] : COMMANDS.values()) (await load()).register(program);

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof Failure)) throw error;
  console.error(`shardlet: ${error.message}`);
  process.exit(1);
}
