import { type Bytes, bufferOf } from '../common/bytes.js';

/** What every physical key starts with. No UTF-8 text does. */
export const PHYSICAL_PREFIX: Bytes = '\xffsl:';

/** The hash that lists the patterns under which a database, or a Cluster, holds packed data. */
export const REGISTRY: Buffer = bufferOf(`${PHYSICAL_PREFIX}namespaces`);

/** The registry's name is its copy's hash tag, so that a Cluster keeps both in one slot. */
export const REGISTRY_COPY: Buffer = bufferOf(`${PHYSICAL_PREFIX}{${PHYSICAL_PREFIX}namespaces}`);

export const STORAGE_FORMAT = 3;

export const PAGE_SIZE = 4080;

/** A hash or set with more entries is big once Redis keeps it as a hash table. */
export const MAX_SMALL_ENTRIES = 128;

/** The same on a server that may keep fewer entries than that in a compact hash. The engine is told this figure. */
export function maxSmallEntriesUnder(limits: { entries: number }): number {
  return Math.min(MAX_SMALL_ENTRIES, limits.entries);
}

/** A segment of a big list or sorted set has at most so many entries, and about so many bytes of them. */
export const MAX_SEGMENT_ENTRIES = { list: 512, zset: 120 };
export const SEGMENT_BYTES = 12 * 1024;

/** Tests have every list and sorted set of more entries than this cut into segments of at most as many. */
export function fixedSegmentEntries(): number | undefined {
  return Number(process.env.SHARDLET_TEST_SEGMENT_ENTRIES) || undefined;
}

export const LIBRARY = 'shardlet';

/** What a call may do. Redis refuses `grow` when it is full, and all but `read` on a replica. */
export type Effect = 'read' | 'write' | 'grow';

export function batchFunction(effect: Effect): string {
  return `${LIBRARY}_${effect}`;
}

/** The function behind every call in src/engine/calls. */
export function callFunction(effect: 'read' | 'write'): string {
  return `${LIBRARY}_call_${effect}`;
}

/** The function by which any release asks the loaded library who uses it. Its name and its form can never change. */
export const MEMBERS_FUNCTION = `${LIBRARY}_request_read`;

/** A key with less time to live is not worth packing. */
export const MIN_TTL_MS = 60_000;

export function isPhysical(buffer: Buffer, start = 0, end = buffer.length): boolean {
  return (
    buffer[start] === 0xff && buffer.toString('latin1', start, Math.min(end, start + 4)) === PHYSICAL_PREFIX
  );
}

/** A heartbeat lets a proxy act on what it learned for this long. The roster waits twice as long for the next. */
export const LEASE_MS: number = Number(process.env.SHARDLET_TEST_LEASE_MS ?? 3000);
