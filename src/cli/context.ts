import { Presets, SingleBar } from 'cli-progress';
import type { Command } from 'commander';
import { type Logger, pino } from 'pino';
import pretty from 'pino-pretty';
import { loadConfig } from '../config/load.js';
import type { Config } from '../config/schema.js';

export { formatBytes, formatCount } from '../common/format.js';

/** Adds the options that say where the settings come from. Returns the command, for chaining. */
export function addConfigOptions(command: Command): Command {
  return command.option('-c, --config <file>', 'the config file', 'config.yaml');
}

/** The settings of a command that was given `addConfigOptions`. Throws a Failure that names the mistake. */
export function configOf(command: Command): Config {
  return loadConfig(command.opts().config);
}

/** JSON lines, or readable ones on a terminal. The default is stderr, which leaves stdout to a tool's result. */
export function createLogger(
  level: Config['logLevel'],
  stream: typeof process.stdout | typeof process.stderr = process.stderr,
): Logger {
  const destination = stream.isTTY
    ? pretty({ destination: stream.fd, sync: true, singleLine: true, ignore: 'pid,hostname' })
    : pino.destination({ dest: stream.fd, sync: true });
  return pino({ level, formatters: { level: (label) => ({ level: label }) } }, destination);
}

export interface ProgressBar {
  update(phase: string, done: number, total: number): void;
  stop(): void;
}

/** A bar on stderr. Off a terminal it prints nothing. */
export function createProgressBar(): ProgressBar {
  const bar = new SingleBar(
    { format: '{bar} {percentage}% {phase}', stream: process.stderr, clearOnComplete: true, linewrap: true },
    Presets.shades_classic,
  );
  bar.start(1, 0, { phase: '' });
  return {
    update(phase, done, total) {
      bar.setTotal(Math.max(total, done, 1));
      bar.update(done, { phase });
    },
    stop: () => bar.stop(),
  };
}
