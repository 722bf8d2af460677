// The wrapped text of a client's function library. lua/scripts/library.lua says what the wrapping does.
import type { Bytes } from '../../common/bytes.js';
import { functionFor } from '../../engine/bundle.js';
import { markedAsWrapped } from '../../engine/client-libraries.js';
import { LIBRARY } from '../../format/names.js';
import { bindingFor, ENDING, GLOBALS, guardedGlobals, type Prelude } from './binding.js';
import { keepsState } from './state.js';
import { asFunction, runnerOpeningFor, splitFlags } from './wrapping.js';

/** What `redis` has while a library loads, beside register_function. Asking for anything else is an error then. */
const WHILE_LOADING =
  'log LOG_DEBUG LOG_VERBOSE LOG_NOTICE LOG_WARNING REDIS_VERSION REDIS_VERSION_NUM'.split(' ');
const ON_VALKEY = ['SERVER_NAME', 'VALKEY_VERSION', 'VALKEY_VERSION_NUM'];
const OPTION = /\b(function_name|callback|flags|description)\b/gi;

/** The start of any twin's name. Clients can call no function whose name starts with the library's. */
export const TWIN_PREFIX = new RegExp(`${LIBRARY}_twin_[\\da-f]{8}_`);

/** A twin with another prelude, such as another release's, has another name, and so is not found. */
export function twinPrefixFor({ digest }: Prelude): string {
  return `${LIBRARY}_twin_${digest.slice(0, 8)}_`;
}

/** The library's code stays on its own lines, and takes `redis` and its like from locals that are set for each call. */
export function wrappedLibrary(source: Bytes, prelude: Prelude, isValkey: boolean): Bytes {
  const [header, rest] = splitFlags(source);
  const code = rest.slice(1);
  const members = [...WHILE_LOADING, ...(isValkey ? ON_VALKEY : [])].filter((name) => code.includes(name));
  const loading = `{ ${members.map((name) => `${name} = redis.${name}`)} }`;
  const guarded = guardedGlobals(code);
  const setGuarded =
    guarded.length > 0
      ? `if globals then ${guarded} = ${guarded.map((name) => `get(globals, '${name}')`)} end`
      : '';
  const given = { told: 'argument', declared: 'declared', keepsToSlot: 'keepsToSlot' };
  const spellings = `{ ${[...new Set(code.match(OPTION))].map((option) => `'${option}'`)} }`;
  const bind =
    `function(${Object.values(given)}) ${bindingFor(code, prelude, { ...given, runsOnce: keepsState(code) })} ` +
    `return redis, function(reply) ${ENDING} end, ${GLOBALS} end`;
  const start =
    `local shardlet_start = (${functionFor('scripts.library')})` +
    `('${twinPrefixFor(prelude)}', ${prelude.isClustered}, ${loading}, ${spellings}, ${bind}) ` +
    `local ${['redis', 'server', ...guarded]} ` +
    `shardlet_start(function(api, globals, get) redis, server = api, api ${setGuarded} end) ` +
    'return (function(...) ';
  return markedAsWrapped(header, start, code, '\nend)()');
}

/** The shared runner's argument that runs one function of a library. */
export function standInFor(source: Bytes, name: Bytes): Bytes {
  const [, code] = splitFlags(source);
  const use = 'function(api) redis, server = api, api end';
  const start = runnerOpeningFor(code, true);
  return `local shardlet_run = ${functionFor('scripts.stand_in')} ${start}return shardlet_run('${name}', redis, ${use}, ${asFunction(code)})`;
}
