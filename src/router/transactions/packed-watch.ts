// WATCH normally unpacks its keys, so that Redis sees each change to them. While Redis refuses or pauses writes, the
// keys stay packed, and the watch is kept in two ways. A transaction that only reads runs, and counts if the keys are
// still the same afterwards. Any other is rejected by Redis as it is queued or, if writes have resumed, aborts.
// The keys are pinned even so. A write therefore makes one plain, which Redis sees, unless it only deletes the key.
// A replica that is cut off from its primary can pin nothing, so there any write that it receives counts as a change.

import type { Bytes } from '../../common/bytes.js';
import { readReplication } from '../../engine/replication.js';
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

/** Undefined on a primary, which may count no offsets. */
async function positionOf({ engine }: Node): Promise<string | undefined> {
  const { id, offset, follows } = await readReplication(engine.primary.control);
  return follows && `${id} ${offset}`;
}

/** What to compare at EXEC, or undefined if Redis's own watch is enough. */
export async function notePacked(
  node: Node,
  db: number,
  keys: Bytes[],
  arePinned: boolean,
): Promise<PackedKeys | undefined> {
  const fingerprints = await fingerprintsOf(node, db, keys);
  if (arePinned)
    return fingerprints.every((one) => SEEN_BY_REDIS.test(one)) ? undefined : { db, keys, fingerprints };
  const position = await positionOf(node);
  return { db, keys, fingerprints: position ? fingerprints : [UNSEEN], position };
}

async function areUnchanged(node: Node, { db, keys, fingerprints, position }: PackedKeys): Promise<boolean> {
  if (position && position !== (await positionOf(node))) return false;
  return String(await fingerprintsOf(node, db, keys)) === String(fingerprints);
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
    for (const noted of packed) isUnchanged &&= await areUnchanged(node, noted).catch(() => false);
    client.reply(isUnchanged || result[0] !== Marker.array ? result : nil(client.session.protocol, '*'));
  } finally {
    permit?.release();
  }
}
