import type { Bytes } from './bytes.js';

/** The bytes that one position accepts: 256 flags. */
type ByteSet = Uint8Array;
/** A literal byte, a set of bytes, or any run of bytes. */
type Token = number | ByteSet | typeof STAR;

const STAR = '*';
const ANY_BYTE: ByteSet = new Uint8Array(256).fill(1);

/** A Redis glob pattern, matched as KEYS matches it, malformed patterns included. */
export class Glob {
  /** The literal bytes before the first wildcard, unescaped. */
  readonly prefix: Bytes;
  /** Of the prefix, or -1. It rules out most keys with no call. */
  readonly firstByte: number;
  private readonly prefixBytes: Buffer;
  private readonly tokens: readonly Token[];
  private readonly isPrefixAndStar: boolean;
  private readonly matchesEmptyKey: boolean;

  /** Only a Namespace goes by another `pattern` than its text. */
  constructor(
    private readonly text: Bytes,
    readonly pattern: Bytes = text,
  ) {
    this.tokens = tokenize(text);
    const wildcard = this.tokens.findIndex((token) => typeof token !== 'number');
    this.prefixBytes = Buffer.from(this.tokens.slice(0, wildcard < 0 ? undefined : wildcard) as number[]);
    this.prefix = this.prefixBytes.toString('latin1');
    this.firstByte = this.prefixBytes[0] ?? -1;
    this.isPrefixAndStar = wildcard === this.tokens.length - 1 && this.tokens[wildcard] === STAR;
    // Redis's matcher gives the empty key to no wildcard, not even "**". KEYS makes an exception of "*".
    this.matchesEmptyKey = text === '' || text === '*';
  }

  matches(buffer: Buffer, start: number, end: number): boolean {
    if (start === end) return this.matchesEmptyKey;
    const prefix = this.prefixBytes;
    const length = prefix.length;
    if (end - start < length) return false;
    for (let i = 0; i < length; i++) {
      if (buffer[start + i] !== prefix[i]) return false;
    }
    if (this.isPrefixAndStar) return true;
    if (length === this.tokens.length) return end - start === length;
    return this.matchesAfterPrefix(buffer, start + length, end);
  }

  /** True only if every key that matches the other pattern matches this one. It knows the usual cases, and not all. */
  contains(other: Glob): boolean {
    if (this.text === other.text) return true;
    if (other.prefix.length === other.tokens.length)
      return this.matches(other.prefixBytes, 0, other.prefix.length);
    const takesEmptyKey = this.matchesEmptyKey || !other.matchesEmptyKey;
    return this.isPrefixAndStar && other.prefix.startsWith(this.prefix) && takesEmptyKey;
  }

  /** Whether some key matches both patterns. */
  overlaps(other: Glob): boolean {
    if (this.text === '' || other.text === '') return this.matchesEmptyKey && other.matchesEmptyKey;
    const [ours, theirs] = [this.tokens, other.tokens];
    // Whether some bytes take us to token i and them to token j, one row of i at a time.
    let row = new Uint8Array(theirs.length + 1).fill(1, 0, 1);
    for (let i = 0; ; i++) {
      const below = new Uint8Array(theirs.length + 1);
      for (let j = 0; j <= theirs.length; j++) {
        if (!row[j]) continue;
        const [a, b] = [ours[i], theirs[j]];
        if (a === STAR || (b === STAR && shareByte(a, ANY_BYTE))) below[j] = 1;
        if (b === STAR || (a === STAR && shareByte(b, ANY_BYTE))) row[j + 1] = 1;
        if (a !== STAR && b !== STAR && shareByte(a, b)) below[j + 1] = 1;
      }
      if (i === ours.length) return row[theirs.length] === 1;
      row = below;
    }
  }

  /** Only the latest star is ever retried, so the work is at most the product of the two lengths. */
  private matchesAfterPrefix(buffer: Buffer, start: number, end: number): boolean {
    const { tokens } = this;
    let next = this.prefixBytes.length;
    let afterStar = -1;
    let starEnd = start;
    for (let at = start; at < end; ) {
      const token = tokens[next];
      if (token === STAR) {
        afterStar = ++next;
        starEnd = at;
        if (next === tokens.length) return true;
      } else if (accepts(token, buffer[at])) {
        next++;
        at++;
      } else if (afterStar < 0) {
        return false;
      } else {
        next = afterStar;
        at = ++starEnd;
      }
    }
    return (tokens[next] === STAR ? next + 1 : next) === tokens.length;
  }
}

/** The pattern that matches these bytes and nothing else. */
export function escapeGlob(bytes: Bytes): Bytes {
  return bytes.replace(/[*?[\]\\]/g, '\\$&');
}

function accepts(token: number | ByteSet | undefined, byte: number): boolean {
  return typeof token === 'object' ? token[byte] === 1 : token === byte;
}

function shareByte(a: number | ByteSet | undefined, b: number | ByteSet | undefined): boolean {
  if (typeof a === 'object') return a.some((flag, byte) => flag === 1 && accepts(b, byte));
  return a !== undefined && accepts(b, a);
}

function tokenize(pattern: Bytes): Token[] {
  const tokens: Token[] = [];
  for (let at = 0; at < pattern.length; at++) {
    const character = pattern[at];
    if (character === '*') {
      if (tokens.at(-1) !== STAR) tokens.push(STAR);
    } else if (character === '?') {
      tokens.push(ANY_BYTE);
    } else if (character === '[') {
      const set = new Uint8Array(256);
      at = readClass(pattern, at + 1, set);
      tokens.push(set);
    } else {
      if (character === '\\' && at + 1 < pattern.length) at++;
      tokens.push(pattern.charCodeAt(at));
    }
  }
  return tokens;
}

/**
 * Fills the set and returns the position of the closing bracket, or the end if there is none. Ranges compare
 * bytes as unsigned. Redis uses C's char, so on x86 it reads a range from below 0x80 to above it otherwise.
 */
function readClass(pattern: Bytes, start: number, set: ByteSet): number {
  const negated = pattern[start] === '^';
  const listed = negated ? 0 : 1;
  set.fill(1 - listed);
  let at = negated ? start + 1 : start;
  for (; at < pattern.length && pattern[at] !== ']'; at++) {
    if (pattern[at] === '\\' && at + 1 < pattern.length) {
      set[pattern.charCodeAt(++at)] = listed;
    } else if (pattern[at + 1] === '-' && at + 2 < pattern.length) {
      const ends = [pattern.charCodeAt(at), pattern.charCodeAt(at + 2)];
      set.fill(listed, Math.min(...ends), Math.max(...ends) + 1);
      at += 2;
    } else {
      set[pattern.charCodeAt(at)] = listed;
    }
  }
  return at;
}
