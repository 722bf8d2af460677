import slotOf from 'cluster-key-slot';
import { type Bytes, bufferOf } from '../../src/common/bytes.js';
import { startCluster } from '../../test/support/cluster.js';
import { ask } from '../support/connection.js';
import { REDIS_ARGS, type Upstream } from '../support/upstream.js';

type SlotRange = [first: number, last: number, primary: [host: Bytes, port: number]];

/** Three primaries, with no connection open. */
export async function startPrimaries(args: string[] = []): Promise<Upstream> {
  // Flushing millions of keys must not pass for a failure.
  const cluster = await startCluster({ args: [...REDIS_ARGS, '--cluster-node-timeout', '60000', ...args] });
  const ranges = await ask<SlotRange[]>(cluster.primaries[0].port, 'CLUSTER', 'SLOTS');
  const primaries = cluster.primaries.map(({ port, pid, admin }) => {
    admin.disconnect();
    const [first, last] = ranges.find((range) => range[2][1] === port) as SlotRange;
    const owns = (key: Bytes): boolean => {
      const slot = slotOf(bufferOf(key));
      return first <= slot && slot <= last;
    };
    return { port, pid, owns };
  });
  return { url: cluster.url, primaries, stop: () => cluster.stop() };
}
