// A script cannot wait while a big collection is unpacked in slices, so the proxy does that before it runs.
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { typeUnpackedBy } from '../../rewrite/script-traits.js';
import type { Script } from '../../rewrite/scripts.js';

const MAX_NAME_BYTES = 12;
const ALL_TYPES = ['hash', 'set', 'string'];

/** What a call may unpack, as in `Traits`. */
function unpacksOf({ is }: Script, frame: Frame): string {
  let unpacks = is.unpacks ?? '';
  for (let at = is.isDynamic ? 3 + Number(frame.word(2)) : frame.count; at < frame.count; at++) {
    const type = frame.endOf(at) - frame.startOf(at) <= MAX_NAME_BYTES && typeUnpackedBy(frame.word(at));
    if (type && !unpacks.includes(`${type}:*`)) unpacks += ` ${type}:*`;
  }
  return unpacks;
}

export function mayUnpack(script: Script, frame: Frame): boolean {
  return unpacksOf(script, frame) !== '';
}

/** Unpacks the declared keys that the script may need plain. If that fails, the script finds out whether it does. */
export async function unpackAhead(frame: Frame, script: Script, node: Node, db: number): Promise<void> {
  for (const [, type, numbers] of unpacksOf(script, frame).matchAll(/(\S+):(\S+)/g)) {
    const keys = Array.from({ length: Number(frame.word(2)) }, (_, index) => index + 1).flatMap((number) => {
      const isMeant = numbers === '*' || numbers.split(',').includes(String(number));
      return isMeant ? [frame.word(number + 2)] : [];
    });
    const unpacks = type === '*' ? ALL_TYPES : [type];
    const permit = await node.gate.hold({ keys, dbs: [db], unpacks }).catch(() => undefined);
    permit?.release();
  }
}
