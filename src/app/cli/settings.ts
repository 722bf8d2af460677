import { existsSync, readFileSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { Failure, messageOf } from '../../common/failure.js';
import { loadConfig, type Override, withPassword } from '../../config/load.js';
import type { Config } from '../../config/schema.js';

const DEFAULT_FILE = 'config.yaml';

/** Every flag has a variable: --log-level is SHARDLET_LOG_LEVEL. */
function optionOf(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`SHARDLET_${option.name().toUpperCase().replaceAll('-', '_')}`);
}

function addPatterns(list: string, earlier: string[] = []): string[] {
  return [...earlier, ...list.split(/[,\s]+/).filter(Boolean)];
}

function addClients(list: string, earlier: string[] = []): string[] {
  return [...earlier, ...list.split(/\s*,\s*/).filter(Boolean)];
}

// Each of these is named after the setting that it overrides.
const sharedOverrides = [
  optionOf('--upstream <url>', 'the Redis to use, such as redis://127.0.0.1:6379'),
  optionOf('--namespaces <patterns>', 'key patterns to pack, with commas between').argParser(addPatterns),
  optionOf(
    '--known-clients <clients>',
    'clients that may bypass the proxy, such as name=billing-*',
  ).argParser(addClients),
  optionOf('--log-level <level>', 'debug, info, warn, error or silent'),
];
const serveOverrides = [
  optionOf('--listen <address>', 'where clients connect: host:port, a port or a socket path'),
  optionOf('--http <address>', 'where to serve metrics, health checks and the status page'),
  optionOf('--workers <count>', 'processes that share the port'),
  optionOf('--drain-seconds <seconds>', 'how long to go on serving after SIGTERM, while /readyz fails'),
  optionOf('--protected-mode <boolean>', 'false lets other hosts reach a Redis that has no password'),
];

function addOptions(command: Command, options: Option[]): Command {
  for (const option of options) command.addOption(option);
  return command;
}

/** Adds the options that say where the settings come from. Returns the command, for chaining. */
export function addConfigOptions(command: Command): Command {
  return addOptions(command, [
    optionOf('-c, --config <file>', `the config file; by default ./${DEFAULT_FILE}, if there is one`),
    ...sharedOverrides,
    optionOf('--password <password>', "the upstream's password; as a flag, it shows in the process list"),
    optionOf('--password-file <file>', "a file that holds the upstream's password"),
  ]);
}

/** As `addConfigOptions`, with the settings that only a running proxy has. */
export function addServeOptions(command: Command): Command {
  return addOptions(addConfigOptions(command), serveOverrides);
}

function overridesOf(command: Command): Override[] {
  return [...sharedOverrides, ...serveOverrides].flatMap((option) => {
    const setting = option.attributeName();
    const value: string | string[] | undefined = command.getOptionValue(setting);
    const origin = command.getOptionValueSource(setting) === 'env' ? option.envVar : option.long;
    // Container tools pass a variable that is not set as an empty one.
    return value?.length ? [{ setting, value, origin: String(origin) }] : [];
  });
}

function passwordOf(command: Command): string | undefined {
  const { password, passwordFile } = command.opts<{ password?: string; passwordFile?: string }>();
  if (!passwordFile) return password;
  if (password) throw new Failure('Give a password or a password file, not both.');
  try {
    const text = new TextDecoder().decode(readFileSync(passwordFile)).replace(/[\r\n]+$/, '');
    if (text === '') throw new Error(`${passwordFile} is empty`);
    return text;
  } catch (error) {
    throw new Failure(`Cannot use the password file: ${messageOf(error)}`);
  }
}

/** Reads the settings afresh: a flag beats a variable, which beats the file. Throws a Failure on a mistake. */
export function configOf(command: Command): Config {
  const file = command.getOptionValue('config') || (existsSync(DEFAULT_FILE) ? DEFAULT_FILE : undefined);
  const config = loadConfig(file, overridesOf(command));
  const password = passwordOf(command);
  return password ? { ...config, upstream: withPassword(config.upstream, password) } : config;
}
