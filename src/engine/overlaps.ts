// A key belongs to one namespace at the most, and to the same one for as long as that has packed data. The patterns of
// a config may overlap each other and the namespaces in use, so they are not taken for namespaces as they are.

import type { Bytes } from '../common/bytes.js';
import type { Glob } from '../common/glob.js';
import { Namespace, type Selection } from '../common/namespace.js';

/** Another of these namespaces that shares keys with the named one. */
export function rivalOf(name: Bytes, namespaces: Namespace[]): Namespace | undefined {
  const namespace = new Namespace(name);
  return namespaces.find((other) => other.pattern !== name && other.overlaps(namespace));
}

/** Leaves out each namespace that overlaps or repeats an earlier one. */
export function withoutOverlaps(namespaces: Namespace[]): Namespace[] {
  const kept: Namespace[] = [];
  for (const namespace of namespaces)
    if (!kept.some((earlier) => earlier.pattern === namespace.pattern || earlier.overlaps(namespace)))
      kept.push(namespace);
  return kept;
}

/** Proxies that start together must come to the same namespaces, in whatever order their configs list the patterns. */
function widestFirst(a: Glob, b: Glob): number {
  return a.prefix.length - b.prefix.length || (a.pattern < b.pattern ? -1 : 1);
}

/**
 * The namespaces that hold a selection's keys: those in use that share keys with it, and new ones for the rest. So with
 * `credit:*` in use, `*` needs that and `* !credit:*`, and no packed key has to move.
 */
export function namespacesFor({ included, excluded }: Selection, inUse: Namespace[]): Namespace[] {
  const all = [...inUse];
  const covered = new Set<Bytes>();
  const rivalsOf = (glob: Glob): Namespace[] => all.filter((namespace) => namespace.overlaps(glob));
  function cover(glob: Glob): void {
    if (covered.has(glob.pattern)) return;
    covered.add(glob.pattern);
    // The namespace that an exception was made for may have been ejected since, and then its keys need a new one.
    for (const exception of rivalsOf(glob).flatMap(({ exceptions }) => exceptions))
      if (exception.overlaps(glob)) cover(exception);
    const rivals = rivalsOf(glob);
    const taken = rivals.map(({ base }) => base.pattern);
    if (!rivals.some(({ base }) => base.contains(glob))) all.push(Namespace.of(glob.pattern, taken));
  }
  for (const glob of included.toSorted(widestFirst)) cover(glob);
  return all.filter(
    (one) => included.some((glob) => one.overlaps(glob)) && !excluded.some((glob) => glob.contains(one.base)),
  );
}
