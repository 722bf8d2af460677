// Unpacking is a write, which Redis may refuse or pause. What a read does about that is decided here.
import { setTimeout as sleep } from 'node:timers/promises';
import { isReplyError } from '../../engine/errors.js';
import type { Node } from '../../links/node.js';

/** Unpacking that takes longer than this is a reason to ask whether writes are paused. */
const USUAL_MS = 50;
/** Redis does not say that it has paused writes. It shows in a write that waits this long while reads are answered. */
const PAUSED_MS = 250;

/** The primaries whose writes are known to be paused. */
const paused = new WeakSet<Node>();

const after = (ms: number): Promise<undefined> => sleep(ms, undefined, { ref: false });

async function hasPausedWrites(node: Node): Promise<boolean> {
  let isWaiting = true;
  const end = (): void => {
    isWaiting = false;
    paused.delete(node);
  };
  const probe = node.engine.call('entry.refusals.probe', {}).then(end, end);
  // The heartbeats are reads. If Redis or this process is only slow, they take as long as the probe.
  const reads = node.gate
    .renewLease()
    .then(() => after(PAUSED_MS))
    .then(() => node.gate.renewLease());
  await Promise.race([probe, reads]);
  if (isWaiting) paused.add(node);
  return isWaiting;
}

/**
 * Tries to unpack keys for a command that can do without. Resolves with false if Redis refuses, has no room or has
 * paused writes. After a pause the attempt may still succeed.
 */
export async function unpacksInTime(node: Node, attempt: () => Promise<unknown>): Promise<boolean> {
  if (paused.has(node)) return false;
  const outcome = attempt().then(
    () => true,
    (cause) => (isReplyError(cause) ? false : Promise.reject(cause)),
  );
  for (;;) {
    const isUnpacked = await Promise.race([outcome, after(USUAL_MS)]);
    if (isUnpacked !== undefined) return isUnpacked;
    if (paused.has(node) || (await hasPausedWrites(node))) return false;
  }
}
