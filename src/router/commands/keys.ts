// KEYS on a single server. Once one call of Lua has run for five seconds, Redis answers other clients with BUSY, while
// during its own KEYS they only wait. So many keys are listed by many short calls, which a transaction keeps atomic.
import { bufferOf } from '../../common/bytes.js';
import { isPhysical } from '../../format/names.js';
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import {
  contentOf,
  elementsOf,
  isError,
  numberOf,
  ReplyReader,
  splitReplies,
  textOf,
} from '../../resp/replies.js';
import { encodeCommand } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { callOfHandler } from '../../rewrite/handler-call.js';
import type { Client } from '../client/client.js';
import { again } from '../retrying/again.js';
import { persist } from '../retrying/attempts.js';
import { route } from '../routing/route.js';
import type { Step } from './special.js';

/** Lua lists so many keys in some tens of milliseconds. It slows down as it gathers more. */
export const KEYS_A_CALL = 20_000;

/** The keys of a reply to Redis's own KEYS, less Shardlet's: how many, and their elements in runs. */
function clientKeysIn(reply: Buffer): { count: number; runs: Buffer[] } {
  const content = contentOf(reply);
  const reader = new ReplyReader();
  const runs: Buffer[] = [];
  let [count, runStart] = [0, 0];
  reader.input.adopt(content);
  for (let start = 0; reader.skip(); start = reader.input.start) {
    const end = reader.input.start;
    if (isPhysical(content, content.indexOf(10, start) + 1, end - 2)) {
      runs.push(content.subarray(runStart, start));
      runStart = end;
    } else count++;
  }
  return { count, runs: [...runs, content.subarray(runStart)] };
}

function joined([plain, ...calls]: Buffer[]): Buffer {
  const shares = calls.map((reply) => (isError(reply) ? reply : contentOf(reply)));
  const failure = [plain, ...shares].find(isError);
  if (failure) return failure;
  const { count, runs } = clientKeysIn(plain);
  const total = shares.reduce((sum, share) => sum + numberOf(share), count);
  return Buffer.concat([bufferOf(`*${total}\r\n`), ...runs, ...shares.map(contentOf)]);
}

/** What stands for KEYS in a transaction, or undefined if there are so few keys that one call can list them. */
export async function keysStep(
  frame: Frame,
  node: Node,
  db: number,
  isLater: boolean,
): Promise<Step | undefined> {
  const { engine, gate } = node;
  if (gate.served.length === 0 || engine.clustered) return undefined;
  // If Redis will not say how many keys it has, the command goes the usual way and gets Redis's reason.
  const { keys } = await engine.call('entry.usage.estimate', { db }).catch(() => ({ keys: 0 }));
  const count = Math.ceil(keys / KEYS_A_CALL);
  if (count <= 1) return undefined;
  const calls = Array.from({ length: count }, (_, index) =>
    callOfHandler(engine.memberId, db, ['PACKEDKEYS', frame.slice(1), index, count], isLater || index > 0),
  );
  return { commands: [frame.bytes, ...calls], merge: joined };
}

async function runAlone({ session, hub }: Client, node: Node, step: Step): Promise<Buffer> {
  const permit = await node.gate.emptyPermit();
  const identity = session.user.reach === 'restricted' ? hub.users.own : session.user;
  // On the client's own link, EXEC would end its watches.
  const link = node.sharedLink({ ...session.profile(), identity, traffic: 'scripts' });
  const commands = [encodeCommand(['MULTI']), ...step.commands, encodeCommand(['EXEC'])];
  const replies = await link
    .ask(permit, Buffer.concat(commands), commands.length)
    .finally(() => permit.release());
  const verdicts = splitReplies(replies);
  return verdicts.find(isError) ?? step.merge(elementsOf(verdicts[verdicts.length - 1]));
}

export async function listKeys(client: Client, request: Frame, command: Command): Promise<void> {
  const frame = request.keep();
  const node = client.hub.nodes.home;
  await client.settle();
  const step = await keysStep(frame, node, client.session.db, false);
  const reply = step && (await persist(client, () => runAlone(client, node, step)));
  // A full Redis queues nothing, but still runs a single call.
  if (reply && !(isError(reply) && textOf(reply).startsWith('OOM '))) return client.reply(reply);
  return again(client, frame, command, Promise.resolve(), route);
}
