import type { Member } from '../engine/member.js';

export interface Status {
  usedMemory: number;
  maxMemory: number;
  savingsOff: string | undefined;
  namespaces: {
    pattern: string;
    state: 'packing' | 'waiting' | 'retired' | 'plain';
    entries: number;
    bytes: number;
    plainBytes: number;
    collections: number;
  }[];
  background: { phase: string; done: number; total: number } | undefined;
}

export async function readStatus(_member: Member): Promise<Status> {
  throw new Error('the status cannot be read yet');
}

export function describeStatus(status: Status): string {
  return JSON.stringify(status);
}
