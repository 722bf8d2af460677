import type { Engine } from '../engine/engine.js';

export type JobName = 'sweep' | 'compact';

export interface Progress {
  phase: string;
  done: number;
  total: number;
}

/** What a primary has done. */
export interface Pulse {
  /** Differs after any write or expiry. */
  changes: string;
  evicted: number;
}

/** Takes or renews the lease on a job. Unset if another member has it, or if the server is a replica. */
export async function claim(engine: Engine, job: JobName, progress?: Progress): Promise<Pulse | undefined> {
  return (await engine.read<{ pulse?: Pulse }>('maintenance.leases.claim', { job, progress })).pulse;
}

export async function release(engine: Engine, job: JobName): Promise<void> {
  await engine.read('maintenance.leases.claim', { job, releasing: true });
}

export async function progressOf(engine: Engine, job: JobName): Promise<Progress | undefined> {
  return (await engine.read<{ progress?: Progress }>('maintenance.leases.progress', { job })).progress;
}
