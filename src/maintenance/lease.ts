import { bytesOfText, textOfBytes } from '../common/bytes.js';
import type { Progress, Pulse } from '../engine/calls/roster.js';
import type { Engine } from '../engine/engine.js';

export type { Progress, Pulse };

/** Takes or renews the lease on a job. Unset if another member has it, or if the server is a replica. */
export async function claim(engine: Engine, job: string, progress?: Progress): Promise<Pulse | undefined> {
  // A phase is text, and may name a key in any script.
  const told = progress && { ...progress, phase: bytesOfText(progress.phase) };
  return (await engine.call('maintenance.leases.claim', { job, progress: told })).pulse;
}

export async function release(engine: Engine, job: string): Promise<void> {
  await engine.call('maintenance.leases.claim', { job, releasing: true });
}

export async function progressOf(engine: Engine, job: string): Promise<Progress | undefined> {
  const { progress } = await engine.call('maintenance.leases.progress', { job });
  return progress && { ...progress, phase: textOfBytes(progress.phase) };
}
