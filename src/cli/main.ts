#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { Failure } from '../common/failure.js';

const { description, version } = createRequire(import.meta.url)('../../package.json');

const program = new Command('shardlet')
  .description(description)
  .version(version)
  .showHelpAfterError('Add --help for usage.');

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof Failure)) throw error;
  console.error(`shardlet: ${error.message}`);
  process.exit(1);
}
