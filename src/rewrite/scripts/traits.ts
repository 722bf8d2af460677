// What a script's text shows of the keys that it can reach. Where the text leaves a doubt, the prelude decides as it runs.
import type { Bytes } from '../../common/bytes.js';
import type { KnownCommands } from '../../engine/bundle.js';

export interface Traits {
  /** It reaches only keys that it declares, so while those are plain it needs no prelude. */
  keepsToKeys?: true;
  /** It names a command that may unpack a big collection. Each of these is a type, and the numbers in KEYS or `*`. */
  unpacks?: string;
  /** It takes the name of a command from elsewhere, such as ARGV. */
  isDynamic?: true;
  /** It names a read that a script cannot answer from a small packed key, and so may have to ask the proxy. */
  asksProxy?: true;
  /** Its flags say that it writes nothing. */
  isReadOnly?: boolean;
  /** Its library keeps state in Lua variables, so it cannot be run again to have a read answered. */
  keepsState?: boolean;
}

/** Reading takes time by the square of the size at worst. */
const MAX_READ_BYTES = 32 * 1024;
const [MAX_LEVELS, MAX_ALIASES] = [16, 32];
const COMMENT_OR_STRING =
  /--\[(=*)\[[\s\S]*?\]\1\]|--[^\r\n]*|\[(=*)\[[\s\S]*?\]\2\]|(['"])(?:\\[\s\S]|[^\\])*?\3/g;
const INNERMOST_BRACKETS = /[([{][^()[\]{}]*[)\]}]/g;
const ITEM = String.raw`KEYS\[[\w +*#-]+\]`;
const ALIAS = new RegExp(
  String.raw`\blocal (\w+) ?= ?${ITEM}(?= ?(;|$| (?!and\b|or\b)[A-Za-z_]))|\bfor \w+ ?, ?(\w+) in i?pairs\(KEYS\) ?do\b`,
  'g',
);
/** These hold a value with no declaration, so they are no aliases. */
const RESERVED_NAME = /^(self|arg|_VERSION)$/;
const READS_KEYS = /#KEYS|(?<![.:] ?)\bunpack\(KEYS\)|\bin i?pairs\(KEYS\) ?do\b/g;
const CALL = /\b(?:redis|server)\.p?call\( ?"(\d+)" ?(?=[,)])/g;
/** What is left of the API once the calls that name their command are taken out: all but what runs no command. */
const OTHER_WAY_IN =
  /\b(redis|server)\b(?! ?(\.(?!p?call\b)\w|=[^=]))|\b_G\b(?! ?=[^=])|\b(load|loadstring|[gs]etfenv|rawset)\b/;

/** The type of big collection that a command of this name has to unpack, `*` for any. Several are joined by `+`. */
export function typeUnpackedBy(name: string): string | undefined {
  if (/^(rename|renamenx|move|copy|dump)$/i.test(name)) return '*';
  if (/^sort(_ro)?$/i.test(name)) return 'set+zset+list';
  if (/^(z(union|inter|diff)(store)?|zintercard)$/i.test(name)) return 'set+zset';
  if (/^(zrangestore|geo(add|dist|hash|pos|(radius|search)\w*))$/i.test(name)) return 'zset';
  return /^(bitop|lcs|getset|getdel|getex)$/i.test(name) ? 'string' : undefined;
}

/** The code, and then less each level of brackets, from the innermost. Unset if they nest too deep. */
function levelsOf(code: string): string[] | undefined {
  const levels = [code];
  while (levels.length <= MAX_LEVELS) {
    const outer = levels[levels.length - 1].replace(INNERMOST_BRACKETS, '').replace(/ +/g, ' ');
    if (outer === levels.at(-1)) return levels;
    levels.push(outer);
  }
  return undefined;
}

/** Whether anything but a declaration that was taken out of the code could give the variable, or an item of it, a value. */
function isAssigned(name: string, levels: string[] | undefined): boolean {
  const declaration = new RegExp(String.raw`\b(local |for |function\b[\w .:]*\(?) ?(\w+ ?, ?)*${name}\b`);
  const assignment = new RegExp(String.raw`\b${name}\b ?(,[\w ,.]*)?=(?!=)`);
  return !levels || declaration.test(levels[0]) || levels.some((level) => assignment.test(level));
}

/** Whether the table KEYS stays as Redis made it. */
export function onlyReadsKeys(code: string): boolean {
  const levels = levelsOf(code);
  return (
    !/\bKEYS\b(?!\[)/.test(code.replace(READS_KEYS, '')) &&
    !['KEYS', 'unpack', 'pairs', 'ipairs'].some((name) => isAssigned(name, levels))
  );
}

function keepsToKeys(code: string, strings: string[], known: KnownCommands): boolean {
  const rest = code.replace(ALIAS, ';');
  if (!onlyReadsKeys(rest)) return false;
  const levels = levelsOf(rest);
  const aliases = [...new Set(Array.from(code.matchAll(ALIAS), (match) => match[1] ?? match[3]))]
    .slice(0, MAX_ALIASES)
    .filter((name) => !RESERVED_NAME.test(name) && !isAssigned(name, levels));
  const key = `(${[ITEM, ...aliases].join('|')})`;
  const firstIsKey = new RegExp(`^, ?${key} ?[,)]`);
  const allAreKeys = new RegExp(String.raw`^(, ?(${key}|unpack\(KEYS\)) ?)*\)`);
  return Array.from(code.matchAll(CALL)).every((call) => {
    const name = strings[Number(call[1])].toUpperCase();
    const words = code.slice(call.index + call[0].length);
    // A scan's cursor may be the engine's.
    if (!/^\w+$/.test(name) || /^(SELECT|[HSZ]SCAN)$/.test(name) || known.farReaching.includes(` ${name} `))
      return false;
    return name === 'PUBLISH' || (known.oneKey.includes(` ${name} `) ? firstIsKey : allAreKeys).test(words);
  });
}

/** The numbers of the declared keys that a command may unpack, from the text after its name. */
function operandsIn(words: string, isFirstOnly: boolean): string {
  const [, listed] = (isFirstOnly ? /^ ?,([^,)]*)[,)]/ : /^ ?,([^)]*)\)/).exec(words) ?? [];
  if (listed === undefined || /[a-z_]/i.test(listed.replace(/(KEYS|ARGV)\[\d+\]/g, ''))) return '*';
  return Array.from(listed.matchAll(/KEYS\[(\d+)\]/g), (match) => match[1]).join();
}

/** The code with no comments, single spaces, and each string as its quoted index among `strings`. */
export function skeletonOf(
  source: Bytes,
  maxBytes = MAX_READ_BYTES,
): { code: string; strings: string[] } | undefined {
  if (source.length > maxBytes) return undefined;
  const strings: string[] = [];
  const code = source
    .replace(COMMENT_OR_STRING, (text) =>
      text[0] === '-' ? ' ' : `"${strings.push(text.slice(1, -1)) - 1}"`,
    )
    .replace(/\s+/g, ' ');
  return { code, strings };
}

export function isAskedOfProxy(name: string, known: KnownCommands): boolean {
  return /^\w+$/.test(name) && known.askedOfProxy.includes(` ${name.toUpperCase()} `);
}

export function traitsOf(source: Bytes, known: KnownCommands): Traits {
  const skeleton = skeletonOf(source);
  const literals = skeleton?.strings ?? Array.from(source.matchAll(/['"](\w+)['"]/g), ([, name]) => name);
  const asksProxy = literals.some((name) => isAskedOfProxy(name, known)) || undefined;
  if (!skeleton) {
    const types = new Set(literals.flatMap((name) => typeUnpackedBy(name) ?? []));
    return { isDynamic: true, asksProxy, unpacks: [...types].map((type) => `${type}:*`).join(' ') };
  }
  const { code, strings } = skeleton;
  const unpacks = Array.from(code.matchAll(/"(\d+)"/g)).flatMap((literal) => {
    const type = typeUnpackedBy(strings[Number(literal[1])]);
    return type ? `${type}:${operandsIn(code.slice(literal.index + literal[0].length), type === '*')}` : [];
  });
  const isDynamic = OTHER_WAY_IN.test(code.replace(CALL, '('));
  const callsNothing = code.search(CALL) < 0;
  return {
    keepsToKeys: (!isDynamic && (callsNothing || keepsToKeys(code, strings, known))) || undefined,
    unpacks: [...new Set(unpacks)].join(' '),
    isDynamic: isDynamic || undefined,
    asksProxy,
  };
}
