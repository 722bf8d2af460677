import { stats } from '../common/stats.js';
import type { Frame } from '../resp/frame.js';
import { elementsOf, Marker } from '../resp/replies.js';
import type { Command } from '../rewrite/command.js';

/**
 * How the reply to a read shows whether its key exists: by itself, by each element, or not at all, as for a field,
 * which counts as a hit. Redis's own counts are of no use, since they include every probe of a shard.
 */
export type Evidence = 'reply' | 'elements' | 'none' | undefined;

export function evidenceOf(frame: Frame, command: Command): Evidence {
  if (!command.readsKeys) return undefined;
  return command.name === 'mget' ? 'elements' : frame.count === 2 ? 'reply' : 'none';
}

/** Nil, an empty aggregate, a size of 0, the TTL -2 or the type `none`. */
function isMiss(buffer: Buffer, start: number): boolean {
  const marker = buffer[start];
  const first = buffer[start + 1];
  if (marker === Marker.bulk) return first === 45;
  if (marker === Marker.status) return first === 110;
  return marker === Marker.null || first === 48 || (first === 45 && buffer[start + 2] === 50);
}

export function countHit(evidence: Evidence, buffer: Buffer, start: number, end: number): void {
  if (buffer[start] === Marker.error) return;
  if (evidence === 'elements')
    for (const element of elementsOf(buffer.subarray(start, end)))
      countHit('reply', element, 0, element.length);
  else if (evidence === 'reply' && isMiss(buffer, start)) stats.keyspaceMisses++;
  else stats.keyspaceHits++;
}
