import { devNull } from 'node:os';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { analyze } from '../../../analyze/analyze.js';
import { configText, type TlsFlags } from '../../../analyze/config-text.js';
import { describeAnalysis } from '../../../analyze/report.js';
import { Failure } from '../../../common/failure.js';
import { parseUpstream } from '../../../config/address.js';
import { type Config, configSchema } from '../../../config/schema.js';
import { jsonOf } from '../../../maintenance/display.js';
import { Topology } from '../../../upstream/topology.js';
import { configOf, createLogger, createProgressBar } from '../context.js';

const DEFAULT_MAX_KEYS = 20_000_000;

interface Flags extends TlsFlags {
  json?: true;
  maxKeys: number;
}

function parseCount(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Expected a whole number above 0.');
  return Number(text);
}

/** The URL with the password that any other command would use. No config file is read. */
function upstreamOf(url: string, command: Command): string {
  parseUpstream(url);
  return configOf(command.setOptionValue('config', devNull).setOptionValue('upstream', url)).upstream;
}

function upstreamTlsOf(tls: TlsFlags): Config['upstreamTls'] {
  const { data, error } = configSchema('.').shape.upstreamTls.safeParse(tls);
  if (!error) return data;
  throw new Failure(
    error.issues.map(({ path, message }) => `--${String(path[0] ?? 'cert')}: ${message}`).join('\n'),
  );
}

async function run(url: string, flags: Flags, command: Command): Promise<void> {
  const { json, maxKeys, ca, cert, key, servername } = flags;
  const tls = { ca, cert, key, servername };
  const upstream = upstreamOf(url, command);
  const topology = await Topology.discover(
    { upstream, upstreamTls: upstreamTlsOf(tls) },
    createLogger('warn'),
  );
  const bar = createProgressBar();
  const analysis = await analyze(topology, { maxKeys, onProgress: bar.update }).finally(() => {
    bar.stop();
    return topology.close();
  });
  const namespaces = analysis.patterns
    .filter(({ verdict }) => verdict !== 'leave')
    .map(({ pattern }) => pattern);
  const config = configText(upstream, tls, namespaces);
  console.log(json ? jsonOf({ ...analysis, config }) : describeAnalysis(analysis, config));
}

export function register(program: Command): void {
  program
    .command('analyze')
    .description('read only: show what would be saved, what it would cost, and a config to do it')
    .argument('<url>', 'the Redis to look at, such as redis://127.0.0.1:6379')
    .addOption(
      new Option('--password <password>', 'as a flag, it shows in the process list').env('SHARDLET_PASSWORD'),
    )
    .addOption(
      new Option('--password-file <file>', 'a file that holds the password').env('SHARDLET_PASSWORD_FILE'),
    )
    .option('--ca <file>', "the authority that signed the server's certificate")
    .option('--cert <file>', 'a client certificate')
    .option('--key <file>', "the client certificate's key")
    .option('--servername <name>', "the name in the server's certificate, if not the URL's host")
    .option('--max-keys <count>', 'measure at most about this many keys', parseCount, DEFAULT_MAX_KEYS)
    .option('--json', 'print JSON')
    .action(run);
}
