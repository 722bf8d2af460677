import { expect, test } from 'vitest';
import { runCampaign } from './campaign.js';
import { FAULTS, FAULTS_A_ROUND } from './faults.js';

test('no fault loses, doubles or tears a write', { timeout: 900_000 }, async () => {
  const { faults, outcomes, packed, codings } = await runCampaign({
    seed: 1,
    faults: FAULTS_A_ROUND,
    seconds: 8,
    operationsPerSecond: 1000,
  });
  expect(faults).toEqual(Object.fromEntries(FAULTS.map(({ kind, share }) => [kind, share])));
  expect(packed).toBeGreaterThan(500);
  expect(codings, 'more than one for each of the five types').toBeGreaterThan(5);
  // The faults did hit commands in flight, and failing every command is no way to pass.
  expect(outcomes.unknown).toBeGreaterThan(0);
  expect(outcomes.replied).toBeGreaterThan(outcomes.refused + outcomes.unknown);
});
