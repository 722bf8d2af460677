// `npm run campaign`: one fault campaign, of any length.
import { writeFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { Command, Option } from 'commander';
import { TINY_SEGMENTS } from '../support/differential/segmented.js';
import { run } from '../support/processes.js';
import { SERVER_NAMES } from '../support/programs.js';
import { runCampaign } from './campaign.js';
import { FAULTS_A_ROUND } from './faults.js';

const SAMPLES = 10;

async function residentMegabytes(pid: number): Promise<string> {
  const { stdout } = await run('ps', ['-o', 'rss=', '-p', String(pid)]);
  return (Number(stdout) / 1024).toFixed(1);
}

const { seed, server, seconds, faults, rate, tinySegments, outcome } = new Command('npm run campaign --')
  .description('Inject faults under load through two proxies, and check every reply.')
  .option('--seed <number>', 'fixes the mode, and the order of faults and commands', Number, 1)
  .addOption(new Option('--server <name>', 'the server to start on').choices(SERVER_NAMES))
  .option('--seconds <number>', 'how long to spread the faults over', Number, 30)
  .option('--faults <number>', 'how many faults to inject', Number, FAULTS_A_ROUND)
  .option('--rate <number>', 'operations a second, at most', Number, 300)
  .option('--tiny-segments', 'cut lists and sorted sets into segments of two or three entries')
  .option('--outcome <file>', 'write the counts and the kind of finding as JSON')
  .parse()
  .opts();

// The proxies and the tools inherit this.
if (tinySegments) Object.assign(process.env, TINY_SEGMENTS);

const samples: string[] = [];
const result = await runCampaign({
  seed,
  server,
  faults,
  seconds,
  operationsPerSecond: rate,
  async afterFault(injected, { survivor }) {
    if (injected % Math.ceil(faults / SAMPLES) === 0)
      samples.push(await residentMegabytes(survivor.proxy.pid));
  },
}).then(
  (report) => {
    console.log(`Nothing found. ${JSON.stringify(report)}`);
    console.log(`Resident megabytes of the proxy that is never killed: ${samples.join(', ')}`);
    const { replied, refused, unknown } = report.outcomes;
    const counts = {
      'campaign: faults': faults,
      'campaign: operations checked': replied,
      'campaign: operations refused': refused,
      'campaign: operations in doubt': unknown,
      'campaign: keys packed': report.packed,
    };
    return { counts };
  },
  (error: Error) => {
    process.exitCode = 1;
    console.log(`FOUND: ${inspect(error)}`);
    return {
      counts: {},
      kind: `campaign: ${error.message
        .split('\n')[0]
        .replace(/^.*: -/, '')
        .replace(/\d+/g, 'N')
        .slice(0, 60)}`,
    };
  },
);
if (outcome) writeFileSync(outcome, JSON.stringify(result));
