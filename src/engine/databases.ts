import { infoField, keyspaceOf } from '../common/info.js';
import type { Primary } from '../upstream/topology.js';

/** The databases in which a primary has any key. */
export async function databasesOf({ primary }: { primary: Primary }): Promise<number[]> {
  return keyspaceOf(await primary.control.info('keyspace')).map(({ db }) => db);
}

/** A text that changes with each SWAPDB. A Cluster has none. */
export async function swapsOf({ primary }: { primary: Primary }): Promise<string> {
  return infoField(await primary.control.info('commandstats'), 'cmdstat_swapdb');
}
