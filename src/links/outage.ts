// What a client sees of a Redis that cannot be reached. Client libraries reconnect when their connection closes, but
// pass an unknown error on to the application, and a worker then quits.
import type { Unreachable } from '../common/failure.js';
import { error } from '../resp/values.js';

const NODE_DOWN = error('CLUSTERDOWN Shardlet cannot reach a primary of the Cluster');
/** For a command that was still unsent when its primary left the Cluster. It counts as a redirection. */
export const NODE_GONE = error('TRYAGAIN Shardlet: the primary has just been replaced');
export const OUTAGE_REPLIES = [NODE_DOWN, NODE_GONE];

/**
 * The reply to a command that could not be sent, or undefined if its client must be closed instead. On a Cluster, the
 * client may have further commands under way for other primaries, whose replies it would lose with its connection.
 */
export function outageReply({ isClusterNode }: Unreachable): Buffer | undefined {
  return isClusterNode ? NODE_DOWN : undefined;
}
