import type { Member } from '../engine/member.js';
import type { Pace } from '../maintenance/pace.js';

export interface CompactOptions {
  background: boolean;
  pace: Pace;
  onProgress(phase: string, done: number, total: number): void;
}

/** One pass over every primary and database, for the namespaces that are packing. */
export async function compact(_member: Member, options: CompactOptions): Promise<{ changed: number }> {
  await options.pace();
  return { changed: 0 };
}
