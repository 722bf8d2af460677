import type { Bytes } from '../common/bytes.js';
import { formatBytes, formatCount } from '../common/format.js';
import type { Glob } from '../common/glob.js';
import type { Engine } from '../engine/engine.js';
import { plainReasons } from '../engine/engine.js';
import type { Member } from '../engine/member.js';
import { columns, printable } from './display.js';
import { type Progress, progressOf } from './lease.js';
import { unpaced } from './pace.js';
import { nameOf, type StoreSummary, storesOf } from './places.js';
import { memoryOf, sum, weigh } from './weigh.js';

export type NamespaceState = 'packing' | 'waiting' | 'retired' | 'plain';

export interface NamespaceStatus {
  /** As text for display. */
  pattern: string;
  state: NamespaceState;
  entries: number;
  bytes: number;
  /** An estimate. */
  plainBytes: number;
  collections: number;
}

export interface Status {
  usedMemory: number;
  maxMemory: number;
  savingsOff: string | undefined;
  namespaces: NamespaceStatus[];
  background: Progress | undefined;
}

export function stateOf(member: Member, pattern: Bytes): NamespaceState {
  const views = member.engines.map((engine) => engine.view);
  const wants = [member, ...views.flatMap((view) => view.others)].some(({ wanted }) =>
    wanted.includes(pattern),
  );
  if (!wants) return 'retired';
  if (views.some((view) => view.plainBecause)) return 'plain';
  return views.every((view) => view.packing.includes(pattern)) ? 'packing' : 'waiting';
}

async function liveStoresOf(engine: Engine): Promise<StoreSummary[]> {
  const stores = new Map<string, StoreSummary>();
  for await (const store of storesOf(engine, unpaced)) if (!store.orphan) stores.set(nameOf(store), store);
  return [...stores.values()];
}

async function figuresOf(
  engine: Engine,
  served: Glob[],
): Promise<Omit<NamespaceStatus, 'pattern' | 'state'>[]> {
  const all = await liveStoresOf(engine);
  const figures = [];
  for (const { pattern, prefix } of served) {
    const stores = all.filter((store) => store.namespace === pattern);
    figures.push({
      entries: sum(stores, (store) => store.count),
      collections: stores.filter((store) => store.kind !== 'strings').length,
      ...(await weigh(engine, stores, prefix.length)),
    });
  }
  return figures;
}

/** Counts come from the stores' records, and bytes from a few shards of a few stores. */
export async function readStatus(member: Member): Promise<Status> {
  const { engines, served } = member;
  const figures = await Promise.all(engines.map((engine) => figuresOf(engine, served)));
  const memories = await Promise.all(engines.map(memoryOf));
  const reason = engines.map((engine) => engine.view.plainBecause).find(Boolean);
  return {
    usedMemory: sum(memories, ({ used }) => used),
    maxMemory: memories.every(({ most }) => most > 0) ? sum(memories, ({ most }) => most) : 0,
    savingsOff: reason && plainReasons[reason],
    namespaces: served.map(({ pattern }, index) => ({
      pattern: printable(pattern),
      state: stateOf(member, pattern),
      entries: sum(figures, (all) => all[index].entries),
      bytes: sum(figures, (all) => all[index].bytes),
      plainBytes: sum(figures, (all) => all[index].plainBytes),
      collections: sum(figures, (all) => all[index].collections),
    })),
    background: await progressOf(engines[0], 'compact'),
  };
}

function rowOf({ pattern, state, entries, collections, bytes, plainBytes }: NamespaceStatus): string[] {
  const saved = plainBytes > 0 ? `${Math.round(100 * (1 - bytes / plainBytes))}%` : '-';
  const counts = [entries, collections].map(formatCount);
  return [pattern, state, ...counts, formatBytes(bytes), formatBytes(plainBytes), saved];
}

export function describeStatus({
  usedMemory,
  maxMemory,
  savingsOff,
  namespaces,
  background,
}: Status): string {
  const headings = ['Namespace', 'State', 'Entries', 'Collections', 'Packed', 'As plain keys', 'Saved'];
  const saved = sum(namespaces, ({ bytes, plainBytes }) => plainBytes - bytes);
  const progress =
    background && `${background.phase}, ${formatCount(background.done)} of ${formatCount(background.total)}`;
  return [
    ...(namespaces.length > 0
      ? columns([headings, ...namespaces.map(rowOf)], 2)
      : ['No namespace is in use.']),
    '',
    `Redis uses ${formatBytes(usedMemory)}${maxMemory > 0 ? ` of ${formatBytes(maxMemory)}` : ''}.`,
    ...(saved > 0 ? [`Packing saves about ${formatBytes(saved)}.`] : []),
    ...(savingsOff ? [`Savings are off: ${savingsOff}.`] : []),
    `Background compaction: ${progress ?? 'not running'}.`,
  ].join('\n');
}
