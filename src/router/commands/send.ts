import { stats } from '../../common/stats.js';
import { type Keyless, vouchedKeyless } from '../../links/keyless.js';
import type { Link } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import { NO_KEYS } from '../../links/pins/permit.js';
import type { SlotShaper } from '../../links/reply-queue.js';
import type { Frame } from '../../resp/frame.js';
import { isError, splitReplies } from '../../resp/replies.js';
import type { Command } from '../../rewrite/command.js';
import type { Shaper } from '../../rewrite/shapes.js';
import { type Client, errorReply, type Special } from '../client/client.js';
import { route } from '../routing/route.js';
import type { Step, Wait } from './special.js';

/** A client's command, or the commands that stand for it, to be sent with no permit. Throws if it names a key. */
export function withoutKeys({ hub }: Client, frame: Frame, commands = frame.bytes): Keyless {
  const command = hub.catalog.find(frame);
  // Some releases of the search module declare the name of an index as a key.
  const hasKeys = command && command.name !== 'ft.create' && command.keysOf(frame).length > 0;
  if (hasKeys) throw new Error(`${command.name} needs a permit`);
  return vouchedKeyless(commands);
}

/** Sends commands that touch no key, in the client's order. */
export function sendAlone(
  client: Client,
  link: Link,
  commands: Keyless,
  count = 1,
  shaper?: SlotShaper,
): Wait {
  if (client.pipeline.admits(link, -1, client.hub.clustered ? '' : undefined))
    return void client.pipeline.enqueue(link, NO_KEYS, commands, count, shaper);
  return client.settle().then(() => sendAlone(client, link, commands, count, shaper));
}

export function verbatimStep(frame: Frame, shaper?: Shaper): Step {
  return { commands: [frame.bytes], merge: ([reply]) => (shaper && !isError(reply) ? shaper(reply) : reply) };
}

/** The first error, or else the first reply. */
export function agreed(replies: Buffer[]): Buffer {
  return replies.find(isError) ?? replies[0];
}

/** The node that has the client's own connection, or would have it. */
export function homeOf(client: Client): Node {
  return client.session.own.keys().next().value ?? client.hub.nodes.home;
}

async function runStep(client: Client, frame: Frame, special: Special, node: Node): Promise<Buffer> {
  let step: Step;
  try {
    step = (await special.step?.(client, frame, node)) ?? verbatimStep(frame);
  } catch (cause) {
    return errorReply(cause);
  }
  const commands = withoutKeys(client, frame, Buffer.concat(step.commands));
  return step.merge(splitReplies(await client.session.link(node).tell(commands, step.commands.length)));
}

/** Routes a command as any other, but away from other clients. */
export function runOnOwnLink(client: Client, frame: Frame, command: Command): Wait {
  client.session.needsOwn = true;
  return route(client, frame, command);
}

export function runSpecial(client: Client, frame: Frame, command: Command<Special>, special: Special): Wait {
  const refusal = special.refusal?.(client, frame);
  if (refusal) return client.refuse(refusal);
  if (special.run) return special.run(client, frame, command);
  if (!special.own && !special.step && !special.after && !(special.everywhere && client.hub.clustered)) {
    return route(client, frame, command);
  }
  return runDescribed(client, frame.keep(), special);
}

/** Runs a command by its table entry, with nothing else in flight. */
export async function runDescribed(client: Client, frame: Frame, special: Special): Promise<void> {
  const { hub } = client;
  await client.settle();
  stats.passedCommands++;
  if (special.own) client.session.needsOwn = true;
  const nodes = special.everywhere ? hub.nodes.all : [homeOf(client)];
  const replies = await Promise.all(nodes.map((node) => runStep(client, frame, special, node)));
  // If this fails, the next heartbeat does the same.
  await special.after?.(client).catch(() => {});
  client.reply(
    replies.find(isError) ??
      (replies.length > 1 && special.everywhere ? special.everywhere(replies) : replies[0]),
  );
}
