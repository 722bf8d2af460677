import type { Member } from '../engine/member.js';
import type { Pace } from './pace.js';

export async function sweep(_member: Member, pace: Pace): Promise<void> {
  await pace();
}
