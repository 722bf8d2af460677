import { isUtf8 } from 'node:buffer';
import { type Bytes, bufferOf, bytesOfText, textOfBytes } from '../common/bytes.js';
import { spelledOut } from '../common/namespace.js';

/** Controls, and marks that change the direction of text or break its lines. */
const ACTIVE = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

function escaped(bytes: Bytes): string {
  return bufferOf(bytes).toString('hex').replace(/../g, '\\x$&');
}

/** Bytes as text that cannot act on a terminal: what is not printable UTF-8 becomes \xNN. */
export function printable(bytes: Bytes): string {
  if (!isUtf8(bufferOf(bytes))) return bytes.replace(/[^ -~]/g, escaped);
  return textOfBytes(bytes).replace(ACTIVE, (character) => escaped(bytesOfText(character)));
}

/** As printable, in quotes, so that no two byte strings look alike. */
export function quoted(bytes: Bytes): string {
  return `"${printable(bytes.replace(/["\\]/g, '\\$&'))}"`;
}

export function printableNamespace(name: Bytes): string {
  return printable(spelledOut(name));
}

/** An argument that names a key: as it is, or in the form that quoted() gives. */
export function bytesOfArgument(text: string): Bytes {
  const inQuotes = /^"(.*)"$/s.exec(text)?.[1];
  if (inQuotes === undefined) return bytesOfText(text);
  return bytesOfText(inQuotes).replace(
    /\\(?:x([\da-f]{2})|(.))/gs,
    (_, hex, literal) => literal ?? String.fromCharCode(Number.parseInt(hex, 16)),
  );
}

/** Indented JSON that cannot act on a terminal either. */
export function jsonOf(value: unknown): string {
  return JSON.stringify(value, undefined, 2).replace(ACTIVE, (character) =>
    character === '\n' ? character : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Rows in columns. The first `textColumns` are aligned left, and the rest right. */
export function columns(rows: string[][], textColumns: number): string[] {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  const pad = (cell: string, column: number): string =>
    column < textColumns ? cell.padEnd(widths[column]) : cell.padStart(widths[column]);
  return rows.map((row) => row.map(pad).join('  ').trimEnd());
}
