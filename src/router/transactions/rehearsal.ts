// Redis refuses some commands as it queues them, as when it is full or a replica. The proxy keeps a transaction until
// EXEC, so it learns of that by a rehearsal: MULTI, the command and DISCARD, on a shared link. Nothing runs,
// unless the user has just lost the right to MULTI. So a command that could do harm then is replaced by a stand-in.

import { randomInt } from 'node:crypto';
import { keyInSlot } from '../../format/slots.js';
import { type Keyless, vouchedKeyless } from '../../links/keyless.js';
import type { Link } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { isError, splitReplies, textOf } from '../../resp/replies.js';
import { encodeCommand, QUEUED, type Word } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { sendAlone } from '../commands/send.js';
import type { Wait } from '../commands/special.js';
import { persist } from '../retrying/attempts.js';
import { REDIRECTED } from '../retrying/redirects.js';
import { Target } from '../routing/target.js';
import { MAX_SHARED_BYTES } from '../routing/ways.js';
import { hasBody } from '../scripts/programs.js';

const MULTI = encodeCommand(['MULTI']);
const DISCARD = encodeCommand(['DISCARD']);
const MAX_SHEBANG_BYTES = 256;

interface Rehearsal {
  link: Link;
  /** Three commands. */
  commands: Keyless;
  /** What the client is told of its command, given their replies: QUEUED, Redis's refusal, or a redirect. */
  verdictOf(replies: Buffer): Buffer;
}

/** Whether the command, if it ran, could change data that has no pin, or the link that other clients share. */
function couldDoHarm({ name, flags, runsScript }: Command): boolean {
  return flags.has('write') || flags.has('module') || runsScript || /^(select$|client\|)/.test(name);
}

/** Redis judges a script by the flags in its first line, and a function by those that it was registered with. */
function standInForCall(frame: Frame, command: Command, node: Node, missing: Word): Word[] {
  const source = hasBody(command)
    ? frame.slice(1).toString('latin1', 0, MAX_SHEBANG_BYTES)
    : command.name.startsWith('evalsha')
      ? node.scripts.cached(frame, false)?.source
      : undefined;
  // With a negative number of keys, Redis looks the name up as it queues the call, but would never run it.
  if (source === undefined) return [command.calledAs, frame.slice(1), -1];
  const [shebang = ''] = /^#!.*\n/.exec(source) ?? [];
  return [command.name.endsWith('_ro') ? 'EVAL_RO' : 'EVAL', shebang, 1, missing];
}

function anySlotOf({ engine: { primary } }: Node): number {
  const [first, last] = primary.slots[Math.floor(Math.random() * primary.slots.length)] ?? [0, 0];
  return randomInt(first, last + 1);
}

/** A command that Redis refuses in the same states as this one, and that would change nothing even if it ran. */
function standInFor(frame: Frame, command: Command, node: Node, hashSlot: number): Word[] {
  const missing = keyInSlot(hashSlot);
  const { flags } = command;
  if (command.runsScript) return standInForCall(frame, command, node, missing);
  if (flags.has('denyoom')) return ['SET', missing, '', 'XX'];
  if (flags.has('write')) return ['DEL', missing];
  return flags.has('loading') ? ['TIME'] : ['EXISTS', missing];
}

/** Redis may know a script only in its wrapped form. If this proxy lacks the source too, it asks the engine for it. */
export function findScript({ hub }: Client, frame: Frame, command: Command): Promise<unknown> | undefined {
  if (!command.name.startsWith('evalsha') || !hub.member.hasNamespaces) return undefined;
  const scripts = hub.commands.scriptsOf(hub.nodes.at(new Target().read(hub, frame, command).slot));
  // If that fails, so does the rehearsal or EXEC, with Redis's reason.
  return scripts.cached(frame, false) ? undefined : scripts.find(frame.option(1)).catch(() => {});
}

/** With `standsAside`, a stand-in goes to any slot of the command's primary, because its own slot is migrating. */
function rehearsalOf(
  { hub, session }: Client,
  frame: Frame,
  command: Command,
  standsAside = false,
): Rehearsal {
  const { slot } = new Target().read(hub, frame, command);
  // A restricted user may lack DISCARD, and Shardlet's credentials never carry a client's own command.
  const isRestricted = session.user.reach === 'restricted';
  const identity = isRestricted ? hub.users.own : session.user;
  const needsStandIn =
    standsAside || isRestricted || couldDoHarm(command) || frame.end - frame.start > MAX_SHARED_BYTES;
  const node = hub.nodes.at(slot);
  const link = node.sharedLink({ ...session.profile(), identity });
  const rehearsed = needsStandIn
    ? encodeCommand(standInFor(frame, command, node, slot < 0 || standsAside ? anySlotOf(node) : slot))
    : frame.bytes;
  return {
    link,
    commands: vouchedKeyless(Buffer.concat([MULTI, rehearsed, DISCARD])),
    verdictOf(replies) {
      const [begun, reply, discarded] = splitReplies(replies);
      // Redis has no room for the shared link, but the transaction may go on the client's own.
      if (isError(begun)) return begun.includes('max number of clients') ? QUEUED : begun;
      // The link may have been left inside the transaction.
      if (isError(discarded)) link.destroy();
      if (!isError(reply)) return QUEUED;
      return needsStandIn && textOf(reply).startsWith('NOPERM') ? QUEUED : reply;
    },
  };
}

/** QUEUED, or Redis's refusal. A node redirects before it looks at its own state, so a redirect is no verdict. */
export function verdictFor(client: Client, frame: Frame, command: Command): Promise<Buffer> {
  let isMigrating = false;
  return persist(client, async () => {
    const { link, commands, verdictOf } = rehearsalOf(client, frame, command, isMigrating);
    const verdict = verdictOf(await link.tell(commands, 3));
    isMigrating = /^(ASK|TRYAGAIN)/.test(textOf(verdict));
    return verdict;
  });
}

/** Rehearses one command in the client's order, and gives the client what `replyFor` makes of the verdict. */
export function sendRehearsal(
  client: Client,
  request: Frame,
  command: Command,
  replyFor: (verdict: Buffer) => Buffer,
): Wait {
  const frame = request.keep();
  const { link, commands, verdictOf } = rehearsalOf(client, frame, command);
  return sendAlone(client, link, commands, 3, (replies) => {
    const verdict = verdictOf(replies);
    if (!REDIRECTED.test(textOf(verdict))) return replyFor(verdict);
    return () => verdictFor(client, frame, command).then(replyFor);
  });
}
