import type { Bytes } from '../../common/bytes.js';
import type { Glob } from '../../common/glob.js';
import { isPhysical } from '../../format/names.js';
import { slotOf } from '../../format/slots.js';
import type { Keys } from '../../links/pins/gate.js';
import type { Named } from '../../links/pins/pins.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import { sortClauses } from '../../rewrite/key-specs.js';
import type { Hub } from '../hub/hub.js';

export const RESERVED = 'ERR Shardlet: this key name is reserved';
export const CROSS_SLOT = "CROSSSLOT Keys in request don't hash to the same slot";

/** Whose keys a command has, and where they are. */
export class Target implements Keys {
  keys: readonly number[] = [];
  /** The first key's namespace. */
  namespace: Glob | undefined = undefined;
  inNamespace = false;
  isReserved = false;
  /** -1 with no key, and on a single server. */
  slot = -1;
  isCrossSlot = false;

  /** Fills in this object, which the hot path reuses. */
  read(hub: Hub, frame: Frame, command: Command, keys = command.keysOf(frame)): this {
    this.keys = keys;
    this.namespace = undefined;
    this.inNamespace = this.isReserved = this.isCrossSlot = false;
    this.slot = -1;
    for (let at = 0; at < keys.length; at++) {
      const index = keys[at];
      if (hub.clustered) {
        const slot = slotOf(frame.buffer, frame.startOf(index), frame.endOf(index));
        this.isCrossSlot ||= at > 0 && slot !== this.slot;
        this.slot = slot;
      }
      if (command.hasChannelKeys) continue;
      this.isReserved ||= isPhysical(frame.buffer, frame.startOf(index), frame.endOf(index));
      if (this.inNamespace) continue;
      const namespace = hub.namespaceOf(frame, index);
      if (at === 0) this.namespace = namespace;
      this.inNamespace = namespace !== undefined;
    }
    return this;
  }

  names(frame: Frame): Bytes[] {
    return this.keys.map((index) => frame.word(index));
  }

  /** The keys that are in a namespace. */
  namespaced(hub: Hub, frame: Frame): Named[] {
    const named: Named[] = [];
    for (const index of this.inNamespace ? this.keys : []) {
      const namespace = hub.namespaceOf(frame, index);
      if (namespace) named.push([frame.word(index), namespace]);
    }
    return named;
  }
}

export function sortsByPattern(frame: Frame): boolean {
  return sortClauses(frame).some((at) => frame.option(at) !== 'store' && frame.word(at + 1).includes('*'));
}
