import type { Bytes } from './bytes.js';
import { Glob } from './glob.js';

/** It stands before each exception in a namespace's name. No pattern of a config has it, since those are UTF-8. */
const EXCEPT = '\xff!';

/**
 * The keys that match a pattern, less those that match one of its exceptions. The exceptions are the patterns of the
 * namespaces that were there first. They are part of the name under which the data is stored, which is `pattern`, so a
 * name means the same keys to every proxy for ever. lua/namespaces.lua reads the same names.
 */
export class Namespace extends Glob {
  /** The pattern without its exceptions. */
  readonly base: Glob;
  readonly exceptions: Glob[];

  constructor(name: Bytes) {
    const [base, ...exceptions] = name.split(EXCEPT);
    super(base, name);
    this.base = new Glob(base);
    this.exceptions = exceptions.map((pattern) => new Glob(pattern));
  }

  static of(pattern: Bytes, exceptions: Bytes[]): Namespace {
    return new Namespace([pattern, ...exceptions.toSorted()].join(EXCEPT));
  }

  override matches(buffer: Buffer, start: number, end: number): boolean {
    if (!super.matches(buffer, start, end)) return false;
    const { exceptions } = this;
    for (let at = 0; at < exceptions.length; at++)
      if (exceptions[at].matches(buffer, start, end)) return false;
    return true;
  }

  /** False only if no key is in both. */
  override overlaps(other: Glob): boolean {
    if (other instanceof Namespace && other.leavesOut(this.base)) return false;
    return !this.leavesOut(other) && super.overlaps(other);
  }

  private leavesOut(glob: Glob): boolean {
    return this.exceptions.some((exception) => exception.contains(glob));
  }
}

/** A namespace's name for people to read, such as `* !credit:*`. */
export function spelledOut(name: Bytes): Bytes {
  return name.replaceAll(EXCEPT, ' !');
}

/** The keys that a config asks to have packed: those that match an included pattern and no excluded one. */
export interface Selection {
  included: Glob[];
  excluded: Glob[];
}

/** Takes the entries of the setting `namespaces`. */
export function selectionOf(entries: Bytes[]): Selection {
  return {
    included: entries.flatMap((entry) => (entry.startsWith('!') ? [] : new Glob(entry))),
    excluded: entries.flatMap((entry) => (entry.startsWith('!') ? new Glob(entry.slice(1)) : [])),
  };
}
