import type { Bytes } from '../common/bytes.js';

const SPACES = /[ \t-\r]*/y;
const BARE = /[^ \t\r\n"']*/y;
/** A closing quote must be followed by a space or by the end. */
const QUOTED = /(?:"((?:\\.|[^"\\])*)"|'((?:\\'|\\(?!')|[^'\\])*)')(?![^ \t-\r])/sy;
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t', b: '\b', a: '\x07' };

function unescapeDoubleQuoted(text: Bytes): Bytes {
  return text.replace(/\\(?:x([0-9a-fA-F]{2})|(.))/gs, (_, hex: string | undefined, character: string) =>
    hex ? String.fromCharCode(Number.parseInt(hex, 16)) : (ESCAPES[character] ?? character),
  );
}

/** The words of an inline command as Redis splits them, or undefined if its quotes are unbalanced. */
export function splitInline(line: Bytes): Bytes[] | undefined {
  const words: Bytes[] = [];
  let at = 0;
  const take = (pattern: RegExp): RegExpExecArray | null => {
    pattern.lastIndex = at;
    const match = pattern.exec(line);
    at = pattern.lastIndex;
    return match;
  };
  for (take(SPACES); at < line.length; take(SPACES)) {
    let word = take(BARE)?.[0] ?? '';
    if (line[at] === '"' || line[at] === "'") {
      const quoted = take(QUOTED);
      if (!quoted) return undefined;
      word += quoted[1] === undefined ? quoted[2].replaceAll("\\'", "'") : unescapeDoubleQuoted(quoted[1]);
    }
    words.push(word);
  }
  return words;
}
