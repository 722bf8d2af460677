// The texts that Redis compiles in place of a client's script. The script's code stays on its own lines.
import type { Bytes } from '../../common/bytes.js';
import {
  bindingFor,
  ENDING,
  GLOBALS,
  guardedGlobals,
  type Prelude,
  type PreludeArguments,
} from './binding.js';

const ANY_SLOT = 'allow-cross-slot-keys';

/** A script's first line if that declares flags, without its end, and its code, in which that line is left empty. */
export function splitFlags(source: Bytes): [flags: Bytes, code: Bytes] {
  const flags = /^#![^\n]*/.exec(source)?.[0] ?? '';
  return [flags, source.slice(flags.length)];
}

/** The wrapped form's line of flags, and what it gives the prelude. */
function openingFor(flags: Bytes, { isClustered }: Prelude): [line: Bytes, given: PreludeArguments] {
  const keepsToSlot = isClustered && flags !== '' && !flags.includes(ANY_SLOT);
  const line = flags && `${flags}${keepsToSlot ? ` flags=${ANY_SLOT}` : ''}\n`;
  return [line, { told: 'table.remove(ARGV)', declared: 'KEYS', keepsToSlot: String(keepsToSlot) }];
}

/** Declares locals in place of the globals that the code names and must get from the prelude. */
function localsFor(code: Bytes, hasServerAlias: boolean): string {
  const guarded = guardedGlobals(code);
  const alias = hasServerAlias ? 'local server = redis; ' : '';
  if (guarded.length === 0) return alias;
  const values = guarded.map((name) => `${GLOBALS}.${name}`);
  return `${alias}${GLOBALS} = ${GLOBALS}(); local ${guarded} = ${values}; `;
}

/** Code as a Lua function. One that takes `...` costs a table on each call, unless it uses them. */
export function asFunction(code: Bytes): Bytes {
  return `function(${code.includes('...') ? '...' : ''}) ${code}\nend`;
}

/**
 * The prelude takes over a megabyte in Redis, so scripts share this runner, which compiles their code on each call.
 * With the era of the script cache in its text, it stands for no script from before a SCRIPT FLUSH.
 */
export function runnerFor(flags: Bytes, prelude: Prelude, era: number): Bytes {
  const [line, { told, declared, keepsToSlot }] = openingFor(flags, prelude);
  return (
    `${line}local redis, finish, globals = (${prelude.source})(${told}, ${declared}, ${keepsToSlot}) ` +
    "local run, problem = loadstring(table.remove(ARGV), '@user_script') " +
    "if not run then return { err = 'ERR Error compiling script (new function): ' .. problem } end " +
    `return finish(run(redis, globals)) -- era ${era}`
  );
}

/** How an argument of the runner starts, which is to go on with this code. */
export function runnerOpeningFor(code: Bytes, hasServerAlias: boolean): string {
  return `local redis, ${GLOBALS} = ...; ${localsFor(code, hasServerAlias)}`;
}

/** The runner's argument for a script. A script's own `...` is empty. */
export function runnerArgumentFor(code: Bytes, hasServerAlias: boolean): Bytes {
  return (
    runnerOpeningFor(code, hasServerAlias) + (code.includes('...') ? `return (${asFunction(code)})()` : code)
  );
}

/** A script with a prelude of its own, which Redis compiles once. */
export function promotedFormOf(source: Bytes, prelude: Prelude, hasServerAlias: boolean): Bytes {
  const [flags, code] = splitFlags(source);
  const [line, given] = openingFor(flags, prelude);
  const binding = `${bindingFor(code, prelude, given)} ${localsFor(code, hasServerAlias)}`;
  return `${line}${binding}local reply = (${asFunction(flags ? code.slice(1) : code)})() ${ENDING}`;
}
