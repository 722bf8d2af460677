// WATCH normally unpacks its keys, so that Redis sees each change to them. While Redis refuses or pauses writes, the
// keys stay packed, and the watch is kept in two ways. A transaction that only reads runs, and counts if the keys are
// still the same afterwards. Any other is rejected by Redis as it is queued or, if writes have resumed, aborts.
// The keys are pinned even so. A write therefore makes one plain, which Redis sees, unless it only deletes the key.

import type { Bytes } from '../../common/bytes.js';
import { EMPTY_TRANSACTION } from '../../links/keyless.js';
import type { Node } from '../../links/node.js';
import { Marker, numberOf, splitReplies } from '../../resp/replies.js';
import { nil } from '../../resp/values.js';
import type { Client } from '../client/client.js';
import { onlyReads } from '../routing/ways.js';
import type { PackedKeys, Queued, Watch } from './state.js';

/** The fingerprints of keys whose changes Redis sees, as long as they are pinned. */
const SEEN_BY_REDIS = /^(plain|head|none)$/;
/** No key has this fingerprint, so one that is noted with it counts as changed. */
export const UNSEEN = 'unseen';

async function fingerprintsOf({ engine }: Node, db: number, keys: Bytes[]): Promise<string[]> {
  return (await engine.call('entry.refusals.fingerprints', { db, keys })).fingerprints;
}

/** What to compare at EXEC, or undefined if Redis's own watch is enough. */
export async function notePacked(
  node: Node,
  db: number,
  keys: Bytes[],
  arePinned: boolean,
): Promise<PackedKeys | undefined> {
  const fingerprints = await fingerprintsOf(node, db, keys);
  if (arePinned && fingerprints.every((one) => SEEN_BY_REDIS.test(one))) return undefined;
  // A write to a big key that has no pin leaves no trace, so such a key always counts as changed.
  return { db, keys, fingerprints: fingerprints.map((one) => (one === 'head' && !arePinned ? UNSEEN : one)) };
}

/**
 * Whether a transaction runs first and has its watch checked afterwards. That also lets the engine answer a restricted
 * user's reads, which it does on another link than the one that watches.
 */
export function isCheckedAfterwards({ session }: Client, watch: Watch, queued: Queued[]): boolean {
  const needsIt = watch.packed.length > 0 || session.user.reach === 'restricted';
  return needsIt && !watch.isScattered && queued.every(({ command }) => onlyReads(command));
}

/** Runs such a transaction by `execute`, which answers the client, and puts nil in place of a result that is stale. */
export async function checkAfterwards(
  client: Client,
  watch: Watch,
  execute: () => Promise<void>,
): Promise<void> {
  const { node, packed, permit } = watch;
  client.watch = undefined;
  try {
    const result = Buffer.concat(await client.capture(() => execute().then(() => client.settle())));
    const [, executed] = splitReplies(await client.session.link(node).tell(EMPTY_TRANSACTION, 2));
    let isUnchanged = executed[0] === Marker.array && numberOf(executed) === 0 && permit?.isCurrent === true;
    for (const { db, keys, fingerprints } of packed)
      isUnchanged &&= String(await fingerprintsOf(node, db, keys).catch(() => [])) === String(fingerprints);
    client.reply(isUnchanged || result[0] !== Marker.array ? result : nil(client.session.protocol, '*'));
  } finally {
    permit?.release();
  }
}
