// The status in words. `shardlet status` prints them, and the page lays the same ones out.
import { sumOf } from '../common/arrays.js';
import { formatBytes, formatCount, formatRate } from '../common/format.js';
import { columns } from './display.js';
import type { Cpu, NamespaceStatus } from './facts.js';
import { describeMemory } from './memory.js';
import type { Status } from './status.js';

export const FIRST_STEPS = [
  'Run shardlet analyze redis://HOST:PORT, with the URL of your Redis, to see which keys are worth packing.',
  'Move every client to the proxy, since only a proxy can read packed keys.',
  'List the patterns under namespaces in the config, and send the proxy SIGHUP.',
];

/** A small namespace can take more than its plain keys would, as its first shards cost the same as full ones. */
export function savedPercent({ bytes, plainBytes }: NamespaceStatus): number | undefined {
  return plainBytes > bytes ? Math.round(100 * (1 - bytes / plainBytes)) : undefined;
}

/** A figure, and the words that follow it. */
export function describeCpu({ cores, shardletShare, includesOtherFunctions }: Cpu): [string, string] {
  const whose = includesOtherFunctions ? "in Shardlet's and your own functions" : "Shardlet's";
  return [`${formatRate(100 * cores)}%`, `of a core, ${formatCount(100 * shardletShare)}% of it ${whose}`];
}

export const SAMPLING_NOTE = 'Bytes and keys by type are estimated from samples.';
export const NAMESPACE_HEADINGS = [
  'Namespace',
  'State',
  'Entries',
  'Big keys',
  'As plain keys',
  'Packed',
  'Ratio',
  'Saved',
];
export const KEY_HEADINGS = ['Namespace', 'Type', 'Packed keys', 'Plain keys'];

export function namespaceRow(namespace: NamespaceStatus): string[] {
  const { pattern, state, entries, collections, bytes, plainBytes, ratio } = namespace;
  const percent = savedPercent(namespace);
  return [
    pattern,
    state,
    ...[entries, collections].map(formatCount),
    ...[plainBytes, bytes].map(formatBytes),
    ...(percent === undefined ? ['-', 'none yet'] : [`${ratio?.toFixed(1)}x`, `${percent}%`]),
  ];
}

export function keyRows({ pattern, keys }: NamespaceStatus): string[][] {
  return keys
    .filter(({ packed, plain }) => packed + plain > 0)
    .map(({ type, packed, plain }) => [pattern, type, formatCount(packed), formatCount(plain)]);
}

export function describeStatus(status: Status): string {
  const { namespaces, packing, cpu } = status;
  const saved = sumOf(namespaces, ({ bytes, plainBytes }) => plainBytes - bytes);
  const byType = namespaces.flatMap(keyRows);
  return [
    ...(namespaces.length > 0
      ? columns([NAMESPACE_HEADINGS, ...namespaces.map(namespaceRow)], 2)
      : ['No namespace is in use.', ...FIRST_STEPS]),
    ...(byType.length > 0 ? ['', ...columns([KEY_HEADINGS, ...byType], 2), SAMPLING_NOTE] : []),
    '',
    `Redis uses ${describeMemory(status)}.`,
    `CPU over the last ${formatCount(cpu.seconds)} s: ${describeCpu(cpu).join(' ')}.`,
    saved > 0 ? `Packing saves about ${formatBytes(saved)}.` : undefined,
    namespaces.length > 0 ? packing.text : undefined,
    ...status.notices.map(({ text }) => text),
  ]
    .filter((line) => line !== undefined)
    .join('\n');
}
