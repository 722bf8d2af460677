// SORT with BY or GET reads keys that it does not name, so Redis checks as it runs that the user may read every key.
// ACL DRYRUN does not make that check, and the engine would run the command as Shardlet. So the proxy makes it.
import { Glob } from '../../common/glob.js';
import type { Selector, User } from '../../links/identity.js';
import type { Frame } from '../../resp/frame.js';
import { isError, textOf } from '../../resp/replies.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { sortClauses } from '../../rewrite/key-specs.js';
import { sortsByPattern } from '../routing/target.js';

const denials = new WeakSet<Buffer>();

/** Whether this is a SORT by pattern, and no selector allows both the command and the reading of every key. */
export function isSortDenied({ selectorsByNode }: User, db: number, frame: Frame, command: Command): boolean {
  if (!/^sort(_ro)?$/.test(command.name) || !sortsByPattern(frame)) return false;
  const destination = sortClauses(frame).findLast((at) => frame.option(at) === 'store');
  const suffices = (selector: Selector): boolean =>
    patternsFor('R', selector).includes('*') &&
    allowsCommand(selector, command) &&
    allowsDatabase(selector, db) &&
    (destination === undefined || allowsWriting(selector, frame.slice(destination + 1)));
  return selectorsByNode.length === 0 || !selectorsByNode.every((all) => all.some(suffices));
}

/**
 * Redis's error for such a SORT. Before it checks the user, it may find fault with an earlier option, or on a Cluster with
 * the pattern itself. So `sortMissingKey` has it run SORT_RO with the options up to there, on a key that does not exist.
 */
export async function sortDenial(
  frame: Frame,
  command: Command,
  sortMissingKey: (options: Buffer[]) => Promise<Buffer>,
): Promise<Buffer> {
  const clauses = sortClauses(frame);
  const isChecked = (at: number): boolean =>
    frame.option(at) === 'get' || (frame.option(at) === 'by' && frame.word(at + 1).includes('*'));
  const checked = clauses.find(isChecked) ?? 0;
  const stores = clauses.filter((at) => command.name === 'sort' && frame.option(at) === 'store');
  const isKept = (at: number): boolean =>
    at >= 2 && at <= checked + 1 && !stores.includes(at) && !stores.includes(at - 1);
  const reply = await sortMissingKey(frame.slices(0).filter((_, at) => isKept(at)));
  const hasOtherFault = isError(reply) && /^ERR (?!unknown command)/.test(textOf(reply));
  const denial = hasOtherFault
    ? Buffer.from(reply)
    : error(
        `ERR ${frame.option(checked).toUpperCase()} option of SORT denied due to insufficient ACL permissions.`,
      );
  denials.add(denial);
  return denial;
}

/** Redis gives this error only when the command runs, so a transaction queues the command. */
export function isSortDenial(denial: Buffer): boolean {
  return denials.has(denial);
}

/** The key patterns that grant reading or writing. A pattern with no `%` grants both. */
function patternsFor(right: 'R' | 'W', { keys }: Selector): string[] {
  return keys.split(' ').flatMap((rule) => {
    const [, rights = 'RW', pattern] = /^(?:%([RW]+))?~(.*)$/s.exec(rule) ?? [];
    return pattern !== undefined && rights.includes(right) ? [pattern] : [];
  });
}

function allowsWriting(selector: Selector, key: Buffer): boolean {
  return patternsFor('W', selector).some((pattern) => new Glob(pattern).matches(key, 0, key.length));
}

/** The last rule that names the command, or one of its categories, decides. */
function allowsCommand({ commands }: Selector, { calledAs, name, categories }: Command): boolean {
  const names = ['@all', name, calledAs, ...categories];
  return commands.split(' ').findLast((rule) => names.includes(rule.slice(1)))?.[0] === '+';
}

function allowsDatabase({ databases }: Selector, db: number): boolean {
  return databases === 'alldbs' || databases.split(/\D+/).includes(String(db));
}
