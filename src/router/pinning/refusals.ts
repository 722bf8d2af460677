// Unpacking is a write, which Redis may refuse or pause. What a read does about that is decided here.
import { setTimeout as sleep } from 'node:timers/promises';
import { isReplyError } from '../../engine/errors.js';
import type { Node } from '../../links/node.js';

/** Unpacking that takes longer than this is a reason to ask whether writes are paused. */
const USUAL_MS = 50;
/** Redis does not say that it has paused writes. It shows in a write that waits this long while reads are answered. */
const PAUSED_MS = 250;
const LATELY_MS = 1000;

/** The primaries whose writes are known to be paused. */
const paused = new WeakSet<Node>();
const refusedAt = new WeakMap<Node, number>();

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
  const outcome = attempt().then(
    () => true,
    (cause) => (isReplyError(cause) ? false : Promise.reject(cause)),
  );
  let isUnpacked: boolean | undefined;
  while (isUnpacked === undefined) {
    isUnpacked = await Promise.race([outcome, after(paused.has(node) ? 1 : USUAL_MS)]);
    // Keys that are plain get their pins with no write, in a call that is answered before a later heartbeat is.
    if (isUnpacked === undefined && (paused.has(node) || (await hasPausedWrites(node))))
      isUnpacked = await Promise.race([
        outcome,
        node.gate
          .renewLease()
          .then(() => after(1))
          .then(() => false),
      ]);
  }
  if (!isUnpacked) refusedAt.set(node, Date.now());
  return isUnpacked;
}

/** Whether another attempt is likely to fail, so that none should be made before it is needed. */
export function hasRefusedLately(node: Node): boolean {
  return Date.now() - (refusedAt.get(node) ?? 0) < LATELY_MS;
}
