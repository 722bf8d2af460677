// Cuts a failing plan down to the few steps and commands that its finding needs.
import { nameOf } from '../support/differential/replies.js';
import type { Command } from '../support/wire.js';
import { keysIn } from './keys.js';
import type { Plan, Setup, Step } from './plan.js';

/** Runs a plan. If it fails in the same way, returns the position of the step that failed. */
export type Trial = (plan: Plan) => Promise<number | undefined>;

/** A transaction keeps these, so that no step ends inside one. */
const isFrame = (command: Command): boolean => /^(MULTI|EXEC|DISCARD)$/.test(nameOf(command));

function withCommands(steps: Step[], keeps: (command: Command) => boolean): Step[] {
  return steps.flatMap((step): Step[] => {
    if (step.do !== 'send') return [step];
    const isEmptied = !step.commands.some(keeps);
    return isEmptied
      ? []
      : [{ ...step, commands: step.commands.filter((one) => isFrame(one) || keeps(one)) }];
  });
}

const commandsOf = (steps: Step[]): Command[] =>
  steps.flatMap((step) => (step.do === 'send' ? step.commands : []));

class Shrinker {
  constructor(
    public plan: Plan,
    private readonly trial: Trial,
    private readonly deadline: number,
  ) {}

  /** Goes on with this plan if it still fails. */
  async attempt(steps: Step[], setup = this.plan.setup): Promise<boolean> {
    const isNew = JSON.stringify([steps, setup]) !== JSON.stringify([this.plan.steps, this.plan.setup]);
    const at = isNew && Date.now() < this.deadline ? await this.trial({ setup, steps }) : undefined;
    if (at !== undefined) this.plan = { setup, steps: steps.slice(0, at + 1) };
    return at !== undefined;
  }

  /** Each trial starts servers, so guesses that can drop most of a plan at once come first. */
  async guess(keys: string[]): Promise<void> {
    const last = commandsOf(this.plan.steps.slice(-1));
    const about = (some: string[]) => (command: Command) =>
      keysIn([command]).some((key) => some.includes(key));
    const near = keysIn(commandsOf(this.plan.steps).filter(about(keys)));
    for (const some of [keys, keysIn(last), near]) {
      const isNeeded = (command: Command) =>
        last.includes(command) || keysIn([command]).length === 0 || about([...keys, ...some])(command);
      if (await this.attempt(withCommands(this.plan.steps, isNeeded))) break;
    }
    const { steps } = this.plan;
    // Most findings need only the data, the mode and the last step or two.
    await this.attempt(
      steps.filter((step, at) => step.do !== 'send' || step.client === 0 || at >= steps.length - 2),
    );
    const isLastOf = (step: Step, steps: Step[]): boolean =>
      steps.findLast((one) => one.do === step.do) === step;
    await this.attempt(
      this.plan.steps.filter((step, _, steps) => step.do !== 'pack' || isLastOf(step, steps)),
    );
    const slowKinds = [
      ['replace', 'demote', 'promote', 'migrate', 'compact', 'expire', 'idle'],
      ['evict'],
      ['connect', 'user'],
    ];
    for (const kinds of slowKinds)
      await this.attempt(this.plan.steps.filter((step) => !kinds.includes(step.do)));
    const { server, cluster, trained } = this.plan.setup;
    const isPlainest = await this.attempt(this.plan.steps, {
      server,
      ...(cluster && { cluster }),
      ...(trained && { trained }),
    });
    if (!isPlainest) await this.attempt(this.plan.steps, { ...this.plan.setup, workers: 1 } satisfies Setup);
  }

  /** Tries to do without each half of the parts, then each quarter, and so on down to each one. */
  async halve<T>(
    partsOf: (steps: Step[]) => T[],
    without: (steps: Step[], parts: T[]) => Step[],
  ): Promise<void> {
    for (
      let size = Math.ceil(partsOf(this.plan.steps).length / 2);
      size > 0;
      size = size > 1 ? Math.ceil(size / 2) : 0
    ) {
      for (let start = 0; start < partsOf(this.plan.steps).length; ) {
        const { steps } = this.plan;
        if (!(await this.attempt(without(steps, partsOf(steps).slice(start, start + size))))) start += size;
      }
    }
  }
}

/** `plan` ends with the step that failed, and `keys` are those that the finding is about. */
export async function shrink(plan: Plan, keys: string[], trial: Trial, seconds: number): Promise<Plan> {
  const shrinker = new Shrinker(plan, trial, Date.now() + 1000 * seconds);
  await shrinker.guess(keys);
  await shrinker.halve(
    (steps) => steps.slice(0, -1),
    (steps, dropped) => steps.filter((step) => !dropped.includes(step)),
  );
  await shrinker.halve(
    (steps) => commandsOf(steps).filter((command) => !isFrame(command)),
    (steps, dropped) => withCommands(steps, (command) => !dropped.includes(command)),
  );
  return shrinker.plan;
}
