import type { Logger } from 'pino';
import type { Bytes } from '../common/bytes.js';
import { Failure, messageOf } from '../common/failure.js';
import type { Config } from '../config/schema.js';
import { databasesOf } from '../engine/databases.js';
import { type Engine, listOf } from '../engine/engine.js';
import { isReplyError } from '../engine/errors.js';
import { Member } from '../engine/member.js';
import { Topology } from '../upstream/topology.js';
import type { Pace } from './pace.js';

/** What `places.open` in lua/maintenance/places.lua takes: a pattern for small keys, else a generation. */
export interface StoreRef {
  db: number;
  /** Set on a Cluster alone. */
  slot?: number;
  pattern?: Bytes;
  generation?: string;
}

export interface StoreSummary extends StoreRef {
  kind: 'strings' | 'hash' | 'set' | 'bitmap';
  /** The pattern of small keys, or the key of a collection. */
  owner: Bytes;
  /** Entries in shards and pages. */
  count: number;
  /** The ids of the trained codings that its records may have. */
  codings: string[];
  hasRecords?: true;
  /** Unset for a collection that no known namespace covers. */
  namespace?: Bytes;
  /** A collection whose head is gone. */
  orphan: boolean;
}

export interface BrokenStore extends StoreRef {
  problem: string;
  /** Listed as a collection, but without a manifest. */
  missing?: true;
}

/** What one step over the stores found. */
export interface Step<T> {
  found: T[];
  broken: BrokenStore[];
  /** Slots that were left out, because they are migrating or have moved. */
  skipped: number[];
  /** The patterns that hold data, from a request function that tells. */
  holding: Bytes[];
}

interface Position {
  slot?: number;
  cursor: string;
}

/** Runs a tool's job as a member of every roster, and leaves nothing open afterwards. */
export async function withMember<T>(
  config: Pick<Config, 'upstream' | 'upstreamTls'>,
  log: Logger,
  { wanted = [], barred = [] }: { wanted?: Bytes[]; barred?: Bytes[] },
  job: (member: Member) => Promise<T>,
): Promise<T> {
  const topology = await Topology.discover(config, log);
  const member = new Member(topology, log);
  member.barred = barred;
  try {
    await member.join(wanted);
    return await job(member);
  } catch (error) {
    if (isReplyError(error)) throw new Failure(`Redis answered: ${error.message}`);
    if (/^(Connection is closed|Stream isn't writeable|connect E|read E|write E)/.test(messageOf(error)))
      throw new Failure('The connection to Redis was lost. It is safe to run this again.');
    throw error;
  } finally {
    await member.leave();
    await topology.close();
  }
}

/** The reference alone, without what a listing added to it. */
export function refOf({ db, slot, pattern, generation }: StoreRef): StoreRef {
  return { db, slot, pattern, generation };
}

/** Tells stores apart in a map. */
export function nameOf({ db, slot, pattern, generation }: StoreRef): string {
  return `${db} ${slot} ${generation} ${pattern}`;
}

/** Whether an error says that a slot is migrating or is on another node. */
export function isUnstable(error: unknown): boolean {
  return /^(TRYAGAIN|ASK|MOVED) /.test(messageOf(error));
}

export function unstableSlot(): Error {
  return new Error('TRYAGAIN the slot is not stable');
}

export { databasesOf };

/**
 * Goes over a primary's stores with a request function that is built on `places.step`. It finds all
 * collections, and the small keys of `request.patterns`: by default, those of every served namespace.
 */
export async function* stepsOver<T extends StoreRef>(
  engine: Engine,
  name: string,
  request: { patterns?: Bytes[]; [more: string]: unknown },
  pace: Pace,
  slots = engine.primary.slots,
): AsyncGenerator<Step<T>> {
  // A primary that has no key left must still tell which of its slots have gone.
  for (const db of new Set([...(engine.clustered ? [0] : []), ...(await databasesOf(engine))])) {
    for (const [first, last] of engine.clustered ? slots : [[]]) {
      let next: Position | undefined = { slot: first, cursor: '0' };
      while (next) {
        const reply: Partial<Step<T>> & { next?: Position } = await engine.read(name, {
          patterns: engine.view.served,
          ...request,
          ...next,
          db,
          last,
        });
        await pace();
        yield {
          found: listOf(reply.found).map((ref) => ({
            ...ref,
            db,
            codings: listOf((ref as Partial<StoreSummary>).codings),
          })),
          broken: listOf(reply.broken).map((ref) => ({ ...ref, db })),
          skipped: listOf(reply.skipped),
          holding: listOf(reply.holding),
        };
        next = reply.next;
      }
    }
  }
}

/** Every store of a primary, outside migrating slots. A store may be listed twice. */
export async function* storesOf(engine: Engine, pace: Pace): AsyncGenerator<StoreSummary> {
  for await (const { found } of stepsOver<StoreSummary>(engine, 'maintenance.places.list', {}, pace)) {
    yield* found;
  }
}
