// Packing keys whose names a proxy knows, with no pass over the keyspace: those of its backlog, and SHARDLET PACK's.

import { sumOf } from '../../common/arrays.js';
import { type Bytes, bytesOfText } from '../../common/bytes.js';
import type { Engine } from '../../engine/engine.js';
import { replyError } from '../../engine/errors.js';
import type { Member } from '../../engine/member.js';
import type { Node } from '../../links/node.js';
import { unpaced } from '../../maintenance/pace.js';
import { Skips } from '../../maintenance/skips.js';
import { namespacedKeys } from '../keyspace.js';
import { PlannerThread } from '../planner-thread.js';
import type { Haste } from '../segments/segments.js';
import { tendAll } from '../segments/segments.js';
import { Families } from './families.js';
import { type PackOptions, RecordPacker } from './packer.js';

const SAMPLE_BYTES = 4 * 2 ** 20;

export async function packKeys(
  member: Member,
  location: { engine: Engine; db: number },
  batches: Iterable<Bytes[]> | AsyncIterable<Bytes[]>,
  options: Pick<PackOptions, 'pace' | 'steps' | 'skips' | 'leastTtlMs' | 'population'> & { haste?: Haste },
): Promise<RecordPacker> {
  const families = await new Families(member, location.db).load();
  const planner = new PlannerThread(location.engine.limits.value);
  const packer = new RecordPacker(member, location, families, planner, {
    ...options,
    mode: 'idle',
    idleSeconds: 0,
    sampleBytes: SAMPLE_BYTES,
  });
  try {
    for await (const keys of batches) await packer.add(keys);
    await packer.finish();
    const tended = await tendAll(location, packer.segmented, planner, options);
    packer.packed += tended.packed;
    packer.busy += tended.busy;
    return packer;
  } finally {
    await planner.close();
  }
}

/** SHARDLET PACK: packs these keys, or all, however busy or short-lived they are. Returns how many it packed. */
export async function packNow(member: Member, nodes: Node[], db: number, keys: Bytes[]): Promise<number> {
  const skips = new Skips();
  const options = {
    pace: unpaced,
    steps: 'long' as const,
    skips,
    leastTtlMs: 0,
    population: 0,
    haste: 'all' as const,
  };
  async function packOn(node: Node): Promise<number> {
    const { engine } = node;
    const pack = (): Promise<RecordPacker> =>
      packKeys(
        member,
        { engine, db },
        keys.length > 0 ? [keys] : namespacedKeys(member, engine, db),
        options,
      );
    await node.pins.dropForPacking();
    const { packed, busy } = await pack();
    if (busy === 0) return packed;
    // Other proxies have the rest pinned. Asking them takes a heartbeat, so it is done only now.
    await engine.dropPins();
    return packed + (await pack()).packed;
  }
  const packed = sumOf(await Promise.all(nodes.map(packOn)), Number);
  if (skips.count > 0)
    throw replyError(bytesOfText(`ERR Shardlet: some keys could not be packed: ${skips.problems[0]}`));
  return packed;
}
