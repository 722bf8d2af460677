import type { Redis } from 'ioredis';

const NAME = 'shardlet-member-';

/** Who could have left a command blocked, by CLIENT LIST. */
export interface Roll {
  /** The members that Redis has a connection from. */
  members: string[];
  /** The ids of blocked clients that may belong to a member whose connection does not show. */
  doubtful: string[];
}

/** Shows Redis that a member is connected, even once it has stalled and the roster has forgotten it. */
export function answerRollCalls(control: Redis, memberId: string): void {
  const announce = (): void => void control.client('SETNAME', NAME + memberId).catch(() => {});
  control.on('ready', announce);
  announce();
}

/** Undefined where CLIENT LIST is denied. `timeout` is Redis's setting, which is taken for the shortest if unknown. */
export async function callRoll(control: Redis, memberId: string, timeout = 1): Promise<Roll | undefined> {
  const list = await control.client('LIST').catch(() => undefined);
  if (typeof list !== 'string') return undefined;
  const members = Array.from(list.matchAll(new RegExp(` name=${NAME}(\\S+)`, 'g')), ([, id]) => id);
  // Redis closes the named connection of a stalled member after `timeout`, but never a blocked one.
  const leastIdle = members.includes(memberId) ? timeout || Number.POSITIVE_INFINITY : 0;
  const blocked = [...list.matchAll(/^id=(\d+) .*? idle=(\d+) flags=\S*b/gm)];
  return { members, doubtful: blocked.filter(([, , idle]) => Number(idle) >= leastIdle).map(([, id]) => id) };
}
