// What the stores of strings and those of collections have in common.

import { type Bytes, textOfBytes } from '../common/bytes.js';
import type { StoreDetails } from '../engine/calls/compaction.js';
import type { CompactionJob, Location } from './job.js';
import { describe } from './sample.js';
import { refineSheets } from './sheets.js';
import { recode } from './tables.js';

const MAX_LABEL_LENGTH = 40;

/** A key or pattern as a progress report may show it. */
export function labelOf(name: Bytes): string {
  return textOfBytes(name.slice(0, MAX_LABEL_LENGTH)).replace(/\p{C}/gu, '?');
}

/** Describes a store, after any recoding that an earlier pass left unfinished. */
export async function resume(job: CompactionJob, location: Location): Promise<StoreDetails | undefined> {
  const store = await describe(job, location);
  if (store?.recodeAt === undefined) return store;
  await recode(job, location, store);
  return describe(job, location);
}

/** The steps that follow adoption: pages, then codes for what is left in shards, then fewer shards. */
export async function finish(job: CompactionJob, location: Location, label: string): Promise<void> {
  await refineSheets(job, location, label);
  const store = await describe(job, location);
  if (store?.recodeAt !== undefined)
    await recode(job, location, store, job.phase(`coding ${label}`, store.count));
  await job.repeat(location, 'maintenance.refine.tighten', {});
}
