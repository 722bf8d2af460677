import { hash } from 'node:crypto';
import type { Bytes } from '../../common/bytes.js';
import { functionFor, type KnownCommands, preludeFor } from '../../engine/bundle.js';
import { Packed } from '../../resp/message-pack.js';
import { onlyReadsKeys, skeletonOf } from './traits.js';

/** lua/scripts/prelude.lua as a Lua function, and the server that it was made for. */
export interface Prelude {
  source: string;
  /** It changes with any of the other fields. */
  digest: string;
  known: KnownCommands;
  isClustered: boolean;
}

export function preludeOf(known: KnownCommands, isClustered: boolean): Prelude {
  const source = preludeFor(known);
  const digest = hash('sha1', `${isClustered} ${source} ${functionFor('scripts.library')}`);
  return { source, digest, known, isClustered };
}

const MEMBER = /(?<![\w.])redis\.(\w+)\b(?!\s*=[^=])/g;
/** More names than this take longer to compare than the prelude takes to look one up. */
const MAX_NAMES = 48;
/** MessagePack's first byte for a string of up to 31 bytes is this plus their number. */
const SHORT_STRING = 0xa0;

/** The locals in which a binding leaves the prelude's second and third result. No script is likely to use these names. */
export const FINISH = 'shardlet_finish';
export const GLOBALS = 'shardlet_globals';

/** Lua expressions for the first three arguments of lua/scripts/prelude.lua. */
export interface PreludeArguments {
  told: string;
  declared: string;
  keepsToSlot: string;
  /** Makes the prelude treat it from the start as one that has written, and so never give up. */
  runsOnce?: boolean;
}

/**
 * Lua that sets `sure` to `key` if that is declared or in no namespace. The prelude sees to keys that are declared after
 * the sixteenth. `told` starts with a short string of the bytes that a namespace's keys can start with, or with false.
 * That settles most keys with nothing decoded.
 */
function keyCheck({ declared, keepsToSlot }: PreludeArguments): string {
  return `if key ~= sure then
    for at = 1, #${declared} < 16 and #${declared} or 16 do if key == ${declared}[at] then sure = key break end end
  end
  if key ~= sure and not ${keepsToSlot} and type(key) == 'string' then
    local header, found = told:byte(), told:find(key:sub(1, 1), 2, true)
    if header ~= ${Packed.false} and (not found or found > header - ${SHORT_STRING - 1}) then
      sure = key
    elseif key:byte() ~= 255 then
      prefixes = prefixes or select(3, cmsgpack.unpack_limit(told, 2))
      local at = #prefixes
      while at > 0 and key:sub(1, #prefixes[at]) ~= prefixes[at] do at = at - 1 end
      if at == 0 then sure = key end
    end
  end`;
}

/** Lua that sets GLOBALS as the prelude would, for code that needs only these stand-ins. */
function catchersFor(names: string[]): string {
  if (names.length === 0) return '';
  const standIns = names.map((name) => `${name} = function(...) return checked(${name}(...)) end`);
  return `${GLOBALS} = function()
    local function checked(...) if stopIfGivenUp then stopIfGivenUp() end return ... end
    return { ${standIns} }
  end`;
}

const CALLING = ['pcall', 'xpcall'];
const CATCHING = [...CALLING, 'coroutine'];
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
 * Lua statements that declare the locals `redis`, FINISH and GLOBALS for some code. Even the prelude costs more than a
 * short script, so code that only names members of `redis` gets a table of just those. Its calls go straight to Redis
 * if they are a command that it spells out, on one plain key. Any other starts the prelude, which sets FINISH.
 */
export function bindingFor(text: Bytes, { source, known }: Prelude, given: PreludeArguments): string {
  const { told, declared, keepsToSlot, runsOnce = false } = given;
  const { code, strings } = skeletonOf(text) ?? {};
  const passesRedisOn = /\b(redis|server)\b/.test(code?.replace(MEMBER, '') ?? '');
  const guarded = guardedGlobals(text);
  if (!code || passesRedisOn || guarded.some((name) => !CALLING.includes(name)) || !onlyReadsKeys(code))
    return `local redis, ${FINISH}, ${GLOBALS} = (${source})(${told}, ${declared}, ${keepsToSlot}, ${runsOnce});`;
  const isIn = (list: string, name: string): boolean => list.includes(` ${name.toUpperCase()} `);
  // A scan is left to the prelude, which looks at its cursor.
  const names = [...new Set(strings)].filter((name) => /^(?![hsz]scan)\w+$/i.test(name));
  const isAnyOf = (list: string, writes: boolean): string =>
    names
      .filter((name) => isIn(list, name) && isIn(known.writes, name) === writes)
      .slice(0, MAX_NAMES)
      .map((name) => `name == '${name}'`)
      .join(' or ') || 'false';
  const isSimple = (writes: boolean): string =>
    `${isAnyOf(known.oneKey, writes)} or more == nil and (${isAnyOf(known.twoWords, writes)})`;
  const members = [...new Set(Array.from(code.matchAll(MEMBER), ([, member]) => member))].map((member) =>
    /^(p?call|setresp|set_repl)$/.test(member)
      ? `${member} = function(...) return pick(${member.startsWith('set') ? '' : '...'}).${member}(...) end`
      : `['${member}'] = redis['${member}']`,
  );
  // The last byte of `told` says whether a declared key may be packed, in which case the prelude starts at once.
  return `local shardlet_api, ${FINISH}, ${GLOBALS} do
    local told, hasWritten, full, sure, prefixes, stopIfGivenUp = ${told}, ${runsOnce}
    local function pick(name, key, more)
      if full then return full end
      local writes = ${isSimple(true)}
      if writes or ${isSimple(false)} then
        ${keyCheck(given)}
        if key == sure then hasWritten = hasWritten or writes return redis end
      end
      local _
      full, ${FINISH}, _, stopIfGivenUp = (@PRELUDE)(told, ${declared}, ${keepsToSlot}, hasWritten)
      return full
    end
    if string.byte(told, -1) == ${Packed.true} then pick() end
    shardlet_api = { ${members} }
    ${catchersFor(guarded)}
  end local redis = shardlet_api;`
    .replace(/\s+/g, ' ')
    .replace('@PRELUDE', () => source);
}

/** Lua statements that end a run with the local `reply`. If the prelude has not started, they do what its `finish` would. */
export const ENDING =
  `if ${FINISH} then return ${FINISH}(reply) end ` +
  "if type(reply) == 'table' and rawget(reply, 'err') then return { { ok = 'SHARDLET-DECODED' }, {}, reply } end " +
  'return reply';
