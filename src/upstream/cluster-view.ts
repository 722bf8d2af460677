// What the nodes of a Cluster say of each other, and who owns each slot by that. Nothing here talks to Redis.
import { SLOT_COUNT } from './locator.js';
import type { SlotRange } from './server.js';

/** What one node says about one node: a line of CLUSTER NODES. */
export interface NodeReport {
  readonly id: string;
  /** The id with every address of the node, so it changes when the node moves. */
  readonly identity: string;
  readonly port: number;
  /** The node says this of itself. */
  readonly firsthand: boolean;
  readonly failed: boolean;
  readonly epoch: number;
  readonly slots: SlotRange[];
  /** The ids of the nodes that receive a slot: those it is migrating to, and its own if it is importing. */
  readonly receivers: string[];
  /** The slots that it is importing, which only the node itself tells. */
  readonly importing: number[];
}

/** A slot in migration is listed as `[slot->-target]` on its source, and as `[slot-<-source]` on its target. */
export function parseClusterNodes(text: string): NodeReport[] {
  return text
    .split('\n')
    .filter((line) => line !== '')
    .map((line) => line.split(' '))
    .filter(([, , flags]) => !/handshake|noaddr/.test(flags))
    .map(([id, address, flags, , , , epoch, , ...slots]) => ({
      id,
      identity: `${id} ${address}`,
      port: Number(/:(\d+)@/.exec(address)?.[1]),
      firsthand: flags.includes('myself'),
      failed: flags.split(',').includes('fail'),
      epoch: Number(epoch),
      slots: slots.filter((slot) => !slot.startsWith('[')).map(parseRange),
      receivers: slots.flatMap((slot) => (slot.includes('-<-') ? id : (/->-(\w+)/.exec(slot)?.[1] ?? []))),
      importing: slots
        .filter((slot) => slot.includes('-<-'))
        .map((slot) => Number.parseInt(slot.slice(1), 10)),
    }));
}

function parseRange(text: string): SlotRange {
  const [first, last = first] = text.split('-').map(Number);
  return [first, last];
}

/** One report for each node: its own if it gave one, or else the newest. */
export function bestReports(reports: readonly NodeReport[]): NodeReport[] {
  const worstFirst = reports.toSorted((a, b) => +a.firsthand - +b.firsthand || a.epoch - b.epoch);
  return [...new Map(worstFirst.map((report) => [report.id, report])).values()];
}

/**
 * The slots of each primary. As in Redis, the higher epoch wins a slot that two nodes claim. A new node
 * counts from the start of its first migration, because it has keys before it owns a slot.
 */
export function assignSlots(nodes: readonly NodeReport[]): Map<NodeReport, SlotRange[]> {
  const owners = new Array<NodeReport | undefined>(SLOT_COUNT);
  for (const node of nodes.toSorted((a, b) => a.epoch - b.epoch)) {
    for (const [first, last] of node.slots) owners.fill(node, first, last + 1);
  }
  const assigned = new Map<NodeReport, SlotRange[]>();
  for (let first = 0, next = 1; first < SLOT_COUNT; first = next++) {
    const owner = owners[first];
    while (next < SLOT_COUNT && owners[next] === owner) next++;
    if (!owner) continue;
    if (!assigned.has(owner)) assigned.set(owner, []);
    assigned.get(owner)?.push([first, next - 1]);
  }
  const importing = new Set(nodes.flatMap((node) => node.receivers));
  for (const node of nodes) {
    if (importing.has(node.id) && !node.failed && !assigned.has(node)) assigned.set(node, []);
  }
  return assigned;
}
