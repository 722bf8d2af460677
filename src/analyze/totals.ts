// Adds forecasts up to figures that agree with what Redis says it uses.
import { groupBy, sumOf } from '../common/arrays.js';
import { type Bytes, textOfBytes } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import { Namespace } from '../common/namespace.js';
import { MIN_SAVED_SHARE } from '../compaction/collections.js';
import { bucketBytes, type Storage } from '../format/sizes.js';
import type { Census } from './census.js';
import type { Fate, Forecast, Reason } from './forecast.js';
import { bytesOf, countOf } from './group.js';
import type { Pattern } from './patterns.js';
import type { Server } from './server.js';

/** What MEMORY USAGE misses or counts twice depends on the server's version and allocator, within these factors. */
const [MIN_CORRECTION, MAX_CORRECTION] = [0.7, 1.3];
/** A namespace slows its commands a little, so it must save this much. */
const MIN_SAVED_BYTES = 16_384;

export interface PatternReport extends Storage {
  pattern: string;
  /** Its keys' types, the largest first. */
  types: string[];
  projectedBytes: number;
  /** `packed` is a namespace under which Shardlet already holds data. The figures are of its plain keys. */
  verdict: 'pack' | 'leave' | 'packed';
  staysPlain: (Storage & { reason: Reason })[];
}

export interface Totals {
  usedBytes: number;
  projectedBytes: number;
  patterns: PatternReport[];
  /** Keys that belong to no listed pattern. */
  other: Storage;
  /** Shardlet's physical keys. */
  packed: Storage;
}

export type Studied = Pattern & Forecast;

function largestFirst<Name>(fates: Fate[], nameOf: (fate: Fate) => Name): [Name, Fate[]][] {
  return [...groupBy(fates, nameOf)].sort(([, a], [, b]) => bytesOf(b) - bytesOf(a));
}

function savingOf({ fates, added }: Forecast, correction: number): number {
  return correction * bytesOf(fates.filter(({ reason }) => !reason)) - added.bytes;
}

/** As an entry of the setting `namespaces`, in which a leading `!` would exclude. */
function entryFor(glob: Glob): Bytes {
  return (glob instanceof Namespace ? glob.base : glob).pattern.replace(/^!/, '\\!');
}

/** The pattern as it is if it saves enough, and otherwise with nothing packed. */
function ifWorthIt(studied: Studied, correction: number): Studied {
  const { fates, isNamespace } = studied;
  const least = isNamespace ? 0 : Math.max(MIN_SAVED_BYTES, bytesOf(fates) * MIN_SAVED_SHARE);
  if (savingOf(studied, correction) >= least) return studied;
  return {
    ...studied,
    added: { keys: 0, bytes: 0 },
    fates: fates.map((fate) => ({ reason: 'little', ...fate })),
  };
}

function reportOf(studied: Studied, correction: number): PatternReport {
  const { glob, group, fates, added, isNamespace } = studied;
  return {
    pattern: textOfBytes(entryFor(glob)),
    types: largestFirst(fates, ({ type, reason }) =>
      reason === 'packed' ? 'head' : type === 'none' ? 'gone' : type,
    ).map(([type]) => type),
    keys: Math.round(group.keys),
    bytes: Math.round(correction * bytesOf(fates)),
    projectedBytes: Math.round(correction * bytesOf(fates) - savingOf(studied, correction)),
    verdict: isNamespace ? 'packed' : added.bytes > 0 ? 'pack' : 'leave',
    staysPlain: largestFirst(fates, ({ reason }) => reason).flatMap(([reason, own]) => {
      // The sample is weighted by bytes, so its keys add up only roughly to the count.
      const keys = Math.round((group.keys * countOf(own)) / countOf(fates));
      return reason && keys > 0 ? [{ reason, keys, bytes: Math.round(correction * bytesOf(own)) }] : [];
    }),
  };
}

/** The buckets of the tables of keys and of expiries, when these many of each have gone. */
function bucketsOf(servers: Server[], keysGone = 0, expiriesGone = 0): number {
  const databases = servers.flatMap((server) => server.databases);
  const tables = (counts: number[], gone: number): number => {
    const left = 1 - gone / Math.max(sumOf(counts, Number), 1);
    return sumOf(counts, (count) => bucketBytes(count, count * left));
  };
  const [keys, expiries] = [databases.map((one) => one.keys), databases.map((one) => one.expiring)];
  return tables(keys, keysGone) + tables(expiries, expiriesGone);
}

/** `chosen` is `studied`, with nothing packed of the patterns that are not worth it. */
export function totalsOf(
  servers: Server[],
  { rest, physical, namespaces }: Census,
  studied: Studied[],
): { totals: Totals; chosen: Studied[] } {
  const measured = sumOf(studied, ({ fates }) => bytesOf(fates)) + rest.bytes + physical.bytes;
  const actual = sumOf(servers, ({ dataBytes }) => dataBytes) - bucketsOf(servers);
  // Where Shardlet is in use, its library's memory cannot be told from the data's.
  const ratio = namespaces.length > 0 ? 1 : actual / Math.max(measured, 1);
  const correction = Math.min(MAX_CORRECTION, Math.max(MIN_CORRECTION, ratio));
  const chosen = studied.map((one) => ifWorthIt(one, correction));
  const gone = chosen.flatMap(({ fates }) => fates.filter(({ reason }) => !reason));
  const keysGone = countOf(gone) - sumOf(chosen, ({ added }) => added.keys);
  const expiriesGone = countOf(gone.filter(({ ttlMs }) => ttlMs >= 0));
  const needsEngine = countOf(gone) > 0 && namespaces.length === 0;
  const saving =
    sumOf(chosen, (one) => savingOf(one, correction)) +
    (bucketsOf(servers) - bucketsOf(servers, keysGone, expiriesGone)) -
    (needsEngine ? sumOf(servers, ({ engineBytes }) => engineBytes) : 0);
  const usedBytes = sumOf(servers, (server) => server.usedBytes);
  const corrected = ({ keys, bytes }: Storage): Storage => ({
    keys: Math.round(keys),
    bytes: Math.round(bytes * correction),
  });
  const totals = {
    usedBytes,
    projectedBytes: Math.round(usedBytes - saving),
    patterns: chosen.map((one) => reportOf(one, correction)).sort((a, b) => b.bytes - a.bytes),
    other: corrected(rest),
    packed: corrected(physical),
  };
  return { totals, chosen };
}
