import { stats } from '../../common/stats.js';
import { needsSync } from '../../engine/errors.js';
import { keyless } from '../../links/keyless.js';
import { LinkLost } from '../../links/link.js';
import { GUESSED_WRONG, NEEDS_ENGINE, type ReplySlot } from '../../links/reply-queue.js';
import type { Frame } from '../../resp/frame.js';
import { isError, splitReplies, textOf } from '../../resp/replies.js';
import { readerOf } from '../../resp/requests.js';
import { encodeCommand, error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { judge, needsCheck } from '../access/access.js';
import type { Client } from '../client/client.js';
import { perform } from '../routing/dispatch.js';
import { Target } from '../routing/target.js';
import { GAVE_UP, NOT_RERUN, Rerun, SLOT_MOVING } from '../scripts/reruns.js';
import { Attempts } from './attempts.js';
import { DEMOTED, hasLostRights, REDIRECTED } from './redirects.js';

const CACHING = keyless(['CLIENT', 'CACHING', 'YES']);
const ASKING = encodeCommand(['ASKING']);
const CODE_LOST = error(
  'ERR Shardlet: the command was not run, because Redis had just lost its code; send it again',
);

/** Follows ASK for a command on plain keys. One that involves a namespace waits for the migration to end. */
async function followAsk(client: Client, frame: Frame, reason: string): Promise<Buffer | undefined> {
  const { hub, session } = client;
  const command = hub.catalog.find(frame);
  const node = hub.nodes.all.find(
    ({ engine }) => reason.startsWith('ASK ') && reason.endsWith(` ${engine.primary.name}`),
  );
  if (!node || !command) return undefined;
  const permit = node.gate.admit(session.db, frame, new Target().read(hub, frame, command), Date.now());
  if (permit?.cover !== 'outside') return undefined;
  if ((command.special || command.rewrite?.reachesAll) && hub.member.served.length > 0) return undefined;
  const [, reply] = splitReplies(
    await session.link(node).ask(permit, Buffer.concat([ASKING, frame.bytes]), 2),
  );
  return isError(reply) && REDIRECTED.test(textOf(reply)) ? undefined : reply;
}

/** Reads the client's user again. For a restricted user the engine runs as Shardlet, so another attempt can succeed. */
async function hasBecomeRestricted({ hub, session }: Client): Promise<boolean> {
  await hub.users.refresh().catch(() => {});
  return session.user.reach === 'restricted';
}

/** The next attempt may run as Shardlet, and the user's rights may have shrunk since the first. Redis checks a script. */
async function denialOf(
  client: Client,
  frame: Frame,
  command: Command | undefined,
): Promise<Buffer | undefined> {
  if (!command || command.runsScript || !needsCheck(client, frame, command)) return undefined;
  return (await judge(client, [frame]))[0];
}

async function retryOne(client: Client, frame: Frame, firstReason: string): Promise<Buffer[]> {
  const attempts = new Attempts(client);
  const command = client.hub.catalog.find(frame);
  const rerun = command?.runsScript ? new Rerun(client) : undefined;
  let reason: string | undefined = firstReason;
  try {
    for (;;) {
      if (hasLostRights(reason) && !(await hasBecomeRestricted(client))) return [error(reason)];
      const settled = rerun?.note(reason)
        ? await rerun.prepare(reason)
        : ((await attempts.next(reason)) ?? (await followAsk(client, frame, reason)));
      if (settled) return [settled];
      // The first attempt may have spent the client's CLIENT CACHING YES. Tracking a key too many does no harm.
      if (client.session.optsIn) await client.session.link(client.hub.nodes.home).tell(CACHING);
      const replies = await client.capture(async () => {
        const denial = await denialOf(client, frame, command);
        await (denial ? client.reply(denial) : perform(client, frame, command));
        await client.pipeline.landing();
        if (client.pipeline.replies.lost) throw new LinkLost();
        reason = client.pipeline.replies.head?.bounce;
      });
      if (!reason) return replies;
    }
  } finally {
    rerun?.end();
  }
}

function isLookup({ bounce }: ReplySlot): boolean {
  return bounce === GUESSED_WRONG || bounce === NEEDS_ENGINE;
}

/** Sends all of a client's lookups that have come back again, together: once more as lookups, and then to the engine. */
async function retryLookups(client: Client, first: ReplySlot, mayLookUp: boolean): Promise<void> {
  const { hub, pipeline } = client;
  const slots: ReplySlot[] = [];
  for (let slot: ReplySlot | undefined = first; slot; slot = slot.next) if (isLookup(slot)) slots.push(slot);
  const looksUp = mayLookUp && slots.every(({ bounce }) => bounce === GUESSED_WRONG);
  pipeline.looksUpAgain = looksUp;
  const captured = await client.capture(async () => {
    for (const { buffer, start, end } of slots) {
      for (const reader = readerOf(buffer.subarray(start, end)); reader.next(); ) {
        if (!looksUp) stats.repeatedLookups++;
        const wait = perform(client, reader.frame, hub.catalog.find(reader.frame));
        if (wait) await wait;
      }
    }
    await client.settle();
  });
  if (slots.length === 1) return first.resolve(captured);
  const replies = splitReplies(Buffer.concat(captured));
  for (const slot of slots) slot.resolve(replies.splice(0, slot.expected));
}

/** A command that comes back after a later one has run cannot keep its place. */
function wasOvertaken(slot: ReplySlot): boolean {
  for (let later = slot.next; later; later = later.next)
    if (later.isDone && !later.isUnrun && later.hashSlot === slot.hashSlot) return true;
  return false;
}

/** For a command that cannot be sent again. Redis's own reason stands if the client could have had it from Redis. */
function unrunReply(frame: Frame, reason: string): Buffer {
  if (REDIRECTED.test(reason) || DEMOTED.test(reason)) return SLOT_MOVING;
  if (GAVE_UP.test(reason)) return NOT_RERUN;
  const isOurs =
    needsSync(reason) || (reason.startsWith('NOSCRIPT') && !frame.option(0).startsWith('evalsha'));
  return isOurs ? CODE_LOST : error(reason);
}

/** Sends the commands of a bounced slot again, one at a time. */
export async function retry(client: Client, slot: ReplySlot): Promise<void> {
  if (slot.detour) return slot.resolve([await slot.detour()]);
  const reason = slot.bounce ?? '';
  const reader = readerOf(slot.original ?? slot.buffer.subarray(slot.start, slot.end));
  const overtaken = wasOvertaken(slot);
  const replies: Buffer[] = [];
  const { pipeline } = client;
  // A command that is sent again may come back again.
  const { isRetrying, looksUpAgain } = pipeline;
  Object.assign(pipeline, { isRetrying: true, looksUpAgain: false });
  try {
    if (isLookup(slot)) return await retryLookups(client, slot, !isRetrying);
    while (reader.next()) {
      if (!overtaken) replies.push(...(await retryOne(client, reader.frame, reason)));
      else replies.push(unrunReply(reader.frame, reason));
    }
  } finally {
    Object.assign(pipeline, { isRetrying, looksUpAgain });
  }
  if (needsSync(reason) && overtaken) client.hub.nodes.home.gate.endLease();
  slot.resolve(replies);
}
