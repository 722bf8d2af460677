import type { Redis } from 'ioredis';
import { isDenied } from './errors.js';

/** The most that a server keeps in a compact encoding, capped at what a shard would use. */
export interface Limits {
  entries: number;
  value: number;
  integers: number;
}

/** What one server's configuration says. Unset where CONFIG is disabled. */
export interface Configured {
  limits: Limits;
  /** The value of proto-max-bulk-len. */
  bulk: number;
  /** Keyspace events are on. */
  events: boolean;
  /** The value of notify-keyspace-events. */
  eventFlags: string;
  /** The seconds after which an idle client is closed, or 0. */
  timeout: number | undefined;
  /** The options, such as enable-debug-command, that are on for every client and not just local ones. */
  enabledRemotely: string[];
}

/** Where servers and their versions differ. It changes only when Redis restarts. */
export interface Dialect {
  /** A hash's fields can have expiries of their own. */
  fieldExpiry: boolean;
  /** HSCAN takes NOVALUES. */
  scansFieldsAlone: boolean;
  /** BITCOUNT takes a start with no end. */
  openBitRanges: boolean;
  /** Before AUTH, an unknown or malformed command gets NOAUTH too. */
  checksLoginFirst: boolean;
  /** Its error names the command that a transaction may not have. */
  namesMisplacedCommand: boolean;
  /** It prints scores with 17 digits, and not in their shortest form. */
  hasOldScores: boolean;
  /** Valkey gives scripts `server` as a second name for `redis`. */
  valkey: boolean;
  /** As major * 100 + minor. */
  version: number;
  /** The same for Valkey's own version, or 0. */
  valkeyVersion: number;
  /** It runs on ARM, where the last digits of a geo position differ from those on x86. */
  isArm: boolean;
}

const OPTIONS = [
  'hash-max-listpack-entries',
  'hash-max-listpack-value',
  'set-max-intset-entries',
  'proto-max-bulk-len',
  'notify-keyspace-events',
];
const GUARDS = ['enable-debug-command', 'enable-module-command', 'enable-protected-configs'];

/** Undefined where CONFIG is disabled or denied. */
export async function readConfigured(redis: Redis): Promise<Configured | undefined> {
  const reply = (await redis.call('CONFIG', 'GET', ...OPTIONS, ...GUARDS, 'timeout').catch((error) => {
    if (!isDenied(error)) throw error;
    return [];
  })) as string[];
  if (!OPTIONS.every((name) => reply.includes(name))) return undefined;
  const option = (name: string): string => reply[reply.indexOf(name) + 1];
  const events = option('notify-keyspace-events');
  return {
    limits: {
      entries: Math.min(Number(option('hash-max-listpack-entries')), 512),
      value: Math.min(Number(option('hash-max-listpack-value')), 255),
      integers: Math.min(Number(option('set-max-intset-entries')), 512),
    },
    bulk: Number(option('proto-max-bulk-len')),
    timeout: reply.includes('timeout') ? Number(option('timeout')) : undefined,
    // An event needs a kind of channel and a class.
    events: /[KE]/.test(events) && /[^KE]/.test(events),
    eventFlags: events,
    enabledRemotely: GUARDS.filter((name) => option(name) === 'yes'),
  };
}

export async function readDialect(redis: Redis): Promise<Dialect> {
  const info = await redis.info('server');
  const [, major, minor] = /redis_version:(\d+)\.(\d+)/.exec(info) ?? [];
  const version = Number(major) * 100 + Number(minor);
  const [, valkeyMajor = 0, valkeyMinor = 0] = /valkey_version:(\d+)\.(\d+)/.exec(info) ?? [];
  const valkeyVersion = Number(valkeyMajor) * 100 + Number(valkeyMinor);
  const valkey = valkeyVersion > 0;
  const [fieldExpiry] = (await redis.call('COMMAND', 'INFO', 'httl').catch((error) => {
    if (!isDenied(error)) throw error;
    return [version >= 704 || valkeyVersion >= 900];
  })) as unknown[];
  return {
    fieldExpiry: !!fieldExpiry,
    scansFieldsAlone: valkey || version >= 704,
    openBitRanges: valkey,
    checksLoginFirst: valkeyVersion >= 900,
    namesMisplacedCommand: valkeyVersion >= 900,
    hasOldScores: version < 702,
    valkey,
    version,
    valkeyVersion,
    isArm: /^os:.*(aarch64|arm64)/m.test(info),
  };
}
