import type { Bytes } from '../common/bytes.js';
import type { Member } from '../engine/member.js';

export async function explainKey(_member: Member, _db: number, _key: Bytes): Promise<string> {
  throw new Error('keys cannot be explained yet');
}
