import { sumOf } from '../common/arrays.js';
import { formatBytes } from '../common/format.js';
import { infoField, infoNumber } from '../common/info.js';
import type { Engine } from '../engine/engine.js';

/** The share of maxmemory from which a primary counts as full. */
const FULL_SHARE = 0.9;
/** A Redis process holds about this much beside its data, however that lies: its code, stacks and spare pages. */
const USUAL_SLACK = { bytes: 16 * 2 ** 20, share: 0.1 };

/** Of all primaries together. */
export interface Memory {
  usedMemory: number;
  residentMemory: number;
  /** 0 if any primary has no limit. */
  maxMemory: number;
  /** A warning, if any primary is at or near its maxmemory. */
  memoryFull: string | undefined;
  /** How to give memory back to the system, if any primary holds much more than it uses. */
  memoryAdvice: string | undefined;
}

export interface PrimaryMemory {
  name: string;
  used: number;
  resident: number;
  max: number;
  policy: string;
}

export async function readMemory(engines: readonly Engine[]): Promise<Memory> {
  return summarizeMemory(await Promise.all(engines.map(memoryOfPrimary)));
}

async function memoryOfPrimary({ primary }: Engine): Promise<PrimaryMemory> {
  const info = await primary.control.info('memory');
  return {
    name: primary.name,
    used: infoNumber(info, 'used_memory'),
    resident: infoNumber(info, 'used_memory_rss'),
    max: infoNumber(info, 'maxmemory'),
    policy: infoField(info, 'maxmemory_policy'),
  };
}

export function summarizeMemory(primaries: PrimaryMemory[]): Memory {
  const [fullest] = primaries.filter(({ max }) => max > 0).sort((a, b) => b.used / b.max - a.used / a.max);
  const slack = sumOf(primaries, ({ used, resident }) =>
    resident - used > USUAL_SLACK.bytes + used * USUAL_SLACK.share ? resident - used : 0,
  );
  return {
    usedMemory: sumOf(primaries, ({ used }) => used),
    residentMemory: sumOf(primaries, ({ resident }) => resident),
    maxMemory: primaries.every(({ max }) => max > 0) ? sumOf(primaries, ({ max }) => max) : 0,
    memoryFull: fullest && fullest.used >= fullest.max * FULL_SHARE ? describeFull(fullest) : undefined,
    memoryAdvice: slack > 0 ? describeSlack(slack) : undefined,
  };
}

function describeFull({ name, used, max, policy }: PrimaryMemory): string {
  const effect = policy.startsWith('allkeys')
    ? 'evicts keys'
    : policy.startsWith('volatile')
      ? 'evicts keys that have an expiry, and then refuses writes'
      : 'refuses writes';
  const percent = Math.round((100 * used) / max);
  return `Redis at ${name} uses ${percent}% of its maxmemory. At the limit it ${effect}. Raise maxmemory, or delete data.`;
}

function describeSlack(bytes: number): string {
  return (
    `Redis holds ${formatBytes(bytes)} more than it uses, and will fill that first. ` +
    'To give it back to the system, turn on active defragmentation (activedefrag yes), ' +
    'restart Redis from its saved data, or fail over to a freshly synced replica.'
  );
}

export function describeMemory({ usedMemory, residentMemory, maxMemory }: Memory): string {
  return `${formatBytes(usedMemory)}${maxMemory > 0 ? ` of ${formatBytes(maxMemory)}` : ''} (${formatBytes(residentMemory)} resident)`;
}
