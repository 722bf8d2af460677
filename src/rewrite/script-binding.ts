import type { Bytes } from '../common/bytes.js';
import type { KnownCommands } from '../engine/bundle.js';
import { onlyReadsKeys, skeletonOf } from './script-traits.js';

/** A Lua function of the proxy's argument, which gives a script its `redis`, and the commands that it was made for. */
export interface Prelude {
  source: string;
  known: KnownCommands;
}

const MEMBER = /(?<![\w.])redis\.(\w+)\b(?!\s*=[^=])/g;
/** More names than this take longer to compare than the prelude takes to look one up. */
const MAX_NAMES = 48;

/**
 * Whether a key is declared or in no namespace. `sure` is the last that was. The prelude sees to the rest, and to
 * keys that are declared late.
 */
const IS_PLAIN = `if key == sure then return redis end
  for at = 1, #KEYS < 16 and #KEYS or 16 do if key == KEYS[at] then sure = key return redis end end
  if type(key) == 'string' and string.byte(key) ~= 255 then
    prefixes = prefixes or select(2, cmsgpack.unpack_one(told))
    local at = #prefixes
    while at > 0 and string.sub(key, 1, #prefixes[at]) ~= prefixes[at] do at = at - 1 end
    if at == 0 then sure = key return redis end
  end`.replace(/\s+/g, ' ');

const CATCHING = ['pcall', 'xpcall', 'coroutine'];
const ESCAPING = ['_G', 'getfenv', 'load', 'loadstring'];
const REFLECTING = ['rawget', 'rawset', 'next', 'pairs', 'getmetatable', 'setmetatable'];
/** The script hands on one of the tables that the prelude replaces, and does not just index it. */
const PASSES_TABLE = /(?<![^.]\.)\b(redis|server|coroutine)\b(?!\s*[.[])/;

/** The globals that the script names and must get from the prelude. */
export function guardedGlobals(text: Bytes): string[] {
  const code = skeletonOf(text)?.code ?? text;
  const isNamed = (name: string): boolean => new RegExp(String.raw`(?<![^.]\.)\b${name}\b`).test(code);
  const reflects = ESCAPING.some(isNamed) || PASSES_TABLE.test(code);
  return [...CATCHING, ...ESCAPING, ...(reflects ? REFLECTING : [])].filter(isNamed);
}

/**
 * A Lua expression for a script's `redis`. Even the prelude costs more than a short script does, so one that only names
 * members of `redis` gets a table of just those. Its calls go straight to Redis if they are a command that it spells
 * out, on one plain key. Any other starts the prelude.
 */
export function bindingFor(text: Bytes, { source, known }: Prelude): string {
  const { code, strings } = skeletonOf(text) ?? {};
  if (
    !code ||
    guardedGlobals(text).length > 0 ||
    /\b(redis|server)\b/.test(code.replace(MEMBER, '')) ||
    !onlyReadsKeys(code)
  )
    return `(${source})(table.remove(ARGV))`;
  // A scan is left to the prelude, which looks at its cursor.
  const names = [...new Set(strings)].filter((name) => /^(?![hs]scan)\w+$/i.test(name));
  const isIn = (list: string): string =>
    names
      .filter((name) => list.includes(` ${name.toUpperCase()} `))
      .slice(0, MAX_NAMES)
      .map((name) => `name == '${name}'`)
      .join(' or ') || 'false';
  const pick =
    'local function pick(name, key, more) if full then return full end ' +
    `if ${isIn(known.oneKey)} or more == nil and (${isIn(known.twoWords)}) then ${IS_PLAIN} end ` +
    'full = open(told) return full end';
  const members = [...new Set(Array.from(code.matchAll(MEMBER), ([, member]) => member))].map((member) =>
    /^(p?call|setresp|set_repl)$/.test(member)
      ? `${member} = function(...) return pick(${member.startsWith('set') ? '' : '...'}).${member}(...) end`
      : `['${member}'] = redis['${member}']`,
  );
  // With `b` a declared key may be big, and with `w` the prelude must see every call.
  const start =
    'local keys, role = string.byte(told, -2, -1) local full, sure, prefixes = (keys == 98 or role == 119) and open(told)';
  return `(function(told, open) ${start} ${pick} return { ${members} } end)(table.remove(ARGV), ${source})`;
}
