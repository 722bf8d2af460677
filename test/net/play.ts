// Runs a plan on servers of its own, and turns whatever goes wrong into a finding.
import { setTimeout as sleep } from 'node:timers/promises';
import { Finding } from './finding.js';
import type { Plan } from './plan.js';
import { Run, type RunOptions } from './run.js';
import { Stage } from './stage.js';
import type { Tally } from './tally.js';

/** This ends a step that hangs. */
const STEP_LIMIT_MS = 180_000;
/** What a proxy logs in any run that restarts Redis. */
const ROUTINE_LOG = /"level":"info"|lost the connection|heartbeat failed|cannot use the replica/;

export interface Result {
  tally: Tally;
  /** The first finding, and the position of its step. The checks at the end come after the last step. */
  failure?: { finding: Finding; at: number; logs: string };
}

async function inTime(work: Promise<void>): Promise<void> {
  const done = new AbortController();
  const limit = sleep(STEP_LIMIT_MS, undefined, { signal: done.signal }).then(() => {
    throw new Finding('hang', `the step has not ended after ${STEP_LIMIT_MS / 1000} seconds`);
  });
  await Promise.race([work, limit]).finally(() => done.abort());
}

/** Runs a plan on new servers, up to its first finding. */
export async function runPlan({ setup, steps }: Plan, options: RunOptions = {}): Promise<Result> {
  const stage = new Stage(setup);
  const run = new Run(stage, options);
  let at = 0;
  try {
    await run.start();
    for (; at < steps.length; at++) await inTime(run.take(steps[at]));
    await inTime(run.finish());
    return { tally: run.tally };
  } catch (error) {
    const { message, stack = '' } = error as Error;
    const finding =
      error instanceof Finding ? error : new Finding(`error: ${message.split('\n')[0].slice(0, 40)}`, stack);
    const lines = stage.proxies.flatMap((proxy) => proxy.logs().split('\n'));
    const logs = lines.filter((line) => line && !ROUTINE_LOG.test(line)).slice(-3);
    return {
      tally: run.tally,
      failure: { finding, at, logs: logs.map((line) => line.slice(0, 400)).join('\n') },
    };
  } finally {
    run.disconnect();
    await stage.stop();
  }
}
