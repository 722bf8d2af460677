// Redis refuses some commands as it queues them, as when it is full or a replica. The proxy keeps a transaction until
// EXEC, so it learns of that by a rehearsal: MULTI, the command and DISCARD, on a shared link. Nothing runs.
import { keyInSlot } from '../../format/slots.js';
import type { Link } from '../../links/link.js';
import type { Frame } from '../../resp/frame.js';
import { isError, splitReplies, textOf } from '../../resp/replies.js';
import { encodeCommand, QUEUED, type Word } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { REDIRECTED } from '../retrying/redirects.js';
import { Target } from '../routing/target.js';
import { MAX_SHARED_BYTES } from '../routing/ways.js';

const MULTI = encodeCommand(['MULTI']);
const DISCARD = encodeCommand(['DISCARD']);
const MAX_SHEBANG_BYTES = 256;

export interface Rehearsal {
  link: Link;
  /** Three commands. */
  commands: Buffer;
  /** What the client is told of its command, given their replies: QUEUED, or Redis's refusal. */
  verdictOf(replies: Buffer): Buffer;
}

/** A command that Redis refuses in the same states as this one, and that would change nothing even if it ran. */
function standInFor(frame: Frame, command: Command, hashSlot: number): Word[] {
  const missing = keyInSlot(Math.max(hashSlot, 0));
  // A script's first line has its flags.
  const start = command.name === 'eval' ? frame.slice(1).toString('latin1', 0, MAX_SHEBANG_BYTES) : '';
  const [shebang] = /^#!.*\n/.exec(start) ?? [];
  if (shebang) return ['EVAL', shebang, 1, missing];
  if (command.flags.has('denyoom')) return ['SET', missing, '', 'XX'];
  return [command.flags.has('write') ? 'DEL' : 'EXISTS', missing];
}

export function rehearsalOf({ hub, session }: Client, frame: Frame, command: Command): Rehearsal {
  const { slot } = new Target().read(hub, frame, command);
  // A restricted user may lack DISCARD, and Shardlet's credentials never carry a client's own command.
  const isRestricted = session.user.reach === 'restricted';
  const identity = isRestricted ? hub.users.own : session.user;
  const needsStandIn = isRestricted || frame.end - frame.start > MAX_SHARED_BYTES;
  const node = hub.nodes.at(slot);
  const link = node.sharedLink({ ...session.profile(), identity });
  const hashSlot = slot >= 0 ? slot : (node.engine.primary.slots[0]?.[0] ?? 0);
  const rehearsed = needsStandIn ? encodeCommand(standInFor(frame, command, hashSlot)) : frame.bytes;
  return {
    link,
    commands: Buffer.concat([MULTI, rehearsed, DISCARD]),
    verdictOf(replies) {
      const [, reply, discarded] = splitReplies(replies);
      // The link may have been left inside the transaction.
      if (isError(discarded)) link.destroy();
      if (!isError(reply) || REDIRECTED.test(textOf(reply))) return QUEUED;
      return needsStandIn && textOf(reply).startsWith('NOPERM') ? QUEUED : reply;
    },
  };
}
