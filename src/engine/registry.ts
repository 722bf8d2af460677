// A Cluster's registry of namespaces. It is in one slot, out of the engine's reach, so members keep it themselves.
import type { Redis } from 'ioredis';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { REGISTRY, STORAGE_FORMAT } from '../format/names.js';
import { slotOf } from '../format/slots.js';
import type { Topology } from '../upstream/topology.js';
import { refuseNewerFormat } from './install.js';

function ownerIn(topology: Topology): Redis {
  return topology.ownerOf(slotOf(REGISTRY)).control;
}

/** The storage format of each pattern. */
export async function readRegistry(topology: Topology): Promise<Map<Bytes, number>> {
  const items = (await ownerIn(topology).callBuffer('HGETALL', REGISTRY)) as Buffer[];
  const formats = new Map<Bytes, number>();
  for (let at = 0; at < items.length; at += 2)
    formats.set(items[at].toString('latin1'), Number(items[at + 1]));
  refuseNewerFormat(Math.max(...formats.values()));
  return formats;
}

export async function register(topology: Topology, pattern: Bytes): Promise<void> {
  await ownerIn(topology).hset(REGISTRY, bufferOf(pattern), STORAGE_FORMAT);
}
