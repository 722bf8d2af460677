// SORT with BY or GET reads keys that it does not name, so Redis checks as it runs that the user may read every key.
// ACL DRYRUN does not make that check, and the engine would run the command as Shardlet. So the proxy makes it.
import { Glob } from '../../common/glob.js';
import type { Selector, User } from '../../links/identity.js';
import type { Frame } from '../../resp/frame.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { sortClauses } from '../../rewrite/key-specs.js';
import { sortsByPattern } from '../routing/target.js';

const DENIED = 'option of SORT denied due to insufficient ACL permissions.';

/** Redis's error for a SORT by pattern, unless one selector allows both the command and the reading of every key. */
export function sortDenial(user: User, db: number, frame: Frame, command: Command): Buffer | undefined {
  if (!/^sort(_ro)?$/.test(command.name) || !sortsByPattern(frame)) return undefined;
  const clauses = sortClauses(frame);
  const destination = clauses.findLast((at) => frame.option(at) === 'store');
  const suffices = (selector: Selector): boolean =>
    patternsFor('R', selector).includes('*') &&
    allowsCommand(selector, command) &&
    allowsDatabase(selector, db) &&
    (destination === undefined || allowsWriting(selector, frame.slice(destination + 1)));
  const { selectorsByNode } = user;
  if (selectorsByNode.length > 0 && selectorsByNode.every((all) => all.some(suffices))) return undefined;
  const isChecked = (at: number): boolean =>
    frame.option(at) === 'get' || (frame.option(at) === 'by' && frame.word(at + 1).includes('*'));
  return error(`ERR ${frame.option(clauses.find(isChecked) ?? 0).toUpperCase()} ${DENIED}`);
}

/** Redis gives this error only when the command runs, so a transaction queues the command. */
export function isSortDenial(denial: Buffer): boolean {
  return denial.includes(DENIED);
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
