// Runs a seed, and words what it finds.
import { Finding } from './finding.js';
import { type Choices, planOf } from './generator.js';
import { describePlan, describeStep, type Plan } from './plan.js';
import { type Result, runPlan } from './play.js';
import { shrink } from './shrink.js';

/** While shrinking, a late message can only keep a step that was not needed. */
const SHRINKING_PATIENCE_MS = 1000;
const MOST_STEPS_SHOWN = 16;

type Failure = NonNullable<Result['failure']>;

export async function runSeed(seed: number, choices: Choices): Promise<Result & { plan: Plan }> {
  const { setup, steps } = planOf(seed, choices);
  const plan = { setup, steps };
  const result = await runPlan(plan);
  if (result.failure || result.tally.hasMetPackedKeys) return { ...result, plan };
  const finding = new Finding('too few packed keys', JSON.stringify(result.tally.counts));
  return { ...result, plan, failure: { finding, at: steps.length, logs: '' } };
}

export function replayOf(seed: number, { server, without = [], rounds }: Choices): string {
  const options = [
    server && `--server ${server}`,
    without.length > 0 && `--without '${without}'`,
    rounds && `--rounds ${rounds}`,
  ];
  return ['npm run net --', `--seed ${seed}`, ...options.filter(Boolean)].join(' ');
}

/** Shrinks a failed plan for at most so many seconds. Returns what is left, and the text of its finding. */
export async function explain(
  plan: Plan,
  first: Failure,
  seconds: number,
): Promise<{ plan: Plan; text: string }> {
  let failure = first;
  const { kind, keys } = first.finding;
  const skipsTools = first.at < plan.steps.length || kind === 'contents';
  const trial = async (candidate: Plan): Promise<number | undefined> => {
    const result = await runPlan(candidate, { skipsTools, messagePatienceMs: SHRINKING_PATIENCE_MS });
    if (result.failure?.finding.kind !== kind) return undefined;
    failure = result.failure;
    return failure.at;
  };
  const shrunk = await shrink({ ...plan, steps: plan.steps.slice(0, first.at + 1) }, keys, trial, seconds);
  const { length } = shrunk.steps;
  const steps =
    length > MOST_STEPS_SHOWN
      ? [
          `setup ${JSON.stringify(shrunk.setup)}`,
          `... ${length} steps, ending with:`,
          ...shrunk.steps.slice(-3).map(describeStep),
        ]
      : describePlan(shrunk).split('\n');
  const lines = [failure.finding.message, ...steps.map((line) => `  ${line.slice(0, 700)}`), failure.logs];
  return { plan: shrunk, text: lines.filter(Boolean).join('\n') };
}
