// Makes a function library, and the scripts that carry the engine with them, out of the modules in lua/. Redis has no
// `require`, so each bundle defines its own. A bundle is one line, which leaves a client's script its line numbers.
import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import {
  batchFunction,
  callFunction,
  type Effect,
  LIBRARY,
  MEMBERS_FUNCTION,
  STORAGE_FORMAT,
} from '../format/names.js';
import { CALLS } from './calls/table.js';

const LUA_FOLDER = new URL('../../lua/', import.meta.url);

/** Comments in lua/ take whole lines, so dropping those lines and joining the rest is safe. */
function oneLine(source: string): string {
  return source
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => line !== '' && !line.startsWith('--'))
    .join(' ');
}

/** Loads a module when it is first required. */
const EAGER = 'function require(name) loaded[name] = loaded[name] or loader(name)() return loaded[name] end';

/** Loads a module when it is first used, as a script starts afresh on every call and needs few of them. */
const LAZY = `local function open(stub)
  local module = loader(stub[1])()
  setmetatable(stub, { __index = module, __newindex = module, __call = function(_, ...) return module(...) end })
  return module
end
local unopened = {
  __index = function(stub, key) return open(stub)[key] end,
  __newindex = function(stub, key, value) open(stub)[key] = value end,
  __call = function(stub, ...) return open(stub)(...) end,
}
function require(name) loaded[name] = loaded[name] or setmetatable({ name }, unopened) return loaded[name] end`;

function sourceOf(module: string): string {
  return oneLine(readFileSync(new URL(`${module.replaceAll('.', '/')}.lua`, LUA_FOLDER), 'latin1'));
}

/**
 * In a function library each use of a global goes through a metatable, so the modules get these as locals. A script
 * loads its modules on every call, and would pay more for that than it gains.
 */
const FREQUENT_GLOBALS =
  'redis, cmsgpack, struct, string, table, math, type, pairs, ipairs, next, pcall, unpack, tonumber, setmetatable';

/** One line of Lua that defines `require` for these modules and all that they need. Some may be `generated`. */
function link(roots: string[], require: string, generated: Record<string, string> = {}): string {
  const sources = new Map<string, string>();
  const add = (module: string): void => {
    if (sources.has(module)) return;
    const source = generated[module] ?? sourceOf(module);
    sources.set(module, source);
    for (const [, needed] of source.matchAll(/require\('([\w.]+)'\)/g)) add(needed);
  };
  roots.forEach(add);
  const loaders = [...sources].map(
    ([module, source]) => `if name == '${module}' then return function() ${source} end end`,
  );
  const locals = require === EAGER ? `local ${FREQUENT_GLOBALS} = ${FREQUENT_GLOBALS} ` : '';
  return `local loaded, require = {}, nil local function loader(name) ${locals}${loaders.join(' ')} end ${oneLine(require)}`;
}

const FLAGS: Record<Effect, string[]> = { read: ['no-writes'], write: ['allow-oom'], grow: [] };

function register(name: string, entry: string, flags: string[]): string {
  const listed = [...flags, 'allow-cross-slot-keys'].map((flag) => `'${flag}'`).join(', ');
  return (
    `redis.register_function{function_name = '${name}', flags = {${listed}}, ` +
    `callback = function(_, args) return require('entry.library').${entry}(args, ${!flags.includes('no-writes')}) end}`
  );
}

/** Modules whose functions a proxy or a tool calls by name. */
const CALLED_MODULES = Object.keys(CALLS).map((name) => name.slice(0, name.lastIndexOf('.')));

const code = [
  link(['entry.library', ...CALLED_MODULES], EAGER),
  ...(['read', 'write', 'grow'] as const).map((effect) =>
    register(batchFunction(effect), 'batch', FLAGS[effect]),
  ),
  ...(['read', 'write'] as const).map((effect) => register(callFunction(effect), 'call', FLAGS[effect])),
  register(MEMBERS_FUNCTION, 'members', FLAGS.read),
].join('\n');

/** A digest of the library. Only members of one revision are on a roster at a time. */
export const REVISION = Number.parseInt(hash('sha1', code).slice(0, 12), 16);

/** The source of the function library. */
export const library: string = [
  `#!lua name=${LIBRARY}`,
  `-- format ${STORAGE_FORMAT} revision ${REVISION}`,
  `local REVISION = ${REVISION}`,
  code,
].join('\n');

/** A script that takes the arguments of a batch's function, and then that of lua/entry/told.lua. */
export function standaloneFor(effect: Effect): string {
  const run =
    effect === 'read'
      ? "require('entry.batch')(ARGV[2])"
      : "require('storage.events').writing(nil, require('entry.batch'), ARGV[2], true)";
  return (
    `#!lua flags=${[...FLAGS[effect], 'allow-cross-slot-keys']}\n${link(['entry.told', 'entry.batch'], LAZY)} ` +
    `require('entry.told')(table.remove(ARGV)) require('entry.partial_reads').begin(ARGV[3]) return ${run}`
  );
}

/** Lists of a server's commands, each name in upper case and between spaces. */
export interface KnownCommands {
  oneKey: string;
  /** With two words, these have one key. */
  twoWords: string;
  farReaching: string;
  writes: string;
  grows: string;
  /** Each name is followed by its arity. */
  arities: string;
  /** For each command whose keys are not just its first word: its name, `=` and its key specs. */
  keySpecs: string;
  /** The reads that a script cannot answer from a small packed key by itself. */
  askedOfProxy: string;
  /** By type, the commands that need no big collection of that type unpacked. */
  leavesHeads: Record<string, string>;
}

function luaOf(value: string | object): string {
  if (typeof value === 'string') return `'${value}'`;
  return `{ ${Object.entries(value).map(([name, item]) => `${name} = ${luaOf(item)}`)} }`;
}

/** A module that requires no other, as a Lua function on one line. */
export function functionFor(module: string): string {
  return `function(...) ${sourceOf(module)} end`;
}

/** lua/scripts/prelude.lua as a function, on one line. */
export function preludeFor({ twoWords, askedOfProxy: _, ...known }: KnownCommands): string {
  const modules = link(['scripts.shadow'], LAZY, { 'scripts.known': `return ${luaOf(known)}` });
  return (
    `function(...) local ON_ONE_KEY, ON_TWO_WORDS, WRITES = '${known.oneKey}', '${twoWords}', '${known.writes}' ` +
    `local function engine() ${modules} return require end ${sourceOf('scripts.prelude')} end`
  );
}
