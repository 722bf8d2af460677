import { slotOf } from '../../format/slots.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, numberOf, splitReplies } from '../../resp/replies.js';
import { frameOf } from '../../resp/requests.js';
import { array, integer, OK } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import type { Wait } from '../commands/special.js';
import { route } from './route.js';
import { RESERVED, Target } from './target.js';

/** Merges the replies of the parts. `places` has, for each part, where its keys stood among all. */
type Merge = (replies: Buffer[], places: number[][]) => Buffer;

export function sum(replies: Buffer[]): Buffer {
  return integer(replies.reduce((total, reply) => total + numberOf(reply), 0));
}

const inOrder: Merge = (replies, places) => {
  const values: Buffer[] = [];
  for (const [part, reply] of replies.entries()) {
    for (const [index, value] of elementsOf(reply).entries()) values[places[part][index]] = value;
  }
  return array(values);
};

/** Commands that work across a Cluster's slots, and are atomic only within each. */
export const splittable: ReadonlyMap<string, { wordsEach: number; merge: Merge }> = new Map([
  ['mget', { wordsEach: 1, merge: inOrder }],
  ['mset', { wordsEach: 2, merge: () => OK }],
  ...['del', 'unlink', 'exists', 'touch'].map((name) => [name, { wordsEach: 1, merge: sum }] as const),
]);

/** Runs a command whose keys are in several slots as one command a slot. Undefined if it is no such command. */
export function splitBySlot(client: Client, frame: Frame, command: Command): Wait {
  const how = splittable.get(command.name);
  if (!how || (frame.count - 1) % how.wordsEach !== 0) return undefined;
  const target = new Target().read(client.hub, frame, command);
  if (!target.isCrossSlot) return undefined;
  if (target.isReserved) return Promise.resolve(client.refuse(RESERVED));
  const parts = new Map<number, { words: Buffer[]; places: number[] }>();
  for (const [place, index] of target.keys.entries()) {
    const slot = slotOf(frame.slice(index));
    const part = parts.get(slot) ?? { words: [command.engineName], places: [] };
    parts.set(slot, part);
    for (let word = 0; word < how.wordsEach; word++) part.words.push(frame.slice(index + word));
    part.places.push(place);
  }
  return runParts(client, command, [...parts.values()], how.merge);
}

async function runParts(
  client: Client,
  command: Command,
  parts: { words: Buffer[]; places: number[] }[],
  merge: Merge,
): Promise<void> {
  await client.settle();
  const captured = await client.capture(async () => {
    for (const { words } of parts) {
      const wait = route(client, frameOf(words), command);
      if (wait) await wait;
    }
    await client.settle();
  });
  const replies = splitReplies(Buffer.concat(captured));
  client.reply(
    replies.find(isError) ??
      merge(
        replies,
        parts.map(({ places }) => places),
      ),
  );
}
