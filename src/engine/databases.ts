import { keyspaceOf } from '../common/info.js';
import type { Primary } from '../upstream/topology.js';

/** The databases in which a primary has any key. */
export async function databasesOf({ primary }: { primary: Primary }): Promise<number[]> {
  return keyspaceOf(await primary.control.info('keyspace')).map(({ db }) => db);
}
