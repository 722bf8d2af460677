import type { Redis } from 'ioredis';

const NAME = 'shardlet-member-';
const NAMED = new RegExp(` name=${NAME}(\\S+)`, 'g');

/** Shows Redis that a member is connected, even once it has stalled and the roster has forgotten it. */
export function answerRollCalls(control: Redis, memberId: string): void {
  const announce = (): void => void control.client('SETNAME', NAME + memberId).catch(() => {});
  control.on('ready', announce);
  announce();
}

/** The ids of the members that are connected, or undefined where CLIENT LIST is disabled or denied. */
export async function callRoll(control: Redis): Promise<string[] | undefined> {
  const list = await control.client('LIST').catch(() => undefined);
  return typeof list === 'string' ? Array.from(list.matchAll(NAMED), ([, id]) => id) : undefined;
}
