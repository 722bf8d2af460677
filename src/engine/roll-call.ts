import type { Redis } from 'ioredis';
import { messageOf } from '../common/failure.js';
import { LEASE_MS } from './names.js';

const NAME = 'shardlet-member-';
/** Redis's `timeout` is taken to be no shorter than this where CONFIG is disabled. */
const ASSUMED_TIMEOUT_SECONDS = 10;

/** Whose commands could still run, by CLIENT LIST. */
export type Roll =
  | 'denied'
  | {
      /** The members that Redis has a connection from. */
      members: string[];
      /** The ids of blocked clients. */
      blocked: string[];
      /** Those of them that may belong to a member whose connection does not show. */
      doubtful: string[];
    };

/** Shows Redis that a member is connected, even once it has stalled and the roster has forgotten it. */
export function answerRollCalls(control: Redis, memberId: string): void {
  const announce = (): void => void control.client('SETNAME', NAME + memberId).catch(() => {});
  control.on('ready', announce);
  announce();
}

export async function callRoll(
  control: Redis,
  memberId: string,
  timeout = ASSUMED_TIMEOUT_SECONDS,
): Promise<Roll> {
  let list: string;
  try {
    list = (await control.client('LIST')) as string;
  } catch (error) {
    if (/^(NOPERM|ERR) /.test(messageOf(error))) return 'denied';
    throw error;
  }
  const members = Array.from(list.matchAll(new RegExp(` name=${NAME}(\\S+)`, 'g')), ([, id]) => id);
  // Redis closes the named connection of a stalled member after `timeout`, but never a blocked one.
  const leastIdle = members.includes(memberId) ? (timeout || Number.POSITIVE_INFINITY) - LEASE_MS / 1000 : 0;
  const blocked = [...list.matchAll(/^id=(\d+) .*? idle=(\d+) flags=\S*b/gm)];
  const doubtful = blocked.filter(([, , idle]) => Number(idle) >= leastIdle);
  return { members, blocked: blocked.map(([, id]) => id), doubtful: doubtful.map(([, id]) => id) };
}
