// What the stores of strings and those of collections have in common.

import { type Bytes, textOfBytes } from '../common/bytes.js';
import type { StoreDetails } from '../engine/calls/compaction.js';
import type { Location, Pass } from './pass.js';
import { finishRecoding } from './recode.js';
import { describe } from './sample.js';
import { refineSheets } from './sheets.js';

const MAX_LABEL_LENGTH = 40;

/** A key or pattern as a progress report may show it. */
export function labelOf(name: Bytes): string {
  return textOfBytes(name.slice(0, MAX_LABEL_LENGTH)).replace(/\p{C}/gu, '?');
}

/** Describes a store, after any recoding that an earlier pass left unfinished. */
export async function resume(pass: Pass, location: Location): Promise<StoreDetails | undefined> {
  const store = await describe(pass, location);
  if (store?.recodeAt === undefined) return store;
  await finishRecoding(pass, location, store);
  return describe(pass, location);
}

/** The steps that follow adoption: pages, then codes for what is left in shards, then fewer shards. */
export async function finish(pass: Pass, location: Location, label: string): Promise<void> {
  await refineSheets(pass, location, label);
  const store = await describe(pass, location);
  if (store?.recodeAt !== undefined)
    await finishRecoding(pass, location, store, { advance: pass.phase(`coding ${label}`, store.count) });
  await tighten(pass, location);
}

/** Removes the stubs of keys that have been deleted since they were unpacked. A stub is its key's name. */
export function weedStubs(pass: Pass, location: Location): Promise<void> {
  return pass.repeat(location, 'maintenance.refine.weedStubs', {});
}

/** Gives back the room that deletions have left in a store's shards. */
export async function tighten(pass: Pass, location: Location): Promise<void> {
  const mayHaveStubs = location.ref.pattern !== undefined && !location.engine.clustered;
  if (mayHaveStubs) await weedStubs(pass, location);
  await pass.repeat(location, 'maintenance.refine.tighten', {});
}
