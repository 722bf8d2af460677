import type { Logger } from 'pino';
import type { Bytes } from '../common/bytes.js';
import { Failure, messageOf, Unreachable } from '../common/failure.js';
import type { Config } from '../config/schema.js';
import type {
  ListedStore,
  ListingPosition,
  ListingRequest,
  ListingStep,
  StoreRef,
} from '../engine/calls/stores.js';
import type { ReplyOf, RequestOf } from '../engine/calls/table.js';
import { databasesOf } from '../engine/databases.js';
import type { Engine } from '../engine/engine.js';
import { isReplyError } from '../engine/errors.js';
import { Member } from '../engine/member.js';
import { Topology } from '../upstream/topology.js';
import type { Pace } from './pace.js';

/** The calls that are built on `places.step` in lua/maintenance/places.lua. */
type Listing = 'maintenance.places.list' | 'maintenance.survey.list' | 'maintenance.sweep.survey';

/** Runs a tool's job as a member of every roster, and leaves nothing open afterwards. */
export async function withMember<T>(
  config: Pick<Config, 'upstream' | 'upstreamTls' | 'knownClients'>,
  log: Logger,
  { wanted = [], barred = [] }: { wanted?: Bytes[]; barred?: Bytes[] },
  job: (member: Member) => Promise<T>,
): Promise<T> {
  const topology = await Topology.discover(config, log);
  const member = new Member(topology, log);
  member.barred = barred;
  member.directClients.known = config.knownClients;
  try {
    await member.join(wanted);
    return await job(member);
  } catch (error) {
    if (isReplyError(error)) throw new Failure(`Redis answered: ${error.message}`);
    if (error instanceof Unreachable)
      throw new Failure(`Shardlet ${error.message}. It is safe to run this again.`);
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
 * Goes over a primary's stores with one of the listings. It finds all
 * collections, and the small keys of `request.patterns`: by default, those of every served namespace.
 */
export async function* stepsOver<Name extends Listing>(
  engine: Engine,
  name: Name,
  request: Omit<RequestOf<Name>, keyof ListingRequest> & Partial<ListingRequest>,
  pace: Pace,
  slots = engine.primary.slots,
): AsyncGenerator<ReplyOf<Name>> {
  // A primary that has no key left must still tell which of its slots have gone.
  for (const db of new Set([...(engine.clustered ? [0] : []), ...(await databasesOf(engine))])) {
    for (const [first, last] of engine.clustered ? slots : [[]]) {
      let next: ListingPosition | undefined = { slot: first, cursor: '0' };
      while (next) {
        const step = { patterns: engine.view.served, ...request, ...next, db, last } as RequestOf<Name>;
        const reply: ListingStep<ListedStore> = await engine.call(name, step);
        for (const store of [...reply.found, ...reply.broken]) store.db = db;
        await pace();
        yield reply as ReplyOf<Name>;
        next = reply.next;
      }
    }
  }
}
