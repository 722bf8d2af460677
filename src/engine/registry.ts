// A Cluster's registry of namespaces. It is in one slot, out of reach of the other primaries' engines, so members
// read and write it themselves. Its copy has the form that lua/storage/copies.lua gives it.

import type { Redis } from 'ioredis';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { Namespace } from '../common/namespace.js';
import { seal, unseal } from '../format/checksums.js';
import { REGISTRY, REGISTRY_COPY, STORAGE_FORMAT } from '../format/names.js';
import { slotOf } from '../format/slots.js';
import type { Topology } from '../upstream/topology.js';
import { refuseNewerFormat } from './install.js';
import { rivalOf } from './overlaps.js';
import type { ServedNamespaces } from './served.js';

function ownerIn(topology: Topology): Redis {
  return topology.ownerOf(slotOf(REGISTRY)).control;
}

async function fieldsOf(topology: Topology, key: Buffer): Promise<[Bytes, Buffer][]> {
  const words = (await ownerIn(topology).callBuffer('HGETALL', key)) as Buffer[];
  return words.flatMap((word, at) => (at % 2 ? [] : [[word.toString('latin1'), words[at + 1]]]));
}

/** The storage format of each pattern that the registry or its copy has. */
async function readRegistry(topology: Topology): Promise<Map<Bytes, number>> {
  const [own, copied] = await Promise.all([fieldsOf(topology, REGISTRY), fieldsOf(topology, REGISTRY_COPY)]);
  const formats = new Map(own.map(([pattern, format]) => [pattern, Number(String(format)) || 0]));
  for (const [pattern, sealed] of copied) {
    const format = unseal(sealed, pattern);
    if (format) formats.set(pattern, Number(String(format)));
  }
  refuseNewerFormat(Math.max(...formats.values()));
  return formats;
}

export async function register(topology: Topology, pattern: Bytes): Promise<void> {
  const [owner, field, format] = [ownerIn(topology), bufferOf(pattern), bufferOf(String(STORAGE_FORMAT))];
  await Promise.all([
    owner.hset(REGISTRY, field, format),
    owner.hset(REGISTRY_COPY, field, seal(format, pattern)),
  ]);
}

/** One member's reading of a Cluster's registry. Its heartbeats pass that on to every primary. */
export class ClusterRegistry {
  /** As last read. While the registry's slot migrates and cannot be read, this stands. Empty outside a Cluster. */
  patterns: Bytes[] = [];

  constructor(
    private readonly topology: Topology,
    private readonly namespaces: ServedNamespaces,
  ) {}

  /** Reads the registry and adds the wanted patterns that it lacks: ahead of any packing, and again after a flush. */
  async sync(): Promise<void> {
    const { topology, namespaces } = this;
    if (!topology.clustered) return;
    const formats = await readRegistry(topology);
    this.patterns = [...formats.keys()];
    const taken = [...namespaces.list, ...this.patterns.map((pattern) => new Namespace(pattern))];
    for (const pattern of namespaces.wanted)
      if (formats.get(pattern) !== STORAGE_FORMAT && !rivalOf(pattern, taken))
        await register(topology, pattern);
  }

  /** Forgets the patterns that have given way to overlapping ones since the last reading. */
  dropReplaced(): void {
    this.patterns = this.patterns.filter((pattern) => !this.namespaces.hasGivenWay(pattern));
  }
}
