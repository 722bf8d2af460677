import { readFileSync } from 'node:fs';
import {
  type ErrorCode,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  type Node,
  parseDocument,
  visit,
} from 'yaml';
import { Failure, messageOf } from '../common/failure.js';

export interface ConfigFile {
  /** Maps, lists and strings: nothing is read as a number, so the pattern 007 stays as it is written. */
  settings: unknown;
  /** "file:line" of the setting at `path`, or of the nearest thing around it. */
  locate(path: PropertyKey[]): string;
}

const QUOTE_IT = 'put quotes around a value that starts with punctuation, such as "*" or "{user}:*"';
const ALIGN_IT = 'expected "name: value" or "- pattern", indented like the lines next to it';

// The parser's own messages can quote the line, and with it a password.
const syntaxProblems: Partial<Record<ErrorCode, string>> = {
  TAB_AS_INDENT: 'indent with spaces, not tabs',
  DUPLICATE_KEY: 'this setting is given twice',
  MULTIPLE_DOCS: 'expected one YAML document, and this line starts a second',
  BAD_DQ_ESCAPE: 'put single quotes around a value that has a backslash',
  MISSING_CHAR: 'a closing quote, a comma or a space is missing',
  BAD_INDENT: `a bracket is not closed, or ${ALIGN_IT}`,
  BLOCK_AS_IMPLICIT_KEY: ALIGN_IT,
  MULTILINE_IMPLICIT_KEY: 'expected "name: value", with a space after the colon',
};

function readText(file: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(file));
  } catch (error) {
    throw new Failure(`${file}: cannot be read as UTF-8 text: ${messageOf(error)}`);
  }
}

/** Valid YAML that would be read as something other than what its writer meant. */
function trapIn(node: Node, source: string): string | undefined {
  if (isAlias(node) || node.anchor || node.tag) return QUOTE_IT;
  if (!isScalar(node) || node.type !== 'PLAIN') return undefined;
  if (/^[“”„‘’«]/.test(source)) return 'expected straight quotes (") in place of curly ones';
  return source.includes('\n') ? `the next line continues this value: ${ALIGN_IT}` : undefined;
}

export function readConfigFile(file: string): ConfigFile {
  const text = readText(file);
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { schema: 'failsafe', stringKeys: true, lineCounter });
  const at = (offset: number): string => `${file}:${lineCounter.linePos(offset).line}`;

  const [error] = document.errors;
  if (error) {
    throw new Failure(`${at(error.pos[0])}: ${syntaxProblems[error.code] ?? `not valid YAML: ${QUOTE_IT}`}`);
  }
  visit(document, {
    Node(_, node) {
      const [start, end] = node.range ?? [0, 0];
      const trap = trapIn(node, text.slice(start, end));
      if (trap) throw new Failure(`${at(start)}: ${trap}`);
    },
  });

  function offsetOf(path: PropertyKey[]): number {
    if (path.length === 0) return 0;
    const parent = document.getIn(path.slice(0, -1), true);
    const step = path.at(-1);
    const node = isMap(parent)
      ? parent.items.find(({ key }) => isScalar(key) && key.value === step)?.key
      : isSeq(parent) && parent.items[Number(step)];
    return isNode(node) && node.range ? node.range[0] : offsetOf(path.slice(0, -1));
  }

  return { settings: document.toJS(), locate: (path) => at(offsetOf(path)) };
}
