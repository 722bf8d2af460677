// What the clients ask of the servers, by the servers' own statistics.
import { setTimeout as sleep } from 'node:timers/promises';
import { sumOf } from '../common/arrays.js';
import { infoNumber } from '../common/info.js';
import type { CommandInfo } from '../rewrite/command.js';
import type { Primary } from '../upstream/topology.js';

/** Servers that get fewer commands than this in the first look are not watched any longer. */
const FIRST_LOOK = { ms: 300, commands: 5 };
const WATCH_MS = 5000;

/** The types of key that can be big, by the ACL category of their commands. */
const TYPE_OF_CATEGORY: Record<string, string | undefined> = {
  '@hash': 'hash',
  '@set': 'set',
  '@list': 'list',
  '@sortedset': 'zset',
  '@geo': 'zset',
  '@bitmap': 'string',
};

/** These look at a key and are no use of it. An earlier analysis has sent one for each key. */
const INTROSPECTION = /^(memory|object)\|/;

/** What monitors and replicas send to a server that no application uses. Subcommands are all of that kind. */
const HOUSEKEEPING = /^(info|ping|replconf)$|\|/;

export interface CommandRate {
  kind: 'read' | 'write';
  /** The type of big key that it could be about. */
  type: string | undefined;
  perSecond: number;
}

export interface Traffic {
  /** The seconds that the figures cover. */
  seconds: number;
  /** Otherwise the servers were quiet, and the figures are averages since they started. */
  isWatched: boolean;
  /** For each primary, the share of a core that it uses. */
  cores: number[];
  commands: CommandRate[];
  /** The share of a core that goes to SCAN and KEYS. */
  scanning: number;
  /** How many commands a client sends at once, on average. */
  depth: number;
}

interface Counters {
  seconds: number;
  cpuSeconds: number;
  socketReads: number;
  byCommand: Map<string, { calls: number; microseconds: number }>;
}

async function countersOf({ control }: Primary): Promise<Counters> {
  const info = String(await control.call('INFO', 'server', 'stats', 'cpu', 'commandstats'));
  const lines = info.matchAll(/^cmdstat_(\S+?):calls=(\d+),usec=(\d+)/gm);
  return {
    seconds: Math.max(1, infoNumber(info, 'uptime_in_seconds')),
    // Only the main thread runs commands, and so only it can run out of time.
    cpuSeconds: sumOf(
      ['sys', 'user'],
      (mode) => infoNumber(info, `used_cpu_${mode}_main_thread`) || infoNumber(info, `used_cpu_${mode}`),
    ),
    socketReads: infoNumber(info, 'total_reads_processed'),
    byCommand: new Map(
      Array.from(lines, ([, name, calls, usec]) => [
        name,
        { calls: Number(calls), microseconds: Number(usec) },
      ]),
    ),
  };
}

/** A count that has fallen was reset meanwhile. */
function growth(now: number, before = 0): number {
  return now >= before ? now - before : now;
}

function since(before: Counters, now: Counters, seconds: number): Counters {
  const byCommand: Counters['byCommand'] = new Map();
  for (const [name, { calls, microseconds }] of now.byCommand) {
    const earlier = before.byCommand.get(name);
    byCommand.set(name, {
      calls: growth(calls, earlier?.calls),
      microseconds: growth(microseconds, earlier?.microseconds),
    });
  }
  return {
    seconds,
    cpuSeconds: growth(now.cpuSeconds, before.cpuSeconds),
    socketReads: growth(now.socketReads, before.socketReads),
    byCommand,
  };
}

function callsIn(all: Counters[]): number {
  const lines = all.flatMap(({ byCommand }) => [...byCommand]);
  return sumOf(lines, ([name, { calls }]) => (HOUSEKEEPING.test(name) ? 0 : calls));
}

/** What has happened in a few seconds from now, or since the start if the servers are quiet. */
async function watch(primaries: readonly Primary[]): Promise<{ counters: Counters[]; isWatched: boolean }> {
  const first = await Promise.all(primaries.map(countersOf));
  const start = performance.now();
  async function after(ms: number): Promise<Counters[]> {
    await sleep(ms);
    const now = await Promise.all(primaries.map(countersOf));
    return now.map((counters, at) => since(first[at], counters, (performance.now() - start) / 1000));
  }
  const isWatched = callsIn(await after(FIRST_LOOK.ms)) >= FIRST_LOOK.commands;
  return { counters: isWatched ? await after(WATCH_MS) : first, isWatched };
}

/** Unset if the servers do not tell their commands or their CPU time, as some hosted ones do not. */
export async function readTraffic(primaries: readonly Primary[]): Promise<Traffic | undefined> {
  const { counters, isWatched } = await watch(primaries);
  const perSecond = (name: string, figure: 'calls' | 'microseconds'): number =>
    sumOf(counters, ({ byCommand, seconds }) => (byCommand.get(name)?.[figure] ?? 0) / seconds);
  const names = [...new Set(counters.flatMap(({ byCommand }) => [...byCommand.keys()]))];
  if (names.length === 0 || counters.some(({ cpuSeconds }) => cpuSeconds === 0)) return undefined;
  const infos = await primaries[0].control.call('COMMAND', 'INFO', ...names).catch(() => undefined);
  if (!infos) return undefined;

  const commands = (infos as (CommandInfo | null)[]).flatMap((info, at): CommandRate[] => {
    if (!info || INTROSPECTION.test(names[at])) return [];
    const [, , flags, , , , categories, , keySpecs] = info;
    // A script is neither a read nor a write. The commands that it runs are counted under their own names.
    const kind = flags.includes('write') ? 'write' : flags.includes('readonly') ? 'read' : undefined;
    if (!kind || keySpecs.length === 0 || categories.includes('@scripting')) return [];
    const type = categories.map((category) => TYPE_OF_CATEGORY[category]).find(Boolean);
    return [{ kind, type, perSecond: perSecond(names[at], 'calls') }];
  });
  return {
    seconds: Math.max(...counters.map(({ seconds }) => seconds)),
    isWatched,
    cores: counters.map(({ cpuSeconds, seconds }) => cpuSeconds / seconds),
    commands,
    scanning: sumOf(['scan', 'keys'], (name) => perSecond(name, 'microseconds')) / 1e6,
    depth: Math.max(
      1,
      callsIn(counters) /
        Math.max(
          1,
          sumOf(counters, ({ socketReads }) => socketReads),
        ),
    ),
  };
}
