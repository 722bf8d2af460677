import { pin } from '../support/machine.js';
import type { Section } from '../support/section.js';
import { CASES } from './cases.js';
import { GROWTH_CASES, growth } from './growth.js';
import { ratios } from './ratios.js';
import { STEP_CASES, steps } from './steps.js';

export const sweep: Section = {
  cases: [...CASES.map(({ name }) => name), ...GROWTH_CASES, ...STEP_CASES],
  longCases: GROWTH_CASES,
  async run(settings, report) {
    await pin(process.pid, 'redis');
    // There are many cases and their ratios are coarse, so shorter runs will do.
    const brisk = { ...settings, seconds: settings.seconds / 2 };
    await ratios(brisk, report);
    await growth(settings, report);
    await steps(settings, report);
  },
};
