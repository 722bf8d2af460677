import type { Bytes } from '../../common/bytes.js';
import type { Node } from '../../links/node.js';
import type { Permit } from '../../links/pins/permit.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';

export interface Queued<Special = unknown> {
  frame: Frame;
  command: Command<Special>;
}

/** The proxy keeps a transaction's commands until EXEC, so that a shared link is never left inside one. */
export interface Transaction<Special> {
  queued: Queued<Special>[];
  /** A command was rejected, so EXEC will be. */
  isDoomed: boolean;
  /** EXEC has already arrived, so the replies to the queued commands come from the real run. */
  isWhole: boolean;
  /** The size of the commands. */
  bytes: number;
}

/** Watched keys that could not be unpacked, and what they held then: see packed-watch.ts. */
export interface PackedKeys {
  db: number;
  keys: Bytes[];
  fingerprints: string[];
  /** For keys with no pin: how far the replica had come in its primary's stream. */
  position?: string;
}

/** Redis watches the keys on the client's own link, and the permit keeps them where it can see them change. */
export interface Watch {
  node: Node;
  /** If it is no longer current at EXEC, the keys may have changed unseen. A watch that began while Redis was loading has none. */
  permit?: Permit;
  /** On a Cluster, keys are watched on more than one node. */
  isScattered: boolean;
  packed: PackedKeys[];
}
