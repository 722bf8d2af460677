import { stats } from '../common/stats.js';
import type { Frame } from '../resp/frame.js';
import { elementsOf, Marker } from '../resp/replies.js';
import { isMiss } from '../resp/reply.js';
import type { Command } from '../rewrite/command.js';

/**
 * What shows whether a read's key exists: its `reply`, as for GET; each of its `elements`, as for MGET; or `none`, as for
 * HGET, which always counts as a hit. Redis's own counts are of no use, since they include every probe of a shard.
 */
export type Evidence = 'reply' | 'elements' | 'none' | undefined;

export function evidenceOf(frame: Frame, command: Command): Evidence {
  if (!command.readsKeys) return undefined;
  return command.name === 'mget' ? 'elements' : frame.count === 2 ? 'reply' : 'none';
}

export function countHit(evidence: Evidence, buffer: Buffer, start: number, end: number): void {
  if (buffer[start] === Marker.error) return;
  if (evidence === 'elements')
    for (const element of elementsOf(buffer.subarray(start, end)))
      countHit('reply', element, 0, element.length);
  else if (evidence === 'reply' && isMiss(buffer, start)) stats.keyspaceMisses++;
  else stats.keyspaceHits++;
}
