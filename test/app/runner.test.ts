import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import { type Job, Runner } from '../../dist/app/background/runner.js';
import type { Engine } from '../../dist/engine/engine.js';
import { replyError } from '../../dist/engine/errors.js';
import { EMPTY_VIEW } from '../../dist/engine/heartbeat.js';
import { Meter } from '../../dist/engine/meter.js';
import { Skips } from '../../dist/maintenance/skips.js';

/** Runs one job that is always due, on a clock that the test moves. */
function start(run: Job['run']) {
  vi.useFakeTimers();
  const warnings: object[] = [];
  const log = pino({ level: 'warn' }, { write: (line) => warnings.push(JSON.parse(line)) });
  const engine = { isReplica: false, view: EMPTY_VIEW, meter: new Meter() } as Engine;
  const job: Job = { name: 'test', engine, everyMs: 50, isDue: () => true, run };
  const runner = new Runner(
    () => [job],
    () => [engine],
    () => 25,
    log,
  );
  onTestFinished(() => {
    void runner.stop();
    vi.useRealTimers();
  });
  runner.start();
  return { runner, warnings };
}

test('a job that keeps failing is warned of once, and is listed until it works again', async () => {
  let isBroken = true;
  const { runner, warnings } = start(async () => {
    if (isBroken) throw new Error('broken');
  });
  await vi.advanceTimersByTimeAsync(1500);
  expect([runner.failing, warnings]).toEqual([[], []]);
  await vi.advanceTimersByTimeAsync(5000);
  expect(warnings).toMatchObject([{ job: 'test', problem: 'broken', msg: 'a background job keeps failing' }]);
  expect(runner.failing).toEqual([{ job: 'test', since: Date.now() - 6500 }]);
  isBroken = false;
  await vi.advanceTimersByTimeAsync(1500);
  expect(runner.failing).toEqual([]);
});

test('a job that has to leave out a key goes on, and is warned of at once', async () => {
  const done = new Set<number>();
  const { warnings } = start(({ skips }) =>
    skips.attemptBatch([1, 2, 3, 4, 5], async (keys) => {
      if (keys.includes(2)) throw replyError('ERR bad key');
      for (const key of keys) done.add(key);
    }),
  );
  await vi.advanceTimersByTimeAsync(10);
  expect([...done]).toEqual([1, 3, 4, 5]);
  expect(warnings).toMatchObject([{ problem: 'ERR bad key', skipped: 1 }]);
});

test("a refusal by the whole server is no one key's fault", async () => {
  const work = vi.fn(() => Promise.reject(replyError('NOREPLICAS Not enough good replicas to write.')));
  await expect(new Skips().attemptBatch([1, 2, 3], work)).rejects.toThrow('NOREPLICAS');
  expect(work).toHaveBeenCalledOnce();
});
