// Judges the proxy's replies to one step by the oracle's.
import { isDeepStrictEqual } from 'node:util';
import { describeMismatch, showCommand } from '../support/differential/journal.js';
import {
  agrees,
  canonical,
  type Exchange,
  items,
  nameOf,
  sameShape,
} from '../support/differential/replies.js';
import { outcomes } from '../support/differential/twin.js';
import { type Command, isError, type Reply } from '../support/wire.js';
import type { Connection } from './connection.js';
import { Finding } from './finding.js';
import { keysIn } from './keys.js';
import { TWO_CALLS } from './lua.js';
import { type Circumstances, refusalOf, type ToleranceName } from './tolerances.js';

export interface Context extends Omit<Circumstances, 'isQueued' | 'step'> {
  /** Whether Redis has evicted keys in this run. */
  hasEvicted: boolean;
  tolerate(name: ToleranceName): void;
}

/** For each kind of random pick, the read that must follow it to show what there was to pick from. */
const READ_OF_ALL: Record<string, string> = {
  RANDOMKEY: 'KEYS',
  HRANDFIELD: 'HGETALL',
  SRANDMEMBER: 'SMEMBERS',
  ZRANDMEMBER: 'ZRANGE',
};

/** The positions of the commands that the proxy has refused, and was allowed to. */
function refusedAmong(
  commands: Command[],
  replies: Reply[],
  results: Reply[],
  context: Context,
): Set<number> {
  const refused = new Set<number>();
  let multi: number | undefined;
  let isDoomed = false;
  for (const [at, command] of commands.entries()) {
    const name = nameOf(command);
    const isQueued = replies[at].value === 'QUEUED';
    const tolerance = refusalOf(command, canonical(results[at]), { ...context, isQueued, step: commands });
    if (tolerance) context.tolerate(tolerance);
    if (name === 'MULTI') multi = at;
    // A refusal while a transaction is being queued must abort all of it.
    if (tolerance && multi !== undefined && !isQueued) isDoomed = true;
    else if (tolerance) refused.add(at);
    if (multi === undefined || (name !== 'EXEC' && name !== 'DISCARD')) continue;
    const isUnrun = name === 'DISCARD' || isError(replies[at]) || replies[at].value === null;
    if (isDoomed && isUnrun) for (let index = multi; index <= at; index++) refused.add(index);
    [multi, isDoomed] = [undefined, false];
  }
  return refused;
}

/** A script of two calls goes on after one of them is refused, so the oracle must still run the other. */
function withoutRefusedCalls(command: Command, replies: Reply[]): Command {
  const countAt = 3 + Number(command[2]);
  const secondAt = countAt + 1 + Number(command[countAt]);
  const [first, second] = [command.slice(countAt + 1, secondAt), command.slice(secondAt)].map((call, at) =>
    replies[at] && isError(replies[at]) ? ['PING'] : call,
  );
  return [...command.slice(0, countAt), first.length, ...first, ...second];
}

/** What the oracle gets in place of a refused command. The end of a transaction drops its watches all the same. */
function standIn(command: Command, reply: Reply): Command {
  if (command[1] === TWO_CALLS && reply.type === '*') return withoutRefusedCalls(command, items(reply));
  return /^(EXEC|DISCARD)$/.test(nameOf(command)) ? ['UNWATCH'] : ['ECHO', 'refused'];
}

/** A page of ZSCAN, with each score in the fewest digits that give the same number. */
function withShortScores(page: Reply): Reply {
  const [cursor, entries] = items(page);
  if (!entries) return page;
  const isScore = ({ value }: Reply, at: number): boolean => at % 2 === 1 && Number.isFinite(Number(value));
  const value = items(entries).map((item, at) =>
    isScore(item, at) ? { ...item, value: `${Number(item.value)}` } : item,
  );
  return { ...page, value: [cursor, { ...entries, value }] };
}

/** Whether two replies to SORT ALPHA have the same texts, and in the same order as far as Redis compares them. */
function differsInTies({ actual, expected }: Exchange): boolean {
  const compared = (reply: Reply): string[] => items(reply).map(({ value }) => `${value}`.split('\0')[0]);
  return (
    isDeepStrictEqual(compared(actual), compared(expected)) &&
    agrees({ command: ['SMEMBERS'], actual, expected })
  );
}

function isRight(exchange: Exchange, next: Exchange | undefined, context: Context): boolean {
  const { command, actual, expected } = exchange;
  const name = nameOf(command);
  if (isError(actual) || isError(expected)) return canonical(actual) === canonical(expected);
  const showsChoices =
    next && nameOf(next.command) === READ_OF_ALL[name] && Array.isArray(next.expected.value);
  if (name in READ_OF_ALL && !showsChoices) return sameShape(actual, expected);
  // The net pops whole sets.
  if (agrees(name === 'SPOP' ? { ...exchange, command: ['SMEMBERS'] } : exchange, next)) return true;
  if (
    name === 'ZSCAN' &&
    agrees({ command, actual: withShortScores(actual), expected: withShortScores(expected) })
  ) {
    context.tolerate('scoreDigits');
    return true;
  }
  if (/^SORT/.test(name) && command.at(-1) === 'ALPHA' && differsInTies(exchange)) {
    context.tolerate('sortedTies');
    return true;
  }
  if (name !== 'DBSIZE' || !context.hasEvicted) return false;
  context.tolerate('evictedUncounted');
  return actual.type === ':';
}

/** Sends the oracle the commands that the proxy has answered, and throws at the first difference. */
export async function compare(
  commands: Command[],
  replies: Reply[],
  oracle: Connection,
  context: Context,
): Promise<Exchange[]> {
  const actual = outcomes(commands, replies);
  const refused = refusedAmong(commands, replies, actual, context);
  const sent = commands.map((command, at) => (refused.has(at) ? standIn(command, actual[at]) : command));
  const expected = outcomes(sent, await oracle.ask(sent));
  const exchanges = commands
    .map((command, at): Exchange => ({ command, actual: actual[at], expected: expected[at] }))
    .filter((_, at) => !refused.has(at));
  const wrong = exchanges.filter((exchange, at) => !isRight(exchange, exchanges[at + 1], context));
  if (wrong.length === 0) return exchanges;
  // If only one side ran a transaction, each of its commands differs, but EXEC says why.
  const wasOnlyQueued = ({ actual, expected }: Exchange) =>
    actual.value === 'QUEUED' || expected.value === 'QUEUED';
  const isAboutQueueing = isError(wrong[0].actual) || isError(wrong[0].expected);
  const first = (!isAboutQueueing && wrong.find((exchange) => !wasOnlyQueued(exchange))) || wrong[0];
  throw new Finding(
    `reply to ${nameOf(first.command)}`,
    `${showCommand(first.command, [])}\n${describeMismatch(first)}`,
    keysIn(nameOf(first.command) === 'EXEC' ? commands : [first.command]),
  );
}
