import { expect, it } from 'vitest';
import { forecastCpu, objectionTo } from '../../src/analyze/cost.js';
import type { Fate } from '../../src/analyze/forecast.js';
import { Group, type Key } from '../../src/analyze/group.js';
import type { Studied, Totals } from '../../src/analyze/totals.js';
import type { Traffic } from '../../src/analyze/traffic.js';

const KEYS = 100_000;
const TOTALS = { usedBytes: 1e9, projectedBytes: 2e8 } as Totals;

/** Each key is written once in so many seconds, so their idle times are spread evenly over that period. */
function writtenEvery(period: number, cores: number[]) {
  const group = new Group();
  for (let id = 0; id < KEYS; id++)
    group.add({ bytes: 500, weight: 1, idleSeconds: Math.floor((id * period) / KEYS) } as Key);
  const studied = [{ group, fates: [{ type: 'string', bytes: 500, weight: KEYS } as Fate] } as Studied];
  const commands: Traffic['commands'] = [{ kind: 'write', type: undefined, perSecond: KEYS / period }];
  const cpu = forecastCpu({ seconds: 5, isWatched: true, cores, commands, scanning: 0, depth: 1 }, studied);
  return { group, objection: objectionTo(TOTALS, studied, cpu) };
}

it('tells from idle times how many commands find their key idle', () => {
  expect(writtenEvery(100, [0.02]).group.recency.coldPerSecond.written).toBeCloseTo(KEYS / 100);
  expect(writtenEvery(5, [0.3]).group.recency.coldPerSecond.written).toBe(0);
});

it('objects where the keys would stay plain, or one primary would run out of CPU', () => {
  expect(writtenEvery(100, [0.02]).objection).toBeUndefined();
  expect(writtenEvery(5, [0.3]).objection).toBe('busy');
  expect(writtenEvery(100, [0.68]).objection).toBe('cpu');
  expect(writtenEvery(100, [0.4, 0.4, 0.4]).objection).toBeUndefined();
  expect(writtenEvery(100, [0.69, 0.1, 0.1]).objection).toBe('cpu');
});
