import { ask, type Command } from '../support/connection.js';
import { pin } from '../support/machine.js';
import { type SingleUpstream, startSingle } from '../support/upstream.js';

export const LOGGED_FROM_US = 500;

export type SlowlogEntry = [id: number, time: number, microseconds: number, command: Command];

/** SLOWLOG goes by the clock, so this Redis has a core to itself, and what starts later has the other. */
export async function startLogging(): Promise<SingleUpstream> {
  const redis = await startSingle([
    ...['--slowlog-log-slower-than', String(LOGGED_FROM_US)],
    ...['--slowlog-max-len', '100000'],
  ]);
  await pin(redis.primaries[0].pid, 'redis');
  await pin(process.pid, 'proxy');
  return redis;
}

/** Empties the log, and returns what it held, the slowest first. */
export async function takeSlowlog({ port }: SingleUpstream): Promise<{ ms: number; command: Command }[]> {
  const log = await ask<SlowlogEntry[]>(port, 'SLOWLOG', 'GET', '-1');
  await ask(port, 'SLOWLOG', 'RESET');
  return log
    .filter(([, , , [name]]) => name.toUpperCase() !== 'SLOWLOG')
    .map(([, , microseconds, command]) => ({ ms: microseconds / 1000, command }))
    .sort((a, b) => b.ms - a.ms);
}
