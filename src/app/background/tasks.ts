// What the background thread can be asked to do: all the work that encodes, trains or plans.
import type { Bytes } from '../../common/bytes.js';
import { type Compacted, compact } from '../../compaction/compact.js';
import type { CompactOptions } from '../../compaction/pass.js';
import { packKeys } from '../../compaction/records/pack-keys.js';
import type { Member } from '../../engine/member.js';
import { MIN_TTL_MS } from '../../format/names.js';
import type { Pace } from '../../maintenance/pace.js';
import type { Skips } from '../../maintenance/skips.js';

export interface TaskContext {
  member: Member;
  pace: Pace;
  skips: Skips;
  onProgress: CompactOptions['onProgress'];
}

interface PackRequest {
  /** The name of the primary that has the keys. */
  primary: string;
  db: number;
  keys: Bytes[];
  population: number;
  /** Writers would soon have to wait for room. */
  isPressing: boolean;
}

export const tasks = {
  /** Every task begins with the thread's joining the roster, and this one does no more. */
  async join(_context: TaskContext, _request: undefined): Promise<void> {},

  async pack(
    { member, pace, skips }: TaskContext,
    { primary, db, keys, population, isPressing }: PackRequest,
  ): Promise<{ packed: number; incompressible: number }> {
    const isIt = ({ name }: { name: string }): boolean => name === primary;
    // The proxy may have heard of a new primary sooner.
    if (!member.topology.primaries.some(isIt)) await member.topology.refresh();
    const engine = member.engines.find((one) => isIt(one.primary));
    if (!engine) throw new Error(`${primary} is no longer a primary`);
    if (!engine.view.session) await engine.sync();
    const speed = isPressing
      ? ({ haste: 'urgent', steps: 'long' } as const)
      : ({ haste: 'idle', steps: 'short' } as const);
    const options = { ...speed, pace, skips, leastTtlMs: MIN_TTL_MS, population };
    const { packed, incompressible } = await packKeys(member, { engine, db }, [keys], options);
    return { packed, incompressible };
  },

  async compact(
    { member, ...context }: TaskContext,
    request: Pick<CompactOptions, 'purges' | 'findsPlainKeys'>,
  ): Promise<Compacted> {
    // The proxy may have asked because of a change that this member has yet to hear of.
    await member.sync();
    return compact(member, { ...context, ...request, background: true });
  },
};

export type Tasks = typeof tasks;
