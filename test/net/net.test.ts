import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { planOf } from './generator.js';
import { describePlan, type Plan } from './plan.js';
import { runPlan } from './play.js';
import { REGRESSIONS } from './regressions.js';
import { explain, replayOf, runSeed } from './report.js';
import { shrink } from './shrink.js';
import { Tally } from './tally.js';
import { TOLERANCES } from './tolerances.js';

/** Between them, these have every kind of step but `idle`, which is slow. A change to the generator may call for others. */
const SEEDS = [31, 142, 225, 452];
const ROUNDS = 16;
const SHRINKING_SECONDS = 60;

/** What the seeds must have come to, by the names that a run counts under. */
const REACHED = [
  ...['string', 'hash', 'set', 'zset', 'list'].map((type) => `met: small ${type}`),
  ...['string', 'hash', 'set', 'zset', 'list'].map((type) => `met: big ${type}`),
  ...['full', 'NOREPLICAS', 'MISCONF', 'crowded', 'replica'].map((mode) => `commands while: ${mode}`),
  ...['pause', 'loading', 'failover', 'lag', 'rules'].map((upset) => `steps: amid ${upset}`),
  ...['evict', 'expire', 'replace', 'migrate', 'compact', 'lose', 'exclude'].map((step) => `steps: ${step}`),
  'lookups',
  'events compared',
  'invalidations compared',
];

describe('the proxy answers as Redis does', () => {
  const totals = new Tally();

  // Much of a run is waiting, as for the seconds in which a new Redis packs nothing.
  test.concurrent.for(SEEDS)('in the modes of seed %i', { timeout: 600_000 }, async (seed) => {
    const { plan, failure, tally } = await runSeed(seed, { rounds: ROUNDS });
    totals.merge(tally.counts);
    if (!failure) return;
    const { text } = await explain(plan, failure, SHRINKING_SECONDS);
    throw new Error(`${replayOf(seed, { rounds: ROUNDS })}\n${text}`);
  });

  test('and those seeds have reached every mode and met every form of key', () => {
    expect(REACHED.filter((name) => !totals.counts[name])).toEqual([]);
  });

  test.concurrent.for(Object.entries(REGRESSIONS))('for %s', async ([, plan]) => {
    const { failure, tally } = await runPlan(plan, { skipsTools: true });
    if (failure) throw failure.finding;
    expect(tally.hasMetPackedKeys).toBe(true);
  });
});

describe('the net', () => {
  test('finds a difference that it has no tolerance for', async () => {
    const steps: Plan['steps'] = [{ do: 'send', client: 1, db: 0, commands: [['GET', '\xffsl:reserved']] }];
    const { failure } = await runPlan({ setup: {}, steps });
    expect(failure?.finding.kind).toBe('reply to GET');
  });

  test('shrinks a plan to the steps and commands that a failure needs', async () => {
    const plan = planOf(1);
    plan.steps.splice(40, 0, { do: 'migrate', tag: 'first' });
    plan.steps.push({ do: 'send', client: 1, db: 0, commands: [['PING'], ['ECHO', 'second'], ['TIME']] });
    const fails = async (candidate: Plan) =>
      /"first".*ECHO second/s.test(describePlan(candidate)) ? candidate.steps.length - 1 : undefined;
    expect((await shrink(plan, [], fails, 600)).steps).toEqual([
      { do: 'migrate', tag: 'first' },
      { do: 'send', client: 1, db: 0, commands: [['ECHO', 'second']] },
    ]);
  });

  test.for(Object.entries(TOLERANCES))('tolerates %s only while the docs allow it', ([, { page, says }]) => {
    expect(readFileSync(new URL(`../../docs/${page}.md`, import.meta.url), 'utf8')).toContain(says);
  });
});
