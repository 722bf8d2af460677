// About how much more CPU Redis will use, and whether the saving is worth it.
import { sumOf } from '../common/arrays.js';
import type { Fate } from './forecast.js';
import { bytesOf, countOf } from './group.js';
import { BUSY_SECONDS, STAY_SECONDS, type Use } from './recency.js';
import type { Studied, Totals } from './totals.js';
import type { CommandRate, Traffic } from './traffic.js';

/** Microseconds of Redis's CPU on top of a plain command's. Commands that come together share `call`. */
interface Price {
  call: number;
  each: number;
}

/** As `npm run bench` measures them in its sections steady, churn, speed and collections-speed. */
const PRICES: Record<'read' | 'write' | 'big', Price> = {
  read: { call: 12, each: 4 },
  // This includes packing the key again.
  write: { call: 160, each: 70 },
  big: { call: 35, each: 6 },
};
/** The share of a core that a proxy's heartbeats and background work take on each primary. */
const STANDING_COST = 0.004;
/** A scan takes this many times its plain CPU. */
const SCAN_FACTOR = 4;
/** Where idle times tell nothing, these shares of the commands are taken to find a packed key, as in the steady benchmark. */
const USUAL_COLD_SHARES: Record<Use, number> = { read: 0.5, written: 0.25 };

/** Beyond this share of its one core, Redis's latency climbs. */
const MAX_CORE_SHARE = 0.7;
const MIN_SAVED_SHARE = 0.1;

export interface CpuForecast {
  /** The seconds of traffic that it rests on. */
  seconds: number;
  /** Otherwise the server was quiet, and the figures are averages since it started. */
  isWatched: boolean;
  commandsPerSecond: number;
  writeShare: number;
  /** Shares of a core, over all primaries. */
  cores: number;
  projectedCores: number;
  /** The same of the busiest primary. */
  projectedBusiest: number;
}

export type Objection = 'cpu' | 'saving' | 'busy';

const isPacked = ({ reason }: Fate): boolean => !reason;

function rateOf(commands: CommandRate[], kind?: CommandRate['kind']): number {
  return sumOf(commands, (command) => (!kind || command.kind === kind ? command.perSecond : 0));
}

/** The sum of a figure of each pattern, for as many of its keys as would be packed whole. */
function overSmallKeys(studied: Studied[], figureOf: (pattern: Studied) => number): number {
  return sumOf(studied, (pattern) => {
    const small = pattern.fates.filter((fate) => isPacked(fate) && !fate.isBig);
    return small.length === 0 ? 0 : (figureOf(pattern) * countOf(small)) / countOf(pattern.fates);
  });
}

/** The share of all commands that would find a small key packed. */
function coldShareOf(use: Use, studied: Studied[], traffic: Traffic): number {
  if (traffic.isWatched && studied.some(({ group }) => group.recency.known > 0)) {
    const cold = overSmallKeys(studied, ({ group }) => group.recency.coldPerSecond[use]);
    return Math.min(1, cold / rateOf(traffic.commands));
  }
  const keysOf = ({ group }: Studied): number => group.keys;
  return (USUAL_COLD_SHARES[use] * overSmallKeys(studied, keysOf)) / Math.max(1, sumOf(studied, keysOf));
}

/** Redis does not count commands by key, so those of a type are spread over the bytes of its keys that are in use. */
function bigShareOf(type: string | undefined, fates: Fate[], { isWatched }: Traffic): number {
  const inUse = fates.filter(
    (fate) => fate.type === type && (!isWatched || (fate.idleSeconds ?? 0) < BUSY_SECONDS),
  );
  return bytesOf(inUse.filter((fate) => isPacked(fate) && fate.isBig)) / Math.max(1, bytesOf(inUse));
}

/** `studied` has only what would really be packed. Unset if the servers have had no command on a key. */
export function forecastCpu(traffic: Traffic, studied: Studied[]): CpuForecast | undefined {
  const { seconds, isWatched, commands, depth } = traffic;
  const commandsPerSecond = rateOf(commands);
  if (commandsPerSecond === 0) return undefined;
  const fates = studied.flatMap((pattern) => pattern.fates);
  const priceOf = ({ call, each }: Price): number => (call / depth + each) / 1e6;
  const smallCosts = {
    read: coldShareOf('read', studied, traffic) * priceOf(PRICES.read),
    write: coldShareOf('written', studied, traffic) * priceOf(PRICES.write),
  };
  const forCommands = sumOf(
    commands,
    ({ kind, type, perSecond }) =>
      perSecond * (smallCosts[kind] + bigShareOf(type, fates, traffic) * priceOf(PRICES.big)),
  );
  const cores = sumOf(traffic.cores, Number);
  const projectedCores =
    cores + forCommands + traffic.scanning * (SCAN_FACTOR - 1) + STANDING_COST * traffic.cores.length;
  return {
    seconds: Math.round(seconds),
    isWatched,
    commandsPerSecond,
    writeShare: rateOf(commands, 'write') / commandsPerSecond,
    cores,
    projectedCores,
    projectedBusiest: (Math.max(...traffic.cores) * projectedCores) / cores,
  };
}

/** The share of the keys that would be packed which their writes would keep plain. */
function busyShareOf(studied: Studied[], { isWatched, commandsPerSecond, writeShare }: CpuForecast): number {
  if (!isWatched) return 0;
  const used = overSmallKeys(studied, ({ group }) => group.recency.recent);
  const written = Math.min(used, commandsPerSecond * writeShare * STAY_SECONDS);
  return (
    written /
    Math.max(
      1,
      overSmallKeys(studied, ({ group }) => group.keys),
    )
  );
}

/** Why Shardlet is not worth it here, if it is not. */
export function objectionTo(
  { usedBytes, projectedBytes }: Totals,
  studied: Studied[],
  cpu?: CpuForecast,
): Objection | undefined {
  const saved = 1 - projectedBytes / usedBytes;
  if (saved < MIN_SAVED_SHARE) return 'saving';
  if (!cpu) return undefined;
  // An average since the start may be mostly one bulk load, so it is no ground for a verdict.
  if (cpu.isWatched && cpu.projectedBusiest > MAX_CORE_SHARE) return 'cpu';
  const packed = studied.flatMap(({ fates }) => fates.filter(isPacked));
  const smallShare = bytesOf(packed.filter(({ isBig }) => !isBig)) / Math.max(1, bytesOf(packed));
  return saved * (1 - smallShare * busyShareOf(studied, cpu)) < MIN_SAVED_SHARE ? 'busy' : undefined;
}
