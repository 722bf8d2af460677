// What the stores of strings and those of collections have in common.
import { type Bytes, textOfBytes } from '../common/bytes.js';
import type { Pass, Site } from './pass.js';
import { type Description, describe } from './sample.js';
import { refineSheets } from './sheets.js';
import { recode } from './tables.js';

const LONGEST_LABEL = 40;

/** A key or pattern as a progress report may show it. */
export function labelOf(name: Bytes): string {
  return textOfBytes(name.slice(0, LONGEST_LABEL)).replace(/\p{C}/gu, '?');
}

/** Describes a store, after any recoding that an earlier pass left unfinished. */
export async function resume(pass: Pass, site: Site): Promise<Description | undefined> {
  const store = await describe(pass, site);
  if (store?.recodeAt === undefined) return store;
  await recode(pass, site, store);
  return describe(pass, site);
}

/** The steps that follow adoption: pages, then codes for what is left in shards, then fewer shards. */
export async function finish(pass: Pass, site: Site, label: string): Promise<void> {
  await refineSheets(pass, site, label);
  const store = await describe(pass, site);
  if (store?.recodeAt !== undefined)
    await recode(pass, site, store, pass.phase(`coding ${label}`, store.count));
  await pass.repeat(site, 'refine.tighten');
}
