// A key can belong to only one namespace.

import type { Bytes } from '../common/bytes.js';
import { textOfBytes } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { Glob } from '../common/glob.js';

/** Another of these namespaces that shares keys with the pattern. */
export function rivalOf(pattern: Bytes, globs: Glob[]): Glob | undefined {
  const glob = new Glob(pattern);
  return globs.find((other) => other.pattern !== pattern && other.overlaps(glob));
}

/** Throws if a wanted pattern overlaps another, or one that stays served. */
export function refuseOverlaps(wanted: Bytes[], served: Glob[]): void {
  const staying = served.filter((glob) => !wanted.includes(glob.pattern));
  for (const [index, pattern] of wanted.entries()) {
    const rival = rivalOf(pattern, [
      ...wanted.slice(0, index).map((earlier) => new Glob(earlier)),
      ...staying,
    ]);
    if (!rival) continue;
    const [ours, theirs] = [pattern, rival.pattern].map((bytes) => JSON.stringify(textOfBytes(bytes)));
    const advice = staying.includes(rival)
      ? `${theirs} is in use: take it out of every config and eject it first`
      : 'keep one';
    throw new Failure(
      `The namespaces ${ours} and ${theirs} overlap, and a key can belong to only one; ${advice}.`,
    );
  }
}
