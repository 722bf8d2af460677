// Clients' function libraries, which proxies replace in Redis with a wrapped form that contains the original.
import type { Redis } from 'ioredis';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { LIBRARY } from '../format/names.js';

/** The second line of a wrapped library starts with this. The numbers are the lengths of what stands around its code. */
const MARK = /^(#![^\n]*\n)--\[\[wrapped by Shardlet (\d+) (\d+)\]\]/;

export interface ListedLibrary {
  name: Bytes;
  functions: { name: Bytes; flags: string[] }[];
  /** As it is stored. Empty unless it was asked for. */
  code: Bytes;
}

export function markedAsWrapped(header: Bytes, before: Bytes, code: Bytes, after: Bytes): Bytes {
  return `${header}\n--[[wrapped by Shardlet ${before.length} ${after.length}]]${before}${code}${after}`;
}

/** A library's text as the client gave it. */
export function originalOf(stored: Bytes): Bytes {
  const [mark, header, before, after] = MARK.exec(stored) ?? [];
  return mark ? header + stored.slice(mark.length + Number(before), -Number(after)) : stored;
}

function fieldOf<T>(pairs: unknown[], name: string): T {
  return pairs[pairs.findIndex((word, at) => at % 2 === 0 && String(word) === name) + 1 || pairs.length] as T;
}

function librariesIn(reply: unknown): ListedLibrary[] {
  const text = (pairs: unknown[], name: string): Bytes =>
    fieldOf<Buffer | undefined>(pairs, name)?.toString('latin1') ?? '';
  const listed = (reply as unknown[][]).map((library) => ({
    name: text(library, 'library_name'),
    code: text(library, 'library_code'),
    functions: fieldOf<unknown[][]>(library, 'functions').map((one) => ({
      name: text(one, 'name'),
      flags: fieldOf<unknown[]>(one, 'flags').map(String),
    })),
  }));
  return listed.filter(({ name }) => name !== LIBRARY);
}

/** The libraries other than Shardlet's own. */
export async function listLibraries(redis: Redis, ...options: string[]): Promise<ListedLibrary[]> {
  return librariesIn(await redis.callBuffer('FUNCTION', 'LIST', ...options));
}

export async function readLibrary(redis: Redis, name: Bytes): Promise<ListedLibrary | undefined> {
  return (await listLibraries(redis, 'LIBRARYNAME', name, 'WITHCODE')).find((listed) => listed.name === name);
}

/**
 * Replaces a library with another form of the same original. Redis cannot make that depend on what is there, so the
 * same transaction reads what it replaces. If somebody has just changed or deleted the library, that is put back.
 */
export async function replaceLibrary(redis: Redis, name: Bytes, form: Bytes): Promise<void> {
  let expected: Bytes | undefined = originalOf(form);
  let wanted: Bytes | undefined = form;
  for (;;) {
    const change: (string | Buffer)[] = wanted ? ['LOAD', 'REPLACE', bufferOf(wanted)] : ['DELETE', name];
    const results = await redis
      .multi()
      .callBuffer('FUNCTION', 'LIST', 'LIBRARYNAME', name, 'WITHCODE')
      .call('FUNCTION', ...change)
      .exec();
    const [[unlisted, listed], [failure]] = results as [Error | null, unknown][];
    if (unlisted || failure) throw unlisted ?? failure;
    const found = librariesIn(listed).find((library) => library.name === name)?.code;
    if ((found && originalOf(found)) === expected) return;
    [expected, wanted] = [wanted && originalOf(wanted), found];
  }
}

/** Gives each wrapped library its own text back. */
export async function unwrapLibraries(redis: Redis): Promise<void> {
  for (const { name, code } of await listLibraries(redis, 'WITHCODE'))
    if (MARK.test(code)) await replaceLibrary(redis, name, originalOf(code));
}
