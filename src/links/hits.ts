import { stats } from '../common/stats.js';
import type { Frame } from '../resp/frame.js';
import { elementsOf, Marker } from '../resp/replies.js';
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

const [MINUS, ZERO, TWO, LETTER_N] = Buffer.from('-02n');

/** Nil, an empty aggregate, a size of 0, the TTL -2 or the type `none`. */
function isMiss(buffer: Buffer, start: number): boolean {
  const marker = buffer[start];
  const first = buffer[start + 1];
  if (marker === Marker.bulk) return first === MINUS;
  if (marker === Marker.status) return first === LETTER_N;
  return marker === Marker.null || first === ZERO || (first === MINUS && buffer[start + 2] === TWO);
}

export function countHit(evidence: Evidence, buffer: Buffer, start: number, end: number): void {
  if (buffer[start] === Marker.error) return;
  if (evidence === 'elements')
    for (const element of elementsOf(buffer.subarray(start, end)))
      countHit('reply', element, 0, element.length);
  else if (evidence === 'reply' && isMiss(buffer, start)) stats.keyspaceMisses++;
  else stats.keyspaceHits++;
}
