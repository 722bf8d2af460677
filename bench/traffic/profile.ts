// Where Redis's time goes. Redis times commands by the clock, so on a busy machine a median is worth more than a total.
import { sumOf } from '../../src/common/arrays.js';
import type { Bytes } from '../../src/common/bytes.js';
import { ask, type Command } from '../support/connection.js';
import { figure, type Row } from '../support/report.js';
import type { Upstream } from '../support/upstream.js';
import type { SlowlogEntry } from '../sweep/slowlog.js';

/** No call of a function is quicker, and most of the commands that it runs are. */
const LOGGED_FROM_US = 4;
const MAX_LOGGED = 2_000_000;
/** A line that takes less than this for each of the clients' commands is left out. */
const LEAST_SHOWN_US = 0.02;

export interface Profile {
  commands: Row[];
  engineCalls: Row[];
}

/** A function's name, and the name of the engine's call if one follows the keys and the member's id. */
function callOf([, name, keyCount, ...rest]: Command): string {
  const call = rest[Number(keyCount) + 1] ?? '';
  return /^[\w.]+$/.test(call) ? `${name} ${call}` : name;
}

/** `timings` has the microseconds of each call, where they are known. */
function rowsOf(
  lines: Map<string, { calls: number; us: number; timings?: number[] }>,
  served: number,
): Row[] {
  return [...lines]
    .filter(([, { us }]) => us / served >= LEAST_SHOWN_US)
    .sort(([, a], [, b]) => b.us - a.us)
    .map(([name, { calls, us, timings }]) => ({
      Name: name,
      'Calls for 1,000 commands': figure((1000 * calls) / served),
      'Mean µs': figure(us / calls),
      ...(timings && { 'Median µs': figure(timings.toSorted((a, b) => a - b)[calls >> 1]) }),
      'µs a command': figure(us / served),
    }));
}

/** Starts to record. The result ends the recording, given how many commands the clients have sent meanwhile. */
export async function startProfile({ primaries }: Upstream): Promise<(served: number) => Promise<Profile>> {
  const askAll = <T extends Bytes | SlowlogEntry[]>(...command: Command): Promise<T[]> =>
    Promise.all(primaries.map(({ port }) => ask<T>(port, ...command)));
  const logFrom = (us: number): Promise<unknown> =>
    askAll('CONFIG', 'SET', 'slowlog-log-slower-than', String(us), 'slowlog-max-len', String(MAX_LOGGED));
  await logFrom(LOGGED_FROM_US);
  await askAll('CONFIG', 'RESETSTAT');

  return async (served) => {
    await logFrom(-1);
    const commands = new Map<string, { calls: number; us: number }>();
    const statistics = (await askAll<Bytes>('INFO', 'commandstats')).join('');
    for (const [, name, calls, us] of statistics.matchAll(/^cmdstat_(\S+?):calls=(\d+),usec=(\d+)/gm)) {
      const before = commands.get(name) ?? { calls: 0, us: 0 };
      commands.set(name, { calls: before.calls + Number(calls), us: before.us + Number(us) });
    }
    const timingsOf = new Map<string, number[]>();
    for (const [, , us, command] of (await askAll<SlowlogEntry[]>('SLOWLOG', 'GET', '-1')).flat()) {
      if (!/^fcall/i.test(command[0])) continue;
      const name = callOf(command);
      timingsOf.get(name)?.push(us) ?? timingsOf.set(name, [us]);
    }
    await askAll('SLOWLOG', 'RESET');
    const calls = [...timingsOf].map(
      ([name, timings]) =>
        [name, { calls: timings.length, us: sumOf(timings, (us) => us), timings }] as const,
    );
    return { commands: rowsOf(commands, served), engineCalls: rowsOf(new Map(calls), served) };
  };
}
