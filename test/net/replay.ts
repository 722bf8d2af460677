// `npm run net`: runs seeds or a saved plan, and shrinks what fails.
import { readFileSync, writeFileSync } from 'node:fs';
import { Command, Option } from 'commander';
import { SERVER_NAMES } from '../support/programs.js';
import { planOf } from './generator.js';
import { describePlan, type Plan } from './plan.js';
import { runPlan } from './play.js';
import { explain, replayOf, runSeed } from './report.js';
import { TRAITS } from './traits.js';

const options = new Command('npm run net --')
  .description('Compare the proxy with Redis over the steps of a seed, or of a saved plan.')
  .option('--seed <numbers...>', 'the seeds to run', ['1'])
  .option('--plan <file>', 'run a plan that was saved as JSON')
  .addOption(new Option('--server <name>', 'the server to start on').choices(SERVER_NAMES))
  .option('--without <traits>', `leave these out, of: ${TRAITS.join(',')}`, (text) => text.split(','))
  .option('--rounds <number>', 'the length of a run', Number)
  .option('--shrink <seconds>', 'how long to shrink a failure', Number, 180)
  .option('--save <file>', 'save the shrunk plan')
  .option('--outcome <file>', 'write the counts and the kind of finding as JSON')
  .option('--list', 'print the steps, and run nothing')
  .parse()
  .opts();

async function runSaved(file: string) {
  const plan: Plan = JSON.parse(readFileSync(file, 'utf8'));
  plan.setup.server = options.server ?? plan.setup.server;
  return { ...(await runPlan(plan)), plan };
}

for (const seed of options.seed.map(Number)) {
  const drawn = planOf(seed, options);
  console.log(
    options.plan
      ? `npm run net -- --plan ${options.plan}`
      : `${replayOf(seed, options)}   # ${drawn.traits.join(', ')}`,
  );
  if (options.list) {
    console.log(describePlan(drawn));
    continue;
  }
  const { plan, failure, tally } = await (options.plan ? runSaved(options.plan) : runSeed(seed, options));
  if (options.outcome)
    writeFileSync(options.outcome, JSON.stringify({ counts: tally.counts, kind: failure?.finding.kind }));
  if (!failure) {
    console.log(`Nothing found. ${JSON.stringify(tally.counts)}`);
    continue;
  }
  process.exitCode = 1;
  const shrunk = await explain(plan, failure, options.shrink);
  console.log(`FOUND at step ${failure.at} of ${plan.steps.length}: ${shrunk.text}`);
  if (options.save) writeFileSync(options.save, JSON.stringify(shrunk.plan));
}
