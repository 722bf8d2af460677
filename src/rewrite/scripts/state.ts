// Whether a function library's text shows that it keeps state in Lua variables from one call to the next. Such a
// function must run once for each call, and in its loaded library. Where the text leaves a doubt, the answer is yes.
import type { Bytes } from '../../common/bytes.js';
import { skeletonOf } from './traits.js';

const TOKEN = /\w+|[=~<>]=|\.\.+|\S/g;
const OPENS = /^(function|if|do|repeat|[({[])$/;
const CLOSES = /^(end|until|[)}\]])$/;
/** These change the table that is their first argument. */
const CHANGES_TABLE = /^(insert|remove|sort|rawset|setmetatable)$/;

/** A block or a bracket, and the locals that it declares. `true` marks one that starts as a new table. */
interface Scope {
  opener: string;
  locals: Map<string, boolean>;
}

/** The indexes of the names in a list that starts here. */
function listAt(tokens: string[], first: number): number[] {
  const listed = [first];
  for (let at = first; tokens[at + 1] === ','; at += 2) listed.push(at + 2);
  return listed;
}

/** The index at which an expression such as `a.b[c]` starts, given the index of its last token. */
function startOfTarget(tokens: string[], last: number): number {
  let at = last;
  for (let depth = 0; at > 0; at--) {
    if (tokens[at] === ']') depth++;
    else if (tokens[at] === '[') depth--;
    else if (depth === 0 && tokens[at] !== '.' && tokens[at - 1] !== '.') break;
  }
  return at;
}

/** The variables that an `=` at this index assigns to or into. A declaration has none. */
function targetsOf(tokens: string[], equals: number): { name: string; isField: boolean }[] {
  const targets = [];
  let before = equals;
  do {
    const start = startOfTarget(tokens, before - 1);
    targets.push({ name: tokens[start], isField: start < before - 1 });
    before = start - 1;
  } while (tokens[before] === ',');
  return /^(local|for)$/.test(tokens[before]) ? [] : targets;
}

/** Takes only code that Redis has compiled, since other text can be slow to read. */
export function keepsState(source: Bytes): boolean {
  const tokens: string[] = skeletonOf(source, Infinity)?.code.match(TOKEN) ?? [];
  const scopes: Scope[] = [{ opener: '', locals: new Map() }];
  let [hasLastingTable, changesGivenTable, registrationDepth] = [false, false, Infinity];
  for (const [at, token] of tokens.entries()) {
    const scope = scopes[scopes.length - 1];
    const functionAt = scopes.findLastIndex(({ opener }) => opener === 'function');
    const isLoading = functionAt < 0;
    const isAssignment = token === '=' && scope.opener !== '{';
    const targets = isAssignment ? targetsOf(tokens, at) : [];
    if (CHANGES_TABLE.test(token) && tokens[at + 1] === '(' && tokens[at + 2] !== '{')
      targets.push({ name: tokens[at + 2], isField: true });
    for (const { name, isField } of isLoading ? [] : targets) {
      const home = scopes.findLastIndex(({ locals }) => locals.has(name));
      if (home < functionAt) return true;
      // A parameter or an alias may stand for a table that was made as the library loaded.
      changesGivenTable ||= isField && !scopes[home].locals.get(name);
    }
    if (token === 'register_function' && isLoading) registrationDepth = scopes.length;
    if (token === '{' && isLoading && scopes.length < registrationDepth) hasLastingTable = true;
    if (token === 'local' || token === 'for') {
      const names = listAt(tokens, tokens[at + 1] === 'function' ? at + 2 : at + 1);
      const isNewTable = names.length === 1 && tokens[at + 2] === '=' && tokens[at + 3] === '{';
      for (const name of names) scope.locals.set(tokens[name], isNewTable);
    }
    if (OPENS.test(token)) {
      const names = token === 'function' ? listAt(tokens, tokens.indexOf('(', at) + 1) : [];
      scopes.push({ opener: token, locals: new Map(names.map((name) => [tokens[name], false])) });
    } else if (CLOSES.test(token) && scopes.length > 1) {
      scopes.pop();
      if (scopes.length <= registrationDepth) registrationDepth = Infinity;
    }
  }
  return hasLastingTable && changesGivenTable;
}
