import { pin } from '../support/machine.js';
import type { Section } from '../support/section.js';
import { CASES } from './cases.js';
import { HOLD_CASES, holds } from './holds.js';
import { PATTERN_CASES, patterns } from './patterns.js';
import { ratios } from './ratios.js';
import { STEP_CASES, steps } from './steps.js';

export const sweep: Section = {
  cases: [...CASES.map(({ name }) => name), ...PATTERN_CASES, ...HOLD_CASES, ...STEP_CASES],
  async run(settings, report) {
    await pin(process.pid, 'redis');
    // There are many cases and their ratios are coarse, so shorter runs will do.
    const brisk = { ...settings, seconds: settings.seconds / 2 };
    await ratios(brisk, report);
    await patterns(settings, report);
    await holds(settings, report);
    await steps(settings, report);
  },
};
