import { setTimeout as delay } from 'node:timers/promises';
import { Failure } from '../common/failure.js';
import type { Server, SlotRange } from './server.js';

export const SLOT_COUNT = 16384;
const FIRST_ANSWER_TIMEOUT_MS = 4000;
/** Once one server has answered, this is how long the others have. */
const STRAGGLER_TIMEOUT_MS = 500;

/** The primaries, and the slots of each. Never empty. */
export type Layout = Map<Server, SlotRange[]>;

/** Finds out which servers are the primaries now. Rejects when it cannot tell. */
export type Locator = () => Promise<Layout>;

export function layoutOfOne(server: Server): Layout {
  return new Map([[server, [[0, SLOT_COUNT - 1]]]]);
}

/**
 * Puts one question to several servers and returns the answers. Once one has answered, the others have little
 * time left, so that a frozen server delays nothing. Rejects if none answers.
 */
export async function survey<Answer>(
  servers: readonly Server[],
  ask: (server: Server) => Promise<Answer>,
): Promise<Answer[]> {
  const answers: Answer[] = [];
  const errors: unknown[] = [];
  const questions = servers.map(async (server) => {
    await server.reached();
    answers.push(await ask(server));
  });
  const all = Promise.all(questions.map((question) => question.catch((error) => errors.push(error))));
  const timeout = (ms: number): Promise<void> => delay(ms, undefined, { ref: false });
  await Promise.race([Promise.any(questions).catch(() => {}), timeout(FIRST_ANSWER_TIMEOUT_MS)]);
  await Promise.race([all, timeout(STRAGGLER_TIMEOUT_MS)]);
  if (answers.length > 0) return [...answers];
  throw errors[0] ?? new Failure(`Redis at ${servers.map(({ name }) => name).join(', ')} does not answer.`);
}
