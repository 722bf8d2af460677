import { Argument, InvalidArgumentError, Option, program } from 'commander';
import { Failure } from '../src/common/failure.js';
import { setup } from '../test/support/scratch.js';
import { applicationsSection } from './applications/section.js';
import { caches } from './caches/section.js';
import { clusterMemory } from './cluster/memory.js';
import { cluster } from './cluster/speed.js';
import { collections, hugeCollections } from './collections/memory.js';
import { collectionsSpeed } from './collections/speed.js';
import { growth } from './growth/section.js';
import { memory } from './memory/section.js';
import { replication } from './replication/section.js';
import { shop } from './shop/section.js';
import { speed } from './speed/section.js';
import { pin } from './support/machine.js';
import { Report } from './support/report.js';
import type { Section, Settings } from './support/section.js';
import { sweep } from './sweep/section.js';
import { churn } from './traffic/churn.js';
import { CONTENDERS } from './traffic/stand.js';
import { steady } from './traffic/steady.js';
import { web } from './web/section.js';

const SECTIONS: Record<string, Section> = {
  steady,
  churn,
  speed,
  cluster,
  sweep,
  'collections-speed': collectionsSpeed,
  growth,
  web,
  applications: applicationsSection,
  memory,
  collections,
  'collections-10m': hugeCollections,
  shop,
  'cluster-memory': clusterMemory,
  caches,
  replication,
};
const FULL = { scale: 1, rounds: 3 };
const QUICK = { scale: 0.1, rounds: 1 };

interface Flags extends Partial<Omit<Settings, 'wants'>> {
  only?: string[];
  all?: boolean;
  quick?: boolean;
  seconds: number;
}

function positive(text: string): number {
  if (Number(text) > 0 && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError('Expected a positive number.');
}

/** `busy` picks the cases `busy-incr`, `busy-hset` and so on. */
function picks(filter: string, name: string): boolean {
  return name === filter || name.startsWith(`${filter}-`);
}

async function runSections(chosen: string[], flags: Flags): Promise<void> {
  const names = chosen.length > 0 ? chosen : Object.keys(SECTIONS);
  const cases = names.flatMap((name) => SECTIONS[name].cases);
  const unknown = flags.only?.find((filter) => !cases.some((name) => picks(filter, name)));
  if (unknown !== undefined) throw new Failure(`No case "${unknown}". The cases are: ${cases.join(', ')}`);

  const skipped = flags.all ? [] : names.flatMap((name) => SECTIONS[name].longCases ?? []);
  const wants = (name: string): boolean =>
    flags.only?.some((filter) => picks(filter, name)) ?? !skipped.includes(name);
  const settings = { ...(flags.quick ? QUICK : FULL), ...flags, wants };
  for (const name of names.filter((each) => SECTIONS[each].cases.some(wants))) {
    const report = new Report(name, settings);
    await pin(process.pid, 'all');
    await SECTIONS[name].run(settings, report);
    report.finish();
  }
}

process.on('exit', setup());

const caseList = Object.entries(SECTIONS).map(
  ([name, { cases, longCases }]) =>
    `  ${name}: ${cases.map((each) => (longCases?.includes(each) ? `${each} (long)` : each)).join(', ')}`,
);

await program
  .name('npm run bench --')
  .addArgument(new Argument('[sections...]', 'all of them by default').choices(Object.keys(SECTIONS)))
  .option('--only <cases>', 'cases, separated by commas; "busy" picks every "busy-..."', (text) =>
    text.split(','),
  )
  .option('--all', 'the long cases too')
  .option('--quick', 'one round on a tenth of the data')
  .option('--scale <factor>', 'multiply the size of the data', positive)
  .option('--rounds <count>', `alternating runs of each contender (default: ${FULL.rounds})`, positive)
  .option('--seconds <time>', 'length of one timed run', positive, 0.25)
  .option('--snapshots <dir>', 'keep the data of the cases with ten million entries here, to use it again')
  .addOption(
    new Option('--write', 'put the results in docs/benchmarks.md').conflicts([
      'only',
      'quick',
      'through',
      'together',
      'profile',
    ]),
  )
  .optionsGroup('Open-loop load (steady, churn, collections):')
  .option('--warm-up <seconds>', 'load that is not measured', positive)
  .option('--duration <seconds>', 'load that is measured', positive)
  .option('--rate <commands>', 'commands a second to each contender', positive)
  .addOption(new Option('--through <names...>', 'only these contenders').choices(CONTENDERS))
  .option(
    '--together',
    'all contenders at once, on any core: good for CPU on a busy machine, not for latency',
  )
  .option('--profile', "break Redis's time down by command and by call of the engine")
  .addHelpText('after', `\nCases:\n${caseList.join('\n')}`)
  .action(runSections)
  .parseAsync()
  .catch((error: unknown) => {
    console.error(error instanceof Failure ? error.message : error);
    process.exit(1);
  });
