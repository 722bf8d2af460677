// `npm run soak`: new seeds of the net and of the fault campaign, one at a time, on each server in turn.
import { randomInt } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command } from 'commander';
import { launch } from '../support/processes.js';
import { installedServers } from '../support/programs.js';
import { scratchDir } from '../support/scratch.js';
import { replayOf } from './report.js';
import { Tally } from './tally.js';

/** A campaign takes as long as several runs of the net. This is odd, so that campaigns go round the servers too. */
const RUNS_A_CAMPAIGN = 13;
/** Shrinking takes minutes. Later findings of one kind are mostly the same fault, so they are only logged. */
const SHRUNK_OF_A_KIND = 2;
const RUN_LIMIT_MS = 15 * 60_000;

const options = new Command('npm run soak --')
  .description('Run new seeds of the net and of the fault campaign on every server, and sum up.')
  .option('--minutes <number>', 'start no run after this time', Number, 60)
  .option('--seed <number>', 'the first seed', Number, randomInt(1000, 2 ** 30))
  .option('--without <traits>', "leave these out of the net's runs", (text) => text.split(','))
  .option('--shrink <seconds>', 'how long to shrink a finding', Number, 120)
  .option('--plans <folder>', 'where to save the plans of findings', '.cache/findings')
  .parse()
  .opts();

/** Each run has a process of its own, so that no failure can end the soak or leave anything to the next run. */
async function runProgram(
  name: string,
  args: unknown[],
): Promise<{ kind?: string; counts: Tally['counts']; text: string }> {
  const file = join(scratchDir(), 'outcome.json');
  const words = [...process.execArgv, process.argv[1], name, ...args.map(String), '--outcome', file];
  const child = await launch(process.execPath, words);
  const limit = setTimeout(child.stop, RUN_LIMIT_MS);
  await child.exited;
  clearTimeout(limit);
  const outcome = existsSync(file)
    ? JSON.parse(readFileSync(file, 'utf8'))
    : { kind: 'the run crashed', counts: {} };
  return { ...outcome, text: child.logs().trimEnd() };
}

const servers = installedServers();
if (servers.length === 0) throw new Error('Get the servers first: npm run test:matrix -- --download');
mkdirSync(options.plans, { recursive: true });
const [totals, findings] = [new Tally(), new Tally()];
const end = Date.now() + 60_000 * options.minutes;
console.log(`Seeds from ${options.seed}, on ${servers.join(', ')}, for ${options.minutes} minutes.`);

for (let count = 1; Date.now() < end; count++) {
  const [seed, server] = [options.seed + count - 1, servers[count % servers.length]];
  const isCampaign = count % RUNS_A_CAMPAIGN === 0;
  const plan = join(options.plans, `${seed}.json`);
  const common = ['--seed', seed, '--server', server];
  const without = options.without ? ['--without', options.without] : [];
  // Every other time that the campaigns go round the servers.
  const hasTinySegments = Math.floor(count / RUNS_A_CAMPAIGN / servers.length) % 2 === 0;
  const campaign = [...common, ...(hasTinySegments ? ['--tiny-segments'] : [])];
  const { kind, counts, text } = isCampaign
    ? await runProgram('campaign', campaign)
    : await runProgram('net', [...common, ...without, '--shrink', 0, '--save', plan]);
  totals.merge({ ...counts, [`${isCampaign ? 'campaigns' : 'runs of the net'} on ${server}`]: 1 });
  const replay = isCampaign
    ? `npm run campaign -- ${campaign.join(' ')}`
    : replayOf(seed, { ...options, server });
  console.log(`${kind ? `FINDING (${kind})` : 'ok'}: ${replay}`);
  if (!kind) continue;
  findings.add(kind);
  const isWorthShrinking =
    existsSync(plan) && options.shrink > 0 && findings.counts[kind] <= SHRUNK_OF_A_KIND;
  const shrunk = isWorthShrinking
    ? await runProgram('net', ['--plan', plan, '--shrink', options.shrink, '--save', plan])
    : undefined;
  if (shrunk && !shrunk.kind) console.log('It did not fail a second time.');
  console.log(`${shrunk?.kind ? shrunk.text : text}\n`);
}

for (const [title, { counts }] of Object.entries({ Counts: totals, Findings: findings })) {
  console.log(`\n${title}:${Object.keys(counts).length === 0 ? ' none' : ''}`);
  for (const name of Object.keys(counts).sort()) console.log(`${String(counts[name]).padStart(10)}  ${name}`);
}
process.exitCode = Object.keys(findings.counts).length > 0 ? 1 : 0;
