// Redis serves a blocked client only between calls, so a command that may wake one ends its call. But a client is seldom
// blocked on a big list or sorted set. So further pushes to the same key follow the first in its call, and the engine
// sends them back unrun if one might be: see lua/commands/followers.lua.
import type { Link } from '../../links/link.js';
import type { Segment } from '../../links/segment.js';
import type { Frame } from '../../resp/frame.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';

/** A call that followers may join. They come back together, so they have a kind of their own, behind which all else waits. */
interface Lead {
  segment: Segment;
  key: Buffer;
  kind: string;
}

const leads = new WeakMap<Segment, Lead>();
let serial = 0;

/** On a Cluster, and for a tracking client, calls are kept apart for other reasons. */
function mayShareCall({ hub, session }: Client, { rewrite, hasOneKey }: Command): boolean {
  return (
    rewrite?.wakes === true &&
    rewrite.segmented === true &&
    hasOneKey &&
    !hub.clustered &&
    !session.isTracking
  );
}

/** Call for a command that has been given a call of its own. */
export function noteLead(client: Client, frame: Frame, command: Command, segment: Segment): void {
  if (mayShareCall(client, command))
    leads.set(segment, { segment, key: frame.slice(1), kind: ` followers ${++serial}` });
}

/** The call of the client's last command, if this one may follow it there. */
export function leadFor(client: Client, frame: Frame, command: Command, link: Link): Lead | undefined {
  const last = mayShareCall(client, command) && link.unwrittenAt(client.pipeline.position);
  const lead = last && last.batch?.effect === command.effect && !last.batch.isFull && leads.get(last);
  return lead && frame.hasWord(1, lead.key) ? lead : undefined;
}
